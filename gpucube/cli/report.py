"""The self-contained HTML report."""

import io
import warnings
from collections.abc import Callable
from typing import NamedTuple

from matplotlib.figure import Figure

from gpucube import notebook

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; max-width: 62rem; margin: 2rem auto;
       padding: 0 1rem; }
h1 { font-size: 1.5rem; overflow-wrap: anywhere; }
h2 { font-size: 1.15rem; margin: 2rem 0 0; }
th { text-align: left; font-weight: 600; padding-right: 2rem; vertical-align: top; }
p { color: #555; margin: 0.25rem 0 0.5rem; }
img { max-width: 100%; }
"""


class Section(NamedTuple):
    heading: str
    text: str
    draw: Callable[[], Figure]


def page(name: str, facts: dict[str, str], sections: list[Section]) -> str:
    title = notebook.text(name)
    rows = "".join(f"<tr><th>{k}</th><td>{notebook.text(v)}</td></tr>\n" for k, v in facts.items())
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width">\n'
        f"<title>gpucube: {title}</title>\n<style>{_STYLE}</style>\n"
        f"<h1>{title}</h1>\n<table>\n{rows}</table>\n{''.join(map(_section, sections))}</html>\n"
    )


def _section(section: Section) -> str:
    (heading, text, draw), image = section, io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # of a name in a script that the font lacks
        draw().savefig(image, format="png", dpi=110)
    picture = notebook.image(image.getvalue(), heading)
    return f"<h2>{heading}</h2>\n<p>{notebook.text(text)}</p>\n{picture}\n"
