"""The text of an ENVI header, to and from typed values."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpucube.errors import FormatError
from gpucube.io.decoding import decoded

_LARGEST = 16 << 20  # bytes; the header of 100,000 bands is a fifth of this
_LONG_LINE = re.compile(
    r"(?m)(?:^|(?<=, ))(.{4000}[^,]*), (?!;)"
)  # GDAL stops at a line of 10,000 characters
_FREE_TEXT = ("description", "band names", "spectra names", "class names")  # ";" is no comment


class Header:
    def __init__(self, path: Path, text: str | None = None) -> None:
        """`text` stands in for the file's own, where another format holds the entries."""
        self.path = path
        if (entries := _entries(_tidied(text or _text_in(path)))) is None:
            raise FormatError(
                f"{path} is no ENVI header: "
                "it must be text that starts with ENVI and closes every brace."
            )
        unset = ("", [""], "None")
        self._entries = {" ".join(k.split()): v for k, v in entries.items() if v not in unset}
        for key, value in self._entries.items():
            if re.search(r"\n[^=\n]+=\s*\{", ",".join(value) if isinstance(value, list) else value):
                raise self.error(key, "runs into the next entries, since its brace is not closed")

    def words(self, key: str) -> list[str] | None:
        if key not in self._entries:
            return None
        value = self._entries[key]
        return list(value) if isinstance(value, list) else [value]

    def text(self, key: str) -> str | None:
        words = self.words(key)
        return None if words is None else ", ".join(words)

    def numbers(self, key: str, count: int | None = None) -> np.ndarray | None:
        if (words := self.words(key)) is None:
            return None
        try:
            values = np.array([word for word in words if word], np.float64)
        except ValueError as error:
            raise self.error(key, f"must hold numbers ({error})") from None
        if count is not None and len(values) != count:
            raise self.error(key, f"has {len(values)} values where {count} are needed")
        return values

    def number(self, key: str) -> float | None:
        values = self.numbers(key, 1)
        return None if values is None else float(values[0])

    def integer(self, key: str, default: int | None = None, least: int = 0) -> int:
        value = self.number(key)
        if value is None and default is not None:
            return default
        if value is None or not value.is_integer() or value < least:
            raise self.error(key, f"must be given, as a whole number from {least} up")
        return int(value)

    def error(self, key: str, problem: str) -> FormatError:
        return FormatError(f"'{key}' in {self.path} {problem}: correct the header.")


def _text_in(path: Path) -> str:
    if path.stat().st_size > _LARGEST:
        raise FormatError(f"{path} is too large for an ENVI header: name the .hdr file.")
    return re.sub(r"\r\n?", "\n", decoded(path.read_bytes()))


def _entries(text: str) -> dict[str, str | list[str]] | None:
    """Braces hold a list, and may span lines. None if the text is no header."""
    first, *rest = text.split("\n")
    entries, lines = dict[str, str | list[str]](), iter(rest)
    for line in lines:
        key, equals, value = (part.strip() for part in line.partition("="))
        if value.startswith("{"):
            parts = [value]
            while not parts[-1].endswith("}"):
                if (more := next(lines, None)) is None:
                    return None
                parts.append(more.strip())
            inside = "\n".join(parts)[1:-1].strip()
            is_prose = key == "description"
            entries[key] = inside if is_prose else [word.strip() for word in inside.split(",")]
        elif equals:
            entries[key] = value
    return entries if first.startswith("ENVI") else None


def _tidied(text: str) -> str:
    """Rewrite what people type: comments, capitals, and braces in odd places."""
    text = re.sub(r"(?m)^[ \t]*;.*$", "", text).strip()
    text = re.sub(r"=\s*\n\s*\{", "= {", text)
    text = re.sub(r"(?m)\}[^{}\n]*$", "}", text)
    return re.sub(r"(?m)^([^={}\n]*)=[ \t]*(\{[^{}]*\}|.*)", _tidied_entry, text)


def _tidied_entry(entry: re.Match[str]) -> str:
    key, value = entry[1].lower(), entry[2]
    if not (value.startswith("{") and key.strip() in _FREE_TEXT):
        value = re.sub(r";[^}\n]*", "", value)
    return f"{key}= {value}"


def format_header(entries: Mapping[str, Any]) -> str:
    """Sequences become lists. What would end a list or an item is replaced, so text stays text."""
    lines = ["ENVI"]
    for key, value in entries.items():
        if isinstance(value, Sequence) and not isinstance(value, str):
            items = ", ".join(_plain(item).replace(",", ";") for item in value)
            value = "{" + _LONG_LINE.sub("\\1,\n", items) + "}"
        else:
            value = _plain(value)
        lines.append(f"{key} = {value}")
    return "\n".join(lines) + "\n"


def _plain(value: Any) -> str:
    return " ".join(str(value).split()).replace("{", "(").replace("}", ")")
