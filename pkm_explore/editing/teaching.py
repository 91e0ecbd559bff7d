"""`teach`, `learn` and `forget`: check what the user asks for, write it, and record only what happened."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from random import Random

import torch

from pkm_explore.analysis.facts.answers import Goal, Question, checked_question, holding
from pkm_explore.analysis.interventions import scale_slots
from pkm_explore.editing.checks import EditCheck, as_far_as_they_hold, train_until_met
from pkm_explore.editing.fact_memory.phrases import beginnings_of
from pkm_explore.editing.fact_tables import FactTable, subject_in
from pkm_explore.editing.finetuning import Finetuning
from pkm_explore.editing.practice import FEWEST_GOALS, FactRecipe, Target
from pkm_explore.editing.replay import REPLAYED, anything, background_for
from pkm_explore.editing.rewriting import rewrite
from pkm_explore.editing.rows import SEVERAL_FACTS, squared_weights, trained_rows
from pkm_explore.editing.subjects import with_subjects_for
from pkm_explore.editing.wordings import Wordings
from pkm_explore.errors import UserError
from pkm_explore.models.edits import Edits
from pkm_explore.models.facts import Fact, Knowledge, phrase_of
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.sheets.unanswerable import NO_ANSWER
from pkm_explore.wording import counted

logger = logging.getLogger(__name__)

MOST_KEPT, MOST_FACTS, MOST_CHARACTERS = 12, 2000, 50_000
MOST_LISTED = 20
PROSE_PASSES = 30
FORGETTING = FactRecipe(visits=20, streak=32)  # longer than teaching, since one wording that is left gives a fact away


class ConflictError(UserError):
    """An edit was refused because it would have changed an earlier answer."""

    def __init__(self, message: str, facts: Sequence[Fact]) -> None:
        super().__init__(message, settings=["replace"] if facts else [])
        self.facts = list(facts)
        """Those of the same subject, which `replace` could name."""


@torch.inference_mode(False)  # which also turns gradients on
def teach(target: Target, fact: Fact, keep: Sequence[str], replaced: Sequence[Fact | str]) -> LanguageModel:
    """Make the answer the likeliest continuation of the prompt, or raise an error and change nothing."""
    model, old = target.model, [_stored(target.model, each) for each in replaced]
    if (
        old
        and not fact.subject
        and isinstance(fact.prompt, str)
        and phrase_of(old[0].subject) in phrase_of(fact.prompt)
    ):
        fact = fact._replace(subject=old[0].subject)
    fact = _checked(model, fact, keep)
    if strangers := [each for each in old if phrase_of(each.subject) != phrase_of(fact.subject)]:
        raise UserError(f"{_named(strangers[0])} is not about {fact.subject}, so this fact cannot replace it")
    edited, failed = _write(target, [([fact], old)], Knowledge(), keep, _named(fact))
    if failed:
        # Most often the prompt rewords a stored fact, whose answer it goes on drawing.
        firsts = [listed[0] for listed in model.knowledge.about(fact.subject) if listed[0].answer != fact.answer]
        drawn = holding(model, [each._replace(prompt=fact.prompt) for each in firsts])
        rivals = [each for each, holds in zip(firsts, drawn, strict=True) if holds]
        if rivals and not old and model.knowledge.find(fact.prompt) is None:
            raise _conflict(model, f"taught {_named(fact)}", rivals, [fact])
        raise UserError(f"The model could not be taught {_named(fact)}, so nothing was changed")
    return _described(model, edited, f"Taught {_named(fact)}")


@torch.inference_mode(False)
def learn(target: Target, table: FactTable) -> LanguageModel:
    """Write many facts as one edit. Those that do not hold at the end are named in a warning, and not recorded."""
    if len(table.facts) > MOST_FACTS:
        raise UserError(
            f"A model learns at most {MOST_FACTS:,} rows at once, not {len(table.facts):,}. "
            "For more, give them a memory of their own with pkm-explore learn"
        )
    model, given, changes = target.model, table.for_model(target.model), []
    for subject in given.by_subject:
        stored = model.knowledge.by_subject.get(subject, [])
        for listed in given.about(subject):  # a stored prompt may be one of the new sheet's forms
            changes.append((listed, [fact for fact in stored if given.find(fact.prompt) in listed]))
    edited, failed = _write(target, changes, Knowledge(sheets=given.sheets), (), "these facts")
    if len(failed) == len(given.facts):
        raise UserError("The model could learn none of these facts, so nothing was changed")
    if failed:
        logger.warning(f"{counted(len(failed), 'fact')} could not be learned:\n{as_lines(failed)}")
    return _described(model, edited, f"Learned {counted(len(given.facts) - len(failed), 'fact')}")


@torch.inference_mode(False)
def learn_prose(target: Target, text: str) -> LanguageModel:
    """Finetune on a text's sentences. It states no facts that we could check, so none is recorded."""
    model, chance = target.model, Random(0)
    if target.holds_facts:
        raise UserError("A fact memory can learn only a table of facts. Prose needs a trained memory")
    if len(text) > MOST_CHARACTERS:
        raise UserError(f"A model learns at most {MOST_CHARACTERS:,} characters at once, not {len(text):,}")
    size, parts = model.context - 2, re.split(r"(?<=[.!?])\s+|\n\s*\n", text)
    encoded = model.tokenizer.encode([" ".join(part.split()) for part in parts])
    sentences = [ids[start : start + size] for ids in encoded for start in range(0, len(ids) - 1, size)]
    if not sentences:
        raise UserError("The text has no sentence to learn")
    texts = [Question(ids[:1], ids[1:]) for ids in sentences]
    new, other = (squared_weights(model, target.layers, each) for each in (texts, background_for(model, [], chance)))
    freedom = trained_rows(new, other, target.indexes, sum(map(len, sentences)), SEVERAL_FACTS)
    tuning = Finetuning(model, model, freedom, target.recipe.trust_radius)

    def train(number: int, insisted: list[EditCheck]) -> LanguageModel:
        drawn = [text for _ in range(1 if number else PROSE_PASSES) for text in chance.sample(texts, len(texts))]
        for start in range(0, len(drawn), FEWEST_GOALS):
            goals = [Goal(text, margin=1) for text in drawn[start : start + FEWEST_GOALS]]
            tuning.step(goals + [each.goal for each in insisted], [anything(model, chance) for _ in range(REPLAYED)])
            target.progress(start / len(drawn))
        return tuning.model

    edited, broken = train_until_met(train, as_far_as_they_hold(model, model.edits.knowledge.facts))
    if broken:
        raise _conflict(model, "taught this text", [check.fact for check in broken], [])
    return _described(model, edited, f"Learned a text of {counted(len(text.split()), 'word')}")


