"""A GPU compute engine for hyperspectral cubes, with a fast CPU backend."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpucube.errors import (
    BackendError,
    BackendWarning,
    FormatError,
    GpucubeError,
    InputError,
    MemoryLimitError,
    OutputExistsError,
)
from gpucube.version import __version__ as __version__

if TYPE_CHECKING:
    from sklearn.exceptions import NotFittedError

    from gpucube import maps, plot, preprocessing
    from gpucube.cluster.hdbscan import HDBSCAN
    from gpucube.cluster.hierarchical import HierarchicalClustering
    from gpucube.cluster.kmeans import KMeans
    from gpucube.cluster.quadtree import QuadtreeSegmenter
    from gpucube.cluster.rx import RX
    from gpucube.cluster.som import SOM
    from gpucube.cube import Cube
    from gpucube.decomposition.bands import BandGroups
    from gpucube.decomposition.gaussians import GaussianBasis
    from gpucube.decomposition.ica import ICA
    from gpucube.decomposition.mnf import MNF
    from gpucube.decomposition.pca import PCA
    from gpucube.decomposition.rank import estimate_rank
    from gpucube.decomposition.sparse import SparsePCA
    from gpucube.engine.progress import progress
    from gpucube.io import open
    from gpucube.pipelines.frames import prepare
    from gpucube.pipelines.models import Pipeline, load, save
    from gpucube.pipelines.streaming import apply
    from gpucube.supervised.curve import LatentCurveDensity
    from gpucube.supervised.lda import LDA
    from gpucube.supervised.nearest import NearestMean
    from gpucube.supervised.qda import QDA
    from gpucube.supervised.regression import PCR, PLS
    from gpucube.unmixing.constraints import Constraints
    from gpucube.unmixing.endmembers import Endmembers
    from gpucube.unmixing.library import Library
    from gpucube.unmixing.mcr import MCRALS
    from gpucube.unmixing.nnls import NNLS
    from gpucube.unmixing.vca import VCA

__all__ = [
    "HDBSCAN",
    "ICA",
    "LDA",
    "MCRALS",
    "MNF",
    "NNLS",
    "PCA",
    "PCR",
    "PLS",
    "QDA",
    "RX",
    "SOM",
    "VCA",
    "BackendError",
    "BackendWarning",
    "BandGroups",
    "Constraints",
    "Cube",
    "Endmembers",
    "FormatError",
    "GaussianBasis",
    "GpucubeError",
    "HierarchicalClustering",
    "InputError",
    "KMeans",
    "LatentCurveDensity",
    "Library",
    "MemoryLimitError",
    "NearestMean",
    "NotFittedError",
    "OutputExistsError",
    "Pipeline",
    "QuadtreeSegmenter",
    "SparsePCA",
    "apply",
    "estimate_rank",
    "load",
    "maps",
    "open",
    "plot",
    "prepare",
    "preprocessing",
    "progress",
    "save",
]

# Imported on first use: scikit-learn and Numba take a second to load.
_HOMES = {
    "BandGroups": "gpucube.decomposition.bands",
    "Constraints": "gpucube.unmixing.constraints",
    "Cube": "gpucube.cube",
    "GaussianBasis": "gpucube.decomposition.gaussians",
    "HDBSCAN": "gpucube.cluster.hdbscan",
    "HierarchicalClustering": "gpucube.cluster.hierarchical",
    "ICA": "gpucube.decomposition.ica",
    "KMeans": "gpucube.cluster.kmeans",
    "LDA": "gpucube.supervised.lda",
    "LatentCurveDensity": "gpucube.supervised.curve",
    "Library": "gpucube.unmixing.library",
    "Endmembers": "gpucube.unmixing.endmembers",
    "MCRALS": "gpucube.unmixing.mcr",
    "MNF": "gpucube.decomposition.mnf",
    "NNLS": "gpucube.unmixing.nnls",
    "NearestMean": "gpucube.supervised.nearest",
    "NotFittedError": "sklearn.exceptions",
    "PCA": "gpucube.decomposition.pca",
    "PCR": "gpucube.supervised.regression",
    "PLS": "gpucube.supervised.regression",
    "Pipeline": "gpucube.pipelines.models",
    "QDA": "gpucube.supervised.qda",
    "QuadtreeSegmenter": "gpucube.cluster.quadtree",
    "RX": "gpucube.cluster.rx",
    "SOM": "gpucube.cluster.som",
    "SparsePCA": "gpucube.decomposition.sparse",
    "VCA": "gpucube.unmixing.vca",
    "apply": "gpucube.pipelines.streaming",
    "estimate_rank": "gpucube.decomposition.rank",
    "load": "gpucube.pipelines.models",
    "open": "gpucube.io",
    "prepare": "gpucube.pipelines.frames",
    "progress": "gpucube.engine.progress",
    "save": "gpucube.pipelines.models",
}


def _late(name: str) -> Any:
    if name in ("maps", "plot", "preprocessing"):
        return import_module(f"gpucube.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'gpucube' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


if not TYPE_CHECKING:  # which would take any misspelt name for one of these
    __getattr__ = _late


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
