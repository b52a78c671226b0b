"""MCR-ALS's constraints give least-squares solutions, and all hold at once."""

import itertools

import numpy as np
import pytest
import scipy.optimize

import gpucube
from gpucube import MCRALS, Constraints
from gpucube.backends.host.unimodal import sweep
from tests import support
from tests.support import assert_close, mixture

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def by_enumeration(spectra, pixel, non_negative, closed, total, known):
    """Try every set of components held at 0, and keep the best result that is feasible."""
    best, bound = (np.inf, None), np.flatnonzero(non_negative & np.isnan(known))
    for held in itertools.product([False, True], repeat=len(bound)):
        row = known.copy()
        row[bound[list(held)]] = 0
        free = np.isnan(row)
        row[free], basis, summed = 0, spectra[free], closed[free]
        system = np.block([[basis @ basis.T, summed[:, None]], [summed, 0]])
        right = [*(basis @ (pixel - row @ spectra)), total - row[closed].sum()]
        row[free] = np.linalg.lstsq(system, right, rcond=None)[0][:-1]
        if (row[bound] >= -1e-12).all() and (
            not closed.any() or np.isclose(row[closed].sum(), total)
        ):
            best = min(best, (np.linalg.norm(pixel - row @ spectra), row), key=lambda pair: pair[0])
    return best[1]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_each_pixel_gets_its_constrained_optimum(backend, dtype):
    for seed in range(6 if support.is_slow(backend) else 40):
        rng = np.random.default_rng(seed)
        spectra, total = rng.random((4, 9)), rng.choice([1, 2.5])
        table = (rng.normal(0.3, 0.6, (30, 4)) @ spectra).astype(dtype)
        non_negative, closed = rng.random(4) < 0.7, rng.random(4) < rng.choice([0, 0.6, 1])
        known = np.where(rng.random((30, 4)) < 0.2, rng.choice([0, 0.25], (30, 4)), np.nan)
        known[:, closed.argmax()] = np.nan
        if closed.sum() > 1:
            known[0, closed] = [np.nan, total, 0, 0][: closed.sum()]
        rules = Constraints(non_negative, closed, total if closed.any() else 1, known=known)
        model = MCRALS(init=spectra, concentrations=rules, max_iter=1, backend=backend)
        found = model.set_params(memory_limit=20_000).fit_transform(table)
        pairs = zip(table.astype(float), known, strict=True)
        expected = [by_enumeration(spectra, x, non_negative, closed, total, k) for x, k in pairs]
        assert_close(found, expected, 1e-9 if dtype == "f8" else 1e-4)
        assert np.array_equal(found[known == known], known[known == known])
        assert (found[:, non_negative] >= 0).all()


def test_the_spectra_get_their_constrained_optimum():
    table, _, amounts = mixture(40, 10, 3, 5, dtype="f8")
    known = np.full((3, 10), np.nan)
    known[0, :4], known[2, 3:6] = 0, 0.5
    flags = np.array([True, True, False]), np.array([False, True, True])
    model = MCRALS(
        initial_concentrations=amounts, spectra=Constraints(*flags, known=known), max_iter=1
    )
    pairs = zip(table.T, known.T, strict=True)
    expected = [by_enumeration(amounts.T, band, *flags, 1, k) for band, k in pairs]
    assert_close(model.fit(table).components_.T, expected, 1e-9)


def nearest_unimodal(values, known, floor):
    profile = np.array([values], float)
    arguments = np.ones((1, 1)), profile.copy(), known[None], np.array([floor]), np.array([True])
    return profile[0] if sweep(profile, *arguments) < 0 else None


@pytest.mark.parametrize("floor", [0, -np.inf])
def test_unimodal_regression_is_the_best_of_all_peaks(floor):
    for seed in range(25):
        rng = np.random.default_rng(seed)
        values, known = rng.normal(0.3, 1, 7), np.full(7, np.nan)
        known[rng.integers(7, size=seed % 3)] = rng.choice([0, 0.5], seed % 3)
        bounds = [(floor, np.inf) if np.isnan(k) else (k, k) for k in known]
        best = np.inf
        for peak in range(7):
            rises = np.diff(np.eye(7), axis=0) * np.where(np.arange(6) < peak, 1, -1)[:, None]
            result = scipy.optimize.minimize(
                lambda x, values=values: np.sum((x - values) ** 2),
                np.nan_to_num(known),
                bounds=bounds,
                constraints=scipy.optimize.LinearConstraint(rises, 0),
                tol=1e-12,
            )
            best = min(best, result.fun if (rises @ result.x).min() > -1e-9 else np.inf)
        found = nearest_unimodal(values, known, floor)
        assert np.sum((found - values) ** 2) == pytest.approx(best, abs=1e-7)
        assert has_one_peak(found)


