"""Give a frozen pretrained model an empty fact memory, and fill it from a table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Any

import torch
from torch import Tensor

from pkm_explore.analysis.facts.answers import holding
from pkm_explore.editing import prose
from pkm_explore.editing.addressing import address
from pkm_explore.editing.practice import Drill, Topic, calm_passages_for, group_wordings, practise_once, share_done
from pkm_explore.editing.writer import Writer, quiet_directions
from pkm_explore.errors import UserError
from pkm_explore.models.edits import ChangedRows, Edits
from pkm_explore.models.facts import Fact, Knowledge, phrase_of
from pkm_explore.models.files import pack, unpack, write_atomically
from pkm_explore.models.graft import Graft, GraftConfig
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.packing import coarse
from pkm_explore.models.pretrained import Base

WELL_KNOWN = 3  # calm passages wanted
SHRINKING = 0.96

Progress = Callable[[str, float], Any]
"""Is told the stage, and the share of it that is done."""


@dataclass(frozen=True)
class FactRecipe:
    sub_keys: int = 512
    heads: int = 4
    k: int = 4
    key_dim: int = 256
    context: int = 256
    """Most tokens that the finished model is given at once."""
    margin: float = 3.0
    """By how much an answer's logit should lead. A wide lead carries over to other wordings, and spills into prose."""
    stride: float = 0.8
    """The longest step."""
    visits: int = 27
    """Most times that a subject is practised in fresh wordings."""
    settling: int = 8
    """Further passes over the well-known subjects, which shrink their rows and hold more prose still."""
    repairs: int = 4
    """Most rounds of checking every row as it was given, and practising those that fail."""
    hold_prose: bool = True
    """Hold the predictions on passages about the subjects still."""
    sample: float = 1.0
    """Scales how much prose is read to set the keys, to measure, and to index."""
    seed: int = 0


def empty_fact_model(base: Base, layer: int | None, recipe: FactRecipe, device: torch.device) -> LanguageModel:
    """By default the memory goes a third of the way up: a name has been put together there, and much lies above."""
    pretrained, tokenizer = base.load()
    layers = pretrained.config.num_hidden_layers
    if layer is None:
        layer = layers // 3
    if not 0 <= layer < layers - 1:  # attention above the memory is what carries a fact from its subject to the answer
        raise UserError(f"The memory must go into one of layers 0 to {layers - 2}, not {layer}", settings=["layer"])
    memory: dict[str, Any] = {name: getattr(recipe, name) for name in ("sub_keys", "heads", "k", "key_dim")}
    config = GraftConfig(base, layer, recipe.context, memory | {"query_norm": "layer"}, beside=True)
    with torch.random.fork_rng(devices=[]):
        return Graft(config, pretrained).to(device).requires_grad_(False).language_model(tokenizer)


