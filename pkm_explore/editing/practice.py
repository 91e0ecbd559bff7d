"""Practise facts in fresh wordings, until each comes out right several times running."""

import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

from pkm_explore.analysis.facts.answers import Goal, goal_of
from pkm_explore.analysis.slot_index.index import SlotIndex
from pkm_explore.editing.checks import EditCheck
from pkm_explore.editing.finetuning import Finetuning
from pkm_explore.editing.replay import background_for, replay_for
from pkm_explore.editing.rows import ONE_FACT, SEVERAL_FACTS, BySlot, squared_weights, subjects_rows, trained_rows
from pkm_explore.editing.wordings import Wordings
from pkm_explore.models.facts import phrase_of
from pkm_explore.models.language_model import LanguageModel

FEWEST_GOALS, MOST_GOALS = 6, 32  # of the new facts, in a step
SIBLINGS, OTHERS = 12, 4  # earlier facts in a step on a trained memory: of the same subjects, and of any
SAMPLED_WORDINGS = 24  # of each fact, to see which rows it reads


@dataclass(frozen=True)
class FactRecipe:
    margin: float = 3.0
    """By how much an answer's logit should lead. A wide lead carries over to other wordings, and spills further."""
    trust_radius: float = 0.5
    """The longest step."""
    visits: int = 10
    """Most steps that see a fact in one round. Many facts that share a trained memory's rows get more."""
    streak: int = 8
    """A fact is mastered once so many fresh wordings in a row have come out right."""

    # The rest is for a new fact memory.
    sub_keys: int = 512
    heads: int = 4
    k: int = 4
    key_dim: int = 256
    context: int = 256
    """Most tokens that the finished model is given at once."""
    sample: float = 1.0
    """Scales how much prose is read to set the keys, to measure, and to index."""
    seed: int = 0


@dataclass(frozen=True)
class Target:
    """The memories that an edit may change."""

    model: LanguageModel
    layers: Sequence[int]
    indexes: Mapping[int, SlotIndex] = field(default_factory=dict)
    progress: Callable[[float], Any] = field(default=lambda share: None)
    """Is told the share of the work that is done. It may raise an error to call the edit off."""
    recipe: FactRecipe = field(default_factory=FactRecipe)

    @property
    def holds_facts(self) -> bool:
        return self.model.holds_facts(self.layers[0])

    def varies(self, wordings: Wordings) -> bool:
        """Whether practice has more than a wording or two of this fact."""
        return self.holds_facts or wordings.is_varied

    def margin_for(self, wordings: Wordings) -> float:
        """With one wording to learn from, a wide lead would only spill further."""
        return self.recipe.margin if self.varies(wordings) or wordings.avoid else self.recipe.margin / 3


class Practice:
    def __init__(self, target: Target, kept: Sequence[Wordings], unused: Container[int], chance: Random) -> None:
        """`kept` are earlier facts that the edit could disturb. `unused` are a fact memory's slots that none needs."""
        self.target, self.kept, self.unused, self.chance = target, kept, unused, chance

    def run(
        self, model: LanguageModel, new: Sequence[Wordings], insisted: list[EditCheck], tries: int
    ) -> LanguageModel:
        """One round, after `tries` earlier ones. The goals in `insisted` are practised as they are."""
        target, recipe, chance = self.target, self.target.recipe, self.chance
        crowding = 1 if target.holds_facts else min(math.sqrt(len(new)), 4)
        exact = tries > 1  # a goal that keeps failing may be one that only the fast copy meets
        tuning = Finetuning(model, target.model, self._rows(model, new, tries), recipe.trust_radius, exact)
        lacking = {each: recipe.streak if target.varies(each) else 1 for each in new}
        streaks, everything = dict.fromkeys(new, 0), _by_subject([*new, *self.kept])
        visits = round(recipe.visits * crowding)
        for visit in range(visits):
            if not (due := [each for each in new if streaks[each] < lacking[each]]):
                break
            for own in _batches(due, chance):
                drawn = own * math.ceil(FEWEST_GOALS / len(own)) if target.varies(own[0]) else own
                goals = [self._goal(each, target.margin_for(each)) for each in drawn]
                stubborn = [check.goal for check in chance.sample(insisted, min(len(insisted), MOST_GOALS))]
                guards = [self._goal(each, target.margin_for(each) / 2) for each in self._at_risk(own, everything)]
                # Before the first step there is no drift to find.
                replay = replay_for(target.model, own, target.holds_facts, chance) if visit or tries else []
                leads = tuning.step(goals + stubborn + guards, replay, urgency=5**tries)
                settled = all(lead > 0 for lead in leads[len(goals) :])
                # Misses come last, so that one miss ends a streak whatever else the step got right.
                for lead, each in sorted(zip(leads, drawn, strict=False), key=lambda pair: -pair[0]):
                    streaks[each] = streaks[each] + 1 if settled and lead > target.margin_for(each) / 5 else 0
                target.progress(1 - (1 - visit / visits / 2) / 2**tries)  # a guess
        return tuning.model

    def _goal(self, wordings: Wordings, margin: float) -> Goal:
        model = self.target.model
        fresh = wordings.as_practised(model, self.target.holds_facts, self.chance)
        goal = goal_of(model, fresh, margin, wordings.avoid)
        fits = sum(map(len, goal.question)) < model.context
        return goal if fits else goal_of(model, wordings.listed[0], margin, wordings.avoid)

    def _at_risk(self, own: Sequence[Wordings], everything: dict[str, list[Wordings]]) -> list[Wordings]:
        """The other facts of these subjects, which share their rows. In a trained memory, any other fact may too."""
        siblings = [each for subject in _by_subject(own) for each in everything[subject] if each not in own]
        if self.target.holds_facts:
            return self.chance.sample(siblings, min(len(siblings), MOST_GOALS))
        others = [each for facts in everything.values() for each in facts if each not in own]
        draws = ((siblings, SIBLINGS), (others, OTHERS))
        return [each for group, count in draws if group for each in self.chance.choices(group, k=count)]

    def _rows(self, model: LanguageModel, new: Sequence[Wordings], tries: int) -> BySlot:
        target, facts = self.target, [each.listed[0] for each in new]
        if target.holds_facts:
            return subjects_rows(model, target.layers[0], facts, self.unused)
        texts = [self._goal(each, 0).question for each in new for _ in range(SAMPLED_WORDINGS if each.is_varied else 1)]
        background = background_for(target.model, new, self.chance)
        # The lowest memory reads the subject itself. Higher ones share their rows among facts that are alike.
        layers = target.layers if len(new) > 1 or tries > 1 else target.layers[:1]
        own, other = (squared_weights(model, layers, each) for each in (texts, background))
        tokens = sum(len(goal_of(model, fact).question.answer) + 2 for fact in facts)
        budget = SEVERAL_FACTS if len(new) > 1 else ONE_FACT
        return trained_rows(own, other, target.indexes, tokens * (tries + 1), budget)


def _by_subject(facts: Sequence[Wordings]) -> dict[str, list[Wordings]]:
    groups = defaultdict(list)
    for each in dict.fromkeys(facts):
        groups[phrase_of(each.subject)].append(each)
    return groups


def _batches(due: Sequence[Wordings], chance: Random) -> Iterator[list[Wordings]]:
    """The facts of one subject stay together, as far as there is room."""
    groups = list(_by_subject(due).values())
    shuffled = [each for group in chance.sample(groups, len(groups)) for each in group]
    size = math.ceil(len(due) / math.ceil(len(due) / MOST_GOALS))
    return (shuffled[start : start + size] for start in range(0, len(due), size))
