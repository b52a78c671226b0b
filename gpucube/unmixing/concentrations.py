"""MCR-ALS's pass over a cube: its concentrations, and the sums from which the spectra follow."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpucube.backends import to_host
from gpucube.backends.host.least_squares import reduce_problem
from gpucube.backends.host.small import qr
from gpucube.backends.protocol import Array, Backend, Decoding, Memory, Tile, padded
from gpucube.engine.bands import probe, widened
from gpucube.engine.spectra import Spectra
from gpucube.engine.state import LookedUp
from gpucube.engine.steps import Mapping, Projection, Reduction
from gpucube.engine.summation import commonest
from gpucube.errors import InputError
from gpucube.unmixing.constraints import Rules
from gpucube.unmixing.nnls import Abundances
from gpucube.unmixing.profiles import Factor
from gpucube.unmixing.rows import Knowns, RowSolver, is_plain

_CANCELLATION = 16


class Sums(NamedTuple):
    """With A the concentrations times `scales`, and R = pixels / unit - A @ base."""

    products: np.ndarray  # A.T @ R, in the good bands
    gram: np.ndarray  # A.T @ A
    error: float  # the sum of R's squares
    n_pixels: int
    power: float  # the sum of the pixels' squares


class Member:
    """One cube of a multiset. Spectra are (components, good bands), in the cube's units.

    The concentrations and the error are those of the bands divided by their relative `noise`.
    """

    def __init__(
        self,
        pixels: Spectra,
        good: np.ndarray,
        unit: float,
        rules: Rules,
        knowns: Knowns,
        noise: Any = 1.0,
    ) -> None:
        self.pixels, self.good, self.unit, self.knowns = pixels, good, unit, knowns
        self._rules, self.noise = rules, noise * np.ones(np.count_nonzero(good))
        self.decoding = pixels.decoding(good, 0.0, unit * widened(self.noise, good, 1.0))
        order = pixels.cube.order
        on_host = replace(rules, pixel_function=rules.pixel_function and self._on_backend)
        self._factor = Factor(on_host, knowns, order.image, order.flat)
        self._latest: Sums | None = None
        self._is_plain = is_plain(rules, knowns) and not rules.pixel_function

    def _on_backend(self, rows: np.ndarray) -> np.ndarray:
        backend = self.pixels.backend
        amounts = backend.xp.asarray(rows, self.pixels.real)
        return to_host(_changed(backend, self._rules.pixel_function, amounts))

    def _reduced(self, spectra: np.ndarray) -> tuple[Projection, np.ndarray]:
        """The pixels and the spectra in an orthonormal basis of the spectra."""
        basis, triangle = qr((spectra / self.noise).T / self.unit)
        return Projection.of(self.decoding, widened(basis.T, self.good, 0.0).T), triangle.T

    def solving(self, spectra: np.ndarray) -> Mapping:
        """The step that gives the concentrations under the constraints on single pixels."""
        if self._is_plain:
            _, weights, problem = reduce_problem(
                spectra / self.noise / self.unit, 0, self.pixels.real
            )
            reduction = Projection.of(self.decoding, widened(weights.T, self.good, 0.0).T)
            return Abundances(reduction, problem, len(spectra))
        (reduction, model), function = self._reduced(spectra), self._rules.pixel_function

        def solver(model: np.ndarray) -> RowSolver:
            return RowSolver.of(self._rules, self.knowns, model, self.pixels.real)

        restorer = solver(np.eye(len(spectra))) if function else None
        return _Solving(reduction, solver(model), function, restorer, len(spectra))

    def holding(self, table: np.ndarray) -> Mapping:
        """The step that gives concentrations which lie on the host, in the pixels' order."""
        given = self.pixels.given(self.pixels.cube.order.image(table), self.pixels.real)
        return LookedUp(given, table.shape[1], self.pixels.real)

    def on_host(self, spectra: np.ndarray, previous: np.ndarray | None) -> np.ndarray:
        """The concentrations under all constraints but normalisation, in the pixels' order."""
        reduction, model = self._reduced(spectra)
        return self._factor.fitted(model, self.pixels.collect(reduction), previous)

    def sums(self, amounts: Mapping, scales: np.ndarray, base: np.ndarray, needed: float) -> Sums:
        found = self._weighted_sums(amounts, scales, base / self.noise, needed)
        return found._replace(products=found.products * self.noise)

    def _weighted_sums(
        self, amounts: Mapping, scales: np.ndarray, base: np.ndarray, needed: float
    ) -> Sums:
        """`needed` is the relative precision that the error must have.

        Forming R is a third of the work. Without it the error is a small difference of large sums,
        which serves while it is precise enough: on many pixels, and far from convergence.
        """
        latest = self._latest
        if latest and self._may_skip(latest, base, needed):
            products, gram, _, count = self._pass(amounts, scales, None)
            products -= gram @ base
            error = latest.power - float(np.vdot(base, 2 * products + gram @ base))
            sums = Sums(products, gram, error, count, latest.power)
            if count == latest.n_pixels and self._may_skip(sums, base, needed):
                self._latest = sums
                return sums
        products, gram, error, count = self._pass(amounts, scales, base)
        power = error + float(np.vdot(base, 2 * products + gram @ base))
        if latest and count == latest.n_pixels:
            power = latest.power
        elif _model_size(gram, base) > _CANCELLATION * power:
            power = self._pass(amounts, scales, 0 * base)[2]
        self._latest = Sums(products, gram, error, count, power)
        return self._latest

    def _may_skip(self, sums: Sums, base: np.ndarray, needed: float) -> bool:
        size, eps = max(sums.power, _model_size(sums.gram, base)), np.finfo(self.pixels.real).eps
        is_precise = 4 * eps * size < needed * sums.error * np.sqrt(sums.n_pixels)
        return bool(is_precise) and not self._has_copies

    @cached_property
    def _has_copies(self) -> bool:
        """Their rounding errors would add up, where those of other pixels cancel."""
        return bool(commonest(self.pixels, probe(self.pixels, self.good)).any())

    def _pass(self, amounts: Mapping, scales: np.ndarray, base: np.ndarray | None) -> Any:
        real = self.pixels.real
        table = None if base is None else padded(widened(base, self.good, 0.0), real)
        step = _Summing(amounts, self.decoding, scales.astype(real), table)
        sums, squares, count = self.pixels.reduce(step)
        products, gram = sums[:, : len(self.good)], sums[:, len(self.good) :]
        return (
            products.compress(self.good, axis=1),
            (gram + gram.T) / 2,
            float(squares[0]),
            int(count),
        )


