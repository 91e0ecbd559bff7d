"""New facts learned in batches by a memory, by LoRA and by full fine-tuning."""

from collections.abc import Iterator

from pkm_explore.results.stored import FindRuns, Named, by_value
from pkm_explore.results.tables import rows

METHODS = {"memory": "memory", "lora": "LoRA", "full": "full fine-tuning"}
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
    yield rows("", variants(runs), COLUMNS)
