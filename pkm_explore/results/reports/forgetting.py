"""New facts learned in batches by a memory, by LoRA and by full fine-tuning."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from pkm_explore.results.panels import dots, percent
from pkm_explore.results.stored import FindRuns, Named, by_value, grouped, mean
from pkm_explore.results.tables import rows

METHODS = {"memory": "memory", "lora": "LoRA", "full": "full fine-tuning", "defaults": "the library's learn"}
COLUMNS = {
    "new facts that hold": ("recall", ".0%"),
    "reworded": ("reworded", ".0%"),
    "wrong question": ("wrong_question", ".0%"),
    "old facts kept": ("old_kept", ".1%"),
    "rise in loss on prose": ("loss_rise", ".3f"),
    "CPU seconds": ("seconds", ".0f"),
    "rate": ("rate", ".2g"),
}


def variants(runs: FindRuns) -> Named:
    return {
        method + way: group
        for method, both in by_value(runs(), "method", METHODS).items()
        for way, group in by_value(both, "replay", {False: "", True: ", with replay"}).items()
    }


def tables(runs: FindRuns) -> Iterator[str]:
    untuned = {"rate": 1}  # the library's defaults
    yield rows("", {name: [untuned | run for run in group] for name, group in variants(runs).items()}, COLUMNS)


def plot(figure: Figure, runs: FindRuns) -> None:
    new, old = figure.subplots(1, 2)
    dots(new, "New facts that hold after the last batch", variants(runs), "recall")
    dots(old, "Old facts that are kept", variants(runs), "old_kept", labels=False)
    percent(new, "x")
    percent(old, "x")


def quoted(runs: FindRuns) -> dict[str, float]:
    figures: dict[str, float] = {}
    for (method, replay), group in grouped(runs(), "method", "replay").items():
        name = f"{method}_replay" if replay else method
        figures |= {f"{name}_{figure}": mean(group, figure) for figure in ("recall", "old_kept", "loss_rise")}
    return figures
