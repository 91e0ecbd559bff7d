"""A slot's label, and how tokens and phrases are written in labels, lists and charts."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

PARTIAL = "\ufffd"  # what the vocabulary has for a token that holds only some of a character's bytes
CHARACTERS = 0x110000  # in Unicode
_MARKS = {" ": "␣", "\n": "↵", "\t": "⇥", "\r": "␍"}


class Label(NamedTuple):
    fires_on: str
    promotes: str

    def __str__(self) -> str:
        return " → ".join(filter(None, self))


@lru_cache(maxsize=65_536)
def shown(token: str) -> str:
    """A token as it reads in a list: " bank" is bank, "ing" is ‑ing as it continues a word, and blanks get marks."""
    if PARTIAL in token:
        return "‹part of a character›"
    if token[:1].islower():
        token = "‑" + token
    elif token[:1] == " " and token.strip():
        token = token[1:]
    return _visible(token) or "…"


def token_list(tokens: Iterable[str]) -> str:
    return listed(map(shown, tokens))


def shown_phrase(phrase: str) -> str:
    """Whole words with the token that ends them. The spaces between them stay spaces."""
    start, last = phrase[:-1].lstrip(" "), phrase[-1]
    return " ".join(map(_visible, start.split(" "))) + _visible(last)


def listed(names: Iterable[str]) -> str:
    """Words stand bare and punctuation in quotes, so that a comma token cannot be taken for the list's own."""
    return ", ".join(name if _is_bare(name) else f"“{name}”" for name in dict.fromkeys(names))


def can_be_named(text: str) -> bool:
    return PARTIAL not in text and is_fit(text)


def text_of(vocabulary: list[str], token: int) -> str:
    """An index counts a part of a character as that whole character, whose id follows those of the vocabulary."""
    return vocabulary[token] if token < len(vocabulary) else chr(token - len(vocabulary))


def character_id(vocabulary: list[str], character: str) -> int:
    return len(vocabulary) + ord(character)


def _is_bare(name: str) -> bool:
    return "," not in name and any(mark.isalnum() for mark in name)


def _visible(text: str) -> str:
    return "".join(_MARKS.get(mark, "·" if unicodedata.category(mark)[0] in "CZ" else mark) for mark in text)


@cache
def unfit_words() -> frozenset[str]:
    """Slurs and sexual terms, which no label shows."""
    lines = Path(__file__).with_name("unfit_words.txt").read_text(encoding="utf-8").splitlines()
    return frozenset(line for line in lines if not line.startswith("#"))


def is_fit(text: str) -> bool:
    words = re.findall(r"[^\W\d_]+", text.lower())
    return unfit_words().isdisjoint([*words, *map(" ".join, pairwise(words))])
