"""What may follow an answer: anything that neither lengthens its last word nor says the answer again."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from pkm_explore.analysis.facts.answers import AnswerLogits, Question
from pkm_explore.models.tokenizer import Tokenizer

ENDING = -1  # stands for any such token


def with_ending(question: Question) -> Question:
    return Question(question.prompt, [*question.answer, ENDING])


def right_tokens(tokenizer: Tokenizer, rows: AnswerLogits, questions: Sequence[Question]) -> Tensor:
    """Which tokens would be right in each row: (row, vocabulary)."""
    is_right = torch.zeros(len(rows.targets), len(tokenizer), dtype=torch.bool)
    for row, (number, target) in enumerate(zip(rows.questions.tolist(), rows.targets.tolist(), strict=True)):
        if target == ENDING:
            is_right[row] = _starts_afresh(tokenizer)
            is_right[row, questions[number].answer[:-1]] = False
        else:
            is_right[row, target] = True
    return is_right.to(rows.targets.device)


@lru_cache(maxsize=4)
def _starts_afresh(tokenizer: Tokenizer) -> Tensor:
    return torch.tensor([not text[:1].isalnum() for text in tokenizer.vocabulary])
