"""Whether the arrays and counts of a loaded model fit together. Compiled loops would not notice."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

# An attribute's axes, or what a count counts. B is the bands, G the good bands, k the components or
# clusters, c the classes, - any size and * any axes. Other letters only have to agree.
_SHAPES = {
    "B": """n_features_in_ good_bands_ good_bands wavelengths_ _columns _band_names mean_ scale_
        xbar_ origin groups_ noise_ line_heights_""",
    "G": "Moments.mean blur _centre _spreads RaySubspace.noise",
    "k": """n_components_ n_endmembers_ n_clusters_ _n_features_out explained_variance_ _null
        singular_values_ eigenvalues_ uncertainty_ peaks_ NearestMean.classes_
        non_negative closed unimodal""",
    "kB": "components_ endmembers_ cluster_centers_ centroids_ _shapes",
    "Bk": "_weights mixing_",
    "*B": "white_ dark_ dead_",
    "GG": "scatter",
    "-G": "rows RaySubspace.basis",
    "c": "classes_ priors_ _biases",
    "cB": "means_ LDA._weights",
    "B-": "scalings_",
    "2kB": "bounds_",
    "cG": "Ellipsoids.means",
    "cG-": "factors",
    "c-B": "LatentCurveDensity.centres_",
    "cpB": "points_",
    "cp": "point_latent_",
    "cGG": "_whitenings",
    "k-": "Markov.means",
    "k--": "Markov.covariances",
    "kk": "transitions",
    "lB": "leaves_",
    "l": "n_leaves_ _clusters",
    "d": "HDBSCAN.n_components_",
    "Bd": "Embedding.axes",
    "nd": "points",
    "n": "cores exit_clusters exit_levels",
    "m": "absorbed into costs",
    "t": "Selection.labels limits floors peaks",
}
_AXES = {name: axes for axes, names in _SHAPES.items() for name in names.split()}
_MOST_OUTPUTS = 1 << 24


def check_shapes(model: Any) -> None:
    """Raise a ValueError that names the first attribute which contradicts the others."""
    if not hasattr(model, "good_bands_"):
        return
    sizes = {"2": 2, "B": np.size(good := model.good_bands_), "G": int(np.count_nonzero(good))}
    state = {name: own for name, own in vars(model).items() if "_" in (name[0], name[-1])}
    for name, axes, value in _described(model, state):
        shape: tuple[Any, ...] = (
            (value,) if isinstance(value, int | np.integer) else np.shape(value)
        )
        axes = axes.replace("*", "-" * (len(shape) - 1))
        pairs = zip(axes, shape, strict=False)
        fits = all(axis == "-" or sizes.setdefault(axis, size) == size for axis, size in pairs)
        if not fits or len(shape) != len(axes) or np.min(shape, initial=0) < 0:
            raise ValueError(f"the size of {name} does not suit the rest of the model")
    if sizes.get("k", 0) > _MOST_OUTPUTS:
        raise ValueError("it claims too many outputs")


def _described(owner: Any, parts: dict[str, Any]) -> Iterator[tuple[str, str, Any]]:
    for name, value in parts.items():
        axes = _AXES.get(f"{type(owner).__name__}.{name}") or _AXES.get(name)
        for part in value if type(value) in (list, tuple) else [value]:
            if dataclasses.is_dataclass(part):
                yield from _described(part, vars(part))
            elif hasattr(part, "_asdict"):
                yield from _described(part, part._asdict())
        if axes and value is not None and not isinstance(value, float):
            yield name, axes, value
