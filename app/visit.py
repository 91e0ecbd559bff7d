"""One visitor's model, text and token. Nothing here is shared between visitors but the unedited model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from threading import BoundedSemaphore
from typing import Any, NamedTuple, TypeVar

import streamlit as st

from pkm_explore.analysis.slots import Slots
from pkm_explore.analysis.token_report import PAGE, TokenReport, report_token, telling_token
from pkm_explore.analysis.trace import Trace, trace_tokens
from pkm_explore.api import Model
from pkm_explore.editing.review import TeachingReview
from pkm_explore.models.tokenizer import Tokens

from . import address
from .examples import EXAMPLES, FALLBACK

Result = TypeVar("Result")

UNDO_STEPS = 20
TURNS = BoundedSemaphore(4)
"""Held while a model runs, so that a full class queues instead of holding thirty sets of activations."""


def remembered(function: Callable[..., Result], *arguments: Any, keep: int = 4) -> Result:
    """`function(*arguments)`, from this visitor's own last `keep` results if it is among them."""
    caches = st.session_state.setdefault("caches", {})
    if function not in caches:

        def in_turn(*arguments: Any) -> Result:
            with TURNS:
                return function(*arguments)

        caches[function] = lru_cache(keep)(in_turn)
    return caches[function](*arguments)


class Version(NamedTuple):
    model: Model
    lesson: TeachingReview | None = None


@dataclass(frozen=True, eq=False)
class Reading:
    """A text under one memory of one model."""

    model: Model
    layer: int
    tokens: Tokens

    def trace(self, page: int) -> Trace:
        return trace_tokens(self.model.core, self.tokens, self.layer, page * PAGE, (page + 1) * PAGE)

    def report(self, trace: Trace, token: int, distinctive: bool) -> TokenReport:
        return report_token(self.model.slots(self.layer), self.tokens.ids, trace, token, distinctive)


def _reading(model: Model, layer: int, text: str) -> Reading:
    return Reading(model, layer, model.core.tokenizer.split(text))


class Visit:
    def __init__(self, name: str, original: Model) -> None:
        self.name, self.original = name, original
        self.versions: list[Version] = st.session_state.setdefault("versions", {}).setdefault(name, [Version(original)])
        """The model before any edit, and after each."""
        self.model = self.versions[-1].model
        self.layer = int(address.option("layer", [str(layer) for layer in original.layers]))
        self.config = original.config(self.layer)
        self.slots: Slots = self.model.slots(self.layer)
        self.examples = EXAMPLES.get(name, [])
        self._opening = self.examples[0].link if self.examples else FALLBACK
        self.typed = address.text()
        self.text: str = self._opening["text"] if self.typed is None else self.typed
        if len(self.text) > address.MOST_CHARACTERS:
            address.complain(f"The link's text is longer than the limit of {address.MOST_CHARACTERS:,} characters.")
            self.text = ""

    def add_version(self, version: Version) -> None:
        self.versions.append(version)
        del self.versions[1:-UNDO_STEPS]

    def undo(self) -> None:
        del self.versions[max(len(self.versions) - 1, 1) :]

    @cached_property
    def reading(self) -> Reading:
        return remembered(_reading, self.model, self.layer, self.text, keep=2)

    @property
    def total(self) -> int:
        return len(self.reading.tokens.ids)

    @cached_property
    def token(self) -> int:
        """The chosen token's position. The text must not be empty."""
        chosen = address.number("token", self.total, self._opening.get("token") if self.typed is None else None)
        return telling_token(remembered(Reading.trace, self.reading, 0)) if chosen is None else chosen

    @property
    def piece(self) -> str:
        return self.reading.tokens.pieces[self.token]

    @property
    def ids(self) -> list[int]:
        """Up to and including the chosen token."""
        return self.reading.tokens.ids[: self.token + 1]

    @cached_property
    def trace(self) -> Trace:
        """Of the page of the text that holds the chosen token."""
        return remembered(Reading.trace, self.reading, self.token // PAGE)

    @cached_property
    def distinctive(self) -> bool:
        """The default in a graft, where a few slots that most tokens read would top every list by weight."""
        ranks = ["distinctive", "strongest"] if self.model.notice else ["strongest", "distinctive"]
        return address.option("rank", ranks) == "distinctive" and self.slots.index is not None

    @cached_property
    def read(self) -> list[int]:
        """The slots that the chosen token reads, in the order in which they are listed."""
        reads = self.trace.strongest(self.token - self.trace.start)
        return [slot for slot, _ in (self.slots.distinctive_first(reads) if self.distinctive else reads)]

    @cached_property
    def report(self) -> TokenReport:
        return remembered(Reading.report, self.reading, self.trace, self.token, self.distinctive, keep=16)

    @cached_property
    def slot(self) -> int | None:
        return address.number("slot", self.config.slots, None)
