"""Build a slot index from any amount of text."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pkm_explore.analysis.fact_labels import name_region
from pkm_explore.analysis.index import AFTER, BEFORE, BINS, BREAK, NO_REGION, SAMPLED, STRONGEST, TOP_TOKENS, SlotIndex
from pkm_explore.analysis.labels import label_regions
from pkm_explore.analysis.promotion import output_directions, pushes, typical_pushes
from pkm_explore.analysis.slot_map import lay_out
from pkm_explore.analysis.slot_usage import weight_by_slot
from pkm_explore.analysis.tallies import BestReads, TokenWeights
from pkm_explore.analysis.windows import batched, memory_calls, windows_of
from pkm_explore.errors import UserError
from pkm_explore.memory.probe import Call
from pkm_explore.models.language_model import LanguageModel

GROUP = 200_000  # characters that are tokenized together
SLACK = 4_000_000  # characters that may pile up before those that no context needs are cut out


def build_indexes(
    model: LanguageModel, documents: Iterable[str], source: str, progress: Callable[[int], Any] = lambda tokens: None
) -> dict[int, SlotIndex]:
    """An index for each memory, by layer. `progress` is told how many more tokens have been read."""
    model.layer(None)
    tallies = {layer: _Tally(model, layer) for layer in model.memories}
    text, needed = "", 0
    for group in in_groups(documents, GROUP):
        split = [model.tokenizer.split(document) for document in group]
        ids = torch.tensor([token for tokens in split for token in tokens.ids], dtype=torch.long)
        spans = []
        for document, tokens in zip(group, split, strict=True):
            spans.append(_spans(tokens.pieces, len(text)))
            text += document + BREAK
        starts, lengths = (torch.cat(column) for column in zip(*spans, strict=True))
        done = 0
        for batch in batched(model, (window for tokens in split for window in windows_of(model, tokens.ids))):
            served = batch.served.flatten()
            place = slice(done, done := done + int(served.sum()))
            for layer, call in memory_calls(model, batch.ids, model.memories).items():
                tallies[layer].add(call, served, ids[place], starts[place], lengths[place])
            progress(place.stop - place.start)
        if len(text) > 2 * needed + SLACK:
            text = _cut_unneeded(text, tallies.values())
            needed = len(text)
    if not any(tally.tokens for tally in tallies.values()):
        raise UserError("There is no text to index")
    text = _cut_unneeded(text, tallies.values())
    return {layer: tally.finish(text, source) for layer, tally in tallies.items()}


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
        self.token_weights = TokenWeights(config.slots, len(model.tokenizer))
        self.gate_sum = torch.zeros(config.out_dim)
        self.chance = torch.Generator().manual_seed(0)

    def add(self, call: Call, served: Tensor, ids: Tensor, starts: Tensor, lengths: Tensor) -> None:
        slots, weights = call.slots[served].cpu(), call.weights[served].float().cpu()
        token, head, _ = read = (weights > 0).nonzero(as_tuple=True)
        slots, weights = slots[read], weights[read]
        self.tokens += len(ids)
        cells = slots * self.memory.config.heads + head
        self.head_weights += weight_by_slot(cells, weights, self.head_weights.numel()).view_as(self.head_weights)
        bins = (weights * BINS).long().clamp(max=BINS - 1)
        self.histogram.view(-1).index_add_(0, slots * BINS + bins, torch.ones_like(bins, dtype=torch.int32))
        if len(self.filled) < len(self.head_weights):  # an empty slot needs no contexts
            is_filled = torch.isin(slots, self.filled)
            token, slots, weights = token[is_filled], slots[is_filled], weights[is_filled]
        places = starts[token], lengths[token], weights
        self.strongest.add(slots, weights, *places)
        self.sampled.add(slots, torch.rand(len(slots), generator=self.chance), *places)
        self.token_weights.add(slots, ids[token], weights)
        if self.memory.config.gate:
            self.gate_sum += F.silu(self.memory.gate_in(call.input[served])).detach().sum(0).cpu()

    def finish(self, text: str, source: str) -> SlotIndex:
        model, head_weights, mean_gate = self.model, self.head_weights.float(), self.gate_sum / self.tokens
        slot_weights, filled = head_weights.sum(1), self.filled
        fire_ids, fire_shares = self.token_weights.heaviest(TOP_TOKENS, slot_weights)
        typical, promoted_ids = torch.zeros(0), fire_ids[:, :0]
        if model.unembedding is not None and not model.holds_facts(self.layer):
            directions = output_directions(model, self.layer, filled, head_weights.argmax(1), mean_gate)
            typical = typical_pushes(model, directions)
            promoted_ids = torch.cat([part.topk(3).indices.int().cpu() for part in pushes(model, directions, typical)])
        positions = torch.zeros(len(slot_weights), 2)
        region_of = torch.full(slot_weights.shape, NO_REGION, dtype=torch.uint8)
        values = model.values(self.layer, filled).float().cpu()
        positions[filled], regions = lay_out(values, slot_weights[filled])
        region_of[filled] = regions.to(region_of)
        index = SlotIndex(
            text=text,
            source=source,
            tokens=self.tokens,
            regions=[],
            head_weights=head_weights,
            histogram=self.histogram,
            starts=torch.cat([self.strongest.starts, self.sampled.starts], 1).int(),
            lengths=torch.cat([self.strongest.lengths, self.sampled.lengths], 1),
            weights=torch.cat([self.strongest.weights, self.sampled.weights], 1).half(),
            fire_ids=fire_ids,
            fire_shares=fire_shares.half(),
            promoted_ids=promoted_ids,
            typical_pushes=typical,
            mean_gate=mean_gate,
            positions=positions,
            region_of=region_of,
        )
        if not model.holds_facts(self.layer):
            return replace(index, regions=label_regions(index, model.tokenizer.vocabulary))
        members = (filled[region_of[filled] == region] for region in range(int(region_of[filled].max()) + 1))
        return replace(index, regions=[name_region(model.knowledge, slots.tolist()) for slots in members])


def _spans(pieces: list[str], offset: int) -> tuple[Tensor, Tensor]:
    """Where each token starts, and its length. One that continues a character is given that character."""
    lengths = torch.tensor([len(piece) for piece in pieces], dtype=torch.long)
    starts = offset + lengths.cumsum(0) - lengths.clamp(min=1)
    return starts.clamp(min=offset), lengths.clamp(1, 255).to(torch.uint8)


def _cut_unneeded(text: str, tallies: Iterable[_Tally]) -> str:
    """Keep only the text around the reads that are held, and point those reads into what is left."""
    held = [reads for tally in tallies for reads in (tally.strongest, tally.sampled)]
    depth = torch.zeros(len(text) + 1, dtype=torch.int32)
    for reads in held:
        real = reads.starts >= 0
        starts, ends = reads.starts[real], reads.starts[real] + reads.lengths[real]
        depth += (starts - BEFORE).clamp(min=0).bincount(minlength=len(depth))
        depth -= (ends + AFTER).clamp(max=len(text)).bincount(minlength=len(depth))
    needed = depth.cumsum(0)[:-1] > 0
    gap_starts = ~needed & needed.roll(1)
    kept = needed | gap_starts
    moved_to = kept.cumsum(0) - 1
    for reads in held:
        reads.starts = moved_to[reads.starts].where(reads.starts >= 0, -1)
    characters = np.frombuffer(text.encode("utf-32-le"), dtype=np.uint32).copy()
    characters[gap_starts.numpy()] = ord(BREAK)
    return characters[kept.numpy()].tobytes().decode("utf-32-le")
