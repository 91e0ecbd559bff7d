"""The kernels against brute force and against the readable PyTorch code."""

import copy
import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from pkm_explore.memory import ProductKeyMemory, flat_topk, make_optimizer, reference_path
from pkm_explore.memory.kernels import kernels_for, threads
from pkm_explore.memory.kernels.autograd import fast_search
from pkm_explore.memory.probe import probing
from pkm_explore.memory.rows import BagGradients, RowState, RowStep, RowSums

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="macOS uses the reference path")

# (tokens, heads, n, half of key_dim, k): ragged against every vector and block size, and k from 1 to n².
SEARCHES = [(1, 1, 1, 1, 1), (3, 2, 5, 3, 25), (37, 3, 13, 7, 14), (70, 2, 128, 32, 8), (33, 1, 1100, 17, 33)]
# (bags, reads in a bag, rows, width)
READS = [(1, 1, 1, 1), (50, 7, 9, 19), (21, 40, 3000, 128), (9, 64, 100, 777), (30, 7, 50, 32)]

both_paths = pytest.mark.parametrize("path", [nullcontext, reference_path], ids=["kernels", "reference"])


@pytest.fixture(autouse=True)
def kernels_for_any_work(monkeypatch):
    monkeypatch.setattr("pkm_explore.memory.kernels.SMALLEST_WORK", 1)


@pytest.fixture
def kernels(device):
    return kernels_for(1, torch.ones(1, device=device)) or pytest.skip("only the CPU has kernels")


@pytest.fixture
def split_any_work(monkeypatch):
    """Share even the smallest job among threads."""
    monkeypatch.setattr(threads, "WORK_FOR_A_THREAD", 1)
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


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


@given(st.data(), st.integers(1, 40), st.integers(1, 70))
def test_the_cpu_search_is_exact_for_any_size_and_any_finite_scores(data, tokens, n):
    k = data.draw(st.integers(1, min(n * n, 256)))
    edges = torch.tensor(data.draw(st.lists(st.floats(-(2.0**120), 2.0**120, width=32), min_size=1, max_size=8)))
    pool = torch.cat([edges, edges.nextafter(torch.zeros(())), torch.randn(8)])  # with neighbours one bit apart
    keys, queries = pool[torch.randint(len(pool), (1, 2, n, 1))], torch.randint(-2, 3, (tokens, 1, 2)).float()
    scores, slots = kernels_for(1, queries).search(queries, keys, k)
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
    read = BagGradients(slots, torch.rand(bags, size, device=device), torch.randn(bags, width, device=device))
    return torch.randn(rows, width, device=device), read


