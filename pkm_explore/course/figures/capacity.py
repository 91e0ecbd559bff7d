"""Figures about random facts: how many a block holds, at what cost, and how sure we can be."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

import plotly.graph_objects as go
import torch
from torch import Tensor, nn

from pkm_explore.course.rivals import cost_of, parts_of
from pkm_explore.course.style import figure
from pkm_explore.results.tables import Markdown, written
from pkm_explore.views.canvas import BLUE, GREEN, GREY, ORANGE, PINK, RED, Canvas
from pkm_explore.views.picture import Picture

COLOURS = {
    "feed-forward": ORANGE,
    "wide feed-forward": RED,
    "experts": GREEN,
    "flat keys": GREY,
    "product keys": BLUE,
    "cache": PINK,
}
ROLES = {"finding": ("keys, router or query", GREEN), "reading": ("values", BLUE)}
IDLE = f"{GREY}60"  # translucent


def fact_cards(inputs: Tensor, labels: Tensor) -> Picture:
    cell, left, top = 22, 56, 24
    right = left + cell * inputs.shape[1]
    canvas = Canvas("Some random facts", right + 100, top + (cell + 4) * len(inputs))
    canvas.caption(
        (left + right) / 2, 9, f"input: {inputs.shape[1]} random numbers, blue above 0 and orange below", "middle"
    )
    canvas.caption(right + 56, 9, "label", "middle")
    for number, (numbers, label) in enumerate(zip(inputs.tolist(), labels.tolist(), strict=True)):
        y = top + (cell + 4) * number
        canvas.caption(0, y + cell / 2, f"fact {number}")
        for place, x in enumerate(numbers):
            shade = min(abs(x) / 2, 1.0)
            canvas.rect(left + cell * place, y, cell - 1, cell, BLUE if x > 0 else RED, fill_opacity=shade)
        canvas.text(right + 20, y + cell / 2, "→", "middle")
        canvas.text(right + 56, y + cell / 2, str(label), "middle", font_weight=600)
    return canvas.picture()


def filling(counts: Sequence[int], learned: dict[str, list[float]], labels: int) -> go.Figure:
    picture = figure("", "facts given", panels=("Share of the facts learned", "Bits that this takes, at least"))
    for name, shares in learned.items():
        look = {"x": list(counts), "name": name, "legendgroup": name, "line_color": COLOURS[name], "row": 1}
        bits = [count * _bits_a_fact(labels, share) for count, share in zip(counts, shares, strict=True)]
        picture.add_scatter(y=shares, col=1, **look).add_scatter(y=bits, col=2, showlegend=False, **look)
    picture.update_xaxes(type="log", tickvals=list(counts), tickformat=",")
    return picture.update_yaxes(tickformat=".0%", range=[0, 1.05], col=1).update_yaxes(rangemode="tozero", col=2)


def footprints(blocks: dict[str, nn.Module], x: Tensor) -> Picture:
    """One square for each stored vector, coloured if the input `x` is multiplied by it."""
    across, cell, pitch, top, gap = 32, 4, 150, 52, 6
    parts = {name: parts_of(block, x) for name, block in blocks.items()}
    tallest = max(sum(cell * math.ceil(len(part.touched) / across) + gap for part in own) for own in parts.values())
    canvas = Canvas("What each block stores, and what one input touches", pitch * len(blocks), top + tallest)
    canvas.legend(0, 9, {f"touched: {name}": colour for name, colour in ROLES.values()} | {"left alone": IDLE})
    for number, (name, own) in enumerate(parts.items()):
        left, y = pitch * number, top
        canvas.text(left, top - 13, name, font_weight=600)
        for role, touched in own:
            for lit, colour, side in [(False, IDLE, cell - 1), (True, ROLES[role][1], cell - 0.5)]:
                places = (divmod(place, across) for place in (touched == lit).nonzero().flatten().tolist())
                path = "".join(f"M{left + cell * j} {y + cell * i}h{side}v{side}h-{side}z" for i, j in places)
                canvas.add("path", d=path, fill=colour)
            y += cell * math.ceil(len(touched) / across) + gap
    return canvas.picture()


def league_table(blocks: dict[str, nn.Module], learned: dict[str, list[float]], width: int) -> Markdown:
    body = [
        [name, *(f"{count:,}" for count in cost_of(block, width)), ", ".join(f"{x:.1%}" for x in learned[name])]
        for name, block in blocks.items()
    ]
    return Markdown(written(["", "numbers stored", "multiplications for one input", "facts learned, by seed"], body))


def recall_bars(recalls: dict[str, list[float]], noises: Sequence[float], noise: float) -> go.Figure:
    shares = [own[list(noises).index(noise)] for own in recalls.values()]
    picture = figure(f"Facts recalled from inputs with noise of size {noise:g}", height=340, width=820)
    colours = [COLOURS[name] for name in recalls]
    picture.add_bar(x=list(recalls), y=shares, marker_color=colours, texttemplate="%{y:.0%}", textposition="outside")
    return picture.update_yaxes(tickformat=".0%", range=[0, 1.12])


def recall_lines(recalls: dict[str, list[float]], noises: Sequence[float]) -> go.Figure:
    picture = figure("Facts recalled from noisy inputs", "size of the noise (the inputs' own is 1)")
    for name, shares in recalls.items():
        picture.add_scatter(x=list(noises), y=shares, name=name, line_color=COLOURS[name])
    return picture.update_yaxes(tickformat=".0%", range=[0, 1.05])


def two_teams(scores: Sequence[float], seeds: int) -> go.Figure:
    """The runs are dealt to two teams in turn, and each reports its first `seeds`."""
    teams = {"team A": list(scores[0::2][:seeds]), "team B": list(scores[1::2][:seeds])}
    gap = fmean(teams["team A"]) - fmean(teams["team B"])
    title = f"The same model twice: team {'A' if gap > 0 else 'B'} “wins” by {100 * abs(gap):.1f} points"
    picture = figure(title, x="share of the facts learned", height=340, legend={"orientation": "h", "y": 1.14})
    rows = [row for row, runs in enumerate(teams.values()) for _ in runs]
    every_run = [score for runs in teams.values() for score in runs]
    picture.add_scatter(x=every_run, y=rows, mode="markers", name="one run", marker={"color": GREY, "size": 9})
    for name, divisor, colour, drop in [("deviation", 1, ORANGE, 0.17), ("error", seeds**0.5, BLUE, 0.34)]:
        bars = {"array": [stdev(runs) / divisor if seeds > 1 else 0 for runs in teams.values()], "thickness": 3}
        look = {"mode": "markers", "marker": {"color": colour, "size": 10}, "name": f"mean ± standard {name}"}
        picture.add_scatter(x=list(map(fmean, teams.values())), y=[drop, 1 + drop], error_x=bars, **look)
    picture.update_yaxes(tickvals=[0.17, 1.17], ticktext=list(teams), range=[1.6, -0.3], showgrid=False, zeroline=False)
    reach = max(scores) - min(scores)
    return picture.update_xaxes(tickformat=".1%", range=[min(scores) - 0.3 * reach, max(scores) + 0.3 * reach])


def bar_lengths(scores: Sequence[float]) -> go.Figure:
    counts = list(range(2, len(scores) + 1))
    deviations = [100 * stdev(scores[:count]) for count in counts]
    errors = [deviation / count**0.5 for deviation, count in zip(deviations, counts, strict=True)]
    picture = figure("The two bars, as runs are added", "seeds", "percentage points", height=320)
    picture.add_scatter(x=counts, y=deviations, name="standard deviation", line_color=ORANGE)
    picture.add_scatter(x=counts, y=errors, name="standard error", line_color=BLUE)
    return picture.update_yaxes(rangemode="tozero")


def _bits_a_fact(labels: int, accuracy: float) -> float:
    guesses = torch.full((labels,), (1 - accuracy) / (labels - 1)).index_fill(0, torch.tensor(0), accuracy)
    return guesses.xlogy(guesses * labels).sum().item() / math.log(2)
