"""What all the methods share whose fit gives each pixel a label."""

from typing import Any

from sklearn.base import ClusterMixin

from gpucube.engine.estimator import Estimator
from gpucube.engine.opening import as_cube, is_multiset

_CLUSTER = {"band names": ["cluster"]}


class Clusterer(ClusterMixin, Estimator):
    def fit_predict(self, X: Any, y: Any = None) -> Any:
        """Fit, and return `labels_`."""
        return self._fit_labels(X)

    def _fit_labels(self, X: Any, **options: Any) -> Any:
        """Fit, and return `labels_` as the kind of array that X is."""
        if is_multiset(X):
            cubes = [as_cube(item) for item in X]
            pairs = zip(cubes, self.fit(cubes, **options).labels_, strict=True)
            return [cube.kind.wrap(labels, _CLUSTER) for cube, labels in pairs]
        with self._open(X) as pixels:
            return pixels.cube.kind.wrap(self.fit(pixels, **options).labels_, _CLUSTER)
