"""A stand-in for the part of cuML that gpucube uses, with cuML's meanings and limits.

`ci/cuml` holds its signatures and attributes to the real package.
"""

import cupy
import numpy as np
from scipy.spatial.distance import cdist

from tests.cluster import reference

__version__ = "stand-in"
cupy.cuda.set_allocator(lambda size: cupy.get_default_memory_pool().malloc(size))  # as cuML does
fitted = []  # every model, for tests to look at


class _Model:
    def _take(self, parameters):
        vars(self).update({name: value for name, value in parameters.items() if name != "self"})

    def _read(self, X, dtypes=("float32", "float64")):
        """Its working memory is as large as the table."""
        cupy.empty(X.shape, X.dtype)
        table = X.get()
        if not np.isfinite(table).all():
            raise ValueError("Input X contains NaN or infinity.")
        fitted.append(self)
        return table.astype(table.dtype if table.dtype.name in dtypes else dtypes[0])

    def _give(self, array):
        return array if self.output_type == "numpy" else cupy.asarray(array)


class PCA(_Model):
    def __init__(self, *, n_components=None, output_type=None):
        self._take(locals())

    def fit(self, X, y=None):
        table = self._read(X)
        if min(table.shape) < 2:
            raise ValueError("A minimum of 2 samples and 2 features is required.")
        mean = table.mean(axis=0)  # all in the input's dtype
        values, vectors = np.linalg.eigh((table - mean).T @ (table - mean) / (len(table) - 1))
        kept = slice(self.n_components or min(table.shape))
        self.mean_ = self._give(mean)
        self.components_ = self._give(vectors.T[::-1][kept])
        self.explained_variance_ = self._give(values[::-1][kept])
        return self


class KMeans(_Model):
    def __init__(
        self,
        *,
        n_clusters=8,
        max_iter=300,
        tol=1e-4,
        init="scalable-k-means++",
        n_init="auto",
        output_type=None,
    ):
        self._take(locals())

    def fit(self, X, y=None, sample_weight=None):
        table = self._read(X)
        weights = np.ones(len(table)) if sample_weight is None else sample_weight.get()
        if not self.tol > 0:
            raise RuntimeError("invalid parameter (tol<=0)")
        centres, shift = np.array(self.init, table.dtype), np.inf
        assert centres.shape == (self.n_clusters, table.shape[1])
        self.n_runs, self.n_iter_ = 10 if self.n_init == "auto" else self.n_init, 1
        while self.n_iter_ <= self.max_iter:  # so it counts one too many if it does not converge
            labels, earlier = cdist(table, centres).argmin(axis=1), centres.copy()
            for k in np.unique(labels[weights > 0]):  # an empty cluster keeps its centre
                centres[k] = np.average(table[labels == k], 0, weights[labels == k])
            if (shift := np.sum((centres - earlier) ** 2)) < self.tol:  # absolute
                break
            self.n_iter_ += 1
        self.cluster_centers_, self.last_shift = self._give(centres), shift
        return self


class HDBSCAN(_Model):
    def __init__(
        self, *, min_cluster_size=5, min_samples=None, gen_min_span_tree=False, output_type=None
    ):
        self._take(locals())

    def fit(self, X, y=None):
        table = self._read(X, ["float32"])
        others = self.min_cluster_size if self.min_samples is None else self.min_samples
        if not 1 <= others <= 1023:
            raise ValueError("HDBSCAN requires `1 <= min_samples <= 1023`")
        edges = reference.spanning_tree(reference.reachability(table, others + 1))
        self._min_spanning_tree = edges if self.gen_min_span_tree else None
        return self
