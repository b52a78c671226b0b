"""The CuPy backend, with the fits of PCA, k-means and HDBSCAN handed to cuML."""

import sys
from functools import cache
from typing import Any

import cupy
import numpy as np

from gpucube.backends.cupy.backend import CupyBackend
from gpucube.errors import BackendError, InputError, MemoryLimitError, cause_of

_MOST_NEIGHBOURS = 1023
_BYTES_FOR_A_NEIGHBOUR = 80  # an allowance for cuML's symmetric neighbour graph and its copies
_LEAST_TOLERANCE = 1e-30  # cuML stops below its tolerance, and so never at 0


@cache
def module() -> Any:
    """Import cuML, and give CuPy back the allocator that the import replaces."""
    allocator, is_first = cupy.cuda.get_allocator(), "cuml" not in sys.modules
    try:
        import cuml
    except Exception as error:
        cause = cause_of(error)
        python = " on Python 3.14, the last that cuML is built for" * (sys.version_info >= (3, 15))
        raise BackendError(
            f'The "cuml" backend cannot run: cuML does not import ({cause}); install gpucube '
            f'with its "cuml12" or "cuml13" extra{python}, or use backend="cupy".'
        ) from None
    finally:
        if is_first:
            cupy.cuda.set_allocator(allocator)
    return cuml


class Cuml:
    """`Library` of the protocol."""

    def lacks(self, what: str) -> InputError:
        return InputError(f'cuML cannot {what}: use backend="cupy".')

    def too_large(self) -> MemoryLimitError:
        return MemoryLimitError(
            "cuML needs all the pixels in device memory at once, and these do not fit: "
            'use backend="cupy".'
        )

    def _fit(self, name: str, table: Any, weights: Any = None, **parameters: Any) -> Any:
        cupy.cuda.get_current_stream().synchronize()  # cuML works on a stream of its own
        cupy.get_default_memory_pool().free_all_blocks()  # and has its own memory
        model = getattr(module(), name)(output_type="numpy", **parameters)
        try:
            return model.fit(table) if weights is None else model.fit(table, sample_weight=weights)
        except MemoryError:
            raise self.too_large() from None

    def covariance(self, table: Any) -> tuple[np.ndarray, np.ndarray]:
        if min(table.shape) < 2:
            raise self.lacks("fit PCA to 1 sample or 1 feature")
        model = self._fit("PCA", table, n_components=min(table.shape))
        axes, variances = (
            np.asarray(array, np.float64)
            for array in (model.components_, model.explained_variance_)
        )
        return model.mean_.astype(np.float64), axes.T * variances.clip(0) @ axes

    def lloyd(
        self, table: Any, weights: Any, start: np.ndarray, max_iter: int, tolerance: float
    ) -> tuple[np.ndarray, int]:
        options = {"n_init": 1, "max_iter": max_iter, "tol": max(tolerance, _LEAST_TOLERANCE)}
        init = start.astype(table.dtype)
        model = self._fit("KMeans", table, weights, n_clusters=len(start), init=init, **options)
        return model.cluster_centers_.astype(np.float64), min(int(model.n_iter_), max_iter)

    def tree_bytes(self, min_samples: int, real: np.dtype) -> int:
        if real != np.float32:
            raise self.lacks("run HDBSCAN in float64, so pass float32 data")
        if not 1 <= min_samples - 1 <= _MOST_NEIGHBOURS:
            raise self.lacks(f"take min_samples={min_samples}, only 2 to {_MOST_NEIGHBOURS + 1}")
        return _BYTES_FOR_A_NEIGHBOUR * min_samples

    def spanning_tree(self, points: Any, min_samples: int) -> tuple[Any, Any]:
        # Its distances come from products, whose rounding grows with the distance from the origin.
        centred = (points - points.sum(axis=0, dtype=np.float64) / len(points)).astype(np.float32)
        others = min_samples - 1  # cuML does not count the point itself
        model = self._fit("HDBSCAN", centred, min_samples=others, gen_min_span_tree=True)
        # The public attribute wraps this array, and needs the hdbscan package for that.
        ends = model._min_spanning_tree[:, :2].astype(np.int32)
        return cupy.asarray(ends[:, 0].copy()), cupy.asarray(ends[:, 1].copy())


class CumlBackend(CupyBackend):
    name = "cuml"
    library: Any = Cuml()
