"""Minimum distance and spectral angle classifiers."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpucube.backends.host.centres import MISSING, UNASSIGNED
from gpucube.backends.protocol import Array, Backend, Centres, Decoding, Memory, Tile
from gpucube.cluster.space import Nearest, Space, SquaredDistances, label_sums_memory
from gpucube.cube import Cube
from gpucube.engine.bands import choose_bands, overflow, widened
from gpucube.engine.estimator import Transformer
from gpucube.engine.labels import GROUP
from gpucube.engine.parameters import aligned_spectra, check_choice, check_real
from gpucube.engine.results import Result
from gpucube.engine.saving import storable
from gpucube.engine.spectra import Spectra
from gpucube.engine.state import PerPixel
from gpucube.engine.steps import Decoded, Mapping, Projection, Reduction
from gpucube.engine.tables import as_is
from gpucube.errors import InputError
from gpucube.supervised.classifier import Classifier, class_names
from gpucube.supervised.targets import classes_in


@storable
class NearestMean(Classifier, Transformer):
    """Give each pixel the class of the nearest spectrum. `transform` gives all the distances.

    Parameters
    ----------
    spectra : (classes, bands) array, optional
        By default the means of the classes in `y`. Bands where one is NaN are left out.
    names : one for each of `spectra`, optional
        By default they are numbered from 0.
    metric : {"euclidean", "angle"}, default "euclidean"
        The spectral angle is in radians. It treats a spectrum of zeros as no-data.
    bounds : number or (lows, highs), optional
        A box for each class: so many of its standard deviations around its mean, or two (classes,
        bands) arrays. A pixel outside its nearest class's box is rejected, with the label -1.
    max_distance : float, optional
        Reject pixels that lie farther from every class, by the metric.
    unlabelled : optional
        A value of `y` whose pixels to ignore, such as 0.
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.

    Attributes
    ----------
    classes_, centroids_
        As in scikit-learn's `NearestCentroid`.
    bounds_ : (2, classes, bands) array or None
    class_counts_, n_samples_, n_excluded_
        With `y`: the valid pixels of each class and of all, and the labelled ones that are no-data.
    """

    def __init__(
        self,
        spectra: Any = None,
        *,
        names: Any = None,
        metric: str = "euclidean",
        bounds: Any = None,
        max_distance: float | None = None,
        unlabelled: Any = None,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.spectra = spectra
        self.names = names
        self.metric = metric
        self.bounds = bounds
        self.max_distance = max_distance
        self.unlabelled = unlabelled
        self.backend = backend
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """`y` has a class for each pixel. With `spectra`, the fit only chooses the bands."""
        check_choice("metric", self.metric, ("euclidean", "angle"))
        check_real("max_distance", self.max_distance, or_none=True)
        if by_spread := isinstance(self.bounds, Real):
            check_real("bounds", self.bounds)
        with self._open(X) as pixels:
            if self.spectra is None:
                good = choose_bands(pixels, pixels.cube.good_bands)
                spreads = self._learn(pixels, good, y, by_spread)
            elif by_spread:
                raise InputError("Given spectra have no spread: pass bounds=(lows, highs).")
            else:
                good = self._take_spectra(pixels)
            if by_spread:
                self.bounds_ = self.centroids_ + np.array([-spreads, spreads]) * self.bounds
            else:
                self.bounds_ = self._given_bounds(pixels.cube)
            self._settle(pixels, good)
        return self

    def _learn(self, pixels: Spectra, good: np.ndarray, y: Any, with_spreads: bool) -> Any:
        classes, space = classes_in(y, pixels.cube, self.unlabelled), Space.of(pixels, good, False)
        places, count = pixels.given(classes.places, GROUP), len(classes.names)
        decoding = space.decoding(pixels)
        (sums,) = pixels.reduce(_ClassSums(Projection.zero(decoding), places, count))
        present, means = self._keep_classes(classes, sums[:, -1]), _means(sums)
        if np.abs(means).max() * np.finfo(pixels.real).eps > 1:  # in units of the usual size
            raise overflow()
        self.centroids_ = space.outside(means[present])
        if not with_spreads:
            return None
        reader = Decoded.of(decoding, np.ones_like(good))
        (squares,) = pixels.reduce(_ClassSquares(reader, places, means.astype(pixels.real)))
        return np.sqrt(_means(squares)[present]) * space.unit

    def _take_spectra(self, pixels: Spectra) -> np.ndarray:
        spectra = aligned_spectra(self.spectra, pixels.cube, "spectra")
        if spectra.ndim != 2 or not len(spectra):
            raise InputError(f"spectra must be (classes, bands), not {spectra.shape}.")
        self._check_width(pixels.cube, spectra.shape[1])
        self.classes_ = np.arange(len(spectra))
        if self.names is not None:
            names = np.array(self.names)
            is_whole = names.dtype.kind in "iu" and (names.astype(np.int32) == names).all()
            self.classes_ = names if is_whole and MISSING not in names else names.astype(str)
        for name in ("class_counts_", "n_samples_", "n_excluded_"):
            self.__dict__.pop(name, None)
        if self.classes_.shape != spectra.shape[:1]:
            raise InputError(f"names must have an entry for each of the {len(spectra)} spectra.")
        good = choose_bands(pixels, pixels.cube.good_bands & ~np.isnan(spectra).any(axis=0))
        self.centroids_ = np.where(good, spectra, np.nan)
        return good

    def _given_bounds(self, cube: Cube) -> np.ndarray | None:
        if self.bounds is None:
            return None
        shape = 2, *self.centroids_.shape
        return aligned_spectra(self.bounds, cube, "bounds", shape, allow_infinity=True)

    def _settle(self, pixels: Spectra, good: np.ndarray) -> None:
        spectra, by_angle = self.centroids_[:, good], self.metric == "angle"
        if by_angle and not spectra.any(axis=1).all():
            raise InputError("A class's spectrum is all 0, and has no angle: leave it out.")
        if self._rejects() and self.classes_.dtype.kind != "U" and -1 in self.classes_:
            raise InputError(
                "-1 marks rejected pixels: number that class otherwise, or name it unlabelled."
            )
        origin = widened(0 * spectra[0] if by_angle else np.median(spectra, axis=0), good, 0.0)
        unit = 2.0 ** np.frexp(np.abs(spectra).max() or 1)[1]
        self._space, self._n_features_out = Space(good, origin, float(unit), by_angle), len(spectra)
        self._record(pixels, good)

    def _rejects(self) -> bool:
        return self.bounds_ is not None or self.max_distance is not None

    def _places(self, pixels: Spectra) -> Mapping:
        space, limit = self._space, np.inf if self.max_distance is None else self.max_distance
        decoding, centres = space.facing(pixels, self.centroids_)
        if not self._rejects():
            return Nearest(decoding, centres)
        if space.normalise:  # the chord
            limit = 2 * np.sin(limit / 2) if limit < np.pi else np.inf
        else:
            limit /= space.unit
        box = None
        if self.bounds_ is not None:
            good, (lows, highs) = space.good_bands, self.bounds_[..., space.good_bands]
            slack = (
                4 * np.finfo(pixels.real).eps * np.abs(self.centroids_[:, good])
            )  # for flat bands
            edges = np.array([np.fmax(lows - slack, -np.inf), np.fmin(highs + slack, np.inf)])
            with np.errstate(over="ignore"):
                box = _Box(Decoded.of(pixels.decoding(good), good), edges.astype(pixels.real))
        return _Accepted(decoding, centres, float(min(limit, 1e18) ** 2), box)

    def _transform(self, pixels: Spectra, out: Any, overwrite: bool) -> Any:
        check_is_fitted(self, "good_bands_")
        space, names = self._space, class_names(self.classes_)

        def step(pixels: Spectra) -> Mapping:
            return _Separations(*space.facing(pixels, self.centroids_), len(names), space.unit)

        words = "angle from" if space.normalise else "distance from"
        return self._mapped(pixels, step, Result([f"{words} {n}" for n in names], out), overwrite)


def _means(sums: np.ndarray) -> np.ndarray:
    return sums[:, :-1] / np.maximum(sums[:, -1:], 1)


@dataclass(frozen=True)
class _ClassSums(Reduction):
    label = "Averaging"
    zero: Projection
    places: PerPixel
    n_classes: int

    def memory(self, backend: Backend) -> Memory:
        return label_sums_memory(self.n_classes, len(self.zero.weights)).plus(Memory(16))

    def __call__(self, backend: Backend, tile: Tile) -> tuple[Array]:
        zeros = self.zero.new(backend, tile, self.zero.weights.dtype).reshape(-1)
        places = backend.xp.where(zeros == 0, self.places.read(tile).astype(np.int32), MISSING)
        return (backend.label_sums(tile, self.zero.decoding, places, self.n_classes),)


@dataclass(frozen=True)
class _ClassSquares(Reduction):
    label = "Measuring spreads"
    reader: Decoded
    places: PerPixel
    means: Array

    def memory(self, backend: Backend) -> Memory:
        return label_sums_memory(*self.means.shape).plus(Memory(2 * self.means[0].nbytes + 24))

    def __call__(self, backend: Backend, tile: Tile) -> tuple[Array]:
        xp, table = backend.xp, self.reader.new(backend, tile, self.means.dtype)
        places = xp.where(
            table[:, 0] == table[:, 0], self.places.read(tile).astype(np.int32), MISSING
        )
        table -= self.means.take(xp.maximum(places, 0), axis=0)
        table *= table
        plain = as_is(xp, table.shape[1], table.dtype)
        return (backend.label_sums(Tile(table, None, 0), plain, places, len(self.means)),)


@dataclass(frozen=True)
class _Box:
    reader: Decoded
    edges: Array  # (2, classes, good bands)


@dataclass(frozen=True)
class _Accepted(Mapping):
    label = "Labelling"
    width = 1
    dtype = np.dtype(np.int32)
    decoding: Decoding
    centres: Centres
    most_square: float
    box: _Box | None

    def memory(self, backend: Backend) -> Memory:
        n_bands, size = len(self.decoding.gain), self.decoding.gain.itemsize
        own = Memory(32 + (2 * size + 3) * n_bands * (self.box is not None))
        return own.plus(backend.assign_memory(len(self.centres.rows), n_bands))

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        xp, real, places = backend.xp, self.decoding.gain.dtype, out.reshape(-1)
        squares = xp.empty(len(out), real)
        places.fill(UNASSIGNED)
        backend.assign(tile, self.decoding, self.centres, places, None, None, squares, False)
        outside = squares > self.most_square
        if self.box:
            table, own = self.box.reader.new(backend, tile, real), xp.maximum(places, 0)
            beyond = table < self.box.edges[0].take(own, axis=0)
            beyond |= table > self.box.edges[1].take(own, axis=0)
            outside |= beyond.max(axis=1) & (places >= 0)
        places[...] = xp.where(outside, -1, places)


@dataclass(frozen=True)
class _Separations(SquaredDistances):
    unit: float

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        xp = backend.xp
        super().__call__(backend, tile, out)
        xp.sqrt(out, out=out)
        if self.centres.normalise:  # from the chord, since a cosine would lose small angles
            out *= 0.5
            xp.arcsin(xp.minimum(out, 1, out=out), out=out)
        out *= 2 if self.centres.normalise else self.unit
