"""Is approximate search harder in Unlimiformer's one wide index than in a narrow index for each head?"""

import math
from collections.abc import Iterator
from statistics import fmean

import faiss
import torch
from torch import Tensor

from experiments.beds.summarising import SMALL, case, reader_of
from experiments.harness import Figures, Harness
from pkm_explore.attention.state_search import FaissIndex

K = 16
LISTS_PROBED = (1, 2, 4, 8, 16, 32)  # of the 63 that 4,000 states are sorted into


def searches(harness: Harness, index: str, seed: int) -> Iterator[tuple[FaissIndex, Tensor]]:
    """Each head's queries, with the index that they go to. Exact search would find the same states either way."""
    reader, (document, ids) = reader_of(SMALL), case(harness, seed)
    states = document.index.states
    shared = FaissIndex(states)
    for block, search in zip(reader.model.decoder.block, reader.searches(document, ids), strict=True):
        attention = block.layer[1].EncDecAttention
        for head, key_weight in enumerate(attention.k.weight.detach().chunk(attention.n_heads)):
            moved = search.queries[head :: attention.n_heads].contiguous()
            if index == "shared":
                yield shared, moved
            else:  # the head's own query, from which `moved` was made
                yield FaissIndex(states @ key_weight.T), moved @ torch.linalg.pinv(key_weight)


def measure(harness: Harness, index: str, seed: int) -> Figures:
    recalls, compared = ({probed: [] for probed in LISTS_PROBED} for _ in range(2))
    for searched, queries in searches(harness, index, seed):
        best = (queries @ searched.states.T).topk(K).indices
        for probed in LISTS_PROBED:
            searched.lists.nprobe = probed
            faiss.cvar.indexIVF_stats.reset()
            # FAISS itself, since our index would rescue a query that finds fewer than k states.
            found = torch.from_numpy(searched.lists.search(queries.numpy(), K)[1])
            recalls[probed].append((best[:, :, None] == found[:, None]).any(-1).float().mean().item())
            compared[probed].append(faiss.cvar.indexIVF_stats.ndis / len(queries) + math.isqrt(len(searched.states)))
    return {
        "width": searched.states.shape[1],
        "lists_probed": list(LISTS_PROBED),
        "recall": [fmean(values) for values in recalls.values()],
        "vectors_compared": [fmean(values) for values in compared.values()],
    }


def run(harness: Harness) -> None:
    harness.repeat(measure, [{"index": index, "text": harness.text_digest} for index in ("shared", "per head")])
