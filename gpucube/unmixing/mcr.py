"""Multivariate curve resolution by alternating least squares (Tauler, 1995)."""

import warnings
from collections.abc import Mapping
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpucube.backends.host.least_squares import MAX_UNKNOWNS
from gpucube.decomposition.rank import rank_from
from gpucube.engine.bands import choose_bands, widened
from gpucube.engine.estimator import (
    Transformer,
    check_choice,
    check_enough,
    is_count,
    numbers,
    random_state_of,
)
from gpucube.engine.multiset import is_multiset, open_all, pooled_moments
from gpucube.engine.pixels import Spectra
from gpucube.engine.results import Result, check_destinations, deliver
from gpucube.engine.summation import frame_of
from gpucube.errors import InputError
from gpucube.unmixing import starts
from gpucube.unmixing.als import Alternation, Outcome
from gpucube.unmixing.concentrations import Held, Member
from gpucube.unmixing.constraints import Constraints, Rules, known_values
from gpucube.unmixing.rows import Knowns
from gpucube.unmixing.surplus import dead_components


class MCRALS(Transformer):
    """Resolves a cube, or a list of cubes, into concentrations and pure spectra.

    Parameters
    ----------
    n_components : int, optional
        By default as many as the other parameters imply, or else `estimate_rank`'s.
    init : "vca", "simplisma" or (n_components, bands) array, default "vca"
        Bands in which given spectra are NaN are left out.
    initial_concentrations : (..., n_components) array, or a list with one for each cube, optional
        Start from the spectra that fit these best. Pixels with NaN take no part in that.
    concentrations, spectra : Constraints, optional
        By default both are non-negative.
    presence : (cubes, n_components) array of booleans, optional
        Which component is in which cube.
    max_iter : int, default 200
    tol : float, default 5e-4
        Stop once the lack of fit falls by less than this share of itself in each iteration, on
        average over ten. A closer fit need not give truer spectra.
    accelerate : bool, default True
        Extrapolate the spectra while that lowers the error. Never with a user's function.
    random_state : int, RandomState or None
        For VCA.
    backend, memory_limit, n_jobs
        Where and within what to compute, as in every estimator.

    Attributes
    ----------
    components_ : (n_components_, bands) array
        The spectra of the best iterate, with NaN in bad bands.
    lack_of_fit_, explained_variance_ : float
        In percent: the residual's norm over the data's, and the share of the data's sum of squares
        that is explained. `cube_lack_of_fit_` has the first for each cube.
    history_ : (n_iter_,) array
        The lack of fit after each iteration.
    stop_reason_ : "tol", "exact fit", "spectra unchanged", "error rose" or "max_iter"
    dead_components_ : array of int
        Those that carry nothing, or add no more to the others than noise would.
    n_iter_, n_excluded_ : int
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        init: Any = "vca",
        initial_concentrations: Any = None,
        concentrations: Constraints | None = None,
        spectra: Constraints | None = None,
        presence: Any = None,
        max_iter: int = 200,
        tol: float = 5e-4,
        accelerate: bool = True,
        random_state: Any = None,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.init = init
        self.initial_concentrations = initial_concentrations
        self.concentrations = concentrations
        self.spectra = spectra
        self.presence = presence
        self.max_iter = max_iter
        self.tol = tol
        self.accelerate = accelerate
        self.random_state = random_state
        self.backend = backend
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to a Cube, a path or a (..., bands) array, or to a list of them."""
        with open_all(X, self.backend, self.memory_limit, self.n_jobs) as cubes:
            self._fit(cubes, is_multiset(X))
        return self

    def fit_transform(
        self, X: Any, y: Any = None, *, out: Any = None, overwrite: bool = False
    ) -> Any:
        """Fit, and return the concentrations, which obey all the constraints."""
        with open_all(X, self.backend, self.memory_limit, self.n_jobs) as cubes:
            outs = _for_each(out, "out", len(cubes), is_multiset(X))
            check_destinations(cubes, outs, overwrite)
            members, (best, _, _) = self._fit(cubes, is_multiset(X))
            steps = (
                [*map(Held, best.held)] if best.held else [m.solving(best.spectra) for m in members]
            )
            return self._deliver(cubes, steps, outs, overwrite, is_multiset(X))

    def transform(self, X: Any, *, out: Any = None, overwrite: bool = False) -> Any:
        """Each pixel's (..., n_components_) concentrations, and NaN for no-data.

        A pixel's result depends on that pixel alone: non-negativity, closure and `pixel_function`
        apply. A list of cubes gives a list, and takes one as `out`.

        Parameters
        ----------
        X : Cube, path or (..., bands) array, or a list of them
        out : array or path, optional
            An array to fill, or an ENVI or `.npy` file to stream to, which comes back as a Cube.
        overwrite : bool, default False
            Whether `out` may replace an existing file.
        """
        with open_all(X, self.backend, self.memory_limit, self.n_jobs) as cubes:
            outs = _for_each(out, "out", len(cubes), is_multiset(X))
            for pixels in cubes:
                self._check_fitted_on(pixels.cube)
            check_destinations(cubes, outs, overwrite)
            good, rules = self.good_bands_, self._rules
            members = [Member(p, good, self._unit, rules, Knowns(rules, None)) for p in cubes]
            steps = [member.solving(self.components_[:, good]) for member in members]
            return self._deliver(cubes, steps, outs, overwrite, is_multiset(X))

    def _deliver(self, cubes: Any, steps: Any, outs: Any, overwrite: bool, as_list: bool) -> Any:
        names = [f"component {k + 1}" for k in range(self.n_components_)]
        maps = [
            deliver(pixels, step, Result(names, out), overwrite=overwrite)[0]
            for pixels, step, out in zip(cubes, steps, outs, strict=True)
        ]
        return maps if as_list else maps[0]

    def _fit(self, cubes: list[Spectra], as_list: bool) -> tuple[list[Member], Outcome]:
        self._check_parameters()
        on_amounts, on_spectra = self.concentrations or Constraints(), self.spectra or Constraints()
        initial = _for_each(
            self.initial_concentrations, "initial_concentrations", len(cubes), as_list
        )
        known_amounts = _for_each(on_amounts.known, "concentrations.known", len(cubes), as_list)
        start = None if isinstance(self.init, str) else self._given_spectra(cubes[0])
        good = _shared_bands(cubes, start)
        for pixels in cubes:
            pixels.keep()
        count = self._stated_count(start, on_spectra.known, [*initial, *known_amounts])
        if start is not None:
            start = start[:, good]
        elif self.initial_concentrations is None:
            start = self._found_spectra(cubes, good, count)
        count = len(start) if count is None and start is not None else int(count or 0)

        rules = Rules.of(on_amounts, "concentrations", count)
        known = known_values(on_spectra.known, "spectra.known", (count, len(good)), 0)
        spectral = Rules.of(on_spectra, "spectra", count)
        knowns = Knowns(spectral, None if known is None else known[:, good].T)
        unit = max(float(frame_of(pixels, good)[1].max()) for pixels in cubes)
        members = [
            Member(pixels, good, unit, rules, _knowns(pixels, rules, given, absent))
            for pixels, given, absent in zip(
                cubes, known_amounts, self._absent(cubes, count), strict=True
            )
        ]
        als, known_bands = (
            Alternation(members, rules, spectral, knowns),
            knowns.at(np.arange(good.sum())),
        )
        if start is None:
            start = als.spectra_from(
                [_initial(*pair, count) for pair in zip(cubes, initial, strict=True)]
            )
        elif isinstance(self.init, str):
            start = starts.aligned(start, members, rules, known_bands)
        outcome = als.run(start, self.max_iter, self.tol, bool(self.accelerate))
        is_given = ~np.isnan(known_bands).any(axis=0)
        if outcome.best.sums.n_pixels < np.sum(~is_given) and self.max_iter > 1:
            raise InputError(
                f"n_components={count} is more than the n_samples={outcome.best.sums.n_pixels} "
                "valid pixels can resolve: ask for fewer."
            )
        self._record(max(cubes, key=lambda pixels: pixels.cube.wavelengths is not None), good)
        self._rules, self._unit = rules, unit
        self._summarise(outcome, sum(pixels.count for pixels in cubes), is_given)
        return members, outcome

    def _summarise(self, outcome: Outcome, n_pixels: int, is_given: np.ndarray) -> None:
        best, history, self.stop_reason_ = outcome
        self.components_ = widened(best.spectra, self.good_bands_, np.nan)
        self.n_components_ = self._n_features_out = len(best.spectra)
        self.lack_of_fit_, self.explained_variance_ = (
            100 * best.misfit(),
            100 * (1 - best.misfit() ** 2),
        )
        self.cube_lack_of_fit_ = 100 * np.array([best.misfit(part) for part in best.parts])
        self.history_, self.n_iter_ = 100 * np.array(history), len(history)
        self.dead_components_ = dead_components(best, is_given)
        self.n_excluded_ = n_pixels - best.sums.n_pixels
        if self.stop_reason_ == "max_iter" and self.max_iter > 1:
            message = f"MCR-ALS had not converged after {self.max_iter} iterations: raise max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=5)

    def _given_spectra(self, pixels: Spectra) -> np.ndarray:
        spectra = numbers(self.init, "init")
        if spectra.ndim != 2 or spectra.shape[1] != pixels.width or not len(spectra):
            raise InputError(
                f"init must have a spectrum of {pixels.width} bands in each row, not the shape "
                f"{spectra.shape}: concentrations go in initial_concentrations."
            )
        return spectra

    def _stated_count(self, start: Any, known_spectra: Any, maps: list[Any]) -> int | None:
        tables = [(start, 0), (known_spectra, 0), (self.presence, -1), *((m, -1) for m in maps)]
        shapes = [
            (np.shape(table), axis) for table, axis in tables if not isinstance(table, Mapping)
        ]
        counts = [shape[axis] for shape, axis in shapes if len(shape) > 1]
        count = self.n_components or next(iter(counts), None)
        if start is not None and len(start) != count:
            raise InputError(
                f"init has {len(start)} spectra, and n_components={count}: match them."
            )
        if (count or 0) > MAX_UNKNOWNS:
            raise InputError(f"n_components must be at most {MAX_UNKNOWNS}, not {count}.")
        if not count and self.initial_concentrations is not None:
            raise InputError("initial_concentrations must have the shape (..., components).")
        return count

    def _found_spectra(self, cubes: list[Spectra], good: np.ndarray, count: int | None) -> Any:
        moments, random = pooled_moments(cubes, good), random_state_of(self.random_state)
        check_enough("n_components", count or 1, moments)
        if self.init == "simplisma":
            return starts.purest_bands(moments, count or rank_from(moments))
        # On one cube VCA estimates the rank itself, once it has set any spikes aside.
        count = count or (rank_from(moments) if len(cubes) > 1 else None)
        return starts.purest_pixels(cubes, good, count, random)

    def _absent(self, cubes: list[Spectra], count: int) -> np.ndarray:
        if self.presence is None:
            return np.zeros((len(cubes), count), bool)
        presence = numbers(self.presence, "presence", (len(cubes), count))
        if not np.isin(presence, (0, 1)).all():
            raise InputError("presence must hold only True and False, or 1 and 0.")
        return presence == 0

    def _check_parameters(self) -> None:
        if not (self.n_components is None or is_count(self.n_components)):
            raise InputError(f"n_components must be None or a count, not {self.n_components!r}.")
        if isinstance(self.init, str):
            check_choice("init", self.init, ("vca", "simplisma"))
        elif self.initial_concentrations is not None:
            raise InputError("init and initial_concentrations are two starts: give only one.")
        for name in ("concentrations", "spectra"):
            if not isinstance(getattr(self, name), Constraints | None):
                raise InputError(f"{name} must be None or a gpucube.Constraints.")
        if not is_count(self.max_iter):
            raise InputError(f"max_iter must be a count, not {self.max_iter!r}.")
        if not (isinstance(self.tol, Real) and 0 <= self.tol < np.inf):
            raise InputError(f"tol must be a number from 0 up, not {self.tol!r}.")
        check_choice("accelerate", self.accelerate, (False, True))


