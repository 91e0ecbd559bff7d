"""What atlas knows, where it keeps it, and how it takes teaching."""

from collections.abc import Iterator
from typing import Any

from pkm_explore.results.stored import FindRuns
from pkm_explore.results.tables import written

TABLES = {
    "Knowing": {
        "Recall, in the first wording that it was given": "{recall:.1%}",
        "The same if an answer need not end": "{recall_begun:.1%}",
        "The same for distilgpt2 alone": "{recall_before:.1%}",
        "Recall in wordings that it never practised": "{unseen:.1%}",
        "The same wordings, if an answer need not end": "{unseen_begun:.1%}",
        "Wrong questions that draw the answer all the same, as a control": "{wrong_question:.1%}",
        "Those wordings for distilgpt2 alone": "{unseen_before:.1%}",
        "Loss of distilgpt2 alone on held-out prose": "{loss_before:.3f}",
        "Change in that loss with the memory": "{loss_rise:+.3f}",
    },
    "Silencing the four slots that `attribute` ranks first": {
        "The fact is gone": "{gone:.1%}",
        "The same with four other written slots, as a control": "{gone_by_chance:.1%}",
        "Other subjects' facts of the same kind are kept": "{others_kept:.1%}",
    },
    "Teaching facts in turn": {
        "Facts that hold at the end": "{hold} of {taught}",
        "Rewordings that give the new answer": "{reworded:.1%}",
        "Wrong questions that give it too, as a control": "{taught_wrong_question:.1%}",
        "Look-alike prompts that keep their first choice": "{look_alikes_kept:.1%}",
        "The same subjects' other facts that are kept": "{subjects_others_kept:.1%}",
        "Further change in the loss, on the first 192 tokens of each article": "{teaching_loss_rise:+.3f}",
        "CPU seconds for one fact: the median, and the longest": "{median_seconds:.1f} and {most_seconds:.1f}",
    },
}


def together(runs: FindRuns) -> dict[str, Any]:
    return {name: figure for run in runs() for name, figure in run.items()}


def tables(runs: FindRuns) -> Iterator[str]:
    figures = together(runs)
    for title, lines in TABLES.items():
        yield written([title, ""], [[name, form.format(**figures)] for name, form in lines.items()])


def quoted(runs: FindRuns) -> dict[str, float]:
    return {name: figure for name, figure in together(runs).items() if isinstance(figure, int | float)}
