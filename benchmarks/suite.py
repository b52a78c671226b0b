"""The asv suite: time, peak memory and accuracy of every case, and the command line's time."""

import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np

from benchmarks.cases import CASES, S
from benchmarks.measure import Prepared
from gpucube.backends.cupy import problem
from gpucube.bench.jobs import core_jobs
from gpucube.bench.running import Subject

_BY_NAME = {case.name: case for case in CASES}


class Methods:
    params = (list(_BY_NAME),)
    param_names = ("case",)
    timeout = 600

    def setup(self, name: str) -> None:
        case, self.prepared = _BY_NAME[name], None
        if not case.workload.available or (case.backend == "cupy" and problem()):
            raise NotImplementedError  # asv's way to skip
        self.prepared = Prepared(case)
        self.result = self.prepared.ours()

    def teardown(self, name: str) -> None:
        if self.prepared:
            self.prepared.close()

    def track_seconds(self, name: str) -> float:
        """Tracked, since asv's own timer would neither wait for a GPU nor share one set-up."""
        return float(np.median([self.prepared.seconds(self.prepared.ours) for _ in range(5)]))

    def track_peak_bytes(self, name: str) -> int:
        """Host memory that the call allocates, its result included. The input would swamp RSS."""
        tracemalloc.start()
        self.prepared.ours()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    def track_error(self, name: str) -> float:
        return self.prepared.error(self.result)

    track_seconds.unit = "seconds"
    track_peak_bytes.unit = "bytes"
    track_error.unit = "error"


class Bench:
    """What `gpucube bench` reports."""

    params = (list(core_jobs(S.bands)),)
    param_names = ("method",)
    timeout = 600

    def track_seconds(self, method: str) -> float:
        subject = Subject.synthetic(S.side, S.bands, S.materials)
        result = subject.measured(core_jobs(S.bands)[method], "numpy", 5)
        assert result["passed"], result
        return result["seconds"]

    track_seconds.unit = "seconds"


class CommandLine:
    timeout = 600

    def setup(self) -> None:
        self.folder = tempfile.TemporaryDirectory()
        np.save(Path(self.folder.name, "S.npy"), S.generate()[0])
        self.time_analyze()

    def teardown(self) -> None:
        self.folder.cleanup()

    def time_analyze(self) -> None:
        command = [sys.executable, "-m", "gpucube", "analyze", "S.npy", "--out", ".", "--overwrite"]
        subprocess.run(command, cwd=self.folder.name, check=True, capture_output=True)
