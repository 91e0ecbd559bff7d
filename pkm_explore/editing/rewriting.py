"""Write facts into a memory, while guarding what the model already knows."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random

from pkm_explore.analysis.facts.answers import goal_of, leads, met
from pkm_explore.editing.checks import EditCheck, as_far_as_they_hold, same_first_choices, train_until_met
from pkm_explore.editing.fact_memory.newcomers import with_newcomers
from pkm_explore.editing.near_misses import most_alike
from pkm_explore.editing.practice import Practice, Target
from pkm_explore.editing.replay import look_alike
from pkm_explore.editing.wordings import Wordings
from pkm_explore.models.facts import Fact, phrase_of
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.sheets.unanswerable import NO_ANSWER

SAMPLED_FORMS, LOOK_ALIKES = 4, 24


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
    pressing = required.union(*(each.borrowed for each in new if each.cell))  # the plain forms get every round too
    efficacy = [
        EditCheck(fact, goal_of(model, fact, target.margin_for(wordings) / 2, wordings.avoid), fact in pressing)
        for wordings in new
        for fact in _to_check(model, wordings, chance)
    ]
    kept, locality = _guards(target, new, chance)
    locality += same_first_choices(model, keep, required=True)
    subjects, edited, dealt = {phrase_of(each.subject) for each in new}, start or model, list[int]()
    if start:
        new = [*new, *(each for each in kept if phrase_of(each.subject) in subjects)]
    if target.holds_facts:
        facts = [fact for wordings in new if not wordings.avoid for fact in wordings.listed]
        edited, dealt = with_newcomers(edited, target.layers[0], facts, chance, target.indexes.get(target.layers[0]))
    elif len(new) == 1 and not new[0].is_varied:
        alike = {look_alike(model, new[0], chance): None for _ in range(LOOK_ALIKES)}
        locality += same_first_choices(model, [p for p in alike if p != given[0].prompt], required=False)
    practice = Practice(target, kept, set(dealt), chance)

    def train(number: int, insisted: list[EditCheck]) -> LanguageModel:
        nonlocal edited
        troubled = {phrase_of(check.fact.subject) for check in insisted}
        own = [each for each in new if phrase_of(each.subject) in troubled] or new
        if number > 1:  # the other forms have had their chance
            own = [replace(each, cell=None, borrowed=()) for each in own]
        edited = practice.run(edited, own, insisted, number)
        return edited

    edited, failed = train_until_met(train, efficacy + locality)
    missed, guarding = [check for check in failed if check in efficacy], [check for check in locality if check.required]
    broken = [check for check in failed if check in guarding]
    if required <= {check.fact for check in missed} and not broken:  # perhaps since earlier facts pulled against it
        before, after = (leads(each, [check.goal for check in guarding]) for each in (model, edited))
        broken = [check for check, pressed in zip(guarding, after < before.clamp(max=1) * 0.9, strict=True) if pressed]
    return edited, missed, broken


def _to_check(model: LanguageModel, wordings: Wordings, chance: Random) -> list[Fact]:
    """All that are listed. A sheet has thousands of forms, so of those the plain ones and a sample."""
    if not wordings.cell:
        return wordings.listed
    sampled = [*wordings.borrowed, *(Fact(*wordings.cell.any_wording(chance)) for _ in range(SAMPLED_FORMS))]
    fitting = [fact for fact in sampled if sum(map(len, goal_of(model, fact).question)) < model.context]
    return list(dict.fromkeys(wordings.listed + fitting))


def _guards(target: Target, new: Sequence[Wordings], chance: Random) -> tuple[list[Wordings], list[EditCheck]]:
    """The earlier facts that the edit could disturb, and checks that each stays as it is."""
    model, knowledge = target.model, target.model.knowledge
    subjects = dict.fromkeys(phrase_of(wordings.subject) for wordings in new)
    changing = {fact.prompt for wordings in new for fact in wordings.listed}
    groups = [listed for subject in subjects for listed in knowledge.about(subject)]
    groups += [[fact] for fact in _neighbours(target, list(subjects)) if phrase_of(fact.subject) not in subjects]
    forgotten = _forgotten(model)
    earlier = [Wordings.of(knowledge, listed) for listed in groups] + forgotten
    earlier = [each for each in earlier if changing.isdisjoint(fact.prompt for fact in each.listed)]
    asked = {
        each: _to_check(model, each, chance) if phrase_of(each.subject) in subjects else each.listed for each in earlier
    }
    checks = as_far_as_they_hold(model, [fact for facts in asked.values() for fact in facts])
    holding = {check.fact for check in checks}
    kept = [each for each in earlier if not holding.isdisjoint(asked[each])]

    # What an edit has silenced or forgotten must not come back, and should not take the new answer either.
    gone = [each for each in earlier if each not in kept and each not in forgotten and model.edits.rows]
    avoiding = [EditCheck(fact, goal_of(model, fact, 1.0, avoid=True)) for each in gone for fact in asked[each]]
    checks += [check for check, is_off in zip(avoiding, met(model, [c.goal for c in avoiding]), strict=True) if is_off]
    stored = (listed[0] for subject in subjects for listed in model.stored_knowledge.about(subject))
    unlisted = [fact.prompt for fact in stored if fact.prompt not in changing and not knowledge.find(fact.prompt)]
    checks += same_first_choices(model, unlisted, required=False)
    return kept, checks + same_first_choices(model, [each.listed[0].prompt for each in gone], required=False)


def _forgotten(model: LanguageModel) -> list[Wordings]:
    """Facts from training, each with the answer that it has had since it was forgotten."""
    stored = model.stored_knowledge
    if not stored.trained_on:
        return []
    retired = [stored.by_prompt[prompt] for prompt in sorted(model.edits.knowledge.retired)]
    emptied = [Fact(*cell.first_wording()) for sheet in stored.sheets for cell in sheet.emptied_cells]
    gone = [fact for fact in retired + emptied if not model.knowledge.find(fact.prompt)]
    return [Wordings.of(stored, [fact._replace(answer=NO_ANSWER)]) for fact in gone]


def _neighbours(target: Target, subjects: list[str]) -> list[Fact]:
    """Facts about other subjects that may read the rows which are to change."""
    knowledge = target.model.knowledge
    if not target.holds_facts:  # all rows are shared, and an edit leaves its subject's facts less firmly held
        edits, stored = target.model.edits.knowledge, target.model.stored_knowledge.by_prompt
        edited = {fact.subject for fact in (*edits.facts, *map(stored.get, edits.retired)) if fact}
        firsts = [listed[0] for subject in sorted(map(phrase_of, edited)) for listed in knowledge.about(subject)]
        spelled = [facts[:2] for subject in subjects for facts in knowledge.spelled_with(subject)]
        return firsts + [fact for facts in spelled for fact in facts]
    names = {name for subject in subjects for name in most_alike(subject, knowledge.by_subject, 4)}
    answered = [facts for subject in subjects for facts in knowledge.begun_by(subject)[:2]]  # their spelling
    return [facts[0] for facts in [*(knowledge.by_subject[name] for name in sorted(names)), *answered]]
