"""Smaller forms in which a table of values is stored. A packed table's extra tensors are named after it."""

import torch
from torch import Tensor

INT8_SCALE = ".int8_scale"


def with_int8_values(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Each table of values as 8-bit whole numbers, with one factor for each row."""
    packed = dict(tensors)
    for name, table in tensors.items():
        if name.endswith("values.weight"):
            scale = table.abs().amax(1, keepdim=True).clamp(min=1e-12) / 127
            packed[name], packed[name + INT8_SCALE] = (table / scale).round().to(torch.int8), scale
    return packed


def expanded(stored: dict[str, Tensor]) -> dict[str, Tensor]:
    """The tensors as the model holds them, however they were packed."""
    tensors = dict(stored)
    for name in stored:
        if name.endswith(INT8_SCALE):
            table = name.removesuffix(INT8_SCALE)
            tensors[table] = tensors[table] * tensors.pop(name)
    return tensors
