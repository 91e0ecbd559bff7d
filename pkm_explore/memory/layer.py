"""The product-key memory layer (Lample et al. 2019): query, search, softmax, weighted sum."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pkm_explore.errors import UserError
from pkm_explore.memory.config import MemoryConfig
from pkm_explore.memory.kernels.autograd import fast_search
from pkm_explore.memory.probe import Call, probed_output
from pkm_explore.memory.query_norm import NORMS
from pkm_explore.memory.search import TopK, product_topk
from pkm_explore.memory.values import ValueTable


class ProductKeyMemory(nn.Module):
    """A stand-in for a feed-forward block, (..., dim) -> (..., out_dim), that reads a few rows of a large table.

    `MemoryConfig` describes the settings. To share one table between layers, pass `values=other_layer.values`.
    """

    def __init__(
        self,
        dim: int,
        sub_keys: int = 512,
        heads: int = 4,
        k: int = 32,
        key_dim: int = 128,
        *,
        out_dim: int | None = None,
        query_norm: str = "batch",
        combine: str = "sum",
        continuous: bool = False,
        flat_keys: bool = False,
        normalise_keys: bool = False,
        gate: bool = False,
        values: ValueTable | None = None,
    ) -> None:
        super().__init__()
        out_dim = dim if out_dim is None else out_dim
        self.config = config = MemoryConfig(
            dim, sub_keys, heads, k, key_dim, out_dim, query_norm, combine, continuous, flat_keys, normalise_keys, gate
        )
        table_shape = (config.slots, config.value_dim)
        if values is not None and (not isinstance(values, ValueTable) or values.weight.shape != table_shape):
            raise UserError(f"values must be another layer's `.values`, of shape {table_shape}")

        self.query = nn.Linear(dim, heads * key_dim)
        self.query_norm = NORMS[query_norm](heads, key_dim)
        key_shape = (heads, config.slots, key_dim) if flat_keys else (heads, 2, sub_keys, key_dim // 2)
        self.keys = nn.Parameter(torch.randn(key_shape) * key_dim**-0.5)  # so that a slot's score has variance 1
        self.key_scale = nn.Parameter(torch.ones(heads)) if normalise_keys else None
        self.values = ValueTable(*table_shape) if values is None else values
        if gate:
            self.gate_in = nn.Linear(dim, out_dim, bias=False)
            self.gate_out = nn.Linear(out_dim, out_dim, bias=False)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """`mask` has x's leading shape and is False at padding, which gives zeros and leaves no mark on training."""
        self._check_input(x, mask)
        tokens = x.reshape(-1, self.config.dim)
        if mask is not None:
            mask = mask.reshape(-1).bool()
            tokens = tokens.where(mask[:, None], 0)
        scores, slots = self.search(self.queries(tokens, mask))
        weights = continuous_softmax(scores) if self.config.continuous else scores.softmax(-1)
        slots = slots[..., : self.config.k]  # (token, head, k)
        if mask is not None:
            weights = weights * mask[:, None, None]
        output = self.gated(tokens, self.values(*self.bags(slots, weights)))
        return probed_output(Call(self, tokens, slots, weights, output)).view(*x.shape[:-1], self.config.out_dim)

    def queries(self, tokens: Tensor, mask: Tensor | None = None) -> Tensor:
        """(token, dim) -> (token, head, key_dim)"""
        return self.query_norm(self.query(tokens).unflatten(-1, (self.config.heads, -1)), mask)

    def scaled_keys(self) -> Tensor:
        if self.key_scale is None:
            return self.keys
        return torch.einsum("h...,h->h...", F.normalize(self.keys, dim=-1), self.key_scale)

    def sub_key_scores(self, queries: Tensor) -> Tensor:
        """Each half of a query against its own n sub-keys: (token, head, key_dim) -> (token, head, 2, n)."""
        return torch.einsum("thsd,hsnd->thsn", queries.unflatten(-1, (2, -1)), self.scaled_keys())

    def search(self, queries: Tensor) -> TopK:
        """Each head's best k slots, and for continuous top-k the runner-up too."""
        k = self.config.k + self.config.continuous
        precise = torch.promote_types(queries.dtype, torch.float32)  # sums of 16-bit scores would often tie
        if self.config.flat_keys:
            return TopK(*torch.einsum("thd,hnd->thn", queries, self.scaled_keys()).to(precise).topk(k))
        if found := fast_search(queries, self.scaled_keys(), k):  # a kernel for the two lines below, if there is one
            return found
        scores_a, scores_b = self.sub_key_scores(queries).to(precise).unbind(-2)
        return product_topk(scores_a, scores_b, k)

    def bags(self, slots: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Group the reads that are added together: all of a token's, or each head's when heads are concatenated."""
        size = self.config.k * (self.config.heads if self.config.combine == "sum" else 1)
        return slots.reshape(-1, size), weights.reshape(-1, size)

    def gated(self, tokens: Tensor, sums: Tensor) -> Tensor:
        """The bags' sums as the output, (token, out_dim), through the gate if there is one."""
        read = sums.view(len(tokens), self.config.out_dim)
        return self.gate_out(read * F.silu(self.gate_in(tokens))) if self.config.gate else read

    def _check_input(self, x: Tensor, mask: Tensor | None) -> None:
        if x.shape[-1:] != (self.config.dim,):
            raise UserError(f"the input's last axis must be dim = {self.config.dim}, but its shape is {tuple(x.shape)}")
        if mask is not None and mask.shape != x.shape[:-1]:
            raise UserError(f"mask must have the shape {tuple(x.shape[:-1])}, not {tuple(mask.shape)}")

    def extra_repr(self) -> str:
        return f"slots={self.config.sub_keys}², heads={self.config.heads}, k={self.config.k}"


def continuous_softmax(scores: Tensor) -> Tensor:
    """Weights for the best k of k + 1 sorted scores, each in proportion to exp(score) − exp(runner-up's score).

    A slot's weight is thus zero when it changes places with the runner-up. Where all k + 1 tie, no weights that sum
    to 1 could be continuous, so within a thousandth of such a tie they fade to zero together.
    """
    exponentials = (scores - scores[..., :1]).exp()
    leads = exponentials[..., :-1] - exponentials[..., -1:]
    return leads / leads.sum(-1, keepdim=True).clamp(min=1e-3)
