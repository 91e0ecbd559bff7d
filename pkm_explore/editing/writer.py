"""Change some value rows as little as possible, so that several goals are met at once.

One backward pass tells how each goal depends on each row. Taken as linear, the goals are a small set of inequalities,
and one step solves them together by least squares. Plain gradient descent needs several times as many steps, and makes
far larger changes, because the facts of one subject share its rows and pull against each other.
"""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pkm_explore.analysis.facts.answers import ENDING, AnswerLogits, Goal, answer_logits, right_tokens, scored_tokens
from pkm_explore.analysis.facts.taps import Sensitivity, Tap
from pkm_explore.analysis.windows import last_window
from pkm_explore.editing import prose
from pkm_explore.editing.stretching import stretched
from pkm_explore.memory.probe import probing
from pkm_explore.models.edits import ChangedRows
from pkm_explore.models.fast_copy import fast_copy
from pkm_explore.models.language_model import LanguageModel

GOAL_SLACK, PASSAGE_SLACK = 0.05, 0.01  # how far each kind may give way when they conflict
ALLOWED_DRIFT = 0.0033  # nats of KL divergence a token
ENDING_SHARE = 0.25  # of the margin: an ending needs only a small lead
CONTENDERS = 24  # wrong tokens that an answer is measured against
PASSAGE_TOKENS = 44
MOST_PADDING = 80  # tokens
COMMON_TOKENS = 3000  # a tokenizer numbers its commonest tokens first


class Standing(NamedTuple):
    """How things stood before a step."""

    leads: list[float]
    """Of each goal's weakest token."""
    drifts: list[float]
    """Of each passage: the KL divergence from the model without the changes, summed over its tokens."""


Measurement = tuple[Tensor, Tensor, Sensitivity]
"""For each goal or passage: its lead or drift, its excess, and how the excess depends on the reads."""


