"""The pieces of HTML that cubes and models show in a notebook."""

import base64
from collections.abc import Mapping
from html import escape
from typing import Any

import numpy as np


def spans(numbers: Any) -> str:
    """Write 0, 1, 2, 7 as "0-2, 7"."""
    groups = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1) if len(numbers) else []
    return ", ".join(f"{g[0]}-{g[-1]}" if len(g) > 1 else f"{g[0]}" for g in groups) or "none"


def text(value: Any) -> str:
    return escape(str(value).encode(errors="replace").decode())


def image(png: bytes, description: str, style: str = "") -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<img alt="{text(description)}" style="{style}" src="{source}">'


def card(facts: Mapping[str, Any], picture: str = "") -> str:
    left = 'style="text-align: left"'
    rows = (
        f"<tr><th {left}>{text(k)}</th><td {left}>{text(v)}</td></tr>" for k, v in facts.items()
    )
    layout = "display: flex; flex-wrap: wrap; gap: 1em; align-items: flex-start"
    return f'<div style="{layout}"><table>{"".join(rows)}</table>{picture}</div>'
