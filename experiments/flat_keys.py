"""Do product keys beat a whole key for every slot?"""

from typing import Any

import torch

from experiments.beds.imitation import compare, memory_with
from experiments.harness import Figures, Harness
from experiments.timing import median_seconds


@torch.no_grad()
def time_layer(harness: Harness, seed: int, **settings: Any) -> Figures:
    memory, x = memory_with(768, settings).eval(), torch.randn(256, 768)
    return {"microseconds_a_token": 1e6 * median_seconds(lambda: memory(x), harness.size(5, 1)) / len(x)}


def run(harness: Harness) -> None:
    def both_kinds(sizes: tuple[int, ...]) -> list[dict[str, Any]]:
        return [{"sub_keys": n, "flat_keys": flat} for n in harness.size(sizes, (4, 8)) for flat in (False, True)]

    compare(harness, both_kinds((16, 32, 64)))
    harness.repeat(time_layer, both_kinds((16, 32, 64, 128, 256)), "timing")
