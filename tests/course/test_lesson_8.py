import torch

from pkm_explore.attention.gist import Gist
from pkm_explore.attention.state_search import ExactIndex


def test_the_two_answers_together_are_ordinary_cross_attention(answer):
    layer = torch.nn.MultiheadAttention(12, 3).requires_grad_(False)
    layer.in_proj_bias.normal_()
    (W_Q, W_K, W_V), (b_Q, _, b_V) = layer.in_proj_weight.chunk(3), layer.in_proj_bias.chunk(3)
    x, states = torch.randn(12), torch.randn(20, 12)
    moved = answer("move_queries")((W_Q @ x + b_Q).view(3, 4) / 2, W_K)
    attend = answer("retrieve_and_attend")
    heads = [attend(q, states, W, b, 20) for q, W, b in zip(moved, W_V.chunk(3), b_V.chunk(3), strict=True)]
    torch.testing.assert_close(layer.out_proj(torch.cat(heads)), layer(x[None], states, states)[0][0])


def test_patched_weights_give_the_gist_of_the_library(answer):
    states, query = torch.randn(50, 6), torch.randn(1, 6)
    gist = Gist(states, 5)
    weights = answer("patched_weights")(states @ query[0], gist.centres[gist.cluster] @ query[0], 4)
    torch.testing.assert_close(weights @ states, gist.attend(query, ExactIndex(states).search(query, 4))[0])
