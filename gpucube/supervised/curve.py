"""Densities for long, curved clusters."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gpucube.engine.bands import choose_bands, widened
from gpucube.engine.estimator import Transformer, for_each_cube, warn_unconverged
from gpucube.engine.groups import group_moments
from gpucube.engine.labels import GROUP, relabel
from gpucube.engine.moments import Moments
from gpucube.engine.parameters import check_count, check_real
from gpucube.engine.results import Result
from gpucube.engine.saving import storable
from gpucube.engine.spectra import Spectra
from gpucube.engine.state import PerPixel
from gpucube.engine.steps import Mapping, Projection
from gpucube.errors import InputError
from gpucube.supervised.classifier import Probabilistic, class_names
from gpucube.supervised.lifting import Curve, equidistant, lifted
from gpucube.supervised.targets import Classes, classes_in
from gpucube.supervised.tubes import Densities, Latent, LogSum, Responsibilities, Tube

MOST_BANDS = 32
_STIFFEST, _EASING_ROUNDS = 0.2, 30  # a curve that bends too soon folds over itself
_CLEARLY_BETTER = 0.01  # in a pixel's log-likelihood


@storable
class LatentCurveDensity(Probabilistic, Transformer):
    """Each class as a tube around a curve. Reduce the cube to a few features first.

    `score_samples` gives the log density, `predict` the class, and `transform` each pixel's
    latent coordinate on each class's curve. That rises fastest where the pixels are densest.

    Parameters
    ----------
    n_centres : int, default 20
        Fitted to each class by EM, with equal weights and one Gaussian kernel.
    smoothness : float, default 0.02
        The penalty on their second differences: about the share of the curve that it smooths over.
    n_points : int, default 100
        The kernels along the lifted curve that make the density.
    max_iter : int, default 500
    tol : float, default 1e-4
        Stop once a pixel's mean log-likelihood changes by less.
    priors : (classes,) array, optional
        By default each class's share of the labelled pixels.
    unlabelled : optional
        A value of `y` whose pixels to ignore, such as 0.
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.

    Attributes
    ----------
    centres_, latent_ : (classes, n_centres, bands) and (classes, n_centres) arrays
        They start at the end that is lower on the principal axis that they grew from.
    points_, point_latent_ : the same for the `n_points`
    covariances_ : (classes, good bands, good bands) array
        The kernels.
    classes_, priors_, class_counts_, n_samples_, n_excluded_, n_iter_
    stop_reason_ : "tol" or "max_iter"
    """

    def __init__(
        self,
        n_centres: int = 20,
        *,
        smoothness: float = 0.02,
        n_points: int = 100,
        max_iter: int = 500,
        tol: float = 1e-4,
        priors: Any = None,
        unlabelled: Any = None,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_centres = n_centres
        self.smoothness = smoothness
        self.n_points = n_points
        self.max_iter = max_iter
        self.tol = tol
        self.priors = priors
        self.unlabelled = unlabelled
        self.backend = backend
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """`y` has a class for each pixel. Without it, all pixels are of the one class 0."""
        self._check_parameters()
        with self._open(X) as pixels:
            cube = pixels.cube
            if (good := choose_bands(pixels, cube.good_bands)).sum() > MOST_BANDS:
                raise InputError(
                    f"Curves take at most {MOST_BANDS} features, not {good.sum()} bands: reduce "
                    "the cube first, as with PCA."
                )
            if y is None:
                classes = Classes(np.zeros(1, int), np.zeros(cube.shape[:-1], GROUP))
            else:
                classes = classes_in(y, cube, self.unlabelled)
            pixels.keep()
            everyone = group_moments(pixels, good, classes.places, len(classes.names))
            parts = self._keep_moments(classes, everyone, fewest=1)
            present = np.array([part.count > 0 for part in everyone])
            relabel(classes.places, np.where(present, np.cumsum(present) - 1, -1))
            frames = [self._frame(k, part) for k, part in enumerate(parts)]
            curves = self._em(pixels, pixels.given(classes.places, GROUP), frames)
            self._settle(frames, curves)
            self._record(pixels, good)
        warn_unconverged(self)
        return self

    @for_each_cube
    def score_samples(self, X: Any, *, out: Any = None, overwrite: bool = False) -> Any:
        """The logarithm of each pixel's density, over all classes."""
        result = Result("log density", out)
        return self._mapped(X, lambda pixels: self._after(pixels, LogSum()), result, overwrite)

    def _check_parameters(self) -> None:
        for name, most in (("n_centres", 256), ("n_points", 4096)):
            check_count(name, getattr(self, name), most)
            if getattr(self, name) < 3:
                raise InputError(f"{name} must be at least 3, to make a curve.")
        check_real("smoothness", self.smoothness, 1)
        check_count("max_iter", self.max_iter)
        check_real("tol", self.tol)

    def _frame(self, k: int, part: Moments) -> "_Frame":
        if (white := part.whitening()).shape[1] < len(white):
            raise InputError(
                f"Class {class_names(self.classes_)[k]!r} does not vary in every direction, with "
                f"its {part.count} sample(s): pass fewer features, or label more pixels."
            )
        return _Frame(part, white)

    def _em(self, pixels: Spectra, places: PerPixel, frames: list["_Frame"]) -> list[Curve]:
        """A curve that is deeper than wide zigzags from the first axis, so the second is tried."""

        def step(curves: list[Curve], smoothness: float) -> tuple[list[Curve], np.ndarray]:
            tubes = [frame.tube(pixels, curve) for frame, curve in zip(frames, curves, strict=True)]
            products, logs = pixels.reduce(Responsibilities(tuple(tubes), places))
            pairs = zip(curves, products, strict=True)
            merits = logs / self.class_counts_ - [curve.penalty(smoothness) for curve in curves]
            return [curve.refitted(curve.sums(own), smoothness) for curve, own in pairs], merits

        easing = np.geomspace(_STIFFEST, max(self.smoothness, 0.01), _EASING_ROUNDS)
        easing = easing[easing > self.smoothness][: self.max_iter - 1].tolist()
        trials = []
        for which in range(min(2, len(frames[0].white))):
            curves = [Curve.along(frame.axis(which), self.n_centres) for frame in frames]
            for smoothness in [*easing, self.smoothness]:
                curves, merits = step(curves, smoothness)
            trials.append((curves, merits))
        is_first = trials[0][1] + _CLEARLY_BETTER >= trials[-1][1]
        curves = [trials[0 if first else -1][0][k] for k, first in enumerate(is_first)]
        self.n_iter_, self.stop_reason_, merits = len(easing) + 1, "max_iter", np.array(np.inf)
        while self.stop_reason_ != "tol" and self.n_iter_ < self.max_iter:
            earlier, (curves, merits) = merits, step(curves, self.smoothness)
            self.n_iter_ += 1
            self.stop_reason_ = "tol" if np.abs(merits - earlier).max() <= self.tol else "max_iter"
        return curves

    def _settle(self, frames: list["_Frame"], curves: list[Curve]) -> None:
        found, good = [], frames[0].moments.good_bands
        for frame, curve in zip(frames, curves, strict=True):
            back = np.linalg.inv(frame.white)
            latent = lifted(centres := curve.centres @ back)
            points, point_latent = equidistant(centres, latent, self.n_points)
            centres, points = (
                widened(frame.moments.mean + a, good, np.nan) for a in (centres, points)
            )
            weights = frame.white @ curve.whitening()
            found.append(
                (centres, latent, points, point_latent, back.T @ curve.kernel @ back, weights)
            )
        columns = map(np.array, zip(*found, strict=True))
        (
            self.centres_,
            self.latent_,
            self.points_,
            self.point_latent_,
            self.covariances_,
            self._whitenings,
        ) = columns
        self._n_features_out = len(found)

    def _tubes(self, pixels: Spectra) -> tuple["Tube", ...]:
        good = self.good_bands_
        pairs = zip(self.points_[..., good], self._whitenings, strict=True)
        return tuple(
            Tube.of(pixels, good, points.mean(axis=0), points, own) for points, own in pairs
        )

    def _log_joint(self, pixels: Spectra) -> Mapping:
        return Densities(
            self._tubes(pixels), self._log_priors().astype(pixels.real), len(self.classes_)
        )

    def _transform(self, pixels: Spectra, out: Any, overwrite: bool) -> Any:
        def step(pixels: Spectra) -> Mapping:
            means = tuple(Projection.plain(t[:, None], pixels.real) for t in self.point_latent_)
            return Latent(self._tubes(pixels), means, len(means))

        return self._mapped(pixels, step, self._by_class("latent coordinate of", out), overwrite)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags


@dataclass(frozen=True)
class _Frame:
    """The coordinates in which a class has the mean 0 and the identity for its covariance."""

    moments: Moments
    white: np.ndarray

    def axis(self, which: int) -> np.ndarray:
        axis = self.moments.axes(which + 1)[1][which] @ self.white
        return axis / np.linalg.norm(axis)

    def tube(self, pixels: Spectra, curve: Curve) -> "Tube":
        good, mean = self.moments.good_bands, self.moments.mean
        centres = mean + curve.centres @ np.linalg.inv(self.white)
        return Tube.of(pixels, good, mean, centres, self.white @ curve.whitening())
