"""Pictures of cubes and results, on Matplotlib axes. Without axes, each makes a new figure."""

from gpucube.plot.curves import profiles, scree, spectra
from gpucube.plot.images import classes, composite, maps

__all__ = ["classes", "composite", "maps", "profiles", "scree", "spectra"]
