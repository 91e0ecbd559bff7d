"""Which slots each token of a text reads."""

import csv
import io
import json
from dataclasses import dataclass
from typing import Any, TextIO

import torch
from torch import Tensor

from pkm_explore.analysis.windows import batched, last_window, memory_calls, windows_of
from pkm_explore.memory import LookupSteps, explain_lookup, reference_path
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.tokenizer import Tokens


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

    def weight_on(self, slot: int) -> Tensor:
        """How much each token read a slot, summed over the heads: (token,)."""
        return (self.weights * (self.slots == slot)).sum((1, 2))

    def strongest(self, token: int, count: int | None = None) -> list[tuple[int, float]]:
        """One token's (slot, weight summed over the heads), strongest first."""
        slots, places = self.slots[token].flatten().unique(return_inverse=True)
        weights = torch.zeros(len(slots)).index_add(0, places, self.weights[token].flatten())
        order = weights.argsort(descending=True, stable=True)[:count]
        return list(zip(slots[order].tolist(), weights[order].tolist(), strict=True))

    def part_around(self, token: int, count: int) -> "Trace":
        """At most `count` tokens, with the text's `token` near their middle."""
        first = max(0, min(token - self.start - count // 2, len(self.tokens) - count))
        part = slice(first, first + count)
        return Trace(
            self.tokens[part], self.ids[part], self.slots[part], self.weights[part], self.layer, self.start + first
        )

    def write_json(self, file: TextIO) -> None:
        """{"tokens": [...], "slots": [[[...]]], "weights": [[[...]]]}, in parts: Python lists of it all are huge."""
        file.write(f'{{"tokens": {json.dumps(self.tokens)}')
        for name, table in (("slots", self.slots), ("weights", self.weights.double().round(decimals=7))):
            file.write(f', "{name}": [')
            for number, part in enumerate(table.split(1024)):
                file.write(", " * (number > 0) + json.dumps(part.tolist())[1:-1])
            file.write("]")
        file.write("}\n")

    def to_json(self) -> str:
        self.write_json(text := io.StringIO())
        return text.getvalue()

    def to_csv(self, header: bool = True) -> str:
        """A row for each read. A token that a spreadsheet would run as a formula gets an apostrophe before it."""
        table = io.StringIO()
        writer = csv.writer(table, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        if header:
            table.write("position,token,head,rank,slot,weight\n")
        for place, token in enumerate(self.tokens):
            text = f"'{token}" if token.lstrip().startswith(("=", "+", "-", "@")) else token
            for head, reads in enumerate(zip(self.slots[place].tolist(), self.weights[place].tolist(), strict=True)):
                for rank, (slot, weight) in enumerate(zip(*reads, strict=True)):
                    writer.writerow([self.start + place, text, head, rank, slot, round(weight, 7)])
        return table.getvalue()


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
    with reference_path():
        steps = explain_lookup(call.layer, call.input[-1], head)
    values = model.values(layer, steps.slots).to(steps.weights.dtype)  # the layer itself knows nothing of edits
    fields: dict[str, Any] = {**vars(steps), "values": values, "output": steps.weights @ values}
    fields = {name: part.cpu() if isinstance(part, Tensor) else part for name, part in fields.items()}
    return LookupSteps(**fields)
