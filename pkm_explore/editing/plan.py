"""For an edit: which rows may change, what to practise, and what to check afterwards."""

from collections.abc import Sequence
from random import Random

from pkm_explore.analysis.facts.answers import holding
from pkm_explore.editing.practice import Drill, Topic
from pkm_explore.models.facts import Fact, Knowledge, phrase_of
from pkm_explore.models.language_model import LanguageModel


class Plan:
    """What a fact memory's plan and a trained memory's have in common."""

    def __init__(self, model: LanguageModel, facts: Sequence[Fact]) -> None:
        self.before, self.facts, self.chance = model, list(facts), Random(facts[0].prompt)
        self.model = model
        """The model whose values are to be changed."""
        self.freedom: dict[int, float] = {}
        """For each row that may change, how readily. 1 is ordinary."""
        self.visits = 12
        """Most visits to a topic between two checks."""
        self.topics: list[Topic] = []
        self.guarded: dict[Fact, Topic] = {}
        """One wording of each earlier fact that could be disturbed, and the topic that must answer for it."""

    def check(self, edited: LanguageModel) -> tuple[list[Fact], list[Fact]]:
        """The new facts that do not hold, and the earlier ones that held before and no longer do."""
        verdicts = holding(edited, [*self.facts, *self.guarded])
        failed = [fact for fact, holds in zip(self.facts, verdicts, strict=False) if not holds]
        missing = [fact for fact, holds in zip(self.guarded, verdicts[len(self.facts) :], strict=True) if not holds]
        return failed, those_that_hold(self.before, missing)

    def insist_on(self, facts: list[Fact]) -> None:
        """From now on, practise only what failed its check, exactly as it is worded."""
        for topic in self.topics:
            topic.calm_wanted = 0
            for drill in topic.drills:
                drill.streak_wanted = 0
        by_subject = {phrase_of(topic.subject): topic for topic in self.topics}
        for fact in facts:
            topic = self.guarded.get(fact) or by_subject[phrase_of(fact.subject)]
            topic.drills.append(self.exactly(fact))

    def knowledge(self, edited: LanguageModel, learned: list[Fact], broken: list[Fact]) -> Knowledge:
        """What to record."""
        facts = {fact.prompt: fact for fact in learned}
        return Knowledge(tuple(facts.values()), retired=frozenset(fact.prompt for fact in broken))

    def exactly(self, fact: Fact) -> Drill:
        """A drill of this one wording."""
        raise NotImplementedError


def those_that_hold(model: LanguageModel, facts: list[Fact]) -> list[Fact]:
    return [fact for fact, holds in zip(facts, holding(model, facts), strict=True) if holds]
