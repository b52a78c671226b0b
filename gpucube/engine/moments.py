"""The mean and scatter of some pixels, and their principal axes."""

from dataclasses import dataclass, replace

import numpy as np

from gpucube.engine.eigen import leading, peak_signs
from gpucube.engine.saving import storable

_EPS = float(np.finfo(np.float64).eps)


@storable
@dataclass(frozen=True)
class Moments:
    """First and second moments of the valid pixels, in the good bands only, in float64.

    With fewer pixels than bands, `rows` stands in for the larger matrix `rows.T @ rows`.
    """

    good_bands: np.ndarray
    count: int
    n_excluded: int
    mean: np.ndarray
    eps: float  # the relative rounding of the pixels' values
    blur: np.ndarray  # the rounding error of each band's sum of squares
    scatter: np.ndarray | None = None  # sum of outer products about the mean
    rows: np.ndarray | None = None

    def matrix(self) -> np.ndarray:
        return self.rows.T @ self.rows if self.rows is not None else np.asarray(self.scatter)

    @property
    def variances(self) -> np.ndarray:
        """Each band's mean square about the mean."""
        rows = self.rows
        squares = self.matrix().diagonal() if rows is None else np.einsum("ij,ij->j", rows, rows)
        return np.maximum(squares, 0) / self.count

    @property
    def varying(self) -> np.ndarray:
        """Which bands are not constant."""
        return np.sqrt(self.variances) > 4 * _EPS * np.abs(self.mean)

    def _plus(self, row: np.ndarray, other: "Moments | None" = None) -> "Moments":
        parts = [self] if other is None else [self, other]
        stacks = [part.rows for part in parts if part.rows is not None]
        if len(stacks) == len(parts) and sum(map(len, stacks)) < len(row):
            return replace(self, rows=np.vstack([*stacks, row]))
        return replace(
            self, scatter=sum((p.matrix() for p in parts), np.outer(row, row)), rows=None
        )

    def merged(self, other: "Moments") -> "Moments":
        count, gap = self.count + other.count, other.mean - self.mean
        return replace(
            self._plus(gap * np.sqrt(self.count * other.count / (count or 1)), other),
            count=count,
            n_excluded=self.n_excluded + other.n_excluded,
            mean=self.mean + gap * (other.count / (count or 1)),
            eps=max(self.eps, other.eps),
            blur=self.blur + other.blur,
        )

    def about_origin(self) -> "Moments":
        return replace(self._plus(self.mean * np.sqrt(self.count)), mean=np.zeros_like(self.mean))

    def divided(self, units: np.ndarray) -> "Moments":
        """The moments of the pixels with each band divided by its unit."""
        scaled = replace(self, mean=self.mean / units, blur=self.blur / units**2)
        if self.rows is not None:
            return replace(scaled, rows=self.rows / units)
        return replace(scaled, scatter=self.matrix() / np.outer(units, units))

    def without(self, directions: np.ndarray) -> "Moments":
        """The moments of the pixels less their parts along some orthonormal columns."""

        def less(rows: np.ndarray) -> np.ndarray:
            return rows - rows @ directions @ directions.T

        if self.rows is not None:
            return replace(self, mean=less(self.mean), rows=less(self.rows))
        return replace(self, mean=less(self.mean), scatter=less(less(self.matrix()).T))

    def restricted(self, bands: np.ndarray) -> "Moments":
        """The moments of some of the good bands."""
        good = self.good_bands.copy()
        good[self.good_bands] = bands
        fewer = replace(self, good_bands=good, mean=self.mean[bands], blur=self.blur[bands])
        if self.rows is not None:
            return replace(fewer, rows=self.rows[:, bands])
        return replace(fewer, scatter=self.matrix()[np.ix_(bands, bands)])

    def _small_square(self) -> np.ndarray:
        return self.matrix() if self.rows is None else self.rows @ self.rows.T

    def eigenvalues(self) -> np.ndarray:
        """The mean square along every principal axis, largest first: one for each band."""
        values = np.linalg.eigvalsh(self._small_square())[::-1].clip(0) / self.count
        return np.pad(values, (0, len(self.mean) - len(values)))

    def axes(self, n_axes: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean squares along the leading principal axes, and those axes as rows."""
        values, vectors = leading(self._small_square(), n_axes)
        if self.rows is not None:  # QR also supplies axes where the pixels span none
            spanned = np.pad(self.rows.T @ vectors, ((0, 0), (0, n_axes - len(values))))
            values, vectors = np.pad(values, (0, n_axes - len(values))), np.linalg.qr(spanned)[0]
        axes = np.ascontiguousarray(vectors.T)
        return values.clip(0) / self.count, axes * peak_signs(axes)[:, None]

    def rounding(self, axes: np.ndarray | None = None) -> np.ndarray:
        """The mean square, along each axis or along any, that rounding alone can produce."""
        spread, blur = self.variances, self.blur / self.count
        # Storing perturbs each value in proportion to its size.
        stored = (self.mean**2 + spread) * (self.eps * (1 + np.sqrt(len(spread) / self.count))) ** 2
        solving = 8 * _EPS * spread.sum()
        if axes is None:
            return blur.sum() + stored.max() + solving
        # Summing perturbs each product in proportion to its two bands' spreads.
        summed = 2 * (np.abs(axes) @ np.sqrt(blur)) ** 2 / np.sqrt(len(blur))
        return summed + axes**2 @ (4 * blur + stored) + solving

    @property
    def resolved(self) -> np.ndarray:
        """Which bands vary by more than their rounding."""
        stored = (self.mean**2 + self.variances) * self.eps**2
        return self.variances > stored + 4 * self.blur / self.count

    def whitening(self) -> np.ndarray:
        """The (bands, rank) weights whose scores have the identity for their mean squares.

        Directions that hold only rounding are left out. The bands' units play no part in that.
        """
        if not (resolved := self.resolved).any():
            return np.zeros((len(resolved), 0))
        spreads = np.sqrt(self.variances[resolved])
        scaled = self.restricted(resolved).divided(spreads)
        values, axes = scaled.axes(min(len(spreads), self.count))
        kept = values > scaled.rounding(axes)
        weights = np.zeros((len(resolved), kept.sum()))
        weights[resolved] = axes[kept].T / np.sqrt(values[kept]) / spreads[:, None]
        return weights

    def covariance_along(self, weights: np.ndarray) -> np.ndarray:
        """The mean products of the scores `(pixel - mean) @ weights`."""
        if self.rows is None:
            return weights.T @ self.matrix() @ weights / self.count
        return (scores := self.rows @ weights).T @ scores / self.count

    def blurring(self, weights: np.ndarray) -> np.ndarray:
        """`rounding` for the columns of any weights, whatever their length and the bands' units."""
        stored = (self.mean**2 + self.variances) * self.eps**2
        summed = (np.sqrt(self.blur / self.count + _EPS * self.variances) @ np.abs(weights)) ** 2
        return stored @ weights**2 + summed

    def times(self, weights: np.ndarray) -> np.ndarray:
        """`matrix() @ weights`."""
        return self.matrix() @ weights if self.rows is None else self.rows.T @ (self.rows @ weights)

    def lagged(self, lag: int) -> np.ndarray:
        """The mean product of each band with the one that is `lag` places after it."""
        if (rows := self.rows) is None:
            return self.matrix().diagonal(lag) / self.count
        return np.einsum("ij,ij->j", rows[:, lag:], rows[:, : len(self.mean) - lag]) / self.count

    def cross(self, bands: np.ndarray) -> np.ndarray:
        """The scatter between some bands and the others."""
        if self.rows is None:
            return self.matrix()[np.ix_(bands, ~bands)]
        return self.rows[:, bands].T @ self.rows[:, ~bands]

    def stored_as(self, other: "Moments") -> "Moments":
        """For differences, which keep the rounding of the pixels that they are taken between."""
        return replace(self, mean=np.sqrt(other.mean**2 + other.variances), eps=other.eps)
