"""`teach` and `learn`: check what the user asks for, write it, and record only what happened."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch

from pkm_explore.analysis.facts.answers import checked_question, holding
from pkm_explore.analysis.slot_index.index import SlotIndex
from pkm_explore.editing.fact_tables import FactTable, subject_in
from pkm_explore.editing.rewriting import recording, rewrite
from pkm_explore.editing.subjects import with_subjects
from pkm_explore.errors import UserError
from pkm_explore.models.facts import Fact, Knowledge, phrase_of
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.wording import counted

logger = logging.getLogger(__name__)

MOST_KEPT, MOST_FACTS = 12, 2000
MOST_LISTED = 20


@torch.inference_mode(False)  # writing needs gradients
def teach(model: LanguageModel, layer: int, index: SlotIndex | None, fact: Fact, keep: Sequence[str]) -> LanguageModel:
    """Make the answer the likeliest continuation of the prompt, or raise an error and change nothing."""
    fact = _checked(model, fact, keep)
    if holding(model, [fact])[0]:
        is_recorded = any(
            known.prompt == fact.prompt for known in model.knowledge.by_answer.get(phrase_of(fact.answer), [])
        )
        return model if is_recorded else recording(model, Knowledge((fact,)))
    named = f"“{fact.prompt}” → “{fact.answer.strip()}”"
    result = rewrite(model, layer, index, [fact], keep, lambda learned: f"Taught {named}")
    if result.failed:
        raise UserError(f"The model could not be taught {named}, so nothing was changed")
    if result.broken:
        raise UserError(
            f"The model could not be taught {named} without changing its answer to “{result.broken[0]}”, "
            "so nothing was changed"
        )
    return result.model


@torch.inference_mode(False)
def learn(
    model: LanguageModel, layer: int, index: SlotIndex | None, table: FactTable, progress: Callable[[float], Any]
) -> LanguageModel:
    """Write many facts as one edit. Those that do not hold at the end are named in a warning, and not recorded."""
    if len(table.facts) > MOST_FACTS:
        raise UserError(
            f"A model learns at most {MOST_FACTS:,} rows at once, not {len(table.facts):,}. "
            "For more, give them a memory of their own with pkm-explore learn"
        )
    facts = table.for_model(model)
    if all(holding(model, facts)):
        return recording(model, Knowledge(tuple(facts)))
    result = rewrite(
        model, layer, index, facts, (), lambda learned: f"Learned {counted(len(learned), 'fact')}", progress
    )
    if len(result.failed) == len(facts):
        raise UserError("The model could learn none of these facts, so nothing was changed")
    if result.failed:
        logger.warning(f"{counted(len(result.failed), 'fact')} could not be learned:\n{listed(result.failed)}")
    if result.broken:
        logger.warning(f"{counted(len(result.broken), 'earlier fact')} got lost, such as “{result.broken[0]}”")
    return result.model


def listed(facts: Sequence[Fact], most: int = MOST_LISTED) -> str:
    lines = [f"  {fact.prompt!r} → {fact.answer.strip()!r}" for fact in facts[:most]]
    if len(facts) > most:
        lines.append(f"  and {len(facts) - most:,} more")
    return "\n".join(lines)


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
    return with_subjects([Fact(prompt, answer, subject_in(prompt, subject))], model.knowledge.by_subject)[0]
