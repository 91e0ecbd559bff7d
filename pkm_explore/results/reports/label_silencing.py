"""Whether silencing a slot lowers the tokens that its label promotes."""

from collections.abc import Iterator

from pkm_explore.results.stored import FindRuns
from pkm_explore.results.tables import as_text, written

RULES = {"label": "its label", "simple": "the simple rule", "control": "another slot's label"}
COLUMNS = {
    "Tokens": "{tokens:,}",
    "Lowered at its strongest read": "{lowered_at_strongest:.1%}",
    "Lowered at a random read": "{lowered_at_random:.1%}",
    "Median probability": "{median_probability:.4%}",
}


def tables(runs: FindRuns) -> Iterator[str]:
    body = [
        [as_text(run["model"]), name, *(form.format(**run["scores"][rule]) for form in COLUMNS.values())]
        for run in runs()
        for rule, name in RULES.items()
    ]
    yield written(["Model", "Tokens promoted by", *COLUMNS], body)


def quoted(runs: FindRuns) -> dict[str, float]:
    figures = {}
    for run in runs():
        figures[f"{run['model']}_lowered"] = run["scores"]["label"]["lowered_at_strongest"]
        for rule in ("simple", "control"):
            figures[f"{run['model']}_{rule}"] = run["scores"][rule]["lowered_at_strongest"]
        figures[f"{run['model']}_promoting"] = run["labels_that_promote"]
    return figures
