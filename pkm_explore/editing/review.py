"""What teaching a fact did: to its prompt, to the rows, and to everything else."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from pkm_explore.analysis.answers import as_question
from pkm_explore.analysis.index import BREAK
from pkm_explore.analysis.prediction import Contrast, contrasts, generate, mean_loss, next_log_probabilities
from pkm_explore.analysis.slots import Found, Slots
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
    learned: bool
    predictions: list[Contrast]
    rows: list[Found]
    """Scored by the length of each change against the length of the row."""
    kept: list[Answers]
    checked: list[Answers]
    ordinary_losses: tuple[float, float]
    """Before and after."""
    ordinary_tokens: int


def review_teaching(
    slots: Slots, taught: LanguageModel, prompt: str, answer: str, keep: Sequence[str], check: Sequence[str], text: str
) -> TeachingReview:
    """`slots` is of the model before. Ordinary text is drawn from its index, or without one is `text`."""
    models = before, after = slots.model, taught
    prompt_ids, answer_ids = as_question(before, prompt, answer)
    continuation = generate(after, prompt_ids, len(answer_ids), temperature=0, seed=0)

    def answers(other: str) -> Answers:
        ids = before.tokenizer.encode([other])[0]
        choices = (int(next_log_probabilities(model, ids).argmax()) for model in models)
        return Answers(other, *(before.tokenizer.vocabulary[token] for token in choices))

    edited = after.edits.edited_slots(after.memories, slots.layer)
    old, new = (model.values(slots.layer, edited) for model in models)
    sizes = torch.zeros(before.memories[slots.layer].config.slots)
    typical = old.norm(dim=1).clamp(min=1e-3 * float(new.norm(dim=1).max()) + 1e-12)  # a silenced row has no length
    sizes[edited.cpu()] = ((new - old).norm(dim=1) / typical).float().cpu()
    if slots.index is not None and slots.index.has_passages:
        whole = slots.index.text
        starts = range(0, len(whole), len(whole) // PASSAGES + 1)
        text = "\n".join(whole[start : start + PASSAGE_CHARACTERS] for start in starts).replace(BREAK, "\n")
    ordinary = before.tokenizer.encode([text[: PASSAGES * PASSAGE_CHARACTERS] + "\n\n."])[0][:ORDINARY_TOKENS]
    return TeachingReview(
        prompt=prompt,
        continuation=continuation,
        learned=continuation == answer,
        predictions=contrasts(
            after, next_log_probabilities(after, prompt_ids), next_log_probabilities(before, prompt_ids), 4
        ),
        rows=slots.best(sizes, len(sizes)),
        kept=[answers(other) for other in keep],
        checked=[answers(other) for other in check],
        ordinary_losses=(mean_loss(before, ordinary), mean_loss(after, ordinary)),
        ordinary_tokens=len(ordinary),
    )