def has_one_peak(profile):
    peak = np.argmax(profile)
    return (np.diff(profile[: peak + 1]) >= 0).all() and (np.diff(profile[peak:]) <= 0).all()


def test_a_falling_profile_is_unimodal_as_it_is(backend):
    falling = np.linspace(2, 0.1, 20) ** 2
    assert np.array_equal(nearest_unimodal(falling, falling * np.nan, 0.0), falling)
    rules = Constraints(unimodal=True)
    model = MCRALS(init=falling[None], concentrations=rules, spectra=rules, backend=backend)
    assert_close(model.fit_transform(np.outer(falling, falling))[:, 0], falling, 1e-12)
    assert_close(model.components_[0], falling, 1e-12)


def peaks(size, centres, width):
    return np.exp(-0.5 * ((np.linspace(0, 1, size)[:, None] - centres) / width) ** 2)


def elution(seed, closed=False):
    amounts, spectra = peaks(60, [0.3, 0.5, 0.7], 0.12), peaks(40, [0.3, 0.55, 0.7], 0.15).T
    amounts /= amounts.sum(axis=1, keepdims=True) if closed else 1
    return support.noisy(amounts @ spectra, 22, np.random.default_rng(seed)), amounts, spectra


@pytest.mark.parametrize("closure", [False, True, [0, 1]], ids=str)
def test_noisy_overlapping_peaks_obey_all_the_constraints(backend, closure):
    for seed in range(1 if support.is_slow(backend) else 5):
        table, _, truth = elution(seed, bool(closure))
        table[20] = np.nan
        zeros = np.where(np.arange(60) < 8, 0, np.nan)
        model = MCRALS(
            3,
            concentrations=Constraints(closure=closure, unimodal=True, known={2: zeros}),
            spectra=Constraints(unimodal=True, known={0: truth[0]}, normalize=[None, "max", "max"]),
            random_state=0,
            backend=backend,
        )
        amounts, spectra = np.delete(model.fit_transform(table), 20, axis=0), model.components_
        assert all(map(has_one_peak, [*amounts.T, *spectra]))
        assert min(amounts.min(), spectra.min()) >= 0
        assert not amounts[:8, 2].any()
        assert np.array_equal(spectra[0], truth[0])
        assert_close(spectra.max(axis=1)[1:], [1, 1], 1e-12)
        if closure:
            assert_close(
                amounts[:, ... if closure is True else closure].sum(axis=1), np.ones(59), 1e-8
            )
        if closure != [0, 1]:
            assert model.lack_of_fit_ < 8.2  # the noise is 7.9
            assert support.angles(spectra, truth).max() < 0.25


@pytest.mark.parametrize(("norm", "order"), [("l2", 2), ("area", 1), ("max", np.inf)])
def test_normalising_changes_only_the_scale(backend, norm, order):
    table, _, truth = elution(0)
    runs, options = (
        [table[:25], table[25:]],
        {"init": truth, "accelerate": False, "backend": backend},
    )
    plain = MCRALS(**options)
    expected = np.vstack(plain.fit_transform(runs)) @ plain.components_
    for factor in ("spectra", "concentrations"):
        model = MCRALS(**options, **{factor: Constraints(normalize=norm)})
        amounts = np.vstack(model.fit_transform(runs))
        profiles = model.components_ if factor == "spectra" else amounts.T
        assert_close(np.linalg.norm(profiles, order, axis=1), np.ones(3), 1e-12)
        assert_close(amounts @ model.components_, expected, 1e-8)


def test_known_amounts_calibrate_a_found_start(backend):
    table, spectra, amounts = mixture(120, 25, 3, 45)
    known = {1: np.where(np.arange(120) % 6 == 0, 250 * amounts[:, 2], np.nan)}
    model = MCRALS(3, concentrations=Constraints(known=known), random_state=0, backend=backend)
    assert_close(model.fit_transform(table)[:, 1], 250 * amounts[:, 2], 0.05)
    assert_close(model.components_[1], spectra[2] / 250, 0.05)


def test_a_function_sees_maps_as_the_user_does_and_the_rest_still_holds(backend):
    table, spectra, _ = mixture(48, 12, 3, 30)
    cube = np.asfortranarray(table.reshape(6, 8, 12))
    cube[2, 3] = np.nan

    def stripes(maps):
        assert (maps.shape, np.isnan(maps[2, 3]).all()) == ((6, 8, 3), True)
        return np.broadcast_to(np.nanmean(maps, axis=0) - 0.2, maps.shape)

    rules = Constraints(closure=True, function=stripes)
    maps = MCRALS(init=spectra, concentrations=rules, backend=backend).fit_transform(cube)
    assert np.array_equal(maps[0], maps[5])
    assert np.isnan(maps).sum() == 3
    assert_close(maps[0].sum(axis=1), np.ones(8))


