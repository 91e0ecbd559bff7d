import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from pkm_explore.memory import ProductKeyMemory, explain_lookup, make_optimizer
from pkm_explore.memory.config import QUERY_NORMS
from pkm_explore.memory.probe import probing
from pkm_explore.memory.values import ValueTable, ask_for_sparse_gradient

VARIANTS = [
    {},
    {"query_norm": "none"},
    {"query_norm": "batch"},
    {"query_norm": "layer"},
    {"query_norm": "sphering"},
    {"combine": "concat"},
    {"continuous": True},
    {"flat_keys": True},
    {"normalise_keys": True},
    {"flat_keys": True, "normalise_keys": True, "continuous": True},
    {"gate": True, "out_dim": 10},
    {"gate": True, "combine": "concat", "out_dim": 4},
    {"k": 1},
    {"k": 25},
]
every_variant = pytest.mark.parametrize("options", VARIANTS, ids=str)


def small(**options):
    """A layer whose normalisation has seen data, ready for evaluation."""
    layer = ProductKeyMemory(6, **{"sub_keys": 5, "heads": 2, "k": 3, "key_dim": 8, **options})
    layer(torch.randn(64, 6) * 2 + 1)
    return layer.eval()


def call_of(layer, *inputs):
    calls = []
    with probing(calls.append):
        layer(*inputs)
    return calls[0]


def by_definition(layer, x):
    """Build every slot's whole key, score them all, and read one head at a time."""
    config, reads = layer.config, []
    for head, query in enumerate(layer.queries(x[None])[0]):
        keys = layer.keys[head]
        if config.normalise_keys:
            keys = keys / keys.norm(dim=-1, keepdim=True) * layer.key_scale[head]
        if not config.flat_keys:
            keys = torch.stack([torch.cat([first, second]) for first in keys[0] for second in keys[1]])
        scores, slots = (keys @ query).sort(descending=True)
        weights = scores[: config.k].exp() - (scores[config.k].exp() if config.continuous else 0)
        reads.append(weights / weights.sum() @ layer.values.weight[slots[: config.k]])
    read = sum(reads) if config.combine == "sum" else torch.cat(reads)
    return layer.gate_out(read * F.silu(layer.gate_in(x))) if config.gate else read


@every_variant
def test_equals_the_definition(options, device):
    layer, x = small(**options).to(device), torch.randn(9, 6, device=device)
    assert_close(layer(x), torch.stack([by_definition(layer, token) for token in x]))


