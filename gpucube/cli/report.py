"""The self-contained HTML report."""

import base64
import io
from html import escape
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gpucube.cli import figures
from gpucube.cli.display import facts
from gpucube.cube import Cube

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; max-width: 62rem; margin: 2rem auto;
       padding: 0 1rem; }
h1 { font-size: 1.5rem; overflow-wrap: anywhere; }
h2 { font-size: 1.15rem; margin: 2rem 0 0; }
th { text-align: left; font-weight: 600; padding-right: 2rem; vertical-align: top; }
p { color: #555; margin: 0.25rem 0 0.5rem; }
img { max-width: 100%; }
"""


def page(
    summary: dict[str, Any],
    cube: Cube,
    variances: np.ndarray,
    endmembers: np.ndarray,
    abundances: Cube,
    residual: Cube,
) -> str:
    title = escape(summary["settings"]["cube"].encode(errors="replace").decode())
    rows = "".join(
        f"<tr><th>{k}</th><td>{escape(v)}</td></tr>\n" for k, v in facts(summary).items()
    )
    constraint = (
        "sum to one" if summary["settings"]["sum_to_one"] else "are free to sum to anything"
    )
    shown = figures.MOST_PANELS
    first = f" The first {shown} are shown." if len(endmembers) > shown else ""
    place = " This is the volume's middle slice." if cube.ndim > 3 else ""
    if max(cube.shape[:-1]) > figures.MOST_PIXELS and cube.ndim > 2:
        place += " Each dot shows the largest value of the pixels that it covers."
    sections = [
        _section(
            "Scree plot",
            "Each principal component's share of the variance. Materials stand above the noise "
            "floor; where their abundances sum to one, they take one component fewer.",
            figures.scree(variances, summary["estimated_rank"]),
        ),
        _section(
            "Endmember spectra",
            f"The purest spectra that VCA found.{first}",
            figures.spectra(endmembers[:shown], cube),
        ),
        _section(
            "Abundances",
            f"The amounts that fit best without being negative. They {constraint}.{first}{place}",
            figures.maps(abundances[..., :shown]),
        ),
        _section(
            "Residual",
            "Each pixel's distance from its mixture, in the cube's units. "
            f"Structure here suggests a missing endmember.{place}",
            figures.maps(residual, "magma", least_top=0),
        ),
    ]
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width">\n'
        f"<title>gpucube: {title}</title>\n<style>{_STYLE}</style>\n"
        f"<h1>{title}</h1>\n<table>\n{rows}</table>\n{''.join(sections)}</html>\n"
    )


def _section(heading: str, text: str, figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    return f'<h2>{heading}</h2>\n<p>{text}</p>\n<img alt="{heading}" src="{source}">\n'
