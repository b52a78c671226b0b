"""The text of the kernels, as the compiler gets it. This module does not need CuPy."""

import re
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from gpucube.backends import protocol
from gpucube.backends.host import centres, filters, least_squares

_SETTINGS = {
    centres: ("MISSING",),
    filters: tuple(name for name in vars(filters) if name.isupper() and name != "PANEL"),
    protocol: ("CHUNK", "PANEL", "SPLIT_SAMPLE"),
    least_squares: (
        "MAX_UNKNOWNS",
        "BLOCK_ROUNDS",
        "TABLE_ROUNDS",
        "UNSOLVED",
        "NEGLIGIBLE",
        "STEPS_PER_UNKNOWN",
    ),
}
OPTIONS = (
    "--std=c++17",
    *(f"-D{name}=({getattr(home, name)})" for home, names in _SETTINGS.items() for name in names),
)

_C_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long"}


def folder() -> Any:
    """A checkout's own kernels come first: an editable install may point to another checkout."""
    root = Path(__file__).parents[3]
    if (root / "pyproject.toml").is_file() and (root / "kernels" / "tile.cuh").is_file():
        return root / "kernels"
    return resources.files("gpucube._kernels")


@cache
def text(file: str) -> str:
    """Inline the headers, since CuPy's disk cache would not notice when one changes."""
    source = (folder() / file).read_text("utf-8")

    def inlined(include: re.Match[str]) -> str:
        next_line = source.count("\n", 0, include.end()) + 2
        return f'{text(include[1])}#line {next_line} "{file}"'

    return f'#line 1 "{file}"\n' + re.sub(r'(?m)^#include "(.+)"$', inlined, source)


def specialisation(name: str, template: tuple[Any, ...]) -> str:
    """Name a kernel template with its arguments, which are dtypes and integers."""
    return (
        f"{name}<{', '.join(_c_name(a) if isinstance(a, np.dtype) else str(a) for a in template)}>"
    )


def _c_name(dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return "double" if dtype.itemsize == 8 else "float"
    return f"{'signed' if dtype.kind == 'i' else 'unsigned'} {_C_INTEGERS[dtype.itemsize]}"
