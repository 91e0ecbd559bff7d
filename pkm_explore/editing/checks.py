"""What must be true after an edit, and the one loop that trains until it is.

There are three kinds of check. Efficacy: the new facts hold as they were given. Paraphrase: they hold in other
wordings. Locality: everything else is as it was.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from pkm_explore.analysis.facts.answers import Goal, Question, answer_logits, goal_of, met
from pkm_explore.models.facts import Fact
from pkm_explore.models.language_model import LanguageModel

ROUNDS = 6
LOCALITY_MARGIN = 1.0


@dataclass(frozen=True, eq=False)
class EditCheck:
    fact: Fact
    goal: Goal
    required: bool = True
    """Otherwise it is a wish: worth a second round, but not worth refusing the edit for."""


Train = Callable[[int, list[EditCheck]], LanguageModel]
"""Is given the round's number and the checks that have failed so far, and returns the model as it now is."""


def train_until_met(train: Train, checks: Sequence[EditCheck]) -> tuple[LanguageModel, list[EditCheck]]:
    """The model after the last round, and the checks that it fails."""
    insisted: list[EditCheck] = []
    for number in range(ROUNDS):
        model = train(number, insisted)
        verdicts = met(model, [check.goal for check in checks])
        failed = [check for check, passes in zip(checks, verdicts, strict=True) if not passes]
        pursued = [check for check in failed if check.required or number == 0]
        if not pursued:
            break
        insisted = list(dict.fromkeys([check for check in insisted if check.required] + pursued))
    return model, failed


def as_far_as_they_hold(model: LanguageModel, facts: Sequence[Fact]) -> list[EditCheck]:
    """Checks that these facts hold no less than now. An answer that repeats or runs on already may go on doing so."""
    checks, left = [], list(facts)
    for ends, may_repeat in ((True, False), (True, True), (False, False)):
        goals = [goal_of(model, fact, LOCALITY_MARGIN)._replace(ends=ends, may_repeat=may_repeat) for fact in left]
        verdicts = met(model, goals)
        checks += [EditCheck(fact, goal) for fact, goal, holds in zip(left, goals, verdicts, strict=True) if holds]
        left = [fact for fact, holds in zip(left, verdicts, strict=True) if not holds]
    return checks


@torch.no_grad()
def same_first_choices(model: LanguageModel, prompts: Sequence[str], required: bool) -> list[EditCheck]:
    """Checks that each prompt's likeliest next token keeps about half of its lead."""
    encoded = zip(prompts, model.tokenizer.encode(list(prompts)), strict=True)
    if not (fitting := {prompt: ids for prompt, ids in encoded if 0 < len(ids) < model.context}):
        return []
    scores, tokens = answer_logits(model, [Question(ids, [0]) for ids in fitting.values()]).logits.topk(2)
    margins = ((scores[:, 0] - scores[:, 1]) / 2).clamp(0.1, LOCALITY_MARGIN).tolist()
    return [
        EditCheck(
            Fact(prompt, model.tokenizer.vocabulary[token]), Goal(Question(ids, [token]), margin=margin), required
        )
        for (prompt, ids), token, margin in zip(fitting.items(), tokens[:, 0].tolist(), margins, strict=True)
    ]
