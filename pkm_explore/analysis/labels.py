"""Short names for tokens and slots. They are made by rule from the index, and are a first guess at a slot's role."""

import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pkm_explore.analysis.index import SlotIndex

_MARKS = {" ": "␣", "\n": "↵", "\t": "⇥", "\r": "␍"}


@lru_cache(maxsize=65_536)
def shown(token: str) -> str:
    """A token as it reads in a list: " bank" is bank, "ing" is ‑ing as it continues a word, and blanks get marks."""
    if "\ufffd" in token:  # part of a character
        return "‹byte›"
    if token[:1].islower():
        token = "‑" + token
    elif token[:1] == " " and token.strip():
        token = token[1:]
    visible = (_MARKS.get(mark, "·" if unicodedata.category(mark)[0] in "CZ" else mark) for mark in token)
    return "".join(visible) or "…"


def token_list(tokens: Iterable[str]) -> str:
    """Words stand bare and punctuation in quotes, so that a comma token cannot be taken for the list's own."""
    names = dict.fromkeys(map(shown, tokens))
    return ", ".join(name if any(mark.isalnum() for mark in name) else f"“{name}”" for name in names)


class Label(NamedTuple):
    fires_on: str
    promotes: str

    def __str__(self) -> str:
        return " → ".join(filter(None, self))


def label_slots(index: "SlotIndex", vocabulary: list[str], slots: list[int]) -> list[Label]:
    """Tokens that give a slot a twentieth of its weight are named, three at most; "…" if they leave out over half."""
    labels = []
    columns = (part[slots].tolist() for part in (index.fire_ids, index.fire_shares, index.promoted_ids))
    for ids, shares, promoted in zip(*columns, strict=True):
        count = max(1, sum(share >= 0.05 for share in shares[:3]))
        fires_on = token_list(vocabulary[token] for token in ids[:count]) + (", …" if sum(shares[:count]) < 0.5 else "")
        promotes = token_list(vocabulary[token] for token in promoted)
        labels.append(Label(fires_on if shares[0] > 0 else "never fired", promotes))
    return labels
