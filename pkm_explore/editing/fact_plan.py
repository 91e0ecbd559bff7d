"""The plan for an edit of a fact memory, where each subject has slots of its own."""

from collections.abc import Sequence

from pkm_explore.analysis.slot_index.index import SlotIndex
from pkm_explore.editing.newcomers import with_newcomers
from pkm_explore.editing.plan import Plan, those_that_hold
from pkm_explore.editing.practice import Drill, Topic, calm_passages_for, group_wordings
from pkm_explore.editing.relatives import facts_reading, replaced_wordings, rivals_of, with_borrowed_wordings
from pkm_explore.models.facts import Fact, Knowledge
from pkm_explore.models.language_model import LanguageModel

MARGIN, GUARD_MARGIN = 3.0, 2.0  # a wide lead carries over to other wordings
GUARDED_RIVALS = 2


class FactPlan(Plan):
    def __init__(self, model: LanguageModel, layer: int, index: SlotIndex | None, facts: Sequence[Fact]) -> None:
        super().__init__(model, facts)
        self.old_wordings = {fact: replaced_wordings(model, fact) for fact in facts}
        outdated = {old.prompt for fact in facts for old in [fact, *self.old_wordings[fact]]}
        self.model, dealt = with_newcomers(model, layer, index, facts, self.chance)
        heads = model.memories[layer].config.heads
        self.freedom = dict.fromkeys(dealt, heads)  # such a row must do the work of one in each head
        if len(facts) == 1:
            self.visits = 8  # someone is waiting, and later visits add little

        for subject, own in Knowledge(tuple(facts)).by_subject.items():
            self.topics.append(topic := self._topic(own))
            slots = self.model.knowledge.slots_of[subject]
            self.freedom = dict.fromkeys(slots, max(heads / len(slots), 1)) | self.freedom
            readers = {phrase for slot in slots for phrase in self.model.knowledge.readers[slot]}
            for wordings in facts_reading(model.knowledge, sorted(readers)):
                # Silenced ones too: left out, they would all come to give the new answer.
                if (first := wordings[0]).prompt not in outdated:
                    self.guarded[first] = topic
                    topic.drills.append(Drill(wordings, GUARD_MARGIN, tries=1, streak_wanted=2, insisted=[first]))
            if dealt:
                rivals = rivals_of(model.knowledge.by_subject, subject)[:GUARDED_RIVALS]
                self.guarded |= {rival: topic for rival in rivals if rival.prompt not in outdated}

    def knowledge(self, edited: LanguageModel, learned: list[Fact], broken: list[Fact]) -> Knowledge:
        """A changed fact's other wordings now have the new answer, as far as they hold."""
        reworded = [old._replace(answer=fact.answer) for fact in learned for old in self.old_wordings[fact]]
        retired = Knowledge(retired=frozenset(fact.prompt for fact in reworded))
        return retired.followed_by(super().knowledge(edited, those_that_hold(edited, reworded) + learned, broken))

    def exactly(self, fact: Fact) -> Drill:
        return Drill([fact], GUARD_MARGIN, tries=0, streak_wanted=1, insisted=[fact])

    def _topic(self, facts: list[Fact]) -> Topic:
        subject, alone = facts[0].subject or "", len(self.facts) == 1
        calm_wanted = 0 if alone else min(calm_passages_for(self.model, subject), 4)
        topic = Topic(subject, [], calm_wanted, passage_chance=0.7 if alone else 0.3)
        for given in group_wordings(facts):
            old = [wording._replace(answer=fact.answer) for fact in given for wording in self.old_wordings[fact]]
            wordings = with_borrowed_wordings(self.model.stored_knowledge, list(dict.fromkeys(given + old)))
            insisted = list(dict.fromkeys(given[:1] + old[:1]))  # a stored fact's first wording is its plainest
            tries = 5 if alone else 2
            topic.drills.append(Drill(wordings, MARGIN, tries, streak_wanted=6, insisted=insisted, ends=True))
        return topic
