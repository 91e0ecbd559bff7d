"""Which slots each token of a text reads."""

import csv
import io
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from pkm_explore.analysis.rows import Rows
from pkm_explore.analysis.windows import batched, last_window, memory_calls, windows_of
from pkm_explore.memory import LookupSteps, explain_lookup
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.tokenizer import Tokens
from pkm_explore.text.spreadsheets import SPREADSHEET_ENCODING, without_formulas

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, eq=False)
class Trace:
    tokens: list[str]
    """They join to the text. Where a character spans several tokens, the first carries it and the rest are empty."""
    ids: list[int]
    slots: Tensor
    """(token, head, k), each head's best first."""
    weights: Tensor
    """(token, head, k). One head's weights sum to 1."""
    layer: int
    start: int = 0
    """Where `tokens[0]` stands in the text, if only a part was traced."""

    def __repr__(self) -> str:
        text = "".join(self.tokens)
        return f"<Trace of {text!r:.80} in layer {self.layer}: slots and weights of shape {tuple(self.slots.shape)}>"

    def weight_on(self, slot: int) -> Tensor:
        """How much each token read a slot, summed over the heads: (token,)."""
        return (self.weights * (self.slots == slot)).sum((1, 2))

    def strongest(self, token: int, count: int | None = None) -> Rows[tuple[int, float]]:
        """One token's (slot, weight summed over the heads), strongest first."""
        slots, places = self.slots[token].flatten().unique(return_inverse=True)
        weights = torch.zeros(len(slots)).index_add(0, places, self.weights[token].flatten())
        order = weights.argsort(descending=True, stable=True)[:count]
        return Rows(zip(slots[order].tolist(), weights[order].tolist(), strict=True), ("slot", "weight"))

    def part_around(self, token: int, count: int) -> "Trace":
        """At most `count` tokens, with the text's `token` near their middle."""
        first = max(0, min(token - self.start - count // 2, len(self.tokens) - count))
        part = slice(first, first + count)
        return Trace(
            self.tokens[part], self.ids[part], self.slots[part], self.weights[part], self.layer, self.start + first
        )

    def to_lists(self) -> dict[str, list[Any]]:
        """The tokens, slots and weights as plain lists."""
        return {"tokens": self.tokens, "slots": self.slots.tolist(), "weights": _rounded(self.weights).tolist()}

    def to_json(self) -> str:
        """{"tokens": [...], "slots": [[[...]]], "weights": [[[...]]]}, and "start" if tokens come before these."""
        start = {"start": self.start} if self.start else {}
        return json.dumps(self.to_lists() | start) + "\n"

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each read: position, token (as it was typed), head, rank, slot and weight."""
        import pandas

        return pandas.DataFrame(self._columns(self.tokens, self.weights))

    def to_csv(self, header: bool = True, more_columns: Mapping[str, Any] | None = None) -> str:
        """The rows of `to_frame`. A token that a spreadsheet would run as a formula gets an apostrophe before it.

        `more_columns` have the same value in every row.
        """
        columns = self._columns([without_formulas(token) for token in self.tokens], _rounded(self.weights))
        for name, value in (more_columns or {}).items():
            columns[name] = [without_formulas(value) if isinstance(value, str) else value] * self.slots.numel()
        table = io.StringIO()
        if header:
            table.write(",".join(columns) + "\n")
        writer = csv.writer(table, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows(zip(*columns.values(), strict=True))
        return table.getvalue()

    def to_csv_bytes(self) -> bytes:
        """`to_csv` as a file in which Excel shows every letter rightly."""
        return self.to_csv().encode(SPREADSHEET_ENCODING)

    def _columns(self, tokens: list[str], weights: Tensor) -> dict[str, list[Any]]:
        places, heads, ranks = torch.ones_like(self.slots).nonzero().T  # the three indices of every read
        return {
            "position": (places + self.start).tolist(),
            "token": [tokens[place] for place in places.tolist()],
            "head": heads.tolist(),
            "rank": ranks.tolist(),
            "slot": self.slots.flatten().tolist(),
            "weight": weights.flatten().tolist(),
        }


def trace_tokens(model: LanguageModel, tokens: Tokens, layer: int, start: int = 0, stop: int | None = None) -> Trace:
    """Trace tokens `start` to `stop`. Only the windows that hold them are run."""
    start, stop, _ = slice(start, stop).indices(len(tokens.ids))
    config = model.memories[layer].config
    shape = (max(stop - start, 0), config.heads, config.k)
    slots, weights, done = torch.empty(shape, dtype=torch.long), torch.empty(shape), 0
    for batch in batched(model, windows_of(model, tokens.ids, start, stop)):
        call, served = memory_calls(model, batch.ids, [layer])[layer], batch.served.flatten()
        place = slice(done, done := done + int(served.sum()))
        slots[place], weights[place] = call.slots[served], call.weights[served]
    return Trace(tokens.pieces[start:stop], tokens.ids[start:stop], slots, weights, layer, start)


def lookup_steps(model: LanguageModel, ids: list[int], layer: int, head: int) -> LookupSteps:
    """Every step of one head's lookup for the last of `ids`, on the CPU."""
    call = memory_calls(model, last_window(model, ids)[None], [layer])[layer]
    with model.as_edited():
        steps = explain_lookup(call.layer, call.input[-1], head)
    values = model.values(layer, steps.slots).to(steps.weights.dtype)  # the layer itself knows nothing of edits
    fields: dict[str, Any] = {**vars(steps), "values": values, "output": steps.weights @ values}
    fields = {name: part.cpu() if isinstance(part, Tensor) else part for name, part in fields.items()}
    return LookupSteps(**fields)


def _rounded(weights: Tensor) -> Tensor:
    """To the digits that float32 holds, which halves the size of a file."""
    return weights.double().round(decimals=7)
