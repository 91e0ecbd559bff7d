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
