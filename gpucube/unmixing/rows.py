"""Exact least squares for each row of a factor, under the constraints that concern one row.

A row c is a pixel's concentrations or a band's values, and minimises |y - c @ model|. Known values
and those free to be negative are eliminated, and the rest is one call of the NNLS operation.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from gpucube.backends.host.least_squares import reduce_problem
from gpucube.backends.protocol import Array, Backend, Decoding, LeastSquares, Memory, Tile
from gpucube.engine.steps import Projection
from gpucube.errors import InputError
from gpucube.unmixing.constraints import Rules

_CLOSURE_SLACK = 1e-6


class _Group(NamedTuple):
    """The rows with the same unknowns. Each is `base + scale *` a solution whose total is 1."""

    unknown: np.ndarray
    rows: np.ndarray
    bases: np.ndarray
    scales: np.ndarray


class Knowns:
    """The known values of a factor's rows. Absent components are 0 in all of them."""

    def __init__(self, rules: Rules, values: np.ndarray | None, absent: Any = False) -> None:
        self.values, self.present = values, ~np.broadcast_to(absent, rules.closed.shape)
        self.groups: list[_Group] = []
        if rules.closed.any() and not (rules.closed & self.present).any():
            raise InputError("presence leaves a cube none of the components that have closure.")
        if values is None:
            return
        if np.nan_to_num(values[:, ~self.present]).any():
            raise InputError(
                f"{rules.name}.known gives an amount where presence says there is none."
            )
        rows = np.flatnonzero(~np.isnan(values).all(axis=1))
        unknown, bases = np.isnan(values[rows]) & self.present, np.nan_to_num(values[rows])
        scales = _share_out(rules, unknown, bases)
        keys = np.packbits(unknown, axis=1)
        order = np.lexsort(keys.T)
        changes = 1 + np.flatnonzero((keys[order[1:]] != keys[order[:-1]]).any(axis=1))
        for same in np.split(order, changes) if len(rows) else ():
            self.groups.append(
                _Group(unknown[same[0]], rows[same], bases[same], scales[same, None])
            )

    def at(self, rows: np.ndarray) -> np.ndarray:
        values = np.nan if self.values is None else self.values[rows]
        return np.where(self.present, values, np.zeros((len(rows), 1)))

    @property
    def fix_scale(self) -> np.ndarray:
        """Which components have a known value other than 0."""
        if self.values is None:
            return np.zeros_like(self.present)
        return np.nan_to_num(self.values).any(axis=0)


def is_plain(rules: Rules, knowns: Knowns) -> bool:
    """Whether the rows are only to be non-negative, so that there is nothing to eliminate."""
    return bool((knowns.present & rules.non_negative & ~rules.closed).all()) and not knowns.groups


def _share_out(rules: Rules, unknown: np.ndarray, bases: np.ndarray) -> np.ndarray:
    """Give the unknowns what the known values leave of the total, and return the scales."""
    if not rules.closed.any():
        return np.ones(len(bases))
    left, slack = rules.total - bases[:, rules.closed].sum(axis=1), _CLOSURE_SLACK * rules.total
    signed = unknown & rules.closed & ~rules.non_negative
    has_signed, has_any = signed.any(axis=1), (unknown & rules.closed).any(axis=1)
    if ((left < -slack) & ~has_signed).any() or ((left > slack) & ~has_any).any():
        raise InputError(
            f"{rules.name}.known has values that cannot sum to {rules.total:g}, as closure asks: "
            "correct them, or leave some components out of the closure."
        )
    bases[has_signed, signed.argmax(axis=1)[has_signed]] += left[has_signed] - 1
    is_full = ~has_signed & (left <= slack)
    unknown[np.ix_(is_full, rules.closed)] = False
    return np.where(has_signed | is_full, 1.0, left)


def _times(weights: np.ndarray, real: np.dtype, origin: Any = 0.0) -> Projection:
    """`(rows - origin) @ weights`."""
    origin = np.broadcast_to(origin, len(weights))
    shift, ones = origin.astype(real), np.ones(len(weights), real)
    return Projection.of(
        Decoding(shift, ones, (shift - origin).astype(real), real.type(np.nan)), weights
    )


