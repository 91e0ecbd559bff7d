"""One step of sparse memory finetuning: the smallest change to the chosen rows that meets several goals at once.

One backward pass tells how each goal depends on each row. Taken as linear, the goals are a small set of inequalities,
which least squares solves together. Plain gradient descent takes up to three times as long on a fact memory, because
the facts of one subject share its rows and pull against each other.
"""

from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor

from pkm_explore.analysis.facts.answers import ENDING, Goal, Question, answer_logits, right_tokens, scored_tokens
from pkm_explore.analysis.facts.taps import Sensitivity, Tap, sensitivities
from pkm_explore.analysis.interventions import with_changes
from pkm_explore.analysis.windows import by_length
from pkm_explore.editing.replay import anything
from pkm_explore.editing.rows import BySlot
from pkm_explore.memory.probe import probing
from pkm_explore.models.edits import ChangedRows, Edits
from pkm_explore.models.fast_copy import fast_copy
from pkm_explore.models.language_model import LanguageModel

GOAL_SLACK, REPLAY_SLACK = 0.05, 0.02  # how far each kind of text may give way when they conflict
ALLOWED_DRIFT = 0.01  # nats of KL divergence for each replayed token
ENDING_SHARE = 0.25  # of the margin: an ending needs only a small lead
CONTENDERS = 24  # wrong tokens that an answer is measured against
COMMON_TOKENS = 4096  # over which drift is measured. A tokenizer numbers its commonest tokens first.
FISHER_TEXTS = 32

_quiet_directions: WeakKeyDictionary[torch.nn.Module, Tensor] = WeakKeyDictionary()


class Measurement(NamedTuple):
    excess: Tensor
    """For each text, the nats by which it misses its aim. If negative, those that it has to spare."""
    reads: list[Sensitivity]
    """For each layer, how the excess depends on what was read. Here `tokens` holds the numbers of the texts."""


class Pushes(NamedTuple):
    """How some texts would change one table, token by token."""

    reads: Sensitivity
    """Its `slots` are places among `rows`, and its `tokens` are the numbers of the texts."""
    rows: Tensor
    """Those of the chosen rows that were read."""
    written: Tensor
    """(row, token), the weight with which the token reads the row, times the row's freedom."""
    directions: Tensor
    """(token, value_dim)"""

    def effects(self, texts: int) -> Tensor:
        """(text, text). One's push changes another as far as they read the same rows and want the same direction."""
        places, weights, gradients, numbers = self.reads
        shared = F.embedding_bag(places, self.written, per_sample_weights=weights, mode="sum")  # (token, token)
        belongs = F.one_hot(numbers, texts).float()
        return (belongs.T @ shared.mul_(gradients @ self.directions.T) @ belongs).cpu()

    def together(self, strengths: Tensor) -> Tensor:
        """(text,) -> (row, value_dim)"""
        return self.written @ (strengths[self.reads.tokens, None] * self.directions)


