"""From a component's scores to concentrations, by a line through images of known content."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import scipy.stats

from gpucube.engine.parameters import numbers
from gpucube.errors import InputError
from gpucube.maps.reading import as_list, as_map


class Prediction(NamedTuple):
    """Concentrations, with their standard errors."""

    bulk: float
    bulk_error: float
    pixels: np.ndarray
    pixel_errors: np.ndarray


@dataclass(frozen=True)
class Calibration:
    """`mean score = intercept + slope * concentration`. The errors are standard errors."""

    component: int | None
    n_components: int | None  # of the maps
    concentrations: np.ndarray
    scores: np.ndarray  # each image's mean
    slope: float
    intercept: float
    slope_error: float
    intercept_error: float
    r_squared: float

    @property
    def residuals(self) -> np.ndarray:
        """Each calibration image's predicted concentration less its known one."""
        return (self.scores - self.intercept) / self.slope - self.concentrations

    @property
    def error(self) -> float:
        """The scatter about the line, as a concentration, on n - 2 degrees of freedom."""
        return float(np.sqrt(np.sum(self.residuals**2) / (len(self.scores) - 2)))

    def predict(self, image: Any, *, noise: float = 0.0) -> Prediction:
        """The concentration of a whole map and of each pixel.

        The errors are those of the line and of an image's scatter about it. `noise`, the standard
        deviation of one pixel's score, adds to those of the pixels.
        """
        pixels = (_scores(image, self.component, self.n_components) - self.intercept) / self.slope
        bulk, known = float(np.nanmean(pixels)), self.concentrations

        def error_at(concentration: Any) -> Any:
            leverage = (1 + (concentration - known.mean()) ** 2 / known.var()) / len(known)
            return self.error * np.sqrt(1 + leverage)

        pixel_errors = np.hypot(error_at(pixels), noise / self.slope)
        return Prediction(bulk, float(error_at(bulk)), pixels, pixel_errors)


def calibrate(maps: Any, concentrations: Any, component: int | None) -> Calibration:
    """Regress each map's mean score on its known concentration.

    Parameters
    ----------
    maps : list of arrays, Cubes or paths
        At least three, resolved with the same spectra.
    concentrations : one number for each map
    component : int or None
        Its place on the maps' last axis, or None if they have no such axis.
    """
    maps = as_list(maps, 3)
    count = None if component is None else as_map(maps[0]).shape[-1]
    known = numbers(concentrations, "concentrations", (len(maps),))
    if np.isnan(known).any() or not np.ptp(known):
        raise InputError("concentrations must all be known, and not all the same.")
    scores = np.array([np.nanmean(_scores(image, component, count)) for image in maps])
    if not np.ptp(scores) or not (line := scipy.stats.linregress(known, scores)).slope:
        raise InputError("The scores do not change with the concentration: check component.")
    figures = line.slope, line.intercept, line.stderr, line.intercept_stderr, line.rvalue**2
    return Calibration(component, count, known, scores, *map(float, figures))


def _scores(image: Any, component: int | None, count: int | None) -> np.ndarray:
    values = as_map(image)
    if count is not None and values.shape[-1] != count:
        raise InputError(
            f"A map must end in all {count} components, not have shape {values.shape}."
        )
    if component is None and values.ndim > 2 and values.shape[-1] > 1:
        raise InputError(f"A map of shape {values.shape} has several components: pass component.")
    if component is not None:
        if not (
            isinstance(component, Integral)
            and values.ndim > 1
            and 0 <= component < values.shape[-1]
        ):
            raise InputError(f"A map of shape {values.shape} has no component {component!r}.")
        values = values[..., component]
    if np.isnan(values).all():
        raise InputError("A map has no valid pixel: leave it out.")
    return values
