"""A text file's lines, and their cells."""

import bz2
import csv
import gzip
import lzma
import re
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpucube.errors import FormatError
from gpucube.io.decoding import decoded
from gpucube.io.text import marks

OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
NUMBER, BLANK, TEXT = range(3)
_BLANKS = {"", "na", "n/a", "#n/a", "#nv", "<na>", "nan", "-nan", "null", "none"}
_FIRST_STRETCH, _LARGEST_STRETCH, _LONGEST_LINE = 1 << 15, 1 << 23, 1 << 28  # characters
# Control characters, unless it starts as UTF-16 does. Windows-1252 would decode them.
_BINARY = re.compile(rb"(?s)(?!\xff\xfe|\xfe\xff).*[\0-\x08\x0e-\x19\x7f]")
_FILLED = re.compile(r'[^\s,;"]')
# "#12" or "% cover" is a label, where numbers follow it as cells.
_COMMENT = re.compile(r"\s*[#%](?!N/A|NV|[^,;\t]*(?:[,;\t] *[-+.\d][^,;\t]*){2}|\d+[,;\t])")
_PERCENT = re.compile(r"-?\d+([.,]\d+)? ?%")
_TOKENS = re.compile(r"[\s,;]+")


class Line(NamedTuple):
    number: int
    text: str


def stretches(path: Path) -> Generator[Line, None, None]:
    """Whole lines, many at a time, with the number of the first. They start small."""
    with OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
        if _BINARY.match(file.read(_FIRST_STRETCH)):  # before gigabytes of it are read
            raise _not_text(path)
        file.seek(0)
        text = decoded(file.read()).replace("\r\n", "\n").replace("\r", "\n")
    number, start, size = 1, 0, _FIRST_STRETCH
    while part := text[start : text.find("\n", start + size) + 1 or None]:
        if "\0" in part or len(part) > _LONGEST_LINE:
            raise _not_text(path)
        yield Line(number, part)
        number, start = number + part.count("\n"), start + len(part)
        size = min(16 * size, _LARGEST_STRETCH)


def _not_text(path: Path) -> FormatError:
    return FormatError(
        f"{path} is no text in UTF-8, UTF-16 or Windows-1252: save it as UTF-8 or, if it is "
        "ENVI data, put its header beside it."
    )


def filled(texts: list[str], first: int) -> list[Line]:
    """The lines that hold more than delimiters."""
    return [Line(number, text) for number, text in enumerate(texts, first) if _FILLED.search(text)]


def cells_of(text: str, delimiter: str | None) -> list[str]:
    text = text if delimiter or text.isascii() else marks.NO_BREAK.sub("", text)
    if '"' not in text:
        return [cell.strip() for cell in text.split(delimiter)]
    text = text if delimiter else " ".join(text.split())
    cells = next(csv.reader([text], delimiter=delimiter or " ", skipinitialspace=True))
    return [cell.strip() for cell in cells]


def number(cell: str) -> float:
    """NaN for an empty cell. Raises ValueError for text."""
    try:
        if "_" not in cell:  # Python would read the label "1_2" as 12
            return float(cell.replace(",", "."))
    except ValueError:
        if cell.strip().lower() in _BLANKS:
            return np.nan
        if _PERCENT.fullmatch(cell):
            return float(cell.rstrip("% ").replace(",", ".") + "e-2")
        if (plain := marks.plain(cell)) != cell:
            with suppress(ValueError):
                return number(plain)
    raise ValueError(cell)


def kind_of(cell: str) -> int:
    try:
        return NUMBER if (value := number(cell)) == value else BLANK
    except ValueError:
        return TEXT


def delimiter_of(texts: list[str]) -> str | None:
    """The first that parts most lines into numbers and labels. None stands for any spaces."""
    for delimiter in "\t;,":
        if 2 * sum(_parts_well(text, delimiter) for text in texts) > len(texts):
            return None if delimiter == "," and marks.are_decimal_commas(texts) else delimiter
    return None


def _parts_well(text: str, delimiter: str) -> bool:
    cells = cells_of(text, delimiter) if delimiter in text else []
    kinds = [kind_of(cell) for cell in cells]
    labels = [cell for cell, kind in zip(cells, kinds, strict=True) if kind == TEXT]
    runs_on = any(all(kind_of(part) == NUMBER for part in _TOKENS.split(c)) for c in labels)
    return len(cells) > 1 and len(labels) < len(cells) and not runs_on


def is_comment(text: str) -> bool:
    marked = text.lstrip()[:1] in ("#", "%")
    is_commented_out = (
        marked and kind_of(re.split("[,;\t]", text.lstrip("#% "), maxsplit=1)[0]) == NUMBER
    )
    return _COMMENT.match(text) is not None or (
        is_commented_out and not re.match(r"#\d+[,;\t]", text)
    )


def has_numbers(text: str) -> bool:
    parts = re.finditer(r'[^\s,;"]+', text)
    return not is_comment(text) and any(kind_of(part[0]) == NUMBER for part in parts)
