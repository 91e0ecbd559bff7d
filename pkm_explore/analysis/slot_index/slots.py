"""Everything about one slot, and ways to find slots."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pkm_explore.analysis.facts.fact_labels import EMPTY, facts_in, label_of
from pkm_explore.analysis.labels.label import Label, can_be_named, character_id, text_of, token_list
from pkm_explore.analysis.labels.naming import label_slots, region_names
from pkm_explore.analysis.promotion import output_directions, pushes, typical_pushes
from pkm_explore.analysis.reading.trace import trace_tokens
from pkm_explore.analysis.rows import Rows
from pkm_explore.analysis.slot_index.index import Context, SlotIndex
from pkm_explore.models.edits import Edits
from pkm_explore.models.facts import Fact
from pkm_explore.models.language_model import LanguageModel

if TYPE_CHECKING:
    import pandas

SHOWN_TOKENS = 10
SPARE_TOKENS = 200  # further down a list, to replace those that cannot be named
OPENINGS = ("They talked about the", "Then she said", "It was")


class Found(NamedTuple):
    slot: int
    label: Label
    score: float


@dataclass(frozen=True)
class SlotReport:
    """Without an index, only the label and the promoted and suppressed tokens are filled in."""

    slot: int
    layer: int
    label: Label
    promotes: list[tuple[str, float]]
    """(token, the push on its logit, as a multiple of the typical slot's)."""
    suppresses: list[tuple[str, float]]
    facts: list[Fact] = field(default_factory=list)
    """In a fact memory, which promotes no tokens directly, the facts that the slot was written for."""
    indexed_tokens: int = 0
    reads: int = 0
    """How often a head took it in the indexed text. 0 means that it never fired."""
    share: float = 0.0
    """Of all the weight that the memory gave out."""
    head_shares: list[float] = field(default_factory=list)
    fires_on: list[tuple[str, float]] = field(default_factory=list)
    """(token, its share of this slot's weight)."""
    strongest: list[Context] = field(default_factory=list)
    weaker: list[Context] = field(default_factory=list)
    histogram: list[int] = field(default_factory=list)
    """Reads by weight, in equal bins from 0 to 1."""
    withheld: bool = False
    """Its passages and facts were left out of an exported page."""
    edited: bool = False
    """An edit has changed it. Edits do not update the index."""

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each context, the strongest first: before, token, after and weight."""
        return Rows([*self.strongest, *self.weaker], Context._fields).to_frame()


class GridLine(NamedTuple):
    """A row or a column of one head's grid: the n slots that share one sub-key."""

    sub_key: int
    busiest: list[Found]
    """Scored by their share of the weight that this head gave the line."""
    fires_on: list[tuple[str, int]]
    """(token, how many of the line's slots have it among their top three), of the slots that this head reads most."""
    members: int
    """How many such slots there are."""


@dataclass(frozen=True)
class Slots:
    """One memory of a model, with its index if it has one."""

    model: LanguageModel
    layer: int
    index: SlotIndex | None

    def __repr__(self) -> str:
        indexed = "no index" if self.index is None else f"indexed on {self.index.tokens:,} tokens"
        return f"<Slots: {self.model.memories[self.layer].config.slots:,} in layer {self.layer}, {indexed}>"

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each slot, with its label and the length of its value. An index adds how much it was read."""
        import pandas

        slots = torch.arange(self.model.memories[self.layer].config.slots)
        labels, lengths = self.labels(slots.tolist()), torch.zeros(len(slots))
        for part in self.filled.split(2048):
            lengths[part] = self.model.values(self.layer, part).float().norm(dim=1).cpu()
        columns: dict[str, Any] = {"slot": slots.numpy()}
        columns |= {name: [getattr(label, name) for label in labels] for name in Label._fields}
        columns["length"] = lengths.numpy()
        if (index := self.index) is not None:
            columns["reads"] = index.reads.numpy()
            columns["share"] = (index.slot_weights / index.slot_weights.sum()).numpy()
            columns["region"] = [*map(dict(enumerate(self.regions())).get, index.region_of.tolist())]
        return pandas.DataFrame(columns)

    @property
    def holds_facts(self) -> bool:
        """A fact memory is empty but for the slots written for its facts, and those name them."""
        return self.model.holds_facts(self.layer)

    @property
    def feeds_later_layers(self) -> bool:
        """Whether it lies far below another memory. The layers above then make of its values what they will."""
        return not self.holds_facts and 2 * self.layer < max(self.model.memories)

    @cached_property
    def filled(self) -> Tensor:
        """The slots that are not empty, ascending. One that has been silenced counts."""
        return self.model.filled_slots(self.layer)

    @cached_property
    def edited(self) -> set[int]:
        return set(self.model.edits.edited_slots(self.model.memories, self.layer).tolist())

    def labels(self, slots: list[int]) -> list[Label]:
        self.model.check_slots(slots, self.layer)
        if self.holds_facts:
            return self._fact_labels(slots)
        if self.index is None:
            return [Label("", promotes) for promotes in self._promoted_now(slots)]
        labels = dict(zip(slots, label_slots(self._unedited, self.layer, self.index, slots), strict=True))
        edited = sorted(self.edited.intersection(slots))
        turned = self._turned(edited)  # the index's evidence is of their old values
        now = dict(zip(turned, self._promoted_now(turned), strict=True))
        for slot in edited:
            labels[slot] = labels[slot]._replace(promotes=f"{now.get(slot, labels[slot].promotes)} (edited)".lstrip())
        return [labels[slot] for slot in slots]

    def regions(self) -> list[str]:
        """A name for each region of the map."""
        return [] if self.index is None else region_names(self._unedited, self.layer, self.index)

    def distinctive_first(self, reads: list[tuple[int, float]]) -> list[tuple[int, float]]:
        """Reorder (slot, weight) so that a slot which most tokens read, and which says little, counts for less."""
        if self.holds_facts:
            return sorted(reads, key=lambda read: read[0] not in self.model.knowledge.readers)  # empty ones last
        if self.index is None:
            return reads
        usage = (self.index.slot_weights[[slot for slot, _ in reads]] / self.index.slot_weights.mean()).tolist()
        merit = {read: read[1] / (use + 0.5) ** 0.5 for read, use in zip(reads, usage, strict=True)}
        return sorted(reads, key=merit.__getitem__, reverse=True)

    def report(self, slot: int, brief: bool = False) -> SlotReport:
        """A `brief` report leaves out the lists of promoted and suppressed tokens, which take most of the time."""
        model, index = self.model, self.index
        model.check_slots([slot], self.layer)
        changes = torch.zeros(0)
        if model.unembedding is not None and not self.holds_facts and not brief:
            changes = next(pushes(model, self._directions(torch.tensor([slot])), self._typical))[0]
        promotes = self._most_pushed(changes, SHOWN_TOKENS)
        suppresses = [(token, -fall) for token, fall in self._most_pushed(-changes, SHOWN_TOKENS)]
        known = slot, self.layer, self.labels([slot])[0], promotes, suppresses, facts_in(model.knowledge, slot)
        if index is None:
            return SlotReport(*known)
        strongest, weaker = index.contexts(slot)
        fire_tokens = zip(index.fire_ids[slot].tolist(), index.fire_shares[slot].tolist(), strict=True)
        return SlotReport(
            *known,
            indexed_tokens=index.tokens,
            reads=int(index.reads[slot]),
            share=float(index.slot_weights[slot] / index.slot_weights.sum()),
            head_shares=F.normalize(index.head_weights[slot], p=1, dim=0).tolist(),
            fires_on=[(text_of(model.tokenizer.vocabulary, token), share) for token, share in fire_tokens if share > 0],
            strongest=strongest,
            weaker=weaker,
            histogram=index.histogram[slot].tolist(),
            edited=slot in self.edited,
        )

    @torch.no_grad()
    def nearest(self, slot: int, count: int = 6) -> Rows[Found]:
        """By the cosine of their values."""
        model = self.model
        model.check_slots([slot], self.layer)
        direction = F.normalize(model.values(self.layer, torch.tensor([slot])), dim=1)[0]
        cosines = torch.zeros(model.memories[self.layer].config.slots)
        for part in self.filled.split(2048):
            rows = model.values(self.layer, part)
            cosines[part] = (rows @ direction / rows.norm(dim=1).clamp(min=1e-12)).float().cpu()
        cosines[slot] = 0
        return self.best(cosines, count)

    def grid_lines(self, slot: int, head: int, count: int = 6) -> tuple[GridLine, GridLine] | None:
        """The slot's row and column in a head's grid. None without an index, or with flat keys, which share nothing."""
        self.model.check_slots([slot], self.layer)
        config, index = self.model.memories[self.layer].config, self.index
        if index is None or config.flat_keys:
            return None
        grid = torch.arange(config.slots).view(config.sub_keys, -1)

        def describe(sub_key: int, line: Tensor) -> GridLine:
            shares = torch.zeros(config.slots)
            shares[line] = F.normalize(index.head_weights[line, head], p=1, dim=0)
            # The index keeps tokens by slot, not by head, so slots that another head reads more would mislead.
            own = line[(index.head_weights[line].argmax(1) == head) & (shares[line] > 0)]
            ids = index.fire_ids[own, :3][index.fire_shares[own, :3] > 0]
            common = Counter(text_of(self.model.tokenizer.vocabulary, token) for token in ids.tolist())
            fires_on = [(token, slots) for token, slots in common.most_common(count) if slots > 1]
            return GridLine(sub_key, self.best(shares, count), fires_on, len(own))

        row, column = divmod(slot, config.sub_keys)
        return describe(row, grid[row]), describe(column, grid[:, column])

    def word_tokens(self, word: str) -> list[int]:
        """The single tokens that spell a word: after a space, without one, or with a capital. There may be none."""
        word = word.strip()
        spellings = self.model.tokenizer.encode([f" {word}", word, f" {word.capitalize()}"]) if word else []
        found = list(dict.fromkeys(ids[0] for ids in spellings if len(ids) == 1))
        if len(word) == 1 and len(spellings[1]) > 1:  # the index counts such a character as one token
            found.append(character_id(self.model.tokenizer.vocabulary, word))
        return found

    def read_by(self, word: str, count: int = 20) -> Rows[Found]:
        """The slots that a word's last token reads, scored by their mean weight after a few neutral openings.

        The model is run, so this also answers for a word that the index lacks, or that is spelled in several tokens.
        """
        weights: Counter[int] = Counter()
        for opening in OPENINGS:
            tokens = self.model.tokenizer.split(f"{opening} {word.strip()}")
            weights.update(dict(trace_tokens(self.model, tokens, self.layer).strongest(-1)))
        reads = [(slot, total / len(OPENINGS)) for slot, total in weights.most_common()]
        return self.labelled(self.distinctive_first(reads)[:count])

    def firing_on(self, ids: list[int], count: int = 20) -> Rows[Found]:
        """Scored by the share of each slot's weight that came from these tokens, and ranked by the weight itself."""
        if self.index is None:
            return self.labelled([])
        matches = torch.isin(self.index.fire_ids, torch.tensor(ids, dtype=torch.int32))
        shares = (self.index.fire_shares.float() * matches).sum(1)
        heaviest = self.best(shares * self.index.slot_weights, count)
        return Rows((found._replace(score=float(shares[found.slot])) for found in heaviest), Found._fields)

    @torch.no_grad()
    def promoting(self, token: int, count: int = 20) -> Rows[Found]:
        """Scored by their push on its logit, against the typical slot's. Slots that never fired are left out."""
        self.model.check_token(token)
        if self.model.unembedding is None or self.holds_facts:
            return self.labelled([])
        towards = self.model.unembedding[token] - self.model.unembedding[: len(self.model.tokenizer)].mean(0)
        every_slot = torch.arange(self.model.memories[self.layer].config.slots)
        changes = torch.cat([self._directions(slots) @ towards for slots in every_slot.split(1024)]).cpu()
        changes = changes / self._typical[token]
        return self.best(changes if self.index is None else changes * (self.index.reads > 0), count)

    def best(self, scores: Tensor, count: int) -> Rows[Found]:
        """The slots with the highest positive `scores` (slot,), labelled."""
        best, slots = scores.topk(min(count, int((scores > 0).sum())))
        return self.labelled(zip(slots.tolist(), best.tolist(), strict=True))

    def labelled(self, scored: Iterable[tuple[int, float]]) -> Rows[Found]:
        """Each (slot, score) with the slot's label."""
        pairs = list(scored)
        labels = self.labels([slot for slot, _ in pairs])
        rows = (Found(slot, label, score) for (slot, score), label in zip(pairs, labels, strict=True))
        return Rows(rows, Found._fields)

    def as_read(self, scored: Iterable[tuple[int, float]]) -> Rows[Found]:
        """As `labelled`, for the slots that one text reads. What a low memory's slot promotes says nothing of that."""
        rows = self.labelled(scored)
        if not self.feeds_later_layers:
            return rows
        labels = (row.label._replace(promotes="(edited)" if row.slot in self.edited else "") for row in rows)
        return Rows((row._replace(label=label) for row, label in zip(rows, labels, strict=True)), Found._fields)

    def _fact_labels(self, slots: list[int]) -> list[Label]:
        labels = {slot: label_of(self.model.knowledge, slot) for slot in slots}
        edited = sorted(self.edited.intersection(slots))
        has_values = self.model.values(self.layer, torch.tensor(edited, dtype=torch.long)).any(1).tolist()
        for slot, has_value in zip(edited, has_values, strict=True):
            if labels[slot] != EMPTY:
                now = labels[slot].promotes if has_value else "nothing"
                labels[slot] = labels[slot]._replace(promotes=f"{now} (edited)")
            elif has_value:
                labels[slot] = Label("changed by hand", "")
        return [labels[slot] for slot in slots]

    def _promoted_now(self, slots: list[int]) -> list[str]:
        if not slots or self.model.unembedding is None:
            return [""] * len(slots)
        chunks = pushes(self.model, self._directions(torch.tensor(slots)), self._typical)
        best = (self._most_pushed(row, 3) for chunk in chunks for row in chunk)
        return [token_list(token for token, _ in pairs) or "nothing" for pairs in best]

    def _most_pushed(self, changes: Tensor, count: int) -> list[tuple[str, float]]:
        """Up to `count` (token, change) that are positive, without slurs, sexual terms and parts of characters."""
        sizes, ids = changes.topk(min(count + SPARE_TOKENS, len(changes)))
        pairs = zip((self.model.tokenizer.vocabulary[token] for token in ids.tolist()), sizes.tolist(), strict=True)
        return list(islice(((token, size) for token, size in pairs if size > 0 and can_be_named(token)), count))

    def _turned(self, edited: list[int]) -> list[int]:
        """The slots whose values were changed in more than their size."""
        if not edited:
            return []
        before, after = (model.values(self.layer, torch.tensor(edited)) for model in (self._unedited, self.model))
        cosines = F.cosine_similarity(before, after).tolist()
        return [slot for slot, cosine in zip(edited, cosines, strict=True) if cosine < 0.999]

    @cached_property
    def _unedited(self) -> LanguageModel:
        return replace(self.model, edits=Edits())

    @cached_property
    def _typical(self) -> Tensor:
        if self.index is not None:
            return self.index.typical_pushes
        count = self.model.memories[self.layer].config.slots
        return typical_pushes(self.model, self._directions(torch.arange(0, count, 1 + count // 2000)))

    def _directions(self, slots: Tensor) -> Tensor:
        if self.index is None:
            heads, gate = torch.zeros_like(slots), torch.ones(())
        else:
            heads, gate = self.index.head_weights[slots].argmax(1), self.index.mean_gate
        return output_directions(self.model, self.layer, slots, heads, gate)
