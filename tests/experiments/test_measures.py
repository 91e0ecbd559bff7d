"""The experiments' own arithmetic, each against something independent."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from experiments import cache, capacity, continuous, top_k
from experiments.beds import language
from pkm_explore.course.rivals import Experts
from pkm_explore.memory import ProductKeyMemory, reference_path


@pytest.mark.parametrize("size", [1, 7, 400])
def test_the_cache_matches_a_loop_that_sees_only_the_past(size):
    states, targets = torch.randn(300, 5), torch.randint(4, (300,))
    found = cache.cache_probabilities(states, targets, size, torch.tensor([3.0]))[0]
    assert found[0].isnan()
    for now in (1, 5, 255, 256, 257, 299):
        past = slice(max(0, now - size), now)
        weights = (3 * torch.cosine_similarity(states[past], states[now])).softmax(0)
        assert found[now].item() == pytest.approx(weights[targets[past] == targets[now]].sum().item(), abs=1e-5)


def test_a_cache_with_no_share_leaves_the_loss_that_eval_gives(tiny):
    model, text = language.shipped_tiny(), "The ferry leaves at nine, and the sea is calm. " * 20
    expected = tiny.evaluate([text]).loss
    without, mixed = cache.mixed_losses([cache.read(model, text)], 128, torch.tensor([20.0]), torch.tensor([0, 0.3]))
    assert without.item() == pytest.approx(expected, abs=1e-4)
    assert language.loss_on(model, [text]) == pytest.approx(expected, abs=1e-4)
    assert mixed.item() < expected - 0.5  # the text repeats itself


@pytest.mark.parametrize("sub_keys", [16, 128])
@pytest.mark.parametrize(("kind", "equal"), capacity.RIVALS)
def test_rivals_cost_what_they_claim_and_match_the_memory(kind, equal, sub_keys):
    def counted(block):
        with FlopCounterMode(display=False) as counter, reference_path():
            block.eval()(torch.randn(1, capacity.WIDTH))
        return counter.get_total_flops() // 2

    memory, memory_operations = capacity.block_and_operations("memory", "", sub_keys)
    rival, operations = capacity.block_and_operations(kind, equal, sub_keys)
    assert counted(rival) == operations
    reads = capacity.HEADS * capacity.K * capacity.WIDTH  # the counter does not know the weighted sum of rows
    assert counted(memory) + reads == memory_operations
    if equal == "operations":
        assert operations == pytest.approx(memory_operations, rel=0.02)
    else:
        assert capacity.count_weights(rival) == pytest.approx(capacity.count_weights(memory), rel=0.03)


def test_experts_match_running_all_of_them():
    experts, x = Experts(capacity.WIDTH, experts=8, hidden=5, k=2), torch.randn(30, capacity.WIDTH)
    scores = experts.router(x)
    weights = scores.masked_fill(scores < scores.topk(2).values[:, 1:], -torch.inf).softmax(-1)
    dense = sum(weights[:, number, None] * expert(x) for number, expert in enumerate(experts.experts))
    torch.testing.assert_close(experts(x), dense)


@pytest.mark.parametrize(("smooth", "low", "high"), [(False, 0.2, 2), (True, 0, 1e-5)])
def test_only_hard_top_k_is_seen_to_jump(smooth, low, high):
    memory = ProductKeyMemory(8, sub_keys=8, heads=1, k=2, key_dim=8, continuous=smooth).eval()
    assert low <= continuous.median_jump(memory, torch.randn(64, 8)) < high


@pytest.mark.parametrize("gist", [0, 4])
def test_recall_with_every_pair_retrieved_is_dense_attention_in_its_gradients_too(gist):
    model, keys, values = top_k.Recall(12, gist), torch.randperm(50)[:12], torch.randint(50, (12,))
    states = model.key(keys) + model.value(values)
    dense = model.answer((model.query(keys) @ states.T / top_k.WIDTH).softmax(-1) @ states)
    found = model(keys, values)
    torch.testing.assert_close(found, dense)
    weights = list(model.parameters())
    gradients = [torch.autograd.grad(logits.square().mean(), weights) for logits in (found, dense)]
    torch.testing.assert_close(*gradients)
