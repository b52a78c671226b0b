"""Text as people's programs save it: in UTF-8, UTF-16 or Windows-1252."""

import math

from charset_normalizer import from_bytes

_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]  # the last has the five bytes that 1252 lacks


def decoded(raw: bytes) -> str:
    """Tables and headers are no prose, so the library is not asked how well the text reads."""
    found = from_bytes(raw, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=_ENCODINGS)
    return str(found.best())
