"""Connects to the Dask cluster that --scheduler names."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpucube.errors import BackendError, cause_of

_CONNECTING_SECONDS = 10


@contextmanager
def connected(scheduler: str | None) -> Iterator[None]:
    if not scheduler:
        yield
        return
    import asyncio

    from gpucube.io.chunked import INSTALL

    try:
        from distributed import Client

        # Client's own timeout does not cover a port that accepts, and then says nothing.
        asyncio.run(asyncio.wait_for(_greet(scheduler), _CONNECTING_SECONDS))
        client = Client(scheduler)
    except ImportError:
        raise BackendError(f"--scheduler needs Dask: {INSTALL}.") from None
    except (OSError, ValueError, RuntimeError) as error:
        raise BackendError(
            f"No Dask scheduler answers at {scheduler} ({cause_of(error)}): start one, "
            "and give its address as tcp://HOST:PORT."
        ) from None
    with client:
        yield


async def _greet(scheduler: str) -> None:
    from distributed import Security, comm

    await (await comm.connect(scheduler, **Security().get_connection_args("client"))).close()
