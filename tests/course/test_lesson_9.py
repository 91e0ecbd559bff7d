import torch

from pkm_explore.attention import LeanAttention
from pkm_explore.course import check


def without_biases(kind):
    layer = LeanAttention(12, 3, kind).double().requires_grad_(False)
    for name, parameter in layer.named_parameters():
        if name.endswith("bias"):
            parameter.zero_()
    return layer


def test_any_pair_with_the_same_scores_is_a_change_of_basis(answer):
    assert check(answer("change_basis", "W_Q @ undo, W_K @ undo", "2 * W_Q @ undo, W_K @ undo / 2"))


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
