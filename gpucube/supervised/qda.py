"""Quadratic discriminant analysis: the Gaussian maximum-likelihood classifier."""

from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np

from gpucube.backends.protocol import Array, Backend, Memory, Tile
from gpucube.decomposition.linear import check_varies
from gpucube.engine.bands import choose_bands, widened
from gpucube.engine.ellipsoids import Ellipsoids, Mahalanobis
from gpucube.engine.groups import group_moments
from gpucube.engine.moments import Moments
from gpucube.engine.parameters import check_real
from gpucube.engine.saving import storable
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Mapping
from gpucube.errors import InputError
from gpucube.supervised.classifier import Probabilistic, class_names
from gpucube.supervised.shrinkage import check_shrinkage, inverse_root, shrunk, towards_pooled
from gpucube.supervised.targets import classes_in


@storable
class QDA(Probabilistic):
    """Gaussian classes, each with its own covariance.

    Parameters
    ----------
    shrinkage : float from 0 to 1, "pooled", "auto" or None, default "pooled"
        "pooled" draws each covariance towards that of all classes, the more so the fewer pixels it
        has. The others are as with scikit-learn's solver "eigen". With None, each class needs more
        pixels than bands.
    reg_param : float, default 0
        As in scikit-learn: draws each covariance towards the identity, in the cube's own units.
    priors : (classes,) array, optional
        By default each class's share of the labelled pixels.
    unlabelled : optional
        A value of `y` whose pixels to ignore, such as 0.
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.

    Attributes
    ----------
    classes_, priors_, means_
        As in scikit-learn.
    class_counts_, n_samples_, n_excluded_
        The valid pixels of each class and of all, and the labelled ones that are no-data.
    """

    def __init__(
        self,
        *,
        shrinkage: float | str | None = "pooled",
        reg_param: float = 0.0,
        priors: Any = None,
        unlabelled: Any = None,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.shrinkage = shrinkage
        self.reg_param = reg_param
        self.priors = priors
        self.unlabelled = unlabelled
        self.backend = backend
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> Self:
        """`y` has a class for each pixel: an array, a Cube or a path; or a list, as X is."""
        check_shrinkage(self.shrinkage, ("pooled", "auto"))
        check_real("reg_param", self.reg_param, 1)
        with self._open(X) as pixels:
            classes = classes_in(y, pixels.cube, self.unlabelled)
            good = choose_bands(pixels, pixels.cube.good_bands)
            everyone = group_moments(pixels, good, classes.places, len(classes.names))
            parts = self._keep_moments(classes, everyone)
            if self.shrinkage or self.reg_param:
                job, n_held = (pixels, classes.places, everyone), 3 * len(parts)
                covariances = (
                    towards_pooled(*job, n_held)
                    if self.shrinkage == "pooled"
                    else shrunk(*job, self.shrinkage, n_held)
                )
                ridge = self.reg_param * np.eye(good.sum())
                roots = (inverse_root((1 - self.reg_param) * own + ridge) for own in covariances)
                weights = [self._checked(k, root) for k, root in enumerate(roots)]
            else:
                weights = self._unshrunk(parts)
            means = np.array([part.mean for part in parts])
            self._ellipsoids, self.means_ = (
                Ellipsoids.of(good, means, weights),
                widened(means, good, np.nan),
            )
            self._biases = self._log_priors() + self._ellipsoids.log_densities()
            self._record(pixels, good)
        return self

    def _unshrunk(self, parts: list[Moments]) -> list[np.ndarray]:
        """Directions in which no class varies, such as constant bands, are left out of all."""
        check_varies(whole := reduce(Moments.merged, parts))
        white, found = whole.whitening(), []
        for k, part in enumerate(parts):
            values, axes = np.linalg.eigh(part.covariance_along(white))
            weights = white @ axes
            is_full = part.count > len(values) > 0 and (values > part.blurring(weights)).all()
            found.append(self._checked(k, weights / np.sqrt(values) if is_full else None))
        return found

    def _checked(self, k: int, weights: np.ndarray | None) -> np.ndarray:
        if weights is None:
            name, count = class_names(self.classes_)[k], self.class_counts_[k]
            fix = "raise shrinkage" if self.shrinkage else 'pass shrinkage="auto"'
            raise InputError(
                f"Class {name!r} does not vary in every direction, with its {count} sample(s): "
                f"{fix}, reduce the bands first, or label more pixels."
            )
        return weights

    def _log_joint(self, pixels: Spectra) -> Mapping:
        distances = self._ellipsoids.distances(pixels)
        return _LogJoint(distances, self._biases.astype(pixels.real), distances.width)


@dataclass(frozen=True)
class _LogJoint(Mapping):
    label = "Scoring"
    distances: Mahalanobis
    biases: Array
    width: int

    def memory(self, backend: Backend) -> Memory:
        return self.distances.memory(backend)

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        self.distances(backend, tile, out)
        out *= -0.5
        out += self.biases
