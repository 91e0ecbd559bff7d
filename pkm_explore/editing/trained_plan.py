"""The plan for an edit of a trained memory, where every row is shared with other text."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pkm_explore.analysis.facts.answers import as_question
from pkm_explore.analysis.slot_index.index import SlotIndex
from pkm_explore.analysis.slot_usage import weight_by_slot
from pkm_explore.editing import prose
from pkm_explore.editing.phrases import last_calls, through_subject
from pkm_explore.editing.plan import Plan, those_that_hold
from pkm_explore.editing.practice import Drill, Topic
from pkm_explore.editing.wordings import look_alikes
from pkm_explore.models.facts import Fact, Knowledge
from pkm_explore.models.fast_copy import fast_copy
from pkm_explore.models.language_model import LanguageModel

MARGIN, SOFTNESS = 0.8, 0.3  # a wide lead would only spill further
ROWS_PER_TOKEN = 16
SHARED_TOKEN = 0.2  # the freedom of rows at a token that other subjects' prompts have too
FIRST_GUARDED = 20  # earlier facts that are rehearsed from the start. The rest join if they break.


class TrainedPlan(Plan):
    def __init__(self, model: LanguageModel, layer: int, index: SlotIndex | None, facts: Sequence[Fact]) -> None:
        super().__init__(model, facts)
        self.layer, self.index = layer, index
        self.topics = [self._topic(own) for own in Knowledge(tuple(facts)).by_subject.values()]
        most = max(self.freedom.values())
        self.freedom = {slot: freedom / most for slot, freedom in self.freedom.items()}

        outdated = {fact.prompt for fact in facts}
        earlier = [fact for fact in model.knowledge.facts if fact.prompt not in outdated]  # any of them could suffer
        self.guarded = {fact: self.topics[number % len(self.topics)] for number, fact in enumerate(earlier)}
        for fact in those_that_hold(model, earlier[-FIRST_GUARDED:]):  # one that has been silenced should stay gone
            self.guarded[fact].drills.append(self.exactly(fact))

    def exactly(self, fact: Fact, streak_wanted: int = 1) -> Drill:
        return Drill([fact], MARGIN, 0, streak_wanted, insisted=[fact], softness=SOFTNESS)

    def _topic(self, facts: list[Fact]) -> Topic:
        """Much of a fact lies in rows of the prompt's last word, so prompts that end alike need guarding."""
        count, last_word = 24 if len(self.facts) == 1 else 8, facts[0].prompt.split()[-1]
        others = [other.prompt for other in look_alikes(self.model, facts[0], self.chance, count)]
        others += [prose.ending_in(last_word, self.chance) for _ in range(count // 2)]
        elsewhere = 0.01 + 3 * self._last_weights(self.model.tokenizer.encode(others)).mean(0)
        if self.index is not None:
            elsewhere += 100 * self.index.slot_weights / self.index.tokens
        for fact in facts:
            self._choose_rows(fact, elsewhere)
        taught = {fact.prompt for fact in [*self.facts, *self.model.edits.knowledge.facts]}
        alike = self.model.tokenizer.encode([prompt for prompt in others if prompt not in taught])
        drills = [self.exactly(fact, streak_wanted=3) for fact in facts]
        return Topic(facts[0].subject or "", drills, calm_wanted=0, passage_chance=0.5, look_alikes=alike)

    def _choose_rows(self, fact: Fact, elsewhere: Tensor) -> None:
        """The rows most peculiar to the subject's last token, and to each token that predicts a token of the answer."""
        prompt, answer = as_question(self.model, fact.prompt, fact.answer)
        texts = [through_subject(self.model, fact), *(prompt + answer[:length] for length in range(len(answer)))]
        for number, weights in enumerate(self._last_weights(texts)):
            merits, slots = (weights / elsewhere).topk(min(ROWS_PER_TOKEN, len(weights)))
            freedoms = merits / merits[0] * (SHARED_TOKEN if number else 1)
            for slot, freedom in zip(slots[merits > 0].tolist(), freedoms.tolist(), strict=False):
                self.freedom[slot] = max(self.freedom.get(slot, 0), freedom)

    def _last_weights(self, texts: list[list[int]]) -> Tensor:
        """How much each text's last token reads each slot: (text, slot)."""
        call = last_calls(fast_copy(self.model).model, self.layer, texts)
        reads = zip(call.slots.cpu(), call.weights.cpu(), strict=True)
        return torch.stack(
            [weight_by_slot(slots, weights, call.layer.config.slots).float() for slots, weights in reads]
        )
