"""The steps that train a transformer from scratch on prose mixed with facts.

Nothing here tells a memory what to hold. The facts are only text, and the loss is that of the next token.
"""

from dataclasses import replace
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor

from pkm_explore.errors import UserError
from pkm_explore.models.tokenizer import Tokenizer
from pkm_explore.models.transformer import Transformer
from pkm_explore.training.ahead import Ahead, spare_cores
from pkm_explore.training.corpus import TokenFile
from pkm_explore.training.fact_text import FactText, Sentence
from pkm_explore.training.loop import descend
from pkm_explore.training.presets import TrainRecipe
from pkm_explore.training.pretraining import Pretraining

FACT_SHARE = 0.75  # of the tokens. Prose takes the rest, less some padding
PROMPT_SHARE = 0.15
"""The share of a prompt's tokens that count in the loss. No model can foresee which subject will be asked about, so
scoring them all would cost time and mostly add noise. Every token of an answer counts."""
SETTLING_STARTS, SETTLED_RATE = 0.2, 0.15
"""After this share of the run, the weights that choose the first memory's slots learn at this share of their rate.
At the full rate a name moves to other slots between two sightings, and what was learned about it is left behind."""


class Line(NamedTuple):
    """Some sentences as tokens."""

    ids: list[int]
    scored: list[bool]


class FactTraining(Pretraining):
    def __init__(
        self,
        text: FactText,
        recipe: TrainRecipe,
        tokenizer: Tokenizer,
        tokens: TokenFile,
        device: torch.device,
        compiled: bool = False,
    ) -> None:
        super().__init__(recipe, tokenizer, tokens, device, compiled)
        self.text, self.model = text, replace(self.model, stored_knowledge=text.knowledge)
        self._refuse_long_facts()
        sample = self._lines(text.sentences(0, 2000, recipe.seed), Random(0))
        tokens_per_sighting = sum(len(line.ids) for line in sample) / 2000
        self.sightings_per_step = max(1, round(FACT_SHARE * self.tokens_after(1) / tokens_per_sighting))
        self.steps = max(1, recipe.tokens // self.tokens_after(1))
        # The facts decide how long the run is. Of a short text fewer windows count, or it would be learned by heart.
        self.prose_share = min(1, recipe.most_passes * tokens.count / ((1 - FACT_SHARE) * recipe.tokens))
        self.ahead = Ahead(self.mixed_batch, spare_cores(self.model.device))

    def with_recipe(self, recipe: TrainRecipe) -> "FactTraining":
        return FactTraining(self.text, recipe, self.model.tokenizer, self.tokens, self.model.device, self.compiled)

    @property
    def passes(self) -> float:
        return super().passes * (1 - FACT_SHARE) * self.prose_share

    @property
    def sightings(self) -> Tensor:
        """How often the whole run shows each fact: (fact,)."""
        return torch.from_numpy(self.text.shares * self.sightings_per_step * self.steps).round().int()

    def step(self, number: int) -> Tensor:
        addressing = addressing_weights(self.network)
        before = [weight.detach().clone() for weight in addressing]
        ids, scored = self.ahead.batch(number, self.steps)
        loss = descend(self.optimizers, self.loss_on(ids, scored), number, self.steps)
        if number >= SETTLING_STARTS * self.steps:
            for weight, old in zip(addressing, before, strict=True):
                weight.detach().lerp_(old, 1 - SETTLED_RATE)
        return loss

    def batch(self, number: int) -> Tensor:
        """Prose that begins as a paragraph of facts does, or a start of text would tell the model to expect facts."""
        count, context = self.recipe.batch, self.model.context
        windows = self.tokens.windows(number * count, count, 2 * context, self.recipe.seed)
        first_stops = windows[:, :context].eq(self.model.tokenizer.id_of(".") or 0).byte().argmax(1)
        ids = windows.gather(1, first_stops[:, None] + torch.arange(context + 1))
        ids[:, 0] = self.model.start_token or 0
        return ids

    def mixed_batch(self, number: int) -> tuple[Tensor, Tensor]:
        """Ids, and which of them are scored: (batch, context + 1) twice. Prose takes the windows that facts leave."""
        count, chance, ids = self.sightings_per_step, Random(number), self.batch(number)
        lines = self._lines(self.text.sentences(number * count, count, self.recipe.seed), chance)
        paragraphs = packed(lines, self.model.start_token or 0, ids.shape[1])[: len(ids)]
        scored = torch.tensor([chance.random() < self.prose_share for _ in ids])[:, None].repeat(1, ids.shape[1])
        for row, paragraph in enumerate(paragraphs):
            ids[row], scored[row] = torch.tensor(paragraph.ids), torch.tensor(paragraph.scored)
        return ids, scored

    def _lines(self, sentences: list[Sentence], chance: Random) -> list[Line]:
        prompts = self.model.tokenizer.encode([sentence.prompt for sentence in sentences])
        wholes = self.model.tokenizer.encode([sentence.text for sentence in sentences])
        lines = []
        for prompt, whole in zip(prompts, wholes, strict=True):
            # A prompt's last token never counts, so that the answer follows even where a question mark is left out.
            scored = [chance.random() < PROMPT_SHARE for _ in prompt[1:]] + [False] + [True] * len(whole)
            lines.append(Line(whole, scored[: len(whole)]))
        return lines

    def _refuse_long_facts(self) -> None:
        texts = [Sentence.of(fact.prompt, fact.answer).text for fact in self.text.knowledge.facts]
        for text, ids in zip(texts, self.model.tokenizer.encode(texts), strict=True):
            if len(ids) > self.model.context:
                raise UserError(
                    f"The fact {text!r:.80} takes {len(ids)} tokens, and the model reads at most "
                    f"{self.model.context} at once: shorten it"
                )


def addressing_weights(network: Transformer) -> list[Tensor]:
    """All that decides which slots of the first memory a token reads. A network without a memory has none."""
    if not network.config.memory_layers:
        return []
    first = min(network.config.memory_layers)
    below = [*network.embedding.parameters(), *network.blocks[: first + 1].parameters()]
    return [weight for weight in below if weight is not network.memories()[first].values.weight]


def packed(lines: list[Line], start: int, length: int) -> list[Line]:
    """Paragraphs of exactly `length` tokens. A sentence joins the first of the latest few that has room for it."""
    paragraphs: list[Line] = []
    for line in lines:
        if len(line.ids) >= length:
            continue
        home = next((other for other in paragraphs[-32:] if len(other.ids) + len(line.ids) <= length), None)
        if home is None:
            paragraphs.append(home := Line([start], [False]))
        home.ids.extend(line.ids)
        home.scored.extend(line.scored)
    return [
        Line(ids + [start] * (length - len(ids)), scored + [False] * (length - len(ids))) for ids, scored in paragraphs
    ]
