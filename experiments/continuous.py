"""The output of hard top-k jumps where two slots change places. Does that matter?"""

from typing import Any

import torch
from torch import Tensor

from experiments.beds.imitation import activations, compare, score, trained
from experiments.harness import Figures, Harness
from pkm_explore.memory import ProductKeyMemory


@torch.no_grad()
def median_jump(memory: ProductKeyMemory, inputs: Tensor) -> float:
    """The change in the output across a point where the set of slots changes, as a share of the output's size.

    Such a point is found by halving the line between two inputs until its ends all but touch.
    """

    def slots(x: Tensor) -> Tensor:
        return memory.search(memory.queries(x)).slots[..., : memory.config.k].sort().values.flatten(1)

    memory, (near, far) = memory.double(), inputs.double().chunk(2)
    at_start = slots(near)
    for _ in range(30):
        middle = (near + far) / 2
        unchanged = (slots(middle) == at_start).all(1, keepdim=True)
        near, far = middle.where(unchanged, near), far.where(unchanged, middle)
    before, after = memory(near), memory(far)
    return ((after - before).norm(dim=1) / before.norm(dim=1)).nanmedian().item()


def measure(harness: Harness, **settings: Any) -> Figures:
    memory, inputs = trained(harness, **settings), activations(harness)["held_out"].inputs
    return score(harness, memory) | {
        "jump": median_jump(memory, inputs[torch.randperm(len(inputs))[: harness.size(256, 8)]])
    }


def run(harness: Harness) -> None:
    variants = [{"k": k, "continuous": continuous} for k in (2, 8, 32) for continuous in (False, True)]
    compare(harness, [variant | {"sub_keys": harness.size(64, 8)} for variant in variants], measure)
