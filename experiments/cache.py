"""A learned memory against remembered context: the continuous cache of Grave et al. (2017).

The cache predicts the tokens that followed similar hidden states earlier in the same document. The models are the
four-layer ones of the depth experiment, so after that nothing is trained.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from experiments.beds.language import held_out_text, trained, tuning_text
from experiments.depth import tuned_models
from experiments.harness import Figures, Harness
from pkm_explore.analysis.windows import NO_TARGET, batched, windows_of
from pkm_explore.models.language_model import LanguageModel

SIZES = (128, 2048)  # the model's own context, and far beyond it
SHARPNESS = torch.tensor([5.0, 10, 15, 20, 30, 45])
SHARES = torch.tensor([0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4])
CHUNK = 256


@torch.no_grad()
def read(model: LanguageModel, document: str) -> tuple[Tensor, Tensor, Tensor]:
    """For each token: the state that predicts it, its id, and the probability that the model gives it."""
    parts = []
    for batch in batched(model, windows_of(model, model.tokenizer.encode([document])[0])):
        predicted = batch.targets != NO_TARGET
        states, targets = model.hidden(batch.ids)[predicted], batch.targets[predicted]
        parts.append((states, targets, (-F.cross_entropy(model.logits(states), targets, reduction="none")).exp()))
    states, targets, probabilities = map(torch.cat, zip(*parts, strict=True))
    return states, targets, probabilities


def cache_probabilities(states: Tensor, targets: Tensor, size: int, sharpness: Tensor) -> Tensor:
    """(sharpness, token) what a softmax over the last `size` states gives each target. NaN where the cache is empty."""
    states, parts = F.normalize(states, dim=-1), []
    for now in torch.arange(len(states)).split(CHUNK):
        past = torch.arange(max(0, int(now[0]) - size), int(now[-1]) + 1)
        age = now[:, None] - past
        similarity = (states[now] @ states[past].T).masked_fill((age < 1) | (age > size), -torch.inf)
        weights = (sharpness[:, None, None] * similarity).softmax(-1)
        parts.append((weights * (targets[now, None] == targets[past])).sum(-1))
    return torch.cat(parts, dim=1)


def mixed_losses(readings: list[tuple[Tensor, Tensor, Tensor]], size: int, sharpness: Tensor, shares: Tensor) -> Tensor:
    """(share, sharpness) the mean loss when the cache gets that share of the prediction."""
    own = torch.cat([probabilities for _, _, probabilities in readings])
    cached = torch.cat([cache_probabilities(states, targets, size, sharpness) for states, targets, _ in readings], 1)
    return -own.lerp(cached.where(~cached.isnan(), own), shares[:, None, None]).log().mean(-1)


def measure(harness: Harness, **settings: Any) -> Figures:
    model = trained(harness, **settings)
    tuning, held_out = (
        [read(model, text) for text in texts] for texts in (tuning_text(harness), held_out_text(harness))
    )
    figures = {"perplexity": (-torch.cat([own for _, _, own in held_out]).log().mean()).exp().item()}
    for size in SIZES:
        share, sharp = divmod(int(mixed_losses(tuning, size, SHARPNESS, SHARES).argmin()), len(SHARPNESS))
        loss = mixed_losses(held_out, size, SHARPNESS[sharp, None], SHARES[share, None])
        chosen = {"perplexity": loss.exp(), "share": SHARES[share], "sharpness": SHARPNESS[sharp]}
        figures |= {f"{name}_{size}": value.item() for name, value in chosen.items()}
    return figures


def run(harness: Harness) -> None:
    harness.repeat(measure, [model for model in tuned_models(harness.of("depth")) if model["layers"] == 4])
