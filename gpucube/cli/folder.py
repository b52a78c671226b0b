"""A command's folder holds one run's results, which its summary lists, and the user's own files."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gpucube.cube import identities
from gpucube.errors import OutputExistsError
from gpucube.io import output, publishing

SUMMARY = "summary.json"
_DRAFT = ".run.partial"


def check_folder(out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise OutputExistsError(f"{out} is a file: give --out a folder.")


def files_of(folder: Path, names: Sequence[str]) -> list[Path]:
    return [path for name in names for path in _group(folder / name)]


def _group(path: Path) -> list[Path]:
    return output.files_of(path) if path.suffix == ".hdr" else [path]


@contextmanager
def replacing(
    out: Path, names: Sequence[str], inputs: Sequence[Path], overwrite: bool
) -> Iterator[Path]:
    """Yield a hidden folder, whose files replace the earlier run's unless the block fails."""
    check_folder(out)
    with output.draft_in(out, _DRAFT) as draft, ExitStack() as running:
        with publishing.locked(out):
            _check(out, names, inputs, overwrite)
            if _sweep(out) and not overwrite:
                raise OutputExistsError(f"Another run is writing to {out}: use another folder.")
            (results := draft / "results").mkdir(parents=True)
            running.enter_context(publishing.held(draft))
        yield results
        with publishing.locked(out):
            outdated = _check(out, names, inputs, overwrite)
            output.publish(files_of(results, names), files_of(out, names), outdated)


def _check(out: Path, names: Sequence[str], inputs: Sequence[Path], overwrite: bool) -> list[Path]:
    """Return the earlier run's files that this one has no successor to."""
    earlier, read, paths = _listed(out), identities(inputs), files_of(out, names)
    for name in names:
        output.check_free(_group(out / name), read, overwrite=True)
    for path in filter(Path.exists, paths):
        if earlier and path not in earlier:
            raise OutputExistsError(
                f"{path} is no result of the last run, and would be replaced: move it, or use "
                "another folder."
            )
        output.check_free([path], read, overwrite)
    outdated = [path for path in earlier if path not in paths and path.exists()]
    for path in outdated:
        output.check_free([path], read, overwrite)
    return outdated


def _listed(out: Path) -> list[Path]:
    with suppress(OSError, ValueError, LookupError, TypeError):
        summary = json.loads((out / SUMMARY).read_bytes())
        if "gpucube" in summary["versions"]:
            return [path for path in out.iterdir() if path.name in set(summary["files"])]
    return []


def _sweep(out: Path) -> bool:
    """Remove the drafts of runs that were killed. Return whether another is still at work."""
    is_busy = False
    for draft in out.glob(f".*{_DRAFT}"):
        try:
            with publishing.held(draft, wait=False) as is_abandoned:
                if is_abandoned:
                    output.discard(draft)
        except BlockingIOError:
            is_busy = True
    return is_busy
