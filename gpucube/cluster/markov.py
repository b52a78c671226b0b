"""A Markov model on the quadtree, with exact marginals (Laferté, Pérez and Heitz, 2000).

A node's class depends on its parent's, and a pixel's values on its own. One sweep up gathers the
evidence under each node, and one down turns it into posteriors. Windows are whole subtrees, so
only their roots need be held at once. Arrays are (classes, ...) and in float64.
"""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from gpucube.backends import to_host
from gpucube.backends.protocol import Array, Memory
from gpucube.engine.saving import storable
from gpucube.engine.windows import Windows, pooled, spread

_LEAST_VARIANCE = 1e-6  # of the standardised values: a class of copies has none
_LEAST_TRANSITION = 1e-9


class Tallies(NamedTuple):
    """What the next model is made from. They add up."""

    monomials: Array  # (classes, monomials): weighted by the posteriors
    pairs: Array  # (parent's class, child's class)
    log_likelihood: float

    def plus(self, other: "Tallies") -> "Tallies":
        return Tallies(*map(operator.add, self, other))


@storable
@dataclass(frozen=True)
class Markov:
    means: np.ndarray  # (classes, bands)
    covariances: np.ndarray  # (classes, bands, bands)
    transitions: np.ndarray  # each row sums to one. The root's classes are equally likely

    def polynomials(self) -> np.ndarray:
        """Each class's log density, as weights of the monomials."""
        values, axes = np.linalg.eigh(self.covariances)  # `inv` would blur a needle's long axis
        precisions = (axes / values[:, None]) @ axes.transpose(0, 2, 1)
        linear = np.einsum("kij,kj->ki", precisions, self.means)
        volumes = np.log(2 * np.pi * values).sum(axis=1)
        rows, columns = np.triu_indices(self.means.shape[1])
        square = precisions[:, rows, columns] * np.where(rows == columns, -0.5, -1)
        return np.column_stack([-(np.sum(linear * self.means, 1) + volumes) / 2, linear, square])

    def refitted(self, tallies: Tallies) -> "Markov":
        """EM's M step. A class that has lost all its pixels stays where it was."""
        n_bands, sizes = self.means.shape[1], tallies.monomials[:, :1]
        averages, is_fed = tallies.monomials / sizes.clip(1e-9), sizes > 1e-6
        means, squares = averages[:, 1 : n_bands + 1], np.empty_like(self.covariances)
        rows, columns = np.triu_indices(n_bands)
        squares[:, rows, columns] = squares[:, columns, rows] = averages[:, n_bands + 1 :]
        covariances = steadied(squares - means[:, :, None] * means[:, None], means)
        shares = tallies.pairs / tallies.pairs.sum(axis=1, keepdims=True).clip(1e-300)
        shares += _LEAST_TRANSITION
        return Markov(
            np.where(is_fed, means, self.means),
            np.where(is_fed[..., None], covariances, self.covariances),
            shares / shares.sum(axis=1, keepdims=True),
        )

    def ordered(self, order: np.ndarray) -> "Markov":
        transitions = self.transitions[np.ix_(order, order)]
        return Markov(self.means[order], self.covariances[order], transitions)


def steadied(covariances: np.ndarray, means: np.ndarray) -> np.ndarray:
    """A class far out, such as a fill, must stay wider than the monomials' rounding too."""
    squares = means**2 + covariances.diagonal(axis1=-2, axis2=-1)
    return covariances + (_LEAST_VARIANCE + 1e-11 * squares[..., None]) * np.eye(means.shape[-1])


def memory(n_bands: int, n_classes: int) -> Memory:
    n_monomials = (n_bands + 1) * (n_bands + 2) // 2
    return Memory(8 * (n_monomials + 2 * n_bands + 10 * n_classes + 8))


class _Nodes(NamedTuple):
    evidence: Array  # of the pixels under each node, given its class; up to a factor
    seen: Array  # (1, ...): whether any of them is valid


