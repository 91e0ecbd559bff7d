"""What a run of `learn` reports, and the model card that it writes."""

import csv
import io
from dataclasses import dataclass

import torch

from pkm_explore.analysis.evaluation import Evaluation
from pkm_explore.models.facts import Fact
from pkm_explore.models.graft import Graft
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.text.spreadsheets import without_formulas
from pkm_explore.training.card import hardware


@dataclass(frozen=True)
class FactFigures:
    table_rows: int
    facts: int
    """Rows with the same subject and answer count once."""
    failed: list[Fact]
    known_before: float
    """The base's own recall, on up to 1,000 of the rows."""
    on_prose: Evaluation
    prose_is_ours: bool

    @property
    def recall(self) -> float:
        return 1 - len(self.failed) / self.table_rows

    def rows(self) -> list[tuple[str, str]]:
        """(name, figure), for people."""
        after, before = self.on_prose.loss, self.on_prose.loss_of_original
        assert before is not None
        source = "the package's own prose" if self.prose_is_ours else "the prose given"
        return [
            ("Facts", f"{self.facts:,}"),
            ("Rows of the table", f"{self.table_rows:,}"),
            ("Recall of the base alone", f"{self.known_before:.1%}"),
            ("Recall with the memory", f"{self.recall:.1%}"),
            ("Rows not learned", f"{len(self.failed):,}"),
            (f"Tokens of {source}", f"{self.on_prose.tokens:,}"),
            ("Loss of the base alone", f"{before:.4f}"),
            ("Loss with the memory", f"{after:.4f}"),
            ("Change in loss", f"{after - before:+.4f}"),
        ]


def fact_card(name: str, model: LanguageModel, command: str, figures: FactFigures) -> str:
    assert isinstance(model.network, Graft)
    config, layer = model.network.config, model.layer(None)
    memory, written = model.memories[layer].config, len(model.filled_slots(layer))
    lines = [
        f"# {name}\n\n`{config.base.public_name}` with a product-key memory of facts. {config.notice}\n",
        "| | |\n| --- | --- |",
        f"| Memory | {memory.sub_keys}² slots, {memory.heads} heads, k = {memory.k} |",
        f"| Slots written | {written:,} |",
        *(f"| {label} | {figure} |" for label, figure in figures.rows()),
        f"| Hardware | {hardware(model.device)}, torch {torch.__version__} |",
        "\nRecall is the share of the table's rows for which every token of the answer is the model's first choice.",
    ]
    if figures.prose_is_ours:
        lines.append("The run held other passages of this same prose still, so the change on new text may be larger.")
    if figures.failed:
        lines.append("The rows that were not learned are listed in `not-learned.csv`.")
    lines += [
        "This folder holds the table's facts in readable form, so whoever gets the model gets them too.",
        f"\n## Command and data\n\n```\n{command}\n```\n",
        "The slot index has not been built.\n",
    ]
    return "\n".join(lines)


def failures_as_csv(facts: list[Fact]) -> bytes:
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(Fact._fields)
    table.writerows([without_formulas((cell or "").strip()) for cell in fact] for fact in facts)
    return text.getvalue().encode("utf-8-sig")  # Excel needs the mark to read UTF-8
