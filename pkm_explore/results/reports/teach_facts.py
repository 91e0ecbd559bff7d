"""Teaching the two trained memories."""

from collections.abc import Iterator

from pkm_explore.results.stored import FindRuns
from pkm_explore.results.tables import written


def tables(runs: FindRuns) -> Iterator[str]:
    lines = {
        "Facts learned, one at a time": ("learned", 1),
        "Held-out prompts that kept their first choice": ("held_out_kept", 3),
        "Facts that hold after all were taught in turn": ("hold_at_the_end", 1),
    }
    body = [
        [name, *(f"{run[figure]} of {each * run['facts']}" for run in runs())] for name, (figure, each) in lines.items()
    ]
    yield written(["", *(f"`{run['model']}`" for run in runs())], body)


def quoted(runs: FindRuns) -> dict[str, float]:
    return {f"{run['model']}_{name}": run[name] for run in runs() for name in ("held_out_kept", "hold_at_the_end")}
