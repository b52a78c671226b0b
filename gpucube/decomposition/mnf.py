"""The minimum noise fraction transform (Green, Berman, Switzer and Craig, 1988)."""

from functools import reduce
from typing import Any, Self

import numpy as np

from gpucube.decomposition.linear import Linear, check_varies, count_within
from gpucube.engine.bands import no_valid_pixel, widened
from gpucube.engine.eigen import peak_signs
from gpucube.engine.groups import moments_about, wide_moments
from gpucube.engine.joined import with_axis
from gpucube.engine.moments import Moments
from gpucube.engine.multiset import shared_bands
from gpucube.engine.parameters import check_choice, check_count, check_real
from gpucube.engine.saving import storable
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Decoded
from gpucube.errors import InputError

_OFFSETS = {"lowerright": (1, 1), "lowerleft": (1, -1), "right": (0, 1), "lower": (1, 0)}


@storable
class MNF(Linear):
    """Components in the order of their signal-to-noise ratio. Neighbouring pixels tell the noise.

    Parameters
    ----------
    n_components : int or None, default None
        None keeps all.
    min_snr : float, optional
        Of those, keep only the ones with at least this ratio of signal to noise variance.
    direction : {"lowerright", "lowerleft", "right", "lower"}, default "lowerright"
        The neighbour to subtract, in the last two spatial axes. In a line scan it is the next.
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.

    Attributes
    ----------
    components_ : (n_components_, bands) array
        The weights, which give the noise in each score unit variance.
    mixing_ : (bands, n_components_) array
        The spectra that the scores stand for.
    eigenvalues_, signal_to_noise_ : (n_components_,) arrays
        Each score's variance, and that less one.
    noise_ : (bands,) array
        The noise's standard deviation.
    mean_, n_samples_, n_excluded_
    """

    _score_name = "MNF"

    def __init__(
        self,
        n_components: int | None = None,
        *,
        min_snr: float | None = None,
        direction: str = "lowerright",
        backend: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.min_snr = min_snr
        self.direction = direction
        self.backend = backend
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to a Cube, a path or a (..., bands) array, or to a list of them."""
        check_count("n_components", self.n_components, or_none=True)
        check_real("min_snr", self.min_snr, or_none=True)
        check_choice("direction", self.direction, tuple(_OFFSETS))
        with self._open_all(X) as members:
            good = shared_bands(members)
            for pixels in members:
                pixels.expect_passes()
            signal = reduce(Moments.merged, [wide_moments(pixels, good) for pixels in members])
            if not signal.count:
                raise no_valid_pixel()
            check_varies(signal)
            parts = [self._noise_of(pixels, signal) for pixels in members if pixels.count > 1]
            self._solve(signal, reduce(Moments.merged, parts) if parts else None)
            self._record_moments(members[0], signal, with_axis([m.cube for m in members]))
        return self

    def _noise_of(self, pixels: Spectra, signal: Moments) -> Moments:
        good, shape = signal.good_bands, pixels.cube.shape[:-1]
        axes = [axis for axis, size in enumerate(shape) if size > 1][-2:]
        offset = np.zeros(len(shape), int)
        offset[axes] = _OFFSETS[self.direction] if len(axes) == 2 else 1
        reader = Decoded.of(pixels.decoding(good, widened(signal.mean, good, 0.0)), good)
        steps = pixels.differences(reader, tuple(offset.tolist()))
        return moments_about(steps, np.ones(reader.width, bool), np.zeros(reader.width))

    def _solve(self, signal: Moments, steps: Moments | None) -> None:
        if (
            steps is None
            or steps.count < 2
            or not (white := steps.stored_as(signal).whitening()).size
        ):
            raise InputError(
                "MNF needs valid pixels side by side that differ, to tell the noise: "
                "pass an image, try another direction, or use PCA."
            )
        # A difference holds the noise twice. Both covariances are the unbiased ones.
        noise_share = steps.count / (steps.count - 1) / 2
        white /= np.sqrt(noise_share)
        whitened = signal.covariance_along(white) * signal.count / (signal.count - 1)
        values, turn = np.linalg.eigh(whitened)
        values, count = values[::-1], count_within(self.n_components, len(values))
        if self.min_snr is not None:
            count = min(count, int(np.sum(values - 1 >= self.min_snr)))
        if not count:
            raise InputError(
                f"The best component's signal-to-noise ratio is {values[0] - 1:.3g}: lower min_snr."
            )
        weights = white @ turn[:, ::-1][:, :count]
        shapes = steps.times(weights).T * (noise_share / steps.count)
        signs, good = peak_signs(shapes), signal.good_bands
        self._settle(good, signal.mean, weights * signs, shapes * signs[:, None])
        self.components_, self.mixing_ = self._weights.T, self._shapes.T
        self.eigenvalues_, self.signal_to_noise_ = values[:count], values[:count] - 1
        self.noise_ = widened(np.sqrt(steps.variances * noise_share), good, np.nan)
