"""Sets up the search for a fitted model's rotational ambiguity, on a sample of its pixels."""

from itertools import pairwise
from typing import Any

import numpy as np

from gpucube.engine.bands import spread_pixels, widened
from gpucube.engine.opening import for_each
from gpucube.engine.spectra import Spectra
from gpucube.unmixing import givens
from gpucube.unmixing.ambiguity import Ambiguity, Limits, ambiguity_of
from gpucube.unmixing.concentrations import Member
from gpucube.unmixing.constraints import Constraints, Rules
from gpucube.unmixing.nnls import amounts_of

_SAMPLE, _LEAST_SHARE = 2048, 64  # pixels: in all, and of each cube or each kind of known values
_DEVIATIONS = 3  # of a value's noise, by which it may miss a constraint


def feasible_range(model: Any, cubes: list[Spectra], as_list: bool) -> Ambiguity:
    good, count = model.good_bands_, model.n_components_
    on_amounts, name = model.concentrations or Constraints(), "concentrations.known"
    known = givens.aligned(cubes, for_each(on_amounts.known, name, len(cubes), as_list), name)
    noise = getattr(model, "noise_", np.ones(len(good)))[good]
    rules = Rules.of(on_amounts, "concentrations", count)
    members = givens.members(cubes, good, rules, known, model.presence, noise)
    on_spectra = givens.with_signs(model.spectra or Constraints(), cubes, good)
    spectral, known_spectra = givens.for_spectra(on_spectra, count, good, cubes[0].cube)

    spectra, share = model.components_[:, good], max(_SAMPLE // len(cubes), _LEAST_SHARE)
    parts = [_sample(member, spectra, share, rules.non_negative.all()) for member in members]
    pixels, amounts, is_known = (np.concatenate(own) for own in zip(*parts, strict=True))
    lengths = np.linalg.norm(spectra / noise, axis=1)
    shapes = spectra / noise / np.where(lengths, lengths, 1)[:, None]
    amounts, pixels = amounts * lengths / members[0].unit, pixels / noise / members[0].unit
    slack = _DEVIATIONS * np.sqrt(np.mean((pixels - amounts @ shapes) ** 2))
    to_whole = np.sqrt(len(pixels) / sum(cube.count for cube in cubes))
    ends = np.cumsum([0, *(len(part[0]) for part in parts)])
    runs, bands = [range(*pair) for pair in pairwise(ends)], np.arange(good.sum())
    held = ~np.isnan(known_spectra.at(bands).T)
    found = ambiguity_of(
        amounts.T,
        shapes,
        Limits.of(amounts.T, slack * _gains(shapes), rules, is_known.T, runs),
        Limits.of(
            shapes, slack * to_whole * _gains(amounts.T), spectral, held, [range(len(bands))]
        ),
        held.all(axis=1),
    )
    extremes = found.spectra * noise * lengths[:, None, None]
    return found._replace(spectra=widened(extremes, good, np.nan))


def _sample(
    member: Member, spectra: np.ndarray, share: int, non_negative: Any
) -> tuple[Any, Any, Any]:
    """Some valid pixels in their order, their concentrations, and which of those are known."""
    pixels, groups = member.pixels, member.knowns.groups
    rows = (group.rows[:: 1 + len(group.rows) // _LEAST_SHARE] for group in groups)
    numbers = np.unique(np.concatenate([spread_pixels(pixels, share), *rows]))
    values, known = pixels.on_host(numbers)[:, member.good], member.knowns.at(numbers)
    valid = np.isfinite(values).all(axis=1)
    values, known = values[valid], known[valid]
    weighted = spectra / member.noise, values / member.noise
    free = amounts_of(*weighted) if non_negative else weighted[1] @ np.linalg.pinv(weighted[0])
    return values, np.where(np.isnan(known), free, known), ~np.isnan(known)


def _gains(rows: np.ndarray) -> np.ndarray:
    """How much noise a least-squares fit with these rows passes on to each one's coefficient."""
    return np.linalg.norm(np.linalg.pinv(rows), axis=0)
