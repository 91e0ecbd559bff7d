"""What the benchmark `layer_speed` times: each contender, and each job as a function of no arguments."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from itertools import cycle
from typing import NamedTuple

import torch
from torch import nn

from experiments.timing import Work
from pkm_explore.memory import ProductKeyMemory, make_optimizer, reference_path

WIDTH, HEADS, K, KEY_DIM = 256, 4, 32, 128
BATCHES = 4  # taken in turn, so that a call does not find the last call's rows in the cache


class Contender(NamedTuple):
    module: nn.Module
    optimizer: torch.optim.Optimizer
    path: Callable[[], AbstractContextManager] = nullcontext


def build(name: str, sub_keys: int, device: str) -> Contender:
    module: nn.Module
    with torch.device(device):
        if name == "peer":
            from product_key_memory import PKM  # only here, since `make gpu` must run without it

            module = PKM(WIDTH, heads=HEADS, num_keys=sub_keys, topk=K, dim_head=KEY_DIM // 2)
        elif name == "feed-forward":
            module = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))
        else:
            flat = name == "flat keys"
            module = ProductKeyMemory(WIDTH, sub_keys, HEADS, K, KEY_DIM, query_norm="batch", flat_keys=flat)
            return Contender(module, make_optimizer(module), reference_path if name == "reference" else nullcontext)
    return Contender(module, torch.optim.Adam(module.parameters(), fused=True))


def precision(device: str) -> AbstractContextManager:
    return torch.autocast("cuda", torch.bfloat16) if device == "cuda" else nullcontext()


def forward(contender: Contender, tokens: int, device: str) -> Work:
    module, batches = contender.module.eval(), cycle(torch.randn(BATCHES, 1, tokens, WIDTH, device=device))

    def job() -> None:
        with contender.path(), torch.no_grad(), precision(device):
            module(next(batches))

    return job


def training_step(contender: Contender, tokens: int, device: str) -> Work:
    """Forward, backward down to the input, and the optimiser's step."""
    module, batches = contender.module.train(), cycle(torch.randn(BATCHES, 2, 1, tokens, WIDTH, device=device))

    def job() -> None:
        x, upstream = next(batches)
        with contender.path():
            with precision(device):
                output = module(x.detach().requires_grad_())
            output.backward(upstream.to(output.dtype))
            contender.optimizer.step()
            contender.optimizer.zero_grad()

    return job


@torch.no_grad()
def floor(layer: ProductKeyMemory, tokens: int, device: str) -> Work:
    """What no selection can save: PyTorch's matmul with the sub-keys, into a ready buffer, and reading the rows."""
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    keys, prepared = layer.eval().keys.flatten(0, 1).mT.to(dtype).contiguous(), []
    for x in torch.randn(BATCHES, tokens, WIDTH, device=device):
        queries = layer.queries(x)
        scores, slots = layer.search(queries)
        halves = queries.view(tokens, 2 * HEADS, -1).transpose(0, 1).to(dtype).contiguous()
        prepared.append((halves, *layer.bags(slots, scores.softmax(-1))))
    batches, buffer = cycle(prepared), keys.new_empty(2 * HEADS, tokens, layer.config.sub_keys)

    def job() -> None:
        halves, slots, weights = next(batches)
        with torch.no_grad():
            torch.bmm(halves, keys, out=buffer)
            layer.values(slots, weights)

    return job


def queries(layer: ProductKeyMemory, tokens: int, device: str) -> Work:
    """The query's projection and normalisation, which the floor leaves out."""
    batches = cycle(torch.randn(BATCHES, tokens, WIDTH, device=device))

    def job() -> None:
        with torch.no_grad(), precision(device):
            layer.queries(next(batches))

    return job
