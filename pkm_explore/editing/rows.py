"""Choose the value rows that a fact may change: those that it reads much, and that other text reads little."""

from collections import defaultdict
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pkm_explore.analysis.answers import as_question
from pkm_explore.analysis.index import SlotIndex
from pkm_explore.analysis.slot_usage import weight_by_slot
from pkm_explore.analysis.windows import last_window, memory_calls
from pkm_explore.editing.phrases import through_subject
from pkm_explore.editing.wordings import varied
from pkm_explore.models.facts import Fact, phrase_of
from pkm_explore.models.fast_copy import fast_copy
from pkm_explore.models.language_model import LanguageModel

ROWS_PER_TOKEN = 16  # in a trained memory
SHARED_TOKEN = 0.2  # the freedom of rows at a token that other subjects' prompts have too
ROWS_PER_SUBJECT, ROWS_PER_PIECE, CONTEXTS = 32, 8, 12  # in a fact memory


class ChosenRow(NamedTuple):
    freedom: float
    """From 0 to 1, how readily it changes."""
    phrase: str = ""
    """In a fact memory, the phrase that it is written for."""


Reads = tuple[Tensor, Tensor]  # slots and weights, (token, read) each


def rows_in_fact_memory(
    model: LanguageModel, layer: int, index: SlotIndex | None, wordings: list[Fact], others: list[Fact], chance: Random
) -> dict[int, ChosenRow]:
    """The rows that the subject's last token reads, in any context, and some that carry a long answer on.

    Attention in the layers above can fetch what is written at the subject, whatever the wording. `others` look alike.
    """
    versions = wordings[:1] + [varied(model, chance.choice(wordings), chance) for _ in range(CONTEXTS - 1)]
    questions = [as_question(model, fact.prompt, fact.answer) for fact in versions]
    texts = [prompt + answer[:-1] for prompt, answer in questions] + [through_subject(model, fact) for fact in others]
    reads = _reads(model, layer, texts)
    own, alike, count = reads[: len(versions)], reads[len(versions) :], model.memories[layer].config.slots
    elsewhere = 0.05 + 2 * _mean_weights([(slots[-1], weights[-1]) for slots, weights in alike], count)
    if index is not None:
        elsewhere += 2000 * index.slot_weights / index.tokens

    ends = [len(through_subject(model, fact)) - 1 - len(text) for fact, text in zip(versions, texts, strict=False)]
    wanted = [(phrase_of(wordings[0].subject), ends, ROWS_PER_SUBJECT)]
    answer = questions[0].answer
    for length in range(1, len(answer)):
        piece = phrase_of(model.tokenizer.decode(answer[:length]))
        wanted.append((piece, [length - len(answer)] * len(own), ROWS_PER_PIECE))

    chosen = {}
    for phrase, places, most in reversed(wanted):  # so that the subject has the last word on a row
        at_phrase = [(slots[place], weights[place]) for (slots, weights), place in zip(own, places, strict=True)]
        weights, slots = _mean_weights(at_phrase, count).topk(min(most, count))
        found = {slot: weight for slot, weight in zip(slots.tolist(), weights.tolist(), strict=True) if weight > 0.02}
        for slot in _unclaimed(model, found, phrase, is_subject=most == ROWS_PER_SUBJECT):
            is_own = phrase in model.knowledge.readers.get(slot, ())
            freedom = 1.0 if is_own else found[slot] / (found[slot] + float(elsewhere[slot]))
            chosen[slot] = ChosenRow(freedom, phrase)
    return chosen


def _unclaimed(model: LanguageModel, found: dict[int, float], phrase: str, is_subject: bool) -> list[int]:
    """Leave other phrases' slots alone, unless a subject reads too little else to be written anywhere."""
    readers = model.knowledge.readers
    if not is_subject:
        return [slot for slot in found if slot not in readers]
    free = [slot for slot in found if readers.get(slot, (phrase,)) == (phrase,)]
    if sum(found[slot] for slot in free) >= 0.4 * sum(found.values()):
        return free
    return free + [slot for slot in found if slot not in free][:4]


def rows_in_trained_memory(
    model: LanguageModel, layer: int, index: SlotIndex | None, fact: Fact, others: list[Fact]
) -> dict[int, ChosenRow]:
    """The rows most peculiar to the subject's last token, and to each token that predicts a token of the answer."""
    prompt, answer = as_question(model, fact.prompt, fact.answer)
    own, *alike = _reads(
        model, layer, [prompt + answer[:-1], *model.tokenizer.encode([each.prompt for each in others])]
    )
    count = model.memories[layer].config.slots
    elsewhere = 0.01 + 3 * _mean_weights([(slots[-1], weights[-1]) for slots, weights in alike], count)
    if index is not None:
        elsewhere += 100 * index.slot_weights / index.tokens
    subject_end = len(through_subject(model, fact)) - len(prompt) - len(answer)
    chosen: defaultdict[int, float] = defaultdict(float)
    for place in {subject_end, *range(-len(answer), 0)}:
        weights = weight_by_slot(own[0][place], own[1][place], count).float()
        merits, slots = (weights / elsewhere).topk(min(ROWS_PER_TOKEN, count))
        for slot, merit in zip(slots[merits > 0].tolist(), (merits / merits[0]).tolist(), strict=False):
            chosen[slot] = max(chosen[slot], merit if place == subject_end else SHARED_TOKEN * merit)
    return {slot: ChosenRow(freedom) for slot, freedom in chosen.items()}


def _reads(model: LanguageModel, layer: int, texts: Sequence[list[int]]) -> list[Reads]:
    windows = [last_window(model, ids) for ids in texts]
    ids = pad_sequence(windows, batch_first=True)
    call = memory_calls(fast_copy(model).model, ids, [layer])[layer]
    slots, weights = (part.flatten(1).unflatten(0, ids.shape).cpu() for part in (call.slots, call.weights))
    return [(slots[number, : len(window)], weights[number, : len(window)]) for number, window in enumerate(windows)]


def _mean_weights(reads: list[Reads], count: int) -> Tensor:
    if not reads:
        return torch.zeros(count)
    slots, weights = (torch.cat(column) for column in zip(*reads, strict=True))
    return weight_by_slot(slots, weights, count).float() / len(reads)
