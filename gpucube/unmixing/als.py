"""Alternating least squares: concentrations in one pass, then spectra from its sums."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from gpucube.backends.host.small import eigh
from gpucube.engine.bands import no_valid_pixel, overflow, widened
from gpucube.engine.gather import find_valid
from gpucube.errors import InputError
from gpucube.unmixing.concentrations import Member, Sums, steps_for
from gpucube.unmixing.constraints import Rules
from gpucube.unmixing.profiles import Factor
from gpucube.unmixing.rows import Knowns

WINDOW = 10  # iterations over which progress is judged, since extrapolation makes it uneven
_MOMENTUM_GROWTH = 1.2
_LEAST_GAIN = 0.01  # of tol
_COARSEST = 1e-5  # relative rounding of an error


@dataclass(frozen=True)
class Iterate:
    """Spectra, with the best concentrations for them. `spectra = weights * base`."""

    spectra: np.ndarray
    weights: np.ndarray  # (components, 1)
    base: np.ndarray
    parts: list[Sums]
    held: list[np.ndarray] | None  # the concentrations, if they do not follow from a pass alone
    eps: float

    @cached_property
    def sums(self) -> Sums:
        if len(self.parts) == 1:
            return self.parts[0]
        return Sums._make(map(sum, zip(*self.parts, strict=True)))

    def misfit(self, sums: Sums | None = None) -> float:
        sums = sums or self.sums
        return float(np.sqrt(sums.error / (sums.power or 1)))

    @cached_property
    def problem(self) -> tuple[np.ndarray, np.ndarray]:
        """A model and points whose least squares, band by band, give the best spectra.

        Where the concentrations leave a direction open, the spectra stay as they are.
        """
        sizes = np.sqrt(self.sums.gram.diagonal())
        sizes = np.where(sizes, sizes, sizes.max() or 1)[:, None]
        values, vectors = eigh(self.sums.gram / sizes / sizes.T)
        roots = np.sqrt(np.maximum(values, 8 * self.eps))
        model = sizes * vectors * roots
        steps = (self.sums.products / sizes).T @ (vectors / roots)
        return model / self.weights, self.base.T @ model + steps


class Outcome(NamedTuple):
    best: Iterate
    history: list[float]
    stop_reason: str


class Alternation:
    """Spectra are (components, good bands), in the cubes' units."""

    def __init__(self, members: list[Member], amounts: Rules, rules: Rules, known: Knowns) -> None:
        self._members, self._amounts, self._rules, good = members, amounts, rules, members[0].good
        self._factor = Factor(
            rules, known, lambda rows: widened(rows.T, good, np.nan), lambda rows: rows[:, good].T
        )
        self.known_spectra = known.at(np.arange(good.sum())).T
        fixed_amounts = amounts.closed | np.any([m.knowns.fix_scale for m in members], axis=0)
        fixed_spectra = rules.closed | known.fix_scale
        _check_scales(amounts, fixed_amounts | rules.normalized)
        _check_scales(rules, fixed_spectra)
        self._may_rescale = ~fixed_spectra & (not rules.has_function)
        self._has_function = amounts.has_function or rules.has_function
        # Then each half step is an exact minimisation, or a change of scale that costs nothing.
        self._descends = not (
            self._has_function
            or (rules.normalized & fixed_amounts).any()
            or (amounts.normalized & fixed_spectra).any()
            or amounts.unimodal.any()
            or rules.unimodal.any()
        )

    def run(
        self, start: np.ndarray, max_iter: int, tol: float, accelerate: bool, enough: float = 0
    ) -> Outcome:
        """Extrapolated spectra are a trial: unless they fit better, the plain step is taken.

        A misfit of `enough` is what noise explains. To go below it is to fit the noise.
        """
        spectra = self._scaled(self._factor.shaped(self._factor.nearest(start.T)).T)
        best = current = self._evaluate(spectra, None, 0)
        history, earlier, momentum = [current.misfit()], None, 1.0
        while not (reason := _stop_reason(history, max_iter, tol, best.eps, enough)):
            plain = self._update(current)
            if np.array_equal(plain, current.spectra):
                return Outcome(best, history, "spectra unchanged")
            spectra = plain if earlier is None else self._beyond(current, plain, earlier, momentum)
            found = self._evaluate(spectra, current, _precision(history))
            # Without a least gain, momentum would coast on through fits that are equally good.
            gains = found.misfit() < current.misfit() * (1 - min(tol, 1) * _LEAST_GAIN)
            if gains or (earlier is None and not self._descends):
                current, best = found, min(best, found, key=Iterate.misfit)
                earlier = plain if accelerate and not self._has_function else None
                momentum = min(1.0, momentum * _MOMENTUM_GROWTH)
            elif earlier is None:
                return Outcome(best, [*history, current.misfit()], "tol")
            else:
                earlier, momentum = None, momentum / 2
            history.append(current.misfit())
        return Outcome(best, history, reason)

    def unweighted(self, fit: Iterate) -> Iterate:
        """The same fit, with its errors in the cubes' own units."""
        if (self._members[0].noise == 1).all():
            return fit
        steps, scales = (
            steps_for(self._members, fit.spectra, fit.held),
            fit.weights[:, 0] / self._members[0].unit,
        )
        plain = (Member(m.pixels, m.good, m.unit, self._amounts, m.knowns) for m in self._members)
        return replace(
            fit,
            parts=[m.sums(step, scales, fit.base, 0) for m, step in zip(plain, steps, strict=True)],
        )

    def spectra_from(self, concentrations: list[np.ndarray]) -> np.ndarray:
        """The best spectra for given concentrations. Pixels with NaN among theirs are left out."""
        tables = []
        for member, table in zip(self._members, concentrations, strict=True):
            known = ~np.isnan(table).any(axis=1)
            valid = known & cast(np.ndarray, find_valid(member.pixels, member.decoding, np.inf))
            tables.append(np.where(valid[:, None], table, np.nan))
        peaks = np.max([np.abs(np.nan_to_num(table)).max(axis=0) for table in tables], axis=0)
        if not peaks.any():
            raise InputError("initial_concentrations has no value above 0 in a valid pixel.")
        zeros = np.zeros((len(peaks), self._members[0].good.sum()))
        iterate = self._measure(zeros, 1 / np.where(peaks, peaks, 1), tables)
        return self._factor.fitted(*iterate.problem).T

    def _update(self, current: Iterate) -> np.ndarray:
        return self._scaled(self._factor.fitted(*current.problem, current.spectra.T).T)

    def _beyond(self, current: Iterate, plain: Any, earlier: Any, momentum: float) -> np.ndarray:
        model, target = current.problem[0], plain + momentum * (plain - earlier)
        return self._scaled(self._factor.fitted(model, target.T @ model, plain.T).T)

    def _scaled(self, spectra: np.ndarray) -> np.ndarray:
        return spectra / self._rules.sizes(spectra.T)[:, None]

    def _evaluate(self, spectra: np.ndarray, previous: Iterate | None, precision: float) -> Iterate:
        members, held = self._members, None
        if self._amounts.runs_along:
            earlier = previous.held if previous and previous.held else [None] * len(members)
            held = [m.on_host(spectra, table) for m, table in zip(members, earlier, strict=True)]
            sizes = self._amounts.sizes(np.concatenate(held))
            held = [table / sizes for table in held]
            spectra = spectra * np.where(self._may_rescale, sizes, 1)[:, None]
        lengths = np.abs(spectra).max(axis=1) / members[0].unit
        return self._measure(spectra, lengths, held, precision)

    def _measure(
        self, spectra: np.ndarray, sizes: np.ndarray, held: Any, precision: float = 0
    ) -> Iterate:
        """Concentrations times `sizes` are about 1, so that their products stay in range."""
        members, steps = self._members, steps_for(self._members, spectra, held)
        real = min((member.pixels.real for member in members), key=lambda dtype: dtype.itemsize)
        scales = np.ldexp(1.0, np.frexp(sizes)[1])
        weights = members[0].unit * scales[:, None]
        base = (spectra / weights).astype(real).astype(np.float64)
        parts = [
            m.sums(step, scales, base, precision) for m, step in zip(members, steps, strict=True)
        ]
        iterate = Iterate(spectra, weights, base, parts, held, float(np.finfo(real).eps))
        if not iterate.sums.n_pixels:
            raise no_valid_pixel()
        if not np.isfinite(iterate.sums.power):
            raise overflow()
        return iterate


def _check_scales(rules: Rules, is_fixed: np.ndarray) -> None:
    if (twice := np.flatnonzero(rules.normalized & is_fixed)).size:
        raise InputError(
            f"{rules.name}.normalize sets the scale of component {twice[0]}, which closure, known "
            "values or the other factor's normalize set already: give it a list with None there."
        )


def _precision(history: list[float]) -> float:
    """A small part of what the error has lately changed by in an iteration."""
    change = abs(history[-4] / history[-1] - 1) / 1.5 if len(history) > 3 else 1
    return min(change / 20, _COARSEST)


def _stop_reason(history: list[float], max_iter: int, tol: float, eps: float, enough: float) -> str:
    least = min(history)
    if least <= 4 * eps:
        return "exact fit"
    if least <= enough:
        return "noise"
    if len(history) > WINDOW and min(history[:-WINDOW]) - least < WINDOW * tol * least:
        gap, recovery = history[-1] - least, history[-1 - WINDOW // 2] - history[-1]
        if gap <= WINDOW * tol * least:
            return "tol"
        if recovery < gap / WINDOW:
            return "error rose"
    return "max_iter" if len(history) == max_iter else ""
