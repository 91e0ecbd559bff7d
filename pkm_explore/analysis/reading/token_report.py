"""What one token read, and what came of it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pkm_explore.analysis.interventions import last_tokens_weights, removal_effects
from pkm_explore.analysis.last_token import LastToken
from pkm_explore.analysis.prediction import (
    Contrast,
    body_to_repeat,
    contrasts,
    with_mean_outputs,
    without_memory,
)
from pkm_explore.analysis.reading.trace import Trace
from pkm_explore.analysis.slot_index.slots import Found, Slots
from pkm_explore.analysis.windows import batched, last_window, windows_of
from pkm_explore.memory.probe import Call, probing
from pkm_explore.models.language_model import LanguageModel

PAGE = 256  # tokens of a long text that are traced and shown at a time
MEASURED = 8  # slots whose effect is measured exactly


@dataclass(frozen=True, eq=False)
class TokenReport:
    token: str
    found: list[Found]
    """The slots that it read, best first. The score is the weight summed over the heads, or else the effect."""
    order: str
    """One of "strongest", "distinctive" (as in `Slots.distinctive_first`) and "effect" (as in `by_effect`)."""
    slots: Tensor
    """(head, k)"""
    weights: Tensor
    sub_keys: int
    predictions: list[Contrast]
    """For the next token, against the same model with this memory's output replaced by its mean."""
    written: Tensor | None = None
    """In a fact memory, the slots that are not empty."""

    @property
    def share_on_written(self) -> float:
        """Of the token's weight."""
        return 1.0 if self.written is None else float(_weight_on(self.written, self.slots, self.weights))


def _weight_on(chosen: Tensor, slots: Tensor, weights: Tensor) -> Tensor:
    """`slots` and `weights` are (..., head, k), and the share is (...)."""
    return (weights * torch.isin(slots, chosen)).sum(-1).mean(-1)


def report_token(slots: Slots, ids: list[int], trace: Trace, token: int, order: str = "strongest") -> TokenReport:
    """`ids` is the whole text, and `trace` a part of it that holds `token`."""
    model = with_mean_outputs(slots.model, [trace.ids])
    predictions = contrasts(model, *_with_and_without(model, slots.layer, ids[: token + 1]))
    return _report(slots, ids, trace, token, order, predictions)


def _report(
    slots: Slots, ids: list[int], trace: Trace, token: int, order: str, rows: list[Contrast], listed: int | None = None
) -> TokenReport:
    place, sub_keys = token - trace.start, slots.model.memories[slots.layer].config.sub_keys
    found = slots.as_read(ranked_reads(slots, ids, trace, token, order)[:listed])
    reads, written = (trace.slots[place], trace.weights[place]), slots.filled if slots.holds_facts else None
    return TokenReport(trace.tokens[place], found, order, *reads, sub_keys, rows, written)


@torch.no_grad()
def _with_and_without(model: LanguageModel, layer: int, ids: list[int]) -> Tensor:
    """The next token's log-probabilities with one memory and without it: (2, vocabulary)."""
    window, body = last_window(model, ids)[None], body_to_repeat(model)
    aided = model.hidden(window, body)[:, -1]
    with without_memory(model, layer):
        unaided = model.hidden(window, body)[:, -1]
    return model.logits(torch.cat([aided, unaided])).log_softmax(-1).cpu()


def ranked_reads(slots: Slots, ids: list[int], trace: Trace, token: int, order: str) -> list[tuple[int, float]]:
    """A token's (slot, score), as `TokenReport.found` lists them."""
    reads = trace.strongest(token - trace.start)
    if order == "effect":
        return by_effect(slots.model, slots.layer, ids[: token + 1], [slot for slot, _ in reads])
    return slots.distinctive_first(reads) if order == "distinctive" else reads


@torch.inference_mode(False)  # which also turns gradients on
def by_effect(model: LanguageModel, layer: int, ids: list[int], slots: list[int]) -> list[tuple[int, float]]:
    """Of the slots that the last token reads, those to which the likeliest next token owes most, as (slot, nats).

    To take each of a hundred slots away in turn would be slow. One gradient estimates every slot's effect, and only
    the most promising are then measured.
    """
    memory, rows = model.memories[layer], torch.tensor(slots, device=model.device)
    values = model.values(layer, rows).detach()
    extra = torch.zeros(len(slots), device=model.device, requires_grad=True)  # how much more of each slot is read

    def read_more(call: Call) -> Tensor | None:
        if call.layer is not memory:
            return None
        weights = last_tokens_weights(call, rows).T
        more = memory.gated(call.input[-1:], (weights * extra).to(values) @ values)
        return torch.cat([call.output[:-1], call.output[-1:] + more])

    last = LastToken(model, ids)
    with probing(read_more):
        best, target = last.log_probabilities()[0].max(0)
        (estimates,) = torch.autograd.grad(best, extra)
    promising = estimates.argsort(descending=True)[:MEASURED]
    effects = removal_effects(last, layer, int(target), rows[promising], values[promising])
    return sorted(zip(rows[promising].tolist(), effects.tolist(), strict=True), key=lambda pair: -pair[1])


def token_with_facts(trace: Trace, written: Tensor) -> int:
    """In a fact memory, a token to open on: the one that reads written slots most."""
    return trace.start + int(_weight_on(written, trace.slots, trace.weights).argmax())


def telling_token(trace: Trace) -> int:
    """A token to open on: of the whole words, if there are any, the one that leans most on a single slot."""
    following = [*trace.tokens[1:], " "]

    def merit(place: int) -> tuple[bool, float]:
        token = trace.tokens[place]
        is_word = len(token) > 4 and token[0] == " " and token[1:].isalpha() and not following[place][:1].isalpha()
        return is_word, float(trace.weights[place].max())

    return trace.start + max(range(len(trace.tokens)), key=merit)


def report_tokens(slots: Slots, ids: list[int], trace: Trace, order: str, listed: int) -> list[TokenReport]:
    """A report on every token of a trace. To call `report_token` for each would run the model twice a token.

    `ids` is the whole text, and `trace` a part of it. Each report names only its first `listed` slots.
    """
    model = with_mean_outputs(slots.model, [trace.ids])
    predicted = _after_each(model, ids, trace)
    with without_memory(model, slots.layer):
        baseline = _after_each(model, ids, trace)
    return [
        _report(slots, ids, trace, token, order, contrasts(model, *both), listed)
        for token, both in enumerate(zip(predicted, baseline, strict=True), trace.start)
    ]


@torch.no_grad()
def _after_each(model: LanguageModel, ids: list[int], trace: Trace) -> Tensor:
    """The log-probabilities of what follows each traced token: (token, vocabulary)."""
    batches = batched(model, windows_of(model, ids, trace.start, trace.start + len(trace.ids)))
    hidden = torch.cat([model.hidden(batch.ids)[batch.served] for batch in batches])
    return model.logits(hidden).log_softmax(-1).cpu()
