"""An image's place on the sky: the cards of a FITS world coordinate system of two axes."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

SKY = "gpucube sky"
_DISTORTION = re.compile(r"([AB])P?_(\d)_(\d)")  # a term of a SIP polynomial


def entries_of(cards: Mapping[str, Any]) -> dict[str, str]:
    return {SKY: ", ".join(f"{key}={value}" for key, value in cards.items())}


def cards_of(entries: Mapping[str, str] | None) -> dict[str, Any] | None:
    pairs = re.findall(r"([\w-]+)=([^,]*)", (entries or {}).get(SKY, ""))
    return {key: _typed(text.strip()) for key, text in pairs} or None


def _typed(text: str) -> Any:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def cropped(entries: Mapping[str, str], rows: range, columns: range) -> dict[str, str]:
    if (cards := cards_of(entries)) is None:
        return {}
    for j, part in enumerate((columns, rows), 1):
        cards[f"CRPIX{j}"] = (cards.get(f"CRPIX{j}", 0) - 1 - part.start) / part.step + 1
        for i in (1, 2):
            cards[f"PC{i}_{j}"] = cards.get(f"PC{i}_{j}", float(i == j)) * part.step
    for key in cards:
        if term := _DISTORTION.fullmatch(key):
            own = columns if term[1] == "A" else rows
            cards[key] *= columns.step ** int(term[2]) * rows.step ** int(term[3]) / own.step
    return entries_of(cards)


def pixels_apart(one: Mapping[str, str] | None, other: Mapping[str, str] | None) -> float:
    """For two parts of one projection; otherwise 0."""
    a, b = (cards_of(entries) or {} for entries in (one, other))
    same = [f"{key}{k}" for key in ("CTYPE", "CRVAL") for k in (1, 2)]
    if any(a.get(key) != b.get(key) for key in same):
        return 0.0
    return max(abs(a.get(key, 0) - b.get(key, 0)) for key in ("CRPIX1", "CRPIX2"))
