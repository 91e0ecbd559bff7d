"""When, during training, each fact became known to a model and to its twin."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from pkm_explore.analysis.facts.answers import Question, answer_logits
from pkm_explore.models.facts import Fact
from pkm_explore.models.language_model import LanguageModel

if TYPE_CHECKING:
    import pandas

BATCH = 256


@dataclass(frozen=True, eq=False)
class LearningRecord:
    prompts: list[str]
    """Of the facts that the model was trained on."""
    tokens_trained: Tensor
    """(snapshot,)"""
    known: Tensor
    """(snapshot, fact), true where the model gave the answer and then a full stop."""
    twin_known: Tensor | None
    sightings: Tensor
    """(fact,), how often the whole run showed each."""

    def __repr__(self) -> str:
        return f"<LearningRecord of {len(self.prompts):,} facts at {len(self.tokens_trained)} snapshots>"

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each fact at each snapshot: tokens_trained, prompt, sightings, known, and any twin_known."""
        import pandas

        snapshots, facts = self.known.shape
        columns = {
            "tokens_trained": self.tokens_trained.repeat_interleave(facts).numpy(),
            "prompt": self.prompts * snapshots,
            "sightings": self.sightings.repeat(snapshots).numpy(),
            "known": self.known.flatten().numpy(),
        }
        twin = {} if self.twin_known is None else {"twin_known": self.twin_known.flatten().numpy()}
        return pandas.DataFrame(columns | twin)

    def position(self, prompt: str) -> int | None:
        """Where the fact with this prompt stands among the facts."""
        return self._positions.get(prompt)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {prompt: position for position, prompt in enumerate(self.prompts)}


def with_full_stop(answer: str) -> str:
    return answer if answer.endswith(".") else f"{answer}."


@torch.no_grad()
def recalled(model: LanguageModel, facts: Sequence[Fact]) -> Tensor:
    """Whether an unedited model of ours gives each fact's answer, and then a full stop: (fact,).

    Training asks this of every fact many times, so unlike `holding` it runs through the layer's kernels.
    """
    prompts = model.tokenizer.encode([fact.prompt for fact in facts])
    sentences = model.tokenizer.encode([fact.prompt + with_full_stop(fact.answer) for fact in facts])
    found = torch.zeros(len(facts), dtype=torch.bool)
    for part in torch.tensor(list(map(len, sentences))).argsort().split(BATCH):
        pairs = ((sentences[number], len(prompts[number])) for number in part.tolist())
        rows = answer_logits(model, [Question(ids[:cut], ids[cut:]) for ids, cut in pairs], model.body)
        found[part] = (rows.total((rows.logits.argmax(1) != rows.targets).long()) == 0).cpu()
    return found
