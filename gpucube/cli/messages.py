"""Errors as one line each, in the command line's own words."""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gpucube.errors import GpucubeError

# The library's messages name its parameters. These are the same settings as options.
_OPTIONS: dict[str, Any] = {
    r"pass overwrite=True": "add --overwrite",
    r"\bn_endmembers=": "--endmembers ",
    r"\bn_clusters=": "--clusters ",
    r"\bn_clusters\b": "--clusters",
    r"\bmethod(?= must)": "--method",
    r"\bchunks(?= needs)": "--scheduler",
    r"\bmetric(?= must)": "--metric",
    r"\bn_(?:components|groups)=": "--components ",
    r'pass shrinkage="auto"': "add --shrinkage auto",
    r"reduce the \w+ first(?:, as with [\w ]+)?": "reduce it to a few --components",
    r"(?<=use )(PLS|LDA)(?: or PCR)?": lambda found: f"--method {found[1].lower()}",
    r"\by(?= (?:must|has|holds|is|mixes|and)\b|,)": "--labels",
    r"(?<=and )unlabelled\b": "--unlabelled",
    r"name it unlabelled": "give it as --unlabelled",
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
    r"resample it(?:, or if| with \S+ or, if) they are .*": "resample it, or correct its header.",
    r"\bwindow_length\b": "--smooth",
    r"\b(lam|polyorder|deriv|saturation)(?=[ ,.])": r"--\1",
    r"\bhalf_window\b": "--half-window",
    r"\bthreshold(?= must)": "--spike-threshold",
    r'pass per="(\w+)"': r"add --reference-per \1",
    r"pass gpucube\.Cube\(array, wavelengths\).*": "add them to its header.",
    r"\bn_jobs\b": "--jobs",
    r"\bmemory_limit\b": "--memory-limit",
    r"the library's band_axis=": "--library-band-axis ",
    r"\bband_axis=(?=-?\d)": "--band-axis ",
    r"\bband_axis\b=?": "--band-axis",
    r"\bshape(?= must| has| out)": "--shape",
    r"\blibrary_scale=": "--library-scale ",
    r"\blibrary_scale\b": "--library-scale",
    r"\bscale=": "--scale ",
    r"\bscale(?= must)": "--scale",
    r"\bvariable=|(?<=leave )variable\b": "--variable",
}


def explained(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "Out of memory: set a lower --memory-limit."
    message = str(error)
    if isinstance(error, GpucubeError):
        for parameter, option in _OPTIONS.items():
            outside_paths = rf"(?<![^ ])(?:{parameter})(?![_/]|\.\w)"
            message = re.sub(outside_paths, option, message)
    elif isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return message


def complain(message: str, status: int = 1) -> int:
    print("Error:", " ".join(message.split()), file=sys.stderr)
    return status


def warn(message: str) -> None:
    print("Warning:", " ".join(message.split()), file=sys.stderr)


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Show each warning as one line, without the code that gave it."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: warn(str(message))
        yield
