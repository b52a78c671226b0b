"""Gives each pixel the name of the library's nearest spectrum, if that is near enough."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpucube.backends.protocol import Array, Backend, Memory, Tile
from gpucube.cli import figures, misfit
from gpucube.cli.job import Job, finite
from gpucube.cli.report import Section
from gpucube.engine.results import LATER, Result, deliver
from gpucube.engine.spectra import Spectra
from gpucube.engine.steps import Mapping, Then

FILES = {"angle": ("angles", "best_angle"), "nearest-mean": ("distances", "best_distance")}
# In radians. Over 90% of Samson's and Jasper Ridge's pixels lie so near their reference spectra.
_WIDEST, _WIDEST_IN_NOISE = 0.25, np.pi / 4


def usual_limit(sample: np.ndarray, method: str) -> float:
    """Noise turns a spectrum away from its true match, and so widens the limit."""
    if not len(sample):
        return _WIDEST
    norms = np.linalg.norm(sample, axis=1)
    cosine = np.cos(_WIDEST) * np.sqrt(1 - _noise_share(sample / norms[:, None]))
    angle = min(np.arccos(cosine), _WIDEST_IN_NOISE)
    return float(angle if method == "angle" else np.sin(angle) * np.median(norms))


def _noise_share(units: np.ndarray) -> float:
    """Of a spectrum's sum of squares. Its roughness bounds it, and so do the spectra like it."""
    if units.shape[1] < 16:
        return 0.0
    rough = np.sum(np.diff(units, 2, axis=1) ** 2, axis=1) / 6
    apart = 1 - np.quantile(
        units @ units.T, 0.9 if len(units) > 20 else 0.5, axis=1, method="lower"
    )
    return float(np.clip(1.5 * np.median(np.minimum(rough, apart)), 0, 1))  # it varies by pixel


def write_matches(job: Job, model: Any, pixels: Spectra, sample: np.ndarray) -> None:
    """Write and draw how near each spectrum is. `sample` holds the good bands of some pixels."""
    each, best = FILES[job.settings["method"]]
    word, work = best.removeprefix("best_"), model._transform(pixels, LATER, False)
    step = Then.of(work.step, _WithLeast(work.step.width + 1), pixels.real)
    with job.timed(each):
        results = work.result._replace(out=job.path(each)), Result(f"best {word}", job.path(best))
        least = deliver(pixels, step, *results)[1]
    say, limit = partial(_spelled, word), model.max_distance
    job.summary["max_distance"] = finite(limit)
    if limit is not None:
        job.facts["Rejected"] += (
            f", over {say(limit)} from every spectrum; --set max_distance=none names them all"
        )
    text = f"Each pixel's {word} from its nearest spectrum{', in radians' * (word == 'angle')}."
    draw = partial(figures.maps, least, "magma", 0)
    job.sections.append(Section(f"Best {word}", text + figures.remarks(least), draw))
    if len(sample):
        fitted = _nearest(sample, model.centroids_[:, model.good_bands_], word == "angle")
        gaps = np.linalg.norm(sample - fitted, axis=1)
        if word == "angle":
            gaps = np.arctan2(gaps, np.linalg.norm(fitted, axis=1))
        job.summary[f"median_{best}"] = usual = float(np.median(gaps))
        job.facts[f"Best {word}"] = f"{say(usual)}, as the median of {len(sample)} pixels"
        job.sections += misfit.sections(job, sample, fitted, model.good_bands_)


def _spelled(word: str, size: float) -> str:
    return f"{size:.3g} rad ({np.degrees(size):.3g} degrees)" if word == "angle" else f"{size:.3g}"


def _nearest(sample: np.ndarray, spectra: np.ndarray, by_angle: bool) -> np.ndarray:
    """By angle, each is scaled to its pixel."""
    squares, products = np.sum(spectra**2, axis=1), sample @ spectra.T
    if not by_angle:
        return spectra[(squares - 2 * products).argmin(axis=1)]
    best = (products / np.sqrt(squares)).argmax(axis=1)
    return spectra[best] * (products[np.arange(len(best)), best] / squares[best]).clip(0)[:, None]


@dataclass(frozen=True)
class _WithLeast(Mapping):
    width: int

    def memory(self, backend: Backend) -> Memory:
        return Memory(8)

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        out[:, :-1], out[:, -1] = tile.values, tile.values.min(axis=1)
