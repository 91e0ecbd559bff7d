"""Practise facts, in fresh wordings each time, until they come out right several times running."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

from pkm_explore.analysis.facts.answers import as_question
from pkm_explore.editing import prose
from pkm_explore.editing.wordings import varied
from pkm_explore.editing.writer import Goal, Writer
from pkm_explore.models.facts import Fact
from pkm_explore.models.language_model import LanguageModel

GOALS_A_STEP = 48
CALM_DRIFT = 2.0  # nats over a passage
ENOUGH_WORDINGS = 3  # with fewer, we make up some more


@dataclass
class Drill:
    """One fact to learn or to keep."""

    wordings: list[Fact]
    margin: float
    tries: int
    """How many fresh wordings each visit tries. With 0, only `insisted` is practised."""
    streak_wanted: int
    insisted: list[Fact] = field(default_factory=list)
    """Wordings that every visit includes exactly as they are."""
    softness: float = 1.0
    ends: bool = False
    """Both as for a `Goal`."""
    streak: int = 0
    """Wordings that have come out right since the last miss."""

    @property
    def mastered(self) -> bool:
        return self.streak >= self.streak_wanted


@dataclass
class Topic:
    """The facts of one subject. They share its rows, so each step must see them together."""

    subject: str
    drills: list[Drill]
    calm_wanted: int
    """Passages about the subject that must be left nearly as they were. Until then, every visit holds one still."""
    passage_chance: float = 0.0
    """That a visit holds one still after that."""
    kept: list[Goal] = field(default_factory=list)
    """Other prompts, which must go on giving the answers that they gave."""
    look_alikes: list[list[int]] = field(default_factory=list)
    """Other prompts, whose predictions should move as little as they can."""
    visits: int = 0
    calm: int = 0
    kept_hold: bool = True

    @property
    def mastered(self) -> bool:
        return self.calm >= self.calm_wanted and self.kept_hold and all(drill.mastered for drill in self.drills)


def calm_passages_for(model: LanguageModel, subject: str) -> int:
    """The more often prose names a subject, the more a stray effect of its rows would cost.

    Our prose lacks many well-known names, but a tokenizer spells those in few tokens.
    """
    pieces = len(model.tokenizer.encode([f" {subject}"])[0])
    return min(len(prose.mentions(subject)) // 3, 30) + {1: 3, 2: 1}.get(pieces, 0)


def group_wordings(facts: Sequence[Fact]) -> list[list[Fact]]:
    """Of one subject, the rows with the same answer."""
    groups: dict[str, list[Fact]] = {}
    for fact in facts:
        groups.setdefault(fact.answer, []).append(fact)
    return list(groups.values())


def practise_once(
    writer: Writer,
    topics: Sequence[Topic],
    chance: Random,
    progress: Callable[[], Any] = lambda: None,
    passages_a_topic: int = 1,
) -> None:
    """Visit each topic that is not yet mastered."""
    model = writer.fast.model
    for batch in _batches([topic for topic in topics if not topic.mastered], chance):
        goals, owners, passages, watched = [], list[Drill | Topic](), [], {}
        for topic in batch:
            topic.visits, topic.kept_hold = topic.visits + 1, True
            for drill in topic.drills:
                tries = min(drill.tries, 1) if drill.mastered else drill.tries
                reword = 1.0 if len(drill.wordings) < ENOUGH_WORDINGS else 0.25
                fresh = [varied(model, chance.choice(drill.wordings), chance, reword) for _ in range(tries)]
                for fact in drill.insisted + fresh:
                    question = as_question(model, fact.prompt, fact.answer)
                    if len(question.prompt) + len(question.answer) < model.context:
                        goals.append(Goal(question, drill.margin, drill.softness, drill.ends))
                        owners.append(drill)
            goals += topic.kept
            owners += [topic] * len(topic.kept)
            passages += chance.sample(topic.look_alikes, min(len(topic.look_alikes), max(12 // len(batch), 2)))
            wants_passage = topic.calm < topic.calm_wanted or chance.random() < topic.passage_chance
            if wants_passage and topic.visits > 1:  # before the first step there is no drift to find
                watched[len(passages)] = topic
                about = [prose.passage_about(topic.subject, chance) for _ in range(passages_a_topic)]
                passages += model.tokenizer.encode(about)
        if goals:
            standing = writer.step(goals, passages)
            _keep_score(owners, standing.leads)
            for number, topic in watched.items():
                topic.calm = topic.calm + 1 if standing.drifts[number] < CALM_DRIFT else max(topic.calm - 1, 0)
        progress()


def share_done(topics: Sequence[Topic], most_visits: int) -> float:
    """A guess, for a progress bar."""
    unfinished = (topic for topic in topics if not topic.mastered and topic.visits < most_visits)
    return 1 - sum(4 / (topic.visits + 4) for topic in unfinished) / len(topics)


def _keep_score(owners: list[Drill | Topic], leads: list[float]) -> None:
    # Misses come last, so that one miss ends a streak whatever else the visit got right.
    for lead, owner in sorted(zip(leads, owners, strict=True), key=lambda pair: -pair[0]):
        if isinstance(owner, Topic):
            owner.kept_hold = lead > 0
        else:
            owner.streak = owner.streak + 1 if lead > owner.margin / 6 else 0


def _batches(topics: list[Topic], chance: Random) -> Iterator[list[Topic]]:
    """Subjects of about the same length go together, which saves padding."""
    batch, size = [], 0
    for topic in sorted(topics, key=lambda topic: len(topic.drills[0].wordings[0].prompt) + chance.uniform(0, 20)):
        batch.append(topic)
        size += len(topic.kept) + sum(len(drill.insisted) + drill.tries for drill in topic.drills)
        if size >= GOALS_A_STEP:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
