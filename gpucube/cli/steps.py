"""The options for preprocessing, and the transformers that they stand for."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import gpucube
from gpucube.errors import InputError

_NUMBER = r"\s*(-?\d+\.?\d*(?:e[-+]?\d+)?)\s*"
_MOST_BANDS = 1 << 20
_CHOICES = {
    "reference_per": ("spectrum", "line", "frame"),
    "baseline": ("arpls", "snip", "rubberband"),
    "norm": ("vector", "area", "peak", "snv"),
}
_STEPPED = re.compile(":".join([_NUMBER] * 3))
_NEEDS = {
    **dict.fromkeys(["dark", "absorbance", "saturation", "reference_per"], "white"),
    **dict.fromkeys(["lam", "half_window"], "baseline"),
    **dict.fromkeys(["polyorder", "deriv"], "smooth"),
    "spike_threshold": "despike",
}


@dataclass
class Steps:
    """They run in this order."""

    white: Annotated[
        Path | None, Option(metavar="FILE", help="Calibrate by this white reference.")
    ] = None
    dark: Annotated[Path | None, Option(metavar="FILE", help="The dark reference.")] = None
    reference_per: Annotated[
        str | None, Option(help="Average the references into a spectrum, a line or a frame.")
    ] = None
    saturation: Annotated[
        float | None, Option(help="The detector's largest count. Default: the dtype's.")
    ] = None
    absorbance: Annotated[bool, Option("--absorbance", help="Calibrate to absorbance.")] = False
    crop: Annotated[
        str | None, Option(metavar="RANGES", help="Keep these: 500-1800,2800-3100.")
    ] = None
    drop: Annotated[str | None, Option(metavar="RANGES", help="Leave these out.")] = None
    despike: Annotated[bool, Option("--despike", help="Remove cosmic-ray spikes.")] = False
    spike_threshold: Annotated[
        float | None, Option(help="In standard deviations of the noise. Default: 8.")
    ] = None
    resample: Annotated[
        str | None, Option(metavar="AXIS", help="Onto FIRST:LAST:STEP, or a file's wavelengths.")
    ] = None
    baseline: Annotated[str | None, Option(help="Subtract one: arpls, snip or rubberband.")] = None
    lam: Annotated[float | None, Option(help="arpls: the stiffness. Default: 1e5.")] = None
    half_window: Annotated[int | None, Option(help="snip: in bands. Default: 40.")] = None
    smooth: Annotated[
        int | None, Option(metavar="BANDS", help="Savitzky-Golay, with this odd window.")
    ] = None
    polyorder: Annotated[int | None, Option(help="Its polynomial's order. Default: 2.")] = None
    deriv: Annotated[int | None, Option(help="Its derivative. Default: 0.")] = None
    norm: Annotated[str | None, Option(help="Normalize each pixel: vector, area, peak or snv.")] = (
        None
    )

    @property
    def given(self) -> dict[str, Any]:
        values = {k: v for k, v in vars(self).items() if v is not None and v is not False}
        return {k: str(v) if isinstance(v, Path) else v for k, v in values.items()}

    def transformers(self, **computing: Any) -> list[Any]:
        if not (given := self.given):
            return []
        from gpucube import preprocessing as made
        from gpucube.engine.estimator import check_choice

        for name in given.keys() & _NEEDS.keys():
            if _NEEDS[name] not in given:
                raise InputError(f"--{name.replace('_', '-')} needs --{_NEEDS[name]}.")
        for name, method in (("lam", "arpls"), ("half_window", "snip")):
            if name in given and self.baseline != method:
                raise InputError(f"--{name.replace('_', '-')} needs --baseline {method}.")
        for name, choices in _CHOICES.items():
            check_choice(f"--{name.replace('_', '-')}", given.get(name, choices[0]), choices)

        def own(*names: str, **renamed: str) -> dict[str, Any]:
            options = {name: name for name in names} | renamed
            return {key: given[name] for key, name in options.items() if name in given}

        steps: list[Any] = []
        if "white" in given:
            references = own("white", "dark", "saturation", "absorbance", per="reference_per")
            steps.append(made.Reflectance(**references))
        if given.keys() & {"crop", "drop"}:
            steps.append(made.Crop(_ranges(self.crop, "crop"), drop=_ranges(self.drop, "drop")))
        if self.despike:
            steps.append(made.Despike(**own(threshold="spike_threshold")))
        if self.resample is not None:
            steps.append(made.Resample(**_axis(self.resample)))
        if "baseline" in given:
            steps.append(made.Baseline(**own("lam", "half_window", method="baseline")))
        if "smooth" in given:
            steps.append(made.SavitzkyGolay(**own("polyorder", "deriv", window_length="smooth")))
        if "norm" in given:
            steps.append(made.Normalize(given["norm"]))
        for step in steps:
            step.set_params(**computing)._check_parameters()
        return steps

    @property
    def files(self) -> list[Path]:
        """Those that it reads."""
        axis = [] if self.resample is None or _STEPPED.fullmatch(self.resample) else [self.resample]
        paths = [path for path in (self.white, self.dark, *axis) if path is not None]
        return [file for path in paths for file in gpucube.open(path).paths]


def _ranges(text: str | None, name: str) -> list[tuple[float, ...]] | None:
    if text is None:
        return None
    found = [re.fullmatch(f"{_NUMBER}[-–:]{_NUMBER}", part) for part in text.split(",")]
    if not all(found):
        raise InputError(f"--{name} takes ranges of the axis, as in 500-1800, not {text!r}.")
    return [tuple(map(float, ends.groups())) for ends in found if ends]


def _axis(text: str) -> dict[str, Any]:
    if not (found := _STEPPED.fullmatch(text)):
        if (cube := gpucube.open(text)).wavelengths is None:
            raise InputError(f"{text} has no wavelengths to resample onto: name another file.")
        return {"target": cube.wavelengths, "fwhm": cube.fwhm, "units": cube.wavelength_units}
    first, last, step = map(float, found.groups())
    if not 0 <= (n_steps := (last - first) / (step or math.nan)) < _MOST_BANDS:
        raise InputError(f"--resample needs a step that leads from {first:g} to {last:g}.")
    return {"target": [first + k * step for k in range(int(n_steps + 1e-9) + 1)]}


def applied(steps: list[Any], cubes: list[Any]) -> list[Any]:
    """Fit each step to what the last one gives. The cubes stay lazy."""
    for step in steps:
        cubes = step.fit(cubes if len(cubes) > 1 else cubes[0]).transform(cubes)
    return cubes
