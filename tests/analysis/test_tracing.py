import math

import pytest
import torch
import torch.nn.functional as F

import pkm_explore as pkm
from pkm_explore.analysis.evaluation import Usage
from pkm_explore.analysis.interventions import slot_effects
from pkm_explore.analysis.prediction import batch_losses, memory_help, token_losses
from pkm_explore.analysis.reading.comparison import likeness, overlap
from pkm_explore.analysis.reading.trace import Trace, trace_tokens
from pkm_explore.analysis.windows import batched, windows_of

TEXT = "The quiet seal lives in the sea."


def plain_losses(model, ids):
    ids = torch.tensor([model.core.start_token, *ids])
    return F.cross_entropy(model.core.network(ids[None])[0, :-1], ids[1:], reduction="none")


def test_a_trace_is_what_brute_force_finds_in_the_plain_network(small_folder):
    model, inputs = pkm.load(small_folder, "cpu"), []
    trace, memory = model.trace(TEXT, layer=2), model.core.memories[2]
    memory.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0][0, 1:]))
    plain_losses(model, trace.ids)
    a, b = memory.sub_key_scores(memory.queries(inputs[0])).unbind(-2)
    scores, slots = (a[..., None] + b[..., None, :]).flatten(-2).topk(4)
    assert torch.equal(trace.slots, slots)
    torch.testing.assert_close(trace.weights, scores.softmax(-1))


def test_any_part_of_a_long_text_is_traced_and_scored_as_in_the_whole(small, documents):
    tokens = small.core.tokenizer.split(documents[0])
    whole, losses = small.trace(documents[0]), token_losses(small.core, tokens.ids)
    assert len(whole.tokens) == len(losses) > 4 * small.core.context
    for start, stop in [(0, 1), (0, 31), (30, 33), (31, 56), (55, 57), (100, 10_000)]:
        part = trace_tokens(small.core, tokens, 1, start, stop)
        assert part.tokens == whole.tokens[start:stop] and torch.equal(part.slots, whole.slots[start:stop])
        batches = batched(small.core, windows_of(small.core, tokens.ids, start, stop))
        part_losses = torch.cat([batch_losses(small.core, batch) for batch in batches])
        torch.testing.assert_close(part_losses, losses[start:stop], atol=1e-4, rtol=0)
    for token in (0, 31, 32, 100):
        assert small.lookup(documents[0], token, head=1).slots.tolist() == whole.slots[token, 1].tolist()


def test_losses_are_those_of_the_plain_network(small_folder):
    model = pkm.load(small_folder, "cpu")
    ids, figures = model.trace(TEXT).ids, model.evaluate(TEXT)
    losses, gains = plain_losses(model, ids), memory_help(model.core, 1, ids, 0, 99)
    assert model.loss(TEXT) == pytest.approx(losses.mean().item()) == pytest.approx(figures.loss)
    for layer, memory in model.core.memories.items():
        memory.register_forward_hook(lambda _, __, out, layer=layer: model.core.mean_outputs[layer].expand_as(out))
        if layer == 1:
            torch.testing.assert_close(gains[:-1], (plain_losses(model, ids) - losses)[1:], atol=1e-4, rtol=0)
    assert figures.loss_without_memory == pytest.approx(plain_losses(model, ids).mean().item())


def test_usage_and_kl_by_hand():
    assert Usage.of(torch.tensor([1.0, 1, 1, 1])) == pytest.approx((1, 0, 0))
    assert Usage.of(torch.tensor([3.0, 3, 0, 0])) == pytest.approx((0.5, math.log(2), 2))


def test_a_slots_effect_is_that_of_silencing_it(small):
    trace = small.trace("The old goat eats", layer=2)  # the last layer, where only the last token's reads count
    token, probability = small.predict("The old goat eats")[0]
    target = small.core.tokenizer.vocabulary.index(token)
    for row in slot_effects(small.core, 2, trace.ids, target, [slot for slot, _ in trace.strongest(-1, 3)]):
        silenced = dict(small.silence([row.slot], layer=2).predict("The old goat eats", top=330))[token]
        assert row.effect == pytest.approx(math.log(probability / silenced), abs=1e-4)
        assert row.effect != row.control_effect


def test_comparisons_by_hand():
    slots, weights = torch.tensor([[[1, 2]], [[2, 3]]]), torch.tensor([[[0.75, 0.25]], [[0.5, 0.5]]])
    both = Trace(["a", "b"], [0, 1], slots, weights, 0)
    assert overlap(both, 0, both, 1) == ([(2, 0.25, 0.5)], [(1, 0.75, 0)], [(3, 0, 0.5)], 0.25)
    assert likeness(both, both, 0).tolist() == [1, 0.25]


@pytest.mark.cuda
def test_a_gpu_gives_the_cpus_results(small, small_folder, documents):
    on_gpu = pkm.load(small_folder)
    assert on_gpu.core.device.type == "cuda"
    assert torch.equal(on_gpu.trace(TEXT).slots, small.trace(TEXT).slots)
    assert on_gpu.evaluate(documents[0]).as_dict() == pytest.approx(small.evaluate(documents[0]).as_dict(), abs=1e-2)
    assert on_gpu.slot(5).label == small.slot(5).label and on_gpu.lookup(TEXT).agrees_with_brute_force
    assert [row.slot for row in on_gpu.slots().nearest(5)] == [row.slot for row in small.slots().nearest(5)]
    assert pkm.explore(on_gpu, TEXT).token == pkm.explore(small, TEXT).token
