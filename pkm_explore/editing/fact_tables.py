"""A user's table of facts, from a file or from Python, checked and put into one form."""

from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

from pkm_explore.analysis.facts.answers import checked_question
from pkm_explore.editing.subjects import with_subjects
from pkm_explore.errors import UserError
from pkm_explore.models.facts import Fact, spaced
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.text.tables import TableRow, read_table, read_uploaded_table

COLUMNS, OPTIONAL = ("prompt", "answer"), ("subject",)
MOST_ROWS = 200_000


class FactTable(NamedTuple):
    facts: list[Fact]
    """With no prompt twice, and with a space before each answer that needs one."""
    places: list[str]
    """Where each came from, such as "facts.csv, row 7"."""

    def for_model(self, model: LanguageModel) -> list[Fact]:
        """The facts, each with a subject. One that this model could never give is refused."""
        for fact, place in zip(self.facts, self.places, strict=True):
            try:
                checked_question(model, fact.prompt, fact.answer)
            except UserError as error:
                raise error.within(place) from None
        known: Collection[str] = model.knowledge.by_subject
        return with_subjects(self.facts, known)


def read_facts(paths: Sequence[str | Path], encoding: str | None = None) -> FactTable:
    return _of_rows([row for path in paths for row in read_table(path, COLUMNS, OPTIONAL, encoding)])


def read_uploaded_facts(
    name: str, data: bytes, most_rows: int, encoding: str | None, notify: Callable[[str], None]
) -> FactTable:
    """`notify` is told of a guess at the encoding."""
    return _of_rows(read_uploaded_table(name, data, COLUMNS, OPTIONAL, encoding, most_rows, notify))


def as_fact_table(facts: Any) -> FactTable:
    """From a path, or from `Fact`s or tuples like them."""
    if isinstance(facts, FactTable):
        return facts
    if isinstance(facts, str | Path):
        return read_facts([facts])
    if isinstance(facts, Fact) or not isinstance(facts, Iterable):
        raise UserError("Give a list of facts, or the path of a table")
    placed = []
    for number, fact in enumerate(facts, 1):
        is_fact = isinstance(fact, tuple | list) and len(fact) in (2, 3)
        if not is_fact or not all(isinstance(part or "", str) for part in fact):
            raise UserError(f"Fact {number} must be a Fact(prompt, answer, subject) of texts, not {fact!r:.80}")
        placed.append((f"Fact {number}", Fact(*(part or "" for part in fact))))
    return _checked(placed)


def subject_in(prompt: str, subject: str | None) -> str | None:
    """The subject as the prompt spells it, which may differ in its capitals. None if none is given."""
    if not (subject := (subject or "").strip()):
        return None
    if subject in prompt:
        return subject
    for start in range(len(prompt)):
        if prompt[start : start + len(subject)].casefold() == subject.casefold():
            return prompt[start : start + len(subject)]
    raise UserError(f"The subject {subject!r} is not in its prompt, {prompt!r}")


def _of_rows(rows: list[TableRow]) -> FactTable:
    return _checked([(row.place, Fact(**row.cells)) for row in rows])


def _checked(placed: list[tuple[str, Fact]]) -> FactTable:
    if not 0 < len(placed) <= MOST_ROWS:
        raise UserError(f"There are {len(placed):,} rows of facts, and there must be 1 to {MOST_ROWS:,}")
    by_prompt: dict[str, tuple[str, Fact]] = {}
    for place, given in placed:
        try:
            fact = _tidied(given)
        except UserError as error:
            raise error.within(place) from None
        first_place, first = by_prompt.setdefault(fact.prompt, (place, fact))
        if first.answer != fact.answer:
            raise UserError(
                f"{place}: The prompt {fact.prompt!r} has the answer {fact.answer.strip()!r} here, "
                f"but {first.answer.strip()!r} at {first_place}"
            )
    return FactTable([fact for _, fact in by_prompt.values()], [place for place, _ in by_prompt.values()])


def _tidied(fact: Fact) -> Fact:
    # Non-breaking spaces, and accents stored apart from their letters, look like typed text but are other tokens.
    prompt, answer, subject = (normalize("NFC", part or "").replace("\xa0", " ") for part in fact)
    for name, text in zip(COLUMNS, (prompt, answer), strict=True):
        if not text.strip():
            raise UserError(f"The {name} is empty")
    if prompt.endswith(" "):
        answer = f" {answer}"
    prompt = prompt.strip()
    return Fact(prompt, spaced(prompt, answer), subject_in(prompt, subject))
