"""Do a graft's slots mean more than the neurons of the block that they replaced?

A unit is a slot or a neuron, and --units of each kind are picked at random. The documents of --text are dealt into two
halves. A unit's ten strongest contexts in the first half are embedded and averaged.

The score is the AUC with which closeness to that average tells its ten strongest in the second half from random ones:
0.5 is chance. In the second score each is set against random contexts that end in the same token, so that a unit which
only detects a word earns nothing.
"""

from collections.abc import Iterable
from statistics import fmean, stdev

import torch
import transformers
from torch import Tensor
from tqdm import tqdm

import pkm_explore as pkm
from experiments.harness import Figures, Harness
from pkm_explore.analysis.windows import memory_calls
from pkm_explore.errors import UserError
from pkm_explore.models.graft import Graft

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
STRONGEST, CONTEXT_TOKENS, RANDOM, SAME_TOKEN = 10, 12, 500, 2


def activations(
    model: pkm.Model, documents: Iterable[str], tokens: int, units: int, length: int
) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    """Token ids (window, position), which half each window is in, and (window, position, unit) for each kind."""
    core, graft = model.core, model.core.network
    if not isinstance(graft, Graft):
        raise UserError("--model must have a memory in place of a pretrained block, whose neurons are the comparison")
    layer, neurons = graft.config.layer, []
    last_projection = [part for part in graft.original_block.children() if list(part.parameters())][-1]
    hook = last_projection.register_forward_pre_hook(lambda _, inputs: neurons.append(inputs[0]))
    windows = []
    for number, document in enumerate(documents):
        ids = core.tokenizer.encode([document])[0]
        windows += [(ids[at : at + length], number % 2) for at in range(0, len(ids) - length + 1, length)]
        if len(windows) * length >= tokens:
            break
    if {half for _, half in windows} != {0, 1}:
        raise UserError(f"There is too little text: both halves need a document of at least {length} tokens")
    chosen_slots, chosen_neurons = torch.randperm(model.config().slots)[:units].to(core.device), None
    found: dict[str, list[Tensor]] = {"slots": [], "neurons": []}
    for ids, _ in tqdm(windows, "Reading"):
        call = memory_calls(core, torch.tensor([[core.start_token, *ids]]), [layer])[layer]
        graft.original_block(call.input)
        chosen_neurons = torch.randperm(neurons[0].shape[1])[:units] if chosen_neurons is None else chosen_neurons
        found["slots"].append((call.weights[..., None] * (call.slots[..., None] == chosen_slots)).sum((1, 2))[1:])
        found["neurons"].append(neurons.pop()[1:, chosen_neurons])
    hook.remove()
    all_ids, halves = (torch.tensor(column) for column in zip(*windows, strict=True))
    return all_ids, halves, {kind: torch.stack(parts).cpu() for kind, parts in found.items()}


def wins(positive: Tensor, negatives: Tensor) -> float:
    return ((positive > negatives).float() + 0.5 * (positive == negatives)).mean().item()


@torch.no_grad()
def measure(harness: Harness, model: str, tokens: int, units: int, seed: int) -> Figures:
    loaded, strongest = pkm.load(model), harness.size(STRONGEST, 1)
    window = harness.size(loaded.core.context - 1, 48)
    ids, halves, kinds = activations(loaded, harness.documents(), tokens, units, window)
    tokenizer, embedder = (
        kind.from_pretrained(EMBEDDER) for kind in (transformers.AutoTokenizer, transformers.AutoModel)
    )
    whole = torch.arange(ids.shape[1]) >= CONTEXT_TOKENS - 1  # positions with a whole context before them
    first, second = (((halves[:, None] == half) & whole).flatten().nonzero()[:, 0] for half in (0, 1))
    ids = ids.flatten()

    def embedded(places: Tensor) -> Tensor:
        texts = [loaded.core.tokenizer.decode(ids[at + 1 - CONTEXT_TOKENS : at + 1].tolist()) for at in places.tolist()]
        batch = tokenizer(texts, padding=True, return_tensors="pt")
        sums = (embedder(**batch).last_hidden_state * batch.attention_mask[..., None]).sum(1)
        return torch.nn.functional.normalize(sums, dim=1)

    random_contexts, results = embedded(second[torch.randperm(len(second))[: harness.size(RANDOM, 8)]]), {}
    for kind, table in kinds.items():
        scores: dict[str, list[float]] = {"any_token": [], "same_token": []}
        for unit in tqdm(table.flatten(0, 1).T, kind):
            known, sought = (half[unit[half].topk(strongest).indices] for half in (first, second))
            if min(unit[known].min(), unit[sought].min()) <= 0:
                continue  # it fired too seldom to have ten contexts in each half
            centre = embedded(known).mean(0)
            closeness = embedded(sought) @ centre
            scores["any_token"].append(wins(closeness[:, None], random_contexts @ centre))
            others = second[~torch.isin(second, sought)]
            pools = [others[ids[others] == ids[place]] for place in sought]
            rivals = [pool[torch.randperm(len(pool))[:SAME_TOKEN]] for pool in pools]
            if counts := [len(places) for places in rivals if len(places)]:
                matched = closeness[[len(places) > 0 for places in rivals]].repeat_interleave(torch.tensor(counts))
                scores["same_token"].append(wins(matched, embedded(torch.cat(rivals)) @ centre))
        if min(map(len, scores.values())) < 2:
            raise UserError(f"Too few {kind} fired often enough to be scored: give more text, --tokens or --units")
        results[kind] = {
            name: {"auc": fmean(aucs), "standard_error": stdev(aucs) / len(aucs) ** 0.5, "units": len(aucs)}
            for name, aucs in scores.items()
        }
    return {"tokens_read": len(ids), "scores": results}


def run(harness: Harness, model: str = "distilgpt2", tokens: int = 160_000, units: int = 120) -> None:
    sizes = harness.size({"tokens": tokens, "units": units}, {"tokens": 400, "units": 60})
    harness.once(measure, [{"model": model, **sizes, "text": harness.text_digest}])
