import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from pkm_explore.course.figures import capacity
from pkm_explore.course.rivals import Cache, Experts, FeedForward, cost_of
from pkm_explore.memory import ProductKeyMemory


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


def test_the_figure_counts_bits_as_the_exercise_does(answer):
    bits = capacity.filling([10, 100], {"cache": [1.0, 0.3]}, 64).data[1].y
    assert bits == pytest.approx([60, answer("bits_learned")(100, 64, 0.3)], rel=1e-4)


def test_costs_are_those_of_the_lessons_table():
    block = FeedForward(16, 64)
    with FlopCounterMode(display=False) as counter:
        block(torch.ones(1, 16))
    assert cost_of(block, 16) == (2 * 64 * 16, counter.get_total_flops() // 2)
    assert cost_of(Experts(16, 16, 32, 2), 16).multiplications == 16 * 16 + 2 * 2 * 32 * 16
    for flat, keys in [(True, 32 * 32), (False, 32)]:
        cost = cost_of(ProductKeyMemory(16, 32, heads=2, k=4, key_dim=8, flat_keys=flat).eval(), 16)
        assert cost.multiplications == 2 * (16 * 8 + keys * 8 + 4 * 16)
