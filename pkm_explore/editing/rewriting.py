"""Write facts into a memory, by the method that suits it, while guarding what the model already knows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from random import Random
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from pkm_explore.analysis.facts.answers import goal_of, met
from pkm_explore.analysis.interventions import with_changes
from pkm_explore.analysis.slot_index.index import SlotIndex
from pkm_explore.editing.checks import (
    ROUNDS,
    ROUNDS_FOR_WISHES,
    EditCheck,
    Train,
    as_far_as_they_hold,
    same_first_choices,
    train_until_met,
)
from pkm_explore.editing.finetuning import ROWS_A_TOKEN, Finetuning
from pkm_explore.editing.near_misses import Rivals
from pkm_explore.editing.newcomers import with_newcomers
from pkm_explore.editing.practice import FactRecipe, Practice
from pkm_explore.editing.replay import background_for, batches_for, look_alike, margin_for
from pkm_explore.editing.wordings import Wordings
from pkm_explore.editing.writer import Writer, quiet_directions
from pkm_explore.models.edits import Edits
from pkm_explore.models.facts import Fact, phrase_of
from pkm_explore.models.language_model import LanguageModel

EDITING = FactRecipe(trust_radius=2.0, visits=8, tries=3)  # longer steps and fewer, since someone is waiting
SAMPLED_FORMS, LOOK_ALIKES = 4, 24

_directions: WeakKeyDictionary[torch.nn.Module, Tensor] = WeakKeyDictionary()


@dataclass(frozen=True)
class Target:
    """The memories that an edit may change."""

    model: LanguageModel
    layers: Sequence[int]
    indexes: Mapping[int, SlotIndex]
    progress: Callable[[float], Any] = field(default=lambda share: None)
    """Is told the share of the work that is done. It may raise an error to call the edit off."""
    recipe: FactRecipe = EDITING
    """For a fact memory."""

    @property
    def holds_facts(self) -> bool:
        return self.model.holds_facts(self.layers[0])


def rewrite(
    target: Target,
    new: Sequence[Wordings],
    given: Sequence[Fact],
    keep: Sequence[str] = (),
    start: LanguageModel | None = None,
) -> tuple[LanguageModel, list[EditCheck], list[EditCheck]]:
    """The changed model, the checks of the new facts that it fails, and those of locality that stand in its way.

    The wordings in `given` must hold, and the others should. If the edit is to `start` from other values than the
    model's, the subjects' other facts are learned anew.
    """
    model, chance, required = target.model, Random(given[0].prompt), set(given)
    efficacy = [
        EditCheck(fact, goal_of(model, fact, margin_for(wordings) / 2, wordings.avoid), fact in required)
        for wordings in new
        for fact in _to_check(model, wordings, chance)
    ]
    kept, locality = _guards(target, new, chance)
    locality += same_first_choices(model, keep, required=True)
    if target.holds_facts:
        siblings = [each for each in kept if phrase_of(each.subject) in {phrase_of(own.subject) for own in new}]
        drilled = ([*new, *siblings], []) if start else (new, siblings)
        train = _practising(replace(target, model=start or model), *drilled, chance)
    else:
        if len(new) == 1 and not new[0].is_varied:
            alike = {look_alike(model, given[0], chance): None for _ in range(LOOK_ALIKES)}
            locality += same_first_choices(model, [p for p in alike if p != given[0].prompt], required=False)
        train = _finetuning(target, new, kept, chance)
    edited, failed, contested = train_until_met(train, efficacy + locality)
    guarding = {check for check in locality if check.required}
    missed = [check for check in failed if check not in locality]
    has_lost = required <= {check.fact for check in missed}  # in which case what it fought with is the reason
    return edited, missed, [check for check in (contested if has_lost else failed) if check in guarding]


def _to_check(model: LanguageModel, wordings: Wordings, chance: Random) -> list[Fact]:
    """All that are listed. A sheet has thousands of forms, so of those a sample."""
    sampled = [Fact(*wordings.cell.any_wording(chance)) for _ in range(SAMPLED_FORMS)] if wordings.cell else []
    fitting = [fact for fact in sampled if sum(map(len, goal_of(model, fact).question)) < model.context]
    return list(dict.fromkeys(wordings.listed + fitting))


def _guards(target: Target, new: Sequence[Wordings], chance: Random) -> tuple[list[Wordings], list[EditCheck]]:
    """The earlier facts that the edit could disturb, and checks that each stays as it is."""
    model, knowledge = target.model, target.model.knowledge
    subjects = dict.fromkeys(phrase_of(wordings.subject) for wordings in new)
    changing = {fact.prompt for wordings in new for fact in wordings.listed}
    groups = [listed for subject in subjects for listed in knowledge.about(subject)]
    groups += [[fact] for fact in _neighbours(target, list(subjects)) if phrase_of(fact.subject) not in subjects]
    earlier = [Wordings.of(knowledge, listed) for listed in groups if changing.isdisjoint(f.prompt for f in listed)]
    asked = {
        each: _to_check(model, each, chance) if phrase_of(each.subject) in subjects else each.listed for each in earlier
    }
    checks = as_far_as_they_hold(model, [fact for facts in asked.values() for fact in facts])
    holding = {check.fact for check in checks}
    kept = [each for each in earlier if not holding.isdisjoint(asked[each])]

    # What an edit has silenced or forgotten must not come back, and should not take the new answer either.
    gone = [each for each in earlier if each not in kept and model.edits.rows]
    avoiding = [EditCheck(fact, goal_of(model, fact, 1.0, avoid=True)) for each in gone for fact in asked[each]]
    checks += [check for check, is_off in zip(avoiding, met(model, [c.goal for c in avoiding]), strict=True) if is_off]
    stored = (listed[0] for subject in subjects for listed in model.stored_knowledge.about(subject))
    forgotten = [fact.prompt for fact in stored if fact.prompt not in changing and not knowledge.find(fact.prompt)]
    checks += same_first_choices(model, forgotten, required=False)
    return kept, checks + same_first_choices(model, [each.listed[0].prompt for each in gone], required=False)


def _neighbours(target: Target, subjects: list[str]) -> list[Fact]:
    """Facts about other subjects that may read the rows which are to change."""
    knowledge = target.model.knowledge
    if not target.holds_facts:  # all rows are shared, and what was taught is less firmly held than the rest
        return target.model.edits.knowledge.firsts
    rivals = Rivals(knowledge.by_subject)
    names = {name for subject in subjects for name in rivals.of(subject, reach=1)}
    answered = [facts for subject in subjects for facts in knowledge.begun_by(subject)[:2]]  # their spelling
    return [facts[0] for facts in [*(knowledge.by_subject[name] for name in sorted(names)), *answered]]


def _finetuning(target: Target, new: Sequence[Wordings], kept: Sequence[Wordings], chance: Random) -> Train:
    model, indexes = target.model, target.indexes
    tuning = Finetuning(model, target.layers, indexes, background_for(model, new, bool(indexes), chance))
    subjects = {phrase_of(wordings.subject) for wordings in new}
    siblings = [each for each in kept if phrase_of(each.subject) in subjects]
    at_risk = [*siblings * (1 + 2 * len(kept) // max(len(siblings), 1)), *kept]  # two thirds are of the same subjects

    def train(number: int, insisted: list[EditCheck]) -> LanguageModel:
        troubled = {phrase_of(check.fact.subject) for check in insisted}
        own = [each for each in new if phrase_of(each.subject) in troubled] or new
        if number >= ROUNDS_FOR_WISHES:  # the other forms have had their chance
            own = [replace(each, cell=None, borrowed=()) for each in own]
        tokens = sum(len(goal_of(model, each.listed[0]).question.answer) + 2 for each in own)
        rows = ROWS_A_TOKEN * tokens * (number + 1)
        batches = batches_for(model, own, at_risk, insisted, chance)
        tuning.train(batches, rows, 3**number, lambda share: target.progress(_share_done(number, share)))
        return tuning.model

    return train


def _practising(target: Target, new: Sequence[Wordings], kept: Sequence[Wordings], chance: Random) -> Train:
    recipe = target.recipe
    layer, facts = target.layers[0], [fact for wordings in new if not wordings.avoid for fact in wordings.listed]
    model, dealt = with_newcomers(target.model, layer, target.indexes.get(layer), facts, chance)
    heads = model.memories[layer].config.heads
    freedom = dict.fromkeys(dealt, float(heads))  # a row that one head reads must do the work of one in each head
    for subject in {phrase_of(fact.subject) for wordings in new for fact in wordings.listed}:
        own = model.knowledge.slots_of.get(subject, [])
        freedom |= {slot: max(heads / len(own), 1) for slot in own if slot not in freedom}
    slots, freedoms = map(torch.tensor, zip(*sorted(freedom.items()), strict=True))
    writer = Writer(model, layer, slots, freedoms.float(), _quiet_directions(model, layer), recipe.trust_radius)
    practice = Practice(writer, new, kept, replace(recipe, seed=chance.randrange(10**9)), target.progress)

    def train(number: int, insisted: list[EditCheck]) -> LanguageModel:
        practice.train(number, insisted)
        writer.trust_radius *= 0.8  # in case the steps have been overshooting
        changed = writer.rows.changes.any(1)
        return with_changes(model, layer, writer.rows.slots[changed], writer.rows.changes[changed], "")

    return train


def _share_done(number: int, share: float) -> float:
    """The first round is most of the work."""
    return 0.7 * share if number == 0 else 0.7 + 0.3 * (number - 1 + share) / (ROUNDS - 1)


def _quiet_directions(model: LanguageModel, layer: int) -> Tensor:
    """Measured once for each memory, and without the edits, so that it does not depend on what was taught first."""
    memory = model.memories[layer]
    if memory not in _directions:
        _directions[memory] = quiet_directions(replace(model, edits=Edits()), layer, passages=10)
    return _directions[memory]
