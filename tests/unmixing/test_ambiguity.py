"""What MCR-ALS says of its own fit: the residual, and the rotational ambiguity."""

import numpy as np
import pytest
from scipy.optimize import minimize

from gpucube import MCRALS, Constraints
from tests.support import assert_close


def mixture(count):
    rng = np.random.default_rng(count)
    spectra = 0.05 + np.exp(-0.5 * ((np.arange(40) - np.linspace(10, 30, count)[:, None]) / 7) ** 2)
    return rng.dirichlet([2] * count, 60) * rng.uniform(0.5, 1, (60, 1)), spectra


def share_by_slsqp(amounts, spectra, k, way):
    """MCR-BANDS, as its paper states it."""
    identity = np.eye(len(spectra))

    def factors(unknowns):
        (turn := identity.copy())[identity == 0] = unknowns
        return amounts @ np.linalg.inv(turn), turn @ spectra

    def share(unknowns):
        c, s = factors(unknowns)
        return np.linalg.norm(np.outer(c[:, k], s[k])) / np.linalg.norm(c @ s)

    limits = {"type": "ineq", "fun": lambda x: np.concatenate(factors(x), axis=None)}
    start = identity[identity == 0]
    return share(minimize(lambda x: -way * share(x), start, constraints=limits).x)


@pytest.mark.parametrize("count", [2, 3])
def test_the_shares_are_those_of_mcr_bands(count):
    amounts, spectra = mixture(count)
    found = MCRALS(init=spectra, max_iter=1).fit(table := amounts @ spectra).ambiguity(table)
    expected = [[share_by_slsqp(amounts, spectra, k, way) for way in (-1, 1)] for k in range(count)]
    assert_close(found.shares[:, ::2], expected, floor=0.02)
    assert found.spectra.min() > -1e-3
    assert found.angles.min() > 0.1


def test_what_is_known_narrows_it():
    amounts, spectra = mixture(3)
    tables = [amounts @ spectra, (amounts * [0, 1, 1]) @ spectra]

    def ambiguity(**options):
        return MCRALS(init=spectra, max_iter=1, **options).fit(tables).ambiguity(tables).angles

    free, held = ambiguity(), ambiguity(spectra=Constraints(known={1: spectra[1]}))
    assert held[1] < 0.01 < 0.1 < free[1]
    assert held[[0, 2]].min() > 0.1
    assert ambiguity(presence=[[1, 1, 1], [0, 1, 1]]).sum() < free.sum()
    assert ambiguity(spectra=Constraints(unimodal=True)).sum() < free.sum()


def test_selective_bands_and_pure_pixels_leave_none():
    spectra = np.kron(np.eye(3), np.hanning(12))
    table = np.vstack([np.eye(3), mixture(3)[0]]) @ spectra
    assert MCRALS(3, random_state=0).fit(table).ambiguity(table).angles.max() < 0.01


def test_residual_and_inverse_transform(backend):
    amounts, spectra = mixture(3)
    table = amounts @ spectra + np.random.default_rng(0).normal(0, 0.01, (60, 40))
    table[:, 7] = np.nan
    model = MCRALS(init=spectra, tol=0.1, backend=backend).fit(table)
    rebuilt = model.inverse_transform(found := model.transform(table))
    assert_close(rebuilt, found @ model.components_)
    assert_close(model.residual(table), np.sqrt(np.nansum((table - rebuilt) ** 2, axis=1)))
