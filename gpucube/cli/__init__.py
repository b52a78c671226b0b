"""The `gpucube` command."""

import re
import sys
from collections.abc import Sequence

from gpucube.errors import GpucubeError

# The library's messages name its parameters. These are the same settings as options.
_OPTIONS = {
    r"pass overwrite=True": "add --overwrite",
    r"\bn_endmembers=": "--endmembers ",
    r"\bn_clusters=": "--clusters ",
    r"\bn_clusters\b": "--clusters",
    r"\bmetric(?= must)": "--metric",
    r"\bn_components=": "--components ",
    r"\binit(?= must)": "--init",
    r"\btol(?= must)": "--tol",
    r"\bconcentrations\.unimodal\b": "--unimodal concentrations",
    r"pass a table, or a list with one for each run": "give each run as a table in its own file",
    r"\bmin_samples=": "--min-samples ",
    r"\bmin_cluster_size\b": "--min-cluster-size",
    r"\bmax_samples\b": "--max-samples",
    r"\bcluster_selection_method\b": "--selection",
    r"\bcluster_selection_epsilon\b": "--epsilon",
    r'\bbackend="cupy"': "--backend cupy",
    r"\bn_(?:samples|features)=": "",
    r"\bnodata, valid and good_bands\b": "--nodata and --bad-bands",
    r"\bwith nodata\b": "with --nodata",
    r"\bgood_bands\b": "--bad-bands",
    r"Reshape your data with .*": "save it as a table with one spectrum in each row.",
    r"\bn_jobs\b": "--jobs",
    r"\bmemory_limit\b": "--memory-limit",
    r"\bband_axis\b=?": "--band-axis",
    r"\bvariable=|(?<=leave )variable\b": "--variable",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and turn whatever the user can put right into one line."""
    import typer

    from gpucube.cli.commands import app

    try:
        return app(arguments, prog_name="gpucube", standalone_mode=False) or 0
    except (typer.Abort, KeyboardInterrupt):
        return _fail("Interrupted.", 130)
    except GpucubeError as error:
        message = str(error)
        for parameter, option in _OPTIONS.items():
            message = re.sub(
                rf"(?<![^ ])(?:{parameter})(?![_/]|\.\w)", option, message
            )  # not in a path
        return _fail(message)
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except MemoryError:
        return _fail("Out of memory: set a lower --memory-limit.")
    except Exception as error:
        if not hasattr(error, "format_message"):  # Typer exports no base class of usage errors
            raise
        return _fail(f"{error.format_message().rstrip('.')}. See gpucube --help.", 2)


def _fail(message: str, status: int = 1) -> int:
    print("Error:", " ".join(message.split()), file=sys.stderr)
    return status
