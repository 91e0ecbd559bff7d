"""Can a memory go into a model that has nothing to do with text?"""

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import Tensor, nn

from experiments.capacity import WIDTH, block_and_operations, count_weights
from experiments.harness import Figures, Harness
from pkm_explore.memory import make_optimizer
from pkm_explore.training.loop import descend

SUB_KEYS = 16


class Classifier(nn.Module):
    def __init__(self, block: nn.Module | None) -> None:
        super().__init__()
        convolution = [nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()]
        self.features = nn.Sequential(*convolution, nn.Linear(8 * 4 * 4, WIDTH), nn.LayerNorm(WIDTH))
        self.block, self.digit = block, nn.Linear(WIDTH, 10)

    def forward(self, images: Tensor) -> Tensor:
        x = self.features(images)
        return self.digit(x if self.block is None else x + self.block(x))


def measure(harness: Harness, block: str, passes: int, rate: float, seed: int) -> Figures:
    digits = load_digits()
    images, labels = torch.tensor(digits.images).float()[:, None] / 16, torch.tensor(digits.target)
    # The same split for every seed, or the tuning would have seen other seeds' test images.
    training, tuning, test = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0)).split(
        [900, 297, 600]
    )
    model = Classifier(None if block == "none" else block_and_operations(block, "parameters", SUB_KEYS)[0])
    optimizer = make_optimizer(model, rate)
    batches = [batch for _ in range(passes) for batch in training[torch.randperm(len(training))].split(60)]
    for step, batch in enumerate(batches):
        descend([optimizer], F.cross_entropy(model(images[batch]), labels[batch]), step, len(batches))
    with torch.no_grad():
        logits = model.eval()(images)
    return {
        "accuracy": (logits.argmax(-1) == labels)[test].float().mean().item(),
        "loss": F.cross_entropy(logits[test], labels[test]).item(),
        "tuning_loss": F.cross_entropy(logits[tuning], labels[tuning]).item(),
        "parameters": count_weights(model),
    }


def run(harness: Harness) -> None:
    variants = [{"block": block, "passes": harness.size(30, 1)} for block in ("none", "memory", "feed-forward")]
    tuned = harness.tune(measure, variants, (0.001, 0.003, 0.01), by="tuning_loss")
    harness.run(
        "final", measure, [variant | {"seed": seed} for seed in range(harness.size(10, 2)) for variant in tuned]
    )
