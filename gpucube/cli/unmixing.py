"""The main job: a cube goes in; scores, endmembers and abundance maps come out."""

import numpy as np

from gpucube.cli import figures
from gpucube.cli.job import MODEL, Job, Stage, finite
from gpucube.cli.misfit import mixture_sections
from gpucube.cli.report import Section
from gpucube.cli.sections import abundance_sections, largest
from gpucube.cube import Cube
from gpucube.decomposition.pca import PCA
from gpucube.decomposition.rank import rank_from
from gpucube.engine.spectra import Spectra
from gpucube.engine.summation import moments_of
from gpucube.unmixing.nnls import NNLS
from gpucube.unmixing.vca import VCA

_FILES = ("scores", "abundances", "residual", "endmembers.csv")
_MODELS = ("pca.npz", "vca.npz", MODEL)


def _unmix(job: Job, pixels: Spectra) -> None:
    settings = job.settings
    scores, abundances, residual, _ = map(job.path, _FILES)
    with job.timed("covariance"):
        pixels.expect_passes()
        moments = moments_of(pixels)
    with job.timed("endmembers"):
        vca = VCA(settings["endmembers"], random_state=settings["seed"]).fit(pixels)
        rank = rank_from(moments, pixels)
    with job.timed("scores"):
        pca = PCA(settings["components"] or vca.n_endmembers_).fit(pixels)
        pca.transform(pixels, out=scores)
    with job.timed("abundances"):
        nnls = NNLS(vca.endmembers_, sum_to_one=settings["sum_to_one"]).fit(pixels)
        maps = nnls.unmix(pixels, out=abundances, residual_out=residual)
    job.write_spectra(_FILES[-1], vca.endmembers_, maps[0].band_names)
    for name, model in zip(_MODELS, (pca, vca, nnls), strict=True):
        job.save(model, name=name)
    _record(job, pca, vca, rank)
    _illustrate(job, moments.eigenvalues()[: moments.count - 1], vca.endmembers_, *maps)
    job.sections += mixture_sections(
        job, pixels, vca.endmembers_, nnls.good_bands_, nnls.sum_to_one
    )


STAGE = Stage(_FILES + _MODELS, _unmix)


def _record(job: Job, pca: PCA, vca: VCA, rank: int) -> None:
    corners = np.transpose(np.unravel_index(vca.indices_, job.cube.shape[:-1])).tolist()
    shares = pca.explained_variance_ratio_
    job.summary |= {
        "estimated_rank": rank,
        "n_endmembers": vca.n_endmembers_,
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
        "Components": f"{len(shares)}, with {shares.sum():.2%} of the variance",
        "Signal to noise": f"{vca.snr_:.1f} dB" if np.isfinite(vca.snr_) else "not measurable",
    }
    job.left_out(vca, dead_or_spiked_pixels=vca.n_screened_)
    if vca.n_screened_:
        job.facts["Dark or spiked"] = f"{vca.n_screened_:,} pixels, kept from being endmembers"


def _illustrate(
    job: Job, variances: np.ndarray, endmembers: np.ndarray, abundances: Cube, residual: Cube
) -> None:
    shown, some = largest([abundances])
    maps = abundances[..., shown]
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
            f"The purest spectra that VCA found.{some}",
            lambda: figures.spectra(endmembers[shown], maps.band_names, job.cube),
        ),
        *abundance_sections(job, maps, some, residual),
    ]
