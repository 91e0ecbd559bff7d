"""Finding the encoder states with the largest inner product with a query."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from pkm_explore.errors import UserError

SCORES_AT_ONCE = 2**24  # 64 MB, however many queries and states there are


class Hits(NamedTuple):
    scores: Tensor
    """(query, k) inner products, best first."""
    positions: Tensor
    """(query, k) rows of the states."""


class ExactIndex:
    """Scores every state. `states` is (position, dim), and queries are (query, dim)."""

    def __init__(self, states: Tensor) -> None:
        self.states = states

    def search(self, queries: Tensor, k: int) -> Hits:
        """The best `k` states for each query, or all of them if there are fewer."""
        found = [(part @ self.states.T).topk(min(k, len(self.states))) for part in self._parts(queries)]
        return Hits(torch.cat([top.values for top in found]), torch.cat([top.indices for top in found]))

    def log_total(self, queries: Tensor) -> Tensor:
        """(query,) the logarithm of the denominator of a softmax over all the states."""
        return torch.cat([(part @ self.states.T).logsumexp(-1) for part in self._parts(queries)])

    def _parts(self, queries: Tensor) -> tuple[Tensor, ...]:
        return queries.split(max(1, SCORES_AT_ONCE // len(self.states)))


class FaissIndex(ExactIndex):
    """Sorts n states into about √n lists, and scores only the share `probed` of the lists that suit a query best."""

    def __init__(self, states: Tensor, probed: float = 0.25) -> None:
        try:
            import faiss
        except ImportError:
            raise UserError('index="faiss" needs FAISS: pip install faiss-cpu') from None
        super().__init__(states)
        count, dim = states.shape
        # Taking the mean away changes no ranking, and stops the part that all states share from choosing their lists.
        self.mean = states.mean(0)
        centred = (states - self.mean).cpu().numpy()
        self.lists = faiss.IndexIVFFlat(faiss.IndexFlatIP(dim), dim, math.isqrt(count), faiss.METRIC_INNER_PRODUCT)
        self.lists.cp.min_points_per_centroid = 1  # or FAISS prints warnings about short texts
        self.lists.train(centred)
        self.lists.add(centred)
        self.lists.nprobe = math.ceil(probed * self.lists.nlist)

    def search(self, queries: Tensor, k: int) -> Hits:
        found = self.lists.search(queries.cpu().numpy(), min(k, len(self.states)))
        scores, positions = (torch.from_numpy(array).to(queries.device) for array in found)
        scores += (queries @ self.mean)[:, None]
        short = (positions < 0).any(-1)  # FAISS answers −1 where the lists that it probed held fewer than k states
        if short.any():
            scores[short], positions[short] = super().search(queries[short], k)
        return Hits(scores, positions)


INDEXES = {"exact": ExactIndex, "faiss": FaissIndex}
