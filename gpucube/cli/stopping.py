"""Ctrl-C and SIGTERM end a command at once, and leave no draft behind."""

import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_GRACE = 1.0  # seconds in which the command may end by itself
_SIGNALS = signal.SIGINT, signal.SIGTERM


@contextmanager
def promptly() -> Iterator[None]:
    """Python handles a signal only between its own instructions, so a thread keeps watch.

    Without it, one long compiled call, such as an eigendecomposition, would have to finish first.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    ended, (heard, told) = threading.Event(), socket.socketpair()
    told.setblocking(False)
    with ExitStack() as undo:
        undo.enter_context(told)
        undo.callback(ended.set)
        undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(told.fileno()))
        earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
        undo.callback(signal.signal, signal.SIGTERM, earlier)
        threading.Thread(target=_watch, args=(heard, ended), daemon=True).start()
        yield


def _watch(heard: socket.socket, ended: threading.Event) -> None:
    with heard:
        while number := heard.recv(1):
            if number[0] in _SIGNALS and not ended.wait(_GRACE):
                from gpucube.io.output import discard_drafts

                discard_drafts()
                os.write(2, b"Error: Interrupted.\n")
                os._exit(130)
