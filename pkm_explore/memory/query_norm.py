"""Ways to normalise queries, so that they spread over the sub-keys and few slots go unread.

Each takes queries (token, head, key_dim) and an optional mask (token,) that is False at padding. At evaluation each
treats every token alone: statistics of the batch would let a token see the ones after it.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pkm_explore.memory.padding import Moments, Total, real_moments
from pkm_explore.memory.reruns import StatisticsLog
from pkm_explore.memory.resettable import Resettable

MOMENTUM = 0.1
EPSILON = 1e-5


class NoNorm(Resettable):
    def __init__(self, heads: int, key_dim: int) -> None:
        super().__init__()

    def forward(self, queries: Tensor, mask: Tensor | None) -> Tensor:
        return queries


class LayerNorm(Resettable):
    """Give each half of each query mean 0 and variance 1, then a learned gain and shift."""

    def __init__(self, heads: int, key_dim: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(heads, key_dim))
        self.bias = nn.Parameter(torch.empty(heads, key_dim))
        self.reset_own_tensors()

    def reset_own_tensors(self) -> None:
        nn.init.ones_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, queries: Tensor, mask: Tensor | None) -> Tensor:
        halves = queries.unflatten(-1, (2, -1))
        return torch.addcmul(self.bias, F.layer_norm(halves, halves.shape[-1:], eps=EPSILON).flatten(-2), self.weight)


def _whole_batch_is_here(own_sum: Tensor) -> Tensor:
    return own_sum


class RunningNorm(Resettable):
    """A norm whose buffers are running statistics of the queries that it has seen in training."""

    def __init__(self) -> None:
        super().__init__()
        self.log = StatisticsLog()
        self.total: Total = _whole_batch_is_here  # until `share_statistics` says otherwise

    def forward(self, queries: Tensor, mask: Tensor | None) -> Tensor:
        running = list(self.buffers(recurse=False))
        if not self.training:
            return self.normalise(queries, mask, running)
        *statistics, first_run = self.log.start(queries, running)
        normalised = self.normalise(queries, mask, statistics)
        for buffer, updated in zip(running, statistics, strict=True):
            buffer.copy_(updated.where(first_run, buffer))  # activation checkpointing must not count a batch twice
        return normalised

    def normalise(self, queries: Tensor, mask: Tensor | None, statistics: list[Tensor]) -> Tensor:
        """`statistics` stand for the buffers, in the order of their registration. In training, update them in place."""
        raise NotImplementedError


class BatchNorm(RunningNorm):
    """Give each coordinate mean 0 and variance 1 over the real tokens of a batch, then a learned gain and shift."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, heads: int, key_dim: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(heads * key_dim))
        self.bias = nn.Parameter(torch.empty(heads * key_dim))
        self.register_buffer("running_mean", torch.empty(heads * key_dim))
        self.register_buffer("running_var", torch.empty(heads * key_dim))
        self.reset_own_tensors()

    def reset_own_tensors(self) -> None:
        nn.init.ones_(self.weight)
        nn.init.zeros_(self.bias)
        self.running_mean.zero_()
        self.running_var.fill_(1)

    def normalise(self, queries: Tensor, mask: Tensor | None, statistics: list[Tensor]) -> Tensor:
        flat, (mean, variance) = queries.flatten(1), statistics
        if self.training and (mask is not None or self.total is not _whole_batch_is_here):
            return self._train_on_real_tokens(flat.to(self.weight.dtype), mask, mean, variance).view_as(queries)
        use_batch = self.training and len(flat) > 1  # one token has no variance
        return F.batch_norm(flat, mean, variance, self.weight, self.bias, use_batch, MOMENTUM, EPSILON).view_as(queries)

    def _train_on_real_tokens(
        self, flat: Tensor, mask: Tensor | None, running_mean: Tensor, running_var: Tensor
    ) -> Tensor:
        batch = real_moments(flat, mask, self.total)
        track(batch, running_mean, running_var)
        enough = batch.tokens > 1  # `where`, because an `if` would make the host wait for a GPU
        mean, variance = batch.mean.where(enough, running_mean), batch.variance.where(enough, running_var)
        return (flat - mean) * (variance + EPSILON).rsqrt() * self.weight + self.bias


