"""Does a shallow model with a memory beat one twice as deep, and is it faster?"""

from experiments.beds.language import time_model, train_and_score
from experiments.harness import Harness, Settings

# Four layers with a memory are `tiny`, and without one its twin.
MODELS = [
    {"layers": layers, "memory": memory, "attention": "standard"} for layers in (2, 4) for memory in (False, True)
]


def tuned_models(harness: Harness) -> list[Settings]:
    variants = [model | {"tokens": harness.size(15_000_000, 256), "text": harness.text_digest} for model in MODELS]
    return harness.tune(train_and_score, variants, (1, 2, 4), by="tuning_loss", tokens=harness.size(2_500_000, 128))


def run(harness: Harness) -> None:
    harness.repeat(train_and_score, tuned_models(harness))
    harness.repeat(time_model, MODELS, "timing")
