"""What the two experiments on labels share: stretches of held-out text, and a simpler rule to compare with."""

from collections import Counter
from collections.abc import Iterable
from random import Random

import torch

import pkm_explore as pkm
from pkm_explore.analysis.labels.label import Label, text_of, token_list
from pkm_explore.analysis.promotion import Lens, pushes
from pkm_explore.analysis.slot_index.index import STRONGEST
from pkm_explore.errors import UserError
from pkm_explore.models.tokenizer import Tokens


def stretches(model: pkm.Model, documents: Iterable[str], count: int, length: int, chance: Random) -> list[Tokens]:
    """Runs of `length` tokens, which start at random places."""
    split = [model.tokenizer.split(document) for document in documents]
    places = [(tokens, start) for tokens in split for start in range(len(tokens.ids) - length + 1)]
    if len(places) < count:
        raise UserError(f"There is too little text for {count} stretches of {length} tokens")
    chosen = chance.sample(places, count)
    return [Tokens(tokens.ids[at : at + length], tokens.pieces[at : at + length]) for tokens, at in chosen]


def most_pushed(model: pkm.Model, slots: list[int]) -> list[list[int]]:
    """The three tokens that each slot pushes up most, whether or not they ever follow where it fires."""
    memory = model.slots()
    lens = Lens.of_index(model.core, memory.layer, memory.index)
    chunks = pushes(model.core, lens.directions(torch.tensor(slots)), lens.typical)
    return [ids for chunk in chunks for ids in chunk.topk(3).indices.tolist()]


def simple_labels(model: pkm.Model, slots: list[int]) -> list[Label]:
    """Single tokens that give a slot half its weight, or else those of its strongest contexts, and `most_pushed`."""
    index, vocabulary, labels = model.slots().index, model.tokenizer.vocabulary, []
    for slot, promoted in zip(slots, most_pushed(model, slots), strict=True):
        heaviest = zip(index.fire_ids[slot, :3].tolist(), index.fire_shares[slot, :3].tolist(), strict=True)
        shares = {text_of(vocabulary, token): share for token, share in heaviest if share >= 0.05}
        spans = zip(index.starts[slot, :STRONGEST].tolist(), index.lengths[slot, :STRONGEST].tolist(), strict=True)
        strongest = Counter(index.text[start : start + length] for start, length in spans if start >= 0)
        fires_on = token_list(shares)
        if sum(shares.values()) < 0.5:
            fires_on = token_list(token for token, _ in strongest.most_common(3)) + ", …"
        labels.append(Label(fires_on, token_list(vocabulary[token] for token in promoted)))
    return labels
