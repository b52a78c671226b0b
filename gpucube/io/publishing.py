"""Replaces several files of a folder at one instant, so that a kill leaves all old or all new.

Only one rename is atomic. So each file first gives way to a symbolic link that leads, through the
link `current`, to the same old content. One rename turns `current` to the new files, and those
then take the links' places. Whoever next locks the folder finishes what a kill has left.
"""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_STAGE = ".gpucube-results"


@contextmanager
def held(folder: Path, wait: bool = True) -> Iterator[bool]:
    """Lock a folder until the block or the process ends. Yield whether its file system can.

    Without `wait`, raise BlockingIOError if another holds it.
    """
    with ExitStack() as stack:
        try:
            import fcntl

            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            is_locked = True
        except BlockingIOError:
            raise
        except (ImportError, OSError):
            is_locked = False
        yield is_locked


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep others from publishing in a folder."""
    with held(folder):
        _settle(folder)
        yield


def recover(folder: Path) -> None:
    if (folder / _STAGE).exists():
        with locked(folder):
            pass


def publish(folder: Path, drafts: Mapping[str, Path], outdated: Sequence[str] = ()) -> None:
    """Give drafts their names in a `locked` folder, and remove the outdated files."""
    if len(drafts) == 1 and not outdated:
        ((name, draft),) = drafts.items()
        if draft.is_file():
            draft.replace(folder / name)
            return
    stage = folder / _STAGE
    try:
        stage.mkdir()
        _link(stage / "current", "old")
        if not _link(stage / "next", "new"):
            (stage / "next").touch()
        (stage / "new").mkdir()
        for name, draft in drafts.items():
            if draft.is_dir() and ((folder / name).is_file() or (folder / name).is_symlink()):
                (folder / name).unlink()
            draft.rename(stage / "new" / name)
        new = _files(stage / "new", list(drafts))
        # Without links there is a gap. In it, the last file, which marks a whole result, is absent.
        for file in dict.fromkeys([*new[::-1], *_files(folder, [*drafts, *outdated])]):
            _set_aside(folder, file)
        (stage / "next").replace(stage / "current")
        _bring(folder, stage / "new", new)
    finally:
        _settle(folder)


def _set_aside(folder: Path, file: Path) -> None:
    path, kept, link = folder / file, folder / _STAGE / "old" / file, folder / _STAGE / "link"
    for place in (path, kept):
        place.parent.mkdir(parents=True, exist_ok=True)
    if path.exists():
        try:
            kept.hardlink_to(path)
        except OSError:
            path.replace(kept)
    if _link(link, Path(*[".."] * (len(file.parts) - 1), _STAGE, "current", file)):
        link.replace(path)
    else:
        path.unlink(missing_ok=True)


def _link(link: Path, target: Path | str) -> bool:
    """Memory cards and many network shares have no links."""
    with suppress(OSError):
        link.symlink_to(target)
        return True
    return False


def _settle(folder: Path) -> None:
    """Put plain files back: the old ones or, once `next` has become `current`, the new ones."""
    if not (stage := folder / _STAGE).exists():
        return
    sides = ("old", "new") if os.path.lexists(stage / "next") else ("new", "old")
    chosen, other = (stage / side for side in sides)
    _bring(folder, chosen, _files(chosen))
    for file in _files(other):
        if _is_stand_in(folder / file):
            (folder / file).unlink()
        for parent in file.parents[:-1]:
            with suppress(OSError):
                (folder / parent).rmdir()
    shutil.rmtree(other, ignore_errors=True)  # while `next` still tells which side this is
    shutil.rmtree(stage)


def _bring(folder: Path, side: Path, files: list[Path]) -> None:
    for file in files:
        if _is_stand_in(path := folder / file) or not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            (side / file).replace(path)


def _is_stand_in(path: Path) -> bool:
    return path.is_symlink() and _STAGE in path.readlink().parts


def _files(folder: Path, names: Sequence[str] = ("",)) -> list[Path]:
    """Those of these names, and within folders of these names, such as a Zarr store."""
    found = []
    for path in (folder / name for name in names):
        is_tree = path.is_dir() and not path.is_symlink()
        found += [file for file in (path.rglob("*") if is_tree else [path]) if file.is_file()]
    return [file.relative_to(folder) for file in found]
