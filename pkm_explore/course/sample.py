"""A short text, and what a model's memory layer is given when the model reads it."""

from typing import NamedTuple

import torch
from torch import Tensor

from pkm_explore.api import Model
from pkm_explore.errors import UserError

PASSAGE = (
    "The town was founded in 1850 on the north bank of the river. By 1900 it had two mills, a school and more than "
    "3,000 people. Most of them had come from England, France and Germany. In 1927 a flood destroyed the old bridge, "
    "and a new one was built in 1931. Today the town is one of the largest in the United States"
)


class Sample(NamedTuple):
    tokens: list[str]
    ids: Tensor
    """(1, 1 + T), for the network: the start token, and then the text's."""
    x: Tensor
    """(T, d), the input of the first memory, and of the feed-forward block beside it."""


@torch.no_grad()
def read_sample(model: Model, text: str = PASSAGE) -> Sample:
    """For a model with a start token, such as `tiny`."""
    tokens = model.tokenizer.split(text)
    if not 0 < len(tokens.ids) < model.context:
        raise UserError(f"The text must have between 1 and {model.context - 1} tokens, not {len(tokens.ids)}")
    return Sample(tokens.pieces, torch.tensor([[model.start_token, *tokens.ids]]), model.memory_inputs(tokens))
