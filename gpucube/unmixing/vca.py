"""Vertex component analysis (Nascimento and Bioucas-Dias, 2005)."""

from typing import Any, Self

import numpy as np

from gpucube.backends.host.least_squares import MAX_UNKNOWNS
from gpucube.decomposition.rank import rank_from
from gpucube.engine.estimator import Transformer
from gpucube.engine.moments import Moments
from gpucube.engine.parameters import (
    check_choice,
    check_count,
    check_enough,
    random_state_of,
)
from gpucube.engine.saving import storable
from gpucube.engine.spectra import Spectra
from gpucube.engine.summation import moments_of
from gpucube.unmixing import simplex
from gpucube.unmixing.nnls import NNLS
from gpucube.unmixing.robust import Found, robust_search
from gpucube.unmixing.simplex import Corners, Geometry
from gpucube.unmixing.subspace import Noise, Subspace


@storable
class VCA(Transformer):
    """Endmembers: the spectra of the purest pixels. `transform` gives their NNLS abundances.

    Parameters
    ----------
    n_endmembers : int or None, default None
        None uses `estimate_rank`.
    method : {"robust", "classic"}, default "robust"
        "classic" is the published algorithm. "robust" keeps the largest simplex of many runs,
        averages the pixels near each corner, and sets dead and spiked pixels aside.
    random_state : int, RandomState or None
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.

    Attributes
    ----------
    endmembers_ : (n_endmembers_, bands) array
        Denoised by projection on the signal subspace. NaN in bad bands.
    indices_ : (n_endmembers_,) array
        The corner pixels, as row-major positions: see `numpy.unravel_index`. In a list of cubes
        they count on from one cube to the next.
    snr_ : float
        The estimated signal-to-noise ratio in dB; infinite if no noise is found.
    n_excluded_, n_screened_ : int
        How many pixels were left out as no-data, and how many as dead or spiked.
    """

    def __init__(
        self,
        n_endmembers: int | None = None,
        *,
        method: str = "robust",
        random_state: Any = None,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_endmembers = n_endmembers
        self.method = method
        self.random_state = random_state
        self.backend = backend
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to a Cube, a path or a (..., bands) array, or to a list of them."""
        check_choice("method", self.method, ("robust", "classic"))
        wanted = self.n_endmembers
        check_count("n_endmembers", wanted, MAX_UNKNOWNS, or_none=True)
        random = random_state_of(self.random_state)
        with self._open(X) as pixels:
            pixels.expect_passes()
            moments = moments_of(pixels)
            check_enough("n_endmembers", wanted or 1, moments)
            if self.method == "classic":
                found = _classic(pixels, moments, wanted or rank_from(moments, pixels), random)
            else:
                found = robust_search(pixels, moments, wanted, random)
        return self._adopt(pixels, moments, found)

    def _adopt(self, pixels: Spectra, moments: Moments, found: Found) -> Self:
        order = pixels.cube.order
        self._record(pixels, moments.good_bands)
        self.endmembers_ = found.subspace.spectra(found.corners.points)
        self.indices_ = np.ravel_multi_index(order.coordinates(found.corners.numbers), order.shape)
        self.n_endmembers_ = self._n_features_out = len(self.endmembers_)
        self.snr_ = found.noise.snr
        self.n_excluded_ = moments.n_excluded
        self.n_screened_ = moments.count - found.subspace.moments.count
        return self

    def _transform(self, pixels: Spectra, out: Any, overwrite: bool) -> Any:
        self._check_fitted_on(pixels.cube)
        return NNLS(self.endmembers_)._transform(pixels, out, overwrite)


def _classic(pixels: Spectra, moments: Moments, p: int, random: np.random.RandomState) -> Found:
    variances, axes = moments.axes(p)
    noise = Noise.of(moments, variances)
    geometry = None
    if p == 1 or (noise.snr > 15 + 10 * np.log10(p) and moments.mean.any()):
        subspace = Subspace.through_origin(moments, moments.about_origin().axes(p)[1])
        points = pixels.derive(subspace.projection(pixels))
        if p == 1:
            return Found(simplex.brightest(points), subspace, noise, pixels)
        if simplex.all_ahead(points, subspace.mean):  # the paper assumes it; negative data break it
            geometry = Geometry.projective(subspace.mean)
    if geometry is None:
        subspace = Subspace.of(moments, moments.mean, axes[:-1])
        points = pixels.derive(subspace.projection(pixels))
        geometry = Geometry.affine(np.eye(p - 1), subspace.mean, simplex.largest_norm(points))
    numbers, corners = simplex.vertex_components(points, geometry, random, 1)
    return Found(Corners(numbers[0], corners[0]), subspace, noise, pixels)
