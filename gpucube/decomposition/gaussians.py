"""Each spectrum as a sum of evenly spaced Gaussians."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gpucube.backends.protocol import Array, Backend, Memory, Tile
from gpucube.cube import Cube
from gpucube.decomposition.linear import Linear
from gpucube.engine.bands import choose_bands, no_valid_pixel
from gpucube.engine.parameters import check_count, check_real, numbers
from gpucube.engine.saving import storable
from gpucube.engine.steps import Reduction, WithResidual
from gpucube.engine.tables import known_sum
from gpucube.errors import InputError
from gpucube.preprocessing.base import axis_of

_WEAKEST = 1e-4  # of a combination that the bands can tell from none, as in a gap of the axis


@storable
class GaussianBasis(Linear):
    """The least-squares weights of fixed Gaussians on the spectral axis, or on the bands' numbers.

    Parameters
    ----------
    n_components : int, default 8
        The span is cut into this many equal parts, with a Gaussian in the middle of each.
    width : float, default 0.6
        Their standard deviation, as a share of their spacing.
    span : (first, last), optional
        On the spectral axis. By default that of the good bands.
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.

    Attributes
    ----------
    components_ : (n_components, bands) array
        The Gaussians, with a height of 1; so the scores are in the cube's units.
    centres_ : (n_components,) array
    sigma_ : float
    relative_error_ : float
        The root of the share of the cube's sum of squares that the Gaussians leave.
    n_samples_, n_excluded_ : int
    """

    _score_name = "Gaussian"

    def __init__(
        self,
        n_components: int = 8,
        *,
        width: float = 0.6,
        span: Any = None,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.width = width
        self.span = span
        self.backend = backend
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Lay the Gaussians over a cube's axis, and measure how well they fit it."""
        check_count("n_components", self.n_components)
        check_real("width", self.width, 4)
        with self._open(X) as pixels:
            good = choose_bands(pixels, pixels.cube.good_bands)
            shapes = self._gaussians(axis_of(Cube(pixels.cube, good_bands=good)))
            self._settle(good, np.zeros(good.sum()), np.linalg.pinv(shapes, _WEAKEST), shapes)
            self._record(pixels, good)
            scores = self._scores(pixels)
            step = _Squares(
                WithResidual.of(scores, scores.decoding, self._shapes),
                WithResidual.of(scores, scores.decoding, 0 * self._shapes),
            )
            left, whole, count = pixels.reduce(step)
            self.n_samples_, self.n_excluded_ = int(count), pixels.count - int(count)
        if not count:
            raise no_valid_pixel()
        self.components_, self.relative_error_ = self._shapes, float(np.sqrt(left / (whole or 1)))
        return self

    def _gaussians(self, axis: np.ndarray) -> np.ndarray:
        if self.n_components > len(axis):
            raise InputError(
                f"n_components={self.n_components} is more than this cube's "
                f"n_features={len(axis)} good bands: ask for fewer."
            )
        if self.span is None:
            half_band = np.ptp(axis) / max(len(axis) - 1, 1) / 2 or 0.5
            first, last = axis.min() - half_band, axis.max() + half_band
        else:
            first, last = np.sort(numbers(self.span, "span", (2,)))
        if not (first < last and first <= axis.max() and last >= axis.min() and self.width):
            raise InputError(
                f"span must cover a part of the axis, which runs from {axis.min():g} to "
                f"{axis.max():g}, and width must be above 0."
            )
        spacing = (last - first) / self.n_components
        self.centres_ = first + spacing * (np.arange(self.n_components) + 0.5)
        self.sigma_ = float(self.width * spacing)
        return np.exp(-0.5 * ((axis - self.centres_[:, None]) / self.sigma_) ** 2)


@dataclass(frozen=True)
class _Squares(Reduction):
    """Of the residuals and of the pixels; and how many those are."""

    label = "Measuring residuals"
    fitted: WithResidual
    unfitted: WithResidual

    def memory(self, backend: Backend) -> Memory:
        return self.fitted.memory(backend).plus(Memory(48))

    def __call__(self, backend: Backend, tile: Tile) -> tuple[Array, ...]:
        xp, sums = backend.xp, []
        for model in (self.fitted, self.unfitted):
            norms = model.parts(backend, tile)[1].astype(np.float64)
            sums.append(known_sum(xp, norms * norms))
        return *sums, (norms == norms).sum()
