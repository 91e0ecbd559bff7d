"""Two kinds of panel with error bars: a figure against a setting, and named variants side by side."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from pkm_explore.results.stored import Named, grouped, spread
from pkm_explore.views.canvas import BLUE, GREEN, GREY, ORANGE, PINK

UNEXPLAINED = "Variance unexplained"
COLOURS = (BLUE, ORANGE, GREEN, PINK, GREY)
SETTINGS = {"sub_keys": ("slots", "{}²"), "k": ("k, the number read", "{:,}"), "length": ("length", "{:,}")}


def lines(
    axes: Axes,
    title: str,
    named: Named,
    setting: str,
    figure: str,
    x: str | None = None,
    colours: Sequence[str] = COLOURS,
    dashed: str | None = None,
    **style: Any,
) -> None:
    """The mean and deviation of `figure` at each value of `setting`, placed at the mean of `x` if that is given.

    A variant whose name holds `dashed` gets a dashed line.
    """
    places = set()
    for (name, runs), colour in zip(named.items(), cycle(colours), strict=False):
        groups = grouped(runs, setting).values()
        xs = [spread(group, x or setting).mean for group in groups]
        means, deviations, _ = zip(*(spread(group, figure) for group in groups), strict=True)
        look: dict[str, Any] = {
            "marker": "o",
            "ms": 4,
            "capsize": 3,
            "ls": "--" if dashed and dashed in name else "-",
        } | style
        axes.errorbar(xs, means, deviations, color=colour, label=name, **look)
        places |= set(xs)
    axes.set_title(title, loc="left")
    if x is None and setting in SETTINGS:
        label, form = SETTINGS[setting]
        axes.set(xscale="log", xlabel=label)
        axes.set_xticks(sorted(places), [form.format(round(place)) for place in sorted(places)])
        axes.xaxis.set_minor_locator(NullLocator())


def dots(axes: Axes, title: str, named: Named, figure: str, labels: bool = True) -> None:
    """A row for each variant: its mean and deviation, and below them a grey dot for each seed."""
    for row, runs in enumerate(named.values()):
        mean, deviation, _ = spread(runs, figure)
        axes.errorbar(mean, row, xerr=deviation, color=BLUE, marker="o", ms=6, capsize=4)
        axes.plot([run[figure] for run in runs], [row + 0.25] * len(runs), "o", color=GREY, ms=3, alpha=0.6)
    axes.set_yticks(range(len(named)), list(named) if labels else [""] * len(named))
    axes.set_ylim(len(named) - 0.4, -0.6)
    axes.set_title(title, loc="left")
    axes.locator_params("x", nbins=5)
    axes.xaxis.set_major_formatter(FuncFormatter(short))


def legend_above(figure: Figure, columns: int = 5) -> None:
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=columns)


def logarithmic(axes: Axes, which: str = "y", steps: tuple[int, ...] = (1,)) -> None:
    axes.set(**{f"{which}scale": "log"})
    axis = axes.xaxis if which == "x" else axes.yaxis
    axis.set(major_locator=LogLocator(subs=steps), minor_locator=NullLocator(), major_formatter=FuncFormatter(short))


def percent(axes: Axes, which: str = "y") -> None:
    (axes.xaxis if which == "x" else axes.yaxis).set_major_formatter(FuncFormatter(lambda x, _: f"{100 * x:g}%"))


def short(value: float, _: Any = None) -> str:
    size, suffix = next((pair for pair in ((1e6, "M"), (1e3, "k")) if abs(value) >= pair[0]), (1, ""))
    return f"{value / size:g}{suffix}"
