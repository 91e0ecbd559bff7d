"""What lesson 10 needs around the learner's code: answers' probabilities, counts of reads, and texts to test on."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pkm_explore.analysis.facts.answers import answer_logits, as_question
from pkm_explore.api import Model
from pkm_explore.editing import prose
from pkm_explore.models.facts import Fact, first_wordings
from pkm_explore.models.fast_copy import fast_copy


def log_probabilities(model: Model, facts: Sequence[Fact], rough: bool = False) -> Tensor:
    """Of each fact's whole answer: (fact,). Gradients flow back to the changes given to `model.add_to_values`.

    `rough` allows 16-bit arithmetic, which is good enough for training and faster on some processors.
    """
    core = fast_copy(model.core).model if rough else model.core
    rows = answer_logits(core, [as_question(core, fact.prompt, fact.answer) for fact in facts])
    losses = F.cross_entropy(rows.logits, rows.targets, reduction="none")
    return -rows.total(losses)


def count_reads(model: Model, texts: list[str]) -> Tensor:
    """How many times the texts read each slot, whatever the weight: (slot,)."""
    slots = torch.cat([trace.slots.flatten() for trace in model.trace(texts)])
    return slots.bincount(minlength=model.config().slots)


class Material(NamedTuple):
    background: list[str]
    """Texts of the kind that a model should not forget. Each has some facts about countries, and a line of prose."""
    old_facts: list[Fact]
    """Capitals to test on. The background has no fact about their countries."""
    prose: str
    """To measure the loss on."""


def material(atlas: Model, texts: int = 20, old_facts: int = 24) -> Material:
    chance = Random(0)
    capitals = [fact for fact in first_wordings(atlas.facts) if fact.prompt.startswith("The capital of")]
    tested = chance.sample(sorted(capitals), old_facts)
    countries = {fact.subject for fact in capitals} - {fact.subject for fact in tested}
    sentences = sorted(f"{fact.prompt}{fact.answer}." for fact in atlas.facts if fact.subject in countries)
    background = [" ".join([*chance.sample(sentences, 8), prose.passage(chance, 120)]) for _ in range(texts)]
    return Material(background, tested, "\n".join(prose.passage(chance) for _ in range(3)))
