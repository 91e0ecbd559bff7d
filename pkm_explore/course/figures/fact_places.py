"""The figures of lesson 10: where a fact is read, what removing it does, and what learning new ones costs."""

from collections.abc import Sequence
from statistics import fmean

import plotly.graph_objects as go
import torch
from torch import Tensor

from pkm_explore import results
from pkm_explore.analysis.reading.trace import Trace
from pkm_explore.api import Model
from pkm_explore.course.style import figure, plain
from pkm_explore.results.reports.forgetting import METHODS
from pkm_explore.views.canvas import BLUE, GREEN, GREY, ORANGE, Canvas
from pkm_explore.views.picture import Picture

ROLES = (BLUE, ORANGE, GREY)  # the fact itself, another about its subject, and the control
BELOW = {"orientation": "h", "y": -0.25}  # a legend at the side would take half of a small screen

Costs = tuple[float, float]
"""The share of its earlier facts that a model lost, and the rise in its loss on prose."""


def route(model: Model, prompt: str) -> Picture:
    """What the memory adds at each token of a prompt, and the way from there to the prediction."""
    trace = model.trace(prompt)
    values = model.values(trace.slots.flatten().tolist()).view(*trace.slots.shape, -1)
    lengths = (trace.weights[..., None] * values).sum((1, 2)).norm(dim=1).tolist()
    answer = model.generate(prompt, tokens=3, temperature=0)
    return draw_route(trace.tokens, lengths, answer, trace.layer, numbers=True)


def draw_route(tokens: list[str], lengths: list[float], answer: str, memory_layer: int, numbers: bool) -> Picture:
    layers, source, last = 6, lengths.index(max(lengths)), len(lengths) - 1
    left, across, down, top = 70, 96, 40, 44
    right = left + across * len(lengths)
    canvas = Canvas("The way from a slot to the answer", right + 320, top + down * layers + 30)

    def centre(token: int, layer: int) -> tuple[float, float]:
        return left + across * (token + 0.5), top + down * (layers - layer - 0.5)

    def note(layer: int, colour: str, first: str, second: str) -> None:
        canvas.legend(right + 4, centre(0, layer)[1] - 9, {first: colour})
        canvas.caption(right + 18, centre(0, layer)[1] + 9, second)

    for layer in range(layers):
        canvas.caption(left - 8, centre(0, layer)[1], f"layer {layer}", "end")
        if memory_layer < layer and source < last:
            (x1, y1), (x2, y2) = centre(source, layer - 1), centre(last, layer)
            canvas.line(x1 + 28, y1 - 12, x2 - 28, y2 + 12, GREEN, stroke_width=2.5)
        for token, length in enumerate(lengths):
            x, y = centre(token, layer)
            canvas.rect(x - 30, y - 13, 60, 26, GREY, fill_opacity=0.15, rx=5)
            if layer == memory_layer:
                canvas.rect(x - 30, y - 13, 60, 26, BLUE, fill_opacity=0.6 * length / max(lengths), stroke=BLUE, rx=5)
                canvas.text(x, y, f"{length:.0f}" if numbers else "", "middle")
    for token, text in enumerate(tokens):
        canvas.text(centre(token, 0)[0], top + down * layers + 14, text.strip(), "middle", 16, font_weight=600)
    canvas.text(centre(last, 0)[0], 12, f"{answer.strip()} …", "middle", 16, font_weight=600)
    canvas.text(centre(last, 0)[0], 34, "↑", "middle", 16)
    note(memory_layer + 2, GREEN, "Attention in the layers above can", "carry that vector to later tokens.")
    second = "a vector of this length to each state." if numbers else "a vector to the subject's state."
    note(memory_layer, BLUE, "The memory is in this layer. It adds", second)
    return canvas.picture()


def turning_up(volumes: Tensor, log_probabilities: Sequence[float], answer: str) -> go.Figure:
    title = plain(f"The log-probability of “{answer.strip()}” as its slots are turned up")
    plot = figure(title, "volume: 0 is silent, and 1 is the model as it is", "log-probability, in nats", height=330)
    return plot.add_scatter(x=volumes, y=list(log_probabilities), line_color=BLUE, mode="lines+markers")


def answers_left(silenced: int, labels: Sequence[str], probabilities: Tensor) -> go.Figure:
    """One bar for each of three facts: the one that was attributed, another about its subject, and a control."""
    plot = figure(f"Slots silenced: {silenced}", "probability of the right answer", height=260)
    names = [plain(label) + " " for label in labels]
    bars = {"orientation": "h", "marker_color": ROLES, "texttemplate": "%{x:.0%}", "textposition": "outside"}
    plot.add_bar(x=probabilities, y=names, hoverinfo="skip", **bars)
    return plot.update_xaxes(range=[0, 1.1], tickformat=".0%").update_yaxes(autorange="reversed")


