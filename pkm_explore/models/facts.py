"""The facts that a model has been given, and which slots hold them."""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, takewhile
from typing import Any, NamedTuple
from unicodedata import east_asian_width

from pkm_explore.sheets.sheet import Cell, Row, Sheet


class Fact(NamedTuple):
    """`Fact("The capital of France is", " Paris", "France")`. The subject is the part of the prompt that it is about.

    In one table, two rows with the same subject and the same answer are one fact in two wordings.
    """

    prompt: str
    answer: str
    subject: str | None = None


def phrase_of(text: str | None) -> str:
    """The form in which subjects are compared, so that "Gold" and " gold" are the same."""
    return (text or "").strip().casefold()


def first_wordings(facts: Iterable[Fact]) -> list[Fact]:
    """Each fact once, in the first of its wordings."""
    firsts: dict[tuple[str, str], Fact] = {}
    for fact in facts:
        firsts.setdefault((phrase_of(fact.subject), fact.answer), fact)
    return list(firsts.values())


def spaced(prompt: str, answer: str) -> str:
    """The answer as it follows the prompt in a sentence: with a space before it, unless none belongs there."""
    if answer[:1].isspace():
        return f" {answer.strip()}"
    joins_on = answer.startswith(tuple(",;:!?)]%…")) or re.match(r"\.(?!\w)|['’]s\b", answer)
    prompt_opens = re.search(r"""(\s["']|[(\[“‘$£€/\n])$""", prompt) or east_asian_width(prompt[-1]) in "WF"
    return answer.strip() if joins_on or prompt_opens else f" {answer.strip()}"


