"""Give a phrase that a fact memory has never met a slot of its own.

Left alone, "Bloristan" and "Zemistan" would read nearly the same slots. So we pick an empty slot in a quiet row and a
quiet column of one head's grid, and change those two sub-keys so that they win for the phrase, but not its near misses.
"""

from collections.abc import Sequence
from dataclasses import replace
from random import Random
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from pkm_explore.analysis.slot_index.index import SlotIndex
from pkm_explore.editing import prose
from pkm_explore.editing.fact_memory.phrases import (
    Phrase,
    in_context,
    last_calls,
    last_inputs,
    near_miss_texts,
    phrases_of,
    prose_inputs,
)
from pkm_explore.editing.near_misses import Rivals, near_misses
from pkm_explore.errors import UserError
from pkm_explore.models.edits import ChangedKeys
from pkm_explore.models.facts import Fact, Knowledge, phrase_of
from pkm_explore.models.fast_copy import fast_copy
from pkm_explore.models.language_model import LanguageModel

COMMON_TOKENS = 3000  # a tokenizer numbers its commonest tokens first
SUBJECT_CONTEXTS, PIECE_CONTEXTS = 20, 6  # it matters less if something else reads the beginning of an answer
MISSES_A_CONTEXT = 4
LEAST_WEIGHT = 0.4  # with which a subject should read each of its slots
NEARER, MISS_MARGIN = 0.35, 1.0  # a real near miss may be closer than any of ours
PASSAGES, PROSE_MARGIN, PROSE_WEIGHT = 44, 6.0, 2.0  # the margin stands in for all the words that the sample lacks
DECAY, STEPS = 0.08, 8  # with less decay a sub-key grows long, and wins for unrelated text by chance

_prose_queries: WeakKeyDictionary[torch.nn.Module, Tensor] = WeakKeyDictionary()


