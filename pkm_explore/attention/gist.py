"""A low-rank linear attention over all the states, for the gist of what top-k leaves out.

Scatterbrain's form, with e = exp(q·k), its low-rank estimate a = φ(q)·φ(k), and S the retrieved set:

    (Σ_all a v + Σ_S (e − a) v) / (Σ_all a + Σ_S (e − a))

Here the states are put in `rank` clusters. φ(k) marks the cluster of k, and φ(q) holds exp(q·centre) for each cluster,
so a is e with the key moved to its centre. Keys and values are linear in the states, so one clustering serves every
layer and head, as one index does.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from pkm_explore.attention.state_search import Hits

K_MEANS_STEPS = 8


class Gist:
    def __init__(self, states: Tensor, rank: int) -> None:
        self.states = states
        rank = min(rank, len(states))
        self.centres = states[torch.arange(rank, device=states.device) * len(states) // rank]
        for _ in range(K_MEANS_STEPS):
            self.cluster = torch.cdist(states, self.centres).argmin(-1)  # (position,)
            _, self.cluster, self.sizes = self.cluster.unique(return_inverse=True, return_counts=True)  # none empty
            sums = states.new_zeros(len(self.sizes), states.shape[1]).index_add_(0, self.cluster, states)
            self.centres = sums / self.sizes[:, None]

    def attend(self, queries: Tensor, hits: Hits) -> Tensor:
        """(query, dim) the weighted mean of all the states: exact weights for the hits, estimates for the rest."""
        centre_scores = queries @ self.centres.T
        top = torch.maximum(hits.scores.amax(-1), centre_scores.amax(-1))[:, None]  # so that exp cannot overflow
        estimates = (centre_scores - top).exp()  # (query, cluster)
        cluster_weights = estimates * self.sizes
        corrections = (hits.scores - top).exp() - estimates.gather(1, self.cluster[hits.positions])  # (query, k)
        total = cluster_weights @ self.centres
        total += F.embedding_bag(hits.positions, self.states, per_sample_weights=corrections, mode="sum")
        return total / (cluster_weights.sum(-1) + corrections.sum(-1))[:, None]
