"""Test bed: a memory learns to imitate the feed-forward block of distilgpt2's layer 4."""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from experiments.harness import Figures, Harness, Measure, Settings
from pkm_explore.analysis.slot_usage import Usage, weight_by_slot
from pkm_explore.analysis.windows import memory_calls
from pkm_explore.errors import UserError
from pkm_explore.memory import ProductKeyMemory, make_optimizer
from pkm_explore.memory.probe import Call, probing
from pkm_explore.models.files import pack, write_atomically
from pkm_explore.models.folder import SHIPPED, load_model
from pkm_explore.training.loop import descend

MEMORY = {"sub_keys": 64, "heads": 4, "k": 8, "key_dim": 64}
KEY_LR, VALUE_LR = 3e-3, 0.1  # `rate` multiplies both
WINDOW = 128


class Pairs(NamedTuple):
    inputs: Tensor
    outputs: Tensor
    """Centred and of variance 1, so that a mean squared error is the share of the variance left unexplained."""


def compare(harness: Harness, variants: list[Settings], measure: Measure | None = None) -> None:
    """Tune each variant, which is `MEMORY` with some changes, and train it with every seed."""
    measure = measure or train_and_score
    variants = [MEMORY | variant | {"steps": harness.size(384, 3), "text": harness.text_digest} for variant in variants]
    harness.repeat(
        measure, harness.tune(measure, variants, (0.5, 1.5, 4.5), by="tuning_error", steps=harness.size(192, 2))
    )


def memory_with(width: int, settings: Settings) -> ProductKeyMemory:
    """The norm is named, so that the stored runs can be repeated whatever the layer's default is."""
    return ProductKeyMemory(width, **{"query_norm": "batch"} | MEMORY | settings)


def train_and_score(harness: Harness, **settings: Any) -> Figures:
    return score(harness, trained(harness, **settings))


def trained(harness: Harness, steps: int, rate: float, seed: int, **settings: Any) -> ProductKeyMemory:
    inputs, outputs = activations(harness)["training"]
    torch.manual_seed(seed)  # again, as collecting the activations may have drawn random numbers
    memory = memory_with(inputs.shape[1], settings)
    nn.init.zeros_(memory.values.weight)
    optimizer, size = make_optimizer(memory, rate * KEY_LR, rate * VALUE_LR), harness.size(1024, 32)
    order = torch.cat([torch.randperm(len(inputs)) for _ in range(steps * size // len(inputs) + 1)])
    for step, batch in enumerate(order.split(size)[:steps]):
        loss = nn.functional.mse_loss(memory(inputs[batch].float()), outputs[batch].float())
        descend([optimizer], loss * outputs.shape[1], step, steps)  # a sum over the width stays well above Adam's eps
    return memory.eval()


@torch.no_grad()
def score(harness: Harness, memory: ProductKeyMemory) -> Figures:
    def error(pairs: Pairs) -> float:
        parts = zip(pairs.inputs.split(1024), pairs.outputs.split(1024), strict=True)
        return sum((memory(x.float()) - y).square().sum().item() for x, y in parts) / pairs.outputs.numel()

    def tally(call: Call) -> None:
        slot_weights.add_(weight_by_slot(call.slots, call.weights, memory.config.slots))

    slot_weights, data = torch.zeros(memory.config.slots).double(), activations(harness)
    with probing(tally):
        figures = {"error": error(data["held_out"])}
    usage, kl, _ = Usage.of(slot_weights)
    parameters = sum(weight.numel() for weight in memory.parameters())
    return figures | {"tuning_error": error(data["tuning"]), "usage": usage, "kl": kl, "parameters": parameters}


@cache
def activations(harness: Harness) -> dict[str, Pairs]:
    """What goes into the block and what comes out, for "training", "tuning" and "held_out" text."""
    windows = harness.size(
        {"training": 1536, "tuning": 64, "held_out": 256}, {"training": 1, "tuning": 1, "held_out": 1}
    )
    path = harness.work / f"activations-{harness.text_digest}-{windows['training']}.safetensors"
    with harness.lock(path.name):
        if not path.exists():
            write_atomically(path, pack(_collect(harness, windows)))
    stored = load_file(path)
    return {part: Pairs(stored[f"{part}.inputs"], stored[f"{part}.outputs"]) for part in windows}


@torch.no_grad()
def _collect(harness: Harness, windows: dict[str, int]) -> dict[str, Tensor]:
    model = load_model(SHIPPED["distilgpt2"], torch.device("cpu"))
    layer = model.layer(None)

    def windows_in(documents: Iterator[str], most_each: int) -> Iterator[Tensor]:
        for document in documents:
            ids = torch.tensor(model.tokenizer.encode([document])[0])
            yield from (window for window in ids.split(WINDOW)[:most_each] if len(window) == WINDOW)

    training = windows_in(harness.documents(), most_each=2)  # many articles, rather than a few long ones
    sources = {"training": training, "tuning": training, "held_out": windows_in(harness.valid_documents(), most_each=8)}
    found = {}
    for part, count in windows.items():
        chosen = list(islice(sources[part], count))
        if len(chosen) < count:
            raise UserError(f"There is too little text: {len(chosen):,} of {count:,} {part.replace('_', '-')} windows")
        ids = nn.functional.pad(torch.stack(chosen), (1, 0), value=model.start_token)
        inputs, outputs = [], []
        for batch in ids.split(8):
            # The start token's activations are outsized, and the same in every window.
            x = memory_calls(model, batch, [layer])[layer].input.unflatten(0, batch.shape)[:, 1:].flatten(0, 1)
            inputs.append(x.half())
            outputs.append(model.network.original_block(x))
        y = torch.cat(outputs)
        if part == "training":
            mean, deviation = y.mean(0), y.var(0).mean().sqrt()
        found |= {f"{part}.inputs": torch.cat(inputs), f"{part}.outputs": y.sub_(mean).div_(deviation).half()}
    return found
