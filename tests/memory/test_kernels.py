"""The kernels against brute force and against the readable PyTorch code."""

import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from pkm_explore.memory import ProductKeyMemory, flat_topk, make_optimizer, reference_path
from pkm_explore.memory.kernels import kernels_for
from pkm_explore.memory.rows import Read, RowGradient, RowState

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="macOS uses the reference path")

# (tokens, heads, n, half of key_dim, k): ragged against every vector and block size, and k from 1 to n².
SEARCHES = [(1, 1, 1, 1, 1), (3, 2, 5, 3, 25), (37, 3, 13, 7, 14), (70, 2, 128, 32, 8), (33, 1, 1100, 17, 33)]
# (bags, reads in a bag, rows, width)
READS = [(1, 1, 1, 1), (50, 7, 9, 19), (21, 40, 3000, 128), (9, 64, 100, 777)]


@pytest.fixture
def kernels(device):
    return kernels_for(torch.ones(1, device=device))


def half_scores(queries, keys):
    return torch.einsum("thsd,hsnd->thsn", queries.unflatten(-1, (2, -1)), keys).unbind(2)


def scores_of(slots, a, b):
    return a.gather(-1, slots // a.shape[-1]) + b.gather(-1, slots % a.shape[-1])


def assert_distinct_and_inside(slots, n):
    assert slots.min() >= 0
    assert slots.max() < n * n
    assert (slots.sort().values.diff() > 0).all()


@pytest.mark.parametrize("shape", SEARCHES, ids=str)
@pytest.mark.parametrize("spread", [0, 1, 100])
def test_search_equals_brute_force_even_under_ties(kernels, device, shape, spread):
    tokens, heads, n, half, k = shape
    # Whole numbers, whose sums are exact in any order.
    queries = torch.randint(-spread, spread + 1, (tokens, heads, 2 * half), device=device).float()
    keys = torch.randint(-spread, spread + 1, (heads, 2, n, half), device=device).float()
    scores, slots = kernels.search(queries, keys, k)
    a, b = half_scores(queries, keys)
    assert_distinct_and_inside(slots, n)
    assert torch.equal(scores, flat_topk(a, b, k).scores)
    assert torch.equal(scores, scores_of(slots, a, b))


@pytest.mark.parametrize("shape", SEARCHES, ids=str)
def test_search_backward_equals_autograd(kernels, device, shape):
    tokens, heads, n, half, k = shape
    queries = torch.randn(tokens, heads, 2 * half, device=device)
    keys = torch.randn(heads, 2, n, half, device=device)
    scores, slots = kernels.search(queries, keys, k)
    gradient, exact = torch.randn_like(scores), [part.double().requires_grad_() for part in (queries, keys)]
    expected = torch.autograd.grad(scores_of(slots, *half_scores(*exact)), exact, gradient.double())
    found = kernels.search_backward(queries, keys, slots, gradient)
    assert_close(found, expected, check_dtype=False, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("shape", SEARCHES[1:], ids=str)
@pytest.mark.parametrize("bad", [float("nan"), -float("nan"), float("inf"), -float("inf")])
def test_a_bad_token_stays_in_bounds_and_spoils_no_other(kernels, device, shape, bad):
    tokens, heads, n, half, k = shape
    queries = torch.randn(tokens, heads, 2 * half, device=device)
    keys = torch.randn(heads, 2, n, half, device=device)
    _, expected = kernels.search(queries, keys, k)
    queries[0, :, 0] = queries[1] = bad
    scores, slots = kernels.search(queries, keys, k)
    assert_distinct_and_inside(slots, n)
    assert torch.equal(slots[2:], expected[2:])
    assert not scores[:2, :, 0].isfinite().any()


def random_read(shape, device):
    bags, size, rows, width = shape
    slots = torch.randint(rows, (bags, size), device=device)
    read = Read(slots, torch.rand(bags, size, device=device), torch.randn(bags, width, device=device))
    return torch.randn(rows, width, device=device), read


@pytest.mark.parametrize("shape", READS, ids=str)
def test_reading_rows_and_both_its_gradients(kernels, device, shape):
    table, read = random_read(shape, device)
    exact = [part.double().requires_grad_() for part in (table, read.weights)]
    sums = (exact[0][read.slots] * exact[1][..., None]).sum(1)
    by_table, by_weight = torch.autograd.grad(sums, exact, read.gradient.double())
    gradient, dense = kernels.RowGradient(read), torch.ones_like(table)
    gradient.add_to(dense)
    found = kernels.weighted_sum(table, *read[:2]), kernels.row_dots(table, read.slots, read.gradient)
    expected = sums, by_weight, by_table + 1, by_table.norm()
    assert_close((*found, dense, gradient.norm()), expected, check_dtype=False, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("shape", READS, ids=str)
@pytest.mark.parametrize("scale", [None, 0.25])
def test_row_updates_equal_the_reference(kernels, device, shape, scale):
    table, read = random_read(shape, device)
    read.weights[read.slots == 2] = 0
    scale = scale and torch.tensor(scale, device=device)
    results = []
    for kind in (kernels.RowGradient, RowGradient):
        moved, state = table.clone(), RowState(*torch.zeros(2, len(table), device=device))
        for step in (read, read._replace(gradient=read.gradient.flip(0) * 3)):
            kind(step).update(moved, state, scale, 0.1, 0.9, 1e-8)
        results.append((moved, *state))
    assert_close(*results)
    unread = ~torch.isin(torch.arange(len(table), device=device), read.slots[read.weights > 0])
    assert torch.equal(results[0][0][unread], table[unread])


@pytest.mark.parametrize("slot", [-1, 9, 2**40])
def test_a_slot_outside_the_table_is_not_read(kernels, device, slot):
    table, read = random_read(READS[1], device)
    read.slots[0, 3] = slot
    if device == "cuda":
        assert kernels.weighted_sum(table, *read[:2]).isnan().any(1).nonzero().tolist() == [[0]]
    else:
        with pytest.raises((IndexError, RuntimeError), match="range"):
            kernels.weighted_sum(table, *read[:2])


def medium(device, **options):
    return ProductKeyMemory(24, **{"sub_keys": 20, "heads": 2, "k": 6, "key_dim": 16, **options}).to(device)


OPTIONS = [
    {},
    {"query_norm": "layer", "normalise_keys": True},
    {"query_norm": "sphering", "continuous": True},
    {"query_norm": "none", "combine": "concat", "gate": True},
    {"flat_keys": True},
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_the_layer_and_its_gradients_equal_the_reference(options, device):
    layer, x = medium(device, **options), torch.randn(3, 30, 24, device=device)
    mask, results = torch.rand(3, 30, device=device) < 0.8, []
    for path in (nullcontext, reference_path):
        twin, inputs = copy.deepcopy(layer), x.clone().requires_grad_()
        with path():
            output = twin(inputs, mask)
            output.square().sum().backward()
        results.append([output, inputs.grad, *(weight.grad for weight in twin.parameters())])
    assert_close(*results, atol=1e-4, rtol=1e-4)


def train(layer, batches, **settings):
    optimizer = make_optimizer(layer, lr=0, value_lr=0.01, **settings)
    for x in batches:
        for part in x.chunk(2):  # accumulation, and each time two calls of the one memory
            F.mse_loss(layer(part + layer(part)), part).backward()
        optimizer.step()
        optimizer.zero_grad()
    return layer.values.weight, optimizer.state[layer.values.weight]


@pytest.mark.parametrize("max_grad_norm", [None, 0.01])
def test_training_equals_the_reference(device, max_grad_norm):
    layer, batches = medium(device), torch.randn(3, 40, 24, device=device)
    with reference_path():
        expected = train(copy.deepcopy(layer), batches, max_grad_norm=max_grad_norm)
    table, state = train(layer, batches, max_grad_norm=max_grad_norm)
    assert_close(table, expected[0])
    assert_close(state, expected[1], atol=0, rtol=1e-3)


def test_many_threads_at_once_train_to_the_same_bits(device):
    layer, batches = medium(device), torch.randn(3, 1200, 24, device=device)
    expected = train(copy.deepcopy(layer), batches, max_grad_norm=0.01)
    with ThreadPoolExecutor(6) as pool:
        twins = [copy.deepcopy(layer) for _ in range(6)]
        for result in pool.map(lambda twin: train(twin, batches, max_grad_norm=0.01), twins):
            assert_close(result, expected, atol=0, rtol=0)


def test_kernels_are_the_default_and_the_switch_holds_for_one_thread(device):
    x = torch.ones(1, device=device)
    with reference_path(), ThreadPoolExecutor(1) as pool:
        assert kernels_for(x) is None
        assert pool.submit(kernels_for, x).result().__name__.endswith(device)
    assert kernels_for(x) is not None
    assert kernels_for(x.double()) is None


def test_the_reference_path_loads_no_compiler():
    script = """
import sys, torch
from pkm_explore.memory import ProductKeyMemory, reference_path
layer = ProductKeyMemory(8, 8, 2, 4, 8)
with reference_path():
    layer(torch.randn(5, 8)).sum().backward()
print(*[name for name in sys.modules if name == "numba" or name.endswith((".kernels.cpu", ".kernels.cuda"))])
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.split() == []


def test_torch_func_sees_through_the_layer():
    layer, x = medium("cpu").eval(), torch.randn(4, 24, requires_grad=True)
    assert_close(torch.func.grad(lambda x: layer(x).sum())(x), torch.autograd.grad(layer(x).sum(), x)[0])


@pytest.mark.cuda
@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_bfloat16_training_step_never_makes_the_host_wait(options, dtype):
    layer, x = medium("cuda", **options).to(dtype), torch.randn(50, 24, device="cuda", requires_grad=True)
    optimizer, before = make_optimizer(layer, max_grad_norm=1), layer.values.weight.clone()
    masks = (None, torch.rand(50, device="cuda") < 0.8)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.autocast("cuda", torch.bfloat16):
            loss = sum(layer(x, mask).float().square().sum() for mask in masks)
        loss.backward()
        optimizer.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(weight.isfinite().all() for weight in (x.grad, *layer.parameters()))
    assert not torch.equal(layer.values.weight, before)


@pytest.mark.cuda
def test_under_bfloat16_autocast_scores_and_gradients_follow_the_reference():
    layer, x = medium("cuda"), torch.randn(200, 24, device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        queries = layer.queries(x)
        scores, slots = layer.search(queries)
        a, b = layer.sub_key_scores(queries).float().unbind(2)
    assert_close(scores, flat_topk(a, b, 6).scores, atol=0.02, rtol=0.01)
    gradient = torch.randn_like(scores)
    found, expected = (
        torch.autograd.grad(s, (queries, layer.keys), gradient) for s in (scores, scores_of(slots, a, b))
    )
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours - theirs).norm() < 0.01 * theirs.norm()
