"""Ways to normalise queries, so that they spread over the sub-keys and few slots go unread.

Each takes queries (token, head, key_dim) and an optional mask (token,) that is False at padding. At evaluation each
treats every token alone: statistics of the batch would let a token see the ones after it.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MOMENTUM = 0.1
EPSILON = 1e-5


class NoNorm(nn.Module):
    def __init__(self, heads: int, key_dim: int) -> None:
        super().__init__()

    def forward(self, queries: Tensor, mask: Tensor | None) -> Tensor:
        return queries


class LayerNorm(nn.Module):
    """Give each half of each query mean 0 and variance 1, then a learned gain and shift."""

    def __init__(self, heads: int, key_dim: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(heads, key_dim))
        self.bias = nn.Parameter(torch.zeros(heads, key_dim))

    def forward(self, queries: Tensor, mask: Tensor | None) -> Tensor:
        halves = queries.unflatten(-1, (2, -1))
        return torch.addcmul(self.bias, F.layer_norm(halves, halves.shape[-1:], eps=EPSILON).flatten(-2), self.weight)


class BatchNorm(nn.Module):
    """Give each coordinate mean 0 and variance 1 over the real tokens of a batch, then a learned gain and shift."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, heads: int, key_dim: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(heads * key_dim))
        self.bias = nn.Parameter(torch.zeros(heads * key_dim))
        self.register_buffer("running_mean", torch.zeros(heads * key_dim))
        self.register_buffer("running_var", torch.ones(heads * key_dim))

    def forward(self, queries: Tensor, mask: Tensor | None) -> Tensor:
        flat = queries.flatten(1)
        if self.training and mask is not None:
            return self._train_on_real_tokens(flat.to(self.weight.dtype), mask).view_as(queries)
        use_batch = self.training and len(flat) > 1  # one token has no variance
        statistics = self.running_mean, self.running_var
        return F.batch_norm(flat, *statistics, self.weight, self.bias, use_batch, MOMENTUM, EPSILON).view_as(queries)

    def _train_on_real_tokens(self, flat: Tensor, mask: Tensor) -> Tensor:
        # Weighted sums and `where`, because `flat[mask]` or an `if` would make the host wait for a GPU.
        count = mask.sum()
        share = mask[:, None].to(flat.dtype) / count.clamp(min=1)
        mean = (share * flat).sum(0)
        variance = (share * (flat - mean).square()).sum(0)
        enough = count > 1
        with torch.no_grad():
            rate = MOMENTUM * enough.to(flat.dtype)
            self.running_mean.lerp_(mean, rate)
            self.running_var.lerp_(variance * count / (count - 1).clamp(min=1), rate)
        mean, variance = mean.where(enough, self.running_mean), variance.where(enough, self.running_var)
        return (flat - mean) * (variance + EPSILON).rsqrt() * self.weight + self.bias


class Sphering(nn.Module):
    """Whiten each head's queries by ZCA, from a moving mean and covariance (Rae et al. 2019).

    Unlike BatchNorm this also removes the correlation between coordinates, and so between the two halves.
    """

    mean: Tensor
    covariance: Tensor
    whitening: Tensor

    def __init__(self, heads: int, key_dim: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(heads, key_dim))
        self.register_buffer("covariance", torch.eye(key_dim).repeat(heads, 1, 1))
        self.register_buffer("whitening", torch.eye(key_dim).repeat(heads, 1, 1))

    def forward(self, queries: Tensor, mask: Tensor | None) -> Tensor:
        if self.training:
            with torch.no_grad(), torch.autocast(queries.device.type, enabled=False):
                self._track(queries.to(self.mean.dtype), mask)
        # A copy, since a second call before the backward pass changes the buffer.
        whitening = self.whitening.clone() if self.training else self.whitening
        return torch.einsum("thd,hde->the", queries - self.mean, whitening)

    def _track(self, queries: Tensor, mask: Tensor | None) -> None:
        real = queries.new_ones(len(queries)) if mask is None else mask.to(queries.dtype)
        share = real[:, None, None] / real.sum().clamp(min=1)
        rate = MOMENTUM * real.sum().clamp(max=1)  # a batch of padding alone changes nothing
        self.mean.lerp_((share * queries).sum(0), rate)
        centred = queries - self.mean
        self.covariance.lerp_(torch.einsum("thd,the->hde", share * centred, centred), rate)
        self.whitening.copy_(inverse_square_root(self.covariance))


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


NORMS = {"none": NoNorm, "batch": BatchNorm, "layer": LayerNorm, "sphering": Sphering}
