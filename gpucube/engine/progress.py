"""Opt-in progress reports."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Callback = Callable[[str, int, int], None]

_callback: ContextVar[Callback | None] = ContextVar("gpucube_progress", default=None)


@contextmanager
def progress(callback: Callback) -> Iterator[None]:
    """Call `callback(label, pixels_done, pixels_in_all)` during every pass made in this block.

    The calls come from the thread that entered the block. Each pass starts with 0 pixels done.
    """
    token = _callback.set(callback)
    try:
        yield
    finally:
        _callback.reset(token)


def report(label: str, done: int, total: int) -> None:
    if callback := _callback.get():
        callback(label, done, total)
