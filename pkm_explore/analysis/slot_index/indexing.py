"""Build a slot index from any amount of text."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pkm_explore.analysis.facts.fact_labels import name_region
from pkm_explore.analysis.labels.evidence import NO_TOKEN, Evidence, Namer, strength
from pkm_explore.analysis.labels.label import CHARACTERS, PARTIAL, character_id
from pkm_explore.analysis.labels.naming import name_regions
from pkm_explore.analysis.labels.triggers import REACH
from pkm_explore.analysis.promotion import Lens, output_directions, typical_pushes
from pkm_explore.analysis.slot_index.index import (
    AFTER,
    BEFORE,
    BINS,
    BREAK,
    NO_REGION,
    SAMPLED,
    STRONGEST,
    TOP_TOKENS,
    MapLayout,
    SlotIndex,
    SlotName,
)
from pkm_explore.analysis.slot_index.slot_map import lay_out
from pkm_explore.analysis.slot_index.tallies import BestReads, TokenPlaces, TokenWeights
from pkm_explore.analysis.slot_usage import weight_by_slot
from pkm_explore.analysis.windows import batched, memory_calls, windows_of
from pkm_explore.errors import UserError
from pkm_explore.memory.probe import Call
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.tokenizer import Tokens

GROUP = 200_000  # characters that are tokenized together
SLACK = 4_000_000  # characters that may pile up before those that no context needs are cut out
MOST_EVIDENCE, LEAST_EVIDENCE = 96, 16  # reads that a slot's label is drawn from
ALL_EVIDENCE = 2**21  # reads, for all slots together, so each slot of a large memory gets fewer


def build_indexes(
    model: LanguageModel,
    documents: Iterable[str],
    source: str,
    progress: Callable[[int], Any] = lambda tokens: None,
    layouts: Mapping[int, MapLayout] = {},
) -> dict[int, SlotIndex]:
    """An index for each memory, by layer. `progress` is told how many more tokens have been read.

    A map depends on the values and not on the text, so the `layouts` of an earlier index are kept where they still fit.
    """
    model.layer(None)
    tallies = {layer: _Tally(model, layer) for layer in model.memories}
    text, needed = "", 0
    counts = torch.zeros(len(model.tokenizer), dtype=torch.long)
    for group in in_groups(documents, GROUP):
        split = [model.tokenizer.split(document) for document in group]
        ids = torch.tensor([token for tokens in split for token in tokens.ids], dtype=torch.long)
        counts += ids.bincount(minlength=len(counts))
        starts = accumulate((len(document) + 1 for document in group), initial=len(text))
        columns = list(map(_places, split, starts))
        text += BREAK.join(group) + BREAK  # at once, since each addition copies the whole text
        places = TokenPlaces(*map(torch.cat, zip(*columns, strict=True)))
        ids = _with_whole_characters(ids, model.tokenizer.vocabulary, places, text)
        done = 0
        for batch in batched(model, (window for tokens in split for window in windows_of(model, tokens.ids))):
            served = batch.served.flatten()
            part = slice(done, done := done + int(served.sum()))
            for layer, call in memory_calls(model, batch.ids, model.memories).items():
                tallies[layer].add(call, served, ids[part], TokenPlaces(*(column[part] for column in places)))
            progress(part.stop - part.start)
        if len(text) > 2 * needed + SLACK and counts.any():
            text = _cut_unneeded(text, [span for tally in tallies.values() for span in tally.quoted()])
            needed = len(text)
    if not counts.any():
        raise UserError("There is no text to index")
    for tally in tallies.values():
        tally.name_slots(text, counts / counts.sum())
    text = _cut_unneeded(text, [span for tally in tallies.values() for span in tally.quoted()])
    return {layer: tally.finish(text, source, layouts.get(layer)) for layer, tally in tallies.items()}


def in_groups(documents: Iterable[str], characters: int) -> Iterator[list[str]]:
    group, size = [], 0
    for document in documents:
        group.append(document)
        size += len(document)
        if size >= characters:
            yield group
            group, size = [], 0
    if group:
        yield group


class _Tally:
    def __init__(self, model: LanguageModel, layer: int) -> None:
        self.model, self.layer, self.memory = model, layer, model.memories[layer]
        config = self.memory.config
        self.tokens, self.filled = 0, model.filled_slots(layer)
        self.head_weights = torch.zeros(config.slots, config.heads, dtype=torch.float64)
        self.histogram = torch.zeros(config.slots, BINS, dtype=torch.int32)
        self.strongest, self.sampled = BestReads(config.slots, STRONGEST), BestReads(config.slots, SAMPLED)
        evidence = min(max(ALL_EVIDENCE // config.slots, LEAST_EVIDENCE), MOST_EVIDENCE)
        self.evidence = None if model.holds_facts(layer) else BestReads(config.slots, evidence)
        self.token_weights = TokenWeights(config.slots, len(model.tokenizer) + CHARACTERS)
        self.gate_sum = torch.zeros(config.out_dim)
        self.chance = torch.Generator().manual_seed(0)
        self.typical = torch.zeros(0)
        self.names: list[SlotName] = []

    def add(self, call: Call, served: Tensor, ids: Tensor, places: TokenPlaces) -> None:
        slots, weights = call.slots[served].cpu(), call.weights[served].float().cpu()
        token, head, _ = (weights > 0).nonzero(as_tuple=True)
        slots, weights = slots.masked_select(weights > 0), weights.masked_select(weights > 0)
        self.tokens += len(ids)
        cells = slots * self.memory.config.heads + head
        self.head_weights += weight_by_slot(cells, weights, self.head_weights.numel()).view_as(self.head_weights)
        bins = (weights * BINS).long().clamp(max=BINS - 1)
        self.histogram.view(-1).index_add_(0, slots * BINS + bins, torch.ones_like(bins, dtype=torch.int32))
        if len(self.filled) < len(self.head_weights):  # an empty slot needs no contexts
            is_filled = torch.isin(slots, self.filled)
            token, slots, weights = token[is_filled], slots[is_filled], weights[is_filled]
        luck = 1 / (1 - torch.rand(len(slots), generator=self.chance))
        self.strongest.add(slots, weights, weights, token, places)
        self.sampled.add(slots, luck, weights, token, places)
        if self.evidence is not None:  # priority sampling: a read's chance of being kept grows with its strength
            self.evidence.add(slots, strength(weights) * luck + 1e-30, weights, token, places)
        self.token_weights.add(slots, ids.index_select(0, token), weights)
        if self.memory.config.gate:
            self.gate_sum += F.silu(self.memory.gate_in(call.input[served])).detach().sum(0).cpu()

    def quoted(self) -> list[tuple[BestReads, int, int]]:
        """The reads that point into the text, with how many characters they need before and after them."""
        contexts = [(self.strongest, BEFORE, AFTER), (self.sampled, BEFORE, AFTER)]
        return contexts if self.evidence is None else [*contexts, (self.evidence, REACH, 0)]

    def name_slots(self, text: str, rates: Tensor) -> None:
        """Use up the evidence, so that its text need not be kept."""
        if self.evidence is None:
            return
        model, lens, reads = self.model, None, self.evidence.table()
        if model.unembedding is not None:
            heads, mean_gate = self.head_weights.argmax(1), self.gate_sum / self.tokens
            self.typical = typical_pushes(model, output_directions(model, self.layer, self.filled, heads, mean_gate))
            lens = Lens(model, self.layer, heads, mean_gate, self.typical)
        # A faint read that was kept by luck stands for the many like it that were not.
        strengths = torch.maximum(strength(reads.weights) + 1e-30, self.evidence.floors[:, None])
        evidence = Evidence(reads.starts, reads.lengths, strengths, reads.next_ids)
        self.names = Namer(text, model.tokenizer.vocabulary, rates, lens).names(self.filled, evidence)
        self.evidence = None

    def finish(self, text: str, source: str, earlier: MapLayout | None) -> SlotIndex:
        model, head_weights = self.model, self.head_weights.float()
        fire_ids, fire_shares = self.token_weights.heaviest(TOP_TOKENS, head_weights.sum(1))
        positions, region_of = earlier if earlier and self._fits(earlier) else self._layout(head_weights.sum(1))
        strongest, sampled = self.strongest.table(), self.sampled.table()
        index = SlotIndex(
            text=text,
            source=source,
            tokens=self.tokens,
            regions=[],
            names=self.names,
            head_weights=head_weights,
            histogram=self.histogram,
            starts=torch.cat([strongest.starts, sampled.starts], 1).int(),
            lengths=torch.cat([strongest.lengths, sampled.lengths], 1),
            weights=torch.cat([strongest.weights, sampled.weights], 1).half(),
            fire_ids=fire_ids,
            fire_shares=fire_shares.half(),
            typical_pushes=self.typical,
            mean_gate=self.gate_sum / self.tokens,
            positions=positions,
            region_of=region_of,
        )
        regions = region_of[self.filled]
        members = [self.filled[regions == region].tolist() for region in range(int(regions.max()) + 1)]
        if model.holds_facts(self.layer):
            return replace(index, regions=[name_region(model.knowledge, slots) for slots in members])
        named = [{slot: self.names[slot] for slot in slots} for slots in members]
        lens = Lens.of_index(model, self.layer, index)
        return replace(index, regions=name_regions(index, model.tokenizer.vocabulary, lens, named))

    def _fits(self, layout: MapLayout) -> bool:
        is_edited = len(self.model.edits.edited_slots(self.model.memories, self.layer)) > 0
        return not is_edited and torch.equal((layout.region_of != NO_REGION).nonzero()[:, 0], self.filled)

    def _layout(self, slot_weights: Tensor) -> MapLayout:
        positions = torch.zeros(len(slot_weights), 2)
        region_of = torch.full(slot_weights.shape, NO_REGION, dtype=torch.uint8)
        values = self.model.values(self.layer, self.filled).float().cpu()
        positions[self.filled], regions = lay_out(values, slot_weights[self.filled])
        region_of[self.filled] = regions.to(region_of)
        return MapLayout(positions, region_of)


def _places(tokens: Tokens, offset: int) -> TokenPlaces:
    """Of a document that starts at `offset`. A token that continues a character is given that character."""
    lengths = torch.tensor([len(piece) for piece in tokens.pieces], dtype=torch.long)
    starts = offset + lengths.cumsum(0) - lengths.clamp(min=1)
    next_ids = torch.tensor([*tokens.ids, NO_TOKEN][1:], dtype=torch.int32)
    return TokenPlaces(starts.clamp(min=offset), lengths.clamp(1, 255).to(torch.uint8), next_ids)


def _with_whole_characters(ids: Tensor, vocabulary: list[str], places: TokenPlaces, text: str) -> Tensor:
    """The ids, where a token that is only a part of a character has that character's."""
    ends = (places.starts + places.lengths).tolist()
    whole = [
        character_id(vocabulary, text[end - 1]) if PARTIAL in vocabulary[token] else token
        for token, end in zip(ids.tolist(), ends, strict=True)
    ]
    return torch.tensor(whole, dtype=torch.int32)


def _cut_unneeded(text: str, quoted: list[tuple[BestReads, int, int]]) -> str:
    """Keep only the text around the reads that are held, and point those reads into what is left."""
    depth = torch.zeros(len(text) + 1, dtype=torch.int32)
    for reads, before, after in quoted:
        held = reads.held()
        depth += (held.starts - before).clamp(min=0).bincount(minlength=len(depth))
        depth -= (held.starts + held.lengths + after).clamp(max=len(text)).bincount(minlength=len(depth))
    needed = depth.cumsum(0)[:-1] > 0
    gap_starts = ~needed & needed.roll(1)
    kept = needed | gap_starts
    moved_to = kept.cumsum(0) - 1
    for reads, *_ in quoted:
        starts = reads.held().starts
        starts.copy_(moved_to[starts])
    characters = np.frombuffer(text.encode("utf-32-le"), dtype=np.uint32).copy()
    characters[gap_starts.numpy()] = ord(BREAK)
    return characters[kept.numpy()].tobytes().decode("utf-32-le")
