import copy

import torch
from torch.testing import assert_close

from pkm_explore.memory import ProductKeyMemory, make_optimizer
from pkm_explore.memory.probe import probing


def small(device="cpu"):
    return ProductKeyMemory(8, sub_keys=12, heads=2, k=3, key_dim=8, query_norm="layer").to(device)


def test_a_step_moves_exactly_the_rows_just_read(device):
    layer = small(device)
    optimizer = make_optimizer(layer)
    for _ in range(3):
        before, calls = layer.values.weight.clone(), []
        with probing(calls.append):
            layer(torch.randn(4, 8, device=device)).square().sum().backward()
        assert torch.equal(layer.values.weight, before)
        optimizer.step()
        optimizer.zero_grad()
        moved = (layer.values.weight != before).any(1).nonzero()[:, 0]
        assert torch.equal(moved, calls[0].slots.unique())


def test_the_first_step_follows_the_dense_gradient(device):
    layer, x = small(device), torch.randn(30, 8, device=device)
    dense = copy.deepcopy(layer)
    optimizer = make_optimizer(layer, lr=0.01, value_lr=0.1)
    for model in (layer, dense):
        model(x).square().sum().backward()
    optimizer.step()
    gradient = dense.values.weight.grad
    expected = dense.values.weight - 0.1 * gradient / (gradient.square().mean(1, keepdim=True).sqrt() + 1e-8)
    assert_close(layer.values.weight, expected)
    torch.optim.Adam([dense.keys], lr=0.01).step()
    assert_close(layer.keys, dense.keys)


def test_another_optimiser_takes_the_table_over():
    layer, x = small(), torch.randn(30, 8)
    untouched = copy.deepcopy(layer)
    _still_alive = make_optimizer(layer)
    for model in (layer, untouched):
        model(x).square().sum().backward()
        torch.optim.SGD(model.parameters(), lr=0.1).step()
    assert_close(layer.state_dict(), untouched.state_dict())


def test_a_row_keeps_two_numbers_of_state_and_the_gradient_is_never_filled_in(device):
    layer = small(device)
    optimizer = make_optimizer(layer)
    layer(torch.randn(4, 8, device=device)).sum().backward()
    optimizer.step()
    assert not layer.values.weight.grad.is_filled
    assert [part.shape for part in optimizer.state[layer.values.weight].values()] == [(144,), (144,)]


def test_asking_for_the_inputs_gradient_alone_trains_nothing():
    layer, x = small(), torch.randn(4, 8, requires_grad=True)
    optimizer, before = make_optimizer(layer), layer.values.weight.clone()
    torch.autograd.grad(layer(x).sum(), x)
    optimizer.step()
    assert torch.equal(layer.values.weight, before)


def test_a_copy_of_layer_and_optimiser_trains_like_the_original():
    layer, x = small(), torch.randn(30, 8)
    original = layer, make_optimizer(layer, max_grad_norm=1e-6)
    twin = copy.deepcopy(original)
    for model, optimizer in (original, twin):
        model(x).square().sum().backward()
        optimizer.step()
    assert_close(twin[0].state_dict(), layer.state_dict())


def test_distributed_training_sees_the_tables_gradient():
    from torch.testing._internal.distributed.fake_pg import FakeStore

    def average_with_its_negative(_, bucket):
        future = torch.futures.Future()
        future.set_result(bucket.buffer() * 0)
        return future

    layer = small()
    optimizer, before = make_optimizer(layer), layer.values.weight.clone()
    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    try:
        parallel = torch.nn.parallel.DistributedDataParallel(layer, init_sync=False)
        parallel.register_comm_hook(None, average_with_its_negative)
        parallel(torch.randn(4, 8)).sum().backward()
        optimizer.step()
    finally:
        torch.distributed.destroy_process_group()
    assert torch.equal(layer.values.weight, before)
