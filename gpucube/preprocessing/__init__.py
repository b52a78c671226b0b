"""Transformers for raw spectra. On a `Cube` they are lazy, and run inside whatever reads it."""

from gpucube.preprocessing.bands import Crop, Resample
from gpucube.preprocessing.baseline import Baseline
from gpucube.preprocessing.despike import Despike
from gpucube.preprocessing.normalize import Normalize
from gpucube.preprocessing.reflectance import Reflectance
from gpucube.preprocessing.smoothing import SavitzkyGolay

__all__ = ["Baseline", "Crop", "Despike", "Normalize", "Reflectance", "Resample", "SavitzkyGolay"]
