"""Saving and loading estimators and chains of them."""

import os
from typing import Any

from sklearn import pipeline

from gpucube import preprocessing  # noqa: F401  (each of these makes its classes storable)
from gpucube.backends import check_name
from gpucube.cluster import hdbscan, hierarchical, kmeans, quadtree, rx, som  # noqa: F401
from gpucube.decomposition import bands, gaussians, ica, mnf, pca, sparse  # noqa: F401
from gpucube.engine import saving
from gpucube.engine.estimator import Estimator
from gpucube.errors import InputError
from gpucube.supervised import curve, lda, nearest, qda, regression  # noqa: F401
from gpucube.unmixing import endmembers, mcr, nnls, vca  # noqa: F401


@saving.storable
class Pipeline(pipeline.Pipeline):
    """scikit-learn's `Pipeline`, with a method that saves a chain of gpucube's estimators."""

    save = Estimator.save


def save(model: Any, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write an estimator, or any `Pipeline` of gpucube's estimators, to a file for `load`."""
    if not hasattr(model, "get_params"):
        raise InputError(f"save takes a model and then a path, not a {type(model).__name__} first.")
    saving.write(model, path, overwrite)


def load(path: str | os.PathLike[str], *, backend: str | None = None) -> Any:
    """Read a saved model. It runs no code from the file.

    `backend` replaces the one that the model, or each step of a `Pipeline`, was saved with.
    """
    model = saving.read(path)
    if backend is not None:
        check_name(backend)
        for step in steps_of(model):
            step.backend = backend
    return model


def steps_of(model: Any) -> list[Any]:
    """The estimators of a `Pipeline`, and of those nested in it; or the model alone."""
    if isinstance(model, pipeline.Pipeline):
        return [step for _, part in model.steps for step in steps_of(part)]
    return [] if model is None or (isinstance(model, str) and model == "passthrough") else [model]