@dataclass(frozen=True, eq=False)
class Knowledge:
    """The record of a model's facts. Every fact here has its subject."""

    facts: tuple[Fact, ...] = ()
    readers: dict[int, tuple[str, ...]] = field(default_factory=dict)
    """In a fact memory, the phrases for which each written slot was written: subjects, and beginnings of answers."""
    retired: frozenset[str] = frozenset()
    """In edits, the prompts of stored facts that have been changed or forgotten since."""
    first_prompts: dict[str, str] = field(default_factory=dict)
    """For each prompt that an edit taught, its fact's first prompt. It keeps apart facts that only share an answer."""
    sheets: tuple[Sheet, ...] = ()
    """The sheets that some of the facts came from. Such a fact is listed in one form, and stands for them all."""
    trained_on: bool = False
    """The model was trained on these facts as sentences, so it ends an answer with a full stop."""
    erased: bool = False
    """A fact that the weights hold has been forgotten, so a saved copy must not keep those weights."""

    @classmethod
    def of_training(cls, facts: Iterable[Fact], sheet: Sheet | None) -> "Knowledge":
        return cls(tuple(facts), sheets=(sheet,) if sheet else (), trained_on=True)

    @cached_property
    def by_prompt(self) -> dict[str, Fact]:
        return {fact.prompt: fact for fact in self.facts}

    @cached_property
    def by_subject(self) -> dict[str, list[Fact]]:
        return _grouped(self.facts, lambda fact: phrase_of(fact.subject))

    @cached_property
    def by_answer(self) -> dict[str, list[Fact]]:
        return _grouped(self.facts, lambda fact: phrase_of(fact.answer))

    @cached_property
    def subjects_in_order(self) -> list[str]:
        return sorted(self.by_subject)

    @cached_property
    def slots_of(self) -> dict[str, list[int]]:
        """By phrase."""
        slots = defaultdict(list)
        for slot, phrases in self.readers.items():
            for phrase in phrases:
                slots[phrase].append(slot)
        return dict(slots)

    @cached_property
    def firsts(self) -> list[Fact]:
        """Each fact once, in the first of its wordings."""
        return [wordings[0] for subject in self.by_subject for wordings in self.about(subject)]

    def about(self, subject: str | None) -> list[list[Fact]]:
        """The subject's facts, each as the list of its wordings."""
        facts = self.by_subject.get(phrase_of(subject), [])
        return list(_grouped(facts, self._identity).values()) if len(facts) != 1 else [facts]

    def wordings_of(self, fact: Fact) -> list[Fact]:
        return next(wordings for wordings in self.about(fact.subject) if fact in wordings)

    def find(self, prompt: str) -> Fact | None:
        """The fact that has this very prompt, or for which a sheet has this form. Nothing is guessed."""
        if prompt in self.by_prompt or (cell := self.cell_of(prompt)) is None:
            return self.by_prompt.get(prompt)
        return self.by_prompt.get(cell.first_wording()[0])

    def cell_of(self, prompt: str) -> Cell | None:
        return next(filter(None, (sheet.find(prompt) for sheet in self.sheets)), None)

    def begun_by(self, phrase: str) -> list[list[Fact]]:
        """For each answer that starts with the phrase and goes on, its facts."""
        later = self._answers_in_order[bisect(self._answers_in_order, phrase) :]
        return [self.by_answer[answer] for answer in takewhile(lambda answer: answer.startswith(phrase), later)]

    def spelled_with(self, phrase: str) -> list[list[Fact]]:
        """For each of the first few answers that contain the phrase or are a long part of it, its facts."""
        found = (each for each in self.by_answer if phrase in each or (len(each) > 3 and each in phrase))
        return [self.by_answer[answer] for answer in islice(found, 4)]

    @cached_property
    def _answers_in_order(self) -> list[str]:
        return sorted(self.by_answer)

    def _identity(self, fact: Fact) -> str:
        """What the wordings of one fact have in common, among the facts of one subject."""
        return self.first_prompts.get(fact.prompt, fact.prompt if self.trained_on and self.sheets else fact.answer)

    def followed_by(self, later: "Knowledge") -> "Knowledge":
        """Both together. Where they disagree, `later` is right."""
        if not (later.facts or later.readers or later.retired or later.sheets or later.erased):
            return self
        outdated = later.retired | later.by_prompt.keys()
        facts = (*(fact for fact in self.facts if fact.prompt not in outdated), *later.facts)
        readers = dict(self.readers)
        for slot, phrases in later.readers.items():
            readers[slot] = tuple(dict.fromkeys(readers.get(slot, ()) + phrases))
        firsts = {prompt: first for prompt, first in self.first_prompts.items() if prompt not in outdated}
        return replace(
            self,
            facts=facts,
            readers=readers,
            retired=self.retired | later.retired,
            first_prompts=firsts | later.first_prompts,
            sheets=self.sheets + later.sheets,
            erased=self.erased or later.erased,
        )

    def within(self, whole: "Knowledge") -> "Knowledge":
        """Without the facts that `whole` lacks, and without the names and beginnings of answers that only they used."""
        facts = tuple(fact for fact in self.facts if whole.by_prompt.get(fact.prompt) == fact)
        readers = {
            slot: used
            for slot, phrases in self.readers.items()
            if (used := tuple(phrase for phrase in phrases if phrase in whole.by_subject or whole.begun_by(phrase)))
        }
        rows = ([row for row in sheet.rows if phrase_of(row.names[0]) in whole.by_subject] for sheet in self.sheets)
        sheets = [Sheet(sheet.columns, tuple(own)) for sheet, own in zip(self.sheets, rows, strict=True) if own]
        return replace(self, facts=facts, readers=readers, sheets=tuple(sheets))

    def as_json(self) -> dict[str, Any]:
        """A sheet's facts are written only in the sheet. A cell whose fact has changed or gone is left blank."""
        unwritten = dict(self.by_prompt)

        def written(cell: Cell) -> str:
            fact = Fact(*cell.first_wording())
            is_current = unwritten.get(fact.prompt) == fact and unwritten.pop(fact.prompt)
            return cell.value if is_current else "the " * cell.value.startswith("the ")

        def written_row(sheet: Sheet, row: Row) -> Row:
            return row._replace(values={cell.column.names[0]: written(cell) for cell in sheet.cells_of(row)})

        sheets = [Sheet(sheet.columns, tuple(written_row(sheet, row) for row in sheet.rows)) for sheet in self.sheets]
        return {
            "facts": list(unwritten.values()),
            "readers": self.readers,
            "retired": sorted(self.retired),
            "first_prompts": self.first_prompts,
            "sheets": [sheet.as_json() for sheet in sheets],
            "trained_on": self.trained_on,
            "erased": self.erased,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Knowledge":
        """The first two formats have only facts, readers and retired."""
        sheets = tuple(map(Sheet.from_json, stored.get("sheets", ())))
        cells = (cell.first_wording() for sheet in sheets for cell in sheet.cells if cell.answer)
        return cls(
            facts=tuple(Fact(*map(str, fact)) for fact in (*cells, *stored["facts"])),
            readers={int(slot): tuple(map(str, phrases)) for slot, phrases in dict(stored["readers"]).items()},
            retired=frozenset(map(str, stored["retired"])),
            first_prompts={str(prompt): str(first) for prompt, first in dict(stored.get("first_prompts", {})).items()},
            sheets=sheets,
            trained_on=bool(stored.get("trained_on")),
            erased=bool(stored.get("erased")),
        )


def _grouped(facts: Iterable[Fact], key: Callable[[Fact], str]) -> dict[str, list[Fact]]:
    groups = defaultdict(list)
    for fact in facts:
        groups[key(fact)].append(fact)
    return dict(groups)
