"""Which tokens' reads, and which slots, give an answer its probability.

The method is integrated gradients (Sundararajan et al. 2017). Turn the memory up from silent to full in a few steps.
At each step, the gradient says how fast each read is adding to the answer's log-probability. The sum over the steps
shares out the whole gain among the reads.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from pkm_explore.analysis.facts.answers import answer_logits, checked_question
from pkm_explore.analysis.facts.taps import Tap
from pkm_explore.memory.probe import Call, probing
from pkm_explore.models.language_model import LanguageModel

STEPS = 12


@dataclass(frozen=True)
class Attribution:
    """All figures are in nats of the whole answer's log-probability. A positive one helps the answer."""

    slots: list[tuple[int, float]]
    """(slot, what it adds over all positions), best first. Empty slots are left out."""
    tokens: list[str]
    """The prompt's tokens and then the answer's."""
    by_token: list[float]
    """What each token's reads add. The last token comes too late to add anything."""
    by_start_token: float
    """What the reads of the token before the text add."""
    with_memory: float
    """The answer's log-probability."""
    silenced: float
    """The same with every slot silenced. The slots' figures add up to about the difference."""


def attribute(model: LanguageModel, layer: int, prompt: str, answer: str, steps: int = STEPS) -> Attribution:
    question, memory = checked_question(model, prompt, answer), model.memories[layer]
    # Squares put more of the steps near silence, where the answer's probability changes fastest.
    edges = torch.linspace(0, 1, steps + 1, device=model.device) ** 2
    volumes = torch.cat([(edges[:-1] + edges[1:]) / 2, edges[[0, -1]]])
    widths = torch.cat([edges.diff(), torch.zeros_like(edges[:2])])  # the last two trials only measure the ends

    def turn_down(call: Call) -> Tensor | None:
        if call.layer.values is not memory.values:
            return None
        return call.output * volumes.repeat_interleave(len(call.output) // len(volumes))[:, None].to(call.output)

    tap = Tap(memory)
    with torch.enable_grad(), probing(turn_down, tap):
        rows = answer_logits(model, [question] * len(volumes))
        by_trial = rows.logits.log_softmax(1).gather(1, rows.targets[:, None]).view(len(volumes), -1).sum(1)
        reads = tap.sensitivity((by_trial * widths).sum())

    slots, places = reads.slots.unique(return_inverse=True)
    values = model.values(layer, slots).float()
    gains = reads.weights * (reads.gradients @ values.T).gather(1, places)  # (bag, read)
    by_slot = gains.new_zeros(len(slots)).index_add(0, places.flatten(), gains.flatten())
    by_position = gains.new_zeros(rows.length).index_add(0, reads.tokens % rows.length, gains.sum(1)).tolist()
    order = by_slot.argsort(descending=True, stable=True)
    order = order[by_slot[order] != 0]
    return Attribution(
        slots=list(zip(slots[order].tolist(), by_slot[order].tolist(), strict=True)),
        tokens=_pieces(model, prompt, answer, question.answer),
        by_token=[*by_position[0 if model.start_token is None else 1 :], 0.0],
        by_start_token=0.0 if model.start_token is None else by_position[0],
        with_memory=by_trial[-1].item(),
        silenced=by_trial[-2].item(),
    )


def _pieces(model: LanguageModel, prompt: str, answer: str, answer_ids: list[int]) -> list[str]:
    alone, together = model.tokenizer.split(prompt), model.tokenizer.split(prompt + answer)
    if together.ids == alone.ids + answer_ids:
        return together.pieces
    return alone.pieces + [model.tokenizer.vocabulary[token] for token in answer_ids]
