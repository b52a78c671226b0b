"""Applies one model to many cubes. The next one is read while this one is computed."""

import hashlib
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.utils.validation import check_is_fitted

from gpucube import io
from gpucube.backends import check_name
from gpucube.backends.threads import thread_count
from gpucube.cli import classes
from gpucube.cli.folder import check_folder
from gpucube.cli.job import NODATA
from gpucube.cli.messages import complain, explained, warn
from gpucube.cli.options import SUFFIXES, Shared
from gpucube.cli.screening import Screening
from gpucube.cli.steps import SHAPING, is_calibration, merged
from gpucube.cube import Cube, identities
from gpucube.engine.budget import parse_size
from gpucube.engine.progress import progress, report
from gpucube.engine.results import deliver
from gpucube.errors import BackendError, FormatError, InputError, OutputExistsError
from gpucube.io import formats, output, publishing
from gpucube.io.guards import files_in
from gpucube.layout import runs
from gpucube.notebook import spans
from gpucube.pipelines.models import load, steps_of
from gpucube.pipelines.streaming import Chain

_READ_AHEAD, _PIECE = 1 << 30, 1 << 18  # bytes


class _Item(NamedTuple):
    path: Path
    cube: Cube
    result: Path
    origin: str
    overwrite: bool
    outdated: list[Path]


