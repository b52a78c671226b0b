"""What is known of the compiler's work, and of the processor that it compiles for."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from threading import Lock
from typing import Any

from llvmlite.binding import get_host_cpu_name
from numba.core import event

processor = get_host_cpu_name


class _FirstOnly(event.Listener):
    def __init__(self, call: Callable[[], None]) -> None:
        self._call, self._first = call, Lock()

    def on_start(self, event: Any) -> None:
        if self._first.acquire(blocking=False):
            self._call()

    def on_end(self, event: Any) -> None:
        pass


def when_compiling(call: Callable[[], None]) -> AbstractContextManager[None]:
    """Call it once, if a loop is not in the cache. It hears the whole process."""
    return event.install_listener("numba:compile", _FirstOnly(call))
