"""What NeXus' NXdata groups say: which field is the signal, its axes, and their scales."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from gpucube.metadata.variables import text_of


def fields(groups: Iterable[Any]) -> dict[str, Any]:
    """Under their names in the group, though most are links to an instrument's fields."""
    return {
        f"{group.name}/{name}".strip("/"): item
        for group in groups
        if "signal" in group.attrs or text_of(group.attrs.get("NX_class", "")) == "NXdata"
        for name, item in group.items()
        if hasattr(item, "dims")
    }


def signals(file: Any, names: Iterable[str]) -> list[str]:
    found = []
    for name in names:
        folder, _, last = name.rpartition("/")
        stated = text_of(file[folder or "/"].attrs.get("signal", ""))
        is_signal = last == stated if stated else text_of(file[name].attrs.get("signal", "")) == "1"
        found += [name] * is_signal
    return found


def in_default_group(file: Any, names: Iterable[str]) -> list[str]:
    """The root may name an entry, and that its group."""
    folder = "/"
    for _ in range(8):  # links can go round in circles
        step = text_of(file[folder].attrs.get("default", ""))
        if not (step and hasattr(file[folder].get(step), "items")):
            break
        folder += f"{step}/"
    return [name for name in names if f"/{name}".startswith(folder)]


def dims(dataset: Any, group: Any) -> tuple[str, ...]:
    """From `axes`, from the `_indices` of each axis, or from the axes' own numbers."""
    stated = dataset.attrs.get("axes", group.attrs.get("axes", []))
    axes = [name for part in np.ravel(stated) for name in re.split("[:,]", text_of(part))]
    found = dict(enumerate(n.strip(" .") for n in axes)) if len(axes) == dataset.ndim else {}
    for name, item in group.items():
        places = [text_of(k) for k in np.ravel(group.attrs.get(f"{name}_indices", []))]
        if len(places) == 1 and places[0].isdigit() and not found.get(int(places[0])):
            found[int(places[0])] = name
        elif item is not None and (number := text_of(item.attrs.get("axis", ""))).isdigit():
            is_first = text_of(item.attrs.get("primary", "")) == "1"
            found[int(number) - 1] = name if is_first else found.get(int(number) - 1) or name
    return tuple(found.get(k, "") for k in range(dataset.ndim))


def scaling(group: Any, name: str, is_signal: bool) -> dict[str, Any]:
    """In CF's words. NeXus adds the offset first."""

    def number(key: str, default: float) -> Any:
        field = group.get(f"{name}_{key}", group.get(key) if is_signal else None)
        return np.ravel(field[()])[0] if getattr(field, "size", 0) == 1 else default

    factor, offset = float(number("scaling_factor", 1)), float(number("offset", 0))
    return {"scale_factor": factor, "add_offset": offset * factor} if factor != 1 or offset else {}