@dataclass(frozen=True)
class _Pattern:
    """Solves rows that have the same unknowns, and puts 0 in the others."""

    reduction: Projection | None
    problem: LeastSquares | None
    lift: Projection | None  # from the NNLS solution to the row, unless they are the same
    linear: Projection | None  # and what follows from y alone
    constant: Array

    @classmethod
    def of(
        cls, rules: Rules, model: np.ndarray, unknown: Any, total: float, real: Any, n_rows: float
    ) -> "_Pattern":
        each, closed = np.eye(len(model)), rules.closed & unknown
        constant, moves = np.zeros(len(model)), each * np.where(closed, total, 1)
        if (closed & ~rules.non_negative).any():  # one of them takes up what the others leave
            last = np.argmax(closed & ~rules.non_negative)
            constant, moves = total * each[last], each - np.outer(closed, each[last])
            unknown, closed = unknown & (each[last] == 0), np.zeros_like(closed)
        bound = unknown & rules.non_negative
        lift, free = np.vstack([moves[closed], moves[bound & ~closed]]), moves[unknown & ~bound]
        origin, linear, reduction, problem = constant @ model, None, None, cast(Any, None)
        if len(free) or constant.any() or not len(lift):
            sizes = np.linalg.norm(free @ model, axis=1, keepdims=True)
            free = free / np.where(sizes, sizes, 1)
            solve = np.linalg.pinv(free @ model, 10 * np.finfo(real).eps) @ free
            linear, whole = _times(solve, real, origin), lift @ model
            lift = lift - whole @ solve
        if len(lift):
            spectra = lift @ model
            if len(free):  # what the free ones span is not left to rounding
                lengths = np.linalg.norm(spectra, axis=1), np.linalg.norm(whole, axis=1)
                spectra[lengths[0] < 10 * np.finfo(real).eps * lengths[1]] = 0
            moved, weights, problem = reduce_problem(spectra, int(closed.sum()), real, n_rows)
            reduction = _times(weights, real, origin + moved)
        lifting = None if np.array_equal(lift, each) or not len(lift) else _times(lift, real)
        return cls(reduction, problem, lifting, linear, constant.astype(real))

    def __call__(self, backend: Backend, points: Array) -> Array:
        rows, real, tile = 0, points.dtype, Tile(points, None, 0)
        if self.reduction and self.problem:
            rows = backend.xp.empty((len(points), len(self.problem.columns)), real)
            backend.nnls(self.reduction.new(backend, tile, real), self.problem, rows)
        if self.lift:
            rows = self.lift.new(backend, Tile(rows, None, 0), real)
        return self.linear.new(backend, tile, real) + self.constant + rows if self.linear else rows


@dataclass(frozen=True)
class RowSolver:
    usual: _Pattern
    patterns: tuple[_Pattern, ...]  # for each group of the knowns
    offsets: tuple[Array, ...]
    groups: list[_Group]  # a list stays on the host

    @classmethod
    def of(
        cls, rules: Rules, knowns: Knowns, model: np.ndarray, real: Any, n_rows: float = np.inf
    ) -> "RowSolver":
        """`n_rows` lets a few be solved sooner, and so changes their rounding."""
        real = np.dtype(real)
        usual = _Pattern.of(rules, model, knowns.present, rules.total, real, n_rows)
        patterns = (
            _Pattern.of(rules, model, group.unknown, 1, real, len(group.rows))
            for group in knowns.groups
        )
        offsets = ((group.bases @ model).astype(real) for group in knowns.groups)
        return cls(usual, tuple(patterns), tuple(offsets), knowns.groups)

    def memory(self, backend: Backend) -> Memory:
        own = Memory((8 if self.patterns else 4) * self.usual.constant.nbytes)
        return own.plus(backend.nnls_memory(self.usual.problem)) if self.usual.problem else own

    def __call__(self, backend: Backend, points: Array, start: int = 0) -> Array:
        """Solve the rows from `start` on. Those whose points are NaN are NaN."""
        xp, solved = backend.xp, self.usual(backend, points)
        for group, pattern, offsets in zip(self.groups, self.patterns, self.offsets, strict=True):
            here = slice(*np.searchsorted(group.rows, [start, start + len(points)]).tolist())
            if here.start < here.stop:
                rows = xp.asarray(group.rows[here] - start)
                bases, scales = (
                    xp.asarray(a[here], points.dtype) for a in (group.bases, group.scales)
                )
                left = (points.take(rows, axis=0) - offsets[here]) / scales
                solved[rows] = pattern(backend, left) * scales + bases
        return solved
