"""The first call of a process on a GPU, with empty and full caches: python -m benchmarks.start"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

_PROGRAM = """
import sys, time
import cupy, gpucube
from gpucube import backends
from gpucube.synthetic import scene

cube, model = scene(int(sys.argv[1])).cube, gpucube.VCA(8, random_state=0, backend="cupy")
times = [time.perf_counter()]
cupy.zeros(1).get()
times.append(time.perf_counter())
backends.select("cupy", 1)
times.append(time.perf_counter())
model.fit_transform(cube)
times.append(time.perf_counter())
steps = zip(["starting CUDA", "checking the GPU", "VCA and its abundances"], times, times[1:])
print(", ".join(f"{name} {end - start:.3f} s" for name, start, end in steps))
"""


def lines(side: int) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        caches = ("CUPY_CACHE_DIR", "CUDA_CACHE_PATH", "NUMBA_CACHE_DIR")
        environment = os.environ | {name: os.path.join(folder, name) for name in caches}
        for label in ("cold", "warm", "warm"):
            command = [sys.executable, "-c", _PROGRAM, str(side)]
            yield f"{label}: {subprocess.check_output(command, env=environment, text=True).strip()}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=100)
    for line in lines(parser.parse_args().side):
        print(line, flush=True)
