"""Short codes for a model's weights, by which an index or edits that were made for other weights are refused."""

import hashlib
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from pkm_explore.models.graft import Graft
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.models.written_table import WrittenTable

_frozen: WeakKeyDictionary[nn.Module, tuple[list[Tensor], list[tuple[int, ...]], str]] = WeakKeyDictionary()


def fingerprints(model: LanguageModel) -> dict[str, str]:
    """What a file of its own records about the model that it was made for."""
    return {"model": sampled_fingerprint(model), "weights": fingerprint(model)}


def was_made_for(model: LanguageModel, recorded: dict[str, Any]) -> bool:
    """Older files have only the sampled fingerprint."""
    if "weights" in recorded:
        return bool(recorded["weights"] == fingerprint(model))
    return bool(recorded["model"] == sampled_fingerprint(model))


def fingerprint(model: LanguageModel) -> str:
    """Of every weight, but for a graft's base, which has digests of its own.

    The weights' names and order are left out, so that saved edits outlast a renaming in someone's code.
    """
    network = model.network.stand_in if isinstance(model.network, Graft) else model.network
    weights = [weight for weight in network.state_dict(keep_vars=True).values() if isinstance(weight, Tensor)]
    # PyTorch counts a tensor's changes in `_version`.
    versions: list[tuple[int, ...]] = [(id(weight), weight.data_ptr(), weight._version) for weight in weights]
    if network in _frozen and _frozen[network][1] == versions:
        return _frozen[network][2]
    found = hashlib.sha256(b"".join(sorted(set(map(_digest, weights))))).hexdigest()[:16]
    if not any(weight.requires_grad for weight in weights):  # the optimiser's kernels change weights uncounted
        _frozen[network] = weights, versions, found  # the weights are kept so that their ids stay theirs
    return found


@torch.no_grad()
def sampled_fingerprint(model: LanguageModel) -> str:
    """Of some of the memories' weights. It is quick, and enough inside a model folder, whose files have digests."""
    digest = hashlib.sha256()
    for memory in model.memories.values():
        values = memory.values.rows if isinstance(memory.values, WrittenTable) else memory.values.weight
        for weight in (memory.keys, memory.query.weight, values):
            sample = weight.flatten()[:: max(1, weight.numel() // 10_007)]
            digest.update(sample.float().cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def _digest(weight: Tensor) -> bytes:
    digest = hashlib.sha256()
    for part in weight.detach().flatten().split(2**22):
        digest.update((part.float() if part.is_floating_point() else part).cpu().contiguous().numpy().data)
    return digest.digest()