class Batch:
    def __init__(
        self, model: Path, method: str | None, scale: float | None, shared: Shared
    ) -> None:
        check_name(shared.backend)  # now, and not once for each cube
        parse_size(shared.memory_limit)
        thread_count(shared.jobs)
        saved, reading = steps_of(load(model)), shared.reading
        steps = make_pipeline(*merged(saved, new := shared.transformers(saved)))
        for kind in (name for step in new if (name := type(step).__name__) in SHAPING):
            warn(f"{model} has no {kind}: this is right only if its data had that done before.")
        self._chain = Chain(steps, method, shared.backend, shared.memory_limit, shared.jobs, scale)
        try:
            for step in saved:
                check_is_fitted(step)
        except NotFittedError:
            raise InputError(f"{model} was saved before it was fitted: fit it first.") from None
        nodata = getattr(saved[0], NODATA, None) if reading.nodata is None else reading.nodata
        self._reading = reading = reading._replace(nodata=nodata)
        with model.open("rb") as file:
            self._recipe = hashlib.file_digest(file, "sha256")
        bad_bands = reading.bad_bands and ",".join(reading.bad_bands)
        options = *reading[:3], bad_bands, None, *filter(None, [reading.shape, shared.keep_fill])
        options += () if scale is None else (f"scale={scale}",)
        self._recipe.update(repr((self._chain.method, *options)).encode())
        self._files, self._shared = shared.steps.files, shared
        self._first = steps[0]
        if shared.steps.given:
            self._recipe.update(repr((shared.steps.given, _states(self._files))).encode())
        self._overwrite, self._stopped = shared.overwrite, Event()
        self._claimed: dict[Path, str] = {}
        self._inputs: set[tuple[int, int]] = set()

    def run(self, paths: list[Path], out: Path, suffix: str) -> dict[str, Any]:
        """Report each file that fails, and go on. Returns the facts for the terminal."""
        check_folder(out)
        counts = dict.fromkeys(("Done", "Skipped", "Failed"), 0)
        results = [out / f"{name}{suffix}" for name in _names(paths)]
        start, jobs = time.perf_counter(), list(zip(paths, results, strict=True))
        self._inputs = identities(
            [*self._files, *(f for path in paths for f in formats.files_at(path))]
        )
        report("Cubes", 0, len(jobs))
        with ThreadPoolExecutor(1) as reader:
            try:
                ahead = [reader.submit(self._prepare, *jobs[0])]
                for k, path in enumerate(paths, 1):
                    ahead += [reader.submit(self._prepare, *job) for job in jobs[k : k + 1]]
                    try:
                        counts[self._compute(ahead.pop(0).result())] += 1
                    except Exception as error:  # whatever one file does, thousands wait behind it
                        if _fails_all(error):
                            raise
                        counts["Failed"] += 1
                        why = explained(error) or repr(error)
                        complain(why if why.startswith(str(path)) else f"{path}: {why}")
                    report("Cubes", k, len(jobs))
            finally:
                self._stopped.set()
        seconds = time.perf_counter() - start
        return counts | {"Time": f"{seconds:.2f} s ({counts['Done'] / seconds:.3g} cubes a second)"}

    def _prepare(self, path: Path, result: Path) -> _Item | None:
        """Return None if there is nothing to do."""
        cube = self._reading.open(path)
        origin, claimed = self._origin(cube), self._claimed.get(result)
        if claimed not in (None, origin):
            raise OutputExistsError(f"{result} is another cube's result: apply this one apart.")
        self._claimed[result] = origin
        publishing.recover(result.parent)
        found = output.origin_of(result)
        if claimed or (found == origin and not self._overwrite and _is_whole(result)):
            return None
        files, overwrite = output.files_of(result), self._overwrite or found == origin
        output.check_free(files, self._inputs, overwrite=True)
        outdated = self._in_other_formats(result, origin)
        for file in filter(Path.exists, () if overwrite else files[::-1]):
            if _is_of_one_cube(found, origin):
                raise _outdated(file)
            raise OutputExistsError(
                f"{file} exists, and is not this cube's result: use another folder, or delete it."
            )
        if cube.is_lazy and not cube.slab_bytes:
            self._read(cube)
        return _Item(path, cube, result, origin, overwrite, outdated)

    def _in_other_formats(self, result: Path, origin: str) -> list[Path]:
        """This cube's earlier results that --overwrite removes. Without it, they must be right."""
        outdated = []
        for other in filter(Path.exists, map(result.with_suffix, SUFFIXES.values())):
            if other != result and _is_of_one_cube(found := output.origin_of(other), origin):
                if self._overwrite:
                    output.check_free(output.files_of(other), self._inputs, overwrite=True)
                    outdated.append(other)
                elif found != origin:
                    raise _outdated(other)
        return outdated

    def _origin(self, cube: Cube) -> str:
        """Two digests: of which cube it is, and of all else that decides its result."""
        files, recipe = sorted({file.resolve() for file in cube.paths}), self._recipe.copy()
        recipe.update(repr(_states(files)).encode())
        place = hashlib.sha256(b"\0".join(map(os.fsencode, files)))
        return f"{place.hexdigest()[:16]} {recipe.hexdigest()[:16]}"

    def _read(self, cube: Cube) -> None:
        """Into the system's cache. A failing disk raises here, where a memory map would kill."""
        piece = bytearray(_PIECE)
        for path in cube.paths:
            with path.open("rb", buffering=0) as file:
                for _ in range(_READ_AHEAD // _PIECE):
                    if self._stopped.is_set() or not file.readinto(piece):
                        break

    def _screened(self, item: _Item) -> Cube:
        """The model has chosen its bands, so those without signal can only be named."""
        screening, cube, first = Screening(self._shared), item.cube, self._first
        self._shared = replace(self._shared, keep_bands=True)  # the first cube speaks for all
        used = getattr(first, "good_bands_", np.empty(0, bool))
        used = used if len(used) == cube.n_bands else cube.good_bands
        calibrate = first.transform if is_calibration(first) else None
        seen = screening.examined(Cube(cube, good_bands=used), calibrate)[0]
        for text in screening.about_fills.values():
            warn(f"{item.path}: {text}.")
        if screening.bands:
            warn(
                f"{item.path}: bands {screening.named_bands} hold no signal, but the model uses "
                f"them: fit it again with --bad-bands {spans(screening.bands).replace(' ', '')}."
            )
        # A model refuses a cube that lacks one of its bands, and so one where a fill takes it.
        return Cube(cube, valid=seen.valid, good_bands=seen.good_bands | ~used)

    def _compute(self, item: _Item | None) -> str:
        if item is None:
            return "Skipped"
        with progress(lambda *_: None), self._chain.pending(self._screened(item)) as work:
            step, entries = work.step, dict[str, Any]()
            if self._chain.method == "predict" and not is_regressor(last := self._chain.last):
                labels = last._places(work.pixels) if is_classifier(last) else step
                step, entries = classes.as_classes(labels, last)
            result = work.result._replace(
                out=item.result,
                entries=(work.result.entries or {}) | entries | {output.ORIGIN: item.origin},
            )
            (written,) = deliver(work.pixels, step, result, overwrite=item.overwrite)
        for other in item.outdated:
            output.remove(other)
        if _is_empty(Cube(written, nodata=entries.get("data ignore value"))):
            warn(f"{item.path}: no pixel is valid, so its result is empty: check its no-data.")
        return "Done"


def _is_of_one_cube(found: str | None, origin: str) -> bool:
    return (found or "").split()[:1] == origin.split()[:1]


def _outdated(file: Path) -> OutputExistsError:
    return OutputExistsError(
        f"{file} is from another model, other options or an earlier state of this cube: use "
        "another folder, or pass overwrite=True."
    )


def _states(files: list[Path]) -> list[tuple[int, int]]:
    states = (part.stat() for file in files for part in sorted(files_in(file)))
    return [(state.st_size, state.st_mtime_ns) for state in states]


def _names(paths: list[Path]) -> list[Path]:
    """Each result has its cube's name. Where names repeat, the cubes' folders do too."""
    places = [Path(os.path.abspath(path)) for path in paths]
    places = [formats.stem_of(path) if path.name else path / "cube" for path in places]
    if len({place.name for place in places}) == len(set(places)):
        return [Path(place.name) for place in places]
    root = os.path.commonpath([place.parent for place in places])
    return [place.relative_to(root) for place in places]


def _is_whole(result: Path) -> bool:
    with suppress(OSError, FormatError):
        return io.open(result) is not None
    return False


def _is_empty(result: Cube) -> bool:
    strips = runs(len(result), _PIECE * len(result) // (result.n_pixels * result.n_bands) + 1)
    return all(np.isnan(np.asarray(result[run.start : run.stop])).all() for run in strips)


def _fails_all(error: Exception) -> bool:
    is_full = isinstance(error, OSError) and error.errno in output.FULL
    return is_full or isinstance(error, BackendError)
