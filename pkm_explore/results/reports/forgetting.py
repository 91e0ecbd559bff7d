"""New facts learned in batches by a memory, by LoRA and by full fine-tuning."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from pkm_explore.results.panels import dots, percent
from pkm_explore.results.stored import FindRuns, Named, by_value, grouped, mean
from pkm_explore.results.tables import rows

METHODS = {
    "defaults": "memory at the library's defaults",
    "memory": "memory",
    "lora": "LoRA",
    "lora_replay": "LoRA with replay",
    "full": "full fine-tuning",
    "full_replay": "full fine-tuning with replay",
}
COLUMNS = {
    "right after each batch": ("at_once", ".1%"),
    "recall at the end": ("recall", ".1%"),
    "reworded": ("reworded", ".1%"),
    "rise in loss on prose": ("loss_rise", ".3f"),
    "CPU seconds": ("seconds", ".0f"),
    "rate": ("rate", ".2g"),
}


def variants(runs: FindRuns) -> Named:
    return {
        method + way: group
        for method, both in by_value(runs(), "method", METHODS).items()
        for way, group in by_value(both, "guarded", {False: "", True: ", prose held still"}).items()
    }


def tables(runs: FindRuns) -> Iterator[str]:
    at_defaults = {"rate": 1}
    yield rows("", {name: [at_defaults | run for run in group] for name, group in variants(runs).items()}, COLUMNS)


def plot(figure: Figure, runs: FindRuns) -> None:
    recall, prose = figure.subplots(1, 2)
    dots(recall, "Facts that hold after the last batch", variants(runs), "recall")
    dots(prose, "Rise in the loss on prose", variants(runs), "loss_rise", labels=False)
    percent(recall, "x")


def quoted(runs: FindRuns) -> dict[str, float]:
    figures: dict[str, float] = {}
    for (method, guarded), group in grouped(runs(), "method", "guarded").items():
        name = f"{method}_guarded" if guarded else method
        figures |= {f"{name}_{figure}": mean(group, figure) for figure in ("recall", "loss_rise", "seconds")}
    return figures
