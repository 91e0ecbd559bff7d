"""Short names for tokens and slots. They are made by rule from the index, and are a first guess at a slot's role."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from heapq import nlargest
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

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


_made: WeakKeyDictionary["SlotIndex", dict[int, Label]] = WeakKeyDictionary()  # the map asks for thousands at a time


def label_slots(index: "SlotIndex", vocabulary: list[str], slots: list[int]) -> list[Label]:
    """Name up to three tokens that give a slot most of its weight, or if none do, those of its strongest contexts.

    A slot for parts of the body gets more weight from "the" than from any one of them, but fires hardest on them.
    """
    known = _made.setdefault(index, {})
    new = [slot for slot in slots if slot not in known]
    columns = (part[new].tolist() for part in (index.fire_ids, index.fire_shares, index.promoted_ids))
    for slot, strongest, ids, shares, promoted in zip(new, index.strongest_tokens(new), *columns, strict=True):
        named = [vocabulary[token] for token, share in zip(ids[:3], shares, strict=False) if share >= 0.05]
        if sum(shares[: len(named)]) >= 0.5:
            fires_on = token_list(named)
        elif strongest:
            fires_on = token_list(token for token, _ in Counter(strongest).most_common(3)) + ", …"
        elif shares[0] > 0:  # the model came without its passages
            seen = (vocabulary[token] for token, share in zip(ids[:3], shares, strict=False) if share > 0)
            fires_on = token_list(seen) + ", …"
        else:
            fires_on = "never fired"
        known[slot] = Label(fires_on, token_list(vocabulary[token] for token in promoted))
    return [known[slot] for slot in slots]


def label_regions(index: "SlotIndex", vocabulary: list[str]) -> list[str]:
    """Name each region by what its slots promote more than others do, as the map is one of values.

    If the model's unembedding is not known, by what they fire on.
    """
    known = index.promoted_ids.numel() > 0
    regions: list[Counter[str]] = [Counter() for _ in range(int(index.region_of.max()) + 1)]
    for region, ids in zip(
        index.region_of.tolist(), (index.promoted_ids if known else index.fire_ids[:, :1]).tolist(), strict=True
    ):
        regions[region].update(vocabulary[token] for token in ids if "\ufffd" not in vocabulary[token])
    everywhere = sum(regions, Counter())
    merits = ({token: count**2 / everywhere[token] for token, count in counts.items()} for counts in regions)
    names = [token_list(nlargest(3, merit, merit.__getitem__)) for merit in merits]
    return [f"→ {name}" if known else name for name in names]
