"""Turning what Unlimiformer retrieved for one token into passages that a person can read."""

import unicodedata
from collections.abc import Callable
from typing import NamedTuple

from pkm_explore.attention import Retrieval
from pkm_explore.attention.long_text import SourceText

REACH = 14  # tokens shown either side of a passage's strongest, unless its line ends sooner


class Piece(NamedTuple):
    text: str
    share: float | None
    """Its share of the full attention, or None if it was not retrieved."""


class Passage(NamedTuple):
    position: int
    """Of its strongest token."""
    role: str
    """One of "text", "question", "start marker" and "end marker"."""
    share: float
    """Of the full attention, over its retrieved tokens."""
    pieces: list[Piece]
    cut: tuple[bool, bool]
    """Whether its line goes on before it, and after it."""


def retrieved_shares(
    retrieval: Retrieval, token: int, layer: int | None = None, head: int | None = None
) -> dict[int, float]:
    """Each retrieved position's share of the full attention, as a mean over the layers and heads (None: all)."""
    chosen = (token, *(slice(None) if number is None else number for number in (layer, head)))
    positions, shares = retrieval.positions[chosen], retrieval.shares[chosen]
    distinct, slots = positions.flatten().unique(return_inverse=True)
    means = slots.bincount(weights=shares.flatten()) / shares[..., 0].numel()
    return dict(zip(distinct.tolist(), means.tolist(), strict=True))


def passages(source: SourceText, shares: dict[int, float]) -> list[Passage]:
    """Every retrieved position in exactly one passage, the passages with most attention first."""
    taken: set[int] = set()
    found = []
    for position in sorted(shares, key=lambda position: -shares[position]):
        if position not in taken:
            extent = _extent(source, position, lambda other: other not in taken)
            taken.update(extent)
            share = sum(shares.get(other, 0) for other in extent)
            cut = _goes_on(source, extent[0], -1), _goes_on(source, extent[-1], 1)
            found.append(Passage(position, _role(source, position), share, _pieces(source, extent, shares), cut))
    return sorted(found, key=lambda passage: -passage.share)


def _role(source: SourceText, position: int) -> str:
    if position in source.body:
        return "text"
    if position >= source.body.stop:
        return "end marker"
    return "question" if source.spans[position][1] else "start marker"


def _goes_on(source: SourceText, position: int, step: int) -> bool:
    """Whether the token one `step` away is on the same line and has the same role."""
    first, second = sorted((position, position + step))
    if first < 0 or second >= len(source.spans) or _role(source, first) != _role(source, second):
        return False
    return "\n" not in source.text[source.spans[first][0] : source.spans[second][1]]


def _extent(source: SourceText, centre: int, is_free: Callable[[int], bool]) -> range:
    def reach(step: int) -> int:
        position = centre
        while abs(position - centre) < REACH and _goes_on(source, position, step) and is_free(position + step):
            position += step
        return position

    return range(reach(-1), reach(1) + 1)


def _pieces(source: SourceText, extent: range, shares: dict[int, float]) -> list[Piece]:
    """Cut from the text by offsets, since decoding tokens one by one garbles characters that span several."""
    pieces: list[Piece] = []
    cursor = source.spans[extent.start][0]
    for position in extent:
        start, stop = source.spans[position]
        share = shares.get(position)
        if start > cursor:
            pieces.append(Piece(source.text[cursor:start], None))
            cursor = start
        if stop > cursor:
            while stop < len(source.text) and unicodedata.combining(source.text[stop]):
                stop += 1  # a tokenizer that composes accents leaves them out of its offsets
            pieces.append(Piece(source.text[cursor:stop], share))
            cursor = stop
        elif pieces and share is not None:  # a later byte of the same character
            pieces[-1] = Piece(pieces[-1].text, (pieces[-1].share or 0) + share)
    return pieces
