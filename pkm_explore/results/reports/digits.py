"""A classifier of digits with a memory, a feed-forward block or neither."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from pkm_explore.results.panels import dots, percent
from pkm_explore.results.stored import FindRuns, Named, Result, by_value, mean
from pkm_explore.results.tables import RATE, WEIGHTS, rows


def classifiers(runs: list[Result]) -> Named:
    return by_value(runs, "block", {"none": "no block", "memory": "memory", "feed-forward": "feed-forward"})


def tables(runs: FindRuns) -> Iterator[str]:
    scores = {"test accuracy": ("accuracy", ".1%"), "test loss": ("loss", ".3f")}
    yield rows("", classifiers(runs()), scores | WEIGHTS | RATE)


def plot(figure: Figure, runs: FindRuns) -> None:
    accuracy, loss = figure.subplots(1, 2)
    dots(accuracy, "Test accuracy", classifiers(runs()), "accuracy")
    dots(loss, "Test loss (lower is better)", classifiers(runs()), "loss", labels=False)
    percent(accuracy, "x")
    figure.set_figheight(2.6)


def quoted(runs: FindRuns) -> dict[str, float]:
    return {"lead": 100 * (mean(runs(block="memory"), "accuracy") - mean(runs(block="none"), "accuracy"))}
