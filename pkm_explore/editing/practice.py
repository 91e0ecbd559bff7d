"""Practise facts on a fact memory, in fresh wordings each time, until they come out right several times running."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

from pkm_explore.analysis.facts.answers import Goal, goal_of
from pkm_explore.editing import prose
from pkm_explore.editing.checks import EditCheck
from pkm_explore.editing.wordings import Wordings, varied
from pkm_explore.editing.writer import Writer
from pkm_explore.models.facts import phrase_of
from pkm_explore.models.language_model import LanguageModel

GOALS_A_STEP = 48
CALM_DRIFT = 2.0  # nats over a passage
REPAIR_VISITS = 4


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
    trust_radius: float = 0.8
    """The longest step."""
    visits: int = 27
    """Most times that a subject is practised before the first check."""
    tries: int = 2
    """Fresh wordings of a fact at each visit."""
    calm_passages: int = 4
    """Most passages about a subject that must be left nearly as they were. With 0, no prose is held still."""
    sample: float = 1.0
    """Scales how much prose is read to set the keys, to measure, and to index."""
    seed: int = 0


@dataclass
class Drill:
    """One fact to learn or to keep."""

    wordings: Wordings
    margin: float
    streak_wanted: int
    streak: int = 0
    """Wordings that have come out right since the last miss."""


@dataclass
class Topic:
    """The facts of one subject. They share its rows, so each step must see them together."""

    subject: str
    drills: list[Drill]
    calm_wanted: int
    """Passages about the subject that must be left nearly as they were. Until then, every visit holds one still."""
    insisted: list[Goal] = field(default_factory=list)
    """Every visit includes these exactly as they are."""
    visits: int = 0
    calm: int = 0
    insisted_met: bool = True

    @property
    def mastered(self) -> bool:
        is_drilled = all(drill.streak >= drill.streak_wanted for drill in self.drills)
        return is_drilled and self.calm >= self.calm_wanted and self.insisted_met


class Practice:
    def __init__(
        self, writer: Writer, new: Sequence[Wordings], kept: Sequence[Wordings], recipe: FactRecipe, progress: Callable
    ) -> None:
        """`kept` are earlier facts of the same subjects. `progress` is told the share of the work that is done."""
        self.writer, self.recipe, self.progress, self.passes = writer, recipe, progress, 0
        self.topics: dict[str, Topic] = {}
        for wordings in new:
            variety = len(wordings.listed) + len(wordings.borrowed) + 10 * (wordings.cell is not None)
            self._add(Drill(wordings, recipe.margin, streak_wanted=min(3 + variety, 14)))
        for wordings in kept:
            self._add(Drill(wordings, recipe.margin / 2, streak_wanted=2))

    def train(self, number: int, insisted: list[EditCheck], after_pass: Callable[[], Any] | None = None) -> None:
        """The first round practises everything. A later one practises what failed its check, as it is worded."""
        if number:
            self._insist_on(insisted)
        last = self.passes + REPAIR_VISITS if number else self.recipe.visits
        while self.passes < last and (topics := [topic for topic in self.topics.values() if not topic.mastered]):
            chance = Random(f"{self.recipe.seed} {self.passes}")
            for batch in self._batches(topics, chance):
                self._visit(batch, chance)
                left = sum(4 / (topic.visits + 4) for topic in topics if not topic.mastered)  # a guess
                self.progress(1 - left / len(self.topics))
            self.passes += 1
            if after_pass:
                after_pass()

    def state(self) -> dict[str, Any]:
        topics = self.topics.values()
        scores = [[topic.visits, topic.calm, *(drill.streak for drill in topic.drills)] for topic in topics]
        return {"passes": self.passes, "scores": scores}

    def restore(self, state: dict[str, Any]) -> None:
        self.passes = state["passes"]
        for topic, (visits, calm, *streaks) in zip(self.topics.values(), state["scores"], strict=True):
            topic.visits, topic.calm = visits, calm
            for drill, streak in zip(topic.drills, streaks, strict=True):
                drill.streak = streak

    def _add(self, drill: Drill) -> None:
        subject = drill.wordings.subject
        if phrase_of(subject) not in self.topics:
            calm_wanted = min(_fame(self.writer.fast.model, subject), self.recipe.calm_passages)
            self.topics[phrase_of(subject)] = Topic(subject, [], calm_wanted)
        self.topics[phrase_of(subject)].drills.append(drill)

    def _insist_on(self, checks: list[EditCheck]) -> None:
        for topic in self.topics.values():
            topic.calm_wanted, topic.insisted = 0, []
            for drill in topic.drills:
                drill.streak_wanted = 0
        for check in checks:  # one that is about another subject needs no drills beside it
            topic = self.topics.setdefault(phrase_of(check.fact.subject), Topic("", [], 0))
            topic.insisted.append(check.goal)
            topic.insisted_met = False
        self.writer.passage_slack *= 5  # the facts come first

    def _visit(self, batch: list[Topic], chance: Random) -> None:
        model, goals, owners, watched = self.writer.fast.model, list[Goal](), list[Drill | Topic](), list[Topic]()
        for topic in batch:
            for drill in topic.drills:
                for _ in range(self.recipe.tries if drill.streak < drill.streak_wanted else 1):
                    reword = 0.25 if drill.wordings.is_varied else 1.0
                    fact = varied(model, drill.wordings.any(chance), chance, reword)
                    goal = goal_of(model, fact, drill.margin, drill.wordings.avoid)
                    if sum(map(len, goal.question)) < model.context:
                        goals.append(goal)
                        owners.append(drill)
            goals += topic.insisted
            owners += [topic] * len(topic.insisted)
            # Before the first step there is no drift to find. The more facts, the larger the rows and their drift.
            wants_passage = topic.calm < topic.calm_wanted or chance.random() < 0.15 * len(topic.drills)
            if wants_passage and topic.visits and self.recipe.calm_passages:
                watched.append(topic)
            topic.visits, topic.insisted_met = topic.visits + 1, True
        if not goals:
            return
        passages = model.tokenizer.encode([prose.passage_about(topic.subject, chance) for topic in watched])
        leads, drifts = self.writer.step(goals, passages)
        # Misses come last, so that one miss ends a streak whatever else the visit got right.
        for lead, owner in sorted(zip(leads, owners, strict=True), key=lambda pair: -pair[0]):
            if isinstance(owner, Topic):
                owner.insisted_met = lead > 0
            else:
                owner.streak = owner.streak + 1 if lead > owner.margin / 6 else 0
        for topic, drift in zip(watched, drifts, strict=True):
            topic.calm = topic.calm + 1 if drift < CALM_DRIFT else max(topic.calm - 1, 0)

    def _batches(self, topics: list[Topic], chance: Random) -> Iterator[list[Topic]]:
        batch, size = [], 0
        for topic in chance.sample(topics, len(topics)):
            batch.append(topic)
            size += len(topic.insisted) + self.recipe.tries * len(topic.drills)
            if size >= GOALS_A_STEP:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch


def _fame(model: LanguageModel, subject: str) -> int:
    """The more often prose names a subject, the more a stray effect of its rows would cost.

    Our prose lacks many well-known names, but a tokenizer spells those in few tokens.
    """
    pieces = len(model.tokenizer.encode([f" {subject}"])[0])
    return len(prose.mentions(subject)) // 3 + {1: 3, 2: 1}.get(pieces, 0)
