"""A text file's lines, and their cells."""

import bz2
import csv
import gzip
import io
import lzma
import math
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from itertools import filterfalse
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np

from gpucube.errors import FormatError
from gpucube.io.text import marks

OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
NUMBER, BLANK, TEXT = range(3)
_BLANKS = {"", "na", "n/a", "#n/a", "#nv", "<na>", "nan", "-nan", "null", "none"}
_FIRST_STRETCH, _LARGEST_STRETCH, _LONGEST_LINE = 1 << 15, 1 << 23, 1 << 28  # characters
# Control characters, unless it starts as UTF-16 does. Windows-1252 would decode them.
_BINARY = re.compile(rb"(?s)(?!\xff\xfe|\xfe\xff).*[\0-\x08\x0e-\x19]")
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
    number, size = 1, _FIRST_STRETCH
    with _opened(path) as file:
        while text := file.read(size):
            if "\0" in text or len(end := file.readline(_LONGEST_LINE)) == _LONGEST_LINE:
                raise _not_text(path)
            yield Line(number, (text + end).removeprefix("\ufeff"))
            number, size = number + text.count("\n") + 1, min(16 * size, _LARGEST_STRETCH)


@contextmanager
def _opened(path: Path) -> Iterator[TextIO]:
    unpack = OPENERS.get(path.suffix.lower())
    with (unpack or open)(path, "rb") as stored:
        if _BINARY.match(stored.read(_FIRST_STRETCH)):
            raise _not_text(path)
        stored.seek(0)
        file = io.BytesIO(stored.read()) if unpack else stored  # so that it is unpacked only once
        if not (encoding := _encoding_of(next(filterfalse(bytes.isascii, file), b""))):
            raise _not_text(path)
        file.seek(0)
        try:
            with io.TextIOWrapper(file, encoding) as text:
                yield text
        except UnicodeError:
            raise _not_text(path) from None


def _encoding_of(line: bytes) -> str | None:
    """A table is no prose, so the library is asked only what decodes it, and not how it reads."""
    from charset_normalizer import from_bytes

    even = line + b" " * (len(line) % 2)  # UTF-16 comes in pairs of bytes
    found = from_bytes(even, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=_ENCODINGS)
    return best.encoding if (best := found.best()) else None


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
