"""What places an image that is not on a grid: control points, and a sensor's polynomials (RPCs)."""

from collections.abc import Mapping

import numpy as np

POINTS, _HEIGHTS, RPC = "geo points", "gpucube point heights", "rpc info"
KEYS = (POINTS, _HEIGHTS, RPC)
_N_RPC = 90  # offsets and scales of row, column, latitude, longitude and height; 4 × 20 terms


def points_of(entries: Mapping[str, str]) -> np.ndarray | None:
    """Rows of (row, column, x, y, z), where the image's corner is (0, 0) as in GDAL."""
    if not len(listed := _numbers(entries, POINTS)) or len(listed) % 4:
        return None
    column, row, y, x = listed.reshape(-1, 4).T
    z = _numbers(entries, _HEIGHTS)
    return np.column_stack([row - 1, column - 1, x, y, z if len(z) == len(x) else 0 * x])


def point_entries(points: np.ndarray) -> dict[str, str]:
    row, column, x, y, z = points.T
    entries = {POINTS: _text(np.column_stack([column + 1, row + 1, y, x]))}
    return entries | ({_HEIGHTS: _text(z)} if z.any() else {})


def rpc_of(entries: Mapping[str, str]) -> np.ndarray | None:
    return listed[:_N_RPC] if len(listed := _numbers(entries, RPC)) >= _N_RPC else None


def rpc_entries(numbers: np.ndarray) -> dict[str, str]:
    return {RPC: _text(numbers)}


def cropped(entries: Mapping[str, str], rows: range, columns: range) -> dict[str, str]:
    starts, steps = np.array([[rows.start, columns.start], [rows.step, columns.step]])
    found = dict[str, str]()
    if (points := points_of(entries)) is not None:
        points[:, :2] = (points[:, :2] - 0.5 - starts) / steps + 0.5
        found |= point_entries(points)
    if (rpc := rpc_of(entries)) is not None:  # these count from the first pixel's centre
        rpc[0:2], rpc[5:7] = (rpc[0:2] - starts) / steps, rpc[5:7] / steps
        found |= rpc_entries(rpc)
    return found


def pixels_apart(one: Mapping[str, str], other: Mapping[str, str]) -> float:
    """For two images that have the same points on the ground; otherwise 0."""
    a, b = points_of(one), points_of(other)
    if a is None or b is None or a.shape != b.shape or not np.allclose(a[:, 2:4], b[:, 2:4], 1e-9):
        return 0.0
    return float(np.abs(a - b)[:, :2].max())


def _numbers(entries: Mapping[str, str], key: str) -> np.ndarray:
    try:
        return np.array(entries.get(key, "").replace(",", " ").split(), float)
    except ValueError:
        return np.empty(0)


def _text(numbers: np.ndarray) -> str:
    return ", ".join(map(str, numbers.ravel().tolist()))