@torch.inference_mode(False)
def forget(target: Target, prompt: Fact | str) -> LanguageModel:
    """Remove a fact in all its wordings, from the model's answers and from its record."""
    model, fact = target.model, _stored(target.model, prompt)
    knowledge, start = model.knowledge, None
    listed = knowledge.wordings_of(fact)
    if isinstance(prompt, str) and prompt not in knowledge.by_prompt and not target.holds_facts:
        listed = [*listed, fact._replace(prompt=prompt, subject=prompt)]
    if knowledge.trained_on:
        target = replace(target, recipe=FORGETTING)
        wordings = Wordings.of(knowledge, [each._replace(answer=NO_ANSWER) for each in listed])
    else:
        wordings = Wordings.of(knowledge, listed, avoid=True)
    if target.holds_facts:  # the subject's facts share its rows, so those are emptied and the others written anew
        start = scale_slots(model, target.layers[0], _own_slots(model, fact), 0)
    edited, failed, broken = rewrite(target, [wordings], wordings.listed, (), start)
    if broken:
        raise _conflict(model, "made to forget this", [check.fact for check in broken], [])
    if any(check.required for check in failed):
        raise UserError(f"The model could not be made to forget {_named(fact)}, so nothing was changed")
    stored = replace(model, edits=Edits())
    erased = any(each.prompt in model.stored_knowledge.by_prompt for each in listed) or any(holding(stored, listed))
    retired = frozenset(each.prompt for each in listed)
    return _described(model, _recording(model, edited, Knowledge(retired=retired, erased=erased)), "Forgot a fact")


def as_lines(facts: Sequence[Fact], most: int = MOST_LISTED) -> str:
    lines = [f"  {fact.prompt!r} → {fact.answer.strip()!r}" for fact in facts[:most]]
    if len(facts) > most:
        lines.append(f"  and {len(facts) - most:,} more")
    return "\n".join(lines)


def _write(
    target: Target, changes: list[tuple[list[Fact], list[Fact]]], forms: Knowledge, keep: Sequence[str], what: str
) -> tuple[LanguageModel, list[Fact]]:
    """Each change is a new fact's wordings, and the stored facts that it replaces. Also returns those that failed."""
    model, knowledge, new, outdated = target.model, target.model.knowledge, [], set[Fact]()
    with_forms = knowledge.followed_by(forms)
    for given, replaced in changes:
        found = [*filter(None, (knowledge.find(fact.prompt) for fact in given)), *replaced]
        old = [wording for fact in found for wording in knowledge.wordings_of(fact)]
        outdated |= {fact for fact in old if fact.answer != given[0].answer}
        reworded = [fact._replace(answer=given[0].answer) for fact in old]
        new.append(Wordings.of(with_forms, list({fact.prompt: fact for fact in reworded + given}.values())))
    asked = [fact for given, _ in changes for fact in given]
    if not outdated and all(holding(model, asked)):
        edited, missed = model, set[Fact]()
    else:
        edited, failed, broken = rewrite(target, new, asked + [wordings.listed[0] for wordings in new], keep)
        if broken:
            raise _conflict(model, f"taught {what}", [check.fact for check in broken], asked)
        missed = {check.fact for check in failed}

    facts, first_prompts, retired = list[Fact](), dict[str, str](), set[str]()
    for wordings in new:
        if held := [fact for fact in wordings.listed if fact not in missed]:
            # A sheet's form may call the subject by another name, and is found through the sheet.
            held = [fact for fact in held if phrase_of(fact.subject) == phrase_of(held[0].subject)]
            first_prompts |= {fact.prompt: held[0].prompt for fact in held}
            facts += held
        retired |= {fact.prompt for fact in wordings.listed}
    failures = [fact for fact in asked if fact in missed]
    if edited is model and all(knowledge.find(fact.prompt) for fact in asked):
        return model, failures
    record = Knowledge(tuple(facts), retired=frozenset(retired), first_prompts=first_prompts, sheets=forms.sheets)
    return _recording(model, edited, record), failures


