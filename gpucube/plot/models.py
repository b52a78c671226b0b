"""What a fitted model shows in a notebook, below scikit-learn's diagram."""

import io
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gpucube import notebook
from gpucube.errors import InputError
from gpucube.plot.curves import spectra, spectra_in

_MOST_SPECTRA = 12
_FACTS = {
    "backend_": ("Backend", "{}"),
    "n_features_in_": ("Bands", "{:,}"),
    "n_excluded_": ("No-data pixels", "{:,}"),
    "n_components_": ("Components", "{}"),
    "n_endmembers_": ("Endmembers", "{}"),
    "method_": ("Method", "{}"),
    "n_clusters_": ("Clusters", "{}"),
    "snr_": ("Signal to noise", "{:.1f} dB"),
    "inertia_": ("Inertia", "{:.6g}"),
    "lack_of_fit_": ("Lack of fit", "{:.4g}%"),
    "explained_": ("Variance explained", "{:.2%}"),
    "relative_error_": ("Relative error", "{:.2%}"),
    "quantization_error_": ("Quantisation error", "{:.4g}"),
    "n_leaves_": ("Leaves", "{:,}"),
    "n_iter_": ("Iterations", "{}"),
    "stop_reason_": ("Stopped by", "{}"),
}


def html(model: Any) -> str:
    return notebook.card(facts_of(model), _picture(model)) if hasattr(model, "good_bands_") else ""


def facts_of(model: Any) -> dict[str, str]:
    own = vars(model)
    facts = {label: form.format(own[name]) for name, (label, form) in _FACTS.items() if name in own}
    facts["Bands left out"] = notebook.spans(np.flatnonzero(~model.good_bands_))
    if "explained_variance_ratio_" in own and "classes_" not in own:
        facts["Variance explained"] = f"{model.explained_variance_ratio_.sum():.2%}"
    return facts


def _picture(model: Any) -> str:
    figure, png = Figure((6.5, 2.8), layout="constrained"), io.BytesIO()
    try:
        spectra(spectra_in(model)[:_MOST_SPECTRA], ax=figure.add_subplot())
    except InputError:  # it has none
        return ""
    figure.savefig(png, format="png", dpi=90)
    return notebook.image(png.getvalue(), "the model's spectra", "max-width: 100%")
