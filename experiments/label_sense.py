"""For a random token, does the label of its top slot make sense?

Tokens are drawn at random from --valid. The top slot is the one that the Tokens page lists first. Each token goes on a
sheet twice, in its context: once with that slot's label, and once with the label that a simpler rule gives it. The
sheet is shuffled, and does not say which is which.

Run this once to get the sheet. Write "CODE yes" or "CODE no" for each of its lines into the file --verdicts, and run it
again. A code depends on the token and the label, so a verdict cannot be counted for a label that has since changed.
experiments/label_verdicts.txt has the verdicts of the stored runs, under the instructions that the judge followed.
"""

import re
from pathlib import Path
from random import Random
from typing import NamedTuple

import pkm_explore as pkm
from experiments.beds.labelling import simple_labels, stretches
from experiments.harness import Figures, Harness, name_of
from pkm_explore.analysis.labels.label import Label
from pkm_explore.analysis.reading.token_report import ranked_reads
from pkm_explore.analysis.reading.trace import trace_tokens
from pkm_explore.errors import UserError

READ, SHOWN, AFTER = 64, 12, 3  # tokens: that the model reads, and that the judge sees before and after the last


class SheetLine(NamedTuple):
    code: str
    rule: str
    context: str
    label: Label


def sheet_lines(harness: Harness, model: str, tokens: int, seed: int) -> list[SheetLine]:
    loaded = pkm.load(model)
    memory, order = loaded.slots(), "distinctive" if loaded.notice else "strongest"
    contexts, slots = [], []
    for text in stretches(loaded, harness.valid_documents(), tokens, READ + AFTER, Random(seed)):
        trace = trace_tokens(loaded.core, text.first(READ), memory.layer)
        slots.append(ranked_reads(memory, trace.ids, trace, READ - 1, order)[0][0])
        before, after = "".join(text.pieces[READ - 1 - SHOWN : READ - 1]), "".join(text.pieces[READ:])
        contexts.append(f"{before}[{text.pieces[READ - 1]}]{after}".replace("\n", "↵"))
    rules = {"label": memory.labels(slots), "simple": simple_labels(loaded, slots)}
    return [
        SheetLine(name_of(context, label)[:6], rule, context, label)
        for rule, labels in rules.items()
        for context, label in zip(contexts, labels, strict=True)
    ]


def run(harness: Harness, verdicts: Path, model: str = "distilgpt2", tokens: int = 100) -> None:
    given = dict(re.findall(r"^(\w+) +(yes|no) *$", verdicts.read_text(encoding="utf-8"), re.MULTILINE))

    def measure(harness: Harness, model: str, tokens: int, seed: int) -> Figures:
        lines = sheet_lines(harness, model, tokens, seed)
        # Codes are digests, so to sort by them is to shuffle.
        if unjudged := sorted(
            {f"{line.code}  {line.context}  ::  {line.label}\n" for line in lines if line.code not in given}
        ):
            sheet = harness.work / f"sheet-{Path(model).name}.txt"
            sheet.write_text("".join(unjudged), encoding="utf-8")
            raise UserError(f"{len(unjudged)} labels have no verdict yet. They are listed in {sheet}")
        sensible = [line for line in lines if given[line.code] == "yes"]
        return {
            rule: {
                "sensible": sum(line.rule == rule for line in sensible),
                "promoting": sum(line.rule == rule and bool(line.label.promotes) for line in lines),
                "sensible_and_promoting": sum(line.rule == rule and bool(line.label.promotes) for line in sensible),
            }
            for rule in ("label", "simple")
        }

    harness.once(measure, [{"model": model, "tokens": harness.size(tokens, 4), "text": harness.text_digest}])
