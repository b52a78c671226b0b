"""Segmentation in which neighbouring pixels tend to share a class."""

import copy
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from gpucube.backends import beside, to_host
from gpucube.backends.host.centres import MISSING
from gpucube.backends.protocol import Array
from gpucube.cluster import markov
from gpucube.cluster.clusterer import Clusterer
from gpucube.cluster.kmeans import KMeans
from gpucube.cluster.lloyd import check_enough_pixels
from gpucube.cluster.markov import Markov
from gpucube.cluster.patches import patches_of, starts
from gpucube.engine.bands import widened
from gpucube.engine.estimator import for_each_cube, warn_unconverged
from gpucube.engine.joined import with_axis
from gpucube.engine.labels import relabel, sizes_of
from gpucube.engine.multiset import shared_bands
from gpucube.engine.opening import is_multiset
from gpucube.engine.parameters import check_choice, check_count, check_real, random_state_of
from gpucube.engine.results import Result, deliver_whole, new_image
from gpucube.engine.saving import storable
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Decoded
from gpucube.engine.windows import Windows, usual_frame
from gpucube.errors import InputError

MOST_BANDS, _MOST_CLASSES = 32, 64
_TRIAL_ROUNDS = 6  # of each start


@storable
class QuadtreeSegmenter(Clusterer):
    """Gaussian classes on a Markov quadtree, fitted by EM. Reduce the cube to a few images first.

    Parameters
    ----------
    n_clusters : int, default 4
        At most 64, on at most 32 images.
    mode : {"joint", "separate"}, default "joint"
        "separate" segments each image alone. Then k-means combines the maps, in which each pixel
        has its class's mean.
    max_iter : int, default 200
    tol : float, default 1e-3
        Stop once a pixel's mean log-likelihood gains less.
    random_state : int, RandomState or None
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.

    Attributes
    ----------
    labels_ : int32 array of the input's spatial shape
        The class with the highest posterior marginal. 0 is the largest, and -2 no-data.
    cluster_centers_ : (n_clusters, bands) array
    covariances_, transitions_ : (n_clusters, good bands, good bands), (n_clusters, n_clusters)
        If joint. A row of transitions has the chances of a child's classes, given its parent's.
    band_labels_ : int32 (..., good bands) array
        If separate: each image's own map, with 0 for its darkest class.
    log_likelihood_ : float
        The mean for a pixel.
    n_iter_, n_excluded_ : int
    stop_reason_ : "tol" or "max_iter"
    """

    def __init__(
        self,
        n_clusters: int = 4,
        *,
        mode: str = "joint",
        max_iter: int = 200,
        tol: float = 1e-3,
        random_state: Any = None,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.mode = mode
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.backend = backend
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to an image, a line scan or a volume; or to a list, with a tree for each."""
        check_count("n_clusters", self.n_clusters, _MOST_CLASSES)
        check_choice("mode", self.mode, ("joint", "separate"))
        check_count("max_iter", self.max_iter)
        check_real("tol", self.tol)
        random = random_state_of(self.random_state)
        with self._open_all(X) as members:
            good = self._standardise(members)
            images = [self._windows(pixels, good) for pixels in members]
            check_enough_pixels(count := sum(one.n_valid for one in images), self.n_clusters)
            for windows in images:
                windows.keep()
            patches = np.concatenate(
                [patches_of(one, count, random) for one in images if one.boxes]
            )
            parts = [self._em(images, bands, patches, random) for bands in _bands(self.mode, good)]
            self._models, likelihoods, rounds, converged = map(list, zip(*parts, strict=True))
            for name in ("band_labels_", "covariances_", "transitions_", "_combiner"):
                self.__dict__.pop(name, None)
            found = (
                self._joint(images, good) if self.mode == "joint" else self._apart(images, random)
            )
            self._record(members[0], good, with_axis([pixels.cube for pixels in members]))
        for name, maps in found.items():
            setattr(self, name, maps if is_multiset(X) else maps[0])
        self.n_excluded_ = sum(pixels.count for pixels in members) - count
        self.log_likelihood_ = float(sum(likelihoods) / count - np.log(self._spreads).sum())
        self.n_iter_, self.stop_reason_ = max(rounds), "tol" if all(converged) else "max_iter"
        warn_unconverged(self)
        return self

    @for_each_cube
    def predict(self, X: Any, *, out: Any = None, overwrite: bool = False) -> Any:
        """Segment another image with the fitted classes and transitions."""

        def paint(windows: Windows, image: Array) -> None:
            if not hasattr(self, "_combiner"):
                return _paint(image, self._models[0], windows, slice(None), _likeliest, MISSING)
            combiner = self._as_self(copy.copy(self._combiner), windows.pixels)
            labels = combiner.predict(self._points(self._band_labels(windows)))[..., None]
            image[...] = to_host(labels) if isinstance(image, np.ndarray) else labels

        return self._painted(X, paint, Result("cluster", out), overwrite)

    @available_if(lambda self: self.mode == "joint")
    @for_each_cube
    def predict_proba(self, X: Any, *, out: Any = None, overwrite: bool = False) -> Any:
        """Each pixel's (..., n_clusters) posterior marginals, given the whole image."""
        check_is_fitted(self, "transitions_")

        def paint(windows: Windows, image: Array) -> None:
            _paint(image, self._models[0], windows, slice(None), lambda p: p, np.nan)

        names = [f"probability of cluster {k}" for k in range(len(self.transitions_))]
        return self._painted(X, paint, Result(names, out), overwrite)

    def _painted(self, X: Any, paint: Any, result: Result, overwrite: bool) -> Any:
        with self._open(X) as pixels:
            self._check_fitted_on(pixels.cube)
            dtype = np.dtype(np.int32) if isinstance(result.names, str) else pixels.real
            windows = self._windows(pixels, self.good_bands_)
            return deliver_whole(pixels, partial(paint, windows), dtype, result, overwrite)

    def _standardise(self, members: list[Spectra]) -> np.ndarray:
        if (good := shared_bands(members)).sum() > MOST_BANDS:
            raise InputError(
                f"The quadtree takes at most {MOST_BANDS} images, not {good.sum()} bands: reduce "
                "the cube first, as with PCA or BandGroups."
            )
        self._centre, self._spreads = usual_frame(members, good)
        return good

    def _windows(self, pixels: Spectra, good: np.ndarray) -> Windows:
        frame = widened(self._centre, good, 0.0), widened(self._spreads, good, 1.0)
        reader = Decoded.of(pixels.decoding(good, *frame), good)
        return Windows(pixels, reader, markov.memory(reader.width, self.n_clusters))

    def _em(
        self, images: list[Windows], bands: slice, patches: np.ndarray, random: Any
    ) -> tuple[Markov, float, int, bool]:
        """Try each start for a few rounds, and go on from the likeliest."""
        n_iter, trials = min(_TRIAL_ROUNDS, self.max_iter), []
        for start in starts(patches[..., bands], self.n_clusters, random):
            climb = markov.climb(start, images, bands)
            trials.append((*list(islice(climb, n_iter))[-1], climb))
        model, tallies, climb = max(trials, key=lambda trial: trial[1].log_likelihood)
        gain, least = np.inf, self.tol * tallies.monomials[:, 0].sum()
        while gain > least and n_iter < self.max_iter:
            earlier, (model, tallies) = tallies.log_likelihood, next(climb)
            gain, n_iter = tallies.log_likelihood - earlier, n_iter + 1
        return model, tallies.log_likelihood, n_iter, gain <= least

    def _joint(self, images: list[Windows], good: np.ndarray) -> dict[str, list[Array]]:
        maps = [_labels(self._models[0], windows, slice(None)) for windows in images]
        order = _renumbered(maps, self._models[0].means)
        model = self._models[0] = self._models[0].ordered(order)
        self.cluster_centers_ = widened(self._centre + model.means * self._spreads, good, np.nan)
        self.covariances_ = model.covariances * np.outer(self._spreads, self._spreads)
        self.transitions_ = model.transitions
        return {"labels_": maps}

    def _apart(self, images: list[Windows], random: Any) -> dict[str, list[Array]]:
        self._models = [model.ordered(model.means[:, 0].argsort()) for model in self._models]
        own = [self._band_labels(windows) for windows in images]
        combiner = KMeans(self.n_clusters, n_init=5, random_state=random.randint(2**31))
        self._as_self(combiner, images[0].pixels)._fit([self._points(one) for one in own], None)
        order = _renumbered(maps := combiner.__dict__.pop("labels_"), combiner.cluster_centers_)
        combiner.cluster_centers_ = combiner.cluster_centers_[order]
        means = self._centre + combiner.cluster_centers_ * self._noise() * self._spreads
        good = images[0].reader.decoding.gain != 0
        self._combiner, self.cluster_centers_ = combiner, widened(means, good, np.nan)
        return {"labels_": maps, "band_labels_": own}

    def _as_self(self, model: KMeans, pixels: Spectra) -> KMeans:
        settings = {"memory_limit": self.memory_limit, "n_jobs": self.n_jobs}
        return model.set_params(backend=pixels.backend.name, **settings)

    def _band_labels(self, windows: Windows) -> Array:
        maps = new_image(windows.pixels, (len(self._models),), np.int32)
        for k, model in enumerate(self._models):
            maps[..., k] = _labels(model, windows, slice(k, k + 1))
        return maps

    def _noise(self) -> np.ndarray:
        return np.sqrt([model.covariances.mean() for model in self._models])

    def _points(self, band_labels: Array) -> Array:
        """Each map with its classes' means, in units of its noise: a clear one counts more."""
        with beside(band_labels) as xp:
            points = xp.empty(band_labels.shape, np.float32)
            for k, (model, noise) in enumerate(zip(self._models, self._noise(), strict=True)):
                means = np.append([np.nan, np.nan], model.means / noise).astype(np.float32)
                points[..., k] = xp.asarray(means).take(band_labels[..., k] + 2)
        return points


def _bands(mode: str, good: np.ndarray) -> list[slice]:
    return [slice(None)] if mode == "joint" else [slice(k, k + 1) for k in range(good.sum())]


def _likeliest(posteriors: Array) -> Array:
    return posteriors.argmax(axis=0)[None]


def _labels(model: Markov, windows: Windows, bands: slice) -> Array:
    image = new_image(windows.pixels, (1,), np.int32)
    _paint(image, model, windows, bands, _likeliest, MISSING)
    return image.reshape(image.shape[:-1])


def _paint(
    image: Array,
    model: Markov,
    windows: Windows,
    bands: slice,
    convert: Callable[[Array], Array],
    fill: float,
) -> None:
    """Fill a (..., width) image with what `convert` makes of the (classes, ...) marginals."""
    backend = windows.pixels.backend

    def paint(number: int, posteriors: Array, seen: Array) -> None:
        part = backend.xp.where(seen, convert(posteriors), fill)
        part = part.transpose(*range(1, part.ndim), 0)
        with beside(image) as xp:
            image[windows.boxes[number]] = xp.asarray(to_host(part) if xp is np else part)

    image[...] = fill
    markov.sweep(model, windows, bands, paint)


def _renumbered(maps: list[Array], means: np.ndarray) -> np.ndarray:
    """Give the largest class 0, and of equals the darker first. Return their old numbers."""
    sizes = np.sum([sizes_of(labels, len(means)) for labels in maps], axis=0)
    order = np.lexsort([means.sum(axis=1), -sizes])
    for labels in maps:
        relabel(labels, np.argsort(order))
    return order
