"""From abundance or concentration maps to answers. These work on the host, and in memory."""

from gpucube.maps.calibration import Calibration, Prediction, calibrate
from gpucube.maps.mixing import Heterogeneity, heterogeneity
from gpucube.maps.segmentation import Segmentation, segment
from gpucube.maps.superresolution import superresolve

__all__ = [
    "Calibration",
    "Heterogeneity",
    "Prediction",
    "Segmentation",
    "calibrate",
    "heterogeneity",
    "segment",
    "superresolve",
]
