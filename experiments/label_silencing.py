"""Does silencing a slot lower the tokens that its label promotes?

The model reads stretches of --valid, which must lie outside its index. Slots are drawn at random from those that were
read there and whose labels promote something. Each is silenced, and the next token is predicted at two places: where
the slot was read most strongly, and at one of its reads drawn at random, which is usually faint.

The same passes score the tokens of the simple rule and, as a control, those of another slot's label.
"""

from random import Random
from statistics import fmean, median

import torch

import pkm_explore as pkm
from experiments.beds.labelling import most_pushed, stretches
from experiments.harness import Figures, Harness
from pkm_explore.analysis.prediction import next_log_probabilities
from pkm_explore.analysis.reading.trace import trace_tokens

LENGTH = 32  # tokens in a stretch


def measure(harness: Harness, model: str, count: int, slots: int, seed: int) -> Figures:
    loaded, chance = pkm.load(model), Random(seed)
    core, layer, names = loaded.core, loaded.core.layer(None), loaded.slots().index.names
    texts = stretches(loaded, harness.valid_documents(), count, LENGTH, chance)
    traces = [trace_tokens(core, tokens, layer) for tokens in texts]
    read, weights = torch.stack([trace.slots for trace in traces]), torch.stack([trace.weights for trace in traces])
    candidates = [slot for slot in read.unique().tolist() if names[slot].promoted]
    chosen = chance.sample(candidates, min(slots, len(candidates)))
    own = [names[slot].promoted for slot in chosen]
    rules = {"label": own, "simple": most_pushed(loaded, chosen), "control": own[1:] + own[:1]}
    found: dict[str, dict[str, list[float]]] = {rule: {"strongest": [], "random": [], "chance": []} for rule in rules}
    for number, slot in enumerate(chosen):
        silenced, reads = loaded.silence([slot]).core, (read == slot).nonzero()
        places = {"strongest": reads[weights[tuple(reads.T)].argmax()], "random": reads[chance.randrange(len(reads))]}
        for place, (text, position, *_) in places.items():
            ids = texts[text].ids[: position + 1]
            before, after = next_log_probabilities(core, ids), next_log_probabilities(silenced, ids)
            for rule, promoted in rules.items():
                found[rule][place] += (after < before)[promoted[number]].tolist()
                if place == "strongest":
                    found[rule]["chance"] += before[promoted[number]].exp().tolist()
    scores = {
        rule: {
            "tokens": len(lists["strongest"]),
            "lowered_at_strongest": fmean(lists["strongest"]),
            "lowered_at_random": fmean(lists["random"]),
            "median_probability": median(lists["chance"]),
        }
        for rule, lists in found.items()
    }
    return {"labels_that_promote": fmean(bool(name.promoted) for name in names), "scores": scores}


def run(harness: Harness, count: int = 500, slots: int = 300) -> None:
    sizes = harness.size({"count": count, "slots": slots}, {"count": 4, "slots": 8})
    models = harness.size(["distilgpt2", "tiny"], ["tiny"])
    harness.once(measure, [{"model": model, **sizes, "text": harness.text_digest} for model in models])
