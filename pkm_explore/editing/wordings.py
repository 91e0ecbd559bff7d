"""The wordings in which a fact is practised."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from pkm_explore.editing import prose
from pkm_explore.editing.near_misses import similar_tokens
from pkm_explore.models.facts import Fact, Knowledge
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.sheets.sheet import Cell, Column, Row
from pkm_explore.sheets.typing_habits import carelessly

SLOT = "\0"  # stands for the subject in a template
_NAMES_A_COLUMN = re.compile(
    rf"(?:(?:what|who|which)(?: is|'s) )?(?:the ([\w -]+) of {SLOT}|{SLOT}'s ([\w -]+?))(?:\?| is)", re.IGNORECASE
)


@dataclass(frozen=True, eq=False)
class Wordings:
    """One fact, in all the ways that we have of putting it."""

    listed: list[Fact]
    """Those that the model's record has, or will have."""
    borrowed: Sequence[Fact] = ()
    """The plain forms of its sheet, or else those in which a stored fact of the same form was given."""
    cell: Cell | None = None
    """Gives the forms of a sheet."""
    avoid: bool = False
    """The model should stop giving this answer."""

    @classmethod
    def of(cls, knowledge: Knowledge, listed: list[Fact], avoid: bool = False) -> "Wordings":
        cell = next(filter(None, (knowledge.cell_of(fact.prompt) for fact in listed)), None)
        if cell is None and knowledge.trained_on:
            cell = _new_cell(knowledge, listed[0])
        if cell is None:
            return cls(listed, _borrowed(knowledge, listed[0]) if len(listed) == 1 else (), None, avoid)
        value = "the " * cell.value.startswith("the ") + listed[0].answer.strip()  # in place of the sheet's
        cell = Cell(Row(cell.row.names, {cell.column.names[0]: value.replace("the the ", "the ")}), cell.column)
        return cls(listed, [Fact(*wording) for wording in cell.plain_wordings()], cell, avoid)

    @property
    def subject(self) -> str:
        return self.listed[0].subject or ""

    @property
    def is_varied(self) -> bool:
        return self.cell is not None or len(self.listed) + len(self.borrowed) > 2

    def any(self, chance: Random) -> Fact:
        if self.cell is not None and chance.random() < 0.75:
            return Fact(*self.cell.any_wording(chance))
        return chance.choice([*self.listed, *self.borrowed])

    def as_practised(self, model: LanguageModel, holds_facts: bool, chance: Random) -> Fact:
        fact = self.any(chance)
        if holds_facts:
            return varied(model, fact, chance, reword=0.2 if self.is_varied else 0.6)
        # A model that was trained on careless typing reads other rows for it.
        return fact._replace(prompt=carelessly(fact.prompt, chance)) if model.stored_knowledge.trained_on else fact


def _new_cell(knowledge: Knowledge, fact: Fact) -> Cell | None:
    """A plain prompt, such as "What is the anthem of Peru?", names a column, and so has a sheet's other forms."""
    if not (found := _NAMES_A_COLUMN.fullmatch(template_of(fact))):
        return None
    name = found[1] or found[2]
    columns = (column for sheet in knowledge.sheets for column in sheet.columns if name in column.names)
    column = next(columns, Column((name,)))
    return Cell(Row((fact.subject or "",), {column.names[0]: ""}), column)


def _borrowed(knowledge: Knowledge, fact: Fact) -> list[Fact]:
    before, _, after = template_of(fact).partition(SLOT)
    for known in knowledge.facts:
        if known.prompt.endswith(after) and known.prompt == f"{before}{known.subject}{after}":
            return [filled(template_of(same), fact.subject or "", fact.answer) for same in knowledge.wordings_of(known)]
    return []


def subject_span(fact: Fact) -> tuple[int, int]:
    """Where the subject stands in the prompt: its last mention as whole words, or failing that as part of one."""
    subject = fact.subject or ""
    whole = [found.start() for found in re.finditer(rf"(?<!\w){re.escape(subject)}(?!\w)", fact.prompt)]
    start = whole[-1] if whole else fact.prompt.rindex(subject)
    return start, start + len(subject)


def template_of(fact: Fact) -> str:
    start, end = subject_span(fact)
    return fact.prompt[:start] + SLOT + fact.prompt[end:]


def filled(template: str, subject: str, answer: str) -> Fact:
    return Fact(template.replace(SLOT, subject), answer, subject)


def varied(model: LanguageModel, fact: Fact, chance: Random, reword: float = 0.0) -> Fact:
    """The fact, often behind some other text, and with the chance `reword` with one word swapped for a similar one.

    The layers above must learn to fetch the answer whatever stands around the subject. Without the swaps, four times as
    many wordings that were never given would fail.
    """
    template = template_of(fact)
    if (words := list(re.finditer(r"(?<= )[a-z]+", template))) and chance.random() < reword:
        word = chance.choice(words)
        similar = similar_tokens(model, model.tokenizer.encode([f" {word[0]}"])[0][0])
        alike = [other.strip() for other in similar[:8] if other.islower()]
        template = template[: word.start()] + chance.choice(alike or [word[0]]) + template[word.end() :]
    if chance.random() < 0.4:
        template = prose.some_words(chance, chance.randint(1, 4)) + chance.choice([". ", ".\n", " "]) + template
    return filled(template, fact.subject or "", fact.answer)