@every_variant
def test_gradients_of_input_and_every_parameter(options):
    layer = small(**options).double()
    names = [name for name, _ in layer.named_parameters()]

    def run(x, *weights):
        return torch.func.functional_call(layer, dict(zip(names, weights, strict=True)), x)

    x = torch.randn(3, 6, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(run, (x, *layer.parameters()), fast_mode=True)


@every_variant
def test_at_evaluation_slots_depend_on_the_token_alone(options):
    layer, x = small(**options), torch.randn(1, 4, 6)
    crowded = torch.randn(3, 9, 6) * 50
    crowded[0, :4] = x
    mask = torch.rand(3, 9) < 0.5
    mask[0, :4] = True
    assert torch.equal(call_of(layer, crowded, mask).slots[:4], call_of(layer, x).slots)


@every_variant
@pytest.mark.parametrize("real", [0, 1, 7])
def test_in_training_padding_leaves_no_mark(options, real, device):
    plain = small(**options).to(device, torch.float64).train()
    padded = copy.deepcopy(plain)
    x = torch.randn(real, 6, device=device, dtype=torch.float64)
    expected = plain(x)
    output = padded(F.pad(x, (0, 0, 0, 5), value=float("nan")), torch.arange(real + 5, device=device) < real)
    assert_close(output, F.pad(expected, (0, 0, 0, 5)))
    assert_close(padded.state_dict(), plain.state_dict())
    expected.square().sum().backward()
    output.square().sum().backward()
    for ours, theirs in zip(padded.parameters(), plain.parameters(), strict=True):
        assert_close(ours.grad, torch.zeros_like(theirs) if theirs.grad is None else theirs.grad)


@pytest.mark.parametrize(("continuous", "jumps"), [(False, True), (True, False)])
def test_only_hard_top_k_jumps_at_a_tie(continuous, jumps):
    layer = ProductKeyMemory(2, sub_keys=2, heads=1, k=2, key_dim=2, query_norm="none", continuous=continuous)
    with torch.no_grad():
        layer.query.weight.copy_(torch.eye(2))
        layer.query.bias.zero_()
        layer.keys.copy_(torch.tensor([1.0, 0.0]).view(1, 1, 2, 1))
    # Slots 1 and 2 score x[0] and x[1], and tie for second place where those are equal.
    before, after = layer(torch.tensor([[1.0, 1.0 - 1e-5], [1.0, 1.0 + 1e-5]]))
    assert ((before - after).norm() > 1e-3) == jumps


def test_continuous_top_k_is_finite_where_all_scores_tie():
    layer = small(continuous=True)
    torch.nn.init.zeros_(layer.keys)
    output = layer(torch.randn(4, 6))
    output.sum().backward()
    assert output.abs().max() == 0
    assert layer.keys.grad.isfinite().all()


def test_batch_norm_equals_torchs():
    layer, oracle = ProductKeyMemory(6, 5, 2, 3, 8, query_norm="batch"), torch.nn.BatchNorm1d(16)
    x = torch.randn(20, 6)
    assert_close(layer.queries(x, torch.ones(20, dtype=torch.bool)).flatten(1), oracle(layer.query(x)))
    assert_close(layer.query_norm.running_var, oracle.running_var)


def test_by_default_training_gives_what_evaluation_would_whatever_the_batch():
    layer, x = small(), torch.randn(9, 6)
    expected = layer(x)[:4]
    x[4:] *= 50
    assert torch.equal(layer.train()(x)[:4], expected)


def test_the_causal_norm_is_batch_renormalisation_with_batch_norms_state():
    norm, oracle = small(query_norm="causal").double().train().query_norm, torch.nn.BatchNorm1d(16).double()
    oracle.load_state_dict(norm.state_dict(), strict=False)
    x, gradient = (torch.randn(20, 16).double() * 3 + 1).requires_grad_(), torch.randn(20, 16).double()
    deviation, running_deviation = (x.var(0, correction=0) + 1e-5).sqrt(), (norm.running_var + 1e-5).sqrt()
    r, d = deviation / running_deviation, (x.mean(0) - norm.running_mean) / running_deviation
    expected = ((x - x.mean(0)) / deviation * r.detach() + d.detach()) * norm.weight + norm.bias
    found = norm(x.view(20, 2, 8), None).flatten(1)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(y, (x, *norm.parameters()), gradient) for y in (found, expected)))
    oracle(x)
    assert_close(list(norm.buffers()), [oracle.running_mean, oracle.running_var])


