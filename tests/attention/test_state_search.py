import sys

import pytest
import torch

from pkm_explore.attention import Unlimiformer, state_search
from pkm_explore.attention.gist import Gist
from pkm_explore.attention.state_search import ExactIndex, FaissIndex
from pkm_explore.errors import UserError


@pytest.fixture
def faiss():
    pytest.importorskip("faiss")


@pytest.fixture
def states(device):
    """Off centre and of many lengths, so that the nearest state is not the one with the largest inner product."""
    return (torch.randn(900, 12) * torch.rand(900, 1) * 2 + 1).to(device)


@pytest.fixture
def queries(device):
    return torch.randn(30, 12).to(device)


def test_exact_search_in_parts_equals_a_sort(states, queries, monkeypatch):
    monkeypatch.setattr(state_search, "SCORES_AT_ONCE", 7 * len(states))
    scores = queries @ states.T
    assert torch.equal(ExactIndex(states).search(queries, 5).positions, scores.argsort(descending=True)[:, :5])
    torch.testing.assert_close(ExactIndex(states).log_total(queries), scores.double().exp().sum(-1).log().float())


def test_faiss_ranks_by_inner_product(faiss, states, queries):
    best = (queries @ states.T).topk(8)
    thorough = FaissIndex(states, probed=1).search(queries, 8)
    assert torch.equal(thorough.positions, best.indices)
    torch.testing.assert_close(thorough.scores, best.values)
    found = FaissIndex(states).search(queries, 8).positions
    assert (found[:, :, None] == best.indices[:, None]).any(-1).float().mean() > 0.75  # blind probing: 0.25


@pytest.mark.parametrize("k", [30, 400, 5000])
def test_faiss_never_returns_a_missing_hit_as_a_position(faiss, states, queries, k):
    hits = FaissIndex(states, probed=0.01).search(queries, k)  # one list, of about 30 states
    assert hits.positions.min() >= 0
    assert {len(set(row)) for row in hits.positions.tolist()} == {min(k, len(states))}
    torch.testing.assert_close(hits.scores, (queries @ states.T).gather(1, hits.positions))


@pytest.mark.parametrize("text", ["a", "The ferry leaves at nine. " * 8])
def test_generating_through_faiss(faiss, model, byte_tokenizer, text):
    exact, approximate = (Unlimiformer(model, byte_tokenizer, k=999, index=name) for name in ("exact", "faiss"))
    assert isinstance(approximate.encode(text).index, FaissIndex)
    assert approximate.generate(text, max_new_tokens=4) == exact.generate(text, max_new_tokens=4)


def test_without_faiss_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    with pytest.raises(UserError, match="pip install faiss-cpu"):
        FaissIndex(torch.randn(4, 2))


@pytest.mark.parametrize("sharpness", [0.3, 10])  # at 10, exp overflows float32 but not float64
@pytest.mark.parametrize("rank", [1, 16])
def test_the_gist_is_scatterbrains_formula(states, queries, rank, sharpness):
    gist, queries = Gist(states, rank), queries * sharpness
    hits = ExactIndex(states).search(queries, 5)
    actual = gist.attend(queries, hits)

    states, queries = states.double(), queries.double()
    key_features = torch.nn.functional.one_hot(gist.cluster).double()
    query_features = (queries @ (key_features.T @ states / key_features.sum(0)[:, None]).T).exp()
    estimate, exact = query_features @ key_features.T, (queries @ states.T).exp()
    retrieved = torch.zeros_like(exact).scatter(1, hits.positions, 1)
    weights = estimate + retrieved * (exact - estimate)
    expected = weights @ states / weights.sum(-1, keepdim=True)
    torch.testing.assert_close(actual, expected.float(), atol=1e-3, rtol=1e-3)


def test_the_gist_is_exact_when_its_rank_covers_the_distinct_states(states, queries):
    states = states[:6].repeat_interleave(10, dim=0)
    blend = Gist(states, rank=12).attend(queries, ExactIndex(states).search(queries, 1))
    torch.testing.assert_close(blend, (queries @ states.T).softmax(-1) @ states, atol=1e-4, rtol=1e-4)
