"""Train a fact memory's queries and sub-keys, so that each phrase reads slots that nothing else reads.

Every phrase is dealt one slot in each head. These all lie in one corner of the grid. The queries and sub-keys then
learn two things: a phrase finds its own slots in any context, and all other text lands outside the corner, where the
slots are empty. The values play no part in this, so the layers above the memory are never run.
"""

import math
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pkm_explore.editing.fact_memory.phrases import phrase_inputs, phrase_named, phrases_of, prose_inputs
from pkm_explore.editing.near_misses import near_misses
from pkm_explore.errors import UserError
from pkm_explore.memory import MemoryConfig, ProductKeyMemory, product_topk
from pkm_explore.models.facts import Fact, phrase_of
from pkm_explore.models.fast_copy import fast_copy
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.products import has_bfloat16

SHARPNESS = 30  # a half's score is its cosine with a sub-key, times this
DIRECTIONS = 512  # of the input that queries are made from
CONTEXTS, PASSAGES = 12, 1000  # the first for each phrase
LEAST_TEXTS = 1000  # a few phrases get more contexts each, or we could not tell what a context does to them
DRAWS, LEAST_STEPS, BATCH, RATE = 120, 40, 512, 0.015  # training draws each phrase DRAWS times
EXAGGERATION = 1.5  # of what a context does, so that an unseen one is no surprise
KEEPING_OUT = 2  # the weight of other text in the loss


def address(
    model: LanguageModel, layer: int, facts: Sequence[Fact], size: float, seed: int, progress: Callable[[float], Any]
) -> dict[int, tuple[str, ...]]:
    """Set the memory's query and sub-keys, and return the phrase that each dealt slot is for.

    `size` scales how much prose is read. `progress` is told the share of the work that is done.
    """
    memory, chance, fast = model.memories[layer], Random(seed), fast_copy(model).model
    _corner(len({phrase_of(fact.subject) for fact in facts}), memory.config)  # to refuse too many at once
    phrases = phrases_of(model, facts)
    corner = _corner(len(phrases), memory.config)
    names, taken = [phrase.name for phrase in phrases], {phrase.text for phrase in phrases}
    contexts = max(CONTEXTS, LEAST_TEXTS // len(phrases))
    made_up = (miss for name in names for miss in near_misses(model, name, contexts // 3, chance, names))
    misses = [phrase_named(model, miss) for miss in made_up if phrase_of(miss) not in taken]
    inputs = phrase_inputs(fast, layer, phrases * contexts + misses, chance)
    own, near = inputs.split([contexts * len(phrases), len(misses)])
    others = torch.cat([near, prose_inputs(fast, layer, int(PASSAGES * size), phrases, chance)])
    progress(0.5)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        codes = _train_keys(memory, own.unflatten(0, (contexts, -1)), others, corner, progress)
    slots = codes[:, 0::2] * memory.config.sub_keys + codes[:, 1::2]
    return {slot: (phrase.text,) for phrase, dealt in zip(phrases, slots.tolist(), strict=True) for slot in dealt}


def _corner(phrases: int, config: MemoryConfig) -> int:
    """How many of each half's sub-keys are for the phrases. The corner stays at most two thirds full."""
    roomy = math.ceil(math.sqrt(1.5 * phrases * config.heads))
    if roomy > 0.875 * config.sub_keys:
        raise UserError(f"These facts need slots for {phrases:,} names, which is more than the memory has room for")
    return max(roomy, min(phrases, config.sub_keys // 2))


@torch.enable_grad()
def _train_keys(
    memory: ProductKeyMemory, own: Tensor, others: Tensor, corner: int, progress: Callable[[float], Any]
) -> Tensor:
    """Returns each phrase's sub-keys, (phrase, half). The halves of all heads are numbered together.

    `own` (context, phrase, dim) are the phrases' inputs. `others` (token, dim) must read empty slots.
    """
    halves, width, device = 2 * memory.config.heads, memory.config.key_dim // 2, own.device
    means = own.mean(0)
    wobbles = (own - means).flatten(0, 1)  # what a context does to a phrase
    centre, basis = _telling_directions(means, wobbles, others[torch.randperm(len(others))[:8000]])
    means, wobbles, others = (means - centre) @ basis, wobbles @ basis, (others - centre) @ basis
    projection = (torch.randn(basis.shape[1], halves * width) / len(basis) ** 0.5).to(device)
    directions = F.normalize(torch.randn(halves, memory.config.sub_keys, width), dim=-1).to(device)

    def keys() -> Tensor:
        return F.normalize(directions, dim=-1) * SHARPNESS / width**0.5

    def scores(inputs: Tensor) -> Tensor:
        """(token, half, sub-key), as the layer computes them with `query_norm="layer"`."""
        queries = F.layer_norm((inputs @ projection).view(-1, halves, width), (width,))
        return torch.einsum("tsd,snd->tsn", queries, keys())

    codes, steps = _deal(scores(means)[..., :corner]).to(device), max(DRAWS * len(means) // BATCH, LEAST_STEPS)
    optimizer = torch.optim.Adam([projection.requires_grad_(), directions.requires_grad_()], RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / steps)
    for step in range(steps):
        chosen = torch.randint(len(means), (BATCH,))
        phrases = means[chosen] + EXAGGERATION * wobbles[torch.randint(len(wobbles), (BATCH,))]  # in any context
        batch = torch.cat([phrases, others[torch.randint(len(others), (BATCH * 3 // 4,))]])
        with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device)):
            scored = scores(batch)
        choices = scored.float().log_softmax(-1)
        finding_own = -choices[:BATCH].gather(2, codes[chosen, :, None]).mean()
        inside = choices[BATCH:, :, :corner].exp().sum(-1)
        staying_out = -(1.0001 - inside[:, 0::2] * inside[:, 1::2]).log().mean()  # one half outside is enough
        optimizer.zero_grad()
        (finding_own + KEEPING_OUT * staying_out).backward()
        optimizer.step()
        schedule.step()
        progress(0.5 + 0.5 * (step + 1) / steps)

    # Rounded to 16 bits now, since that is how they are stored.
    weight = (basis @ projection.detach()).T.half().float()
    memory.query.weight.data, memory.query.bias.data = weight.contiguous(), -weight @ centre
    memory.keys.data = keys().detach().view_as(memory.keys).half().float()
    return codes


def _telling_directions(means: Tensor, wobbles: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """A centre, and the directions (dim, direction) in which phrases differ much and their contexts matter little.

    Without them, half as many near misses again would read a phrase's slots.
    """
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


def _deal(scores: Tensor) -> Tensor:
    """Give each phrase, in each head, the best slot that is still free: (phrase, half, corner) -> (phrase, half).

    Names that are alike then share sub-keys, which a large table needs.
    """
    corner = scores.shape[-1]
    wishes = product_topk(scores[:, 0::2], scores[:, 1::2], min(48, corner**2)).slots.flatten(0, 1).tolist()
    leftovers, taken, codes = iter(torch.randperm(corner**2).tolist()), set(), []
    for wished in wishes:
        slot = next(slot for choices in (wished, leftovers) for slot in choices if slot not in taken)
        taken.add(slot)
        codes.append(divmod(slot, corner))
    return torch.tensor(codes).view(len(scores), -1)
