"""The lessons' solutions compute what the library and PyTorch do, on real layers."""

import copy

import torch

from pkm_explore.attention import LeanAttention
from pkm_explore.attention.gist import Gist
from pkm_explore.attention.state_search import ExactIndex
from pkm_explore.course.rivals import Cache, Experts
from pkm_explore.course.sample import read_sample
from pkm_explore.memory import ProductKeyMemory


@torch.no_grad()
def test_a_layer_made_of_the_lessons_answers_runs_tiny(answer, tiny):
    layer_class, sample, network = answer("MyMemory"), read_sample(tiny), copy.deepcopy(tiny.network)
    for name in ("read_values", "half_scores", "product_search"):
        layer_class.forward.__globals__[name] = answer(name)
    mine = layer_class(64, 128, 4, 8, 64).eval()
    mine.load_state_dict(network.blocks[2].memory.state_dict())
    assert torch.equal(mine.search(sample.x)[1], tiny.trace("".join(sample.tokens)).slots)
    network.blocks[2].memory = torch.nn.Sequential(torch.nn.Flatten(0, 1), mine)
    torch.testing.assert_close(network(sample.ids), tiny.network(sample.ids), atol=1e-3, rtol=0)


def test_the_rivals_compute_what_the_exercises_describe(answer):
    torch.manual_seed(0)
    x, experts = torch.randn(6), Experts(6, experts=4, hidden=3, k=2)
    for layer in experts.modules():
        layer.bias = None
    keys = torch.stack([expert.keys.weight for expert in experts.experts])
    matrices = experts.router.weight, keys, torch.stack([expert.values.weight.T for expert in experts.experts])
    torch.testing.assert_close(experts(x[None])[0], answer("mixture_of_experts")(x, *matrices, 2))
    cache = Cache(torch.randn(20, 6), torch.arange(20) % 5, sharpness=3)
    torch.testing.assert_close(cache(x[None])[0], answer("cache_vote")(x / x.norm(), cache.states, cache.labels, 5, 3))


def test_total_weights_agree_with_a_real_trace(answer, tiny):
    trace = tiny.trace("The capital of the United")
    totals = answer("total_weights")(trace.slots, trace.weights, tiny.config().slots)
    slot = trace.strongest(-1)[0][0]
    torch.testing.assert_close(totals[:, slot], trace.weight_on(slot))


def test_a_moved_query_and_retrieval_together_are_ordinary_cross_attention(answer):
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


def without_biases(kind):
    layer = LeanAttention(12, 3, kind).double().requires_grad_(False)
    for name, parameter in layer.named_parameters():
        if name.endswith("bias"):
            parameter.zero_()
    return layer


def test_a_change_of_basis_makes_a_standard_layer_optimised(answer):
    standard, optimised, x = without_biases("standard"), without_biases("optimised"), torch.randn(1, 5, 12).double()
    weights = answer("change_basis")(standard.query.weight, standard.key.weight, standard.value.weight)
    optimised.query.weight.data, optimised.key.weight.data = weights
    optimised.output = standard.output
    torch.testing.assert_close(optimised(standard.value(x)), standard(x))


def test_folded_blocks_in_efficient_attention_give_the_block_diagonal_layer(answer):
    layer, x = without_biases("block_diagonal"), torch.randn(5, 12).double()
    blocks = (projection.weight.view(3, 4, 4) for projection in (layer.query, layer.key, layer.value))
    folded = answer("fold_blocks")(*blocks, layer.output.weight)
    torch.testing.assert_close(answer("efficient_attention")(x, *folded, 3), layer(x[None])[0])


def test_the_mix_is_that_of_the_library(answer):
    mix, x = LeanAttention(4, 2, "super", max_length=7, causal=True).mix.requires_grad_(False), torch.randn(5, 4)
    torch.testing.assert_close(answer("mix_positions")(x, mix.weight.normal_(), mix.bias.normal_()), mix(x[None])[0])


def test_the_gate_is_the_librarys(answer):
    layer, (x, read) = ProductKeyMemory(6, 4, 1, 2, 4, gate=True), torch.randn(2, 5, 6)
    yours = answer("gated_output")(x, read, layer.gate_in.weight, layer.gate_out.weight)
    torch.testing.assert_close(yours, layer.gated(x, read))
