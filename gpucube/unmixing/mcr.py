"""Multivariate curve resolution by alternating least squares (Tauler, 1995)."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from gpucube.cube import Cube
from gpucube.decomposition.linear import rebuilt_spectra
from gpucube.decomposition.rank import rank_from
from gpucube.engine.bands import widened
from gpucube.engine.estimator import Transformer, for_each_cube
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
from gpucube.engine.steps import Mapping, Residual, WithResidual
from gpucube.errors import InputError
from gpucube.unmixing import givens, starts
from gpucube.unmixing.als import Alternation, Outcome
from gpucube.unmixing.ambiguity import Ambiguity
from gpucube.unmixing.concentrations import Member, steps_for
from gpucube.unmixing.constraints import Constraints, Rules
from gpucube.unmixing.endmembers import Endmembers
from gpucube.unmixing.feasible import feasible_range
from gpucube.unmixing.rows import Knowns
from gpucube.unmixing.surplus import dead_components
from gpucube.unmixing.vca import VCA

_TOL = 5e-4
_MANY_PIXELS = 500  # with fewer, ALS has little noise to drift towards, and the start less to go by


@storable
class MCRALS(Transformer):
    """Resolves a cube, or a list of cubes, into concentrations and pure spectra.

    In `transform`, a pixel's result depends on that pixel alone: non-negativity, closure and
    `pixel_function` apply.

    Parameters
    ----------
    n_components : int, optional
        By default as many as the other parameters imply, or else `estimate_rank`'s.
    init : "auto", "vca", "simplisma" or (n_components, bands) array, default "auto"
        "auto" starts from `Endmembers`, and weights the bands as that does.
        Bands in which given spectra are NaN are left out.
    initial_concentrations : (..., n_components) array, or a list with one for each cube, optional
        Start from the spectra that fit these best. Pixels with NaN take no part in that.
    concentrations, spectra : Constraints, optional
        By default both are non-negative, except for the spectra of signed data.
    presence : (cubes, n_components) array of booleans, optional
        Which component is in which cube.
    max_iter : int, default 200
    tol : float, optional
        Go on until the lack of fit falls by less than this share of itself in each iteration, on
        average over ten. By default it is 5e-4, and a fit from the start "auto" to 500 pixels or
        more stops as soon as noise explains what is left: a closer fit would be less true.
    accelerate : bool, default True
        Extrapolate the spectra while that lowers the error. Never with a user's function.
    random_state : int, RandomState or None
        For the starts "auto" and "vca".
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
        The lack of fit after each iteration, with the bands divided by `noise_`.
    noise_ : (bands,) array
        Each band's relative noise, by which it is weighted. It is 1 where the noise is even.
    stop_reason_ : "noise", "tol", "exact fit", "spectra unchanged", "error rose" or "max_iter"
    dead_components_ : array of int
        Those that carry nothing, or add no more to the others than noise would.
    n_iter_, n_excluded_ : int
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        init: Any = "auto",
        initial_concentrations: Any = None,
        concentrations: Constraints | None = None,
        spectra: Constraints | None = None,
        presence: Any = None,
        max_iter: int = 200,
        tol: float | None = None,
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

    @for_each_cube
    def residual(self, X: Any, *, out: Any = None, overwrite: bool = False) -> Any:
        """Each pixel's distance from its mixture, as `transform` finds that: the Euclidean norm."""
        return self._mapped(X, self._residual, Result("residual", out), overwrite)

    @for_each_cube
    def inverse_transform(self, X: Any, *, out: Any = None, overwrite: bool = False) -> Any:
        """Turn (..., n_components_) concentrations back into spectra, with NaN in bad bands."""
        check_is_fitted(self, "good_bands_")
        origin = np.where(self.good_bands_, 0.0, np.nan)
        return rebuilt_spectra(self, X, np.nan_to_num(self.components_), origin, out, overwrite)

    def ambiguity(self, X: Any) -> Ambiguity:
        """How far each component can turn without harm to the fit or the constraints.

        Pass what the model was fitted to. The result has `shares`, `spectra` and `angles`.
        """
        with self._open_all(X) as cubes:
            for pixels in cubes:
                self._check_fitted_on(pixels.cube)
            return feasible_range(self, cubes, is_multiset(X))

    def _transform(self, pixels: Spectra, out: Any, overwrite: bool) -> Any:
        self._check_fitted_on(pixels.cube)
        return self._deliver(pixels, self._solving(pixels), out, overwrite)

    def _solving(self, pixels: Spectra) -> Mapping:
        good, rules = self.good_bands_, self._rules
        noise = self.noise_[good] if hasattr(self, "noise_") else 1.0  # older files have none
        member = Member(pixels, good, self._unit, rules, Knowns(rules, None), noise)
        return member.solving(self.components_[:, good])

    def _residual(self, pixels: Spectra) -> Mapping:
        decoding, spectra = pixels.decoding(self.good_bands_), np.nan_to_num(self.components_)
        return Residual(WithResidual.of(self._solving(pixels), decoding, spectra))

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
        start, noise = self._found(cubes, good, count) if start is None else (start[:, good], 1.0)
        count = int(count or 0) if start is None else len(start)

        rules = Rules.of(on_amounts, "concentrations", count)
        members = givens.members(cubes, good, rules, known, self.presence, noise)
        als = Alternation(members, rules, *givens.for_spectra(on_spectra, count, good, axis))
        is_found = start is not None and isinstance(self.init, str)
        least, enough = self._misfits(members, start, on_spectra) if is_found else (np.inf, 0)
        if start is None:
            start = als.spectra_from(givens.concentrations(cubes, initial, count))
        elif (
            is_found
            and self.init == "simplisma"
            and starts.is_anything_known(members, als.known_spectra)
        ):
            start = starts.refined(start, members, (rules.non_negative, on_spectra.non_negative))
        if is_found or self.max_iter > 1:  # one step from a given start takes it as it is
            start = starts.aligned(start, members, rules, als.known_spectra, reorder=is_found)
        outcome = als.run(
            start,
            self.max_iter,
            _TOL if self.tol is None else self.tol,
            bool(self.accelerate),
            enough,
        )

        is_given, n_valid = ~np.isnan(als.known_spectra).any(axis=1), outcome.best.sums.n_pixels
        if n_valid < np.sum(~is_given) and self.max_iter > 1:
            raise InputError(
                f"n_components={count} is more than the n_samples={n_valid} valid pixels can "
                "resolve: ask for fewer."
            )
        self._record(cubes[0], good, axis)
        self._rules, self._unit = replace(rules, function=None), members[0].unit
        self.noise_ = widened(members[0].noise, good, np.nan)
        self.dead_components_ = dead_components(outcome.best, is_given, 1 / members[0].noise, least)
        self._summarise(
            outcome._replace(best=als.unweighted(outcome.best)),
            sum(pixels.count for pixels in cubes),
        )
        return members, outcome

    def _found(self, cubes: list[Spectra], good: np.ndarray, count: int | None) -> tuple[Any, Any]:
        """Starting spectra, and the bands' relative noise."""
        if self.initial_concentrations is not None:
            if not count:
                raise InputError("initial_concentrations must have the shape (..., components).")
            return None, 1.0
        moments, random = pooled_moments(cubes, good), random_state_of(self.random_state)
        check_enough("n_components", count or 1, moments)
        if not count and (known := self.spectra and self.spectra.known) is not None:
            count = starts.count_with(known, rank_from(moments, *cubes), moments)
        if self.init == "simplisma":
            return starts.purest_bands(moments, count or rank_from(moments, *cubes)), 1.0
        # On one cube the start estimates the rank itself, once it has set any spikes aside.
        count = count or (rank_from(moments, *cubes) if len(cubes) > 1 else None)
        kind = VCA if self.init == "vca" else Endmembers
        model, bands = starts.purest_pixels(kind, cubes, good, count, random)
        return model.endmembers_[:, bands], 1.0 if kind is VCA else model.noise_[bands]

    def _misfits(
        self, members: list[Member], start: np.ndarray, on_spectra: Constraints
    ) -> tuple[float, float]:
        """The least possible misfit and the one to stop at, unless the fit is to converge."""
        n_pixels = sum(member.pixels.shared["moments"].count for member in members)
        if self.init != "auto" or self.tol is not None or n_pixels < _MANY_PIXELS:
            return np.inf, 0
        least, most = starts.least_misfit(members, len(start))
        return least, min(most, starts.explained_misfit(members, start, on_spectra.non_negative))

    def _summarise(self, outcome: Outcome, n_pixels: int) -> None:
        best, history, self.stop_reason_ = outcome
        self.components_ = widened(best.spectra, self.good_bands_, np.nan)
        self.n_components_ = self._n_features_out = len(best.spectra)
        self.lack_of_fit_ = 100 * best.misfit()
        self.explained_variance_ = 100 * (1 - best.misfit() ** 2)
        self.cube_lack_of_fit_ = 100 * np.array([best.misfit(part) for part in best.parts])
        self.history_, self.n_iter_ = 100 * np.array(history), len(history)
        self.n_excluded_ = n_pixels - best.sums.n_pixels
        if self.stop_reason_ == "max_iter" and self.max_iter > 1:
            message = f"MCR-ALS had not converged after {self.max_iter} iterations: raise max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=5)

    def _check_parameters(self) -> None:
        check_count("n_components", self.n_components, or_none=True)
        if isinstance(self.init, str):
            check_choice("init", self.init, ("auto", "vca", "simplisma"))
        elif self.initial_concentrations is not None:
            raise InputError("init and initial_concentrations are two starts: give only one.")
        for name in ("concentrations", "spectra"):
            if not isinstance(getattr(self, name), Constraints | None):
                raise InputError(f"{name} must be None or a gpucube.Constraints.")
        check_count("max_iter", self.max_iter)
        check_real("tol", self.tol, or_none=True)
        check_choice("accelerate", self.accelerate, (False, True))
