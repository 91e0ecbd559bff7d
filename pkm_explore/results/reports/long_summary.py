"""The summaries of one long speech, as the model wrote them."""

from collections.abc import Iterator

from pkm_explore.results.stored import FindRuns
from pkm_explore.results.tables import as_text, written


def tables(runs: FindRuns) -> Iterator[str]:
    for run in runs():
        yield written(["input", "summary"], [[way, as_text(text)] for way, text in run["summaries"].items()], "---")
