"""The figures of lesson 1."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import plotly.graph_objects as go
import torch
from torch import Tensor

from pkm_explore.course.figures.matrices import Fill, draw_arrow, draw_matrix, label_rows, signed
from pkm_explore.course.style import figure
from pkm_explore.views.canvas import BLUE, GREY, INK, ORANGE, Canvas, clipped
from pkm_explore.views.picture import Picture, escape


def table_lookup(query: Tensor, K: Tensor, V: Tensor, weights: Tensor, rule: str, name: str = "input x") -> Picture:
    """One read of a small table, with its numbers. `rule` names the step from scores to weights."""
    top, cell = 112, (50, 30)
    bottom, keys_end = top + 30 * len(K), 70 + 50 * K.shape[1]
    values_start = keys_end + 390
    canvas = Canvas("A read of a key-value memory", values_start + 50 * V.shape[1] + 4, bottom + 78)

    def column(x: float, title: str, matrix: Tensor, fade: bool = False) -> None:
        def fill(row: int, place: int) -> Fill:
            return (GREY, 0.08) if fade and not weights[row] else signed(matrix)(row, place)

        canvas.text(x + 25 * matrix.shape[1], top - 16, title, "middle", font_weight=600)
        draw_matrix(canvas, x, top, matrix, fill, cell)

    canvas.text((70 + keys_end) / 2, 12, name, "middle", font_weight=600)
    draw_matrix(canvas, 70, 28, query[None], cell=cell)
    canvas.caption((70 + keys_end) / 2, 72, "is compared with", "middle")
    label_rows(canvas, 60, top, [f"slot {slot}" for slot in range(len(K))])
    column(70, "keys K", K)
    draw_arrow(canvas, keys_end + 12, keys_end + 98, (top + bottom) / 2, "dot product")
    column(keys_end + 110, "scores s", (K @ query)[:, None])
    draw_arrow(canvas, keys_end + 170, keys_end + 278, (top + bottom) / 2, rule)
    column(keys_end + 290, "weights w", weights[:, None], fade=True)
    for slot in range(len(K)):
        canvas.caption(keys_end + 365, top + 30 * slot + 15, "×", "middle")
    column(values_start, "values V", V, fade=True)
    canvas.line(keys_end + 290, bottom + 12, canvas.width - 4, bottom + 12, INK)
    canvas.text(values_start - 12, bottom + 39, "their sum, the output y", "end", font_weight=600)
    draw_matrix(canvas, values_start, bottom + 24, (weights @ V)[None], cell=cell)
    return canvas.picture()


def two_kinds_of_keys(texts: Sequence[tuple[list[str], Tensor]], block_keys: Tensor, shown: int = 14) -> Picture:
    """For each text, attention's keys (token, d) beside the first of a feed-forward block's (slot, d)."""
    rows, cell = max(len(tokens) for tokens, _ in texts), (18, 20)
    canvas = Canvas("Attention's keys and a block's", 830, 40 + len(texts) * (20 * rows + 50))
    varied = torch.cat([keys for _, keys in texts]).std(0).topk(shown).indices.sort().values
    canvas.text(130, 12, "attention: a key for each token", font_weight=600)
    canvas.text(540, 12, f"feed-forward block: {len(block_keys)} keys", font_weight=600)
    for number, (tokens, keys) in enumerate(texts):
        top = 64 + number * (20 * rows + 50)
        canvas.line(0, top - 34, 830, top - 34, stroke_opacity=0.4)
        canvas.text(0, top - 17, clipped(f"“{''.join(tokens)}”", 800), font_style="italic")
        label_rows(canvas, 122, top, [clipped(token, 110) for token in tokens], 20)
        draw_matrix(canvas, 130, top, keys[:, varied], cell=cell, numbers=False)
        label_rows(canvas, 532, top, [*(f"slot {slot}" for slot in range(rows - 1)), "⋮"], 20)
        draw_matrix(canvas, 540, top, block_keys[: rows - 1, :shown], cell=cell, numbers=False)
    note = f"{shown} of each key's {block_keys.shape[1]} numbers (for attention, the most varied). Blue is positive."
    canvas.caption(130, canvas.height - 10, note)
    return canvas.picture()


class Moment(NamedTuple):
    """A small memory at one step of its training."""

    keys: Tensor
    output: Tensor


def _degrees(points: Tensor) -> list[float]:
    return (torch.atan2(points[:, 1], points[:, 0]).rad2deg() % 360).tolist()


def learning_memory(queries: Tensor, target: Tensor, history: Sequence[Moment], step: int) -> go.Figure:
    """Keys in the plane with their paths so far, and the output for queries all round the circle."""
    keys, output = history[step]
    title = f"Step {step}: mean squared error {(output - target).square().mean():.3f}"
    plot = figure(title, panels=("the keys, and their paths", "the output for every query"), height=420, width=840)
    paths = torch.stack([moment.keys for moment in history[: step + 1]], dim=1)
    x, y = ([at for path in paths[..., axis].tolist() for at in (*path, None)] for axis in (0, 1))
    plot.add_scatter(x=x, y=y, mode="lines", line={"color": GREY, "width": 1}, showlegend=False, row=1, col=1)
    marker = {"color": ORANGE, "size": 11}
    plot.add_scatter(x=keys[:, 0], y=keys[:, 1], mode="markers", marker=marker, name="keys", row=1, col=1)
    plot.add_scatter(x=_degrees(queries), y=target, line={"color": GREY, "dash": "dot"}, name="target", row=1, col=2)
    plot.add_scatter(x=_degrees(queries), y=output, line_color=BLUE, name="output", row=1, col=2)
    reach = 1.1 * max(moment.keys.abs().max().item() for moment in history)
    plot.update_xaxes(range=[-reach, reach], title="first number", constrain="domain", col=1)
    plot.update_yaxes(range=[-reach, reach], title="second number", scaleanchor="x", constrain="domain", col=1)
    plot.update_xaxes(title="the input's angle", tickvals=[0, 90, 180, 270, 360], ticksuffix="°", col=2)
    return plot.update_yaxes(range=[-1.3, 1.3], col=2)


def keys_over_training(queries: Tensor, target: Tensor, history: Sequence[Moment]) -> go.Figure:
    """Which slot scores best for each query, at every step."""
    plot = figure("Each slot's stretch of the circle, as training goes on", "the input's angle", height=430)
    owners = torch.stack([(queries @ moment.keys.T).argmax(-1) for moment in history])
    steps, places = (owners != owners.roll(1, dims=1)).nonzero().T
    angles = torch.tensor(_degrees(queries))
    dots = {"mode": "markers", "marker": {"color": ORANGE, "size": 3}}
    drawn = (steps % 3 == 0) | (steps < 50)  # the borders move fast only at first
    plot.add_scatter(x=angles[places][drawn], y=steps[drawn], name="the best slot changes", **dots)
    plot.add_scatter(x=angles, y=target, line={"color": "#d4d4d4", "width": 7}, name="target", yaxis="y2")
    plot.add_scatter(x=angles, y=history[-1].output, line_color=BLUE, name="output at the end", yaxis="y2")
    plot.update_xaxes(tickvals=[0, 90, 180, 270, 360], ticksuffix="°", range=[0, 360])
    return plot.update_layout(yaxis={"domain": [0, 0.7], "title": "step"}, yaxis2={"domain": [0.76, 1], "dtick": 1})


def _errors(weights: Tensor, values: Tensor, ks: Sequence[int]) -> list[float]:
    """The size of what is lost by reading only each token's k heaviest slots, as a share of the whole read."""
    ranks, whole = weights.argsort(descending=True).argsort(), weights @ values
    return [(((weights * (ranks >= k)) @ values).norm() / whole.norm()).item() for k in ks]


