"""Ordinary English, for checking that writing a fact leaves the rest of a model alone.

It is the text of a shipped slot index: passages of Wikipedia, speeches and novels. So a user needs no corpus.
"""

import re
import zlib
from collections import Counter
from functools import cache, lru_cache
from random import Random

from safetensors import safe_open

from pkm_explore.analysis.slot_index.index import BREAK, INDEX
from pkm_explore.models.folder import SHIPPED

CREDIT = (
    "passages of English Wikipedia (by its contributors, CC BY-SA 3.0), of State of the Union addresses and of novels "
    "from Project Gutenberg (both public domain)"
)
PASSAGE = 320  # characters
MOST_MENTIONS = 300
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]{2,}(?: [A-Z][a-z]+)*")


@cache
def prose() -> str:
    with safe_open(SHIPPED["distilgpt2"] / INDEX, "np") as index:
        return zlib.decompress(index.get_tensor("text").tobytes()).decode().replace(BREAK, "\n")


def passage(chance: Random, characters: int = PASSAGE) -> str:
    return _from_word_at(chance.randrange(len(prose()) - 2 * characters), characters)


def some_words(chance: Random, count: int) -> str:
    return " ".join(passage(chance, 120).split()[:count])


def some_name(chance: Random) -> str:
    return _name_near(chance)[0]


@lru_cache(maxsize=65_536)
def mentions(phrase: str) -> tuple[int, ...]:
    """Where the phrase stands as whole words, up to MOST_MENTIONS places."""
    text, places, start = prose(), list[int](), 0
    while len(places) < MOST_MENTIONS and (start := text.find(f" {phrase}", start) + 1):
        if not text[start + len(phrase) : start + len(phrase) + 1].isalnum():
            places.append(start)
    return tuple(places)


def passage_about(subject: str, chance: Random) -> tuple[str, str]:
    """A few words that end in the subject, and what follows. If prose seldom names it, it replaces another name."""
    places = mentions(subject)
    if chance.random() < len(places) / (len(places) + 10):
        start = chance.choice(places)
        end = start + len(subject)
    else:
        start, end = _name_near(chance).span()
    return _from_word_at(max(start - chance.randint(10, 25), 0), 0, start) + subject, prose()[end : end + PASSAGE]


def ending_in(word: str, chance: Random) -> str:
    """The start of a sentence, or a few words of one, that ends in this word."""
    places = mentions(word)
    end = chance.choice(places) if places else _name_near(chance).start()
    words = re.split(r"[.!?\n]", prose()[max(end - 80, 0) : end])[-1].split()[-chance.randint(2, 6) :]
    return " ".join([*words, word])


def frequency(word: str) -> float:
    """Its share of all words, where it is written without a capital."""
    counts = _word_counts()
    return counts[word.lower()] / counts.total()


@cache
def _word_counts() -> Counter[str]:
    text = prose()
    sample = " ".join(text[start : start + 1000] for start in range(0, len(text), 5000))
    return Counter(re.findall(r"\w+", sample))


def _name_near(chance: Random) -> re.Match[str]:
    found = _NAME.search(prose(), chance.randrange(len(prose()) - 20_000))
    assert found is not None
    return found


def _from_word_at(place: int, characters: int, stop: int | None = None) -> str:
    start = prose().find(" ", place) + 1
    return prose()[start : start + characters if stop is None else stop]
