"""The main job: a cube goes in; scores, endmembers and abundance maps come out."""

from typing import Any

import numpy as np

from gpucube.cli import figures
from gpucube.cli.job import MODEL, Job, Stage, finite
from gpucube.cli.misfit import mixture_sections
from gpucube.cli.report import Section
from gpucube.cli.sections import abundance_sections, largest
from gpucube.cube import Cube
from gpucube.decomposition.pca import PCA
from gpucube.decomposition.rank import rank_from
from gpucube.engine.parameters import check_choice
from gpucube.engine.spectra import Spectra
from gpucube.engine.summation import moments_of
from gpucube.unmixing.endmembers import METHODS, Endmembers
from gpucube.unmixing.nnls import NNLS

_FILES = ("scores", "abundances", "residual", "endmembers.csv")
_MODELS = ("pca.npz", "vca.npz", MODEL)
_FINDINGS = {
    "pure": "the purest pixels of clean mixtures",
    "typical": "the typical pure pixels of materials that vary",
    "facets": "the corners of the cone that holds the mixtures",
}


def _unmix(job: Job, pixels: Spectra) -> None:
    settings = job.settings
    with job.timed("covariance"):
        pixels.expect_passes()
        moments = moments_of(pixels)
    with job.timed("endmembers"):
        model = Endmembers(
            settings["endmembers"], method=settings["method"], random_state=settings["seed"]
        ).fit(pixels)
    with job.timed("scores"):
        pca = PCA(settings["components"] or model.n_endmembers_).fit(pixels)
        pca.transform(pixels, out=job.path("scores"))
    outs: dict[str, Any] = {"out": job.path("abundances"), "residual_out": job.path("residual")}
    with job.timed("abundances"):
        if gives_fractions(settings):
            last, sum_to_one = model, model.sum_to_one_
            maps, brightness, residual = model.unmix(
                pixels, brightness_out=job.path("brightness"), **outs
            )
        else:
            last = NNLS(model.endmembers_, sum_to_one=(sum_to_one := settings["sum_to_one"]))
            (maps, residual), brightness = last.fit(pixels).unmix(pixels, **outs), None
    job.write_spectra("endmembers.csv", model.endmembers_, maps.band_names)
    for name, own in zip(_MODELS, (pca, model.vca_, last), strict=True):
        job.save(own, name=name)
    _record(job, pca, model, rank_from(moments, pixels))
    _illustrate(job, moments.eigenvalues()[: moments.count - 1], model, maps, brightness, residual)
    job.sections += mixture_sections(job, pixels, model.endmembers_, model.good_bands_, sum_to_one)
    if brightness is not None:
        job.facts.pop("Abundances' sum", None)


def gives_fractions(settings: dict[str, Any]) -> bool:
    return not (settings["amounts"] or settings["sum_to_one"])


def stage(settings: dict[str, Any]) -> Stage:
    check_choice("--method", settings["method"], METHODS)
    return Stage(_FILES + ("brightness",) * gives_fractions(settings) + _MODELS, _unmix)


def _record(job: Job, pca: PCA, model: Endmembers, rank: int) -> None:
    vca = model.vca_
    corners = np.transpose(np.unravel_index(vca.indices_, job.cube.shape[:-1])).tolist()
    shares = pca.explained_variance_ratio_
    job.summary |= {
        "estimated_rank": rank,
        "n_endmembers": vca.n_endmembers_,
        "method": model.method_,
        "uncertainty_radians": model.uncertainty_.tolist(),
        "weighted_by_noise": (is_weighted := bool(np.nanstd(model.noise_))),
        "snr_db": finite(vca.snr_),
        "endmember_pixels": corners,
        "explained_variance_ratio": shares.tolist(),
    }
    source = "as asked" if job.settings["endmembers"] else "estimated"
    source += " without the dark or spiked pixels" * bool(source == "estimated" and vca.n_screened_)
    if rank != vca.n_endmembers_:
        source += f"; all the pixels together suggest {rank}"
    job.facts |= {
        "Endmembers": f"{vca.n_endmembers_} ({source})",
        "Method": f"{model.method_}: {_FINDINGS[model.method_]}",
        "Uncertainty": ", ".join(f"{angle:.2g}" for angle in model.uncertainty_[:12]) + " rad",
        "Components": f"{len(shares)}, with {shares.sum():.2%} of the variance",
        "Signal to noise": f"{vca.snr_:.1f} dB" if np.isfinite(vca.snr_) else "not measurable",
    }
    if is_weighted:
        job.facts["Noise"] = "uneven, so each band is weighted by its own"
    job.left_out(vca, dead_or_spiked_pixels=vca.n_screened_)
    if vca.n_screened_:
        job.facts["Dark or spiked"] = f"{vca.n_screened_:,} pixels, kept from being endmembers"


def _illustrate(
    job: Job,
    variances: np.ndarray,
    model: Endmembers,
    abundances: Cube,
    brightness: Cube | None,
    residual: Cube,
) -> None:
    endmembers = model.endmembers_
    shown, some = largest([abundances])
    maps = abundances[..., shown]
    legend = [f"endmember {k + 1} (± {model.uncertainty_[k]:.1g} rad)" for k in shown]
    job.sections += [
        Section(
            "Scree plot",
            "Each principal component's share of the variance. Materials stand above the noise "
            "floor; where their abundances sum to one, they take one component fewer. The "
            "line marks the number of endmembers that was used.",
            lambda: figures.scree(variances, len(endmembers)),
        ),
        Section(
            "Endmember spectra",
            f"They are {_FINDINGS[model.method_]}. The legend gives their uncertainty.{some}",
            lambda: figures.spectra(endmembers[shown], legend, job.cube),
        ),
        *abundance_sections(job, maps, some, residual, brightness),
    ]