@pytest.mark.parametrize("query_norm", QUERY_NORMS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_every_norm_trains_under_autocast(query_norm, dtype):
    layer = small(query_norm=query_norm).to(dtype).train()
    with torch.autocast("cpu", torch.bfloat16):
        output = layer(torch.randn(9, 6)) + layer(torch.randn(9, 6), torch.arange(9) < 5)
    output.square().sum().backward()
    assert all(weight.grad.isfinite().all() and weight.grad.any() for weight in (layer.keys, layer.query.weight))


@pytest.mark.parametrize("sparse", [False, True])
def test_a_bfloat16_table_has_the_gradients_of_a_precise_one_by_operations_that_cuda_has(sparse, device):
    rough = ValueTable(25, 6).to(device, torch.bfloat16)
    precise = copy.deepcopy(rough).double()
    slots, weights = torch.randint(25, (9, 4), device=device), torch.rand(9, 4, device=device, requires_grad=True)
    if sparse:
        ask_for_sparse_gradient(rough.weight)

    def gradients(table):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            found = torch.autograd.grad(table(slots, weights).square().sum(), (weights, table.weight))
        calls_missing_operation = any("per_sample_weights_backward" in event.name for event in profile.events())
        assert calls_missing_operation == (table is precise)
        return [gradient.to_dense().double() for gradient in found]

    assert_close(gradients(rough), gradients(precise), atol=0.03, rtol=0.03)


@pytest.mark.cuda
@pytest.mark.parametrize("query_norm", QUERY_NORMS)
def test_a_gpu_trains_the_layer_as_a_cpu_does(query_norm):
    # In float64, so that rounding picks no other slots.
    start, batches = small(query_norm=query_norm).double().train(), torch.randn(3, 64, 6).double()

    def outputs(device):
        layer, found = copy.deepcopy(start).to(device), []
        optimizer = make_optimizer(layer, max_grad_norm=1)
        for x in batches.to(device):
            optimizer.zero_grad()
            found.append(layer(x))
            (found[-1] - x).square().mean().backward()
            optimizer.step()
        return torch.stack(found).cpu()

    assert_close(outputs("cuda"), outputs("cpu"), atol=1e-6, rtol=0)


def test_sphering_whitens_correlated_queries_and_freezes_at_evaluation():
    layer = ProductKeyMemory(32, 5, 2, 3, 8, query_norm="sphering")
    x = torch.randn(2000, 32) @ torch.randn(32, 32) + 3
    for _ in range(120):
        layer.queries(x)
    state = copy.deepcopy(layer.eval().state_dict())
    queries = layer.queries(x)
    for head in range(2):
        assert_close(queries[:, head].T.cov(), torch.eye(8), atol=0.02, rtol=0)
    assert queries.mean(0).abs().max() < 0.01
    assert_close(layer.state_dict(), state)


def test_layers_can_share_one_table():
    first = small()
    second = small(values=first.values)
    assert sum(weight.shape == (25, 6) for weight in torch.nn.Sequential(first, second).parameters()) == 1


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"k": 26}, "k = 26"),
        ({"k": 0}, "k must"),
        ({"heads": 1.5}, "heads"),
        ({"sub_keys": -1}, "sub_keys"),
        ({"key_dim": 7}, "key_dim"),
        ({"key_dim": 2, "query_norm": "layer"}, "key_dim"),
        ({"out_dim": 0}, "out_dim"),
        ({"query_norm": "rms"}, "query_norm"),
        ({"combine": "mean"}, "combine"),
        ({"combine": "concat", "out_dim": 7}, "out_dim"),
        ({"continuous": True, "k": 1}, "continuous"),
        ({"continuous": True, "k": 25}, "continuous"),
        ({"values": ProductKeyMemory(6, 4, k=2).values}, "values"),
    ],
)
def test_an_impossible_setting_is_named(options, named):
    with pytest.raises(ValueError, match=named):
        small(**options)


def test_wrong_shapes_are_named():
    with pytest.raises(ValueError, match="dim = 6"):
        small()(torch.zeros(2, 3))
    with pytest.raises(ValueError, match="mask"):
        small()(torch.zeros(2, 3, 6), torch.ones(3, 2))


@pytest.mark.parametrize("options", [{}, {"continuous": True}, {"normalise_keys": True}, {"k": 12}], ids=str)
def test_the_explained_lookup_is_the_layers_own(options, device):
    layer, x = small(**options).to(device), torch.randn(6, device=device)
    call, heads = call_of(layer, x), [explain_lookup(layer, x, head) for head in range(2)]
    assert_close(heads[0].output + heads[1].output, call.output[0])
    for steps, slots in zip(heads, call.slots[0], strict=True):
        assert steps.slots.tolist() == slots.tolist() == steps.brute_force_slots.tolist()
        assert steps.agrees_with_brute_force
        assert_close(steps.pair_scores[tuple(steps.winner_ranks.T)], steps.scores)
        assert steps.scored[tuple(steps.winner_ranks.T)].all()


def test_a_probe_sees_only_its_own_thread():
    layer, calls = small(), []
    with probing(calls.append), ThreadPoolExecutor(1) as pool:
        pool.submit(layer, torch.randn(3, 6)).result()
        layer(torch.randn(5, 6))
    assert [len(call.input) for call in calls] == [5]
