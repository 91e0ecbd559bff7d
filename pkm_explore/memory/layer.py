"""The product-key memory layer (Lample et al. 2019): query, search, softmax, weighted sum."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pkm_explore.errors import UserError
from pkm_explore.memory.config import MemoryConfig
from pkm_explore.memory.continuous import continuous_softmax
from pkm_explore.memory.kernels.autograd import fast_search
from pkm_explore.memory.padding import as_tokens
from pkm_explore.memory.probe import Call, keys_in_use, probed_output
from pkm_explore.memory.query_norm import NORMS
from pkm_explore.memory.resettable import Resettable
from pkm_explore.memory.search import TopK, product_topk
from pkm_explore.memory.values import ValueTable


class ProductKeyMemory(Resettable):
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
        query_norm: str = "causal",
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
        if values is not None and (not isinstance(values, ValueTable) or tuple(values.shape) != table_shape):
            raise UserError(f"values must be another layer's `.values`, of shape {table_shape}")

        self.query = nn.Linear(dim, heads * key_dim)
        self.query_norm = NORMS[query_norm](heads, key_dim)
        key_shape = (heads, config.slots, key_dim) if flat_keys else (heads, 2, sub_keys, key_dim // 2)
        self.keys = nn.Parameter(torch.empty(key_shape))
        self.key_scale = nn.Parameter(torch.empty(heads)) if normalise_keys else None
        self.reset_own_tensors()
        self.values = ValueTable(*table_shape) if values is None else values
        if gate:
            self.gate_in = nn.Linear(dim, out_dim, bias=False)
            self.gate_out = nn.Linear(out_dim, out_dim, bias=False)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """`mask` has x's leading shape and is False at padding, which gives zeros and leaves no mark on training."""
        tokens, mask = as_tokens(x, mask, self.config.dim)  # (token, dim)

        queries = self.queries(tokens, mask)  # 1. each head asks a question: (token, head, key_dim)
        best = self.search(queries)  # 2. it finds the slots whose keys answer best
        slots, weights = self.softmax(best, mask)  # 3. their scores become weights: (token, head, k)
        sums = self.values(*self.bags(slots, weights))  # 4. their values are summed with those weights

        call = Call(self, tokens, slots, weights, output=self.gated(tokens, sums))
        return probed_output(call).view(*x.shape[:-1], self.config.out_dim)

    def queries(self, tokens: Tensor, mask: Tensor | None = None) -> Tensor:
        """(token, dim) -> (token, head, key_dim)"""
        return self.query_norm(self.query(tokens).unflatten(-1, (self.config.heads, -1)), mask)

    def search(self, queries: Tensor) -> TopK:
        """Each head's best k slots, and for continuous top-k the runner-up too."""
        k = self.config.k + 1 if self.config.continuous else self.config.k
        precise = torch.promote_types(queries.dtype, torch.float32)  # sums of 16-bit scores would often tie
        if self.config.flat_keys:
            return TopK(*torch.einsum("thd,hnd->thn", queries, self.scaled_keys()).to(precise).topk(k))
        if found := fast_search(queries, self.scaled_keys(), k):  # a kernel for the two lines below, if there is one
            return found
        scores_a, scores_b = self.sub_key_scores(queries).to(precise).unbind(-2)
        return product_topk(scores_a, scores_b, k)

    def sub_key_scores(self, queries: Tensor) -> Tensor:
        """Each half of a query against its own n sub-keys: (token, head, key_dim) -> (token, head, 2, n)."""
        return torch.einsum("thsd,hsnd->thsn", queries.unflatten(-1, (2, -1)), self.scaled_keys())

    def softmax(self, best: TopK, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The k slots to read, and the weight of each. Padding reads with no weight."""
        weights = continuous_softmax(best.scores) if self.config.continuous else best.scores.softmax(-1)
        if mask is not None:
            weights = weights * mask[:, None, None]
        return best.slots[..., : self.config.k], weights

    def bags(self, slots: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Group the reads that are added together: all of a token's, or each head's when heads are concatenated."""
        size = self.config.k * (self.config.heads if self.config.combine == "sum" else 1)
        return slots.reshape(-1, size), weights.reshape(-1, size)

    def gated(self, tokens: Tensor, sums: Tensor) -> Tensor:
        """The bags' sums as the output, (token, out_dim), through the gate if there is one."""
        read = sums.view(len(tokens), self.config.out_dim)
        return self.gate_out(read * F.silu(self.gate_in(tokens))) if self.config.gate else read

    def scaled_keys(self) -> Tensor:
        """The keys, or with `normalise_keys` the keys at unit length times each head's scale."""
        keys = keys_in_use(self)  # self.keys, unless an edit has changed some
        if self.key_scale is None:
            return keys
        return torch.einsum("h...,h->h...", F.normalize(keys, dim=-1), self.key_scale)

    @torch.no_grad()
    def reset_own_tensors(self) -> None:
        self.keys.normal_().mul_(self.config.key_dim**-0.5)  # so that a slot's score has variance 1
        if self.key_scale is not None:
            self.key_scale.fill_(1)

    def extra_repr(self) -> str:
        return f"slots={self.config.sub_keys}², heads={self.config.heads}, k={self.config.k}"
