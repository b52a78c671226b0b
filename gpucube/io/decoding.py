"""Text as people's programs save it: in UTF-8, UTF-16 or Windows-1252."""

from charset_normalizer import from_bytes

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]


def decoded(raw: bytes) -> str:
    """Without its byte-order mark. What is in none of the three comes back empty."""
    return str(from_bytes(raw, cp_isolation=_ENCODINGS, threshold=1).best() or "")
