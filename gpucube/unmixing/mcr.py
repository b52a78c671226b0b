"""Multivariate curve resolution by alternating least squares (Tauler, 1995)."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpucube.cube import Cube
from gpucube.decomposition.rank import rank_from
from gpucube.engine.bands import widened
from gpucube.engine.estimator import Transformer
from gpucube.engine.joined import with_axis
from gpucube.engine.multiset import pooled_moments
from gpucube.engine.opening import for_each, is_multiset
from gpucube.engine.parameters import (
    check_choice,
    check_count,
    check_enough,
    check_real,
    random_state_of,
)
from gpucube.engine.results import Result, check_destinations, deliver
from gpucube.engine.saving import storable
from gpucube.engine.spectra import Spectra
from gpucube.errors import InputError
from gpucube.unmixing import givens, starts
from gpucube.unmixing.als import Alternation, Outcome
from gpucube.unmixing.concentrations import Member, steps_for
from gpucube.unmixing.constraints import Constraints, Rules
from gpucube.unmixing.rows import Knowns
from gpucube.unmixing.surplus import dead_components


@storable
class MCRALS(Transformer):
    """Resolves a cube, or a list of cubes, into concentrations and pure spectra.

    In `transform`, a pixel's result depends on that pixel alone: non-negativity, closure and
    `pixel_function` apply.

    Parameters
    ----------
    n_components : int, optional
        By default as many as the other parameters imply, or else `estimate_rank`'s.
    init : "vca", "simplisma" or (n_components, bands) array, default "vca"
        Bands in which given spectra are NaN are left out.
    initial_concentrations : (..., n_components) array, or a list with one for each cube, optional
        Start from the spectra that fit these best. Pixels with NaN take no part in that.
    concentrations, spectra : Constraints, optional
        By default both are non-negative, except for the spectra of signed data.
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
        with self._open_all(X) as cubes:
            self._fit(cubes, is_multiset(X))
        return self

    def fit_transform(
        self, X: Any, y: Any = None, *, out: Any = None, overwrite: bool = False
    ) -> Any:
        """Fit, and return the concentrations, which obey all the constraints."""
        with self._open_all(X) as cubes:
            outs = for_each(out, "out", len(cubes), is_multiset(X))
            check_destinations([pixels.cube for pixels in cubes], outs, overwrite)
            members, (best, _, _) = self._fit(cubes, is_multiset(X))
            steps = steps_for(members, best.spectra, best.held)
            maps = [self._deliver(*job, overwrite) for job in zip(cubes, steps, outs, strict=True)]
        return maps if is_multiset(X) else maps[0]

    def _transform(self, pixels: Spectra, out: Any, overwrite: bool) -> Any:
        self._check_fitted_on(pixels.cube)
        good, rules = self.good_bands_, self._rules
        member = Member(pixels, good, self._unit, rules, Knowns(rules, None))
        return self._deliver(pixels, member.solving(self.components_[:, good]), out, overwrite)

    def _deliver(self, pixels: Spectra, step: Any, out: Any, overwrite: bool) -> Any:
        names = [f"component {k + 1}" for k in range(self.n_components_)]
        return deliver(pixels, step, Result(names, out), overwrite=overwrite)[0]

    def _fit(self, cubes: list[Spectra], as_list: bool) -> tuple[list[Member], Outcome]:
        self._check_parameters()
        on_amounts, on_spectra = self.concentrations or Constraints(), self.spectra or Constraints()

        def listed(given: Any, name: str) -> list[Any]:
            return givens.aligned(cubes, for_each(given, name, len(cubes), as_list), name)

        initial = listed(self.initial_concentrations, "initial_concentrations")
        known = listed(on_amounts.known, "concentrations.known")
        axis = with_axis([pixels.cube for pixels in cubes])
        start = None if isinstance(self.init, str) else givens.spectra(self.init, axis)
        good = givens.shared_bands(cubes, start)
        on_spectra = givens.with_signs(on_spectra, cubes, good)
        by_row = Cube(k) if hasattr(k := on_spectra.known, "dims") else k
        count = givens.count(self.n_components, [start, by_row], [self.presence, *initial, *known])
        for pixels in cubes:
            pixels.keep()
        start = self._found_spectra(cubes, good, count) if start is None else start[:, good]
        count = int(count or 0) if start is None else len(start)

        rules = Rules.of(on_amounts, "concentrations", count)
        members = givens.members(cubes, good, rules, known, self.presence)
        als = Alternation(members, rules, *givens.for_spectra(on_spectra, count, good, axis))
        is_found = start is not None and isinstance(self.init, str)
        if start is None:
            start = als.spectra_from(givens.concentrations(cubes, initial, count))
        elif (
            is_found and self.init != "vca" and starts.is_anything_known(members, als.known_spectra)
        ):
            start = starts.refined(start, members, (rules.non_negative, on_spectra.non_negative))
        if is_found or self.max_iter > 1:  # one step from a given start takes it as it is
            start = starts.aligned(start, members, rules, als.known_spectra, reorder=is_found)
        outcome = als.run(start, self.max_iter, self.tol, bool(self.accelerate))

        is_given, n_valid = ~np.isnan(als.known_spectra).any(axis=1), outcome.best.sums.n_pixels
        if n_valid < np.sum(~is_given) and self.max_iter > 1:
            raise InputError(
                f"n_components={count} is more than the n_samples={n_valid} valid pixels can "
                "resolve: ask for fewer."
            )
        self._record(cubes[0], good, axis)
        self._rules, self._unit = replace(rules, function=None), members[0].unit
        self._summarise(outcome, sum(pixels.count for pixels in cubes), is_given)
        return members, outcome

    def _found_spectra(self, cubes: list[Spectra], good: np.ndarray, count: int | None) -> Any:
        if self.initial_concentrations is not None:
            if not count:
                raise InputError("initial_concentrations must have the shape (..., components).")
            return None
        moments, random = pooled_moments(cubes, good), random_state_of(self.random_state)
        check_enough("n_components", count or 1, moments)
        if self.init == "simplisma":
            return starts.purest_bands(moments, count or rank_from(moments, *cubes))
        # On one cube VCA estimates the rank itself, once it has set any spikes aside.
        count = count or (rank_from(moments, *cubes) if len(cubes) > 1 else None)
        return starts.purest_pixels(cubes, good, count, random)

    def _summarise(self, outcome: Outcome, n_pixels: int, is_given: np.ndarray) -> None:
        best, history, self.stop_reason_ = outcome
        self.components_ = widened(best.spectra, self.good_bands_, np.nan)
        self.n_components_ = self._n_features_out = len(best.spectra)
        self.lack_of_fit_ = 100 * best.misfit()
        self.explained_variance_ = 100 * (1 - best.misfit() ** 2)
        self.cube_lack_of_fit_ = 100 * np.array([best.misfit(part) for part in best.parts])
        self.history_, self.n_iter_ = 100 * np.array(history), len(history)
        self.dead_components_ = dead_components(best, is_given)
        self.n_excluded_ = n_pixels - best.sums.n_pixels
        if self.stop_reason_ == "max_iter" and self.max_iter > 1:
            message = f"MCR-ALS had not converged after {self.max_iter} iterations: raise max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=5)

    def _check_parameters(self) -> None:
        check_count("n_components", self.n_components, or_none=True)
        if isinstance(self.init, str):
            check_choice("init", self.init, ("vca", "simplisma"))
        elif self.initial_concentrations is not None:
            raise InputError("init and initial_concentrations are two starts: give only one.")
        for name in ("concentrations", "spectra"):
            if not isinstance(getattr(self, name), Constraints | None):
                raise InputError(f"{name} must be None or a gpucube.Constraints.")
        check_count("max_iter", self.max_iter)
        check_real("tol", self.tol)
        check_choice("accelerate", self.accelerate, (False, True))