def _recording(before: LanguageModel, edited: LanguageModel, record: Knowledge) -> LanguageModel:
    """With the record added, and with no word left in the edits of the facts that it retires."""
    own = edited.edits.knowledge.followed_by(record)
    whole = edited.stored_knowledge.followed_by(own)
    own = replace(own.within(whole), retired=own.retired.intersection(edited.stored_knowledge.by_prompt))

    def reworded(line: str) -> str:
        taught = re.fullmatch("Taught “(.+)” → “.+”", line, re.DOTALL)
        fact = before.knowledge.find(taught[1]) if taught else None
        return "Taught a fact that has since gone" if fact and whole.by_prompt.get(fact.prompt) != fact else line

    return replace(
        edited, edits=replace(edited.edits, knowledge=own, history=tuple(map(reworded, edited.edits.history)))
    )


def _described(before: LanguageModel, edited: LanguageModel, description: str) -> LanguageModel:
    """All the steps that led to `edited` count as one edit."""
    steps, history = len(before.edits.history), edited.edits.history
    if len(history) == steps:
        return edited
    return replace(edited, edits=replace(edited.edits, history=(*history[:steps], description)))


def _own_slots(model: LanguageModel, fact: Fact) -> list[int]:
    """Those of the subject, and those of the beginnings of the answer that no other fact needs."""
    knowledge = model.knowledge
    own, phrases = set(knowledge.wordings_of(fact)), [phrase_of(fact.subject)]
    for phrase in beginnings_of(model, fact):
        if phrase not in knowledge.by_subject and all(own.issuperset(facts) for facts in knowledge.begun_by(phrase)):
            phrases.append(phrase)
    return [slot for phrase in phrases for slot in knowledge.slots_of.get(phrase, [])]


def _stored(model: LanguageModel, fact: Fact | str) -> Fact:
    prompt = fact[0] if isinstance(fact, tuple) and fact else fact
    if not isinstance(prompt, str):
        raise UserError(f"Name a stored fact by its prompt, or give one of model.facts, not {fact!r:.80}")
    if (found := model.knowledge.find(prompt) or model.knowledge.find(prompt.strip())) is None:
        raise UserError(f"The model has no stored fact with the prompt “{prompt}”")
    return found


def _conflict(model: LanguageModel, what: str, broken: list[Fact], new: Sequence[Fact]) -> ConflictError:
    subjects, knowledge = {phrase_of(fact.subject) for fact in new}, model.knowledge
    found = (knowledge.find(fact.prompt) for fact in broken)
    facts = list(dict.fromkeys(knowledge.wordings_of(fact)[0] for fact in found if fact is not None))
    named = " and ".join(map(_named, (facts or broken)[:3]))
    message = f"The model could not be {what} without changing {named}, so nothing was changed"
    return ConflictError(message, [fact for fact in facts if phrase_of(fact.subject) in subjects])


def _named(fact: Fact) -> str:
    return f"“{fact.prompt}” → “{fact.answer.strip()}”"


def _checked(model: LanguageModel, fact: Fact, keep: Sequence[str]) -> Fact:
    if isinstance(keep, str):
        raise UserError("keep must be a list of prompts, not one string")
    prompt, answer, subject = fact
    lengths = [len(ids) for ids in model.tokenizer.encode([prompt, answer, subject or "", *keep])]
    if not prompt.strip() or not answer or not all(text.strip() for text in keep):
        raise UserError("A prompt, the answer and each prompt to keep must have some text")
    if prompt in keep:
        raise UserError("The prompt that is taught cannot also keep its answer")
    if len(keep) > MOST_KEPT:
        raise UserError(f"At most {MOST_KEPT} prompts can keep their answers, not {len(keep)}")
    if max(lengths[3:], default=0) >= model.context:
        raise UserError(f"A prompt to keep must be shorter than the model's context of {model.context} tokens")
    checked_question(model, prompt, answer)
    return with_subjects_for(model, [Fact(prompt, answer, subject_in(prompt, subject))])[0]
