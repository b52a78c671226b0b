"""The cone of mixtures, from its facets: for scenes in which no pixel is pure.

With Q the inverse of the corners, a point y has the amounts s = y Q. Each amount is taken to be
exponential or exactly zero, and blurred by the noise along its column of Q. The likelihood is
then |det Q| times the amounts' densities, so it favours the tightest cone that the noise allows.
"""

from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_ndtr

_LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)
_LEAST_BLUR = 3e-3  # of the mean amount: without noise, the likelihood would have a cliff


class Facets:
    """Points and corners are rows, in a subspace whose noise is white with this variance.

    `strays` is the share of the amounts that may lie anywhere, so that they bend no facet.
    """

    def __init__(
        self, points: np.ndarray, corners: np.ndarray, variance: float, strays: float = 0
    ) -> None:
        self._strays = strays
        inverse, self._lengths = np.linalg.inv(corners), np.linalg.norm(corners, axis=1)
        self._start = inverse / np.abs(points @ inverse).mean(axis=0)
        self._amounts = points @ self._start  # in these coordinates, Q starts as the identity
        self._noise = variance * self._start.T @ self._start + _LEAST_BLUR**2 * np.eye(len(corners))

    def fitted(self, zeros: Any = 0.5, most_steps: int = 400) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest corners, at their former lengths, and each material's share of zeros.

        That share must start high: from few zeros, the cone grows around crowded facets for good.
        """
        count = len(self._noise)
        start = np.r_[np.eye(count).ravel(), zeros * np.ones(count)]
        bounds = [(None, None)] * count**2 + [(1e-4, 0.999)] * count
        best = minimize(self._cost, start, jac=True, bounds=bounds, options={"maxiter": most_steps})
        turn, zeros = best.x[:-count].reshape(count, count), best.x[-count:]
        corners = np.linalg.inv(self._start @ turn)
        return corners * (self._lengths / np.linalg.norm(corners, axis=1))[:, None], zeros

    def _cost(self, unknowns: np.ndarray) -> tuple[float, np.ndarray]:
        """The mean negative log-likelihood, and its gradient."""
        n_points, count = self._amounts.shape
        turn, zeros = unknowns[:-count].reshape(count, count), unknowns[-count:]
        amounts, spread = self._amounts @ turn, self._noise @ turn
        variances = np.sum(turn * spread, axis=0)
        at_zero, elsewhere, slopes = _log_densities(amounts, variances)
        mixed = np.logaddexp(at_zero + np.log(zeros), elsewhere + np.log1p(-zeros))
        is_zero = np.exp(at_zero + np.log(zeros) - mixed)
        total = (
            np.logaddexp(mixed, np.log(self._strays) - np.abs(amounts)) if self._strays else mixed
        )
        obeys = np.exp(mixed - total)
        ratios = amounts / variances
        by_amount = (1 - is_zero) * (slopes - 1) - is_zero * ratios
        by_variance = (1 - is_zero) * (1 - slopes * (ratios + 1))
        by_variance += is_zero * (ratios**2 - 1 / variances)
        by_amount = obeys * by_amount - (1 - obeys) * np.sign(amounts)
        by_turn = np.linalg.pinv(turn).T + self._amounts.T @ by_amount / n_points
        by_turn += spread * np.mean(obeys * by_variance, axis=0)
        by_zeros = np.mean(obeys * (is_zero - zeros), axis=0) / (zeros * (1 - zeros))
        likelihood = np.linalg.slogdet(turn)[1] + total.sum() / n_points
        return -likelihood, -np.r_[by_turn.ravel(), by_zeros]


def _log_densities(amounts: np.ndarray, variances: np.ndarray) -> tuple[Any, Any, Any]:
    """Of a blurred zero, and of a blurred exponential; and what the blur adds to its slope."""
    blurs = np.sqrt(variances)
    edges = amounts / blurs - blurs
    inside = np.zeros_like(edges)
    inside[edges < 6] = log_ndtr(edges[edges < 6])  # most points are far from each facet
    slopes = np.exp(-0.5 * edges**2 - _LOG_ROOT_TWO_PI - inside) / blurs
    at_zero = -0.5 * amounts**2 / variances - np.log(blurs) - _LOG_ROOT_TWO_PI
    return at_zero, variances / 2 - amounts + inside, slopes
