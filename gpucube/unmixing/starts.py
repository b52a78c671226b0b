"""Starting spectra for MCR-ALS, as (components, good bands)."""

from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from gpucube.engine.bands import spread_pixels, widened
from gpucube.engine.moments import Moments
from gpucube.engine.multiset import pooled_moments
from gpucube.engine.spectra import Spectra
from gpucube.unmixing.als import Alternation
from gpucube.unmixing.concentrations import Member
from gpucube.unmixing.constraints import Constraints, Rules
from gpucube.unmixing.nnls import unmixing
from gpucube.unmixing.rows import Knowns
from gpucube.unmixing.vca import VCA

_POOL, _LEAST_SHARE = 8192, 256  # pixels that stand for a multiset, and for each of its cubes
_REFINING_ITERATIONS = 20
_LEAST_ROOM = 8  # times the first eigenvalue that is left out
_INSIDE = 0.98  # of a spectrum's length, which lies in the data's subspace if they hold it
_NOISE_OFFSET = 0.05  # of the largest mean: it keeps SIMPLISMA off bands that hold only noise


def purest_pixels(
    kind: Any, cubes: list[Spectra], good: np.ndarray, count: int | None, random: Any
) -> tuple[Any, np.ndarray]:
    """Fit `VCA` or `Endmembers`, and say which of the model's bands are the good ones.

    A multiset pools some pixels of each cube with that cube's own purest ones.
    """
    if len(cubes) == 1:
        return kind(count, random_state=random).fit(cubes[0]), good
    pool, share = [], max(_POOL // len(cubes), _LEAST_SHARE)
    for pixels in cubes:
        pool.append(pixels.on_host(spread_pixels(pixels, share))[:, good])
        if pixels.count > share:
            wanted = min(count or 1, pixels.shared["moments"].count)
            pool.append(VCA(wanted, random_state=random).fit(pixels).endmembers_[:, good])
    table = np.concatenate(pool).astype(np.result_type(*(pixels.real for pixels in cubes)))
    return kind(count, random_state=random, backend="numpy").fit(table), good[good]


def least_misfit(members: list[Member], count: int) -> tuple[float, float]:
    """That of the best subspace; and with what noise, or the materials' variation, adds to that."""
    moments = pooled_moments([member.pixels for member in members], members[0].good)
    moments = moments.divided(members[0].noise).about_origin()
    shares = moments.axes(min(count + 1, len(moments.mean)))[0] / (moments.variances.sum() or 1)
    left = max(1 - shares[:count].sum(), 0)
    return np.sqrt(left), np.sqrt(left + max(count, _LEAST_ROOM) * shares[count:].sum())


def count_with(known: Any, rank: int, moments: Moments) -> int:
    """Known spectra that the data lack are components too."""
    if not isinstance(known, dict) or not known:
        return rank
    axes = moments.about_origin().axes(rank)[1]
    rows = [
        np.asarray(own, float)
        for own in known.values()
        if np.shape(own) == moments.good_bands.shape
    ]
    rows = [own[moments.good_bands] for own in rows]
    n_absent = sum(np.linalg.norm(axes @ own) < _INSIDE * np.linalg.norm(own) for own in rows)
    return max(rank + int(n_absent), len(known))


def explained_misfit(members: list[Member], spectra: np.ndarray, signs: Any) -> float:
    """The misfit that noise and the materials' variation explain: that of the best estimate of the
    spectra, with some room, since constraints keep the concentrations from following the noise."""
    misfit = _plain(members, (True, signs), len(spectra)).run(spectra, 1, 0, False).best.misfit()
    return misfit * np.sqrt(1 + len(spectra) / max(spectra.shape[1] - len(spectra), 1))


def purest_bands(moments: Moments, count: int) -> np.ndarray:
    """SIMPLISMA (Windig and Guilment, 1991): the purest bands' values stand for concentrations."""
    means, spreads = np.abs(moments.mean), np.sqrt(moments.variances)
    offset = _NOISE_OFFSET * (means.max() or spreads.max() or 1)
    purities, lengths = spreads / (means + offset), np.hypot(means, spreads + offset)
    products = moments.about_origin().divided(lengths).matrix() / moments.count
    left, directions = products.diagonal().copy(), np.empty((0, len(means)))
    chosen: list[int] = []
    for _ in range(count):  # a band's weight is the part of it that those before do not explain
        scores = purities * left
        scores[chosen] = -np.inf
        chosen.append(int(scores.argmax()))
        direction = products[chosen[-1]] - directions[:, chosen[-1]] @ directions
        direction *= left[chosen[-1]] ** -0.5 if left[chosen[-1]] > moments.eps else 0
        left, directions = left - direction**2, np.vstack([directions, direction])
    return (
        np.linalg.lstsq(products[np.ix_(chosen, chosen)], products[chosen], rcond=None)[0] * lengths
    )


def aligned(
    spectra: np.ndarray, members: list[Member], rules: Rules, known: np.ndarray, reorder: bool
) -> np.ndarray:
    """Scale spectra to suit closure and what is known, since ALS would crawl there.

    What is known names components by number, so spectra that were found must also be ordered.
    """
    if not (rules.closed.any() or is_anything_known(members, known)):
        return spectra
    costs, sizes = _mismatch(spectra.T, known.T)
    amounts, known_amounts = _sample(spectra, members)
    more_costs, more_sizes = _mismatch(amounts, known_amounts)
    order = each = np.arange(len(spectra))
    if reorder:
        order = linear_sum_assignment((costs + more_costs - 1e-9 * np.eye(len(each))).T)[1]
    factors = np.ones(len(each))
    if rules.closed.any():
        closed = amounts[:, order][:, rules.closed]
        shares = np.linalg.lstsq(closed, np.full(len(closed), rules.total), rcond=None)[0]
        usual = rules.total / (closed.sum(axis=1).mean() or 1) if len(closed) else rules.total
        factors[rules.closed] = 1 / (shares if (shares > 0).all() else usual)
    for wanted in (1 / more_sizes[order, each], sizes[order, each]):
        factors = np.where(wanted > 0, wanted, factors)
    return spectra[order] * factors[:, None]


def is_anything_known(members: list[Member], known_spectra: np.ndarray) -> bool:
    of_amounts = any(m.knowns.groups or not m.knowns.present.all() for m in members)
    return of_amounts or not np.isnan(known_spectra).all()


def refined(spectra: np.ndarray, members: list[Member], signs: tuple[Any, Any]) -> np.ndarray:
    """A short fit under non-negativity alone, for a start that is too mixed to be put in order."""
    als = _plain(members, signs, len(spectra))
    return als.run(spectra, _REFINING_ITERATIONS, 0, accelerate=True).best.spectra


def _plain(members: list[Member], signs: tuple[Any, Any], count: int) -> Alternation:
    rules, spectral = (Rules.of(Constraints(flags), "", count) for flags in signs)
    plain = [Member(m.pixels, m.good, m.unit, rules, Knowns(rules, None), m.noise) for m in members]
    return Alternation(plain, rules, spectral, Knowns(spectral, None))


def _sample(spectra: np.ndarray, members: list[Member]) -> tuple[np.ndarray, np.ndarray]:
    """Some pixels' plain NNLS amounts, and what is known of them."""
    amounts, known = [], []
    for member in members:
        pixels, rows = member.pixels, [group.rows for group in member.knowns.groups]
        rows = [
            spread_pixels(pixels, _LEAST_SHARE),
            *(r[:: 1 + len(r) // _LEAST_SHARE] for r in rows),
        ]
        numbers = np.concatenate(rows)
        step = unmixing(pixels, widened(spectra, member.good, 0.0), member.good, False, False)
        amounts.append(pixels.subset(numbers).collect(step))
        known.append(member.knowns.at(numbers))
    valid = ~np.isnan(np.concatenate(amounts)[:, 0])
    return np.concatenate(amounts, dtype=np.float64)[valid], np.concatenate(known)[valid]


def _mismatch(profiles: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each found profile and each known one: a cost from 0 to 1, and the factor that fits."""
    is_known, values = ~np.isnan(known), np.nan_to_num(known)
    squares, products = (profiles**2).T @ is_known, profiles.T @ values
    with np.errstate(all="ignore"):
        misses = 1 - np.nan_to_num(products / np.sqrt(squares * (values**2).sum(axis=0)))
        shares = np.nan_to_num(squares / (profiles**2).sum(axis=0)[:, None])  # where 0 belongs
        sizes = np.where(products > 0, products / squares, np.nan)
    return np.where(values.any(axis=0), misses, shares), sizes
