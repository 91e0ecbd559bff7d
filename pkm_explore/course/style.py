"""The look of the lessons' Plotly figures. A role has the hue that it has in the app."""

import html
import textwrap
from typing import Any

import plotly.graph_objects as go
from plotly.subplots import make_subplots

from pkm_explore.views.canvas import BLUE, FONT, GREEN, GREY, ORANGE, PINK, RED

LONGEST_LINE = 62  # of a title. Plotly does not wrap one, and a small laptop leaves a figure 600 pixels
AXIS = {"gridcolor": "#eaeaea", "zerolinecolor": "#cccccc", "automargin": True, "title": {"standoff": 8}}
TEMPLATE = go.layout.Template(
    layout={
        "font": {"family": FONT, "size": 14, "color": "#262730"},
        "title": {"x": 0.01, "font": {"size": 16}},
        "colorway": [BLUE, ORANGE, GREEN, PINK, RED, GREY],
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "margin": {"l": 60, "r": 20, "t": 70, "b": 50},
        "xaxis": AXIS,
        "yaxis": AXIS,
    }
)


def figure(
    title: str, x: str = "", y: str = "", height: int = 380, panels: tuple[str, ...] = (), **more: Any
) -> go.Figure:
    """An empty figure with named axes. `panels` names subplots side by side, which take traces with `row=1, col=…`."""
    empty = make_subplots(cols=len(panels), subplot_titles=panels, horizontal_spacing=0.1) if panels else go.Figure()
    lines = textwrap.wrap(title, LONGEST_LINE)
    empty.update_layout(template=TEMPLATE, title="<br>".join(lines), height=height, **more)
    if (extra := 22 * (len(lines) - 1)) > 0:
        top = (empty.layout.margin.t or TEMPLATE.layout.margin.t) + extra
        empty.update_layout(title={"y": 1 - 20 / height, "yanchor": "top"}, margin_t=top, height=height + extra)
    return empty.update_xaxes(title_text=x).update_yaxes(title_text=y)


def shades(colour: str) -> list[tuple[float, str]]:
    """A colour scale from white."""
    return [(0, "white"), (1, colour)]


def plain(text: str) -> str:
    """Plotly reads tags, and takes what lies between dollar signs for a formula."""
    return html.escape(text, quote=False).replace("$", "&#36;")


def wrapped(text: str, width: int) -> str:
    """Plain text in lines of at most `width` characters."""
    return "<br>".join(map(plain, textwrap.wrap(text, width)))
