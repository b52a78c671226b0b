"""Where the bands are in an array whose file says nothing of its axes.

They are last, unless the values or else the shape speak against that. Neither ever moves them:
a wrong refusal costs the user an option, and a wrong guess the result.
"""

import math
from typing import Any

import numpy as np

from gpucube.errors import InputError
from gpucube.metadata.variables import Variable

_SIDE = 32  # the most places along each axis of an image's sample
_STRETCH, _LONG_STRETCH = 128, 8192  # neighbouring places in a table's
_CHEAP, _AFFORDABLE = 32 << 20, 1 << 30  # bytes of chunks that a sample may decompress
_SHORTEST, _LONGEST = 16, 4096  # of a column that could be a spectrum, or of an image's line


def band_axis(main: Variable) -> int:
    """The last axis, or else an error that says what to pass."""
    shape = main.shape
    axes = [k for k, size in enumerate(shape) if size > 1]
    if len(axes) < 2 or shape[-1] == 1 or 0 in shape or not main.is_numeric:
        return -1
    if len(axes) == 2:
        likely, is_doubtful = axes[0] if _has_spectra_in_columns(main, axes[0]) else None, False
    else:
        likely, is_doubtful = _in_image(main, axes)
    if likely == axes[-1] or (likely is None and not is_doubtful):
        return -1
    advice = "say it with band_axis=, which counts from 0"
    if likely is not None:
        advice = f"pass band_axis={likely} or band_axis={axes[-1]}; its values suggest the first"
    raise InputError(
        f"Nothing says which axis of {main.name or 'the array'} ({' x '.join(map(str, shape))}) "
        f"has the bands: {advice}."
    )


def _in_image(main: Variable, axes: list[int]) -> tuple[int | None, bool]:
    """The axis that the values suggest, and whether the shape casts doubt on the last one."""
    first, second, last = (main.shape[k] for k in axes[-3:])
    # An image's two sides are usually more alike than either is like the number of bands.
    as_last = _ratio(first, second)
    otherwise = min(_ratio(first, last), _ratio(second, last))
    side = _SIDE if len(axes) == 3 else max(2, int(_SIDE ** (3 / len(axes))))
    key = [_spread(size, side) for size in main.shape]
    sample = _sample(main, key, _CHEAP if as_last <= otherwise else _AFFORDABLE)
    if sample is None:
        return None, as_last > otherwise
    found = _spectral_axis(_without_blanks(sample))
    is_doubtful = as_last > otherwise == 1 or as_last > 2.5 * otherwise
    return None if found is None else axes[found], is_doubtful


def _spectral_axis(sample: np.ndarray) -> int | None:
    """Spectra mix a few materials, so they are low in rank; and they bend at the same bands."""
    if (count := min(sample.shape)) < 3:
        return None
    tables = [_along(sample, axis) for axis in range(sample.ndim)]
    volumes = np.array([_log_volume(table, count) for table in tables])
    bends, usual_bends = np.array([_common_bends(table) for table in tables]).T
    chance = np.array([1 / table.shape[1] for table in tables])
    last, lowest, most = sample.ndim - 1, int(volumes.argmin()), int(bends.argmax())
    is_bent = bends > 3 * chance
    # Along stripes nothing changes, which is low in rank too.
    changes = is_bent[lowest] or tables[lowest].mean(axis=1).var() > 0.1 * sample.var()
    if np.sort(volumes)[1] > volumes[lowest] + 0.15 and (changes or lowest == last):
        return lowest
    if not is_bent[most] or bends[most] < 2 * np.sort(bends)[-2]:
        return None
    # A few straight edges in an image bend its rows alike too, but at few places.
    is_no_edge = usual_bends[most] > 2 * chance[most] and count > 7
    return most if most == last or (is_no_edge and volumes[most] < volumes[lowest] + 0.15) else None


