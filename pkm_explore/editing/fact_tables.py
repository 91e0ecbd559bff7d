"""A user's table of facts, from a file or from Python, checked and put into one form."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

from pkm_explore.analysis.facts.answers import checked_question
from pkm_explore.editing.subjects import with_subjects_for
from pkm_explore.errors import UserError
from pkm_explore.models.facts import Fact, Knowledge, spaced
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.sheets.reading import sheet_of
from pkm_explore.sheets.sheet import Sheet
from pkm_explore.text.reading import read_documents
from pkm_explore.text.tables import MOST_ROWS, MissingColumnError, TableRow, read_table, read_uploaded_table

HEADINGS, OPTIONAL = [("prompt", "answer"), ("question", "answer")], ("subject",)

Read = Callable[[Sequence[str] | None, Sequence[str]], list[TableRow]]
"""Reads a file's columns and its optional ones. None stands for all."""


class FactTable(NamedTuple):
    facts: list[Fact]
    """With no prompt twice, and with a space before each answer that needs one."""
    places: list[str]
    """Where each came from, such as "facts.csv, row 7"."""
    sheet: Sheet | None = None
    """If the table is a sheet, the facts are its cells in their first wordings."""

    def for_model(self, model: LanguageModel) -> Knowledge:
        """The facts, each with a subject. One that this model could never give is refused."""
        for fact, place in zip(self.facts, self.places, strict=True):
            try:
                checked_question(model, fact.prompt, fact.answer)
            except UserError as error:
                raise error.within(place) from None
        if self.sheet is None:
            return Knowledge(tuple(with_subjects_for(model, self.facts)))
        apart = {fact.prompt: fact.prompt for fact in self.facts}  # two cells may have the same value
        return Knowledge(tuple(self.facts), first_prompts=apart, sheets=(self.sheet,))


def read_facts(paths: Sequence[str | Path], encoding: str | None = None, forms: Path | None = None) -> FactTable:
    """`forms` is a file with further names and forms for a sheet's columns."""
    return _table([partial(read_table, path, encoding=encoding) for path in paths], forms)


def read_uploaded_facts(
    name: str, data: bytes, most_rows: int, encoding: str | None, notify: Callable[[str], None]
) -> FactTable:
    """`notify` is told of a guess at the encoding."""
    notify = cache(notify)  # the file may be begun several times
    return _table([partial(read_uploaded_table, name, data, encoding=encoding, most_rows=most_rows, notify=notify)])


def prose_in(source: Any) -> str | None:
    """The text, if `source` is prose or the path of some, and not a table."""
    if not isinstance(source, str | Path):
        return None
    is_file = False
    with suppress(OSError, RuntimeError):  # a long text is no path
        is_file = Path(source).expanduser().exists()
    if not is_file:
        is_sentence = isinstance(source, str) and " " in source.strip() and not re.search(r"\.\w{2,5}$", source)
        return str(source) if is_sentence else None
    if Path(source).suffix.lower() not in (".txt", ".md"):
        return None
    text = "\n\n".join(read_documents([Path(source)]))
    lines = text.strip().splitlines()[:5]
    is_table = all("\t" in line.strip() for line in lines[-2:]) or re.search(
        r"(?i)[,;]\W*answer\W*(?:[,;]|$)", lines[0]
    )
    return None if is_table else text


def as_fact_table(facts: Any) -> FactTable:
    """From a path, or from `Fact`s or tuples like them."""
    if isinstance(facts, FactTable):
        return facts
    if isinstance(facts, str | Path):
        return read_facts([facts])
    if isinstance(facts, Fact) or not isinstance(facts, Iterable):
        raise UserError("Give a list of facts, or the path of a table")
    placed = []
    for number, fact in enumerate(islice(facts, MOST_ROWS + 1), 1):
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


def _table(files: list[Read], forms: Path | None = None) -> FactTable:
    listed = [_listed_facts(read) for read in files]
    if any(placed is not None for placed in listed):
        if None in listed or forms is not None:
            raise UserError("A table with prompts and answers goes neither with a sheet nor with a file of forms")
        return _checked([row for placed in listed for row in placed or ()])
    sheet = sheet_of([row for read in files for row in read(None, ())], forms)
    if len(sheet.cells) > MOST_ROWS:
        raise UserError(f"There are {len(sheet.cells):,} facts, and there must be 1 to {MOST_ROWS:,}")
    places = [f"The {cell.column.names[0]} of {cell.row.names[0]}" for cell in sheet.cells]
    return FactTable([Fact(*cell.first_wording()) for cell in sheet.cells], places, sheet)


def _listed_facts(read: Read) -> list[tuple[str, Fact]] | None:
    """Each row's place and fact. None if the table has no prompts and answers, and so is a sheet."""
    for headings in HEADINGS:
        with suppress(MissingColumnError):
            return [(row.place, Fact(*row.cells.values())) for row in read(headings, OPTIONAL)]
    return None


def _checked(placed: list[tuple[str, Fact]]) -> FactTable:
    if not 0 < len(placed) <= MOST_ROWS:
        raise UserError(f"There must be 1 to {MOST_ROWS:,} rows of facts")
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
    for name, text in zip(HEADINGS[0], (prompt, answer), strict=True):
        if not text.strip():
            raise UserError(f"The {name} is empty")
    if prompt.endswith(" "):
        answer = f" {answer}"
    prompt = prompt.strip()
    return Fact(prompt, spaced(prompt, answer), subject_in(prompt, subject))