class CausalNorm(BatchNorm):
    """Batch renormalisation (Ioffe 2017), without its limits on the correction.

    In training too, it normalises with the statistics of earlier batches, so no token's output depends on the rest of
    its batch. The gradient is still BatchNorm's. Without that, the weights would keep trying to shift and stretch all
    queries alike, which the statistics then undo.
    """

    def normalise(self, queries: Tensor, mask: Tensor | None, statistics: list[Tensor]) -> Tensor:
        flat, (mean, variance) = queries.flatten(1), statistics
        if self.training:
            batch = real_moments(flat.detach().to(torch.promote_types(mean.dtype, torch.float32)), mask, self.total)
            share = batch.share * (batch.tokens > 1)  # or a lone token would be left with no gradient
            flat = _AsIfNormalised.apply(flat, share, batch.centred, batch.variance, self.total)
            mean, variance = mean.clone(), variance.clone()  # as they are before this batch is counted
            track(batch, *statistics)
        return F.batch_norm(flat, mean, variance, self.weight, self.bias, False, eps=EPSILON).view_as(queries)


class _AsIfNormalised(torch.autograd.Function):
    """Changes nothing, but takes from the gradient whatever would only change the batch's mean or variance."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, share: Tensor, centred: Tensor, variance: Tensor, total: Total) -> Tensor:
        ctx.total = total
        ctx.save_for_backward(share, centred, variance)
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        share, centred, variance = ctx.saved_tensors
        gradient = gradient.to(centred.dtype)
        shift, stretch = ctx.total(gradient.sum(0)), ctx.total((gradient * centred).sum(0)) / (variance + EPSILON)
        return gradient.addcmul(share, shift.addcmul(centred, stretch), value=-1), None, None, None, None


@torch.no_grad()
def track(batch: Moments, running_mean: Tensor, running_var: Tensor) -> None:
    """Move running statistics towards those of a batch, if it has at least two real tokens."""
    rate = MOMENTUM * (batch.tokens > 1).to(running_mean.dtype)
    running_mean.lerp_(batch.mean.to(rate.dtype), rate)
    unbiased = batch.variance * (batch.tokens / (batch.tokens - 1).clamp(min=1))
    running_var.lerp_(unbiased.to(rate.dtype), rate)


class Sphering(RunningNorm):
    """Whiten each head's queries by ZCA, from a moving mean and covariance (Rae et al. 2019).

    Unlike BatchNorm this also removes the correlation between coordinates, and so between the two halves.
    """

    mean: Tensor
    covariance: Tensor
    whitening: Tensor

    def __init__(self, heads: int, key_dim: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.empty(heads, key_dim))
        self.register_buffer("covariance", torch.empty(heads, key_dim, key_dim))
        self.register_buffer("whitening", torch.empty(heads, key_dim, key_dim))
        self.reset_own_tensors()

    def reset_own_tensors(self) -> None:
        self.mean.zero_()
        for matrices in (self.covariance, self.whitening):
            matrices.zero_().diagonal(dim1=1, dim2=2).fill_(1)

    def normalise(self, queries: Tensor, mask: Tensor | None, statistics: list[Tensor]) -> Tensor:
        mean, covariance, whitening = statistics
        if self.training:
            with torch.no_grad(), torch.autocast(queries.device.type, enabled=False):
                self._track(queries.to(mean.dtype), mask, mean, covariance)
                whitening.copy_(inverse_square_root(covariance))
        return torch.einsum("thd,hde->the", queries - mean, whitening)

    def _track(self, queries: Tensor, mask: Tensor | None, mean: Tensor, covariance: Tensor) -> None:
        real = queries.new_ones(len(queries)) if mask is None else mask.to(queries.dtype)
        tokens = self.total(real.sum())
        share = real[:, None, None] / tokens.clamp(min=1)
        rate = MOMENTUM * tokens.clamp(max=1)  # a batch of padding alone changes nothing
        mean.lerp_(self.total((share * queries).sum(0)), rate)
        centred = queries - mean
        covariance.lerp_(self.total(torch.einsum("thd,the->hde", share * centred, centred)), rate)


def inverse_square_root(covariance: Tensor, ridge: float = 1e-3, steps: int = 24) -> Tensor:
    """C^(-1/2) for (head, d, d), by Newton-Schulz steps: an eigendecomposition would make the host wait for a GPU.

    `ridge` times the mean variance is added first, so that directions in which nothing varies are not blown up.
    """
    covariance = covariance.to(torch.promote_types(covariance.dtype, torch.float32))
    identity = torch.eye(covariance.shape[-1], dtype=covariance.dtype, device=covariance.device)
    trace = covariance.diagonal(dim1=-2, dim2=-1).sum(-1)[:, None, None] + EPSILON
    root, inverse = covariance / trace + ridge / len(identity) * identity, identity
    for _ in range(steps):
        correction = 1.5 * identity - 0.5 * inverse @ root
        root, inverse = root @ correction, correction @ inverse
    return inverse / trace.sqrt()


NORMS = {"none": NoNorm, "causal": CausalNorm, "batch": BatchNorm, "layer": LayerNorm, "sphering": Sphering}