class Writer:
    def __init__(
        self, model: LanguageModel, layer: int, slots: Tensor, freedom: Tensor, directions: Tensor, trust_radius: float
    ) -> None:
        """`slots` (row,) are ascending. `freedom` (row,) is how readily each of them changes.

        `trust_radius` is the longest step, as `quiet_directions` measures it. Beyond it the goals are far from linear.
        """
        self.fast, self.memory = fast_copy(model), model.memories[layer]
        self.freedom, self.directions, self.trust_radius = freedom.to(model.device), directions, trust_radius
        self.passage_slack = PASSAGE_SLACK
        changes = torch.zeros(len(slots), len(directions), device=model.device)
        self.rows = ChangedRows(slots.to(model.device), changes)

    @torch.enable_grad()
    def step(self, goals: Sequence[Goal], passages: Sequence[list[int]]) -> Standing:
        """Move towards the goals, while holding the passages' predictions still."""
        device = self.rows.slots.device
        figures, excess = (torch.zeros(len(goals) + len(passages), device=device) for _ in range(2))
        slack, parts = torch.full_like(excess, GOAL_SLACK), []
        for numbers in by_length([sum(map(len, goal.question)) + goal.ends for goal in goals]):
            figures[numbers], excess[numbers], reads = self._measure_goals([goals[number] for number in numbers])
            parts.append(reads._replace(tokens=torch.tensor(numbers, device=device)[reads.tokens]))
        passages = [ids[: min(PASSAGE_TOKENS, self.fast.model.context - 1)] for ids in passages]
        for numbers in by_length([len(ids) for ids in passages]):
            places = torch.tensor(numbers, device=device) + len(goals)
            figures[places], excess[places], reads = self._measure_passages([passages[n] for n in numbers], goals)
            slack[places] = self.passage_slack
            parts.append(reads._replace(tokens=places[reads.tokens]))
        self._move(Sensitivity(*map(torch.cat, zip(*parts, strict=True))), excess, slack)
        return Standing(figures[: len(goals)].tolist(), figures[len(goals) :].tolist())

    def _measure_goals(self, goals: Sequence[Goal]) -> Measurement:
        """Each goal's lead, and its excess: the nats that it lacks, or if negative, that it has to spare."""
        with probing(tap := Tap(self.memory, self.rows.read)):
            rows = answer_logits(self.fast.model, list(map(scored_tokens, goals)))
        margin = rows.logits.new_tensor([goal.margin for goal in goals])[rows.questions]
        # A goal with a wide margin must lead the wrong tokens together. One with none need only lead the best of them.
        softness = (margin / 2).clamp(0.05, 1)
        own, others = self._contenders(rows, right_tokens(self.fast.model, goals))
        leads = own - softness * (others / softness[:, None]).logsumexp(1)
        # A goal's tokens share one inequality, so a step may trade one for another. An ending therefore waits until
        # its answer is the first choice. Otherwise an ending that is hard to reach would be bought with the answer.
        is_ending, first_choice = rows.targets == ENDING, own > others.amax(1)
        answered = rows.least((first_choice | is_ending).float()).bool()[rows.questions]
        leads = torch.where(is_ending, leads + (1 - ENDING_SHARE) * margin, leads).where(answered | ~is_ending, 1e9)
        weakest = rows.least(leads.detach())
        counts = (leads < margin) | (leads == weakest[rows.questions])
        excess = torch.zeros_like(weakest).index_add(0, rows.questions, (margin - leads) * counts)
        reads = tap.sensitivity(excess.sum())
        return weakest, excess.detach(), reads._replace(tokens=reads.tokens // rows.length)

    def _contenders(self, rows: AnswerLogits, is_right: Tensor) -> tuple[Tensor, Tensor]:
        """The logit of the best right token (row,), and those of the best wrong ones (row, token).

        They are computed afresh, so that the backward pass need not go through the whole vocabulary.
        """
        parts = zip(rows.logits.detach().split(16), is_right.split(16), strict=True)  # or the copies would be large
        tokens, count = torch.cat([_best_tokens(logits, right) for logits, right in parts]), len(rows.logits)
        chosen = self.fast.some_logits(rows.hidden, tokens.flatten()).view(count, count, -1)[range(count), range(count)]
        return chosen[:, 0], chosen[:, 1:].masked_fill(is_right.gather(1, tokens[:, 1:]), -1e9)  # if few are wrong

    def _measure_passages(self, passages: Sequence[list[int]], goals: Sequence[Goal]) -> Measurement:
        """How far each passage's predictions have drifted from those of the model without the changes."""
        is_prose = len(passages[-1]) == PASSAGE_TOKENS  # a short one is a prompt, and should stand where prompts do
        model = stretched(self.fast.model, seed=sum(passages[-1])) if is_prose else self.fast.model
        windows = [last_window(model, ids) for ids in passages]
        ids = pad_sequence(windows, batch_first=True).to(model.device)
        real = pad_sequence([torch.ones(len(window)) for window in windows], batch_first=True).to(model.device)
        answers = ids.new_tensor([token for goal in goals for token in goal.question.answer])
        tokens = torch.cat([common_tokens(model), ids.flatten(), answers]).unique()
        with torch.no_grad():
            before = self.fast.some_logits(model.hidden(ids), tokens).log_softmax(-1)
        with probing(tap := Tap(self.memory, self.rows.read)):
            now = self.fast.some_logits(model.hidden(ids), tokens).log_softmax(-1)
        drift = (F.kl_div(now, before, log_target=True, reduction="none").sum(2) * real).sum(1)
        reads = tap.sensitivity(drift.sum())
        excess = drift.detach() - ALLOWED_DRIFT * real.sum(1)
        return drift.detach(), excess, reads._replace(tokens=reads.tokens // ids.shape[1])

    def _move(self, reads: Sensitivity, excess: Tensor, slack: Tensor) -> None:
        """Here `reads.tokens` holds the number of the goal or passage that each bag belongs to."""
        places, weights = self.rows.find(reads.slots, reads.weights)
        matters = (weights.sum(1) > 0.01) & reads.gradients.any(1)
        gradients, owners = reads.gradients[matters], reads.tokens[matters]
        rows, columns = places[matters].unique(return_inverse=True)
        weights = gradients.new_zeros(len(gradients), len(rows)).scatter_add(1, columns, weights[matters])  # (bag, row)
        pushes, free_weights = gradients @ self.directions, weights * self.freedom[rows]

        # A push for goal b changes goal a as far as they read the same rows and want the same direction.
        between_bags = (weights @ free_weights.T) * (gradients @ pushes.T)
        membership = F.one_hot(owners, len(excess)).float()
        effects = membership.T @ between_bags @ membership  # (goal, goal)
        own = effects.diag().clamp(min=0)
        damping = slack * own + excess.clamp(min=0) * own.sqrt() / self.trust_radius + 1e-3
        strengths = least_strengths(effects + damping.diag(), excess)
        self.rows.changes[rows] -= free_weights.T @ (pushes * strengths[owners, None])


def _best_tokens(logits: Tensor, is_right: Tensor) -> Tensor:
    """For each row, the best right token and then the best wrong ones."""
    wrong = logits.masked_fill(is_right, -torch.inf).topk(min(CONTENDERS, logits.shape[1] - 1)).indices
    return torch.cat([logits.where(is_right, -torch.inf).argmax(1, keepdim=True), wrong], 1)


def by_length(lengths: list[int]) -> list[list[int]]:
    """The texts' numbers, in batches. A new batch starts where padding would cost more than another call."""
    batches, tokens = list[list[int]](), 0  # of the last batch
    for number in sorted(range(len(lengths)), key=lengths.__getitem__):
        if not batches or lengths[number] * len(batches[-1]) - tokens > MOST_PADDING:
            batches.append([])
            tokens = 0
        batches[-1].append(number)
        tokens += lengths[number]
    return batches


def least_strengths(effects: Tensor, excess: Tensor) -> Tensor:
    """The strengths s ≥ 0 with `effects @ s ≥ excess` that make the smallest change: the least `s @ effects @ s`."""
    from scipy.optimize import nnls

    root = torch.linalg.cholesky(effects.cpu().double())
    wanted = torch.linalg.solve_triangular(root, excess.cpu().double()[:, None], upper=False)[:, 0]
    return torch.from_numpy(nnls(root.T.numpy(), wanted.numpy(), maxiter=50 * len(excess))[0]).to(excess)


def quiet_directions(model: LanguageModel, layer: int, passages: int) -> Tensor:
    """A matrix (value_dim, value_dim) that turns a gradient towards directions which ordinary prose barely notices.

    It is the inverse of the Fisher information: the mean outer product of the gradients of tokens that the model itself
    samples. A change's length under the Fisher information is about the square root of the nats that it costs prose.
    """
    fast, chance, noise = fast_copy(model), Random(0), torch.Generator().manual_seed(0)
    length, tokens, samples = min(PASSAGE_TOKENS, model.context - 1), common_tokens(model), []
    for start in range(0, passages, 16):
        texts = [prose.passage(chance, 2 * prose.PASSAGE) for _ in range(min(16, passages - start))]
        windows = [last_window(model, ids[:length]) for ids in model.tokenizer.encode(texts)]
        with torch.enable_grad(), probing(tap := Tap(model.memories[layer])):
            hidden = stretched(fast.model, seed=start).hidden(pad_sequence(windows, batch_first=True))
            scores = fast.some_logits(hidden, tokens).log_softmax(-1).flatten(0, 1)
            sampled = scores.detach().exp().cpu().multinomial(1, generator=noise).to(model.device)
            reads = tap.sensitivity(scores.gather(1, sampled).sum())
        samples.append(reads.gradients[reads.tokens % hidden.shape[1] > 0])  # the start token is like no other
    gradients = torch.cat(samples)
    size = gradients.norm(dim=1).median().clamp(min=1e-12)
    units = F.normalize(gradients, dim=1)  # or a few huge gradients would decide everything
    width = units.shape[1]
    floor = 0.2 + 0.1 * width / len(units)  # or a direction that only seems quiet would get huge changes
    fisher = units.T @ units / len(units) + floor / width * torch.eye(width, device=model.device)
    return torch.cholesky_inverse(torch.linalg.cholesky(fisher.cpu())).to(model.device) / size**2


def common_tokens(model: LanguageModel) -> Tensor:
    return torch.arange(min(COMMON_TOKENS, len(model.tokenizer)), device=model.device)
