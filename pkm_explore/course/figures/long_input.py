"""Figures for Unlimiformer: its windows, its one index, and what top-k does to attention's weights."""

import plotly.graph_objects as go
import torch
from torch import Tensor

from pkm_explore.attention.long_text import plan_windows
from pkm_explore.course.figures.matrices import draw_arrow
from pkm_explore.course.style import figure
from pkm_explore.views.canvas import BLUE, GREY, Canvas
from pkm_explore.views.lean import ROLES
from pkm_explore.views.picture import Picture


def window_picture(length: int, window: int) -> Picture:
    """The windows in which `length` tokens are encoded, and the part of each that goes into the index."""
    windows = plan_windows(range(length), window)
    left, floor = 90, 44 + 24 * len(windows)
    canvas, step = Canvas("Overlapping windows", 760, floor + 46), 650 / length
    canvas.legend(left, 10, {"states that are kept": BLUE, "read only as context": GREY})
    for number, (read, keep) in enumerate(windows):
        y = 30 + 24 * number
        canvas.caption(left - 10, y + 9, f"window {number + 1}", "end")
        canvas.rect(left + step * read.start, y, step * len(read), 18, GREY, fill_opacity=0.45)
        for top in (y, floor):
            canvas.rect(left + step * keep.start, top, step * len(keep) - 1, 18, BLUE)
    canvas.text(left - 10, floor + 9, "the index", "end", font_weight=600)
    for token in range(0, length + 1, window):
        canvas.caption(left + step * token, floor + 30, f"token {token}" if token == 0 else str(token), "middle")
    return canvas.picture()


def index_picture(heads: int = 3) -> Picture:
    """A table of keys and one of values for every head, beside one table of states that all the heads search."""
    canvas, pitch, top = Canvas("Many indexes or one", 820, 70 + 70 * heads), 70, 34
    canvas.text(0, 10, "Project every state, for every head", font_weight=600)
    canvas.text(440, 10, "Project the query instead", font_weight=600)

    def box(x: float, y: float, width: float, height: float, colour: str, name: str) -> None:
        canvas.rect(x, y - height / 2, width, height, colour, fill_opacity=0.3, stroke=colour, rx=3)
        canvas.text(x + width / 2, y, name, "middle", 13)

    for head in range(heads):
        y = top + pitch * head + 28
        for x in (0, 440):
            box(x, y - 14, 64, 24, ROLES["query"], f"query {head}")
        draw_arrow(canvas, 67, 98, y - 14)
        box(100, y - 14, 270, 24, ROLES["key"], f"keys of head {head}, for every token")
        box(100, y + 14, 270, 24, ROLES["value"], f"values of head {head}, for every token")
        draw_arrow(canvas, 507, 526, y - 14)
        box(528, y - 14, 100, 24, ROLES["query"], "moved query")
        draw_arrow(canvas, 631, 654, y - 14)
    height = pitch * heads - 18
    box(656, top + 2 + height / 2, 160, height, GREY, "a state for each token")
    canvas.caption(0, canvas.height - 26, "… and the same again for every layer")
    canvas.caption(440, canvas.height - 26, "… and every layer searches the same table")
    return canvas.picture()


def focus_figure(title: str, weights: Tensor, k: int) -> go.Figure:
    """Full attention's `weights` (position,) from largest to smallest, and what a softmax over the best k gives."""
    weights = weights.sort(descending=True).values.clamp(min=1e-12)
    ranks = torch.logspace(0, 1, 200, base=len(weights)).round().long().clamp(max=len(weights))
    ranks = torch.cat([ranks, torch.tensor([k])]).unique()
    best = ranks[ranks <= k]
    drawn = figure(title, "states, from the best score to the worst", "weight", legend={"x": 1, "xanchor": "right"})
    drawn.add_scatter(x=ranks.tolist(), y=weights[ranks - 1].tolist(), name="full attention", line_color=GREY)
    drawn.add_scatter(
        x=best.tolist(),
        y=(weights[best - 1] / weights[:k].sum()).tolist(),
        mode="lines+markers",
        name=f"top {k:,}",
        line_color=BLUE,
        marker_size=5,
    )
    return drawn.update_xaxes(type="log", dtick=1).update_yaxes(type="log", range=[-6, 0.3], exponentformat="power")
