"""The options for preprocessing, and the transformers that they stand for."""

import math
import re
from collections.abc import Sequence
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
    "spike_method": ("subspace", "narrow"),
    "norm": ("vector", "area", "peak", "snv"),
}
_STEPPED = re.compile(":".join([_NUMBER] * 3))
# For each transformer in order, its parameters' options. The first option asks for it.
_OPTIONS = {
    "Reflectance": {
        **{name: name for name in ("white", "dark", "saturation", "absorbance")},
        "per": "reference_per",
    },
    "Crop": {"keep": "crop", "drop": "drop"},
    "Despike": {"": "despike", "threshold": "spike_threshold", "method": "spike_method"},
    "Resample": {"": "resample"},
    "Baseline": {"method": "baseline", "lam": "lam", "half_window": "half_window"},
    "SavitzkyGolay": {"window_length": "smooth", "polyorder": "polyorder", "deriv": "deriv"},
    "Normalize": {"method": "norm"},
}
SHAPING = ("Baseline", "SavitzkyGolay", "Normalize")  # they change what a spectrum means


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
        float | None, Option(help="The detector's largest count. Default: found in the data.")
    ] = None
    absorbance: Annotated[bool, Option("--absorbance", help="Calibrate to absorbance.")] = False
    crop: Annotated[
        list[str] | None, Option(metavar="RANGES", help="Keep these: 500-1800,2800-3100.")
    ] = None
    drop: Annotated[list[str] | None, Option(metavar="RANGES", help="Leave these out.")] = None
    despike: Annotated[bool, Option("--despike", help="Remove cosmic-ray spikes.")] = False
    spike_threshold: Annotated[
        float | None, Option(help="In standard deviations of the noise. Default: 8.")
    ] = None
    spike_method: Annotated[
        str | None, Option(help="subspace (default), or narrow for all spikes of up to 3 bands.")
    ] = None
    resample: Annotated[
        str | None, Option(metavar="AXIS", help="Onto FIRST:LAST:STEP, or a file's wavelengths.")
    ] = None
    baseline: Annotated[str | None, Option(help="Subtract one: arpls, snip or rubberband.")] = None
    lam: Annotated[
        float | None, Option(help="arpls: the stiffness. Default: suited to the axis.")
    ] = None
    half_window: Annotated[
        int | None, Option(help="snip: in bands. Default: suited to the axis.")
    ] = None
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
        values |= {k: ",".join(v) for k, v in values.items() if isinstance(v, list)}
        return {k: str(v) if isinstance(v, Path) else v for k, v in values.items()}

    def transformers(self, saved: Sequence[Any] = (), **computing: Any) -> list[Any]:
        """New ones, in order. Where one of its kind is `saved`, the options change that instead."""
        if not (given := self.given):
            return []
        from gpucube.engine.parameters import check_choice

        for name, choices in _CHOICES.items():
            check_choice(_spelled(name), given.get(name, choices[0]), choices)
        given |= {name: _ranges(given[name], name) for name in ("crop", "drop") if name in given}
        steps = []
        for kind, options in _OPTIONS.items():
            if not (named := [name for name in options.values() if name in given]):
                continue
            parameters = {
                key: given[name] for key, name in options.items() if key and name in given
            }
            parameters |= _axis(given["resample"]) if kind == "Resample" else {}
            if (
                step := next((own for own in saved if type(own).__name__ == kind), None)
            ) is not None:
                step._change(**parameters)
            elif (first := next(iter(options.values()))) in given or kind == "Crop":
                steps.append(
                    step := getattr(gpucube.preprocessing, kind)(**parameters, **computing)
                )
            else:
                raise InputError(f"{_spelled(named[0])} needs {_spelled(first)}.")
            step._check_parameters()
            for name, method in (("lam", "arpls"), ("half_window", "snip")):
                if name in named and step.method != method:
                    raise InputError(f"{_spelled(name)} needs --baseline {method}.")
        return steps

    @property
    def files(self) -> list[Path]:
        """Those that it reads."""
        axis = [] if self.resample is None or _STEPPED.fullmatch(self.resample) else [self.resample]
        paths = [path for path in (self.white, self.dark, *axis) if path is not None]
        return [file for path in paths for file in gpucube.open(path).paths]


def _spelled(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _ranges(text: str, name: str) -> list[tuple[float, ...]]:
    found = [re.fullmatch(f"{_NUMBER}[-–:]{_NUMBER}", part) for part in text.split(",")]
    if not all(found):
        raise InputError(f"--{name} takes ranges of the axis, as in 500-1800, not {text!r}.")
    return [tuple(map(float, ends.groups())) for ends in found if ends]


def _axis(text: str) -> dict[str, Any]:
    if not (found := _STEPPED.fullmatch(text)):
        if not Path(text).exists():
            raise InputError(
                f"--resample takes FIRST:LAST:STEP or a file, and {text!r} is neither."
            )
        if (cube := gpucube.open(text)).wavelengths is None:
            raise InputError(f"{text} has no wavelengths to resample onto: name another file.")
        return {"target": cube.wavelengths, "fwhm": cube.fwhm, "units": cube.wavelength_units}
    first, last, step = map(float, found.groups())
    if not 0 <= (n_steps := (last - first) / (step or math.nan)) < _MOST_BANDS:
        raise InputError(f"--resample needs a step that leads from {first:g} to {last:g}.")
    return {"target": [first + k * step for k in range(int(n_steps + 1e-9) + 1)]}


def is_calibration(step: Any) -> bool:
    return type(step).__name__ == "Reflectance"


def without_cropped(steps: list[Any], cubes: list[Any]) -> list[Any]:
    """So that saturation or a fill in bands that are cropped later costs no pixel."""
    for crop in (step for step in steps if type(step).__name__ == "Crop"):
        cubes = [gpucube.Cube(cube, good_bands=crop._needed(cube)) for cube in cubes]
    return cubes


def applied(steps: list[Any], cubes: list[Any]) -> list[Any]:
    """Fit each step to what the last one gives. The cubes stay lazy."""
    for step in steps:
        cubes = step.fit(cubes if len(cubes) > 1 else cubes[0]).transform(cubes)
    return cubes


def merged(saved: list[Any], new: list[Any]) -> list[Any]:
    """New steps bring a cube to the form that the model expects: so they run first, but after its
    calibration. Those that change a spectrum's shape keep their order among the model's own."""
    steps, order = list(saved), list(_OPTIONS)
    for step in new:
        kinds, kind = [type(own).__name__ for own in steps], type(step).__name__
        earlier = order[: order.index(kind)]
        passes = [
            name in earlier and (kind in SHAPING or name == "Reflectance" or own in new)
            for name, own in zip(kinds, steps, strict=True)
        ]
        steps.insert([*passes, False].index(False), step)
    return steps
