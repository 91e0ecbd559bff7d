"""Whether a model gives an answer: a fact holds only if every token of its answer is the first choice."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pkm_explore.analysis.windows import last_window
from pkm_explore.errors import UserError
from pkm_explore.models.facts import Fact
from pkm_explore.models.fast_copy import fast_copy
from pkm_explore.models.language_model import LanguageModel

MOST_ANSWER_TOKENS = 12
BATCH = 32  # their logits take some 20 MB
TOO_CLOSE = 1.0  # a lead below which the fast copy's rounding could decide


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


def answer_logits(model: LanguageModel, questions: Sequence[Question]) -> AnswerLogits:
    """Each token of an answer is predicted after the prompt and the answer's true tokens before it."""
    windows = [last_window(model, prompt + answer[:-1]) for prompt, answer in questions]
    rows = [
        (number, len(window) - len(answer) + place, token)
        for number, (window, (_, answer)) in enumerate(zip(windows, questions, strict=True))
        for place, token in enumerate(answer)
    ]
    numbers, positions, targets = torch.tensor(rows, device=model.device).T
    hidden = model.hidden(pad_sequence(windows, batch_first=True))
    states = hidden[numbers, positions]
    return AnswerLogits(model.logits(states), targets, numbers, hidden.shape[1], states)


@torch.no_grad()
def leads(model: LanguageModel, questions: Sequence[Question]) -> Tensor:
    """By how much each answer's weakest token beats the best other token: (question,). Positive if it holds."""
    found = torch.empty(len(questions))
    by_length = torch.tensor([len(prompt) + len(answer) for prompt, answer in questions]).argsort()
    for start in range(0, len(questions), BATCH):
        part = by_length[start : start + BATCH]
        rows = answer_logits(model, [questions[number] for number in part])
        own = rows.logits.gather(1, rows.targets[:, None])[:, 0]
        others = rows.logits.scatter_(1, rows.targets[:, None], -torch.inf)
        found[part] = rows.least(own - others.amax(1)).cpu()
    return found


def holding(model: LanguageModel, facts: Sequence[Fact]) -> list[bool]:
    """Whether each fact holds. Of many, the fast copy settles the clear cases."""
    questions = [as_question(model, fact.prompt, fact.answer) for fact in facts]
    if len(questions) <= 4:
        return (leads(model, questions) > 0).tolist()
    found = leads(fast_copy(model).model, questions)
    close = (found.abs() < TOO_CLOSE).nonzero()[:, 0]
    found[close] = leads(model, [questions[number] for number in close])
    return (found > 0).tolist()
