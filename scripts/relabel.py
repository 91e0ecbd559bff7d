"""Renew the labels in a shipped index from the passages that it stores: python scripts/relabel.py tiny distilgpt2

The contexts, the map and the text stay as they are. The lessons cite the first two, and teaching reads the third.
"""

import sys
from dataclasses import replace

import torch

import pkm_explore as pkm
from pkm_explore.analysis.labels.label import PARTIAL, text_of
from pkm_explore.analysis.slot_index.index import BREAK, SlotIndex
from pkm_explore.analysis.slot_index.indexing import build_indexes
from pkm_explore.models.fast_copy import fast_copy
from pkm_explore.models.folder import CARD, SHIPPED
from pkm_explore.training.storing import store_indexes


def renewed(stored: SlotIndex, fresh: SlotIndex, vocabulary: list[str]) -> SlotIndex:
    """With the fresh labels, and with whole characters for the slots whose heaviest tokens held only parts."""
    has_parts = torch.tensor(
        [[any(PARTIAL in text_of(vocabulary, token) for token in ids)] for ids in stored.fire_ids.tolist()]
    )
    return replace(
        stored,
        names=fresh.names,
        regions=fresh.regions,
        fire_ids=fresh.fire_ids.where(has_parts, stored.fire_ids),
        fire_shares=fresh.fire_shares.where(has_parts, stored.fire_shares),
    )


def relabel(name: str) -> None:
    model, folder = pkm.load(name, "cpu"), SHIPPED[name]
    ((layer, stored),) = model.indexes.items()
    passages = filter(None, stored.text.split(BREAK))
    fresh = build_indexes(fast_copy(model.core).model, passages, stored.source, layouts={layer: stored.layout})[layer]
    card = (folder / CARD).read_bytes()  # it describes the index in its own words
    store_indexes({layer: renewed(stored, fresh, model.tokenizer.vocabulary)}, model.core, folder, quote_text=True)
    (folder / CARD).write_bytes(card)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        relabel(name)
