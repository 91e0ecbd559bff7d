"""Which of a model's facts rest on a slot. Training leaves no record of that, so it has to be measured."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pkm_explore.analysis.facts.answers import as_question
from pkm_explore.analysis.facts.attribution import SELDOM, answer_scores
from pkm_explore.analysis.interventions import scale_slots
from pkm_explore.analysis.slot_index.index import SlotIndex
from pkm_explore.analysis.windows import last_window, memory_calls
from pkm_explore.models.facts import Fact
from pkm_explore.models.language_model import LanguageModel

BATCH = 128
LEAST_WEIGHT = 0.1  # of a read that counts
MOST_TRIED = 48  # facts, those that read the slot most strongly
LEAST_FALL = 0.1  # nats


class FactReads(NamedTuple):
    """A row for each time that a fact's prompt reads a seldom-read slot of one memory."""

    facts: Tensor
    """The fact's place in `knowledge.firsts`."""
    slots: Tensor
    weights: Tensor


class RestingFact(NamedTuple):
    fact: Fact
    probability: float
    """Of its whole answer."""
    silenced: float
    """The same with the slot silenced."""


def seldom_read(index: SlotIndex) -> Tensor:
    """(slot,). The other slots serve so much text that they belong to no fact."""
    return index.reads <= SELDOM * index.tokens


def fact_reads(model: LanguageModel, layer: int, index: SlotIndex, progress: Callable[[float], None]) -> FactReads:
    """Run the prompt of every fact as far as one memory, and note what it reads there."""
    prompts = model.tokenizer.encode([fact.prompt for fact in model.knowledge.firsts])
    seldom, parts = seldom_read(index), []
    batches = torch.tensor(list(map(len, prompts))).argsort().split(BATCH)
    for done, batch in enumerate(batches):
        progress(done / len(batches))
        windows = [last_window(model, prompts[number]) for number in batch.tolist()]
        ids = pad_sequence(windows, batch_first=True)
        places, lengths = torch.arange(ids.shape[1]), torch.tensor(list(map(len, windows)))
        is_text = ((places >= (model.start_token is not None)) & (places < lengths[:, None])).view(-1, 1, 1)
        call = memory_calls(model, ids, [layer])[layer]
        slots, weights = call.slots.cpu(), call.weights.cpu()
        counts = is_text & seldom[slots] & (weights >= LEAST_WEIGHT)
        facts = batch[counts.nonzero()[:, 0] // ids.shape[1]]
        parts.append(FactReads(facts.int(), slots[counts].int(), weights[counts].half()))
    return FactReads(*map(torch.cat, zip(*parts, strict=True)))


def readers_of(reads: FactReads, slot: int) -> list[int]:
    """The places of the facts that read a slot, the strongest first."""
    own = reads.slots == slot
    return list(dict.fromkeys(reads.facts[own][reads.weights[own].argsort(descending=True, stable=True)].tolist()))


@torch.no_grad()
def resting_on(model: LanguageModel, layer: int, slot: int, facts: list[Fact]) -> list[RestingFact]:
    """Those of the facts whose answers lose by silencing the slot, with the greatest loss of probability first."""
    if not facts:
        return []
    questions = [as_question(model, fact.prompt, fact.answer) for fact in facts]
    before, after = (answer_scores(each, questions) for each in (model, scale_slots(model, layer, [slot], 0)))
    rows = map(RestingFact, facts, before.exp().tolist(), after.exp().tolist())
    fallen = (row for row, fall in zip(rows, (before - after).tolist(), strict=True) if fall >= LEAST_FALL)
    return sorted(fallen, key=lambda row: row.silenced - row.probability)
