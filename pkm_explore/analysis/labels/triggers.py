"""The first half of a label: the tokens or phrases that a slot fires on, named from a sample of its strong reads."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from pkm_explore.analysis.labels.label import can_be_named, listed, shown, shown_phrase

NEVER_FIRED, NO_PATTERN = "never fired", "many different tokens"
REACH = 24  # characters before a token's end that its phrase may take in
MOST_NAMES, MOST_CHARACTERS = 4, 36
FEWEST_READS = 3  # that make a phrase
# A word with the space before it, in reversed text. In Chinese and Japanese, which have no spaces, one character.
_WORD_BACKWARDS = re.compile(r"[^\W\u2e80-\U0010ffff]+ ?|\w ?")


class SampledRead(NamedTuple):
    start: int
    end: int
    share: float
    """How much of the slot's strong reading it stands for. One slot's shares sum to 1."""


class Trigger(NamedTuple):
    name: str
    share: float


def folded(token: str) -> str:
    """ " The", " the" and "The" count as one token."""
    return token.strip().casefold() or token


def fires_on(text: str, reads: list[SampledRead], rates: Mapping[str, float]) -> str:
    """Such as "at the age of" or "sold, sell, buy, …". `rates` has each folded token's share of the whole text."""
    if not reads:
        return NEVER_FIRED
    named: list[Trigger] = []
    for group in _telling_tokens(text, reads, rates):
        for trigger in _phrases(text, group) or [_commonest_spelling(text, group)]:
            length = sum(len(earlier.name) + 2 for earlier in named) + len(trigger.name)
            if not named or (len(named) < MOST_NAMES and length <= MOST_CHARACTERS):
                named.append(trigger)
    return described([trigger.name for trigger in named], sum(trigger.share for trigger in named))


def described(names: list[str], share: float) -> str:
    """`share` is how much of the slot's reading the names account for. Dots say that there is much else."""
    if share < 0.1:
        return NO_PATTERN
    return listed(names) if share >= 0.7 else f"{listed(names)}, …"


def _telling_tokens(text: str, reads: list[SampledRead], rates: Mapping[str, float]) -> list[list[SampledRead]]:
    """The reads of each token that is worth naming, best first.

    A slot for parts of the body gets more weight from "the" than from any one of them, but only because "the" is
    common. So a token's share counts as far as it exceeds that token's share of the text.
    """
    groups = defaultdict(list)
    for read in reads:
        groups[folded(text[read.start : read.end])].append(read)
    merits = {}
    for token, group in groups.items():
        if len(group) == 1 and group[0].share < 0.1:
            continue
        share = _share(group)
        lift = share / max(rates.get(token, 0), 1e-3)
        if (lift >= 2 or share >= 0.5) and can_be_named(token):
            merits[token] = share * math.log1p(lift)
    best = sorted(merits, key=merits.__getitem__, reverse=True)[:MOST_NAMES]
    return [groups[token] for token in best if merits[token] >= merits[best[0]] / 10]


def _phrases(text: str, reads: list[SampledRead]) -> list[Trigger]:
    """Grow a token leftwards, word by word, while a few phrases account for most of its reads. There may be none."""
    if len(reads) < FEWEST_READS or _share(reads) < 0.2:
        return []
    longer = defaultdict(list)
    for read in reads:
        if length := _length_of_word_before(text, read):
            start = read.start - length
            longer[folded(text[start : read.end])].append(SampledRead(start, read.end, read.share))
    common = [
        group
        for phrase, group in longer.items()
        if len(group) >= FEWEST_READS and _share(group) >= 0.12 and can_be_named(phrase)
    ]
    common = sorted(common, key=_share, reverse=True)[:3]
    if sum(map(_share, common)) < 0.6 * _share(reads):
        return []
    return [
        trigger
        for group in common
        for trigger in _phrases(text, group) or [Trigger(shown_phrase(_spelling(text, group)), _share(group))]
    ]


def _length_of_word_before(text: str, read: SampledRead) -> int:
    """0 if punctuation stands there, or if the word is out of reach."""
    before = text[max(read.end - REACH, 0) : read.start]
    word = _WORD_BACKWARDS.match(before[::-1])
    if word is None or (word.end() == len(before) and read.end > REACH):
        return 0
    return word.end()


def _commonest_spelling(text: str, reads: list[SampledRead]) -> Trigger:
    return Trigger(shown(_spelling(text, reads)), _share(reads))


def _spelling(text: str, reads: list[SampledRead]) -> str:
    return Counter(text[read.start : read.end] for read in reads).most_common(1)[0][0]


def _share(reads: list[SampledRead]) -> float:
    return sum(read.share for read in reads)
