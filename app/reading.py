"""A text as one model reads it."""

from dataclasses import dataclass
from functools import cached_property

from pkm_explore.analysis.reading.token_report import PAGE, TokenReport, ranked_reads, report_token
from pkm_explore.analysis.reading.trace import Trace
from pkm_explore.api import Model
from pkm_explore.models.tokenizer import Tokens


@dataclass(frozen=True)
class Reading:
    """Two are equal if they have the very same model, edits included, and the same layer and text."""

    model: Model
    layer: int
    text: str

    @cached_property
    def tokens(self) -> Tokens:
        return self.model.tokenizer.split(self.text)

    def trace(self, page: int) -> Trace:
        return self.model.trace(self.tokens, self.layer, page * PAGE, (page + 1) * PAGE)

    def ranked(self, trace: Trace, token: int, order: str) -> list[tuple[int, float]]:
        return ranked_reads(self.model.slots(self.layer), self.tokens.ids, trace, token, order)

    def report(self, trace: Trace, token: int, order: str) -> TokenReport:
        return report_token(self.model.slots(self.layer), self.tokens.ids, trace, token, order)
