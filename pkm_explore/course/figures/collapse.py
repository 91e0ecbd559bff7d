"""Time-lapses of a memory in training: which slots are read, and how alike the queries are."""

from collections.abc import Sequence
from typing import NamedTuple

import plotly.graph_objects as go
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pkm_explore.analysis.slot_usage import Usage, weight_by_slot
from pkm_explore.course.style import figure
from pkm_explore.memory.probe import Call, probing
from pkm_explore.results.tables import Markdown, written
from pkm_explore.views.canvas import BLUE, GREEN, GREY, ORANGE

STEPS = (0, 1, 2, 3, 5, 8, 12, 20, 30, 45, 65, 90, 120, 160, 200, 250, 300)  # closer early on, when most changes
NORM_COLOURS = {"none": GREY, "layer": ORANGE, "batch": BLUE, "sphering": GREEN}
NORM_NAMES = {"none": "no normalisation", "batch": "BatchNorm", "layer": "LayerNorm", "sphering": "sphering"}
DEAD, DEAD_COLOUR = -1.5, "#f1ca73"  # below the log scale of the live slots, which runs from −1 to 1
COSINE_BINS = 40
WIDTH = 840  # of three panels in a widget, which would otherwise be 700 pixels


class Frame(NamedTuple):
    step: int
    slot_weights: Tensor
    cosines: Tensor
    """Between the queries of pairs of different inputs."""
    learned: float
    top_weight: float
    """The largest of a lookup's k weights, on average."""


Film = Sequence[Frame]


@torch.no_grad()
def take_frame(model: nn.Module, inputs: Tensor, labels: Tensor, step: int) -> Frame:
    """Of a classifier in training, which holds one memory."""
    calls: list[Call] = []
    with probing(calls.append):
        learned = (model.eval()(inputs).argmax(-1) == labels).float().mean().item()
    memory, hidden, slots, weights, _ = calls[0]
    queries = memory.queries(hidden).flatten(1)
    model.train()
    totals = weight_by_slot(slots, weights, memory.config.slots)
    cosines = F.cosine_similarity(queries[1:], queries[:-1])
    return Frame(step, totals, cosines, learned, weights.amax(-1).mean().item())


def add_grid(picture: go.Figure, slot_weights: Tensor, column: int, row: int = 1, scale: bool = False) -> None:
    """The n × n slots in the colours of the app's Model page. `scale` adds their key, at the right."""
    picture.add_trace(_grid(slot_weights, scale), row=row, col=column)
    anchor = picture.data[-1].xaxis
    picture.update_xaxes(visible=False, constrain="domain", row=row, col=column)
    picture.update_yaxes(visible=False, constrain="domain", autorange="reversed", row=row, col=column)
    picture.update_yaxes(scaleanchor=anchor, row=row, col=column)


def moment(film: Film, step: int) -> go.Figure:
    frame = next(frame for frame in film if frame.step == step)
    use, steps = Usage.of(frame.slot_weights), [frame.step for frame in film]
    title = f"Step {step}: {len(frame.slot_weights) - use.dead:,} of {len(frame.slot_weights):,} slots are read"
    panels = ("How alike are two queries?", "Slots read", "The slots")
    picture = figure(title, panels=panels, showlegend=False, width=WIDTH, height=360)
    pairs = frame.cosines.clamp(-1, 1).histc(COSINE_BINS, -1, 1) / len(frame.cosines)
    middles = (torch.arange(COSINE_BINS) + 0.5) * 2 / COSINE_BINS - 1
    picture.add_bar(x=middles.tolist(), y=pairs.tolist(), marker_color=GREY, row=1, col=1)
    picture.update_xaxes(title_text="cosine of their angle", range=[-1.03, 1.03], col=1)
    picture.update_yaxes(title_text="share of pairs", tickformat=".0%", col=1)
    usages = [Usage.of(each.slot_weights).usage for each in film]
    picture.add_scatter(x=steps, y=usages, mode="lines", line_color=GREY, row=1, col=2)
    picture.add_scatter(x=[step], y=[use.usage], marker={"size": 13, "color": BLUE}, row=1, col=2)
    picture.update_xaxes(title_text="step", range=[-0.04 * steps[-1], 1.04 * steps[-1]], col=2)
    picture.update_yaxes(tickformat=".0%", range=[-0.04, 1], col=2)
    add_grid(picture, frame.slot_weights, 3, scale=True)
    return picture


