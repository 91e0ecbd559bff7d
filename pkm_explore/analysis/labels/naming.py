"""The labels of an indexed memory: those that its index stores, or else the best that can be made from it."""

from collections import Counter
from heapq import nlargest
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F

from pkm_explore.analysis.labels.evidence import NO_TOKEN, Evidence, Namer
from pkm_explore.analysis.labels.label import Label, can_be_named, shown, text_of, token_list
from pkm_explore.analysis.labels.triggers import NEVER_FIRED, described
from pkm_explore.analysis.promotion import Lens
from pkm_explore.analysis.slot_index.index import BREAK, SlotIndex, SlotName
from pkm_explore.models.language_model import LanguageModel

REGION_SAMPLE = 250  # slots that name a region of an index with no stored labels
RATE_SAMPLE = 200_000  # characters from which such an index learns how common each token is
MIXED = "mixed"
FEWEST_SLOTS = 3  # that must agree on a token
LEAST_PUSH = 2.0  # of a region's mean value on a token, where 1 is its usual push


# The map asks for thousands at a time.
_labels: WeakKeyDictionary[SlotIndex, dict[int, Label]] = WeakKeyDictionary()
_names: WeakKeyDictionary[SlotIndex, dict[int, SlotName]] = WeakKeyDictionary()
_regions: WeakKeyDictionary[SlotIndex, list[str]] = WeakKeyDictionary()
_rates: WeakKeyDictionary[SlotIndex, torch.Tensor] = WeakKeyDictionary()


def label_slots(model: LanguageModel, layer: int, index: SlotIndex, slots: list[int]) -> list[Label]:
    known, vocabulary = _labels.setdefault(index, {}), model.tokenizer.vocabulary
    new = [slot for slot in slots if slot not in known]
    for slot, name in zip(new, names_of(model, layer, index, new), strict=True):
        known[slot] = Label(name.fires_on, token_list(vocabulary[token] for token in name.promoted))
    return [known[slot] for slot in slots]


def names_of(model: LanguageModel, layer: int, index: SlotIndex, slots: list[int]) -> list[SlotName]:
    """The names that the index stores. If it has none, they are made from the little evidence that it does hold."""
    if index.names:
        return [index.names[slot] for slot in slots]
    if not index.has_passages:
        return [SlotName(_heaviest_tokens(index, model.tokenizer.vocabulary, slot), []) for slot in slots]
    known = _names.setdefault(index, {})
    if new := [slot for slot in slots if slot not in known]:
        known.update(zip(new, _from_contexts(model, layer, index, new), strict=True))
    return [known[slot] for slot in slots]


def region_names(model: LanguageModel, layer: int, index: SlotIndex) -> list[str]:
    if index.names or model.holds_facts(layer):
        return index.regions
    if index not in _regions:
        busiest = index.slot_weights.argsort(descending=True, stable=True)
        regions = range(len(index.regions))
        members = [busiest[index.region_of[busiest] == region][:REGION_SAMPLE].tolist() for region in regions]
        named = [dict(zip(slots, names_of(model, layer, index, slots), strict=True)) for slots in members]
        _regions[index] = name_regions(index, model.tokenizer.vocabulary, Lens.of_index(model, layer, index), named)
    return _regions[index]


def _from_contexts(model: LanguageModel, layer: int, index: SlotIndex, slots: list[int]) -> list[SlotName]:
    tokenizer, text = model.tokenizer, index.text
    starts, lengths = index.starts[slots].long(), index.lengths[slots]
    following = (text[end : end + 20].partition(BREAK)[0] for end in (starts + lengths).flatten().tolist())
    next_ids = torch.tensor([ids[0] if ids else NO_TOKEN for ids in tokenizer.encode(list(following))])
    if index not in _rates:
        ids = torch.tensor(tokenizer.encode([text[:RATE_SAMPLE]])[0], dtype=torch.long)
        _rates[index] = ids.bincount(minlength=len(tokenizer)) / max(len(ids), 1)
    # Most of these are the slot's very strongest reads already, so their weights are not cubed.
    evidence = Evidence(starts, lengths, index.weights[slots].float(), next_ids.view_as(starts))
    namer = Namer(text, tokenizer.vocabulary, _rates[index], Lens.of_index(model, layer, index))
    return namer.names(torch.tensor(slots), evidence)


def _heaviest_tokens(index: SlotIndex, vocabulary: list[str], slot: int) -> str:
    ids, shares = index.fire_ids[slot].tolist(), index.fire_shares[slot].tolist()
    if shares[0] == 0:
        return NEVER_FIRED
    heavy = {text_of(vocabulary, token): share for token, share in zip(ids, shares, strict=True) if share >= 0.05}
    named = [token for token in heavy if can_be_named(token)][:3]
    return described([shown(token) for token in named], sum(heavy[token] for token in named))


def name_regions(
    index: SlotIndex, vocabulary: list[str], lens: Lens | None, regions: list[dict[int, SlotName]]
) -> list[str]:
    """The map is a map of values, so a region is named by what its slots promote, or "mixed" if they agree on nothing.

    `regions` has the names of each region's slots.
    """
    if lens is None or not index.has_passages:
        return _by_what_they_fire_on(index, vocabulary, regions)
    return [_by_what_it_promotes(vocabulary, lens, names) for names in regions]


def _by_what_it_promotes(vocabulary: list[str], lens: Lens, names: dict[int, SlotName]) -> str:
    """Of the tokens that several of its labels promote, those that its slots together push up most."""
    counts = Counter(token for name in names.values() for token in name.promoted)
    shared = [token for token, count in counts.items() if count >= FEWEST_SLOTS]
    if not shared:
        return MIXED
    mean = F.normalize(lens.directions(torch.tensor(list(names))), dim=1).mean(0, keepdim=True)
    pushes = dict(zip(shared, lens.relative_pushes(mean, torch.tensor([shared]))[0].tolist(), strict=True))
    best = [vocabulary[token] for token in nlargest(3, pushes, pushes.__getitem__) if pushes[token] >= LEAST_PUSH]
    return f"→ {token_list(best)}" if best else MIXED


def _by_what_they_fire_on(index: SlotIndex, vocabulary: list[str], regions: list[dict[int, SlotName]]) -> list[str]:
    """By the tokens that several of a region's slots fire on most, and that those of other regions do not."""
    top_tokens = (index.fire_ids[list(names), 0][index.fire_shares[list(names), 0] > 0] for names in regions)
    counts = [Counter(text_of(vocabulary, token) for token in ids.tolist()) for ids in top_tokens]
    everywhere, found = sum(counts, Counter()), []
    for own in counts:
        shared = (token for token, count in own.items() if count >= FEWEST_SLOTS and can_be_named(token))
        merits = {token: own[token] ** 2 / everywhere[token] for token in shared}
        found.append(token_list(nlargest(3, merits, merits.__getitem__)) or MIXED)
    return found
