"""One row of a table or one JSON object, and the way a field is found in it."""

from collections.abc import Sequence
from typing import NamedTuple

from pkm_explore.errors import UserError

FENCE = "```"  # stands on a line above and below a table that was copied from Markdown or from a chat


class Record(NamedTuple):
    place: str
    """Where the user would look for it, such as "row 7"."""
    names: list[str]
    values: Sequence[object]
    """Fewer than the names, if a row stops early."""

    def text(self, field: str) -> str:
        """The text in a field, empty where the record has a null there."""
        position = position_of(field, self.names, self.place)
        if position is None:
            raise no_text_field(field, self.names, self.place)
        if position >= len(self.values):
            raise UserError(f"{self.place} ends before its {field!r} cell: fill in the missing cells")
        value = self.values[position]
        if value is None:
            return ""
        if not isinstance(value, str):
            message = f"{self.place} has {value!s:.40} in {field!r}, which is not text: choose another field"
            raise UserError(message, settings=["field"])
        return checked_text(value, self.place)


def checked_text(text: str, place: str) -> str:
    """JSON can spell what decoding a file never gives: other line ends, and half of a character."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise UserError(f"{place} holds half of a character, {text[error.start]!r}") from error
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def plain_name(name: str) -> str:
    """Names match whatever their case, and whatever spaces stand around them."""
    return name.strip().casefold()


def position_of(field: str, names: list[str], place: str) -> int | None:
    if names.count(field) == 1:
        return names.index(field)
    exact = [position for position, name in enumerate(names) if name == field]
    found = exact or [position for position, name in enumerate(names) if plain_name(name) == plain_name(field)]
    if len(found) > 1:
        raise UserError(f"{place} has {len(found)} fields called {field!r}: rename all but one")
    return found[0] if found else None


def listed(names: list[str]) -> str:
    return ", ".join(f"{name!r:.40}" for name in names[:30] if name) or "none"


def no_text_field(field: str, names: list[str], place: str) -> UserError:
    message = f"{place} has no field {field!r} (it has {listed(names)}): name the one with the text"
    return UserError(message, settings=["field"])
