"""What the methods share that give each pixel to the nearest of some centres."""

from typing import Any

import numpy as np

from gpucube.backends.protocol import Centres, Decoding
from gpucube.cluster.clusterer import Clusterer
from gpucube.cluster.space import Distances, Nearest, Space
from gpucube.engine.estimator import Transformer, for_each_cube
from gpucube.engine.results import Result, deliver
from gpucube.engine.spectra import Spectra


class Centroids(Clusterer, Transformer):
    cluster_centers_: np.ndarray
    _space: Space

    @for_each_cube
    def predict(self, X: Any, *, out: Any = None, overwrite: bool = False) -> Any:
        """Each pixel's nearest centre, and -2 for no-data. See `transform` for `out`."""
        with self._open(X) as pixels:
            step = Nearest(*self._against(pixels))
            return deliver(pixels, step, Result("cluster", out), overwrite=overwrite)[0]

    def _transform(self, pixels: Spectra, out: Any, overwrite: bool) -> Any:
        decoding, centres = self._against(pixels)
        names = [f"distance from cluster {k}" for k in range(len(centres.rows))]
        step = Distances(decoding, centres, len(names), self._space.unit)
        return deliver(pixels, step, Result(names, out), overwrite=overwrite)[0]

    def _against(self, pixels: Spectra) -> tuple[Decoding, Centres]:
        self._check_fitted_on(pixels.cube)
        return self._space.facing(pixels, self.cluster_centers_)
