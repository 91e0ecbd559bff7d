"""Sparse memory finetuning (Lin et al. 2025), with replay. It is how a trained memory is edited.

1. Choose the rows that the new text reads much, and other text little.
2. Take gradient steps on those rows alone.
3. In each step also replay some other text, whose predictions should stay as they were.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pkm_explore.analysis.facts.answers import Goal, Question, answer_logits, right_tokens, scored_tokens, token_leads
from pkm_explore.analysis.interventions import with_changes
from pkm_explore.analysis.slot_index.index import SlotIndex
from pkm_explore.analysis.slot_usage import weight_by_slot
from pkm_explore.analysis.windows import batched, memory_calls, windows_of
from pkm_explore.memory.probe import probing
from pkm_explore.models.edits import ChangedRows, Edits
from pkm_explore.models.language_model import LanguageModel

ROWS_A_TOKEN = 16
SELDOM = 5e-4  # weight from an average token. A row that gets less from other text is no better for it.
FULL_RATE = 1 / 8  # the share of the chosen rows that move at the full rate. The rest move by their merit.
LEAST_GAIN = 1.0  # nats a goal from the first step, or the rate is raised. A gate can make the values count for little.
STEPS_A_BATCH = 3
SETTLED = 0.002  # nats of drift a replayed token, below which a batch whose goals are met needs no more steps


class Batch(NamedTuple):
    goals: list[Goal]
    replay: list[Question]


class ChosenRows(NamedTuple):
    slots: Tensor  # (row,), ascending
    rates: Tensor  # (row, 1)
    moves: Tensor  # (row, value_dim), which are trained

    @property
    def changed(self) -> ChangedRows:
        return ChangedRows(self.slots, self.rates * self.moves)


class Finetuning:
    def __init__(
        self, model: LanguageModel, layers: Sequence[int], indexes: Mapping[int, SlotIndex], background: list[Question]
    ) -> None:
        """The "other text" is that of the indexes, and the `background`."""
        self.before, self.model, self.rate = model, model, 0.0
        first_with = {memory.values: layer for layer, memory in reversed(model.memories.items())}
        self.layers = sorted({first_with[model.memories[layer].values] for layer in layers})  # they may share a table
        self.elsewhere = self._weights(background)
        for layer in indexes.keys() & self.layers:
            self.elsewhere[layer] += indexes[layer].slot_weights / indexes[layer].tokens

    def train(self, batches: Sequence[Batch], rows: int, urgency: float, progress: Callable[[float], object]) -> None:
        """Change up to `rows` rows. `urgency` is the weight of a goal against that of a replayed text."""
        chosen = self.choose_rows(batches, rows)
        moves = [own.moves for own in chosen.values()]
        optimizer = torch.optim.Adam(moves, betas=(0.8, 0.99))
        for number, batch in enumerate(batches):
            for loss in self._losses(batch, chosen, urgency):
                optimizer.zero_grad()
                loss.backward()
                gain = sum(float(move.grad.abs().sum()) for move in moves if move.grad is not None)  # at a rate of 1
                if gain and not self.rate:
                    self.rate = max(1, LEAST_GAIN * len(batch.goals) / gain)
                optimizer.param_groups[0]["lr"] = self.rate
                optimizer.step()
            progress((number + 1) / len(batches))
        for layer, own in chosen.items():
            self.model = with_changes(self.model, layer, own.slots, own.changed.changes.detach(), "")

    def choose_rows(self, batches: Sequence[Batch], count: int) -> dict[int, ChosenRows]:
        """For each layer, its share of the best `count` rows of all."""
        new = self._weights([goal.question for batch in batches for goal in batch.goals])
        merits = {layer: (new[layer] / (SELDOM + self.elsewhere[layer])).float().to(self.model.device) for layer in new}
        ranked = torch.cat([own[own > 0] for own in merits.values()]).sort(descending=True).values[:count]
        chosen, enough = {}, ranked[int(len(ranked) * FULL_RATE)]
        for layer, own in merits.items():
            if len(slots := (own >= ranked[-1]).nonzero()[:, 0]):
                rates = (own[slots, None] / enough).clamp(max=1) * self._size_of_values(layer)
                moves = rates.new_zeros(len(slots), self.model.memories[layer].config.value_dim, requires_grad=True)
                chosen[layer] = ChosenRows(slots, rates, moves)
        return chosen

    def _losses(self, batch: Batch, chosen: dict[int, ChosenRows], urgency: float) -> Iterator[Tensor]:
        """One for each step: how far the goals are from being met, plus how far the replayed texts have drifted."""
        questions, model, before = [*map(scored_tokens, batch.goals), *batch.replay], self.model, self.before
        if model.repeating_body is not None:  # what lies below the memories is then run only once
            body = model.repeating_body()
            model, before = replace(model, body=body), replace(before, body=body)
        is_right = right_tokens(model, batch.goals)
        new_rows = len(is_right)
        with torch.no_grad():
            as_it_was = answer_logits(before, questions).logits[new_rows:].log_softmax(1)
        for _ in range(STEPS_A_BATCH):
            with probing(Edits({layer: own.changed for layer, own in chosen.items()}).probe(model.memories)):
                rows = answer_logits(model, questions)
            logits, now = rows.logits[:new_rows], rows.logits[new_rows:].log_softmax(1)
            margins = logits.new_tensor([goal.margin for goal in batch.goals])[rows.questions[:new_rows]]
            is_short = token_leads(logits.detach(), is_right) < margins
            log_odds = logits.where(is_right, -1e9).logsumexp(1) - logits.masked_fill(is_right, -1e9).logsumexp(1)
            drift = F.kl_div(now, as_it_was, log_target=True, reduction="sum")
            if not is_short.any() and drift < SETTLED * len(now):
                return
            yield drift - urgency * log_odds[is_short].sum()

    def _weights(self, questions: Sequence[Question]) -> dict[int, Tensor]:
        """For each layer, the weight that each slot gets from an average token of these texts: (slot,)."""
        model, tokens = self.model, 0
        totals = {layer: torch.zeros(model.memories[layer].config.slots).double() for layer in self.layers}
        windows = (window for prompt, answer in questions for window in windows_of(model, prompt + answer))
        for ids, served, _ in batched(model, windows):
            tokens += int(served.sum())
            for layer, call in memory_calls(model, ids, self.layers).items():
                slots, weights = call.slots[served.flatten()], call.weights[served.flatten()]
                totals[layer] += weight_by_slot(slots, weights, len(totals[layer]))
        return {layer: total / max(tokens, 1) for layer, total in totals.items()}

    def _size_of_values(self, layer: int) -> float:
        table = self.model.memories[layer].values.weight
        sample = table[:: len(table) // 1000 + 1].float()
        return float(sample.square().mean().sqrt()) or 1e-3  # a memory that has just been added is all zeros
