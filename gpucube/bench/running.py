"""Times the jobs on one cube, and checks what they give."""

import os
import platform
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import numpy as np

import gpucube
from gpucube import backends
from gpucube.backends import to_host
from gpucube.backends.threads import thread_count
from gpucube.bench.jobs import Job
from gpucube.cube import Cube
from gpucube.errors import InputError
from gpucube.synthetic import scene

_FEWEST_PIXELS = 32


def seconds_of(call: Callable[[], Any], backend: str) -> float:
    """Until all that the call queued on a GPU is done."""
    backends.wait_for(backend)
    start = time.perf_counter()
    call()
    backends.wait_for(backend)
    return time.perf_counter() - start


@dataclass(frozen=True)
class Subject:
    cube: Any
    truth: np.ndarray  # NaN in bad bands
    table: np.ndarray  # the valid pixels, in the good bands

    @classmethod
    def synthetic(cls, side: int, n_bands: int, n_materials: int) -> "Subject":
        cube, truth, _ = scene(side, n_bands, min(n_materials, n_bands))
        return cls(cube, truth, cube.reshape(-1, n_bands))

    @classmethod
    def of(cls, cube: Cube, n_materials: int | None) -> "Subject":
        """Its reference endmembers are those that VCA finds on the CPU."""
        model = gpucube.VCA(n_materials, random_state=0, backend="numpy").fit(cube)
        table = np.asarray(cube[..., model.good_bands_]).reshape(cube.n_pixels, -1)
        if len(table := table[~np.isnan(table).any(axis=1)]) < _FEWEST_PIXELS:
            raise InputError(f"{len(table)} valid pixels are too few to time: pass a larger cube.")
        return cls(cube, model.endmembers_, table)

    def measured(self, job: Job, backend: str, rounds: int, **options: Any) -> dict[str, Any]:
        """The first call compiles and fills caches, and is not timed."""

        def call() -> Any:
            return job.ours(self.cube, self.truth, backend, **options)

        result, truth = to_host(call()), self.truth[:, ~np.isnan(self.truth[0])]
        seconds = [seconds_of(call, backend) for _ in range(rounds)]
        error = float(job.checker(self.table, truth)(result))
        allowed, median = float(job.allowed(self.table, truth)), statistics.median(seconds)
        return {
            "job": repr(job),
            "seconds": median,
            "each_round": seconds,
            "pixels_per_second": len(self.table) / median,
            "error": error,
            "allowed_error": allowed,
            "measure": job.measure,
            "passed": error <= allowed,
        }


def machine(backend: str, n_jobs: int | None) -> dict[str, Any]:
    names = ("numpy", "scipy", "scikit-learn", "numba")
    return {
        "backend": backend,
        "device": backends.device_name(backend),
        "threads": thread_count(n_jobs),
        "cores": os.cpu_count(),
        "platform": platform.platform(),
        "versions": {"gpucube": gpucube.__version__, "python": platform.python_version()}
        | {name: metadata.version(name) for name in names},
    }
