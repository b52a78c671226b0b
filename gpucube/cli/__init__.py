"""The `gpucube` command."""

import atexit
import gc
from collections.abc import Sequence

from gpucube.cli.messages import complain, explained, plain_warnings
from gpucube.cli.stopping import promptly
from gpucube.errors import GpucubeError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and turn whatever the user can put right into one line."""
    import typer

    from gpucube.cli.commands import app

    if arguments is None:  # the process is ours, and collecting Numba's objects would delay its end
        atexit.register(gc.freeze)
    try:
        with promptly(), plain_warnings():
            return app(arguments, prog_name="gpucube", standalone_mode=False) or 0
    except (typer.Abort, KeyboardInterrupt):
        return complain("Interrupted.", 130)
    except (GpucubeError, OSError, MemoryError) as error:
        return complain(explained(error))
    except Exception as error:
        if not hasattr(error, "format_message"):  # Typer exports no base class of usage errors
            raise
        return complain(f"{error.format_message().rstrip('.')}. See gpucube --help.", 2)