def removal(probabilities: Tensor) -> go.Figure:
    """`probabilities` is (country, slots silenced, fact), with the facts of `answers_left`."""
    title = f"Silencing the slots that rank first for a capital, in {len(probabilities)} countries"
    plot = figure(title, "slots silenced (thin lines are countries, thick are means)", "probability")
    names = ("that capital", "the same country's currency", "control: another country's capital")
    for name, colour, lines in zip(names, ROLES, probabilities.unbind(2), strict=True):
        for line in lines:
            plot.add_scatter(y=line, mode="lines", line={"color": colour, "width": 1}, opacity=0.35, showlegend=False)
        plot.add_scatter(y=lines.mean(0), name=name, line={"color": colour, "width": 4})
    return plot.update_xaxes(dtick=1).update_yaxes(tickformat=".0%", range=[-0.03, 1.05]).update_layout(legend=BELOW)


def reads_against_background(traces: list[Trace], subject: str, rows: Tensor, background: Tensor) -> go.Figure:
    """One dot for each slot in `rows`. `background` is (text, row), and counts reads."""
    slots = torch.cat([trace.slots.flatten(1) for trace in traces])
    of_subject = torch.tensor([in_subject for trace in traces for in_subject in _in_subject(trace.tokens, subject)])
    reads, texts = slots.flatten().bincount()[rows], (background > 0).sum(0)
    shift = 0.5 * torch.rand(2, len(rows), generator=torch.Generator().manual_seed(0)) - 0.25
    title = "Each dot is a slot that the new fact reads, moved a little so that the dots do not hide each other"
    plot = figure(title, f"background texts that read it, out of {len(background)}", "reads by the new fact")
    own = torch.isin(rows, slots[of_subject])
    for name, colour, chosen in (("read by the other words", GREY, ~own), (plain(f"read by “{subject}”"), BLUE, own)):
        dots = {"mode": "markers", "marker": {"color": colour, "size": 7, "opacity": 0.6}, "hoverinfo": "skip"}
        plot.add_scatter(x=(texts + shift[0])[chosen], y=(reads + shift[1])[chosen], name=name, **dots)
    return plot.update_xaxes(zeroline=False).update_yaxes(rangemode="tozero").update_layout(legend=BELOW)


def _in_subject(tokens: list[str], subject: str) -> list[bool]:
    start = "".join(tokens).index(subject)
    ends = [len("".join(tokens[: place + 1])) for place in range(len(tokens))]
    return [start < end <= start + len(subject) for end in ends]


def stored_forgetting() -> dict[tuple[str, bool], Costs]:
    """By the method's name, and by whether it had replay. Each figure is a mean over seeds."""
    found = {}
    for method, name in METHODS.items():
        for replay in (False, True):
            if runs := results.runs("forgetting", method=method, replay=replay):
                found[name, replay] = (
                    fmean(1 - run["old_kept"] for run in runs),
                    fmean(run["loss_rise"] for run in runs),
                )
    return found


def forgetting(own: dict[str, Costs]) -> go.Figure:
    """The learner's runs beside the stored ones."""
    stored = {
        f"{name}, with replay" if replay else name: costs for (name, replay), costs in stored_forgetting().items()
    }
    groups = {"stored runs": (stored, GREY), "your much smaller runs": (own, BLUE)}
    panels = ("earlier facts<br>that were lost", "rise in the loss<br>on prose, in nats")
    height = 190 + 30 * sum(len(runs) for runs, _ in groups.values())
    plot = figure("What learning new facts cost. Shorter is better", panels=panels, height=height, margin_t=100)
    for panel, form in enumerate(("%{x:.0%}", "%{x:.2f}"), 1):
        for name, (runs, colour) in groups.items():
            bars = {"orientation": "h", "marker_color": colour, "texttemplate": form, "textposition": "outside"}
            sizes, labels = [figures[panel - 1] for figures in runs.values()], [f"{label} " for label in runs]
            plot.add_bar(x=sizes, y=labels, name=name, showlegend=panel == 1, row=1, col=panel, **bars)
    plot.update_traces(cliponaxis=False).update_yaxes(autorange="reversed").update_yaxes(showticklabels=False, col=2)
    plot.update_xaxes(tickformat=".0%", range=[0, 1.1], col=1)
    return plot.update_layout(barmode="overlay", margin_r=50, legend={"orientation": "h", "y": -0.12})
