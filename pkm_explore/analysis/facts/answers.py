"""Whether a model gives an answer: a fact holds only if each token of it is the first choice, and it then ends."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pkm_explore.analysis.windows import last_window
from pkm_explore.errors import UserError
from pkm_explore.models.facts import Fact
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.tokenizer import Tokenizer

MOST_ANSWER_TOKENS = 32  # a small vocabulary spells an e-mail address in some twenty
ENDING = -1  # as a target, it stands for any token that ends the answer
BATCH = 32  # their logits take some 20 MB


class Question(NamedTuple):
    """A fact as token ids."""

    prompt: list[int]
    answer: list[int]


def as_question(model: LanguageModel, prompt: str, answer: str) -> Question:
    """The answer's tokens are those that it has after the prompt. Alone, some tokenizers would put a space first."""
    tokenizer = model.tokenizer
    prompt_ids = tokenizer.encode([prompt])[0]
    for lead in (prompt, "\n", ""):  # the others serve when the answer would merge with the prompt's last token
        before, together = tokenizer.encode([lead, lead + answer])
        if together[: len(before)] == before:
            break
    return Question(prompt_ids, together[len(before) :])


def checked_question(model: LanguageModel, prompt: str, answer: str) -> Question:
    """Refuses what the model could never say."""
    question = as_question(model, prompt, answer)
    if not question.prompt or not answer:
        raise UserError("A prompt and its answer must have some text")
    if len(question.answer) > MOST_ANSWER_TOKENS:
        raise UserError(f"The answer has {len(question.answer)} tokens, and may have at most {MOST_ANSWER_TOKENS}")
    if len(question.prompt) + len(question.answer) >= model.context:
        raise UserError(f"A prompt with its answer must be shorter than the model's context of {model.context} tokens")
    spelled = model.tokenizer.decode(question.answer)
    if not question.answer or "".join(spelled.casefold().split()) != "".join(answer.casefold().split()):
        raise UserError(f"This model's tokenizer cannot spell the answer {answer!r}")
    return question


class AnswerLogits(NamedTuple):
    """One row for each token of each answer."""

    logits: Tensor  # (row, vocabulary)
    targets: Tensor  # (row,)
    questions: Tensor  # (row,), the question that the row belongs to
    length: int  # of the batch's rows of tokens
    hidden: Tensor  # (row, ...), what the logits are made from

    def least(self, figures: Tensor) -> Tensor:
        """(row,) -> (question,), the lowest among each answer's tokens."""
        start = figures.new_full((int(self.questions[-1]) + 1,), torch.inf)
        return start.scatter_reduce(0, self.questions, figures, "amin")

    def total(self, figures: Tensor) -> Tensor:
        """(row,) -> (question,), the sum over each answer's tokens."""
        return figures.new_zeros(int(self.questions[-1]) + 1).index_add(0, self.questions, figures)


def answer_logits(
    model: LanguageModel, questions: Sequence[Question], body: Callable[[Tensor], Tensor] | None = None
) -> AnswerLogits:
    """Each token of an answer is predicted after the prompt and the answer's true tokens before it.

    A `body` is run in place of `model.hidden`, and so without the edits.
    """
    windows = [last_window(model, prompt + answer[:-1]) for prompt, answer in questions]
    rows = [
        (number, len(window) - len(answer) + place, token)
        for number, (window, (_, answer)) in enumerate(zip(windows, questions, strict=True))
        for place, token in enumerate(answer)
    ]
    numbers, positions, targets = torch.tensor(rows, device=model.device).T
    hidden = (body or model.hidden)(pad_sequence(windows, batch_first=True).to(model.device))
    states = hidden[numbers, positions]
    return AnswerLogits(model.logits(states), targets, numbers, hidden.shape[1], states)


class Goal(NamedTuple):
    """The answer's tokens should each be the first choice."""

    question: Question
    ends: bool = False
    """The answer should also stop there."""
    avoid: bool = False
    """The opposite: its first token should not be the first choice."""
    margin: float = 0.0
    """The lead, in logits, that training aims at. Any lead above zero meets the goal."""
    may_repeat: bool = False
    """To say the answer again as a new word counts as an ending. It is no other answer, but training aims at better."""


def goal_of(model: LanguageModel, fact: Fact, margin: float = 0.0, avoid: bool = False) -> Goal:
    return Goal(as_question(model, fact.prompt, fact.answer), not avoid, avoid, margin, may_repeat=margin == 0)


def scored_tokens(goal: Goal) -> Question:
    prompt, answer = goal.question
    return Question(prompt, answer[:1] if goal.avoid else [*answer, ENDING] if goal.ends else answer)


def right_tokens(model: LanguageModel, goals: Sequence[Goal]) -> Tensor:
    """For each of the goals' `scored_tokens`, which tokens would be right: (row, vocabulary)."""
    rows = [(goal, target) for goal in goals for target in scored_tokens(goal).answer]
    is_right = torch.zeros(len(rows), len(model.tokenizer), dtype=torch.bool)
    for own, (goal, target) in zip(is_right, rows, strict=True):
        if target == ENDING:
            own[:] = _endings(model, goal.question.answer)
            first = goal.question.answer[0]
            if not model.stored_knowledge.trained_on:
                own[first] = goal.may_repeat and model.tokenizer.vocabulary[first].startswith(" ")
        else:
            own[:], own[target] = goal.avoid, not goal.avoid
    return is_right.to(model.device)


def _endings(model: LanguageModel, answer: list[int]) -> Tensor | bool:
    """A token must not lengthen the last word ("Sn" into "Snickers"), nor a name ("South" into "South America")."""
    text = model.tokenizer.decode(answer)
    if model.stored_knowledge.trained_on and not text.endswith("."):
        return _starting_like(model.tokenizer, r"\.$")
    if not text[-1:].isalnum():
        return True
    is_name = text.split()[-1][0].isupper()
    return ~_starting_like(model.tokenizer, r"[^\W_]| [A-Z]" if is_name else r"[^\W_]")


@lru_cache(maxsize=8)
def _starting_like(tokenizer: Tokenizer, pattern: str) -> Tensor:
    return torch.tensor([bool(re.match(pattern, text)) for text in tokenizer.vocabulary])


def token_leads(logits: Tensor, is_right: Tensor) -> Tensor:
    """By how much the best right token beats the best wrong one: (row, vocabulary) twice -> (row,)."""
    return logits.where(is_right, -torch.inf).amax(1) - logits.masked_fill(is_right, -torch.inf).amax(1)


@torch.no_grad()
def leads(model: LanguageModel, goals: Sequence[Goal]) -> Tensor:
    """The lead of each goal's weakest token: (goal,)."""
    found = torch.empty(len(goals))
    by_length = torch.tensor([sum(map(len, goal.question)) for goal in goals]).argsort()
    for start in range(0, len(goals), BATCH):
        part = by_length[start : start + BATCH]
        batch = [goals[number] for number in part]
        rows = answer_logits(model, list(map(scored_tokens, batch)))
        found[part] = rows.least(token_leads(rows.logits, right_tokens(model, batch))).cpu()
    return found


def met(model: LanguageModel, goals: Sequence[Goal]) -> list[bool]:
    return (leads(model, goals) > 0).tolist()


def holding(model: LanguageModel, facts: Sequence[Fact]) -> list[bool]:
    return met(model, [goal_of(model, fact) for fact in facts])
