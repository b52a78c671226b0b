"""Where along the spectrum a model fits badly, from a sample of the pixels."""

from functools import partial

import numpy as np

from gpucube.cli import figures
from gpucube.cli.job import Job
from gpucube.cli.report import Section
from gpucube.engine.bands import widened
from gpucube.engine.spectra import Spectra
from gpucube.unmixing.library import sample_of
from gpucube.unmixing.nnls import amounts_of

_SHOWN = {"A good fit": 0.1, "A typical fit": 0.5, "A poor fit": 0.99}  # quantiles of the misfit


def mixture_sections(
    job: Job, pixels: Spectra, spectra: np.ndarray, good: np.ndarray, sum_to_one: bool
) -> list[Section]:
    """It also records the residual and the abundances' sum."""
    if not len(observed := sample_of(pixels, good)[:, good]):
        return []
    amounts = amounts_of(spectra[:, good], observed, sum_to_one)
    fitted, total = amounts @ spectra[:, good], float(amounts.sum(axis=1).mean())
    misfit, of = float(np.median(_relative(observed, fitted))), f"of {len(observed)} pixels)"
    job.summary |= {"median_relative_residual": misfit, "mean_abundance_sum": total}
    job.facts["Relative residual"] = f"{misfit:.1%} (the median {of}"
    job.facts["Abundances' sum"] = f"{total:.3g} (the mean {of}"
    return sections(job, observed, fitted, good)


def sections(job: Job, observed: np.ndarray, fitted: np.ndarray, good: np.ndarray) -> list[Section]:
    """The spectra hold the good bands only."""
    gaps, relative = observed - fitted, _relative(observed, fitted)
    by_band = widened(
        np.array([np.sqrt(np.mean(gaps**2, axis=0)), gaps.mean(axis=0)]), good, np.nan
    )
    job.summary["residual_by_band"] = [None if np.isnan(x) else x for x in by_band[0].tolist()]
    rows = np.argsort(relative)[[round(share * (len(gaps) - 1)) for share in _SHOWN.values()]]
    titles = [f"{name}: {relative[row]:.1%} off" for name, row in zip(_SHOWN, rows, strict=True)]
    pairs = widened(np.stack([observed[rows], fitted[rows]], axis=1), good, np.nan)
    return [
        Section(
            "Residual by band",
            f"Observed less fitted, over {len(gaps)} pixels. A peak marks a bad band, or a "
            "feature that the spectra lack.",
            partial(figures.residuals, by_band, job.cube),
        ),
        Section(
            "Observed and fitted spectra",
            "Of those pixels, the ones at the 10th, 50th and 99th percentile of the residual.",
            partial(figures.fits, pairs, titles, job.cube),
        ),
    ]


def _relative(observed: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    return np.linalg.norm(observed - fitted, axis=1) / np.linalg.norm(observed, axis=1)
