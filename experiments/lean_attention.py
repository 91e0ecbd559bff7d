"""How much do the lean kinds of attention lose, and what do they save?"""

import torch

from experiments.beds.language import time_model, train_and_score
from experiments.harness import Figures, Harness
from experiments.timing import median_seconds
from pkm_explore.attention.lean import KINDS, LeanAttention

MODELS = [{"layers": 4, "memory": False, "attention": kind} for kind in KINDS]
LAYER_WIDTH, LAYER_HEADS = 128, 4


@torch.no_grad()
def time_layer(harness: Harness, kind: str, length: int, seed: int) -> Figures:
    layer = LeanAttention(LAYER_WIDTH, LAYER_HEADS, kind, length, causal=True)
    x = torch.randn(max(1, harness.size(4096, 1) // length), length, LAYER_WIDTH)
    return {"microseconds_a_token": 1e6 * median_seconds(lambda: layer(x), harness.size(7, 1)) / (len(x) * length)}


def run(harness: Harness) -> None:
    variants = [model | {"tokens": harness.size(4_000_000, 256), "text": harness.text_digest} for model in MODELS]
    tuned = harness.tune(train_and_score, variants, (2, 4, 8), by="tuning_loss", tokens=harness.size(800_000, 128))
    harness.repeat(train_and_score, tuned)
    harness.repeat(time_model, MODELS, "timing")
    lengths = harness.size((32, 64, 128, 256, 512, 1024, 2048), (8, 16))
    kinds = ("standard", "efficient", "super")
    harness.repeat(time_layer, [{"kind": kind, "length": length} for length in lengths for kind in kinds], "timing")