def heaviest_slots(tokens: list[str], weights: Tensor, values: Tensor, k: int, token: int = -1) -> go.Figure:
    (error,), ordered = _errors(weights, values, [k]), weights[token].sort(descending=True).values
    title = f"Reading {k} of {len(values)} slots: an error of {error:.0%} over the whole text"
    plot = figure(title, f"slots, heaviest first, at the token “{escape(tokens[token].strip())}”", "weight", bargap=0)
    places = torch.arange(1, len(values) + 1)
    plot.add_bar(x=places[:k], y=ordered[:k], name="read", marker_color=BLUE)
    plot.add_bar(x=places[k:], y=ordered[k:], name="left out", marker_color=GREY)
    return plot.update_layout(barmode="overlay", showlegend=True).update_traces(marker_line_width=0)


def error_against_k(weights: Tensor, values: Tensor) -> go.Figure:
    ks = list(range(len(values) + 1))
    plot = figure("What is lost by reading only the k heaviest slots", "slots read, k", "error")
    return plot.add_scatter(x=ks, y=_errors(weights, values, ks), line_color=BLUE).update_yaxes(tickformat=".0%")


def cost_of_a_read(power: int, k: int = 32, width: int = 512) -> go.Figure:
    """For 2^power slots, with keys and values of one width."""
    slots, ways = 2**power, ["read every slot", f"read the best {k}"]
    title = f"N = {slots:,}: reading only the best {k} saves {(slots - k) / (2 * slots):.1%}"
    plot = figure(title, "multiply-adds for one token", height=260, barmode="stack", legend_traceorder="normal")
    plot.add_bar(y=ways, x=[slots * width] * 2, name="scoring keys", marker_color=ORANGE, orientation="h")
    plot.add_bar(y=ways, x=[slots * width, k * width], name="reading values", marker_color=BLUE, orientation="h")
    return plot.update_yaxes(autorange="reversed")


def cost_against_size(k: int = 32, width: int = 512) -> go.Figure:
    sizes = [2**power for power in range(math.ceil(math.log2(k)), 21)]
    title = f"The cost of a lookup with flat keys (k = {k}, widths of {width})"
    plot = figure(title, "slots, N (log scale)", "multiply-adds (log scale)")
    plot.add_scatter(x=sizes, y=[slots * width for slots in sizes], name="scoring N keys", line_color=ORANGE)
    plot.add_scatter(x=sizes, y=[k * width] * len(sizes), name="reading k values", line_color=BLUE)
    block = {"name": f"a whole feed-forward block<br>of {4 * width:,} slots", "line": {"color": GREY, "dash": "dot"}}
    plot.add_scatter(x=sizes, y=[8 * width**2] * len(sizes), **block)
    return plot.update_traces(mode="lines").update_xaxes(type="log", dtick=1).update_yaxes(type="log", dtick=1)
