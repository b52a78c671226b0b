"""Rotational ambiguity, as MCR-BANDS measures it (Jaumot and Tauler, 2010).

For any T, the spectra T S and the concentrations inv(T).T C fit as well as S and C do. For each
component, it finds the T that give it the least and the greatest share of the signal while both
factors still obey their constraints.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from gpucube.unmixing.constraints import Rules

_REACHES = 0.7 * 0.75 ** np.arange(18)  # the largest change of an entry in each step
_LAGS = (1, 4, 16, 64, 256)  # over which a unimodal profile may not turn back
_TOLERANCE = 1e-3
_PENALTY = 100  # for breaking a limit, against the share's logarithm


class Ambiguity(NamedTuple):
    """The range of the solutions that fit as well as an MCR-ALS fit does.

    Attributes
    ----------
    shares : (components, 3) array
        Each component's norm over that of the whole fit: the least, the fitted, and the greatest.
    spectra : (components, 2, bands) array
        Its spectrum at the least and at the greatest share, at the fitted one's length.
    angles : (components,) array
        The largest angle between any two of those and the fitted spectrum, in radians.
    """

    shares: np.ndarray
    spectra: np.ndarray
    angles: np.ndarray


class Limits(NamedTuple):
    """For a matrix M that mixes a factor's rows: `M[components[i]] @ vectors[i] >= floors[i]`."""

    components: np.ndarray
    vectors: np.ndarray
    floors: np.ndarray

    @classmethod
    def of(
        cls,
        rows: np.ndarray,
        slack: np.ndarray,
        rules: Rules,
        known: np.ndarray,
        runs: Sequence[range],
    ) -> "Limits":
        """Noise lets each row miss a constraint by its `slack`. `known` flags the held values."""
        parts = [(np.empty(0, int), np.empty((0, len(rows))), np.empty(0))]
        for k, own in enumerate(slack):
            held = rows.T[known[k]]
            sets = [(held, held[:, k]), (-held, -held[:, k])]
            sets += [(rows.T, 0 * rows[k])] * bool(rules.non_negative[k])
            sets += [
                (v, 0 * v[:, k])
                for run in runs
                if rules.unimodal[k]
                for v in _rises(rows[:, run], k)
            ]
            parts += [
                (np.full(len(v), k), v, np.minimum(floor, v[:, k]) - own) for v, floor in sets
            ]
        components, vectors, floors = map(np.concatenate, zip(*parts, strict=True))
        sizes = np.linalg.norm(vectors, axis=1) + np.abs(floors)
        some = sizes > 0
        return cls(components[some], vectors[some] / sizes[some, None], floors[some] / sizes[some])

    def margins(self, mixing: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", mixing[self.components], self.vectors) - self.floors

    def tightest(self, mixing: np.ndarray) -> np.ndarray:
        """Flags for a few of each component's. They are all that the optimiser needs to see."""
        order, flags = np.argsort(self.margins(mixing)), np.zeros(len(self.floors), bool)
        for k in range(len(mixing)):
            flags[order[self.components[order] == k][: len(mixing) + 2]] = True
        return flags


def _rises(rows: np.ndarray, k: int) -> Iterator[np.ndarray]:
    """The differences that are positive while row k rises towards its peak, from either side."""
    peak = int(rows[k].argmax()) if rows.size else 0
    for side in (rows.T[: peak + 1], rows.T[peak:][::-1]):
        yield from (side[lag:] - side[:-lag] for lag in _LAGS)


def ambiguity_of(
    amounts: np.ndarray,
    spectra: np.ndarray,
    on_amounts: Limits,
    on_spectra: Limits,
    is_known: np.ndarray,
) -> Ambiguity:
    """Both factors have a row for each component, and the spectra have unit length."""
    search = _Search(amounts @ amounts.T, spectra @ spectra.T, on_amounts, on_spectra, is_known)
    count, whole = len(spectra), np.sqrt(np.vdot(search.of_amounts, search.of_spectra)) or 1
    turns = [[search.extreme(k, -1), np.eye(count), search.extreme(k, 1)] for k in range(count)]
    shares = np.array([[search.size(turn, k) for turn in own] for k, own in enumerate(turns)])
    three = np.array([[turn[k] @ spectra for turn in own] for k, own in enumerate(turns)])
    three /= np.maximum(np.linalg.norm(three, axis=-1, keepdims=True), 1e-300)
    gaps = np.linalg.norm(three[:, :, None] - three[:, None], axis=-1).max(axis=(1, 2))
    return Ambiguity(shares / whole, three[:, ::2], 2 * np.arcsin(np.minimum(gaps / 2, 1)))


class _Search(NamedTuple):
    of_amounts: np.ndarray  # the rows' products
    of_spectra: np.ndarray
    on_amounts: Limits
    on_spectra: Limits
    is_known: np.ndarray  # the spectra that are held in every band

    def size(self, turn: np.ndarray, k: int) -> float:
        back = np.linalg.inv(turn)[:, k]
        return float(
            np.sqrt(max(turn[k] @ self.of_spectra @ turn[k] * (back @ self.of_amounts @ back), 0))
        )

    def extreme(self, k: int, way: int) -> np.ndarray:
        """Sequential linear programming. A step may break a limit, which the next one mends."""
        best = turn = np.eye(len(self.of_spectra))
        earlier = self._tightest(turn)
        for reach in _REACHES if len(turn) > 1 and self.size(turn, k) else ():
            tight = self._tightest(turn)
            change = self._step(turn, k, way, reach / np.sqrt(len(turn)), tight | earlier)
            turn, earlier = (
                turn + change @ turn,
                tight | (earlier & (self._margins(turn) < reach / 8)),
            )
            trials = (best + share * (turn - best) for share in (1, 0.95, 0.8, 0.5))
            allowed = (own for own in trials if self._margins(own).min(initial=0) > -_TOLERANCE)
            best = max(best, next(allowed, best), key=lambda own: way * self.size(own, k))
        return best

    def _tightest(self, turn: np.ndarray) -> np.ndarray:
        return np.r_[
            self.on_amounts.tightest(np.linalg.inv(turn).T), self.on_spectra.tightest(turn)
        ]

    def _margins(self, turn: np.ndarray) -> np.ndarray:
        return np.r_[self.on_amounts.margins(np.linalg.inv(turn).T), self.on_spectra.margins(turn)]

    def _step(
        self, turn: np.ndarray, k: int, way: int, reach: float, seen: np.ndarray
    ) -> np.ndarray:
        """The best X, to first order, for the mixing (1 + X) T. Its diagonal is zero."""
        back, identity = np.linalg.inv(turn).T, np.eye(len(turn))
        amounts, spectra = back @ self.of_amounts @ back[k], turn @ self.of_spectra @ turn[k]
        slopes = np.outer(identity[k], spectra / spectra[k]) - np.outer(
            amounts / amounts[k], identity[k]
        )
        left = np.vstack([-self.on_amounts.vectors @ back.T, identity[self.on_spectra.components]])
        right = np.vstack([identity[self.on_amounts.components], self.on_spectra.vectors @ turn.T])
        free = (identity == 0) & ~self.is_known[:, None]
        rows = (left[seen, :, None] * right[seen, None])[:, free]
        # The last unknown is by how much the limits stay broken, so that there is a solution.
        found = milp(
            np.r_[-way * slopes[free], _PENALTY],
            constraints=LinearConstraint(
                np.c_[rows, np.ones(len(rows))], -self._margins(turn)[seen]
            ),
            bounds=Bounds([-reach] * free.sum() + [0], [reach] * free.sum() + [np.inf]),
            options={"presolve": False},
        )
        change = np.zeros_like(turn)
        change[free] = found.x[:-1] if found.success else 0
        return change
