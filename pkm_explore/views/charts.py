"""Bar charts and a curve."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pkm_explore.analysis.interventions import SlotEffect
from pkm_explore.analysis.labels.label import Label, token_list
from pkm_explore.analysis.prediction import Contrast
from pkm_explore.views.canvas import BLUE, GREY, ORANGE, PINK, Canvas, clipped, text_width
from pkm_explore.views.picture import Picture


class Bar(NamedTuple):
    label: str
    values: Sequence[float]
    """One for each series."""
    chosen: dict[str, Any] | None = None
    """What a click on it chooses."""


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 or share == 0 else f"{share:.1%}" if share >= 0.001 else "<0.1%"


def bar_chart(
    title: str, bars: list[Bar], series: dict[str, str], figure: Callable[[float], str], width: float, room: float = 50
) -> Picture:
    """`series` gives each one's name and colour, and `figure` writes a value, for which `room` is left."""
    thickness, top = (15, 2) if len(series) == 1 else (13, 24)
    pitch = thickness * len(series) + 8
    canvas = Canvas(title, width, top + pitch * len(bars))
    if len(series) > 1:
        canvas.legend(2, 9, series)
    values = [0, *(value for bar in bars for value in bar.values)]
    left = min(max((text_width(bar.label, 17) for bar in bars), default=0) + 14, width * 0.55)
    scale = (width - left - room) / (max(values) - min(values) or 1)
    zero = left - min(values) * scale
    for row, bar in enumerate(bars):
        y = top + row * pitch
        with canvas.item(bar.label, **(bar.chosen or {})):
            canvas.rect(0, y - 3, width, pitch - 2, GREY, fill_opacity=0)  # so that the whole row takes a click
            canvas.text(left - 8, y + (pitch - 8) / 2, clipped(bar.label, left - 10, 15), "end", 15)
            for number, (value, colour) in enumerate(zip(bar.values, series.values(), strict=True)):
                canvas.rect(zero, y + number * thickness, value * scale, thickness - 1, colour)
                canvas.caption(zero + max(value, 0) * scale + 5, y + (number + 0.45) * thickness, figure(value))
    canvas.line(zero, top - 2, zero, canvas.height - 6, stroke_opacity=0.6)
    return canvas.picture()


def prediction_chart(
    contrasts: list[Contrast],
    names: tuple[str, str] = ("the model", "memory silenced"),
    width: float = 340,
    twin: Sequence[float] = (),
) -> Picture:
    """`twin` has the same tokens' probabilities under a model that was trained without memories."""
    bars = [
        Bar(token_list([row.token]), (row.probability, row.baseline, *twin[place : place + 1]))
        for place, row in enumerate(contrasts)
    ]
    series = {names[0]: BLUE, names[1]: GREY} | ({"its twin": PINK} if twin else {})
    return bar_chart("Next-token prediction", bars, series, percent, width)


def token_chart(title: str, tokens: list[tuple[str, float]], shares: bool = False, width: float = 200) -> Picture:
    """Tokens with their shares, or with the pushes on their logits."""
    bars = [Bar(token_list([token]), [abs(value)]) for token, value in tokens]
    falling = any(value < 0 for _, value in tokens)
    figure = percent if shares else (("−" if falling else "+") + "{:.1f}×").format
    return bar_chart(title, bars, {title: ORANGE if falling else BLUE}, figure, width)


def effect_chart(effects: list[SlotEffect], labels: list[Label], width: float = 860) -> Picture:
    bars = [
        Bar(f"{row.slot}: {label}", (row.effect, row.control_effect), {"slot": row.slot})
        for row, label in zip(effects, labels, strict=True)
    ]
    series = {"this slot": BLUE, "control: a random slot's value of the same size": GREY}
    return bar_chart("Each slot's effect on the prediction", bars, series, "{:+.3f}".format, width)


def weight_histogram(counts: list[int], width: float = 420) -> Picture:
    """Reads by weight, in equal bins from 0 to 1. The scale is a square root, or the rare strong ones would vanish."""
    canvas = Canvas("Histogram of the slot's weights", width, 150)
    left, floor, most = 52, 112, max(*counts, 1)
    step = (width - left - 12) / len(counts)
    for number, count in enumerate(counts):
        with canvas.item(f"{count:,} reads at weight {number / len(counts):.2f} to {(number + 1) / len(counts):.2f}"):
            canvas.rect(left + number * step, floor, step - 1, -100 * (count / most) ** 0.5, BLUE)
    for count in {0, most // 4, most}:
        canvas.caption(left - 6, floor - 100 * (count / most) ** 0.5, f"{count:,}", "end")
    for weight in (0, 0.25, 0.5, 0.75, 1):
        canvas.caption(left + weight * step * len(counts), floor + 11, f"{weight:g}", "middle")
    canvas.line(left, floor, width - 12, floor)
    canvas.caption((left + width) / 2, floor + 29, "weight (height: reads, on a square-root scale)", "middle")
    return canvas.picture()


def training_curve(
    title: str, tokens: list[int], values: list[float], figure: Callable[[float], str], frame: int, width: float = 400
) -> Picture:
    """A figure at each snapshot, with one of them marked."""
    canvas = Canvas(title, width, 170)
    low, span = min(values), max(values) - min(values) or 1
    points = [
        (50 + (width - 80) * seen / max(tokens[-1], 1), 128 - 100 * (value - low) / span)
        for seen, value in zip(tokens, values, strict=True)
    ]
    canvas.text(0, 9, f"{title}: {figure(values[frame])}", font_weight=600)
    canvas.line(50, 134, width - 30, 134)
    canvas.add("polyline", points=" ".join(f"{x:.1f},{y:.1f}" for x, y in points), fill="none", stroke=BLUE)
    for number, (x, y) in enumerate(points):
        with canvas.item(f"{figure(values[number])} after {tokens[number]:,} tokens", frame=number):
            canvas.add("circle", cx=x, cy=y, r=7 if number == frame else 4, fill=ORANGE if number == frame else BLUE)
    canvas.caption(40, 128, figure(low), "end")
    canvas.caption(40, 28, figure(max(values)), "end")
    canvas.caption(50, 148, "0", "middle")
    canvas.caption(width / 2, 148, "tokens trained on", "middle")
    canvas.caption(width - 4, 148, f"{tokens[-1]:,}", "end")
    return canvas.picture()
