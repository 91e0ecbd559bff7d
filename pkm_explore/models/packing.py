"""Smaller forms in which tensors are stored. A packed tensor's extra tensors are named after it."""

import zlib

import torch
from torch import Tensor

INT8_SCALE, ZLIB_SHAPE = ".int8_scale", ".zlib_shape"
STEPS_A_DEVIATION = 8  # which leaves about five bits a number once they are compressed


def with_int8_values(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Each table of values as 8-bit whole numbers, with one factor for each row."""
    packed = dict(tensors)
    for name, table in tensors.items():
        if name.endswith("values.weight"):
            scale = table.abs().amax(1, keepdim=True).clamp(min=1e-12) / 127
            packed[name], packed[name + INT8_SCALE] = (table / scale).round().to(torch.int8), scale
    return packed


def compact(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Values made `coarse` and compressed, and other matrices in 16 bits.

    A memory's query and sub-keys stay as they are, since rounding them would change which slots are read.
    """
    packed = dict(tensors)
    for name, tensor in tensors.items():
        if name.endswith("values.weight"):
            numbers, packed[name + INT8_SCALE] = coarse(tensor)
            packed |= compressed({name: numbers})
        elif tensor.ndim == 2 and "memory." not in name:
            packed[name] = tensor.half()
    return packed


def coarse(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Small whole numbers and a factor for each row, whose product is close to the rows."""
    deviation, largest = rows.square().mean(1, keepdim=True).sqrt(), rows.abs().amax(1, keepdim=True)
    scale = torch.maximum(deviation / STEPS_A_DEVIATION, largest / 127).clamp(min=1e-12)
    return (rows / scale).round().to(torch.int8), scale


def packed_fact_memory(tensors: dict[str, Tensor], rows: Tensor) -> dict[str, Tensor]:
    """With `rows` as its written rows, made `coarse`. Its query and sub-keys hold 16-bit numbers already."""
    halved = {name: tensors[name].half() for name in ("memory.query.weight", "memory.keys")}
    numbers, scale = coarse(rows)
    name = "memory.values.rows"
    return {**tensors, **halved, **compressed({name: numbers}), name + INT8_SCALE: scale}


def compressed(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Each tensor as zlib's bytes. An empty tensor beside it keeps its type, and its shape behind a leading 0."""
    packed = dict(tensors)
    for name, tensor in tensors.items():
        if tensor.numel() == 0:
            continue
        content = zlib.compress(tensor.cpu().numpy().tobytes(), 7)
        packed[name] = torch.frombuffer(bytearray(content), dtype=torch.uint8)
        packed[name + ZLIB_SHAPE] = torch.empty(0, *tensor.shape, dtype=tensor.dtype)
    return packed


def decompressed(stored: dict[str, Tensor]) -> dict[str, Tensor]:
    tensors = dict(stored)
    for name in stored:
        if name.endswith(ZLIB_SHAPE):
            like, own = tensors.pop(name), name.removesuffix(ZLIB_SHAPE)
            content = bytearray(zlib.decompress(tensors[own].numpy().tobytes()))
            tensors[own] = torch.frombuffer(content, dtype=like.dtype).view(like.shape[1:])
    return tensors


def expanded(stored: dict[str, Tensor]) -> dict[str, Tensor]:
    """The weights as the model holds them, however they were packed."""
    tensors = decompressed(stored)
    for name in stored:
        if name.endswith(INT8_SCALE):
            table = name.removesuffix(INT8_SCALE)
            tensors[table] = tensors[table] * tensors.pop(name)
    return {name: tensor.float() if tensor.dtype == torch.float16 else tensor for name, tensor in tensors.items()}
