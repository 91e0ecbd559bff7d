"""Train a fact memory's queries and sub-keys, so that each phrase reads slots that nothing else reads.

Every phrase is dealt one slot in each head. These all lie in one corner of the grid. The queries and sub-keys then
learn two things: a phrase finds its own slots in any context, and all other text lands outside the corner, where the
slots are empty. The values play no part in this, so the layers above the memory are never run.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from random import Random
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pkm_explore.editing import prose
from pkm_explore.editing.fact_memory.phrases import (
    Phrase,
    in_context,
    last_inputs,
    phrase_named,
    phrases_of,
    prose_inputs,
)
from pkm_explore.editing.near_misses import near_misses
from pkm_explore.errors import UserError
from pkm_explore.memory import MemoryConfig, product_topk
from pkm_explore.models.facts import Fact, phrase_of
from pkm_explore.models.fast_copy import fast_copy
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.products import has_bfloat16

SHARPNESS = 30  # a half's score is its cosine with a sub-key, times this
TOO_COMMON = 4e-5  # of all tokens of prose
DIRECTIONS = 512  # of the input that queries are made from
CONTEXTS, EPOCHS, LEAST_STEPS, BATCH, RATE = 12, 10, 40, 512, 0.03


class Samples(NamedTuple):
    """Inputs of the memory."""

    inputs: Tensor  # (sample, dim), each at the end of a phrase
    owners: Tensor  # (sample,), which phrase. Those beyond the table's own are names from prose.
    others: Tensor  # (token, dim), which must read empty slots


def address(
    model: LanguageModel, layer: int, facts: Sequence[Fact], size: float, seed: int, progress: Callable[[float], Any]
) -> dict[int, tuple[str, ...]]:
    """Set the memory's query and sub-keys, and return the phrase that each dealt slot is for.

    `size` scales how much prose is read. `progress` is told the share of the work that is done.
    """
    memory, chance = model.memories[layer], Random(seed)
    _corner(len({phrase_of(fact.subject) for fact in facts}), memory.config)  # to refuse too many at once
    passages = model.tokenizer.encode([prose.passage(chance, 160) for _ in range(int(4000 * size))])
    counts = Counter(token for ids in passages for token in ids)
    most = TOO_COMMON * counts.total()
    phrases = phrases_of(model, facts, common={token for token, count in counts.items() if count > most})
    corner = _corner(len(phrases), memory.config)
    samples = _sample(fast_copy(model).model, layer, phrases, passages[: len(passages) // 4], size, chance)
    progress(0.5)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        search = _KeyTrainer(samples, len(phrases), corner, memory.config)
        search.train(max(EPOCHS * CONTEXTS * len(phrases) // BATCH, LEAST_STEPS), progress)

    # Rounded to 16 bits now, since that is how they are stored.
    weight = (search.basis @ search.projection.detach()).T.half().float()
    memory.query.weight.data, memory.query.bias.data = weight.contiguous(), -weight @ search.centre
    memory.keys.data = search.scaled_keys().detach().view_as(memory.keys).half().float()
    slots = search.codes[:, 0::2] * memory.config.sub_keys + search.codes[:, 1::2]
    return {slot: (phrase.text,) for phrase, own in zip(phrases, slots.tolist(), strict=True) for slot in own}


def _corner(phrases: int, config: MemoryConfig) -> int:
    """How many of each half's sub-keys are for the phrases. The corner stays at most two thirds full."""
    roomy = math.ceil(math.sqrt(1.5 * phrases * config.heads))
    if roomy > 0.875 * config.sub_keys:
        raise UserError(f"These facts need slots for {phrases:,} names, which is more than the memory has room for")
    return max(roomy, min(phrases, config.sub_keys // 2))


def _sample(
    model: LanguageModel, layer: int, phrases: list[Phrase], passages: list[list[int]], size: float, chance: Random
) -> Samples:
    taken, own_names = {phrase.text for phrase in phrases}, [phrase.name for phrase in phrases if phrase.name]
    from_prose = dict.fromkeys(prose.some_name(chance) for _ in range(int(600 * size)))  # may be subjects one day
    names = [phrase_named(model, name) for name in from_prose if phrase_of(name) not in taken]
    counts = [CONTEXTS] * len(phrases) + [4] * len(names)
    owners = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    everyone = phrases + names
    inputs = last_inputs(model, layer, [in_context(model, everyone[owner], chance) for owner in owners.tolist()])
    each = max(4, int(2000 * size) // len(phrases))
    made_up = [miss for name in own_names for miss in near_misses(model, name, each, chance, own_names)]
    misses = [phrase_named(model, miss) for miss in made_up if phrase_of(miss) not in taken]
    near = last_inputs(model, layer, [in_context(model, miss, chance) for miss in misses])
    near = torch.cat([near, inputs[owners >= len(phrases)]])
    ordinary = prose_inputs(model, layer, passages, phrases)
    start = last_inputs(model, layer, [()] if model.start_token is not None else [])  # every later token attends to it
    balanced = [ordinary, *[near] * max(len(ordinary) // len(near), 1), *[start] * (len(ordinary) // 100)]
    return Samples(inputs, owners.to(inputs.device), torch.cat(balanced))


class _KeyTrainer:
    """The layer's query and sub-keys, in a form that trains well. The halves of all heads are numbered together."""

    def __init__(self, samples: Samples, phrases: int, corner: int, config: MemoryConfig) -> None:
        self.corner, self.halves, self.width = corner, 2 * config.heads, config.key_dim // 2
        sums = samples.inputs.new_zeros(int(samples.owners.max()) + 1, config.dim)
        means = sums.index_add(0, samples.owners, samples.inputs) / samples.owners.bincount()[:, None]
        wobbles = samples.inputs - means[samples.owners]  # what the context does to a phrase
        some_others = samples.others[torch.randperm(len(samples.others))[:8000]]
        self.centre, self.basis = _telling_directions(means, wobbles, some_others)

        self.means, self.others = (
            (means[:phrases] - self.centre) @ self.basis,
            (samples.others - self.centre) @ self.basis,
        )
        self.wobbles, self.owners = wobbles @ self.basis, samples.owners[samples.owners < phrases]
        self.projection = torch.randn(self.basis.shape[1], self.halves * self.width).to(means) / len(self.basis) ** 0.5
        inner = _clusters(self.queries(self.means), corner)
        outer = _clusters(self.queries((some_others - self.centre) @ self.basis), config.sub_keys - corner)
        self.keys = torch.cat([inner, outer], 1)
        self.codes = _deal(torch.einsum("tsd,snd->tsn", self.queries(self.means), inner)).to(means.device)

    def queries(self, features: Tensor) -> Tensor:
        """(token, direction) -> (token, half, width), normalised as by the layer's `query_norm="layer"`."""
        return F.layer_norm((features @ self.projection).view(-1, self.halves, self.width), (self.width,))

    def scaled_keys(self) -> Tensor:
        return F.normalize(self.keys, dim=-1) * SHARPNESS / self.width**0.5

    @torch.enable_grad()
    def train(self, steps: int, progress: Callable[[float], Any]) -> None:
        groups: list[dict[str, Any]] = [
            {"params": [self.keys.requires_grad_()]},
            {"params": [self.projection.requires_grad_()], "lr": RATE / 3},
        ]
        optimizer = torch.optim.Adam(groups, RATE, fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / steps)
        device = self.keys.device
        for step in range(steps):
            chosen, borrowed = torch.randint(len(self.owners), (BATCH,)), torch.randint(len(self.wobbles), (BATCH,))
            owners = self.owners[chosen]
            # Contexts are exaggerated, and borrowed from other phrases, so that an unseen one is no surprise.
            own = self.means[owners] + 1.4 * self.wobbles[chosen] + 0.7 * self.wobbles[borrowed]
            others = self.others[torch.randint(len(self.others), (BATCH * 3 // 4,))]
            with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device)):
                scores = torch.einsum("tsd,snd->tsn", self.queries(torch.cat([own, others])), self.scaled_keys())
            choices = scores.float().log_softmax(-1)
            finding_own = -choices[:BATCH].gather(2, self.codes[owners, :, None]).mean()
            inside = choices[BATCH:, :, : self.corner].exp().sum(-1)
            staying_out = -(1.0001 - inside[:, 0::2] * inside[:, 1::2]).log().mean()  # one half outside is enough
            optimizer.zero_grad()
            (finding_own + 1.5 * staying_out).backward()
            optimizer.step()
            schedule.step()
            progress(0.5 + 0.5 * (step + 1) / steps)


def _telling_directions(means: Tensor, wobbles: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """A centre, and the directions (dim, direction) in which phrases differ much and their contexts matter little."""
    centre = (means.mean(0) + others.mean(0)) / 2
    spread = (_moments(means - centre) + _moments(others - centre)) / 2
    floor = 1e-4 * spread.trace() / len(spread) * torch.eye(len(spread), device=spread.device)
    sizes, axes = torch.linalg.eigh(_moments(wobbles) + 0.1 * spread + floor)
    whitening = axes / sizes.sqrt()
    sizes, axes = torch.linalg.eigh(whitening.T @ (spread + floor) @ whitening)
    basis = whitening @ axes[:, -DIRECTIONS:] / sizes[-DIRECTIONS:] ** 0.25
    return centre, basis / ((others - centre) @ basis).std()


def _moments(rows: Tensor) -> Tensor:
    return rows.T @ rows / len(rows)


def _clusters(queries: Tensor, count: int) -> Tensor:
    """Spherical k-means for each half: (token, half, width) -> (half, count, width)."""
    points = queries.transpose(0, 1)
    centres = F.normalize(points[:, torch.randperm(max(len(queries), count))[:count] % len(queries)], dim=-1)
    for _ in range(4):
        nearest = (points @ centres.mT).argmax(-1, keepdim=True).expand_as(points)
        centres = F.normalize((1e-3 * centres).scatter_add(1, nearest, points), dim=-1)
    return F.normalize(centres + 0.01 * torch.randn_like(centres), dim=-1)  # so that no two are the same


def _deal(scores: Tensor) -> Tensor:
    """Give each phrase, in each head, the best slot that is still free: (phrase, half, corner) -> (phrase, half)."""
    corner = scores.shape[-1]
    wishes = product_topk(scores[:, 0::2], scores[:, 1::2], min(48, corner**2)).slots.flatten(0, 1).tolist()
    leftovers, taken, codes = iter(torch.randperm(corner**2).tolist()), set(), []
    for wished in wishes:
        slot = next(slot for choices in (wished, leftovers) for slot in choices if slot not in taken)
        taken.add(slot)
        codes.append(divmod(slot, corner))
    return torch.tensor(codes).view(len(scores), -1)
