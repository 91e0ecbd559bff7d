"""Turn a layer's input into a list of tokens, and keep padding out of what is computed from them."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from pkm_explore.errors import UserError


def as_tokens(x: Tensor, mask: Tensor | None, dim: int) -> tuple[Tensor, Tensor | None]:
    """(..., dim) -> (token, dim), and the mask likewise. Padding becomes zeros, as it may hold anything, even NaN."""
    if x.shape[-1:] != (dim,):
        raise UserError(f"the input's last axis must be dim = {dim}, but its shape is {tuple(x.shape)}")
    tokens = x.reshape(-1, dim)
    if mask is None:
        return tokens, None
    if mask.shape != x.shape[:-1]:
        raise UserError(f"mask must have the shape {tuple(x.shape[:-1])}, not {tuple(mask.shape)}")
    mask = mask.reshape(-1).bool()
    return tokens.where(mask[:, None], 0), mask


Total = Callable[[Tensor], Tensor]
"""Turns a sum over this process's tokens into the sum over the whole batch, of which others may hold a part."""


class Moments(NamedTuple):
    tokens: Tensor  # (), how many are real
    share: Tensor  # (token, 1), one over that for a real token, and 0 for padding
    mean: Tensor  # (width,)
    centred: Tensor  # (token, width), the tokens less their mean
    variance: Tensor  # (width,)


def real_moments(x: Tensor, mask: Tensor | None, total: Total) -> Moments:
    """The mean and variance of (token, width) over the real tokens. With none, both are zero."""
    # Weighted sums, because `x[mask]` would make the host wait for a GPU.
    real = x.new_ones(len(x)) if mask is None else mask.to(x.dtype)
    tokens = total(real.sum())
    share = real[:, None] / tokens.clamp(min=1)

    def average(values: Tensor) -> Tensor:
        if mask is None:  # the same, but quicker
            return total(values.sum(0) / tokens.clamp(min=1))
        return total((share * values).sum(0))

    mean = average(x)
    centred = x - mean
    return Moments(tokens, share, mean, centred, average(centred.square()))
