"""The marks in a number: which parts its decimals, and which its groups of digits."""

import re
from itertools import pairwise

from gpucube.errors import InputError

NO_BREAK = re.compile(r"(?<=\d)[\u00a0\u202f\u2009](?=\d{3}(?!\d))")
_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}(?P<mark>[ ,.'\u2019\u00a0\u202f\u2009])\d{3}(?:(?P=mark)\d{3})*"
    r"(?:(?!(?P=mark))[.,]\d+)?"
)
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_NO_NUMBER = re.compile(r"0\d\d([.,]\d+)?")  # but a later group of one
_DECIMAL_COMMA = re.compile(r"[-+]?(0|[1-9]\d*)(,\d+)?")
_BELOW_A_THOUSAND = re.compile(r"[1-9]\d\d?([.,]\d\d?)?")


def plain(cell: str) -> str:
    """Without groups of digits, and with the keyboard's minus."""
    cell = cell.replace("\u2212", "-")
    found = _GROUPED.fullmatch(cell)
    return cell.replace(found["mark"], "") if found and not _EITHER.fullmatch(cell) else cell


def ungrouped(cell: str, mark: str | None) -> str:
    """For "1,234" or "1.234", in a table that is known to group digits by that mark."""
    return cell.replace(mark, "") if mark and _EITHER.fullmatch(cell) else cell


def are_decimal_commas(texts: list[str]) -> bool:
    """Whether lines such as "400,5 123,4" are parted by their spaces, and not by their commas."""
    if not any(re.search(r"\d \d", text) for text in texts):
        return False
    cells = [cell for text in texts for cell in text.split()]
    if not all(map(_DECIMAL_COMMA.fullmatch, cells)):
        return False
    if all("," in cell for cell in cells):
        return True
    raise InputError(
        f"In {texts[0].strip()[:40]!r}, the commas or the spaces could part the cells: "
        "save it with semicolons between them."
    )


def group_mark(columns: list[list[str]], delimiter: str | None) -> str | None:
    """The comma or the point, if the other is the decimal mark."""
    if delimiter is None:
        _check_spaces(columns)
    cells = [cell for column in columns for cell in column]
    # The first row may be headings, with a decimal mark of their own.
    decimals = {_decimal_mark(c): c for column in columns for c in column[len(column) > 1 :][::-1]}
    for mark, other in (".,", ",."):
        if mark not in decimals:
            continue
        if other not in decimals and other in map(_decimal_mark, cells):
            return None
        rival = decimals.get(other) or next(iter(_unclear(cells, other)), None)
        is_grouped = other not in decimals and _shows_groups(columns, other)
        if rival and not is_grouped:
            comma, point = sorted([decimals[mark], rival], key=lambda cell: "," not in cell)
            raise InputError(
                f"there are both {comma} and {point}: save it with one decimal mark and no "
                "thousands separators."
            )
        return other
    commas, points = _unclear(cells, ","), _unclear(cells, ".")
    # Semicolons go with decimal commas.
    if commas and (points or delimiter != ";" or _shows_groups(columns, ",")):
        raise _unclear_mark("comma", commas[0])
    if points and delimiter != "," and _shows_groups(columns, "."):
        raise _unclear_mark("point", points[0])
    return None


def _decimal_mark(cell: str) -> str | None:
    if _EITHER.fullmatch(cell):
        return None
    if (found := _GROUPED.fullmatch(cell)) and found["mark"] in ",.":
        return "." if found["mark"] == "," else ","
    return "," if "," in cell else "." if "." in cell else None


def _unclear(cells: list[str], mark: str) -> list[str]:
    return [cell for cell in cells if mark in cell and _EITHER.fullmatch(cell)]


def _unclear_mark(name: str, cell: str) -> InputError:
    return InputError(
        f"the {name} of {cell} could mark thousands or decimals: save it with decimal points, "
        "no thousands separators, and commas between its cells."
    )


def _shows_groups(columns: list[list[str]], mark: str) -> bool:
    """As in "1,234.5", or in a column that has both "987" and "1,234"."""
    if any(mark in cell and not _EITHER.fullmatch(cell) for column in columns for cell in column):
        return True
    return any(
        _unclear(own, mark) and any(map(_BELOW_A_THOUSAND.fullmatch, own)) for own in columns
    )


def _check_spaces(columns: list[list[str]]) -> None:
    for before, column in pairwise(columns):
        for first, second in zip(before, column, strict=True):
            if _NO_NUMBER.fullmatch(second) and re.fullmatch(r"-?[1-9]\d?", first):
                raise InputError(
                    f"{first} {second} could be one number or two: save it with semicolons "
                    "between its cells, or with no thousands separators."
                )
