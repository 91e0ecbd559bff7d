"""Does top-k attention over-focus, is it harder to train, and does a low-rank term help?"""

from statistics import fmean

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from experiments.beds.summarising import EVERY, SMALL, case, reader_of, with_gist
from experiments.harness import Figures, Harness
from pkm_explore.attention.gist import Gist
from pkm_explore.attention.state_search import ExactIndex

NAMES, PAIRS, WIDTH = 512, 128, 32
LISTS_A_STEP, POINTS = 2, 20


def measure_error(harness: Harness, part: str, k: int, gist: int, seed: int) -> Figures:
    """How far a pretrained model's next-token distribution moves from that under full attention."""
    reader, (document, ids) = reader_of(SMALL), case(harness, seed)
    full = reader.logits(document, ids, EVERY).log_softmax(-1)
    document = with_gist(document, gist)
    moved = reader.logits(document, ids, k).log_softmax(-1)
    searches = reader.searches(document, ids, k)
    mass = torch.cat([hits.scores.logsumexp(-1) - document.index.log_total(queries) for queries, hits in searches])
    return {"kl": (full.exp() * (full - moved)).sum(-1).mean().item(), "mass": mass.exp().mean().item()}


class Recall(nn.Module):
    """One attention head that must learn to find a key among pairs, and name its value."""

    def __init__(self, k: int, gist: int) -> None:
        super().__init__()
        self.k, self.gist = k, gist
        self.query, self.key, self.value = (nn.Embedding(NAMES, WIDTH) for _ in range(3))
        self.answer = nn.Linear(WIDTH, NAMES)

    def forward(self, keys: Tensor, values: Tensor) -> Tensor:
        """A list (pair,) twice -> logits (pair, name), for each of its keys in turn."""
        states, queries = self.key(keys) + self.value(values), self.query(keys) / WIDTH
        hits = ExactIndex(states).search(queries, self.k)
        if self.gist:
            return self.answer(Gist(states, self.gist).attend(queries, hits))
        return self.answer(
            F.embedding_bag(hits.positions, states, per_sample_weights=hits.scores.softmax(-1), mode="sum")
        )


def measure_learning(harness: Harness, part: str, k: int, gist: int, steps: int, rate: float, seed: int) -> Figures:
    """Every list is new, so accuracy during training is accuracy on unseen lists."""
    model, accuracies = Recall(k, gist), []
    optimizer = torch.optim.Adam(model.parameters(), rate, fused=True)
    for _ in range(steps):
        lists = [(torch.randperm(NAMES)[:PAIRS], torch.randint(NAMES, (PAIRS,))) for _ in range(LISTS_A_STEP)]
        logits, answers = torch.cat([model(*pairs) for pairs in lists]), torch.cat([values for _, values in lists])
        optimizer.zero_grad()
        F.cross_entropy(logits, answers).backward()
        optimizer.step()
        accuracies.append((logits.argmax(-1) == answers).float().mean().item())
    stride = steps // POINTS
    return {
        "step": list(range(stride, steps + 1, stride)),
        "accuracy": [fmean(accuracies[start : start + stride]) for start in range(0, steps, stride)],
        "mean_error": 1 - fmean(accuracies),
    }


def run(harness: Harness) -> None:
    ks = harness.size((1, 4, 16, 64, 256, 1024), (1, 4))
    errors = [{"part": "error", "k": k, "gist": gist, "text": harness.text_digest} for k in ks for gist in (0, 64)]
    harness.repeat(measure_error, errors)
    ways = [(PAIRS, 0), (16, 0), (16, 16), (4, 0), (4, 16)]
    variants = [{"part": "learning", "k": k, "gist": gist, "steps": harness.size(1500, POINTS)} for k, gist in ways]
    harness.repeat(measure_learning, harness.tune(measure_learning, variants, (0.01, 0.03, 0.1), by="mean_error"))