class Filling:
    """It can be stopped at any moment. Given the same checkpoint, a new one goes on to the same result."""

    def __init__(
        self, model: LanguageModel, facts: Sequence[Fact], recipe: FactRecipe, checkpoint: Path | None
    ) -> None:
        self.model, self.facts, self.recipe, self.checkpoint = model, list(facts), recipe, checkpoint
        self.layer = model.layer(None)
        self.memory = model.memories[self.layer]
        self.topics = {subject: self._topic(own) for subject, own in Knowledge(tuple(facts)).by_subject.items()}
        self.readers: dict[int, tuple[str, ...]] = {}
        self.passes = 0

    def run(self, progress: Progress) -> tuple[LanguageModel, Tensor]:
        """The model with its memory filled, and the written rows before they were made `coarse`."""
        writer = self._resumed() if self.checkpoint and self.checkpoint.exists() else self._begun(progress)
        topics, visits = list(self.topics.values()), self.recipe.visits

        def report() -> None:
            progress("Writing the facts", share_done(topics, visits))

        while self.passes < visits and not all(topic.mastered for topic in topics):
            practise_once(writer, topics, Random(f"{self.recipe.seed} {self.passes}"), report)
            self.passes += 1
            self._save(writer)
        self.passes = max(self.passes, visits)
        while self.passes < visits + self.recipe.settling:
            progress("Quietening well-known subjects", (self.passes - visits) / self.recipe.settling)
            self._settle(writer, Random(f"{self.recipe.seed} {self.passes}"))
            self.passes += 1
            self._save(writer)
        failed = set(self._repair(writer, progress))

        table = self.memory.values
        table.slots, table.rows = _as_stored(writer.rows)
        knowledge = Knowledge(tuple(fact for fact in self.facts if fact not in failed), self.readers)
        return replace(self.model, stored_knowledge=knowledge), writer.rows.changes

    def _topic(self, facts: list[Fact]) -> Topic:
        groups, recipe = group_wordings(facts), self.recipe
        drills = [Drill(own, recipe.margin, tries=2, streak_wanted=min(3 + len(own), 14), ends=True) for own in groups]
        subject = max((fact.subject or "" for fact in facts), key=lambda spelling: len(prose.mentions(spelling)))
        if not recipe.hold_prose:
            return Topic(subject, drills, calm_wanted=0)
        calm_wanted = calm_passages_for(self.model, subject) + len(groups) - 1
        return Topic(subject, drills, calm_wanted, passage_chance=min(0.1 * len(groups) ** 1.5, 1))

    def _begun(self, progress: Progress) -> Writer:
        size = self.recipe.sample
        self.readers = address(
            self.model,
            self.layer,
            self.facts,
            size,
            self.recipe.seed,
            lambda share: progress("Dealing out slots", share),
        )
        writer = self._writer(quiet_directions(self.model, self.layer, passages=max(int(96 * size), 8)))
        self._save(writer)
        return writer

    def _writer(self, directions: Tensor) -> Writer:
        slots = torch.tensor(sorted(self.readers))
        return Writer(self.model, self.layer, slots, torch.ones(len(slots)), directions, self.recipe.stride)

    def _settle(self, writer: Writer, chance: Random) -> None:
        """Many steps leave a row with parts that no fact needs, which only disturb prose. Shrinking removes them."""
        famous = {subject: topic for subject, topic in self.topics.items() if topic.calm_wanted >= WELL_KNOWN}
        own = [self.readers[slot][0] in famous for slot in writer.rows.slots.tolist()]
        writer.rows.changes[torch.tensor(own)] *= SHRINKING
        again = [
            Topic(topic.subject, [replace(drill, tries=1, streak=0) for drill in topic.drills], 0, 1, visits=1)
            for topic in famous.values()
        ]
        practise_once(writer, again, chance, passages_a_topic=2)

    def _repair(self, writer: Writer, progress: Progress) -> list[Fact]:
        """Check every row exactly as it was given, on the values as they will be stored. Returns those that fail."""
        suspects, chance = self.facts, Random(self.recipe.seed)
        for number in range(self.recipe.repairs):
            progress("Checking every row", number / (self.recipe.repairs + 1))
            if not (failed := self._failing(writer, suspects)):
                if number == 0:
                    return []
                break
            topics = {phrase_of(fact.subject): self.topics[phrase_of(fact.subject)] for fact in failed}
            for topic in topics.values():
                topic.calm_wanted = 0
                for drill in topic.drills:
                    drill.insisted += [fact for fact in failed if fact in drill.wordings and fact not in drill.insisted]
                    drill.streak, drill.streak_wanted = 0, 2 * len(drill.insisted)
            for _ in range(6):
                practise_once(writer, list(topics.values()), chance)
            suspects = [fact for fact in self.facts if phrase_of(fact.subject) in topics]
        return self._failing(writer, self.facts)

    def _failing(self, writer: Writer, facts: list[Fact]) -> list[Fact]:
        stored = replace(self.model, edits=Edits({self.layer: _as_stored(writer.rows)}))
        return [fact for fact, holds in zip(facts, holding(stored, facts), strict=True) if not holds]

    def _save(self, writer: Writer) -> None:
        if self.checkpoint is not None:
            tensors = {**self.memory.state_dict(), "rows": writer.rows.changes, "directions": writer.directions}
            scores = [
                [topic.visits, topic.calm, *(drill.streak for drill in topic.drills)] for topic in self.topics.values()
            ]
            state = {"passes": self.passes, "scores": scores, "readers": self.readers}
            write_atomically(self.checkpoint, pack(tensors, state))

    def _resumed(self) -> Writer:
        assert self.checkpoint is not None
        tensors, state = unpack(self.checkpoint.read_bytes())
        self.passes, self.readers = state["passes"], {int(slot): tuple(own) for slot, own in state["readers"].items()}
        for topic, (visits, calm, *streaks) in zip(self.topics.values(), state["scores"], strict=True):
            topic.visits, topic.calm = visits, calm
            for drill, streak in zip(topic.drills, streaks, strict=True):
                drill.streak = streak
        writer = self._writer(tensors.pop("directions").to(self.model.device))
        writer.rows.changes.copy_(tensors.pop("rows"))
        self.memory.load_state_dict(tensors)
        return writer


def _as_stored(rows: ChangedRows) -> ChangedRows:
    numbers, scale = coarse(rows.changes)
    return ChangedRows(rows.slots, numbers * scale)
