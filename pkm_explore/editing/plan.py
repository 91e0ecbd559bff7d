"""For an edit: which rows may change, what to practise, and what to check afterwards."""

from collections.abc import Sequence
from random import Random

from pkm_explore.analysis.answers import holding
from pkm_explore.analysis.index import SlotIndex
from pkm_explore.editing import prose
from pkm_explore.editing.practice import Drill, Topic, calm_passages_for, group_wordings
from pkm_explore.editing.relatives import facts_reading, replaced_wordings, with_borrowed_wordings
from pkm_explore.editing.rows import ChosenRow, rows_in_fact_memory, rows_in_trained_memory
from pkm_explore.editing.wordings import look_alikes, near_misses
from pkm_explore.models.facts import Fact, Knowledge, phrase_of
from pkm_explore.models.language_model import LanguageModel

MARGIN, GUARD_MARGIN = 3.0, 2.0  # in a fact memory, where a wide lead carries over to other wordings
TRAINED_MARGIN, TRAINED_SOFTNESS = 0.8, 0.3  # in a trained memory, where it would only spill further
FIRST_GUARDED = 20  # earlier facts that a trained memory rehearses from the start. The rest join if they break.


class Plan:
    def __init__(self, model: LanguageModel, layer: int, index: SlotIndex | None, facts: Sequence[Fact]) -> None:
        self.model, self.layer, self.index, self.facts = model, layer, index, list(facts)
        self.in_fact_memory, self.chance = model.holds_facts(layer), Random(facts[0].prompt)
        self.rows: dict[int, ChosenRow] = {}
        self.old_wordings = {fact: replaced_wordings(model, fact) if self.in_fact_memory else [] for fact in facts}
        self.outdated = {old.prompt for fact in facts for old in [fact, *self.old_wordings[fact]]}
        self.guarded: dict[Fact, Topic] = {}
        """One wording of each earlier fact that could be disturbed, and the topic that must answer for it."""
        make_topic = self._topic_in_fact_memory if self.in_fact_memory else self._topic_in_trained_memory
        self.topics = [make_topic(own) for own in Knowledge(tuple(facts)).by_subject.values()]
        if not self.in_fact_memory:
            self._guard_all_earlier_facts()

    def check(self, edited: LanguageModel) -> tuple[list[Fact], list[Fact]]:
        """The new facts that do not hold, and the earlier ones that held before and no longer do."""
        verdicts = holding(edited, [*self.facts, *self.guarded])
        failed = [fact for fact, holds in zip(self.facts, verdicts, strict=False) if not holds]
        missing = [fact for fact, holds in zip(self.guarded, verdicts[len(self.facts) :], strict=True) if not holds]
        return failed, [fact for fact, held in zip(missing, holding(self.model, missing), strict=True) if held]

    def insist_on(self, facts: list[Fact]) -> None:
        """From now on, practise only what failed its check, exactly as it is worded."""
        for topic in self.topics:
            topic.calm_wanted = 0
            for drill in topic.drills:
                drill.streak_wanted = 0
        for fact in facts:
            topic = self.guarded.get(fact) or self._topic_of(fact)
            topic.drills.append(self._exactly(fact))

    def knowledge(
        self, edited: LanguageModel, learned: list[Fact], broken: list[Fact], changed: list[int]
    ) -> Knowledge:
        reworded = [old._replace(answer=fact.answer) for fact in learned for old in self.old_wordings[fact]]
        holds = [fact for fact, verdict in zip(reworded, holding(edited, reworded), strict=True) if verdict]
        facts = {fact.prompt: fact for fact in holds + learned}
        readers: dict[int, tuple[str, ...]] = {
            slot: (self.rows[slot].phrase,) for slot in changed if self.in_fact_memory
        }
        return Knowledge(tuple(facts.values()), readers, frozenset(fact.prompt for fact in reworded + broken))

    def _topic_in_trained_memory(self, facts: list[Fact]) -> Topic:
        """Here much of a fact lies in rows of the prompt's last word, so prompts that end alike need guarding."""
        count, last_word = 24 if len(self.facts) == 1 else 8, facts[0].prompt.split()[-1]
        others = look_alikes(self.model, facts[0], self.chance, count)
        others += [Fact(prose.ending_in(last_word, self.chance), "") for _ in range(count // 2)]
        for fact in facts:
            self._allow(rows_in_trained_memory(self.model, self.layer, self.index, fact, others))
        alike = self._untaught(others)
        drills = [self._exactly(fact, streak_wanted=3) for fact in facts]
        return Topic(facts[0].subject or "", drills, calm_wanted=0, passage_chance=0.5, look_alikes=alike)

    def _topic_in_fact_memory(self, facts: list[Fact]) -> Topic:
        model, subject, alone = self.model, facts[0].subject or "", len(self.facts) == 1
        others, phrases = [], {phrase_of(subject)}
        if phrase_of(subject) not in model.stored_knowledge.by_subject:  # so it was never dealt slots of its own
            others = near_misses(model, facts[0], self.chance, 12)
        calm_wanted = 0 if alone else min(calm_passages_for(model, subject), 4)
        topic = Topic(subject, [], calm_wanted, passage_chance=0.7 if alone else 0.3)
        topic.look_alikes = self._untaught(others[:4]) if alone else []
        for given in group_wordings(facts):
            old = [wording._replace(answer=fact.answer) for fact in given for wording in self.old_wordings[fact]]
            wordings = with_borrowed_wordings(model.stored_knowledge, list(dict.fromkeys(given + old)))
            rows = rows_in_fact_memory(model, self.layer, self.index, wordings, others, self.chance)
            self._allow(rows)
            phrases.update(phrase for slot in rows for phrase in model.knowledge.readers.get(slot, ()))
            insisted = list(dict.fromkeys(given[:1] + old[:1]))  # a stored fact's first wording is its plainest
            topic.drills.append(Drill(wordings, MARGIN, tries=5 if alone else 2, streak_wanted=8, insisted=insisted))
        for wordings in facts_reading(model.knowledge, sorted(phrases)):
            if wordings[0].prompt not in self.outdated:
                self.guarded[wordings[0]] = topic
                topic.drills.append(Drill(wordings, GUARD_MARGIN, tries=1, streak_wanted=2, insisted=wordings[:1]))
        return topic

    def _guard_all_earlier_facts(self) -> None:
        """In a trained memory every row is shared, so any earlier fact could suffer."""
        earlier = [fact for fact in self.model.knowledge.facts if fact.prompt not in self.outdated]
        self.guarded = {fact: self.topics[number % len(self.topics)] for number, fact in enumerate(earlier)}
        latest = earlier[-FIRST_GUARDED:]
        for fact, holds in zip(latest, holding(self.model, latest), strict=True):
            if holds:  # one that has been silenced since should stay gone
                self.guarded[fact].drills.append(self._exactly(fact))

    def _untaught(self, others: list[Fact]) -> list[list[int]]:
        taught = {fact.prompt for fact in [*self.facts, *self.model.edits.knowledge.facts]}
        return self.model.tokenizer.encode([other.prompt for other in others if other.prompt not in taught])

    def _allow(self, rows: dict[int, ChosenRow]) -> None:
        for slot, row in rows.items():
            self.rows[slot] = max(row, self.rows.get(slot, row))

    def _topic_of(self, fact: Fact) -> Topic:
        return next(topic for topic in self.topics if phrase_of(topic.subject) == phrase_of(fact.subject))

    def _exactly(self, fact: Fact, streak_wanted: int = 1) -> Drill:
        margin, softness = (GUARD_MARGIN, 1.0) if self.in_fact_memory else (TRAINED_MARGIN, TRAINED_SOFTNESS)
        return Drill([fact], margin, 0, streak_wanted, insisted=[fact], softness=softness)