class _Subtree:
    """The sweep up from some nodes, ready for the sweep down."""

    def __init__(
        self, xp: Any, nodes: _Nodes, transitions: Array, n_levels: int, log_factor: Any = 0.0
    ) -> None:
        self._xp, self._transitions, self._levels = xp, transitions, []
        self.log_factor = log_factor  # that has been divided out of the evidence
        for _ in range(n_levels):
            messages = _times(transitions, nodes.evidence)
            self._levels.append((nodes, messages))
            evidence = pooled(messages, operator.imul)
            peaks = evidence.max(axis=0)
            self.log_factor = self.log_factor + xp.log(peaks).sum()
            nodes = _Nodes(evidence / peaks, pooled(nodes.seen, operator.ior))
        self.root = nodes

    def downward(self, posteriors: Array) -> tuple[Array, Array]:
        """From the root's posteriors to the lowest nodes', and the expected pairs of classes."""
        xp, pairs = self._xp, self._xp.zeros(self._transitions.shape)
        for (evidence, seen), messages in reversed(self._levels):
            others = spread(xp, posteriors, evidence.shape[1:]) / messages
            pairs += _flat(others * seen) @ _flat(evidence).transpose()
            posteriors = _times(self._transitions.transpose(), others) * evidence
        return posteriors, pairs * self._transitions


def _flat(image: Array) -> Array:
    return image.reshape(len(image), -1)


def _times(matrix: Array, image: Array) -> Array:
    return (matrix @ _flat(image)).reshape(-1, *image.shape[1:])


def _monomials(xp: Any, image: Array, seen: Array) -> Array:
    """1, the values, and their products in the order of `triu_indices`; all 0 for no-data."""
    n_bands = len(image)
    found = xp.empty(((n_bands + 1) * (n_bands + 2) // 2, *image.shape[1:]))
    found[:1], found[1 : n_bands + 1] = seen, xp.where(seen, image, 0)
    values, at = found[1 : n_bands + 1], n_bands + 1
    for band in range(n_bands):
        xp.multiply(values[band:], values[band], out=found[at : at + n_bands - band])
        at += n_bands - band
    return found


def sweep(
    model: Markov,
    windows: Windows,
    bands: slice,
    use: Callable[[int, Array, Array], Any] | None = None,
) -> Tallies:
    """EM's E step on one image. `use` gets each window's number, posteriors and valid flags."""
    if not windows.boxes:
        return Tallies(0, 0, 0.0)
    xp = windows.pixels.backend.xp
    polynomials, transitions = xp.asarray(model.polynomials()), xp.asarray(model.transitions)

    n_classes, n_axes = len(model.means), max(1, sum(len(span) > 1 for span in windows.spans))
    trees = windows.shelf((16 * n_classes + 1) * 2**n_axes // (2**n_axes - 1) + 8)

    def monomials_of(image: Array) -> Array:
        return _monomials(xp, image[bands], image[:1] == image[:1])

    def upward(image: Array) -> _Subtree:
        logs = _times(polynomials, monomials_of(image))
        logs -= (peaks := logs.max(axis=0))
        xp.maximum(logs, -100, out=logs)  # no class is ruled out, and no product is denormal
        leaves = _Nodes(xp.exp(logs, out=logs), image[:1] == image[:1])
        return _Subtree(xp, leaves, transitions, windows.n_levels, peaks.sum())

    def root_of(number: int, image: Array) -> list[np.ndarray]:
        tree = trees.get(number, partial(upward, image))
        return [to_host(part).reshape(-1) for part in tree.root]

    def tally(number: int, image: Array) -> Tallies:
        tree = trees.get(number, partial(upward, image))
        own = roots[:, number].reshape(tree.root.evidence.shape)
        posteriors, pairs = tree.downward(xp.asarray(own.copy()))
        if use:
            use(number, posteriors, image[:1] == image[:1])
        sums = _flat(posteriors) @ _flat(monomials_of(image)).transpose()
        return Tallies(to_host(sums), to_host(pairs), float(tree.log_factor))

    roots, above = _top(model, list(windows.each("Gathering evidence", root_of)), windows)
    return reduce(Tallies.plus, windows.each("Segmenting", tally), above)


def _top(model: Markov, roots: list[Any], windows: Windows) -> tuple[np.ndarray, Tallies]:
    """The tree above the windows: their roots' posteriors as columns, and its own tallies."""
    nodes = _Nodes(
        *(np.array(part).T.reshape(-1, *windows.grid) for part in zip(*roots, strict=True))
    )
    tree = _Subtree(np, nodes, model.transitions, windows.depth - windows.n_levels)
    evidence = tree.root.evidence
    posteriors, pairs = tree.downward(evidence / evidence.sum())
    return _flat(posteriors), Tallies(0, pairs, float(tree.log_factor + np.log(evidence.mean())))


def climb(model: Markov, images: list[Windows], bands: slice) -> Iterator[tuple[Markov, Tallies]]:
    """Yield EM's models, each with its tallies."""
    while True:
        tallies = reduce(Tallies.plus, (sweep(model, windows, bands) for windows in images))
        yield model, tallies
        model = model.refitted(tallies)