def with_newcomers(
    model: LanguageModel, layer: int, index: SlotIndex | None, facts: Sequence[Fact], chance: Random
) -> tuple[LanguageModel, list[int]]:
    """The model with a slot for each of the facts' phrases that has none, and those slots, which are still empty."""
    memory, fast, subjects = model.memories[layer], fast_copy(model).model, {phrase_of(fact.subject) for fact in facts}
    phrases = [
        phrase
        for phrase in phrases_of(model, facts, common=range(COMMON_TOKENS))
        if phrase.text not in model.knowledge.slots_of or (phrase.text in subjects and _strays(model, layer, phrase))
    ]
    if not phrases:
        return model, []
    places, edits = _quiet_places(model, layer, index, len(phrases)), model.edits
    known = Rivals(fact.subject or "" for fact in (*facts, *model.knowledge.facts))
    readers, n = dict[int, tuple[str, ...]](), memory.config.sub_keys
    for phrase, (head, row, column) in zip(phrases, places, strict=True):
        count = SUBJECT_CONTEXTS if phrase.text in subjects else PIECE_CONTEXTS
        texts = [in_context(model, phrase, chance) for _ in range(count)]
        rivals = [name for name in known.of(phrase.name, count // 6) if not phrase_of(name).endswith(phrase.text)]
        names = 2 * rivals + near_misses(model, phrase.name, MISSES_A_CONTEXT * count, chance, rivals)
        texts += near_miss_texts(model, phrase, names, chance)
        queries = memory.queries(last_inputs(fast, layer, texts))
        kinds = queries[:count], queries[count:], _queries_of_prose(model, layer)
        own, misses, ordinary = (kind[:, head].unflatten(1, (2, -1)).transpose(0, 1) for kind in kinds)
        keys = edits.edited_keys(model.memories).get(memory, memory.keys)[head]
        changes = key_changes(own, misses, ordinary, keys, [row, column])
        sub_keys = torch.tensor([2 * head * n + row, (2 * head + 1) * n + column], device=model.device)
        edits = edits.adding_keys(layer, ChangedKeys(sub_keys, changes))
        readers[row * n + column] = (phrase.text,)
    edits = replace(edits, knowledge=edits.knowledge.followed_by(Knowledge(readers=readers)))
    return replace(model, edits=edits), list(readers)


def key_changes(own: Tensor, misses: Tensor, ordinary: Tensor, keys: Tensor, chosen: list[int]) -> Tensor:
    """What to add to the `chosen` sub-key of each half, (half, width), so that only the `own` queries pick it.

    The three kinds of queries, and the keys, are (half, count, width). The log-odds of picking the sub-key are linear
    in the change. So this is logistic regression, which Newton's method solves in a few steps.
    """
    mean = own.mean(1, keepdim=True)
    queries = torch.cat([own, misses.lerp(mean, NEARER), ordinary], 1)
    counts = torch.tensor([kind.shape[1] for kind in (own, misses, ordinary)], device=queries.device)
    by_kind = queries.new_tensor([[1, 0, 0], [0, MISS_MARGIN, PROSE_MARGIN], [1, 1, PROSE_WEIGHT]])
    is_own, margins, weights = by_kind.repeat_interleave(counts, 1)
    shares = weights / counts.repeat_interleave(counts)
    scores = queries @ keys.mT
    log_odds = scores[[0, 1], :, chosen] - scores.logsumexp(2) + margins

    changes = mean[:, 0] * -log_odds[:, : own.shape[1]].mean(1, keepdim=True) / mean.square().sum(2)  # at even odds
    decay = DECAY * torch.eye(queries.shape[2], device=queries.device)
    for _ in range(STEPS):
        picked = (log_odds + (queries @ changes[..., None])[..., 0]).sigmoid()
        gradient = (queries * (shares * (picked - is_own))[..., None]).sum(1) + DECAY * changes
        bends = shares * (picked * (1 - picked) + 0.02)  # the floor keeps a step from overshooting
        changes = changes - torch.linalg.solve((queries * bends[..., None]).mT @ queries + decay, gradient)
    return changes


def _queries_of_prose(model: LanguageModel, layer: int) -> Tensor:
    """(token, head, key_dim). No edit changes them, so they are computed once for each memory."""
    memory, chance = model.memories[layer], Random(0)
    if memory not in _prose_queries:
        passages = model.tokenizer.encode([prose.passage(chance) for _ in range(PASSAGES)])
        _prose_queries[memory] = memory.queries(prose_inputs(fast_copy(model).model, layer, passages, []))
    return _prose_queries[memory]


def _strays(model: LanguageModel, layer: int, phrase: Phrase) -> bool:
    """Whether a subject that has slots mostly misses them, as it does when it is spelled in a new way."""
    call, slots = last_calls(fast_copy(model).model, layer, phrase.uses), model.knowledge.slots_of[phrase.text]
    weights = (call.weights * torch.isin(call.slots, call.slots.new_tensor(slots))).sum((1, 2))
    return bool(weights.mean() < LEAST_WEIGHT * min(len(slots), call.layer.config.heads))


def _quiet_places(model: LanguageModel, layer: int, index: SlotIndex | None, count: int) -> list[tuple[int, int, int]]:
    """(head, row, column) of empty slots, whose sub-keys serve the fewest phrases, and then the least prose."""
    memory = model.memories[layer]
    heads, n = memory.config.heads, memory.config.sub_keys
    grid = torch.zeros(n, n)
    grid.view(-1)[list(model.stored_knowledge.readers)] = 1
    if index is not None:
        grid += (index.slot_weights / index.slot_weights.sum()).view(n, n)
    changed = model.edits.keys[layer].sub_keys.cpu() if layer in model.edits.keys else torch.zeros(0, dtype=torch.long)
    loads = torch.stack([grid.sum(1), grid.sum(0)]) + changed.bincount(minlength=heads * 2 * n).view(heads, 2, n)
    taken = torch.zeros(n, n, dtype=torch.bool)
    taken.view(-1)[[*model.filled_slots(layer).tolist(), *model.knowledge.readers]] = True
    if count > (~taken).sum():
        raise UserError("This memory has no room for so many new names")

    places = []
    for number in range(count):
        head = (len(changed) // 2 + number) % heads  # in turn, so that few changed sub-keys meet in one search
        row, column = divmod(int((loads[head, 0, :, None] + loads[head, 1]).masked_fill(taken, torch.inf).argmin()), n)
        loads[head, [0, 1], [row, column]] += 1
        taken[row, column] = True
        places.append((head, row, column))
    return places