def strip(film: Film, steps: Sequence[int]) -> go.Figure:
    frames = [frame for frame in film if frame.step in steps]
    panels = tuple(f"step {frame.step}<br>{Usage.of(frame.slot_weights).usage:.1%} read" for frame in frames)
    picture = figure("", panels=panels, height=240, margin={"l": 10, "t": 60, "b": 10})
    for column, frame in enumerate(frames, 1):
        add_grid(picture, frame.slot_weights, column, scale=column == len(frames))
        left = (column - 1) / len(frames)  # closer together than panels with axes need to be
        picture.update_xaxes(domain=[left, left + 0.94 / len(frames)], col=column)
        picture.layout.annotations[column - 1].x = left + 0.47 / len(frames)
    return picture


def side_by_side(films: dict[str, Film]) -> go.Figure:
    """By kind of normalisation. It opens on the last frame, and plays in the browser, with no kernel behind it."""
    picture = figure("", panels=tuple(map(NORM_NAMES.__getitem__, films)), height=400, margin={"l": 10, "t": 40})
    for column, film in enumerate(films.values(), 1):
        add_grid(picture, film[-1].slot_weights, column, scale=column == len(films))
    picture.frames = [
        go.Frame(name=str(frames[0].step), data=[go.Heatmap(z=_shades(frame.slot_weights)) for frame in frames])
        for frames in zip(*films.values(), strict=True)
    ]
    pace = {"frame": {"duration": 350, "redraw": True}, "transition": {"duration": 0}, "mode": "immediate"}
    stops = [{"label": frame.name, "method": "animate", "args": [[frame.name], pace]} for frame in picture.frames]
    slider = {"steps": stops, "active": len(stops) - 1, "currentvalue": {"prefix": "step "}, "x": 0.12, "len": 0.88}
    play = {"label": "▶ Play", "method": "animate", "args": [None, pace]}
    button = {"type": "buttons", "buttons": [play], "showactive": False, "x": 0, "xanchor": "left", "y": -0.12}
    return picture.update_layout(sliders=[slider], updatemenus=[button])


def curves(films: dict[str, Film]) -> go.Figure:
    """By kind of normalisation."""
    picture = figure("", "step", panels=("Slots read", "KL from even use", "Facts learned"), height=360)
    for norm, film in films.items():
        figures = [(*Usage.of(frame.slot_weights)[:2], frame.learned) for frame in film]
        look = {"name": NORM_NAMES[norm], "legendgroup": norm, "mode": "lines", "line_color": NORM_COLOURS[norm]}
        for column, values in enumerate(zip(*figures, strict=True), 1):
            steps = [frame.step for frame in film]
            picture.add_scatter(x=steps, y=values, showlegend=column == 1, row=1, col=column, **look)
    for column in (1, 3):
        picture.update_yaxes(tickformat=".0%", range=[0, 1], col=column)
    return picture.update_yaxes(rangemode="tozero").update_layout(legend={"orientation": "h", "y": 1.3})


def last_frames(films: dict[str, Film]) -> Markdown:
    body = []
    for name, (*_, frame) in films.items():
        use = Usage.of(frame.slot_weights)
        figures = f"{use.usage:.1%} {use.kl:.2f} {frame.cosines.mean():z.2f} {frame.top_weight:.2f} {frame.learned:.1%}"
        body.append([NORM_NAMES.get(name, name), *figures.split()])
    head = ["at the last step", "slots read", "KL", "mean cosine of queries", "largest weight", "facts learned"]
    return Markdown(written(head, body))


def _shades(slot_weights: Tensor) -> list[list[float]]:
    logarithms = (slot_weights / slot_weights.mean()).double().log10().clamp(-1, 1).round(decimals=2)
    return logarithms.where(slot_weights > 0, DEAD).view(round(len(slot_weights) ** 0.5), -1).tolist()


def _grid(slot_weights: Tensor, scale: bool) -> go.Heatmap:
    key = {"tickvals": [-1.3, -1, 0, 1], "ticktext": ["never read", "0.1×", "an even share", "10×"], "thickness": 12}
    return go.Heatmap(
        z=_shades(slot_weights),
        zmin=DEAD,
        zmax=1,
        colorscale=[(0, DEAD_COLOUR), (0.19, DEAD_COLOUR), (0.19, "white"), (1, BLUE)],
        showscale=scale,
        colorbar=key,
        hovertemplate="row %{y}, column %{x}<extra></extra>",
    )
