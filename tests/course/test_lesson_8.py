import pytest
import torch

from pkm_explore.attention.gist import Gist
from pkm_explore.attention.state_search import ExactIndex
from pkm_explore.course import check

SLIPS = [
    ("move_queries", "->hd", "->d", "added together"),
    ("move_queries", "W_K.view(H, d_h, -1)", "W_K.view(d_h, H, -1).transpose(0, 1)", "interleaved"),
    ("retrieve_and_attend", "topk(k)", "topk(len(states))", "every state"),
    ("retrieve_and_attend", "scores.softmax(0)", "(states @ moved).softmax(0)[positions]", "do not sum to 1"),
    ("retrieve_and_attend", "states[positions]", "states[:k]", "first k states"),
    ("retrieve_and_attend", "blend + b_V", "blend", "does not cancel"),
    ("stored_numbers", "H * d_h * length", "H * d * length", "d_h wide"),
    ("stored_numbers", "H * d_h * length", "d * length", "assumes"),
    ("stored_numbers", "2 * L", "L", "values as well"),
    ("stored_numbers", "length, d * length", "length / (d * length)", "two numbers"),
    ("search_recall", "(true[:, :, None] == found[:, None, :]).any(2)", "(true == found)", "same rank"),
    ("search_recall", "(true[:, :, None] == found[:, None, :]).any(2)", "torch.isin(true, found)", "same query"),
    ("search_recall", ".float().mean()", ".sum() / (found >= 0).sum()", "is a miss"),
    ("patched_weights", "scores.topk", "estimates.topk", "by true score"),
    ("patched_weights", "= scores[best]", "= scores[best].logaddexp(estimates[best])", "counted twice"),
    ("patched_weights", "patched.softmax(0)", "patched.exp() / patched.exp().sum()", "overflowed"),
    ("patched_weights", "estimates.clone()", "estimates", "Clone"),
]


@pytest.mark.parametrize("name", dict.fromkeys(slip[0] for slip in SLIPS))
def test_the_solution_passes(answer, name):
    verdict = check(answer(name))
    assert verdict, verdict


@pytest.mark.parametrize(("name", "old", "new", "message"), SLIPS)
def test_a_slip_is_named(answer, name, old, new, message):
    verdict = check(answer(name, old, new))
    assert verdict.status == "wrong"
    assert message in verdict.message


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
