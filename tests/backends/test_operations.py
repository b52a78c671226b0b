"""The contract of each operation, held to plain float64 NumPy on every backend."""

import dataclasses
import itertools

import numpy as np
import pytest
import scipy.optimize

from gpucube import backends
from gpucube.backends import to_host
from gpucube.backends.host.least_squares import reduce_problem
from gpucube.backends.host.preparing import prepare
from gpucube.backends.protocol import Decoding, Tile, padded, real_dtype, shift_dtype
from gpucube.engine.steps import uploaded
from gpucube.engine.tables import as_is
from tests.emulator import settings
from tests.support import assert_close

# Sizes on both sides of a vector, a warp, a square of products and a chunk.
TILES = [
    ("f4", 1, 1),
    ("f4", 1061, 19),
    ("f4", 130, 97),
    ("f8", 77, 64),
    ("u2", 45, 160),
    ("i4", 33, 33),
]
# The CPU has other loops for fewer than 16 bands. Widths on both sides of a strip of each dtype.
NARROW = [("f4", 1061, 4), ("f4", 64, 15), ("f8", 77, 5), ("u2", 130, 9), ("u1", 50, 3)]


def make_tile(ops, dtype, n_pixels, n_bands):
    """Return a tile with every kind of missing value, its decoding, and what it stands for."""
    rng, dtype = np.random.default_rng(n_pixels), np.dtype(dtype)
    base = 2_000_000_000 if dtype.kind != "f" and dtype.itemsize > 2 else 50
    base = -base if dtype.kind == "i" else base
    values = (base + rng.uniform(-40, 40, (n_pixels, n_bands))).astype(dtype)
    valid, absent = rng.random(n_pixels) > 0.1, rng.random(values.shape) < 0.1 / n_bands
    values[::9, 1:] = values[0, 1:]  # filled, since band 0 is left out
    gain = rng.uniform(0.5, 2, n_bands)
    valid[0], absent[0] = True, False
    if n_bands > 3:
        gain[[0, n_bands // 2]], absent[:, 0] = 0, True
    values[absent] = rng.choice([111, np.nan, np.inf] if dtype.kind == "f" else [111], absent.sum())
    real, wide = real_dtype(dtype), shift_dtype(dtype)
    shift, offset = base + rng.integers(-3, 3, n_bands), rng.normal(size=n_bands)
    coding = Decoding(shift.astype(wide), gain.astype(real), offset.astype(real), wide.type(111))
    meaning = (np.where(absent, np.nan, values) - shift) * coding.gain + coding.offset
    meaning = np.where(gain == 0, 0, meaning)
    meaning[np.isnan(meaning).any(axis=1) | ~valid] = np.nan
    tile = Tile(ops.xp.asarray(values), ops.xp.asarray(valid), 0)
    return tile, uploaded(coding, ops), meaning, absent | ~valid[:, None]


def tolerance(dtype):
    return 1e-13 if np.dtype(dtype) == np.float64 else 3e-6


def check_moments(ops, case):
    tile, decoding, meaning, absent = make_tile(ops, *case)
    whole, fill = ~np.isnan(meaning[:, 0]), to_host(tile.values)[0].astype(decoding.shift.dtype)
    filled = whole & (meaning == meaning[0]).all(axis=1)
    usable, fill = meaning[whole & ~filled], ops.xp.asarray(fill)
    census, sums, products = map(to_host, ops.moments(tile, decoding, fill, 256))
    assert census.tolist() == [*absent.sum(axis=0), np.sum(~whole), filled.sum()]
    assert to_host(ops.census(tile, decoding, fill)).tolist() == census.tolist()
    assert_close(sums, usable.sum(axis=0), 10 * tolerance(case[0]))
    assert_close(np.triu(products), np.triu(usable.T @ usable), tolerance(case[0]))


def check_projection(ops, case, width):
    tile, decoding, meaning, _ = make_tile(ops, *case)
    real, asarray = decoding.gain.dtype, ops.xp.asarray
    weights = np.random.default_rng(0).normal(size=(case[2], width)) / case[2]
    out, norms = ops.xp.empty((len(meaning), width), real), ops.xp.empty(len(meaning), real)
    ops.project(tile, decoding, asarray(padded(weights, real)), out)
    assert_close(to_host(out), meaning @ weights, tolerance(real))
    ops.residual_norms(tile, decoding, out, asarray(padded(weights.T, real)), norms)
    expected = np.linalg.norm(meaning - meaning @ weights @ weights.T, axis=1)
    assert_close(to_host(norms), expected, 10 * tolerance(real))


@pytest.mark.parametrize("case", TILES, ids=str)
def test_moments(ops, case):
    check_moments(ops, case)


@pytest.mark.parametrize(
    ("case", "width"), list(zip(TILES, [1, 7, 12, 35, 16, 3], strict=True)), ids=str
)
def test_projection_and_residual(ops, case, width):
    check_projection(ops, case, width)


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u4", "u8", "i8"])
def test_the_other_stored_dtypes(backend, dtype):
    with backends.select(backend, 1) as ops:
        check_moments(ops, (dtype, 40, 21))
        check_projection(ops, (dtype, 40, 21), 3)
        if dtype in ("u1", "i8"):  # one of each width of shift, since each compiles for seconds
            check_assignment(ops, (dtype, 40, 21), 3, False)


@pytest.mark.parametrize(
    ("case", "width"), list(zip(NARROW, [3, 15, 1, 5, 9], strict=True)), ids=str
)
def test_narrow_tables(backend, case, width):
    with backends.select(backend, 1) as ops:
        check_moments(ops, case)
        check_projection(ops, case, width)
        test_residual_sums(ops, case, width)
        check_assignment(ops, case, width + 2, normalise=False)
        check_assignment(ops, case, width + 2, normalise=True)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_narrow_result_stays_within_its_rows(dtype):
    rng = np.random.default_rng(0)
    for n_pixels, n_bands, width in rng.integers(1, [70, 16, 17], (200, 3)):
        values, weights = rng.random((n_pixels, n_bands)), rng.random((n_bands, width))
        tile, out = Tile(values.astype(dtype), None, 0), np.full((n_pixels + 2, width), 7, dtype)
        decoding = as_is(np, n_bands, np.dtype(dtype))
        backends.select("numpy", 1).project(tile, decoding, padded(weights, dtype), out[1:-1])
        assert_close(out[1:-1], values @ weights, tolerance(dtype))
        assert (out[[0, -1]] == 7).all()


@pytest.mark.parametrize(
    ("dtype", "n_points", "width", "n_forms"), [("f4", 4500, 3, 18), ("f8", 5, 35, 2)]
)
def test_extremes_and_ball_sums(ops, dtype, n_points, width, n_forms):
    rng, asarray = np.random.default_rng(0), ops.xp.asarray
    points = rng.integers(-4, 5, (n_points, width)).astype(dtype)  # exact, and with many ties
    points[:, 0] = rng.choice([-2, 0, 1, 4], n_points)
    points[1::7], points[0, 0] = np.nan, 1
    forms, divisor = rng.integers(-3, 4, (width + 1, n_forms)), np.eye(width + 1, dtype=dtype)[0]
    maxima, rows = ops.extremes(asarray(points), asarray(padded(forms, dtype)), asarray(divisor))
    weights = np.where(points[:, :1] == 0, np.nan, points[:, :1])
    scores = np.abs((points @ forms[:-1] + forms[-1]) / weights)
    assert to_host(rows)[:n_forms].tolist() == np.nanargmax(scores, axis=0).tolist()
    assert to_host(maxima)[:n_forms].tolist() == np.nanmax(scores, axis=0).tolist()

    np.testing.assert_array_equal(
        to_host(ops.squared_norms(asarray(points))), (points**2).sum(axis=1)
    )
    centres = points[~np.isnan(points[:, 0])][:n_forms]
    radii = (np.arange(n_forms) % 4).astype(dtype)
    sums = to_host(ops.ball_sums(asarray(points), asarray(centres), asarray(radii)))
    for found, centre, radius in zip(sums, centres, radii, strict=True):
        near = (points - centre)[((points - centre) ** 2).sum(axis=1) <= radius**2]
        assert found.tolist() == [*near.sum(axis=0), len(near)]


def test_extremes_of_no_valid_point(ops):
    forms, divisor = padded(np.ones((3, 1)), "f4"), np.ones(3, "f4")
    maxima, rows = ops.extremes(
        *map(ops.xp.asarray, (np.full((9, 2), np.nan, "f4"), forms, divisor))
    )
    assert (to_host(maxima)[0], to_host(rows)[0]) == (-1, 0)


def check_assignment(ops, case, n_clusters, normalise):
    tile, decoding, points, _ = make_tile(ops, *case)
    rng, real, asarray = np.random.default_rng(0), decoding.gain.dtype, ops.xp.asarray
    centres = rng.normal(size=(n_clusters, case[2])) * 9 * (to_host(decoding.gain) != 0)
    if normalise:
        points, centres = (a / np.linalg.norm(a, axis=1, keepdims=True) for a in (points, centres))
    centres[-1] = centres[0]  # a tie, which only direct distances can settle
    squares = ((points[:, None] - centres) ** 2).sum(axis=2)
    valid = ~np.isnan(points[:, 0])
    new = np.where(valid, np.nan_to_num(squares).argmin(axis=1), -2)
    old = np.where(valid, rng.integers(-1, n_clusters, len(points)), -1)
    weights = rng.integers(0, 3, len(points)).astype(real)
    prepared, labels = uploaded(prepare(centres, normalise, real), ops), asarray(old.astype("i4"))
    nearest, every = ops.xp.empty(len(points), real), ops.xp.empty(squares.shape, real)
    moves = ops.assign(tile, decoding, prepared, labels, asarray(weights), None, nearest)
    ops.distances(tile, decoding, prepared, every)
    assert to_host(labels).tolist() == new.tolist()
    # A distance of 0 has no relative error: normalising rounds a pixel by an ulp of 1.
    rounding = normalise * np.finfo(real).eps ** 2
    assert_close(to_host(every), squares, tolerance(real), rounding)
    assert_close(to_host(nearest), squares.min(axis=1), tolerance(real), rounding)
    change = (new == np.arange(n_clusters)[:, None]) * 1.0 - (old == np.arange(n_clusters)[:, None])
    assert_close(to_host(moves.sums), change * weights @ np.nan_to_num(points), tolerance(real))
    assert np.array_equal(to_host(moves.sizes), change @ np.column_stack([weights, weights > 0]))
    norms = np.nansum((weights * (points**2).sum(axis=1))[old < 0])
    expected = [np.sum(valid & (new != old)), norms, np.nansum(weights * squares.min(axis=1))]
    np.testing.assert_allclose(to_host(moves.tallies), expected, tolerance(real), 2 * rounding)


@pytest.mark.parametrize("normalise", [False, True])
@pytest.mark.parametrize(
    ("case", "n_clusters"), list(zip(TILES, [1, 5, 17, 33, 2, 16], strict=True)), ids=str
)
def test_assignment_and_distances(ops, case, n_clusters, normalise):
    check_assignment(ops, case, n_clusters, normalise)


def best_on_simplex(spectra, pixel):
    """Try every support."""
    best = np.inf, None
    for size in range(1, len(spectra) + 1):
        for first, *others in itertools.combinations(range(len(spectra)), size):
            amounts = np.zeros(len(spectra))
            amounts[others] = np.linalg.lstsq(
                (spectra[others] - spectra[first]).T, pixel - spectra[first], None
            )[0]
            amounts[first] = 1 - amounts.sum()
            if (amounts >= 0).all():
                best = min(
                    best, (np.linalg.norm(pixel - amounts @ spectra), amounts), key=lambda b: b[0]
                )
    return best[1]


def solve(ops, spectra, pixels, n_summed, dtype, change=lambda problem: problem):
    origin, weights, problem = reduce_problem(spectra, n_summed, np.dtype(dtype))
    points = ops.xp.asarray(((pixels - origin) @ weights).astype(dtype))
    out = ops.xp.empty((len(pixels), len(spectra)), dtype)
    ops.nnls(points, uploaded(change(problem), ops), out)
    return to_host(out)


@pytest.mark.parametrize(
    ("dtype", "n_spectra"), [("f4", 1), ("f4", 5), ("f8", 10), ("f4", 14), ("f8", 40)]
)
def test_nnls_matches_scipy(ops, dtype, n_spectra):
    rng = np.random.default_rng(n_spectra)
    spectra = rng.random((n_spectra, 50)) * rng.uniform(0.1, 10, (n_spectra, 1))
    pixels = rng.normal(0.3, 1, (300 if n_spectra <= 10 else 12, n_spectra)) @ spectra
    expected = np.array([scipy.optimize.nnls(spectra.T, pixel)[0] for pixel in pixels])
    pixels[3] = expected[3] = np.nan
    assert_close(solve(ops, spectra, pixels, 0, dtype), expected, 1e-10 if dtype == "f8" else 2e-5)


@pytest.mark.parametrize("table", ["sound", "none", "cycling"])
def test_sum_to_one_matches_enumeration(ops, table):
    def change(problem):
        tables = {"sound": problem.table, "none": None, "cycling": -np.abs(problem.table) * 0}
        tables["cycling"][:, 0, :5] = -1  # never feasible, so the active set must take over
        return type(problem)(**vars(problem) | {"table": tables[table]})

    rng = np.random.default_rng(0)
    spectra = rng.random((5, 8))
    pixels = np.vstack([spectra, rng.normal(0.2, 0.4, (30, 5)) @ spectra])
    expected = [best_on_simplex(spectra, pixel) for pixel in pixels]
    assert_close(solve(ops, spectra, pixels, 5, "f8", change), expected, 1e-10)


def test_offsets_past_two_to_the_31(cupy, monkeypatch):
    monkeypatch.setattr(settings, "only_last_block", True)
    n_pixels, n_bands = 8_500_000, 256
    values, last = cupy.empty((n_pixels, n_bands), "u1"), np.arange(n_bands, dtype="u1")
    values[-1] = cupy.asarray(last)
    ones = np.ones(n_bands, "f4")
    with backends.select("cupy", 1) as ops:
        decoding = uploaded(Decoding(0 * ones, ones, 0 * ones, np.float32(np.nan)), ops)
        out, tile = cupy.empty((n_pixels, 1), "f4"), Tile(values, None, 0)
        ops.project(tile, decoding, cupy.asarray(padded(ones[:, None], "f4")), out)
        assert out[-1].get() == last.sum(dtype=int)
        norms = cupy.empty(n_pixels, "f4")
        ops.residual_norms(tile, decoding, out, cupy.zeros((1, n_bands), "f4"), norms)
        assert_close(norms[-1].get(), np.linalg.norm(last.astype(float)))
        ops.decode(tile, decoding, cupy.asarray(np.array([200], "i4")), out)
        assert out[-1].get() == 200


@pytest.mark.parametrize(("dtype", "n_pixels", "n_bands"), TILES)
def test_decode(ops, dtype, n_pixels, n_bands):
    tile, coding, meaning, _ = make_tile(ops, dtype, n_pixels, n_bands)
    bands = np.arange(n_bands, dtype="i4")[::-2].copy()
    out = ops.xp.empty((n_pixels, len(bands)), real_dtype(np.dtype(dtype)))
    ops.decode(tile, coding, ops.xp.asarray(bands), out)
    assert_close(to_host(out), meaning[:, bands], tolerance(dtype))


@pytest.mark.parametrize(("dtype", "n_pixels", "n_bands"), TILES)
def test_label_sums(ops, dtype, n_pixels, n_bands):
    tile, coding, meaning, _ = make_tile(ops, dtype, n_pixels, n_bands)
    labels = np.random.default_rng(0).choice([-1, 0, 2, 3], n_pixels, p=[0.1, 0.1, 0.7, 0.1])
    labels = np.where(np.isnan(meaning[:, 0]), -2, labels).astype("i4")
    rows = np.column_stack([meaning, np.ones(n_pixels)])
    found = ops.label_sums(tile, coding, ops.xp.asarray(labels), 5)
    expected = [rows[labels == k].sum(axis=0) for k in range(5)]
    assert_close(to_host(found), expected, tolerance(dtype))


@pytest.mark.parametrize(
    ("tile", "n_spectra"), list(zip(TILES, [1, 7, 8, 35, 16, 3], strict=True)), ids=str
)
def test_residual_sums(ops, tile, n_spectra):
    (dtype, n_pixels, n_bands), rng = tile, np.random.default_rng(0)
    tile, coding, meaning, _ = make_tile(ops, dtype, n_pixels, n_bands)
    real, present = real_dtype(np.dtype(dtype)), ~np.isnan(meaning[:, 0])
    amounts, scales = (
        rng.random((n_pixels, n_spectra)).astype(real),
        rng.uniform(1, 9, n_spectra).astype(real),
    )
    amounts[~present] = np.nan
    spectra = (rng.random((n_spectra, n_bands)) * (to_host(coding.gain) != 0)).astype(real)
    tables = map(ops.xp.asarray, (amounts, scales, padded(spectra, real)))
    products, squares = map(to_host, ops.residual_sums(tile, coding, *tables))
    scaled = amounts[present].astype(float) * scales
    left = meaning[present] - scaled @ spectra
    assert_close(products, scaled.T @ np.hstack([left, scaled]), tolerance(dtype))
    assert_close(squares, [np.sum(left**2)], tolerance(dtype))
    products = ops.residual_sums(tile, coding, *map(ops.xp.asarray, (amounts, scales)), None)[0]
    assert_close(
        to_host(products), scaled.T @ np.hstack([meaning[present], scaled]), tolerance(dtype)
    )


@pytest.mark.parametrize("tabulate", [True, False])
@pytest.mark.parametrize("n_summed", [1, 3])
def test_some_unknowns_sum_to_one(ops, n_summed, tabulate):
    rng = np.random.default_rng(0)
    spectra = rng.random((5, 8)) * [[1], [2], [1], [30], [0.1]]
    pixels = rng.normal(0.2, 0.4, (30, 5)) @ spectra
    heavy = np.column_stack([spectra, 1e6 * (np.arange(5) < n_summed)]).T
    expected = [scipy.optimize.nnls(heavy, [*pixel, 1e6])[0] for pixel in pixels]

    def change(problem):
        assert problem.table is not None
        return problem if tabulate else dataclasses.replace(problem, table=None)

    assert_close(solve(ops, spectra, pixels, n_summed, "f8", change), expected, 1e-7)


@pytest.mark.parametrize(
    ("dtype", "n_bands", "width"),
    [("f4", 34, 8), ("f8", 6, 3), ("f4", 50, 19), ("f4", 37, 5), ("f8", 17, 6), ("f4", 21, 11)],
)
def test_values_that_are_only_scaled(ops, dtype, n_bands, width):
    rng, zeros = np.random.default_rng(0), np.zeros(n_bands, dtype)
    values, weights = rng.random((205, n_bands)).astype(dtype), rng.normal(size=(n_bands, width))
    valid, gain = np.arange(205) != 9, rng.uniform(1, 2, n_bands).astype(dtype)
    values[[3, 20], [0, -1]], values[-1] = (np.nan, np.inf), values[0]
    tile, out = (
        Tile(ops.xp.asarray(values), ops.xp.asarray(valid), 0),
        ops.xp.empty((205, width), dtype),
    )
    coding = uploaded(Decoding(zeros, gain, zeros, zeros.dtype.type(np.nan)), ops)
    ops.project(tile, coding, ops.xp.asarray(padded(weights, dtype)), out)
    expected = np.where(np.isfinite(values) & valid[:, None], values, np.nan) * gain @ weights
    assert_close(to_host(out), expected, tolerance(dtype))
    assert np.array_equal(to_host(out)[0], to_host(out)[-1])
    scales = ops.xp.asarray(np.ones(width, dtype))
    products, present = (
        ops.residual_sums(tile, coding, out, scales, None)[0],
        ~np.isnan(expected[:, 0]),
    )
    amounts = to_host(out)[present].astype(float)
    expected = amounts.T @ np.hstack([values[present].astype(float) * gain, amounts])
    assert_close(to_host(products), expected, tolerance(dtype))


@pytest.mark.parametrize("case", [TILES[0], ("f4", 135, 35), ("f8", 13, 32), *TILES[-1:]], ids=str)
def test_mahalanobis(ops, case):
    tile, decoding, meaning, _ = make_tile(ops, *case)
    rng, real, n_bands = np.random.default_rng(0), decoding.gain.dtype, case[2]
    means = padded(rng.normal(size=(3, n_bands)), real)
    factors = np.zeros((3, *[means.shape[1]] * 2), real)
    factors[:, :n_bands, :n_bands] = np.triu(rng.normal(size=(3, n_bands, n_bands)))
    panels = factors.reshape(3, means.shape[1], -1, 16).transpose(0, 2, 1, 3).copy()
    out = ops.xp.empty((len(meaning), 3), real)
    ops.mahalanobis(tile, decoding, ops.xp.asarray(means), ops.xp.asarray(panels), out)
    scores = (meaning - means[:, None, :n_bands]) @ factors[:, :n_bands]
    assert_close(to_host(out), np.sum(scores**2, axis=2).T, tolerance(case[0]))