def _log_volume(table: np.ndarray, count: int) -> float:
    """The mean logarithm of the singular values, of sets of `count` rows that lie far apart."""
    rows = np.linspace(0, len(table) - 1, len(table) // count * count).round().astype(int)
    sizes = np.linalg.svd(table[rows.reshape(count, -1).T], compute_uv=False)
    return np.log(np.maximum(sizes, 1e-6 * sizes.max()) / table.shape[1] ** 0.5).mean()


def _common_bends(table: np.ndarray) -> tuple[float, float]:
    """The share of their second differences that the columns have in common: mean and median."""
    bends = np.diff(table, 2, axis=0)
    common, whole = bends.mean(axis=1) ** 2, (bends**2).mean(axis=1) + 1e-12
    return common.sum() / whole.sum(), np.median(common / whole)


def _has_spectra_in_columns(main: Variable, axis: int) -> bool:
    """Whether only the columns are smooth, or else each row is a flattened image."""
    height, width = main.shape[axis], main.shape[-1]
    key = [_middle(size, _STRETCH) for size in main.shape]
    if height > _LONGEST or (table := _sample(main, key, _CHEAP)) is None:
        return False
    if 2 * np.count_nonzero(np.diff(table, axis=0)) <= np.count_nonzero(table):  # labels or a mask
        return False
    down, across = _roughness(table), min(_roughness(table.T), 1)
    is_smoother = across > max(0.5, 2 * down) or (down < 0.8 * across and _share_peaks(main))
    if is_smoother and height >= _SHORTEST:
        return not _runs_through_lines(main, axis)
    return width > height and _runs_through_lines(main, len(main.shape) - 1)


def _share_peaks(main: Variable) -> bool:
    """Whether the columns do and the rows do not, which shows even where they are noisy."""
    table = _sample(main, [_spread(size, _STRETCH) for size in main.shape], _CHEAP)
    if table is None or min(table.shape) < _SHORTEST:
        return False
    return _common_bends(table)[0] > max(0.3, 4 * _common_bends(table.T)[0])


def _runs_through_lines(main: Variable, axis: int) -> bool:
    """In a flattened image, pixels a whole line apart are as alike as those side by side."""
    key = [_spread(size, 8) for size in main.shape]
    key[axis] = _middle(count := main.shape[axis], _LONG_STRETCH)
    if (table := _sample(main, key, _CHEAP)) is None:
        return False
    pixels = table.T if axis == len(key) - 1 else table
    lines = [size for size in range(_SHORTEST, len(pixels) // 4) if not count % size]
    step = _gap(pixels, 1)
    return any(_gap(pixels, n) < min(2 * step, _gap(pixels, n // 2) / 1.4) for n in lines)


def _roughness(table: np.ndarray) -> float:
    """Down the columns: 1 for noise, and near 0 for smooth curves."""
    return _gap(table, 1) / max(_gap(table, len(table) // 2), 1e-12)


def _gap(table: np.ndarray, lag: int) -> float:
    return np.abs(table[lag:] - table[:-lag]).mean()


def _sample(main: Variable, key: list[slice], most_bytes: int) -> np.ndarray | None:
    """In units of a typical value, with 0 for fills. None if it would decompress too much."""
    if chunks := getattr(main.values, "chunks", None):
        counts = (
            len({place // chunk for place in range(size)[part]})
            for size, part, chunk in zip(main.shape, key, chunks, strict=True)
        )
        if math.prod(counts) * math.prod(chunks) * main.values.dtype.itemsize > most_bytes:
            return None
    with np.errstate(all="ignore"):  # signalling NaN, and fills at the end of the range
        values: Any = np.array(main.values[tuple(key)], float).squeeze()
        sizes = np.unique(np.abs(values[np.isfinite(values) & (values != 0)]))
        values /= sizes[len(sizes) // 2] if len(sizes) else 1
        return np.where(np.abs(values) < 1e3, values, 0)


def _without_blanks(sample: np.ndarray) -> np.ndarray:
    """Without the borders and the bands that hold only a fill."""
    return sample[np.ix_(*(np.ptp(_along(sample, k), axis=1) > 0 for k in range(sample.ndim)))]


def _along(sample: np.ndarray, axis: int) -> np.ndarray:
    return np.moveaxis(sample, axis, 0).reshape(sample.shape[axis], -1)


def _spread(size: int, count: int) -> slice:
    step = -(-size // count)
    return _middle(size, -(-size // step), step)


def _middle(size: int, count: int, step: int = 1) -> slice:
    length = (min(count, size) - 1) * step + 1
    return slice((size - length) // 2, (size + length) // 2, step)


def _ratio(a: int, b: int) -> float:
    return max(a, b) / min(a, b)