class Finetuning:
    def __init__(
        self, model: LanguageModel, before: LanguageModel, freedom: BySlot, trust_radius: float, exact: bool = False
    ) -> None:
        """Replayed text is held to the predictions of `before`. A row changes as readily as its `freedom` says.

        `trust_radius` is the longest step, as `quiet_directions` measures it. Beyond it the goals are far from linear.
        """
        self.start, self.trust_radius = model, trust_radius
        self.fast, self.before = fast_copy(model, exact), fast_copy(before, exact)
        self.rows, self.freedom = dict[int, ChangedRows](), dict[int, Tensor]()
        for layer, own in freedom.items():
            if len(slots := own.nonzero()[:, 0].to(model.device)):
                changes = torch.zeros(len(slots), model.memories[layer].config.value_dim, device=model.device)
                self.rows[layer], self.freedom[layer] = ChangedRows(slots, changes), own.to(model.device)[slots]

    @property
    def model(self) -> LanguageModel:
        """With the changes so far."""
        model = self.start
        for layer, (slots, changes) in self.rows.items():
            model = with_changes(model, layer, slots[changes.any(1)], changes[changes.any(1)], "")
        return model

    @torch.enable_grad()
    def step(self, goals: Sequence[Goal], replay: Sequence[Question], urgency: float = 1) -> list[float]:
        """Returns each goal's lead before the step. The more `urgency`, the further replayed text may give way."""
        leads, parts = torch.zeros(len(goals)), list[Measurement]()
        for batch in by_length([sum(map(len, goal.question)) for goal in goals]):
            done = sum(len(part.excess) for part in parts)
            leads[batch], measured = self._measure_goals([goals[number] for number in batch], done)
            parts.append(measured)
        if replay:
            parts.append(self._measure_drift(replay, goals))
        slack = torch.tensor([GOAL_SLACK] * len(goals) + [REPLAY_SLACK * urgency] * len(replay))
        by_layer = zip(*(part.reads for part in parts), strict=True)
        reads = [Sensitivity(*map(torch.cat, zip(*own, strict=True))) for own in by_layer]
        self._move(Measurement(torch.cat([part.excess for part in parts]), reads), slack)
        return leads.tolist()

    def _measure_goals(self, goals: Sequence[Goal], first: int) -> tuple[Tensor, Measurement]:
        """The leads of their weakest tokens, and by how much they fall short of their margins."""
        with probing(*(taps := self._taps())):
            rows = answer_logits(self.fast.model, list(map(scored_tokens, goals)))
        logits, is_right = rows.logits.detach(), right_tokens(self.start, goals)
        wrong = logits.masked_fill(is_right, -1e9).topk(min(CONTENDERS, logits.shape[1])).indices
        right = logits.where(is_right, -1e9).argmax(1, keepdim=True)
        # These few logits are computed afresh, so that the backward pass need not go through the whole vocabulary.
        tokens, places = torch.cat([right, wrong], 1).unique(return_inverse=True)
        chosen = self.fast.some_logits(rows.hidden, tokens).gather(1, places)
        own, others = chosen[:, 0], chosen[:, 1:].masked_fill(is_right.gather(1, wrong), -1e9)

        # A goal with a wide margin must lead the wrong tokens together. One with none need only lead the best of them.
        margin = logits.new_tensor([goal.margin for goal in goals])[rows.questions]
        softness = (margin / 2).clamp(0.05, 1)
        leads = own - softness * (others / softness[:, None]).logsumexp(1)
        # A goal's tokens share one inequality, so a step may trade one for another. An ending therefore waits until
        # its answer is the first choice. Otherwise an ending that is hard to reach would be bought with the answer.
        is_ending = rows.targets == ENDING
        answered = rows.least(((own > others.amax(1)) | is_ending).float()).bool()[rows.questions]
        leads = torch.where(is_ending, leads + (1 - ENDING_SHARE) * margin, leads).where(answered | ~is_ending, 1e9)
        weakest = rows.least(leads.detach())
        excess = rows.total((margin - leads) * ((leads < margin) | (leads == weakest[rows.questions])))
        return weakest.cpu(), _measured(excess, taps, rows.length, first)

    def _measure_drift(self, texts: Sequence[Question], goals: Sequence[Goal]) -> Measurement:
        """How far the texts' predictions have moved from what they were before the edit."""
        said = {token for text in (*texts, *(goal.question for goal in goals)) for token in text.answer}
        tokens = torch.tensor(sorted(said.union(range(min(COMMON_TOKENS, len(self.start.tokenizer))))))
        with torch.no_grad():
            before = answer_logits(self.before.narrowed(tokens), texts).logits.log_softmax(1)
        with probing(*(taps := self._taps())):
            now = answer_logits(self.fast.narrowed(tokens), texts)
        drifts = F.kl_div(now.logits.log_softmax(1), before, log_target=True, reduction="none").sum(1)
        return _measured(now.total(drifts - ALLOWED_DRIFT), taps, now.length, len(goals))

    def _taps(self) -> list[Tap]:
        return [Tap(self.start.memories[layer], rows.read) for layer, rows in self.rows.items()]

    def _move(self, measured: Measurement, slack: Tensor) -> None:
        excess = measured.excess
        pushes = [self._pushes(layer, reads) for layer, reads in zip(self.rows, measured.reads, strict=True)]
        effects = torch.stack([each.effects(len(excess)) for each in pushes]).sum(0)
        own = effects.diag().clamp(min=0)
        damping = slack * own + excess.clamp(min=0) * own.sqrt() / self.trust_radius + 1e-3
        strengths = least_strengths(effects + damping.diag(), excess).to(self.start.device)
        for (_, changes), each in zip(self.rows.values(), pushes, strict=True):
            changes[each.rows] -= each.together(strengths)

    def _pushes(self, layer: int, reads: Sensitivity) -> Pushes:
        places, weights = self.rows[layer].find(reads.slots, reads.weights)
        counts = weights.any(1) & reads.gradients.any(1)
        counts[0] = True  # so that no tensor is empty
        rows, places = places[counts].unique(return_inverse=True)
        reads = Sensitivity(places, weights[counts], reads.gradients[counts], reads.tokens[counts])
        written = weights.new_zeros(len(rows), len(places))
        written.scatter_add_(0, places.T, (reads.weights * self.freedom[layer][rows][places]).T)
        return Pushes(reads, rows, written, reads.gradients @ quiet_directions(self.start, layer))


