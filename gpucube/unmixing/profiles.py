"""A whole factor on the host, as (rows, components), under the constraints that run along it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import lapack

from gpucube import backends
from gpucube.backends.host.unimodal import sweep
from gpucube.engine.parameters import numbers
from gpucube.errors import InputError
from gpucube.unmixing.constraints import Rules
from gpucube.unmixing.nnls import amounts_of
from gpucube.unmixing.rows import Knowns, RowSolver, is_plain

_FEW_VALUES = 1 << 14
_SWEEPS, _SETTLED = 50, 1e-6
_CLOSURE_SWEEPS, _CLOSED, _STIFFENING, _STIFFEST = 3000, 1e-9, 1.05, 1e8


class Factor:
    """`dress` turns its rows into what a user's function sees, and `undress` turns that back."""

    def __init__(
        self, rules: Rules, knowns: Knowns, dress: Callable[..., Any], undress: Callable[..., Any]
    ) -> None:
        self.rules, self.knowns, self._dress, self._undress = rules, knowns, dress, undress
        self._is_plain, self._has_peaks = is_plain(rules, knowns), rules.unimodal.any()

    def fitted(self, model: np.ndarray, points: np.ndarray, previous: Any = None) -> np.ndarray:
        """Minimise |points - factor @ model|, and do no worse than a `previous` factor would."""
        factor = self._solved(model, points, previous)
        if self.rules.pixel_function:
            factor = self._restored(self.rules.pixel_function(factor.copy()), factor)
        return self.shaped(factor)

    def nearest(self, factor: np.ndarray) -> np.ndarray:
        return self._solved(np.eye(factor.shape[1]), factor, None)

    def shaped(self, factor: np.ndarray) -> np.ndarray:
        """Apply the user's function."""
        if not self.rules.function:
            return factor
        shown = self._dress(factor.copy())
        changed = numbers(self.rules.function(shown), self._result, shown.shape)
        return self._restored(self._undress(changed), factor)

    @property
    def _result(self) -> str:
        return f"The result of the function for the {self.rules.name}"

    def _restored(self, changed: Any, factor: np.ndarray) -> np.ndarray:
        changed = numbers(changed, self._result, factor.shape)
        if (np.isnan(changed) & ~np.isnan(factor)).any():
            raise InputError(f"{self._result} has NaN where it was given a value.")
        return self.nearest(np.where(np.isnan(factor), np.nan, changed))

    def _solved(self, model: np.ndarray, points: np.ndarray, previous: Any) -> np.ndarray:
        if self._is_plain:
            factor = _non_negative(model, points)
        else:
            solver = RowSolver.of(self.rules, self.knowns, model, np.float64, len(points))
            factor = solver(backends.select("numpy", 1), np.ascontiguousarray(points, np.float64))
        if self._has_peaks:
            rows = np.flatnonzero(~np.isnan(factor[:, 0]))
            starts = [factor[rows]] if previous is None else [factor[rows], previous[rows]]
            factor[rows] = _unimodal(self.rules, self.knowns.at(rows), model, points[rows], starts)
        return factor


def _non_negative(model: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Often no constraint binds, and one small solve shows that."""
    if len(model) == model.shape[1] and points.size <= _FEW_VALUES:
        *_, free, failure = lapack.dgesv(model.T, points.T)
        if not failure and 0 <= free.min() <= free.max() < np.inf:
            return free.T
    return amounts_of(model, points)


def _has_one_peak(profile: np.ndarray) -> bool:
    steps = np.diff(profile)
    return not (np.logical_or.accumulate(steps < 0) & (steps > 0)).any()


def _unimodal(
    rules: Rules, known: np.ndarray, model: np.ndarray, points: np.ndarray, starts: list[np.ndarray]
) -> np.ndarray:
    """The problem is not convex, so this descends from each start, and keeps the best."""
    unimodal = rules.unimodal & np.isnan(known).any(axis=0)
    if all(map(_has_one_peak, starts[0].T[unimodal])):
        return starts[0]
    limits = np.ascontiguousarray(known.T), np.where(rules.non_negative, 0, -np.inf), unimodal

    def step(profiles: np.ndarray, gram: np.ndarray, products: np.ndarray) -> None:
        if (component := sweep(profiles, gram, products, *limits)) >= 0:
            raise InputError(
                f"{rules.name}.known gives component {component} more than one peak, or a negative "
                "dip: correct it, or leave that component out of unimodal."
            )

    gram, products = model @ model.T, np.ascontiguousarray(model @ points.T)
    if rules.closed.any():
        found = [_with_closure(rules, step, starts[0].T.copy(), gram, products), *starts[1:]]
    else:
        found = [_descended(step, start.T.copy(), gram, products) for start in starts]
    if not (found := [factor for factor in found if factor is not None]):
        raise InputError(
            f"No {rules.name} were found that are unimodal and obey closure with these known "
            "values: leave a component out of one of them."
        )
    return min(found, key=lambda factor: np.sum((points - factor @ model) ** 2))


def _descended(step: Any, profiles: np.ndarray, gram: np.ndarray, products: np.ndarray) -> Any:
    for _ in range(_SWEEPS):
        earlier = profiles.copy()
        step(profiles, gram, products)
        if (np.abs(profiles - earlier) <= _SETTLED * np.abs(profiles).max(axis=1)[:, None]).all():
            break
    return profiles.T


def _with_closure(
    rules: Rules, step: Any, profiles: np.ndarray, gram: np.ndarray, products: np.ndarray
) -> Any:
    """The method of multipliers, with a penalty that grows until the sums are right."""
    closed, multipliers = rules.closed.astype(float), np.zeros(profiles.shape[1])
    penalty = first = 0.1 * gram.diagonal()[rules.closed].mean() or 1.0
    for _ in range(_CLOSURE_SWEEPS):
        pull = np.outer(closed, penalty * rules.total - multipliers)
        step(profiles, gram + penalty * np.outer(closed, closed), products + pull)
        gaps = closed @ profiles - rules.total
        if np.abs(gaps).max() <= _CLOSED * rules.total:
            return profiles.T
        multipliers += penalty * gaps
        penalty = min(penalty * _STIFFENING, first * _STIFFEST)
    return None
