import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pkm_explore.memory import flat_topk, grid_topk, product_topk, queue_topk
from pkm_explore.memory.search import pairs_that_can_win

every_search = pytest.mark.parametrize("search", [product_topk, flat_topk, grid_topk, queue_topk])


def assert_exact(search, a, b, k):
    n = len(a)
    scores, slots = search(torch.tensor(a, dtype=torch.float32), torch.tensor(b, dtype=torch.float32), k)
    assert scores.tolist() == sorted((x + y for x in a for y in b), reverse=True)[:k]
    assert [a[slot // n] + b[slot % n] for slot in slots.tolist()] == scores.tolist()
    assert len(set(slots.tolist())) == k


@every_search
def test_a_case_worked_by_hand(search):
    scores, slots = search(torch.tensor([1.0, 5.0, 3.0]), torch.tensor([10.0, 0.0, 9.5]), 3)
    assert scores.tolist() == [15.0, 14.5, 13.0]
    assert slots.tolist() == [3, 5, 6]


@every_search
@given(data=st.data(), n=st.integers(1, 13), spread=st.sampled_from([0, 2, 1000]))
def test_agrees_with_sorting_every_sum_even_under_ties(search, data, n, spread):
    half = st.lists(st.integers(-spread, spread), min_size=n, max_size=n)
    a, b = data.draw(half), data.draw(half)
    for k in {1, n, min(n + 1, n * n), n * n, data.draw(st.integers(1, n * n))}:
        assert_exact(search, a, b, k)


@every_search
@pytest.mark.parametrize("leading", [(), (0,), (5,), (2, 3, 4)])
def test_any_leading_axes(search, leading, device):
    a, b = torch.randn(2, *leading, 37, device=device)
    scores, slots = search(a, b, 9)
    expected = (a[..., :, None] + b[..., None, :]).flatten(-2).sort(descending=True)
    assert torch.equal(scores, expected.values[..., :9])
    assert torch.equal(slots, expected.indices[..., :9])


def test_only_119_pairs_are_scored_for_k_32():
    assert len(pairs_that_can_win(32, 512, torch.device("cpu"))[0]) == 119


@every_search
@pytest.mark.parametrize(("n_b", "k", "named"), [(4, 0, "k must"), (4, 17, "k must"), (5, 2, "same shape")])
def test_impossible_searches_are_refused(search, n_b, k, named):
    with pytest.raises(ValueError, match=named):
        search(torch.zeros(4), torch.zeros(n_b), k)


def test_gradient_even_after_a_first_call_in_inference_mode():
    a, b = (torch.randn(3, 6, dtype=torch.float64, requires_grad=True) for _ in range(2))
    pairs_that_can_win.cache_clear()
    with torch.inference_mode():
        product_topk(a, b, 7)
    assert torch.autograd.gradcheck(lambda a, b: product_topk(a, b, 7).scores, (a, b))
