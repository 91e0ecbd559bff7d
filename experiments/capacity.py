"""How many random facts can a block hold, for its operations and for its weights?"""

import torch
import torch.nn.functional as F
from torch import nn

from experiments.harness import Figures, Harness
from pkm_explore.course.rivals import Experts, FeedForward
from pkm_explore.memory import ProductKeyMemory, make_optimizer
from pkm_explore.training.loop import descend

WIDTH, LABELS, BATCH = 64, 256, 512
HEADS, K, KEY_DIM = 2, 8, 32
EXPERTS, CHOSEN = 8, 2
RIVALS = [(kind, equal) for kind in ("feed-forward", "experts") for equal in ("operations", "parameters")]


def block_and_operations(kind: str, equal: str, sub_keys: int) -> tuple[nn.Module, int]:
    """A memory of `sub_keys`² slots or a rival sized to match it, and its multiplications for one input."""
    memory = ProductKeyMemory(WIDTH, sub_keys, HEADS, K, KEY_DIM, query_norm="batch")
    operations = HEADS * (WIDTH * KEY_DIM + sub_keys * KEY_DIM + K * WIDTH)
    if kind == "memory":
        return memory, operations
    copies, used, routing = (EXPERTS, CHOSEN, EXPERTS * WIDTH) if kind == "experts" else (1, 1, 0)
    if equal == "operations":
        hidden = round((operations - routing) / (used * 2 * WIDTH))
    else:
        hidden = round((count_weights(memory) - routing - copies * WIDTH) / (copies * (2 * WIDTH + 1)))
    rival = Experts(WIDTH, EXPERTS, hidden, CHOSEN) if kind == "experts" else FeedForward(WIDTH, hidden)
    return rival, routing + used * 2 * WIDTH * hidden


def count_weights(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())


def measure(
    harness: Harness, kind: str, equal: str, sub_keys: int, facts: int, passes: int, rate: float, seed: int
) -> Figures:
    inputs, labels = torch.randn(facts, WIDTH), torch.randint(LABELS, (facts,))
    block, operations = block_and_operations(kind, equal, sub_keys)
    model = nn.Sequential(block, nn.Linear(WIDTH, LABELS))
    optimizer = make_optimizer(model, rate)
    batches = [batch for _ in range(passes) for batch in torch.randperm(facts).split(BATCH)]
    for step, batch in enumerate(batches):
        loss = F.cross_entropy(model(inputs[batch]), labels[batch])
        if isinstance(block, Experts):
            loss = loss + 0.01 * block.imbalance(inputs[batch])
        descend([optimizer], loss, step, len(batches))
    with torch.no_grad():
        answers = torch.cat([model.eval()(part).argmax(-1) for part in inputs.split(BATCH)])
    learned = int((answers == labels).sum())
    return {"learned": learned, "missed": facts - learned, "operations": operations, "parameters": count_weights(block)}


def run(harness: Harness) -> None:
    task = {"facts": harness.size(32_768, 256), "passes": harness.size(16, 2)}
    variants = [
        {"kind": kind, "equal": equal, "sub_keys": sub_keys} | task
        for sub_keys in harness.size((16, 32, 64, 128), (4, 8))
        for kind, equal in [("memory", ""), *RIVALS]
    ]
    harness.repeat(measure, harness.tune(measure, variants, (0.003, 0.01, 0.03), by="missed"))
