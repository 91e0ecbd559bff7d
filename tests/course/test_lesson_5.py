import statistics

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from pkm_explore.course import check
from pkm_explore.course.figures import capacity
from pkm_explore.course.rivals import Cache, Experts, FeedForward, cost_of
from pkm_explore.memory import ProductKeyMemory

SLIPS = [
    ("bits_learned", " if p < 1 else 0", "", "0 · log 0"),
    ("bits_learned", "math.log2", "math.log", "in nats"),
    ("bits_learned", "(C - 1)", "C", "C − 1 other labels"),
    ("bits_learned", "facts * ", "", "for one fact"),
    ("mixture_of_experts", "scores.softmax(0)", "(router @ x).softmax(0)[chosen]", "Choose, then softmax"),
    ("mixture_of_experts", "in chosen", "in range(k)", "first k experts"),
    ("mixture_of_experts", ".relu()", "", "ReLU"),
    ("mixture_of_experts", "topk(k)", "topk(len(router))", "Every expert"),
    ("mixture_of_experts", "topk(k)", "topk(2)", "best k experts"),
    ("cache_vote", "index_add", "scatter", "overwrote"),
    ("cache_vote", "theta * states @ query", "states @ query / theta", "not a temperature"),
    ("cache_vote", "torch.zeros(C).index_add(0, labels, weights)", "labels.bincount(weights)", "all C labels"),
    ("cache_vote", ".softmax(0)", ".exp() / (theta * states @ query).exp().sum()", "overflows"),
    ("error_bars", "std()", "std(correction=0)", "M − 1"),
    ("error_bars", "std()", "var()", "variance"),
    ("error_bars", "math.sqrt(len(scores))", "len(scores)", "square root of M"),
]


@pytest.mark.parametrize("name", sorted({name for name, *_ in SLIPS}))
def test_the_solution_passes(answer, name):
    assert check(answer(name))


@pytest.mark.parametrize(("name", "old", "new", "message"), SLIPS)
def test_a_slip_is_named(answer, name, old, new, message):
    verdict = check(answer(name, old, new))
    assert verdict.status == "wrong"
    assert message in verdict.message


def test_plain_python_numbers_pass():
    def error_bars(scores):
        deviation = statistics.stdev(scores.tolist())
        return [statistics.mean(scores.tolist()), deviation, deviation / len(scores) ** 0.5]

    assert check(error_bars)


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