def _for_each(given: Any, name: str, n_cubes: int, as_list: bool) -> list[Any]:
    if given is None or not as_list:
        return [given] * n_cubes
    if not isinstance(given, list | tuple) or len(given) != n_cubes:
        raise InputError(f"{name} must be a list with an entry for each of the {n_cubes} cubes.")
    return list(given)


def _shared_bands(cubes: list[Spectra], start: np.ndarray | None) -> np.ndarray:
    good = np.all([pixels.cube.good_bands for pixels in cubes], axis=0)
    if start is not None and not (good := good & ~np.isnan(start).any(axis=0)).any():
        raise InputError("Every good band is NaN in some spectrum of init: remove the empty ones.")
    for pixels in cubes:
        good = choose_bands(pixels, good)
    return good


def _knowns(pixels: Spectra, rules: Rules, given: Any, absent: np.ndarray) -> Knowns:
    order = pixels.cube.order
    if rules.unimodal.any() and sum(size > 1 for size in order.shape) > 1:
        raise InputError(
            "concentrations.unimodal needs pixels along one axis, such as time: pass a table, "
            "or a list with one for each run."
        )
    known = known_values(given, "concentrations.known", (*order.shape, len(absent)), -1)
    return Knowns(rules, None if known is None else order.flat(known), absent)


def _initial(pixels: Spectra, given: Any, count: int) -> np.ndarray:
    order = pixels.cube.order
    if given is None:
        return np.full((pixels.count, count), np.nan)
    return order.flat(numbers(given, "initial_concentrations", (*order.shape, count)))
