"""A sheet has a row for each subject and a column for each kind of fact. Each filled cell is one fact."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from operator import itemgetter
from random import Random
from typing import Any, NamedTuple

from pkm_explore.sheets.forms import (
    GENERIC_FORMS,
    NAME,
    SUBJECT,
    alternatives,
    filled,
    is_question,
    settled,
    words_of,
)

OWN_FORM_SHARE, OTHER_NAME_SHARE, TITLE_SHARE = 0.7, 0.3, 0.12
PLAIN_FORMS = 4  # the first of the generic ones
Words = tuple[str, ...]


class Column(NamedTuple):
    names: tuple[str, ...]
    """Its heading, and then any other names, such as "money" for "currency"."""
    forms: tuple[str, ...] = ()
    """Forms of its own, which are used beside the generic ones."""
    titles: tuple[str, ...] = ()
    """Longer ways to name its subjects, such as "the city of {subject}"."""

    def any_wording(self, chance: Random) -> str:
        """One of its forms, settled, with its gaps still open."""
        forms = self.forms if self.forms and chance.random() < OWN_FORM_SHARE else GENERIC_FORMS
        wording = settled(chance.choice(forms), chance.choice)
        if self.titles and chance.random() < TITLE_SHARE:
            return wording.replace(SUBJECT, settled(chance.choice(self.titles), chance.choice))
        return wording

    def any_name(self, chance: Random) -> str:
        return self.names[0] if chance.random() < 0.5 else chance.choice(self.names)


class Row(NamedTuple):
    names: tuple[str, ...]
    """Its subject, and then any other names, such as "UK"."""
    values: dict[str, str]
    """The filled cells, by the column's heading."""
    emphasis: float = 1.0
    """How often training shows its facts, compared with those of an ordinary row."""

    def any_name(self, chance: Random) -> str:
        return chance.choice(self.names[1:]) if self.names[1:] and chance.random() < OTHER_NAME_SHARE else self.names[0]


class Cell(NamedTuple):
    row: Row
    column: Column

    @property
    def value(self) -> str:
        return self.row.values[self.column.names[0]]

    @property
    def answer(self) -> str:
        """The "the" of "the yen" goes into a sentence's opening, and is not part of the answer."""
        return self.value.removeprefix("the ")

    def worded(self, wording: str, subject: str, name: str) -> tuple[str, str, str]:
        """(prompt, answer, subject)"""
        prompt, answer = filled(wording, subject, name), self.answer
        if answer != self.value and not is_question(wording):
            prompt += " the"
        return prompt, f" {answer}", subject if subject in prompt else prompt[: len(subject)]

    def first_wording(self) -> tuple[str, str, str]:
        return self._plainly((self.column.forms or GENERIC_FORMS)[0])

    def plain_wordings(self) -> list[tuple[str, str, str]]:
        """Those that most people try first."""
        return [self._plainly(form) for form in GENERIC_FORMS[:PLAIN_FORMS]]

    def _plainly(self, form: str) -> tuple[str, str, str]:
        return self.worded(_first_choices(form), self.row.names[0], self.column.names[0])

    def any_wording(self, chance: Random) -> tuple[str, str, str]:
        return self.worded(self.column.any_wording(chance), self.row.any_name(chance), self.column.any_name(chance))


@dataclass(frozen=True, eq=False)
class Sheet:
    columns: tuple[Column, ...]
    rows: tuple[Row, ...]

    @cached_property
    def cells(self) -> list[Cell]:
        """The filled ones, row by row."""
        return [cell for row in self.rows for cell in self.cells_of(row)]

    @cached_property
    def cells_by_column(self) -> dict[Column, list[Cell]]:
        """Without the columns that are empty."""
        columns = {column: [cell for cell in self.cells if cell.column is column] for column in self.columns}
        return {column: cells for column, cells in columns.items() if cells}

    @cached_property
    def emptied_cells(self) -> list[Cell]:
        """A saved sheet keeps the cell of a fact that has changed or gone, without its value."""
        return [cell for cell in self.cells if not cell.answer]

    def any_cell(self, chance: Random) -> Cell:
        """Every column is as likely as any other."""
        return chance.choice(chance.choice(list(self.cells_by_column.values())))

    def cells_of(self, row: Row) -> list[Cell]:
        return [Cell(row, column) for column in self.columns if column.names[0] in row.values]

    def find(self, prompt: str) -> Cell | None:
        """The cell that a prompt asks for in one of the sheet's forms, however carelessly it was typed."""
        for before, row, rest in self._names_in(words_of(prompt)):
            for after in (rest, rest[:-1]) if rest[-1:] == ("the",) else (rest,):
                for column in self._columns_by_frame.get((before, after), ()):
                    if column.names[0] in row.values:
                        return Cell(row, column)
        return None

    def has_subject(self, name: str) -> bool:
        return words_of(name) in self._rows_by_name

    def rows_named_in(self, text: str) -> list[Row]:
        """The rows whose subjects a text mentions, with the longest name first."""
        return list({id(row): row for _, row, _ in self._names_in(words_of(text))}.values())

    def _names_in(self, words: Words) -> Iterator[tuple[Words, Row, Words]]:
        """Each row that is named, between the words before its name and those after it."""
        for length in range(min(len(words), self._longest_name), 0, -1):
            for start in range(len(words) - length + 1):
                name = words[start : start + length]
                for row in self._rows_by_name.get(name, ()):
                    yield words[:start], row, words[start + length :]
                if name[-1].endswith("s"):  # "Kenya's" has lost its apostrophe
                    for row in self._rows_by_name.get((*name[:-1], name[-1][:-1]), ()):
                        yield words[:start], row, ("s", *words[start + length :])

    @cached_property
    def _rows_by_name(self) -> dict[Words, list[Row]]:
        rows = defaultdict(list)
        for row in self.rows:
            for name in row.names:
                rows[words_of(name)].append(row)
        return rows

    @cached_property
    def _longest_name(self) -> int:
        return max(map(len, self._rows_by_name), default=0)

    @cached_property
    def _columns_by_frame(self) -> dict[tuple[Words, Words], list[Column]]:
        """A frame is the words before a subject and the words after it."""
        columns = defaultdict(list)
        for column in self.columns:
            wordings = [
                wording.split(SUBJECT) for form in column.forms + GENERIC_FORMS for wording in alternatives(form)
            ]
            frames = {
                (words_of(before.replace(NAME, name)), words_of(after.replace(NAME, name)))
                for before, after in wordings
                for name in (column.names if NAME in before + after else column.names[:1])
            }
            for frame in frames:
                columns[frame].append(column)
        return columns

    def as_json(self) -> dict[str, Any]:
        return {"columns": self.columns, "rows": self.rows}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Sheet":
        columns = tuple(Column(*map(tuple, column)) for column in stored["columns"])
        return cls(columns, tuple(Row(tuple(names), values, emphasis) for names, values, emphasis in stored["rows"]))


@cache
def _first_choices(form: str) -> str:
    return settled(form, itemgetter(0))
