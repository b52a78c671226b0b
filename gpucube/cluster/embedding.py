"""The coordinates in which HDBSCAN measures. A pixel's do not depend on the pixels' order."""

from dataclasses import dataclass

import numpy as np

from gpucube.backends.protocol import shift_dtype
from gpucube.cluster.space import Space
from gpucube.engine.bands import choose_bands, overflow, widened
from gpucube.engine.parameters import check_enough
from gpucube.engine.saving import storable
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Decoded, Mapping, Projection
from gpucube.engine.summation import moments_of

USUAL_COMPONENTS = 16
_LEAST_DETAIL = 1e-3  # of the usual size, which rounding must leave visible
_OFFSET_SPREADS = 4.1
_KEPT_BITS = 24  # of the mean and the axes: the bits beyond follow the order of summation


@storable
@dataclass(frozen=True)
class Embedding:
    space: Space
    axes: np.ndarray | None  # (bands, components); None for the good bands as they are
    real: np.dtype

    @classmethod
    def of(cls, pixels: Spectra, n_components: int | str | None) -> tuple["Embedding", bool]:
        """Also says whether it has seen that every pixel is valid."""
        cube, real = pixels.cube, shift_dtype(pixels.dtype)
        good = choose_bands(pixels, cube.good_bands)
        space = Space.of(pixels, good, normalise=False)
        if n_components is None or (n_components == "auto" and good.sum() <= USUAL_COMPONENTS):
            # Stored values are only multiplied by a power of two, so equal distances stay equal.
            scale = float(np.abs(cube.scale[good]).max()) or 1.0
            unit = scale * 2.0 ** np.round(np.log2(space.unit / scale))
            return cls(Space(good, cube.offset, float(unit), False), None, real), False
        moments = moments_of(pixels.in_float64())
        count = USUAL_COMPONENTS if n_components == "auto" else int(n_components)
        if n_components == "auto":
            count = min(count, moments.count)
        check_enough("n_components", count, moments)
        variances, axes = moments.axes(count)
        is_null = variances <= moments.rounding(axes)
        if is_null.any() and moments.rounding() > (_LEAST_DETAIL * space.unit) ** 2:
            raise overflow()
        axes[is_null] = 0
        # Only a true offset is removed: a mean that outliers make would round the others away.
        is_offset = moments.mean**2 > _OFFSET_SPREADS**2 * moments.variances
        fractions, exponents = np.frexp(widened(moments.mean * is_offset, good, 0.0))
        mean = np.ldexp(_rounded(fractions), exponents)
        weights = _rounded(widened(axes, good, 0.0).T)
        return cls(Space(good, mean, space.unit, False), weights, real), not moments.n_excluded

    @property
    def width(self) -> int:
        return int(self.space.good_bands.sum()) if self.axes is None else self.axes.shape[1]

    def rounding(self, real: np.dtype) -> tuple[float, float]:
        """`Index.rounding`, for pixels in this precision."""
        relative = (4 * max(float(np.finfo(kind).eps) for kind in (real, self.real))) ** 2
        origin = self.space.origin[self.space.good_bands] / self.space.unit
        return relative, max(relative * float(origin @ origin), float(np.finfo(self.real).tiny))

    def applied_to(self, pixels: Spectra) -> tuple[Spectra, Mapping]:
        """The pixels in enough precision, and the step that places them."""
        pixels = pixels.in_float64() if self.real == np.float64 else pixels
        decoding = self.space.decoding(pixels)
        if self.axes is None:
            return pixels, Decoded.of(decoding, self.space.good_bands)
        return pixels, Projection.of(decoding, self.axes)


def _rounded(values: np.ndarray) -> np.ndarray:
    return np.ldexp(np.rint(np.ldexp(values, _KEPT_BITS)), -_KEPT_BITS)
