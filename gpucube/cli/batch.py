"""Applies one model to many cubes. The next one is read while this one is computed."""

import hashlib
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

from gpucube.backends import check_name
from gpucube.backends.threads import thread_count
from gpucube.cli import classes
from gpucube.cli.job import check_folder
from gpucube.cli.messages import complain, explained
from gpucube.cli.options import Reading
from gpucube.cube import Cube, identities
from gpucube.engine.budget import parse_size
from gpucube.engine.opening import open_spectra
from gpucube.engine.progress import progress, report
from gpucube.engine.results import deliver
from gpucube.errors import BackendError, FormatError, GpucubeError, OutputExistsError
from gpucube.io import envi, output
from gpucube.io.envi_header import Header
from gpucube.pipelines.models import load
from gpucube.pipelines.streaming import Chain

_ORIGIN = "gpucube origin"  # a header's digest of the model, the settings and the input
_READ_AHEAD, _PIECE = 1 << 30, 1 << 18  # bytes


class _Item(NamedTuple):
    cube: Cube
    result: Path
    origin: str


class Batch:
    def __init__(
        self, model: Path, method: str | None, computing: Any, reading: Reading, overwrite: bool
    ) -> None:
        backend, memory_limit, n_jobs = computing
        check_name(backend)  # now, and not once for each cube
        parse_size(memory_limit)
        thread_count(n_jobs)
        self._chain, self._reading = Chain(load(model), method, *computing), reading
        with model.open("rb") as file:
            self._recipe = hashlib.file_digest(file, "sha256")
        self._recipe.update(repr((self._chain.method, *reading._replace(scheduler=None))).encode())
        self._overwrite, self._stopped = overwrite, Event()
        self._claimed: dict[Path, str] = {}
        self._inputs: set[tuple[int, int]] = set()

    def run(self, paths: list[Path], out: Path) -> dict[str, Any]:
        """Report each file that fails, and go on. Returns the facts for the terminal."""
        check_folder(out)
        counts = dict.fromkeys(("Done", "Skipped", "Failed"), 0)
        start, jobs = time.perf_counter(), list(zip(paths, _results(paths, out), strict=True))
        self._inputs = identities([file for path in paths for file in _files_of(path)])
        report("Cubes", 0, len(jobs))
        with ThreadPoolExecutor(1) as reader:
            try:
                ahead = [reader.submit(self._prepare, *jobs[0])]
                for k, path in enumerate(paths, 1):
                    ahead += [reader.submit(self._prepare, *job) for job in jobs[k : k + 1]]
                    try:
                        counts[self._compute(ahead.pop(0).result())] += 1
                    except (GpucubeError, OSError, MemoryError) as error:
                        if _fails_all(error):
                            raise
                        counts["Failed"] += 1
                        why = explained(error)
                        complain(why if why.startswith(str(path)) else f"{path}: {why}")
                    report("Cubes", k, len(jobs))
            finally:
                self._stopped.set()
        seconds = time.perf_counter() - start
        return counts | {"Time": f"{seconds:.2f} s ({counts['Done'] / seconds:.3g} cubes a second)"}

    def _prepare(self, path: Path, result: Path) -> _Item | None:
        """Return None if there is nothing to do."""
        cube, digest = self._reading.open(path), self._recipe.copy()
        for file in sorted({file.resolve() for file in cube.paths}):
            status = file.stat()
            digest.update(repr((os.fsencode(file), status.st_size, status.st_mtime_ns)).encode())
        origin, earlier = digest.hexdigest()[:32], self._claimed.get(result)
        if earlier not in (None, origin):
            raise OutputExistsError(f"{result} is another cube's result: apply this one apart.")
        self._claimed[result] = origin
        if earlier or (not self._overwrite and _origin_of(result) == origin):
            return None
        if result.exists() and not self._overwrite and not identities([result]) & self._inputs:
            raise OutputExistsError(
                f"{result} exists, and is not a whole result of this model and this file as it is "
                "now: use another folder, or pass overwrite=True."
            )
        output.check_free(output.files_of(result), self._inputs, self._overwrite)
        if cube.blocks is None:
            self._read(cube)
        return _Item(cube, result, origin)

    def _read(self, cube: Cube) -> None:
        """Into the system's cache. A failing disk raises here, where a memory map would kill."""
        piece = bytearray(_PIECE)
        for path in cube.paths:
            with path.open("rb", buffering=0) as file:
                for _ in range(_READ_AHEAD // _PIECE):
                    if self._stopped.is_set() or not file.readinto(piece):
                        break

    def _compute(self, item: _Item | None) -> str:
        if item is None:
            return "Skipped"
        with open_spectra(item.cube, *self._chain.settings) as source, progress(lambda *_: None):
            work = self._chain.pending(source)
            step, entries = work.step, dict[str, Any]()
            if self._chain.method == "predict":
                step, entries = classes.as_classes(step, self._chain.last)
            result = work.result._replace(out=item.result, entries=entries | {_ORIGIN: item.origin})
            deliver(work.pixels, step, result, overwrite=self._overwrite)
        return "Done"


def _results(paths: list[Path], out: Path) -> list[Path]:
    """Each result has its cube's name. Where names repeat, the cubes' folders do too."""
    places = [Path(os.path.abspath(path)) for path in paths]
    places = [path.with_suffix("") if path.name else path / "cube" for path in places]
    places = [p.with_suffix("") if p.suffix.lower() in envi.DATA_SUFFIXES else p for p in places]
    if len({place.name for place in places}) == len(set(places)):
        return [out / f"{place.name}.hdr" for place in places]
    root = os.path.commonpath([place.parent for place in places])
    return [out / f"{place.relative_to(root)}.hdr" for place in places]


def _files_of(path: Path) -> list[Path]:
    """An input and its other half, which must not be replaced before their turn comes."""
    if not path.is_file():
        return []
    is_header = path.suffix.lower() == ".hdr"
    return [path, *(envi.data_files(path) if is_header else envi.headers_of(path))]


def _origin_of(result: Path) -> str | None:
    with suppress(OSError, FormatError):
        envi.read(result)  # its data must be whole too
        return Header(result).text(_ORIGIN)
    return None


def _fails_all(error: Exception) -> bool:
    is_full = isinstance(error, OSError) and error.errno in output.FULL
    return is_full or isinstance(error, BackendError)
