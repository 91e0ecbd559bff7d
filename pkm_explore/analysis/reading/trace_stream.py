"""Trace a text that is too long to hold, a page at a time, with the result that a trace of the whole would give."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from pkm_explore.analysis.reading.trace import Trace, trace_tokens
from pkm_explore.analysis.windows import forgettable
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.tokenizer import Tokenizer, Tokens

PAGE = 16_384  # characters
# No token runs on from a word into a space. Text without spaces is cut before a punctuation mark.
WORD_ENDS = (re.compile(r".*\w(?=\s)", re.DOTALL), re.compile(r".*\w(?=\W)", re.DOTALL))


def trace_pages(model: LanguageModel, parts: Iterable[str], layer: int) -> Iterator[Trace]:
    """`parts` join to one text. Each page's `start` says where it stands in that text."""
    held, forgotten = Tokens([], []), 0
    for number, text in enumerate(_pages(parts)):
        new = _split_continuation(model.tokenizer, text) if number else model.tokenizer.split(text)
        start, held = len(held.ids), Tokens(held.ids + new.ids, held.pieces + new.pieces)
        if new.ids:
            yield replace(trace_tokens(model, held, layer, start), start=forgotten + start)
        count = forgettable(model, len(held.ids))
        held, forgotten = Tokens(held.ids[count:], held.pieces[count:]), forgotten + count


def _pages(parts: Iterable[str]) -> Iterator[str]:
    text = ""
    for part in parts:
        text += part
        while len(text) > PAGE:
            word_end = WORD_ENDS[0].match(text, 0, PAGE) or WORD_ENDS[1].match(text, 0, PAGE)
            cut = word_end.end() if word_end else PAGE
            yield text[:cut]
            text = text[cut:]
    yield text


def _split_continuation(tokenizer: Tokenizer, text: str) -> Tokens:
    """Split after a letter, because some tokenizers put a space before whatever starts a text."""
    lead, whole = tokenizer.split("a").ids, tokenizer.split(f"a{text}")
    if whole.ids[: len(lead)] != lead:  # the letter has joined a word that was too long for a page
        return tokenizer.split(text)
    return Tokens(whole.ids[len(lead) :], whole.pieces[len(lead) :])
