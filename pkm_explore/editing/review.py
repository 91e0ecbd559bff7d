"""What teaching a fact did: to its prompt, to the rows, and to everything else."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from pkm_explore.analysis.facts.answers import Question, answer_logits, as_question
from pkm_explore.analysis.generation import continue_under, unchanged
from pkm_explore.analysis.prediction import Contrast, contrasts, mean_loss
from pkm_explore.analysis.slot_index.index import BREAK
from pkm_explore.analysis.slot_index.slots import Found, Slots
from pkm_explore.models.language_model import LanguageModel

PASSAGES, PASSAGE_CHARACTERS, ORDINARY_TOKENS = 8, 300, 500


class Answers(NamedTuple):
    """A prompt's likeliest next token."""

    prompt: str
    before: str
    after: str


@dataclass(frozen=True)
class TeachingReview:
    prompt: str
    continuation: str
    """What the model now writes after the prompt, for as many tokens as the answer has."""
    predictions: list[Contrast]
    rows: list[Found]
    """Scored by the length of each change against the length of the row."""
    kept: list[Answers]
    checked: list[Answers]
    models: tuple[LanguageModel, LanguageModel] = field(repr=False)
    """Before and after."""
    ordinary_ids: list[int] = field(repr=False)

    @property
    def ordinary_tokens(self) -> int:
        return len(self.ordinary_ids)

    @cached_property
    def ordinary_losses(self) -> tuple[float, float]:
        """Before and after. They take longer than all the rest, so they are measured when they are first asked for."""
        before, after = (mean_loss(model, self.ordinary_ids) for model in self.models)
        return before, after


def review_teaching(
    slots: Slots, taught: LanguageModel, prompt: str, answer: str, keep: Sequence[str], check: Sequence[str], text: str
) -> TeachingReview:
    """`slots` is of the model before. Ordinary text is drawn from its index, or without one is `text`."""
    models = before, after = slots.model, taught
    prompt_ids, answer_ids = as_question(before, prompt, answer)
    (written,) = continue_under(after, [unchanged], prompt_ids, len(answer_ids), temperature=0, seed=0)
    others = [*keep, *check]
    old_scores, new_scores = _next_scores(before, [prompt, *others]), _next_scores(after, others)
    choices = zip(others, old_scores[1:].argmax(1).tolist(), new_scores.argmax(1).tolist(), strict=True)
    vocabulary = before.tokenizer.vocabulary
    answers = [Answers(other, vocabulary[old], vocabulary[new]) for other, old, new in choices]

    edited = after.edits.edited_slots(after.memories, slots.layer)
    old, new = (model.values(slots.layer, edited) for model in models)
    sizes = torch.zeros(before.memories[slots.layer].config.slots)
    largest = max(new.norm(dim=1).tolist(), default=0)  # the edit may lie wholly in another memory
    typical = old.norm(dim=1).clamp(min=1e-3 * largest + 1e-12)  # a silenced row has no length
    sizes[edited.cpu()] = ((new - old).norm(dim=1) / typical).float().cpu()
    if slots.index is not None and slots.index.has_passages:
        whole = slots.index.text
        starts = range(0, len(whole), len(whole) // PASSAGES + 1)
        text = "\n".join(whole[start : start + PASSAGE_CHARACTERS] for start in starts).replace(BREAK, "\n")
    ordinary = before.tokenizer.encode([text[: PASSAGES * PASSAGE_CHARACTERS] + "\n\n."])[0][:ORDINARY_TOKENS]
    return TeachingReview(
        prompt=prompt,
        continuation=written.text,
        predictions=contrasts(after, written.first_scores, old_scores[0], 4),
        rows=slots.best(sizes, len(sizes)),
        kept=answers[: len(keep)],
        checked=answers[len(keep) :],
        models=models,
        ordinary_ids=ordinary,
    )


@torch.no_grad()
def _next_scores(model: LanguageModel, prompts: list[str]) -> Tensor:
    """The log-probabilities of what follows each prompt: (prompt, vocabulary)."""
    if not prompts:
        return torch.zeros(0, len(model.tokenizer))
    questions = [Question(ids, [0]) for ids in model.tokenizer.encode(prompts)]
    return answer_logits(model, questions).logits.log_softmax(-1).cpu()
