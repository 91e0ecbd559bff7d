"""A table's sparse gradient behaves as the ordinary one does, which a copy of the layer supplies."""

import copy
import io

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from pkm_explore.memory import ProductKeyMemory, gradient, make_optimizer

EVEN_ROWS = (torch.arange(144) % 2 == 0)[:, None]


def sparse_and_plain():
    layer = ProductKeyMemory(8, sub_keys=12, heads=2, k=3, key_dim=8, query_norm="layer")
    plain = copy.deepcopy(layer)
    return layer, plain, make_optimizer(layer)


def backward(*layers):
    x = torch.randn(5, 8).to(layers[0].keys)
    for layer in layers:
        layer(x).square().sum().backward()


def test_autograd_returns_the_gradient_and_leaves_nothing_behind():
    layer, plain, optimizer = sparse_and_plain()
    x = torch.randn(5, 8)
    found, expected = (torch.autograd.grad(each(each(x)).sum(), each.values.weight)[0] for each in (layer, plain))
    assert not found.is_filled
    assert_close(found, expected)
    optimizer.step()
    assert type(layer.values.weight) is nn.Parameter
    assert torch.equal(layer.values.weight, plain.values.weight)


def zero_odd_rows(grad):
    grad = grad.clone()
    grad[1::2] = 0
    return grad


@pytest.mark.parametrize(
    ("hook", "stays_sparse"),
    [(lambda grad: grad * EVEN_ROWS, True), (lambda grad: EVEN_ROWS * grad, True), (zero_odd_rows, False)],
)
def test_a_hook_can_keep_rows_from_learning(hook, stays_sparse):
    layer, plain, optimizer = sparse_and_plain()
    layer.values.weight.register_hook(hook)
    backward(layer, plain)
    optimizer.step()
    moved = (layer.values.weight != plain.values.weight).any(1)
    assert torch.equal(moved, (plain.values.weight.grad * EVEN_ROWS).any(1))
    assert stays_sparse == (not getattr(layer.values.weight.grad, "is_filled", True))


def assign_data(layer):
    layer.values.weight.grad.data = layer.values.weight.grad.data * 3


SPARSE_CHANGES = [
    lambda layer: nn.utils.clip_grad_norm_(layer.parameters(), 0.5),
    lambda layer: layer.zero_grad(set_to_none=False),
    lambda layer: layer.values.weight.grad.mul_(-2),
    lambda layer: layer.values.weight.grad.data.mul_(EVEN_ROWS),
    lambda layer: layer.values.weight.grad.clone().mul_(5),
    lambda layer: layer.values.weight.grad.norm(),
    lambda layer: layer(torch.arange(8.0).to(layer.keys)).sum().backward(),
]
OTHER_CHANGES = [
    lambda layer: nn.utils.clip_grad_value_(layer.parameters(), 0.1),
    lambda layer: nn.utils.clip_grad_norm_(layer.parameters(), 0.5, foreach=True),
    lambda layer: nn.utils.clip_grad_norm_(layer.parameters(), 0.5, norm_type=1),
    lambda layer: layer.values.weight.grad.detach()[:70].zero_(),
    lambda layer: layer.values.weight.grad.div_(4),
    lambda layer: layer.values.weight.grad.add_(layer.values.weight.grad, alpha=2),
    lambda layer: layer.values.weight.square().sum().backward(),
    lambda layer: layer.double().float().values.weight.grad.sum(),
    assign_data,
]


@given(st.lists(st.sampled_from(SPARSE_CHANGES + OTHER_CHANGES), max_size=5))
def test_any_series_of_changes_gives_the_ordinary_gradient_and_step(changes):
    torch.manual_seed(0)
    layer, plain, optimizer = sparse_and_plain()
    backward(layer, plain)
    for change in changes:
        assert_close(change(layer), change(plain), atol=1e-4, rtol=1e-4)
    optimizer.step()
    make_optimizer(plain).step()
    assert_close(layer.values.weight, plain.values.weight)
    assert_close(layer.values.weight.grad, plain.values.weight.grad, atol=1e-4, rtol=1e-4)


def test_accumulating_clipping_and_masking_never_fill_the_gradient_in():
    layer, _, optimizer = sparse_and_plain()
    backward(layer)
    for change in SPARSE_CHANGES:
        change(layer)
        optimizer.step()
    assert not layer.values.weight.grad.is_filled


def test_endless_accumulation_takes_no_more_room_than_the_table(monkeypatch):
    monkeypatch.setattr(gradient, "MOST_NUMBERS", 0)
    layer, plain, _ = sparse_and_plain()
    for _ in range(15):
        backward(layer, plain)
    assert layer.values.weight.grad.is_filled
    assert_close(layer.values.weight.grad, plain.values.weight.grad)


def saved_and_loaded(tensor):
    torch.save(tensor, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize(
    "export",
    [lambda grad: grad.detach().cpu().numpy(), lambda grad: grad.tolist(), copy.deepcopy, saved_and_loaded],
)
def test_the_gradient_can_be_taken_out(export):
    layer, plain, _ = sparse_and_plain()
    backward(layer, plain)
    assert_close(torch.as_tensor(export(layer.values.weight.grad)), plain.values.weight.grad)


@pytest.mark.parametrize("options", [{}, {"fused": True}, {"foreach": True}], ids=str)
def test_adam_and_a_gradient_scaler_accept_it(options):
    layer, plain, _ = sparse_and_plain()
    x = torch.randn(5, 8)
    for each in (layer, plain):
        scaler, adam = torch.amp.GradScaler("cpu"), torch.optim.Adam(each.values.parameters(), **options)
        scaler.scale(each(x).square().sum()).backward()
        scaler.step(adam)
    assert_close(layer.state_dict(), plain.state_dict())


def test_weight_decay_shrinks_the_rows_that_were_read_and_no_others():
    layer, plain, optimizer = sparse_and_plain()
    decayed, before = copy.deepcopy(plain), plain.values.weight.detach().clone()
    decaying = make_optimizer(decayed, weight_decay=3.0)
    backward(layer, plain, decayed)
    optimizer.step()
    decaying.step()
    was_read = plain.values.weight.grad.any(1, keepdim=True)
    assert_close(decayed.values.weight, layer.values.weight - 0.01 * 3.0 * before * was_read)
