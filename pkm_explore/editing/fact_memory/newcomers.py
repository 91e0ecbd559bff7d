"""Give a phrase that a fact memory has never met a slot of its own.

Left alone, "Bloristan" and "Zemistan" would read nearly the same slots. So we pick an empty slot in a quiet row and a
quiet column of one head's grid, and change those two sub-keys so that they win for the phrase, but not its near misses.
"""

from collections.abc import Sequence
from dataclasses import replace
from random import Random
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor

from pkm_explore.analysis.slot_index.index import SlotIndex
from pkm_explore.analysis.windows import last_window, memory_calls
from pkm_explore.editing.fact_memory.phrases import Phrase, phrase_inputs, phrase_named, phrases_of, prose_inputs
from pkm_explore.editing.near_misses import most_alike, near_misses
from pkm_explore.errors import UserError
from pkm_explore.models.edits import ChangedKeys
from pkm_explore.models.facts import Fact, Knowledge, phrase_of
from pkm_explore.models.fast_copy import fast_copy
from pkm_explore.models.language_model import LanguageModel

SUBJECT_CONTEXTS, PIECE_CONTEXTS = 20, 6  # it matters less if something else reads the beginning of an answer
MISSES_A_CONTEXT, PASSAGES = 4, 44
MISS_MARGIN, PROSE_MARGIN = 1.0, 7.0  # in log-odds. They stand in for all the text that the samples lack.
DECAY = 0.04  # with less, a sub-key grows long, and takes stored subjects away from their slots
LEAST_WEIGHT = 0.4  # with which a subject should read each of its slots

_prose_queries: WeakKeyDictionary[torch.nn.Module, Tensor] = WeakKeyDictionary()


def with_newcomers(
    model: LanguageModel, layer: int, facts: Sequence[Fact], chance: Random, index: SlotIndex | None = None
) -> tuple[LanguageModel, list[int]]:
    """The model with a slot for each of the facts' phrases that has none, and those slots, which are still empty."""
    memory, fast, subjects = model.memories[layer], fast_copy(model).model, {phrase_of(fact.subject) for fact in facts}
    phrases = [
        phrase
        for phrase in phrases_of(model, facts)
        if phrase.text not in model.knowledge.slots_of or (phrase.text in subjects and _strays(model, layer, phrase))
    ]
    if not phrases:
        return model, []
    if memory not in _prose_queries:  # no edit changes them
        _prose_queries[memory] = memory.queries(prose_inputs(fast, layer, PASSAGES, [], Random(0)))
    known = dict.fromkeys(fact.subject or "" for fact in (*facts, *model.knowledge.facts))
    edits, readers, n = model.edits, dict[int, tuple[str, ...]](), memory.config.sub_keys
    for phrase, (head, row, column) in zip(phrases, _quiet_places(model, layer, index, len(phrases)), strict=True):
        count = SUBJECT_CONTEXTS if phrase.text in subjects else PIECE_CONTEXTS
        alike = [name for name in most_alike(phrase.name, known, 4) if not phrase_of(name).endswith(phrase.text)]
        names = alike * (count // 5) + near_misses(model, phrase.name, MISSES_A_CONTEXT * count, chance)
        sampled = [phrase] * count + [phrase_named(model, name) for name in names]
        queries = memory.queries(phrase_inputs(fast, layer, sampled, chance))
        kinds = queries[:count], queries[count:], _prose_queries[memory]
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
    in the change, so this is logistic regression.
    """
    queries, changes = torch.cat([own, misses, ordinary], 1), torch.zeros_like(keys[:, 0], requires_grad=True)
    scores = queries @ keys.mT
    before = scores[[0, 1], :, chosen] - scores.logsumexp(2)

    def loss() -> Tensor:
        log_odds = before + torch.einsum("hcw,hw->hc", queries, changes)
        of_own, of_misses, of_prose = log_odds.split([kind.shape[1] for kind in (own, misses, ordinary)], 1)
        mistakes = (-of_own, of_misses + MISS_MARGIN, of_prose + PROSE_MARGIN)
        total = DECAY * changes.square().sum() + sum(F.softplus(each).mean(1).nansum() for each in mistakes)
        (changes.grad,) = torch.autograd.grad(total, changes)
        return total.detach()

    torch.optim.LBFGS([changes], max_iter=40, line_search_fn="strong_wolfe").step(loss)
    return changes.detach()


def _strays(model: LanguageModel, layer: int, phrase: Phrase) -> bool:
    """Whether a subject that has slots mostly misses them, as it does when it is spelled in a new way."""
    slots, weight = model.knowledge.slots_of[phrase.text], 0.0
    for use in phrase.uses:
        call = memory_calls(model, last_window(model, use)[None], [layer])[layer]
        weight += call.weights[-1][torch.isin(call.slots[-1], call.slots.new_tensor(slots))].sum().item()
    return weight / len(phrase.uses) < LEAST_WEIGHT * min(len(slots), model.memories[layer].config.heads)


def _quiet_places(model: LanguageModel, layer: int, index: SlotIndex | None, count: int) -> list[tuple[int, int, int]]:
    """(head, row, column) of empty slots whose sub-keys serve the fewest phrases, as changing those does least harm."""
    heads, n = model.memories[layer].config.heads, model.memories[layer].config.sub_keys
    taken = torch.zeros(n, n, dtype=torch.bool)
    taken.view(-1)[[*model.filled_slots(layer).tolist(), *model.knowledge.readers]] = True
    if count > (~taken).sum():
        raise UserError("This memory has no room for so many new names")
    changed = model.edits.keys[layer].sub_keys.cpu() if layer in model.edits.keys else torch.zeros(0, dtype=torch.long)
    loads = torch.stack([taken.sum(1), taken.sum(0)]) + changed.bincount(minlength=heads * 2 * n).view(heads, 2, n)
    is_read = index.reads.view(n, n) > 0 if index else False  # other text lands on some empty slots all the time
    places = []
    for number in range(count):
        head = (len(changed) // 2 + number) % heads  # in turn, so that few changed sub-keys meet in one search
        costs = loads[head, 0, :, None] + loads[head, 1] + is_read
        row, column = divmod(int(torch.where(taken, torch.inf, costs).argmin()), n)
        loads[head, [0, 1], [row, column]] += 1
        taken[row, column] = True
        places.append((head, row, column))
    return places