@pytest.mark.parametrize("shape", READS, ids=str)
def test_reading_rows_and_both_its_gradients(kernels, device, shape):
    table, read = random_read(shape, device)
    exact = [part.double().requires_grad_() for part in (table, read.weights)]
    sums = (exact[0][read.slots] * exact[1][..., None]).sum(1)
    by_table, by_weight = torch.autograd.grad(sums, exact, read.gradient.double())
    gradient, dense = kernels.KernelRowSums(read), torch.ones_like(table)
    gradient.add_to(dense)
    found = kernels.weighted_sum(table, *read[:2]), kernels.row_dots(table, read.slots, read.gradient)
    expected = sums, by_weight, by_table + 1, by_table.norm()
    assert_close((*found, dense, gradient.norm()), expected, check_dtype=False, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("shape", READS, ids=str)
@pytest.mark.parametrize(("scale", "weight_decay"), [(None, 0.0), (0.25, 0.5)])
def test_row_updates_equal_the_reference(kernels, device, shape, scale, weight_decay):
    table, read = random_read(shape, device)
    read.weights[read.slots == 2] = 0
    scale = scale and torch.tensor(scale, device=device)
    results = []
    for kind in (kernels.KernelRowSums, RowSums):
        moved, state = table.clone(), RowState(*torch.zeros(2, len(table), device=device))
        for step in (read, read._replace(gradient=read.gradient.flip(0) * 3)):
            kind(step).update(moved, state, scale, RowStep(0.1, 0.9, 1e-8, weight_decay))
        results.append((moved, *state))
    assert_close(*results)
    unread = ~torch.isin(torch.arange(len(table), device=device), read.slots[read.weights > 0])
    assert torch.equal(results[0][0][unread], table[unread])


@pytest.mark.parametrize("slot", [-1, 9, 2**40])
def test_a_slot_outside_the_table_is_not_read(kernels, device, slot):
    table, read = random_read(READS[1], device)
    read.slots[0, 3] = slot
    with pytest.raises(IndexError, match="range"):
        kernels.weighted_sum(table, *read[:2])


def medium(device, **options):
    return ProductKeyMemory(24, **{"sub_keys": 20, "heads": 2, "k": 6, "key_dim": 16, **options}).to(device)


OPTIONS = [
    {},
    {"query_norm": "batch"},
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


def train(layer, optimizer, batches, before_step=lambda: None):
    for x in batches:
        for part in x.chunk(2):  # accumulation, and each time two calls of the one memory
            F.mse_loss(layer(part + layer(part)), part).backward()
        before_step()
        optimizer.step()
        optimizer.zero_grad()
    return layer.state_dict(), optimizer.state_dict()["state"]


def trained(layer, batches, **settings):
    """Weights and optimiser state of a copy of `layer` after some steps."""
    twin = copy.deepcopy(layer)
    return train(twin, make_optimizer(twin, **settings), batches)


# Adam would blow up the rounding noise in a gradient that is truly zero, such as that of a bias before BatchNorm.
VALUES_ONLY = {"lr": 0, "value_lr": 0.01}


def assert_same_training(found, expected):
    assert_close(found[0], expected[0])
    assert_close(found[1][max(found[1])], expected[1][max(expected[1])], atol=0, rtol=1e-3)  # the table's state


@pytest.mark.parametrize("max_grad_norm", [None, 0.01])
def test_training_equals_the_reference(device, max_grad_norm):
    layer, batches = medium(device), torch.randn(3, 40, 24, device=device)
    with reference_path():
        expected = trained(layer, batches, max_grad_norm=max_grad_norm, **VALUES_ONLY)
    assert_same_training(trained(layer, batches, max_grad_norm=max_grad_norm, **VALUES_ONLY), expected)


@both_paths
def test_max_grad_norm_equals_torchs_clipping(device, path):
    layer, batches, norms = medium(device), torch.randn(3, 40, 24, device=device), []

    def clip():
        norms.append(torch.nn.utils.clip_grad_norm_(layer.parameters(), 0.01))

    with path():
        found = trained(layer, batches, max_grad_norm=0.01, **VALUES_ONLY)
        assert_same_training(found, train(layer, make_optimizer(layer, **VALUES_ONLY), batches, clip))
    assert min(norms) > 0.02


def test_an_ordinary_optimiser_trains_as_on_the_reference_path(device):
    layer, batches, results = medium(device), torch.randn(3, 40, 24, device=device), []
    for path in (nullcontext, reference_path):
        twin = copy.deepcopy(layer)
        with path():
            results.append(train(twin, torch.optim.SGD(twin.parameters(), lr=0.5, momentum=0.9), batches))
    assert_close(*results)
    assert not torch.equal(twin.values.weight, layer.values.weight)


def test_layers_with_different_k_train_a_shared_table_by_its_dense_gradient(device):
    first, x = medium(device), torch.randn(40, 24, device=device)
    both = torch.nn.Sequential(first, medium(device, k=9, values=first.values))
    dense, optimizer = copy.deepcopy(both), make_optimizer(both, value_lr=0.1)
    both(x).square().sum().backward()
    optimizer.step()
    with reference_path():
        dense(x).square().sum().backward()
    table = dense[0].values.weight
    assert_close(first.values.weight, table - 0.1 * table.grad / (table.grad.square().mean(1, True).sqrt() + 1e-8))


@both_paths
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_saved_run_resumes_to_the_same_bits(path, dtype, split_any_work):
    layer, batches, file = medium("cpu").to(dtype), torch.randn(4, 40, 24).to(dtype), io.BytesIO()
    with path():
        expected = trained(layer, batches, max_grad_norm=0.01)
        optimizer = make_optimizer(layer, max_grad_norm=0.01)
        train(layer, optimizer, batches[:2])
        torch.save([layer.state_dict(), optimizer.state_dict()], file)
        layer = medium("cpu").to(dtype)
        optimizer = make_optimizer(layer, max_grad_norm=0.01)
        for part, state in zip((layer, optimizer), torch.load(io.BytesIO(file.getvalue())), strict=True):
            part.load_state_dict(state)
        assert_close(train(layer, optimizer, batches[2:]), expected, atol=0, rtol=0)


def test_many_threads_at_once_train_to_the_same_bits(split_any_work):
    layer, batches = medium("cpu"), torch.randn(2, 100, 24)
    expected = trained(layer, batches, max_grad_norm=0.01)
    with ThreadPoolExecutor(6) as pool:
        for result in pool.map(lambda _: trained(layer, batches, max_grad_norm=0.01), range(6)):
            assert_close(result, expected, atol=0, rtol=0)


@pytest.mark.parametrize("openmp", [True, False])
def test_no_bit_depends_on_how_the_work_is_cut(openmp, split_any_work, monkeypatch):
    if not openmp:
        monkeypatch.setattr(threads, "_openmp_parallel", None)
    layer, batches = medium("cpu", sub_keys=4), torch.randn(2, 150, 24)  # few rows, so that cuts fall inside them
    found = trained(layer, batches, max_grad_norm=0.01)
    monkeypatch.setattr(threads, "WORK_FOR_A_THREAD", 10**18)
    assert_close(found, trained(layer, batches, max_grad_norm=0.01), atol=0, rtol=0)


def test_an_error_in_a_worker_thread_reaches_the_caller(split_any_work):
    with pytest.raises(ZeroDivisionError):
        threads.in_parallel(lambda start, stop: 1 / (stop - 8), 8, 8)


@both_paths
def test_a_training_step_on_nan_moves_only_rows_that_were_read(device, path):
    layer, calls = medium(device), []
    optimizer, before = make_optimizer(layer, max_grad_norm=1), layer.values.weight.clone()
    with path(), probing(calls.append):
        layer(torch.full((20, 24), float("nan"), device=device)).sum().backward()
        optimizer.step()
    assert_distinct_and_inside(calls[0].slots, 20)
    assert torch.equal((layer.values.weight != before).any(1).nonzero()[:, 0], calls[0].slots.unique())


def test_kernels_compile_where_no_cache_can_be_written(monkeypatch):
    from numba.core.caching import _CacheLocator

    from pkm_explore.memory.kernels.simd import kernel

    def refuse(_):
        raise PermissionError

    monkeypatch.setattr(_CacheLocator, "ensure_cache_path", refuse)  # root could write to a read-only folder
    compiled = kernel(lambda x: x + 1)
    assert compiled(1) == 2
    assert compiled.stats.cache_path is None


def test_kernels_are_the_default_and_the_switch_holds_for_one_thread():
    x = torch.ones(1)
    with reference_path(), ThreadPoolExecutor(1) as pool:
        assert kernels_for(1, x) is None
        assert pool.submit(kernels_for, 1, x).result().__name__.endswith("cpu")
    assert kernels_for(1, x) is not None
    assert kernels_for(1, x.double()) is None


def test_a_large_layer_gets_the_kernels_even_for_one_token(monkeypatch):
    monkeypatch.undo()
    assert fast_search(torch.randn(1, 4, 128), torch.randn(4, 2, 128, 64), 8) is not None
    assert fast_search(torch.randn(1, 2, 16), torch.randn(2, 2, 32, 8), 8) is None


@pytest.mark.slow
def test_only_large_work_outside_the_reference_path_loads_the_compiler():
    script = """
import sys, torch
from pkm_explore.memory import ProductKeyMemory, make_optimizer, reference_path
layer = ProductKeyMemory(64, 32, 2, 8, 32)
optimizer = make_optimizer(layer, max_grad_norm=1)
layer(torch.randn(1024, 64)).sum().backward()
optimizer.step()
with reference_path():
    layer(torch.randn(4096, 64)).sum().backward()
print("numba" in sys.modules)
layer(torch.randn(4096, 64))
print("numba" in sys.modules)
"""
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True, text=True).stdout
    assert loaded.split() == ["False", "True"]


def test_torch_func_sees_through_the_layer():
    layer, x = medium("cpu").eval(), torch.randn(4, 24, requires_grad=True)
    _still_alive = make_optimizer(layer)
    assert_close(torch.func.grad(lambda x: layer(x).sum())(x), torch.autograd.grad(layer(x).sum(), x)[0])


def test_the_flop_counter_sees_the_sub_key_scores():
    with FlopCounterMode(display=False) as counter:
        medium("cpu").search(torch.randn(5, 2, 16))
    assert counter.get_total_flops() == 2 * (5 * 2 * 16 * 20)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_counts_each_read_once(reentrant):
    layer, batches = medium("cpu", query_norm="layer"), torch.randn(2, 40, 24, requires_grad=True)
    expected, plain = trained(layer, batches, **VALUES_ONLY), layer.forward
    layer.forward = lambda x: checkpoint(plain, x, use_reentrant=reentrant)
    assert_same_training(train(layer, make_optimizer(layer, **VALUES_ONLY), batches), expected)


@pytest.mark.filterwarnings("ignore:Dynamo detected")  # of the cache on a pure function
@pytest.mark.slow
def test_a_compiled_layer_trains_as_the_plain_one_does():
    layer, batches = medium("cpu"), torch.randn(2, 40, 24)
    expected = trained(layer, batches, **VALUES_ONLY)
    layer.compile(backend="aot_eager")
    assert_same_training(train(layer, make_optimizer(layer, **VALUES_ONLY), batches), expected)


@pytest.mark.cuda
@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_layer_never_makes_the_host_wait_under_bfloat16(options, dtype):
    layer, x = medium("cuda", **options).to(dtype), torch.randn(50, 24, device="cuda", requires_grad=True)
    optimizer, before = make_optimizer(layer, max_grad_norm=1), layer.values.weight.clone()
    masks = (None, torch.rand(50, device="cuda") < 0.8)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.autocast("cuda", torch.bfloat16):
            loss = sum(layer(x, mask).float().square().sum() for mask in masks)
        loss.backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    optimizer.step()  # it waits once, to count the distinct rows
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


def test_under_a_cpus_autocast_the_kernel_searches_in_float32():
    queries, keys = torch.randn(9, 2, 16).bfloat16(), torch.randn(2, 2, 12, 8)
    with torch.autocast("cpu", torch.bfloat16):
        found = fast_search(queries, keys, 5)
    scores = torch.einsum("thsd,hsnd->sthn", queries.float().unflatten(-1, (2, -1)), keys)
    assert_close(tuple(found), tuple(flat_topk(*scores, 5)))
