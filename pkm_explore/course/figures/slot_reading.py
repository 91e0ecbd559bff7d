"""Figures for reading and editing a trained memory, each with room for a control beside the claim."""

from collections.abc import Sequence

import numpy as np
import plotly.graph_objects as go
import torch

from pkm_explore.analysis.labels.label import token_list
from pkm_explore.analysis.slot_index.slots import Slots
from pkm_explore.course.style import figure, plain, shades, wrapped
from pkm_explore.errors import UserError
from pkm_explore.views.canvas import BLUE, GREY, ORANGE

ScoredTokens = Sequence[tuple[str, float]]


def push_panels(lists: dict[str, ScoredTokens]) -> go.Figure:
    """Lists of (token, push) side by side, on one scale."""
    drawn = figure("What each vector promotes", x="push, against a typical slot's", panels=tuple(lists), height=360)
    for column, tokens in enumerate(lists.values(), start=1):
        drawn.add_trace(_bars(tokens, [BLUE] * len(tokens), "%{x:.1f}×"), row=1, col=column)
        drawn.update_yaxes(_token_axis(tokens), row=1, col=column)
    longest = max(push for tokens in lists.values() for _, push in tokens)
    return drawn.update_xaxes(range=[0, 1.5 * longest]).update_layout(margin_t=80)


def next_token_bars(title: str, tokens: ScoredTokens) -> go.Figure:
    """(token, probability), on one fixed log scale, so that both small and large changes show."""
    axis = {"type": "log", "tickformat": ".3~%", "range": [-5, 0.6], "dtick": 1}
    drawn = figure(title, x="probability of coming next (log scale)", height=420, xaxis=axis)
    drawn.add_trace(_bars(tokens, [ORANGE] * len(tokens), "%{x:.3%}"))
    return drawn.update_yaxes(_token_axis(tokens), automargin=False).update_layout(margin_l=110)


def neighbours_on_map(slots: Slots, slot: int, count: int) -> go.Figure:
    """Where on the map a slot's `count` most similar values lie."""
    if slots.index is None:
        raise UserError("This model has no slot index, and so no map")
    places, similar = slots.index.positions, slots.nearest(slot, count)
    beside = (places - places[slot]).norm(dim=1).argsort()[1 : count + 1].tolist()
    kept = len({found.slot for found in similar} & set(beside))
    title = f"Slot {slot}: {kept} of its {count} most similar values are among its {count} nearest on the map"
    drawn = figure(title, height=500, legend={"orientation": "h", "y": 0})

    low, high = places.quantile(torch.tensor([0.004, 0.996]), dim=0)  # a few far-flung slots would shrink the rest
    places = places.clamp(low, high)
    density, across, up = np.histogram2d(places[:, 0].numpy(), places[:, 1].numpy(), bins=70)
    drawn.add_heatmap(z=density.T**0.5, x=across, y=up, colorscale=shades(GREY), showscale=False, hoverinfo="skip")
    ends, centre = places[[found.slot for found in similar]], places[slot]
    spokes = torch.stack([centre.expand_as(ends), ends], dim=1).flatten(0, 1).T.tolist()
    drawn.add_scatter(
        x=spokes[0], y=spokes[1], mode="lines", line={"color": ORANGE, "width": 1}, hoverinfo="skip", showlegend=False
    )
    drawn.add_scatter(
        x=ends[:, 0].tolist(),
        y=ends[:, 1].tolist(),
        mode="markers",
        name="most similar values (point at one)",
        marker={"color": ORANGE, "size": 9, "line": {"color": "black", "width": 0.5}},
        hovertext=[plain(f"{found.slot}: {found.label} (cosine {found.score:.2f})") for found in similar],
        hoverinfo="text",
    )
    ring = {"symbol": "circle-open", "color": BLUE, "size": 18, "line": {"width": 3}}
    drawn.add_scatter(x=[float(centre[0])], y=[float(centre[1])], mode="markers", name=f"slot {slot}", marker=ring)
    return drawn.update_xaxes(visible=False).update_yaxes(visible=False, scaleanchor="x")


def spill_figure(
    answer: str,
    overlaps: dict[str, float],
    chances: dict[str, Sequence[float]],
    measure: str = "overlap with the taught prompt",
) -> go.Figure:
    """`overlaps` is by prompt. `chances` gives, for each edit, the probability of `answer` after those prompts."""
    order = sorted(range(len(overlaps)), key=list(overlaps.values()).__getitem__, reverse=True)
    prompts, rows = list(overlaps), list(range(len(overlaps)))
    panels = (wrapped(measure, 16), wrapped(f"probability of “{answer.strip()}”", 16))
    drawn = figure("Where an edit lands", panels=panels, height=210 + 38 * len(rows))
    drawn.add_bar(
        x=[overlaps[prompts[place]] for place in order],
        y=rows,
        orientation="h",
        marker_color=GREY,
        texttemplate="%{x:.2f}",
        hoverinfo="skip",
        showlegend=False,
    )
    for (name, chance), colour in zip(chances.items(), (ORANGE, BLUE), strict=True):
        lengths = [chance[place] for place in order]
        drawn.add_bar(x=lengths, y=rows, orientation="h", name=plain(name), marker_color=colour, row=1, col=2)
    names = [wrapped(prompts[place], 28) + " " for place in order]
    drawn.update_yaxes(tickvals=rows, ticktext=names, range=[len(rows), -1])
    drawn.update_yaxes(showticklabels=False, row=1, col=2).update_xaxes(tickformat=".0%", nticks=4, row=1, col=2)
    below = {"orientation": "h", "x": 1, "xanchor": "right", "y": -0.7 / len(rows)}
    return drawn.update_layout(legend=below, margin_t=100)


def _bars(tokens: ScoredTokens, colours: list[str], written: str) -> go.Bar:
    return go.Bar(
        x=[size for _, size in tokens],
        y=list(range(len(tokens))),  # not the tokens themselves: two that read alike would share a bar
        orientation="h",
        marker_color=colours,
        texttemplate=written,
        textposition="outside",
        hoverinfo="skip",
        showlegend=False,
    )


def _token_axis(tokens: ScoredTokens) -> dict[str, object]:
    names = [plain(token_list([token])) + " " for token, _ in tokens]
    return {"tickvals": list(range(len(tokens))), "ticktext": names, "range": [len(tokens) - 0.5, -0.5]}
