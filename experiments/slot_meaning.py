"""Do a graft's slots mean something, and do they mean more than the neurons of the block that they replaced?

    python experiments/slot_meaning.py TEXT_FILE --out experiments/results/slot_meaning.json

Documents are dealt into two halves. A unit's ten strongest contexts in the first half are embedded and averaged. The
score is the AUC with which closeness to that average tells its ten strongest in the second half from random ones: 0.5
is chance. In the second score each is set against random contexts that end in the same token, so that a unit which
only detects a word earns nothing.
"""

import argparse
import json
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean, stdev

import torch
import transformers
from torch import Tensor
from tqdm import tqdm

import pkm_explore as pkm
from pkm_explore.analysis.windows import memory_calls
from pkm_explore.models.graft import Graft
from pkm_explore.text.reading import read_documents

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
STRONGEST, CONTEXT_TOKENS, RANDOM, SAME_TOKEN = 10, 12, 500, 2


def activations(
    model: pkm.Model, documents: Iterable[str], tokens: int, units: int
) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    """Token ids (window, position), which half each window is in, and (window, position, unit) for each kind."""
    core, graft = model.core, model.core.network
    assert isinstance(graft, Graft)
    layer, neurons, length = graft.config.layer, [], core.context - 1
    last_projection = [part for part in graft.original_block.children() if list(part.parameters())][-1]
    last_projection.register_forward_pre_hook(lambda _, inputs: neurons.append(inputs[0]))
    windows = []
    for number, document in enumerate(documents):
        ids = core.tokenizer.encode([document])[0]
        windows += [(ids[at : at + length], number % 2) for at in range(0, len(ids) - length + 1, length)]
        if len(windows) * length >= tokens:
            break
    chosen_slots, chosen_neurons = torch.randperm(model.config().slots)[:units].to(core.device), None
    found: dict[str, list[Tensor]] = {"slots": [], "neurons": []}
    for ids, _ in tqdm(windows, "Reading"):
        call = memory_calls(core, torch.tensor([[core.start_token, *ids]]), [layer])[layer]
        graft.original_block(call.input)
        chosen_neurons = torch.randperm(neurons[0].shape[1])[:units] if chosen_neurons is None else chosen_neurons
        found["slots"].append((call.weights[..., None] * (call.slots[..., None] == chosen_slots)).sum((1, 2))[1:])
        found["neurons"].append(neurons.pop()[1:, chosen_neurons])
    all_ids, halves = (torch.tensor(column) for column in zip(*windows, strict=True))
    return all_ids, halves, {kind: torch.stack(parts).cpu() for kind, parts in found.items()}


def wins(positive: Tensor, negatives: Tensor) -> float:
    return ((positive > negatives).float() + 0.5 * (positive == negatives)).mean().item()


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=Path)
    parser.add_argument("--model", default="distilgpt2")
    parser.add_argument("--tokens", type=int, default=200_000)
    parser.add_argument("--units", type=int, default=150, help="slots, and as many neurons")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    torch.manual_seed(0)
    model = pkm.load(options.model)
    ids, halves, kinds = activations(model, read_documents([options.text]), options.tokens, options.units)
    tokenizer, embedder = (
        kind.from_pretrained(EMBEDDER) for kind in (transformers.AutoTokenizer, transformers.AutoModel)
    )
    whole = torch.arange(ids.shape[1]) >= CONTEXT_TOKENS - 1  # positions with a whole context before them
    first, second = (((halves[:, None] == half) & whole).flatten().nonzero()[:, 0] for half in (0, 1))
    ids = ids.flatten()

    def embedded(places: Tensor) -> Tensor:
        texts = [model.core.tokenizer.decode(ids[at + 1 - CONTEXT_TOKENS : at + 1].tolist()) for at in places.tolist()]
        batch = tokenizer(texts, padding=True, return_tensors="pt")
        sums = (embedder(**batch).last_hidden_state * batch.attention_mask[..., None]).sum(1)
        return torch.nn.functional.normalize(sums, dim=1)

    random_contexts, results = embedded(second[torch.randperm(len(second))[:RANDOM]]), {"tokens": len(ids)}
    for kind, table in kinds.items():
        scores: dict[str, list[float]] = {"any_token": [], "same_token": []}
        for unit in tqdm(table.flatten(0, 1).T, kind):
            known, sought = (half[unit[half].topk(STRONGEST).indices] for half in (first, second))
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
        for name, aucs in scores.items():
            results[f"{kind}, {name}"] = {
                "auc": fmean(aucs),
                "standard_error": stdev(aucs) / len(aucs) ** 0.5,
                "units": len(aucs),
            }
    options.out.write_text(json.dumps(results, indent=1) + "\n")
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
