"""Make short texts behave like long ones, by leaving gaps between their tokens' positions.

A subject should find its slots wherever in a text it stands. Gaps show the keys late positions at a fraction of the
cost of long passages.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from pkm_explore.models.graft import Graft
from pkm_explore.models.language_model import LanguageModel

GAPS_BEFORE = (1, 20, 28, 36)  # the places of the tokens. The first gap moves a whole text away from its start token.


def stretched(model: LanguageModel, seed: int) -> LanguageModel:
    """The same seed and shape give the same gaps. Only a pretrained model can be told its positions."""
    if not isinstance(model.network, Graft):
        return model
    plain_body: Callable[..., Tensor] = model.body

    def body(ids: Tensor) -> Tensor:
        count, length = ids.shape
        luck = torch.Generator().manual_seed(seed)
        room = model.context - length
        shifts = torch.randint(room + 1, (count, len(GAPS_BEFORE)), generator=luck).sort().values
        shifts[:, -1] = (shifts[:, -1] + room) // 2  # the harm is worst at the far end
        shifts[:, 0] *= torch.randint(2, (count,), generator=luck)  # half of the texts start where they would
        positions = torch.arange(length).repeat(count, 1)
        for place, shift in zip(GAPS_BEFORE, shifts.T, strict=True):
            positions[:, place:] = torch.arange(length)[place:] + shift[:, None]
        return plain_body(ids, positions.to(ids.device))

    return model.with_parts(body, model.head)
