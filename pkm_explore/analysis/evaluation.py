"""Does the memory earn its place? Loss with it and without, and how evenly its slots are used."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Any

import torch

from pkm_explore.analysis.prediction import batch_losses, body_to_repeat, with_mean_outputs, without_memory
from pkm_explore.analysis.rows import Rows
from pkm_explore.analysis.slot_usage import Usage, weight_by_slot
from pkm_explore.analysis.windows import batched, windows_of
from pkm_explore.errors import UserError
from pkm_explore.memory.probe import Call, probing
from pkm_explore.models.graft import Graft
from pkm_explore.models.language_model import LanguageModel

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class Evaluation:
    tokens: int
    loss: float
    """Mean nats a token, like the other losses."""
    loss_without_memory: float | None = None
    """With every memory's output replaced by its mean. In a graft, by the mean of the block it stands in for."""
    usage: float | None = None
    """Of several memories, the mean. Likewise the next two."""
    kl: float | None = None
    effective_slots: float | None = None
    """exp of the entropy of a head's weights, averaged over tokens and heads."""
    loss_of_original: float | None = None
    """For a graft: the pretrained model untouched."""

    @property
    def recovered(self) -> float | None:
        """For a graft: the share that the memory wins back of what replacing the block by its mean costs."""
        if self.loss_of_original is None or self.loss_without_memory in (None, self.loss_of_original):
            return None
        assert self.loss_without_memory is not None
        return (self.loss_without_memory - self.loss) / (self.loss_without_memory - self.loss_of_original)

    def as_dict(self) -> dict[str, Any]:
        return {name: value for name, value in {**vars(self), "recovered": self.recovered}.items() if value is not None}

    def to_frame(self) -> "pandas.DataFrame":
        """One row, so that several evaluations can be joined into one table."""
        figures = self.as_dict()
        return Rows([tuple(figures.values())], list(figures)).to_frame()

    def rows(self) -> list[tuple[str, str]]:
        """(name, figure), for people."""
        losses = {
            "": self.loss,
            " without the memory": self.loss_without_memory,
            " of the original": self.loss_of_original,
        }
        others = [
            ("Share of the block recovered", self.recovered, ".1%"),
            ("Slots used", self.usage, ".1%"),
            ("KL from even use", self.kl, ".2f"),
            ("Effective slots a head", self.effective_slots, ".1f"),
        ]
        return [
            ("Tokens", f"{self.tokens:,}"),
            *(
                (f"Loss{name}", f"{loss:.4f} (perplexity {math.exp(loss):,.2f})")
                for name, loss in losses.items()
                if loss is not None
            ),
            *((name, format(value, style)) for name, value, style in others if value is not None),
        ]


def evaluate(
    model: LanguageModel, documents: Iterable[str], progress: Callable[[int], Any] = lambda tokens: None
) -> Evaluation:
    """Each document is read from its own start, and every token is scored once."""
    texts: Iterable[list[int]] = (model.tokenizer.encode([document])[0] for document in documents)
    if model.memories and not model.mean_outputs:
        texts = list(texts)
        model = with_mean_outputs(model, texts)
    slot_weights = {layer: torch.zeros(memory.config.slots).double() for layer, memory in model.memories.items()}
    sums: defaultdict[str, float] = defaultdict(float)
    tokens = lookups = 0
    for batch in batched(model, (window for ids in texts for window in windows_of(model, ids))):
        calls: list[Call] = []
        body = body_to_repeat(model)
        with probing(calls.append):
            losses = {"loss": batch_losses(model, batch, body)}
        if model.memories:
            with without_memory(model):
                losses["loss_without_memory"] = batch_losses(model, batch, body)
        if isinstance(model.network, Graft) and model.network.config.beside:
            losses["loss_of_original"] = losses["loss_without_memory"]  # nothing was taken out
        elif isinstance(model.network, Graft):
            with probing(model.network.as_original):
                losses["loss_of_original"] = batch_losses(model, batch, body)
        for name, loss in losses.items():
            sums[name] += loss.sum().item()
        for call in calls:
            slots, weights = (part[batch.served.flatten()].cpu() for part in (call.slots, call.weights))
            weights = weights.double()  # only now, since Apple's GPU has no float64
            slot_weights[model.layer_of(call.layer)] += weight_by_slot(slots, weights, call.layer.config.slots)
            sums["effective_slots"] += (-weights.xlogy(weights).sum(-1)).exp().sum().item()
            lookups += weights.shape[0] * weights.shape[1]
        tokens += len(losses["loss"])
        progress(len(losses["loss"]))
    if tokens == 0:
        raise UserError("There is no text to evaluate on")
    figures = {name: sums[name] / tokens for name in losses}
    if usages := [Usage.of(weights) for weights in slot_weights.values()]:
        figures["usage"], figures["kl"] = fmean(use.usage for use in usages), fmean(use.kl for use in usages)
        figures["effective_slots"] = sums["effective_slots"] / lookups
    return Evaluation(tokens, **figures)
