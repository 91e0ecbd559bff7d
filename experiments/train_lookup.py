"""Trains the lookup demonstration on short lists, with ordinary attention.

The weights are written into --work. To ship them, copy the file to pkm_explore/attention/lookup.safetensors.
"""

import sys
from pathlib import Path

import torch
from safetensors.torch import save_model
from torch import Tensor

from experiments.harness import Figures, Harness
from pkm_explore.attention.lookup import ARROW, LONGEST_TRAINING_LIST, NAMES, VOCABULARY, untrained_model

FIRST_NAME = VOCABULARY.index(NAMES[0])
QUESTIONS_PER_STEP = 512
SHORTEST_TRAINING_LIST = 8
WARM_UP_STEPS_PER_PAIR = 50


def draw_batch(pairs: int) -> dict[str, Tensor]:
    """Random lists, each with as many questions as it has pairs."""
    lists = QUESTIONS_PER_STEP // pairs
    keys = torch.rand(lists, len(NAMES)).topk(pairs).indices + FIRST_NAME
    # Some values are keys of the same list, or the model need not tell "x → …" from "… → x".
    own = keys.gather(1, torch.randint(pairs, keys.shape))
    values = torch.where(torch.rand(keys.shape) < 0.25, own, torch.randint(FIRST_NAME, len(VOCABULARY), keys.shape))
    arrows = torch.full_like(keys, VOCABULARY.index(ARROW))
    asked = torch.randint(pairs, keys.shape)  # with repeats, or answers could be found by elimination
    start = torch.zeros(lists, 1, dtype=torch.long)
    return {
        "input_ids": torch.stack([keys, arrows, values], dim=-1).flatten(1),
        "decoder_input_ids": torch.cat([start, keys.gather(1, asked)], dim=1),
        "labels": torch.cat([start - 100, values.gather(1, asked)], dim=1),  # −100: no answer to the start token
    }


@torch.no_grad()
def start_looking_two_back(model: torch.nn.Module) -> None:
    """A value stands two tokens after its key. From a flat start the encoder does not find that out in this time."""
    bias = model.encoder.block[0].layer[0].SelfAttention.relative_attention_bias.weight  # (distance bucket, head)
    bias[2] += 6


def learning_rate(name: str, weight: Tensor) -> float:
    if "attention_bias" in name:
        return 0.05
    # T5 leaves its scores unscaled and starts its queries small instead, so each matrix steps by a share of its size.
    return (0.005 if name == "shared.weight" else 0.02) * weight.square().mean().sqrt().item()


def list_length(step: int) -> int:
    """Lists grow from 2 pairs during the warm-up, since matching a key is easiest to discover among few."""
    growing = 2 + step // WARM_UP_STEPS_PER_PAIR
    if growing < SHORTEST_TRAINING_LIST:
        return growing
    return int(torch.randint(SHORTEST_TRAINING_LIST, LONGEST_TRAINING_LIST + 1, ()))


def train(steps: int, seed: int) -> torch.nn.Module:
    torch.manual_seed(seed)
    model = untrained_model()
    start_looking_two_back(model)
    groups = [{"params": [weight], "lr": learning_rate(name, weight)} for name, weight in model.named_parameters()]
    optimizer = torch.optim.Adam(groups, betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, 2 * (1 - step / steps)))
    for step in range(1, steps + 1):
        loss = model(**draw_batch(list_length(step)), use_cache=False).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 200 == 0:
            print(f"step {step}: loss {loss.item():.4f}", file=sys.stderr)
    return model


def measure(harness: Harness, steps: int, seed: int) -> Figures:
    model = train(steps, seed).eval()
    with torch.no_grad():
        loss = model(**draw_batch(LONGEST_TRAINING_LIST), use_cache=False).loss.item()
    save_model(model.half(), str(weights_file(harness, steps, seed)))
    return {"loss": loss}


def weights_file(harness: Harness, steps: int, seed: int) -> Path:
    return harness.work / f"lookup-{steps}-{seed}.safetensors"


def run(harness: Harness, steps: int = 1600, seed: int = 0) -> None:
    steps = harness.size(steps, 2)
    harness.run("final", measure, [{"steps": steps, "seed": seed}])
    print(f"The weights are in {weights_file(harness, steps, seed)}", file=sys.stderr)