def _measured(excess: Tensor, taps: list[Tap], length: int, first: int) -> Measurement:
    """No text depends on another, so the gradient of their sum holds that of each. They are numbered from `first`."""
    reads = [own._replace(tokens=first + own.tokens // length) for own in sensitivities(excess.sum(), taps)]
    return Measurement(excess.detach().cpu(), reads)


def least_strengths(effects: Tensor, excess: Tensor) -> Tensor:
    """The strengths s ≥ 0 with `effects @ s ≥ excess` that make the smallest change: the least `s @ effects @ s`."""
    from scipy.optimize import nnls

    root = torch.linalg.cholesky(effects.double())
    wanted = torch.linalg.solve_triangular(root, excess.double()[:, None], upper=False)[:, 0]
    return torch.from_numpy(nnls(root.T.numpy(), wanted.numpy(), maxiter=50 * len(excess))[0]).to(excess)


def quiet_directions(model: LanguageModel, layer: int) -> Tensor:
    """A matrix (value_dim, value_dim) that turns a gradient towards directions which other text barely notices.

    It is the inverse of something like the Fisher information: the mean outer product of the gradients of one likely
    token's lead over another. It more than halves what an edit of a fact memory costs prose that names the subject.
    """
    memory = model.memories[layer]
    if memory not in _quiet_directions:  # measured without the edits, so that it does not depend on their order
        model, chance = fast_copy(replace(model, edits=Edits())).model, Random(0)
        with torch.enable_grad(), probing(tap := Tap(memory)):
            logits = answer_logits(model, [anything(model, chance) for _ in range(FISHER_TEXTS)]).logits
            chances = logits.detach().softmax(1).clamp(min=1e-20).cpu()
            pairs = chances.multinomial(2, generator=torch.Generator().manual_seed(0)).to(model.device)
            gradients = tap.sensitivity(logits.gather(1, pairs).diff().sum()).gradients
        gradients = gradients[gradients.any(1)]
        units, (count, width) = F.normalize(gradients, dim=1), gradients.shape  # or a few would decide everything
        floor = 0.2 / width + 0.1 / count  # or a direction that only seems quiet would get huge changes
        fisher = units.T @ units / count + floor * torch.eye(width, device=model.device)
        _quiet_directions[memory] = torch.linalg.inv(fisher) / gradients.square().sum(1).mean()
    return _quiet_directions[memory]
