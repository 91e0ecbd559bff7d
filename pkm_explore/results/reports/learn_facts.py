"""Tables of facts written into pretrained models by `pkm-explore learn`."""

from collections.abc import Iterator

from pkm_explore.results.stored import FindRuns
from pkm_explore.results.tables import written

LINES = {
    "Recall of the base alone": "{recall_before:.1%}",
    "Recall with the memory": "{recall:.1%}",
    "Recall in other wordings": "{reworded:.1%}",
    "Wrong questions that draw the answer, as a control": "{wrong_question:.1%}",
    "Change in the loss on prose": "{loss_rise:+.3f}",
    "Seconds for the whole command": "{seconds:,.0f}",
    "Cores that it used": "{threads}",
    "Peak memory in GB": "{peak_gb:.1f}",
}


def tables(runs: FindRuns) -> Iterator[str]:
    found = sorted(runs(), key=lambda run: (run["base"] != "distilgpt2", run["facts"]))
    head = [f"{run['base'].rpartition('/')[2]}, {run['count']:,} facts" for run in found]
    yield written(["", *head], [[name, *(form.format(**run) for run in found)] for name, form in LINES.items()])