def test_a_pixel_function_runs_in_the_pass_and_in_transform(backend):
    table, spectra, _ = mixture(60, 12, 3, 30)
    table[4] = np.nan
    rules = Constraints(pixel_function=lambda amounts: amounts * (amounts > 0.2))
    model = MCRALS(init=spectra, concentrations=rules, memory_limit=20_000, backend=backend)
    amounts = model.fit_transform(table)
    assert np.array_equal(model.transform(table), amounts, equal_nan=True)
    assert (np.isnan(amounts).sum(), amounts[amounts > 0].min() > 0.2) == (3, True)


def test_a_pixel_function_gets_the_backends_arrays_on_the_host_path_too(cupy):
    table, spectra, _ = mixture(60, 12, 3, 30)
    rules = Constraints(normalize="max", pixel_function=lambda a: cupy.where(a < 0.1, 0, a))
    amounts = MCRALS(init=spectra, concentrations=rules, backend="cupy").fit_transform(table)
    assert amounts[amounts > 0].min() > 0.05


@pytest.mark.parametrize("factor", [1e-6, [[1e3], [300], [20]], 1e8], ids=str)
def test_the_units_of_a_given_start_do_not_matter(backend, factor):
    table, spectra, _ = mixture(200, 20, 3, 30)
    model = MCRALS(
        init=spectra, concentrations=Constraints(closure=True, total=100), backend=backend
    )
    expected = model.fit(table).lack_of_fit_
    assert expected < 3.2
    assert model.set_params(init=spectra * factor).fit(table).lack_of_fit_ == pytest.approx(
        expected, 1e-3
    )
    amounts = model.set_params(max_iter=1).fit_transform(table).astype(float)
    misfit = np.linalg.norm(table - amounts @ model.components_) / np.linalg.norm(table)
    assert model.lack_of_fit_ == pytest.approx(100 * misfit, 1e-4)


TWO_PEAKS = np.where(np.arange(40) < 3, np.arange(40) != 1, np.nan)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"concentrations": {"closure": [3]}}, "components from 0 to 2"),
        ({"concentrations": {"closure": [1, 1, 1]}}, "write True and False"),
        ({"concentrations": {"total": 100}}, "add closure"),
        ({"concentrations": {"pixel_function": lambda rows: rows * np.nan}}, "has NaN"),
        ({"concentrations": {"closure": 1}}, "True, False or a list"),
        ({"concentrations": {"closure": True, "total": 0}}, "above 0"),
        ({"concentrations": {"closure": True, "normalize": "max"}}, "set already"),
        ({"concentrations": {"closure": True, "known": {0: 1.5}}}, "cannot sum to 1"),
        ({"concentrations": {"known": np.zeros((3, 60))}}, r"shape \(60, 3\)"),
        ({"concentrations": {"known": {0: 1}}, "presence": [[0, 1, 1]]}, "presence says"),
        ({"concentrations": {"function": lambda maps: maps * np.nan}}, "has NaN"),
        ({"concentrations": {"pixel_function": lambda rows: None}}, "must return an array"),
        ({"spectra": {"function": lambda spectra: spectra.T}}, "must have the shape"),
        ({"spectra": {"pixel_function": abs}}, "use spectra.function"),
        ({"spectra": {"normalize": "l1"}}, "must be"),
        ({"spectra": {"known": {0: np.ones(40)}, "normalize": "l2"}}, "set already"),
        ({"spectra": {"known": {5: np.ones(40)}}}, "keys of spectra.known"),
        ({"spectra": {"known": {0: TWO_PEAKS}, "unimodal": True}}, "more than one peak"),
        ({"presence": [[1, 2, 1]]}, "only True and False"),
        ({"init": np.ones((60, 3))}, "initial_concentrations"),
        ({"init": np.ones((2, 40))}, "init has 2 spectra"),
    ],
)
def test_contradictions_and_slips_are_named(parameters, message):
    parameters = {k: Constraints(**v) if isinstance(v, dict) else v for k, v in parameters.items()}
    with pytest.raises(gpucube.InputError, match=message):
        MCRALS(3, random_state=0, **parameters).fit(elution(0)[0])


def test_an_image_has_no_axis_to_be_unimodal_along():
    with pytest.raises(gpucube.InputError, match="along one axis"):
        MCRALS(2, concentrations=Constraints(unimodal=True)).fit(elution(0)[0].reshape(6, 10, 40))
