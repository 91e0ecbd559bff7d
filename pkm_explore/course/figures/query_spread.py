"""How the shape of a cloud of queries decides which slots are read, with no training involved."""

import math
from collections.abc import Callable

import plotly.graph_objects as go
import torch
from plotly.subplots import make_subplots
from torch import Tensor

from pkm_explore.analysis.slot_usage import Usage, weight_by_slot
from pkm_explore.course.figures.collapse import NORM_NAMES, WIDTH, add_grid
from pkm_explore.course.style import TEMPLATE, figure
from pkm_explore.memory import ProductKeyMemory, product_topk
from pkm_explore.memory.query_norm import inverse_square_root
from pkm_explore.views.canvas import BLUE, GREEN, GREY, PINK, RED

SUB_KEYS, QUERIES, DRAWN, REACH = 16, 3000, 400, 6
ANGLES = torch.arange(SUB_KEYS) * 2 * math.pi / SUB_KEYS
CIRCLE = torch.stack([ANGLES.cos(), ANGLES.sin()], 1)
CURES = {NORM_NAMES[norm]: norm for norm in ("none", "batch", "sphering")}


def toy_queries(offset: float, correlation: float, norm: str) -> Tensor:
    """(query, 4). The second half is in part a copy of the first, and both lie `offset` from the origin."""
    first, noise = torch.randn(2, QUERIES, 2, generator=torch.Generator().manual_seed(0))
    second = correlation * first + math.sqrt(1 - correlation**2) * noise
    queries = torch.cat([first, second], 1) + offset * torch.tensor([-0.8, 0.6, -0.8, 0.6])
    centred = queries - queries.mean(0)
    if norm == "batch":
        return centred / centred.std(0, correction=0)
    if norm == "sphering":
        return centred @ inverse_square_root(centred.T.cov(correction=0)[None])[0]
    return queries


def toy_reads(queries: Tensor) -> Tensor:
    """How often each slot is the best, with the same sub-keys around a circle for both halves."""
    slots = product_topk(queries[:, :2] @ CIRCLE.T, queries[:, 2:] @ CIRCLE.T, 1).slots
    return slots.flatten().bincount(minlength=SUB_KEYS**2).float()


def toy(offset: float, correlation: float, norm: str) -> go.Figure:
    queries = toy_queries(offset, correlation, norm)
    reads, drawn = toy_reads(queries), queries[:DRAWN].T.tolist()
    use = Usage.of(reads)
    panels = ("First halves and sub-keys", "Half against half", "The slots")
    title = f"{use.usage:.0%} of the slots are read. KL is {use.kl:.2f}"
    picture = figure(title, panels=panels, showlegend=False, width=WIDTH, height=340)
    rays = [[end for tip in (REACH * axis).tolist() for end in (0, tip, None)] for axis in CIRCLE.T]
    picture.add_scatter(x=rays[0], y=rays[1], mode="lines", line={"color": GREY, "width": 0.6}, row=1, col=1)
    for column, (other, colour) in enumerate([(drawn[1], GREEN), (drawn[2], GREY)], 1):
        dots = {"color": colour, "size": 4, "opacity": 0.6}
        picture.add_scatter(x=drawn[0], y=other, mode="markers", marker=dots, hoverinfo="skip", row=1, col=column)
        square = {"range": [-REACH, REACH], "constrain": "domain", "showgrid": False, "col": column}
        picture.update_xaxes(**square).update_yaxes(scaleanchor=picture.data[-1].xaxis, **square)
    picture.update_xaxes(title={"text": "first half", "font_color": GREEN}, col=2)
    picture.update_yaxes(title={"text": "second half", "font_color": PINK}, col=2)
    add_grid(picture, reads, 3, scale=True)
    return picture


def faults_and_cures(offset: float, correlation: float) -> go.Figure:
    faults = {f"offset {offset:g}": (offset, 0.0), f"correlation {correlation:g}": (0.0, correlation)}
    grids = [(cure, toy_reads(toy_queries(*fault, norm))) for fault in faults.values() for cure, norm in CURES.items()]
    titles = [f"{cure}: {Usage.of(reads).usage:.0%} read" for cure, reads in grids]
    picture = make_subplots(2, len(CURES), subplot_titles=titles, vertical_spacing=0.12, horizontal_spacing=0.03)
    for place, (_, reads) in enumerate(grids):
        row, column = divmod(place, len(CURES))
        add_grid(picture, reads, column + 1, row + 1, scale=place == 0)
    for name, height in zip(faults, (0.78, 0.22), strict=True):
        on_page = {"xref": "paper", "yref": "paper", "xanchor": "right", "yanchor": "middle", "showarrow": False}
        picture.add_annotation(text=f"<b>{name}</b>", x=0, y=height, textangle=-90, **on_page)
    return picture.update_layout(template=TEMPLATE, height=460, margin={"l": 40, "t": 40, "b": 10})


@torch.no_grad()
def padding(memory: ProductKeyMemory, real_queries: Callable[[float, bool], Tensor], shown: float) -> go.Figure:
    """`real_queries(share of padding, masked)` gives the normalised queries of the real tokens."""
    picture = figure("", panels=(f"One coordinate, with {shown:.0%} padding", "KL from even use"), barmode="overlay")
    shares, coordinate = [0, 0.25, 0.5, 0.75, 0.9], real_queries(shown, False).flatten(1).mean(0).abs().argmax()
    for name, masked, colour in [("padding counted", False, RED), ("padding masked", True, BLUE)]:
        values = real_queries(shown, masked).flatten(1)[:, coordinate].tolist()
        picture.add_histogram(x=values, marker_color=colour, opacity=0.6, showlegend=False, row=1, col=1)
        divergences = []
        for share in shares:
            scores, slots = memory.search(real_queries(share, masked))
            totals = weight_by_slot(slots, scores.softmax(-1), memory.config.slots)
            divergences.append(Usage.of(totals).kl)
        picture.add_scatter(x=shares, y=divergences, name=name, line_color=colour, row=1, col=2)
    picture.update_xaxes(title_text="value after BatchNorm (the worst coordinate)", zeroline=True, col=1)
    picture.update_yaxes(title_text="real tokens", col=1).update_yaxes(rangemode="tozero", col=2)
    return picture.update_xaxes(title_text="share of the batch that is padding", tickformat=".0%", col=2)
