"""What one run of a page is about: the model, text and token."""

from bisect import bisect_right
from functools import cached_property
from itertools import accumulate

import streamlit as st

from pkm_explore.analysis.facts.learning_record import LearningRecord
from pkm_explore.analysis.reading.token_report import PAGE, TokenReport, telling_token, token_with_facts
from pkm_explore.analysis.reading.trace import Trace
from pkm_explore.analysis.slot_index.slots import Slots
from pkm_explore.api import Model

from . import address
from .examples import EXAMPLES, FALLBACK
from .questions import as_prompt, end_of_subject
from .reading import Reading
from .sharing import remembered
from .visitor import Visitor


def _typed_text(visitor: Visitor) -> str | None:
    """None if the address has no text. One that is too long for a link is named there, and kept by the browser."""
    text = st.query_params.get("text")
    if "long" in st.query_params:
        content = visitor.fetch(f"text:{st.query_params['long']}")
        if content is None:
            address.complain(
                f"This link's text was longer than the {address.LINK_CHARACTERS:,} characters that a link carries, "
                "and this browser does not have it. Paste it again."
            )
        text = (content or b"").decode(errors="replace")
    if text is not None and len(text) > address.MOST_CHARACTERS:
        address.complain(f"The link's text is longer than the limit of {address.MOST_CHARACTERS:,} characters.")
        return ""
    return text


class Visit:
    def __init__(self, name: str, original: Model, visitor: Visitor) -> None:
        self.name, self.original = name, original
        self.history = visitor.history(name, original)
        self.model = original if "unedited" in st.query_params else self.history.model
        """The tour describes the model as it came, so its links set the visitor's edits aside."""
        self.layer = int(address.option("layer", [str(layer) for layer in original.layers]))
        self.config = original.config(self.layer)
        self.slots: Slots = self.model.slots(self.layer)
        self.examples = EXAMPLES.get(name, [])
        self._opening = self.examples[0].link if self.examples else FALLBACK
        self.typed = _typed_text(visitor)
        self.question = ""
        """The one asked on Facts. It takes the place of the opening text, but never of the visitor's own."""
        if self.typed is None and self.has_facts:
            self.question = as_prompt(self.model, address.short_text("ask", ""))
        self.text: str = (self.question or self._opening["text"]) if self.typed is None else self.typed

    @property
    def has_facts(self) -> bool:
        """Whether the model came with a table of facts, written into it or learned in training."""
        return self.slots.holds_facts or self.original.core.stored_knowledge.trained_on

    @cached_property
    def learning(self) -> LearningRecord | None:
        return remembered(Model.learning, self.original, keep=1)

    @property
    def review(self) -> object:
        """What came of the last edit, if the model that is shown has it."""
        return self.history.latest.review if self.model is self.history.model else None

    @cached_property
    def reading(self) -> Reading:
        return remembered(Reading, self.model, self.layer, self.text)

    @property
    def total(self) -> int:
        return len(self.reading.tokens.ids)

    @cached_property
    def token(self) -> int:
        """The chosen token's position. The text must not be empty."""
        chosen = address.number("token", self.total, None)
        if chosen is None and (character := self._chosen_character()) is not None:
            chosen = bisect_right(list(accumulate(map(len, self.reading.tokens.pieces))), character)
        if chosen is None and self.typed is None and not self.question:
            chosen = self._opening.get("token")
        if chosen is not None:
            return chosen
        trace = remembered(Reading.trace, self.reading, 0)
        return token_with_facts(trace, self.slots.filled) if self.slots.holds_facts else telling_token(trace)

    def _chosen_character(self) -> int | None:
        character = address.number("at", len(self.text), None)
        if character is None and self.question:
            return remembered(end_of_subject, self.model, self.question)
        return character

    @property
    def linked_character(self) -> int | None:
        """The last character of the token that the address names. Another model has other tokens, but can find that."""
        if "token" not in st.query_params or not self.total:
            return None
        return max(sum(map(len, self.reading.tokens.pieces[: self.token + 1])) - 1, 0)

    @property
    def piece(self) -> str:
        return self.reading.tokens.pieces[self.token]

    @property
    def offset(self) -> int:
        """How many characters come before `trace`."""
        return sum(map(len, self.reading.tokens.pieces[: self.trace.start]))

    @cached_property
    def trace(self) -> Trace:
        """Of the page of the text that holds the chosen token."""
        return remembered(Reading.trace, self.reading, self.token // PAGE)

    @property
    def orders(self) -> list[str]:
        """The ways to list a token's slots, the default first."""
        if self.slots.index is None or self.slots.holds_facts:
            return ["strongest", "effect"]
        if self.model.notice:  # in a graft, a few slots that most tokens read would top every list by weight
            return ["distinctive", "strongest", "effect"]
        return ["strongest", "distinctive", "effect"]

    @property
    def label_form(self) -> str:
        return "subject → answers" if self.slots.holds_facts else "fires on → promotes"

    @cached_property
    def order(self) -> str:
        return address.option("rank", self.orders)

    @cached_property
    def read(self) -> list[int]:
        """The slots that the chosen token reads, in the order in which they are listed."""
        return [slot for slot, _ in remembered(Reading.ranked, self.reading, self.trace, self.token, self.order)]

    @cached_property
    def report(self) -> TokenReport:
        return remembered(Reading.report, self.reading, self.trace, self.token, self.order, keep=16)

    def report_of(self, layer: int) -> TokenReport:
        """On the same token, in any of the model's memories."""
        if layer == self.layer:
            return self.report
        reading = remembered(Reading, self.model, layer, self.text)
        trace = remembered(Reading.trace, reading, self.token // PAGE)
        return remembered(Reading.report, reading, trace, self.token, "strongest", keep=16)

    @cached_property
    def slot(self) -> int | None:
        return address.number("slot", self.config.slots, None)
