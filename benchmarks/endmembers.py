"""The truth and the time of each way to find endmembers: python -m benchmarks.endmembers"""

import argparse
import os
import re
import time
from collections.abc import Callable, Iterator

import numpy as np

import gpucube
from benchmarks.jobs import spectramap_vca
from benchmarks.mixtures import SCENES
from gpucube.synthetic import match_spectra, scene


def _ours(kind: type, attribute: str = "endmembers_") -> Callable[..., np.ndarray]:
    def fit(table: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return getattr(kind(len(truth), random_state=0).fit(table), attribute)

    return fit


def _archetypes(table: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """On spectra of unit length, as its authors advise for unmixing."""
    import spams

    shapes = table / np.linalg.norm(table, axis=1, keepdims=True)
    with open(os.devnull, "w") as nowhere:  # its C++ prints every iteration
        terminal = os.dup(1)
        os.dup2(nowhere.fileno(), 1)
        try:
            return spams.archetypalAnalysis(np.asfortranarray(shapes.T, float), p=len(truth)).T
        finally:
            os.dup2(terminal, 1)
            os.close(terminal)


CONTENDERS = {
    "Endmembers": _ours(gpucube.Endmembers),
    "MCRALS": _ours(gpucube.MCRALS, "components_"),
    "VCA": _ours(gpucube.VCA),
    "SPAMS": _archetypes,
    "spectramap": spectramap_vca,
}


def _cell(find: Callable[..., np.ndarray], scenes: list[tuple[np.ndarray, np.ndarray]]) -> str:
    if not scenes:
        return ""
    angles, seconds = [], []
    try:
        find(scenes[0][0][::50], scenes[0][1])
    except ImportError:
        return "not installed"
    for table, truth in scenes:
        start = time.perf_counter()
        found = find(table, truth)
        seconds.append(time.perf_counter() - start)
        angles.append(match_spectra(found, truth)[1].mean())
    return f"{np.median(angles):.3f} ({np.median(seconds):.2f} s)"


def lines(pattern: str = "", n_seeds: int = 5) -> Iterator[str]:
    """A table of the medians over the seeds: the mean spectral angle in radians, and the time."""
    makers = SCENES | {"S": (lambda seed: scene()[:2], "pure", "")}
    yield f"| Scene | Target | {' | '.join(CONTENDERS)} |"
    yield "|---" * (len(CONTENDERS) + 2) + "|"
    for name in filter(re.compile(pattern).search, makers):
        make, _, target = makers[name]
        seeds = [make(seed) for seed in range(1 if name == "S" else n_seeds)]
        scenes = [(x.reshape(-1, x.shape[-1]).astype("f4", copy=False), e) for x, e in seeds]
        # Archetypal analysis gets one seed, and would take many minutes on S.
        rounds = {"SPAMS": []} if name == "S" else {"SPAMS": scenes[:1]}
        scenes *= 3 if name == "S" else 1
        cells = [_cell(find, rounds.get(own, scenes)) for own, find in CONTENDERS.items()]
        yield f"| {name} | {target} | {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="which scenes; default: all")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    for line in lines(arguments.pattern, arguments.seeds):
        print(line, flush=True)