def steps_for(members: list[Member], spectra: np.ndarray, held: Any) -> list[Mapping]:
    """The steps that give each cube's concentrations, from the spectra unless they are held."""
    if held:
        return [member.holding(table) for member, table in zip(members, held, strict=True)]
    return [member.solving(spectra) for member in members]


def _changed(backend: Backend, function: Any, amounts: Array) -> Array:
    """Apply a user's `pixel_function`. No-data stays no-data, and nothing else may become so."""
    result, changed = amounts * 0, function(amounts)
    if not backend.owns(changed) or changed.shape != result.shape:
        raise InputError("pixel_function must return an array like the one that it is given.")
    if ((result == 0) & ~(backend.xp.abs(changed) < np.inf)).sum():
        raise InputError("The result of pixel_function has NaN or infinity where it got a value.")
    result += changed.astype(result.dtype, copy=False)
    return result


def _model_size(gram: np.ndarray, base: np.ndarray) -> float:
    """The sum of the model's squares, if its components did not cancel."""
    return float(np.vdot(np.abs(base), np.abs(gram) @ np.abs(base)))


@dataclass(frozen=True)
class _Solving(Mapping):
    label = "Resolving"
    reduction: Projection
    solver: RowSolver
    function: Any
    restorer: RowSolver | None
    width: int

    def memory(self, backend: Backend) -> Memory:
        return self.solver.memory(backend)

    def new(self, backend: Backend, tile: Tile, real: np.dtype) -> Array:
        amounts = self.solver(backend, self.reduction.new(backend, tile, real), tile.start)
        if not self.restorer:
            return amounts
        return self.restorer(backend, _changed(backend, self.function, amounts), tile.start)

    def __call__(self, backend: Backend, tile: Tile, out: Array) -> None:
        out[...] = self.new(backend, tile, out.dtype)


@dataclass(frozen=True)
class _Summing(Reduction):
    label = "Resolving"
    tile_factor = 2  # it makes several calls for each tile
    amounts: Mapping
    decoding: Decoding
    scales: Array
    base: Array

    def memory(self, backend: Backend) -> Memory:
        own = backend.residual_sums_memory(len(self.scales), len(self.decoding.gain))
        return own.plus(self.amounts.memory(backend)).plus(Memory(2 * self.scales.nbytes))

    def __call__(self, backend: Backend, tile: Tile) -> tuple[Array, ...]:
        amounts = self.amounts.new(backend, tile, self.scales.dtype)
        sums = backend.residual_sums(tile, self.decoding, amounts, self.scales, self.base)
        return *sums, backend.xp.count_nonzero(amounts[:, 0] == amounts[:, 0])
