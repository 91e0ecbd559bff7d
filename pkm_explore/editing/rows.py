"""Which rows an edit may change, and how freely."""

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pkm_explore.analysis.facts.answers import Question
from pkm_explore.analysis.slot_index.index import SlotIndex
from pkm_explore.analysis.slot_usage import weight_by_slot
from pkm_explore.analysis.windows import batched, memory_calls, windows_of
from pkm_explore.editing.fact_memory.phrases import beginnings_of
from pkm_explore.models.facts import Fact, phrase_of
from pkm_explore.models.language_model import LanguageModel

BACKGROUND_SHARE = 0.1  # how much a few chosen texts count beside the slot index
USUAL_FREEDOM = 24  # a trained memory's rows are read with small weights, so they have to move further

BySlot = dict[int, Tensor]
"""For each layer, a number for each of its slots."""


class RowBudget(NamedTuple):
    rows_a_token: int
    """Of the answers."""
    least_cost: float
    """A row that seems to cost less is little safer: the samples only happen to lack what reads it."""


ONE_FACT = RowBudget(100, 3e-7)
SEVERAL_FACTS = RowBudget(300, 3e-6)  # to be told apart, they need more rows than the very rarest


def squared_weights(model: LanguageModel, layers: Sequence[int], texts: Sequence[Question]) -> BySlot:
    """The square of the weight with which a token of the texts reads each slot, on average."""
    first_with = {memory.values: layer for layer, memory in reversed(model.memories.items())}
    layers = sorted({first_with[model.memories[layer].values] for layer in layers})  # they may share a table
    totals, tokens = {layer: torch.zeros(model.memories[layer].config.slots).double() for layer in layers}, 0
    windows = (window for prompt, answer in texts for window in windows_of(model, prompt + answer))
    for ids, served, _ in batched(model, windows):
        tokens += int(served.sum())
        for layer, call in memory_calls(model, ids, layers).items():
            slots, weights = call.slots[served.flatten()], call.weights[served.flatten()]
            totals[layer] += weight_by_slot(slots, weights.square(), len(totals[layer]))
    return {layer: total / max(tokens, 1) for layer, total in totals.items()}


def trained_rows(
    new: BySlot, other: BySlot, indexes: Mapping[int, SlotIndex], tokens: int, budget: RowBudget
) -> BySlot:
    """The freedom of the rows that the new text reads much and other text little. All others have none.

    A change to a row reaches a text as the weight with which the text reads it, and its harm grows as the square of
    that. So a row's cost is its squared weight in other text, and in the index. `tokens` is the length of the answers.
    """
    indexed = {layer: index.squared_weights for layer, index in indexes.items()}
    rarity = {layer: 1 / (budget.least_cost + BACKGROUND_SHARE * other[layer] + indexed.get(layer, 0)) for layer in new}
    merits = {layer: new[layer] * rarity[layer] for layer in new}
    all_merits, all_rarities = torch.cat([*merits.values()]), torch.cat([*rarity.values()])
    best, places = all_merits.topk(min(budget.rows_a_token * tokens, int(all_merits.count_nonzero())))
    usual = all_rarities[places] @ best / best.sum()
    return {layer: (USUAL_FREEDOM * rarity[layer] / usual * (merits[layer] >= best[-1])).float() for layer in new}


def subjects_rows(model: LanguageModel, layer: int, facts: Sequence[Fact], unused: Container[int]) -> BySlot:
    """In a fact memory: the subjects' own rows, and those that spell the answers, if no earlier fact uses them."""
    config, slots_of = model.memories[layer].config, model.knowledge.slots_of
    freedom = torch.zeros(config.slots)
    for fact in facts:
        spelling = (
            [slot for slot in slots_of.get(phrase, []) if slot in unused] for phrase in beginnings_of(model, fact)
        )
        for slots in filter(None, [slots_of.get(phrase_of(fact.subject)), *spelling]):
            freedom[slots] = max(config.heads / len(slots), 1)  # a lone row does the work of one in each head
    return {layer: freedom}
