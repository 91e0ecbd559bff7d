"""The layer under checkpointing, the compiler, the meta device and Hugging Face's saving and loading."""

import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from pkm_explore.errors import UserError
from pkm_explore.memory import ProductKeyMemory, make_optimizer
from pkm_explore.memory.config import QUERY_NORMS
from pkm_explore.memory.reruns import CALLS_KEPT
from pkm_explore.memory.values import ValueTable

every_norm = pytest.mark.parametrize("query_norm", QUERY_NORMS)


def small(**options):
    return ProductKeyMemory(16, **{"sub_keys": 8, "heads": 2, "k": 3, "key_dim": 8, **options})


def gradients_and_statistics(layer):
    return [weight.grad for weight in layer.parameters()], list(layer.buffers())


LOSSES = {
    "one call": lambda run, layer, x: run(layer, x),
    "padding": lambda run, layer, x: run(layer, x, torch.arange(len(x)) % 3 > 0),
    "calls in separate checkpoints": lambda run, layer, x: run(layer, x + run(layer, x)),
    "calls in one checkpoint": lambda run, layer, x: run(lambda x: layer(x + layer(x)), x),
    "nested checkpoints": lambda run, layer, x: run(lambda x: run(layer, x).tanh(), x),
    "one batch three times": lambda run, layer, x: run(layer, x) + 2 * run(layer, x) - run(layer, x),
    "a lone token before a batch": lambda run, layer, x: run(layer, x[:1]) + run(layer, x),
}


@every_norm
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_changes_neither_gradients_nor_statistics(query_norm, loss, reentrant):
    plain, x = small(query_norm=query_norm).double(), (torch.randn(20, 16).double() * 2 + 1).requires_grad_()
    saving = copy.deepcopy(plain)
    make_optimizer(saving)
    for _ in range(2):
        LOSSES[loss](lambda part, *inputs: part(*inputs), plain, x).square().sum().backward()
        LOSSES[loss](lambda *call: checkpoint(*call, use_reentrant=reentrant), saving, x).square().sum().backward()
    assert_close(gradients_and_statistics(saving), gradients_and_statistics(plain))


def test_a_second_run_whose_statistics_are_gone_is_refused():
    layer = small()
    output = checkpoint(layer, torch.randn(4, 16), use_reentrant=False)
    for _ in range(CALLS_KEPT):
        layer(torch.randn(4, 16))
    with pytest.raises(UserError, match="backward"):
        output.sum().backward()


def test_two_second_runs_that_cannot_be_told_apart_are_refused():
    layer = small()
    output = checkpoint(lambda x: layer(x) * layer(x), torch.randn(4, 16), use_reentrant=False)
    with pytest.raises(UserError, match="same input twice"):
        output.sum().backward()


@pytest.mark.filterwarnings("ignore:Dynamo detected")  # of the cache on a pure function
@pytest.mark.parametrize("checkpoint_inside", [False, True])
def test_the_layer_compiles_as_one_graph_and_trains_the_same_with_checkpointing(checkpoint_inside):
    plain, x = small(), torch.randn(20, 16) + 1
    compiled = copy.deepcopy(plain)
    saving, compiling = partial(checkpoint, use_reentrant=False), torch.compile(backend="aot_eager", fullgraph=True)
    run = compiling(lambda x: saving(compiled, x)) if checkpoint_inside else partial(saving, compiling(compiled))
    for layer, call in ((plain, plain), (compiled, run)):
        optimizer = make_optimizer(layer, lr=0, value_lr=0.1)
        call(x).square().sum().backward()
        optimizer.step()
    assert_close(gradients_and_statistics(compiled), gradients_and_statistics(plain), atol=1e-4, rtol=1e-4)
    assert_close(compiled.values.weight, plain.values.weight)


def assert_starts_as_new(layer, **options):
    """Constants are those of a new layer, and what is drawn at random has a new layer's spread."""
    first, second = small(**options).state_dict(), small(**options).state_dict()
    for name, tensor in layer.state_dict().items():
        if torch.equal(first[name], second[name]):
            assert torch.equal(tensor, first[name]), name
        elif name in ("keys", "values.weight"):
            assert tensor.std() == pytest.approx(first[name].std(), rel=0.25), name
        else:
            assert tensor.abs().max() < 1, name


@every_norm
def test_reset_parameters_fills_a_layer_from_the_meta_device(query_norm):
    options = {"query_norm": query_norm, "gate": True, "normalise_keys": True}
    with torch.device("meta"):
        layer = small(**options)
    for tensor in layer.to_empty(device="cpu").state_dict().values():
        tensor.fill_(torch.nan)
    layer.reset_parameters()
    assert_starts_as_new(layer, **options)


def test_a_table_may_store_its_rows_in_its_own_way():
    class AllOnes(ValueTable):
        shape = (64, 16)

        def forward(self, slots, weights):
            return weights.sum(1, keepdim=True) * self.weight

    table = AllOnes(1, 16)
    nn.init.ones_(table.weight)
    assert_close(small(values=table)(torch.randn(3, 16)), torch.full((3, 16), 2.0))


def sharing():
    first = small()
    return nn.Sequential(first, small(values=first.values))


@pytest.mark.parametrize("assign", [False, True])
def test_a_shared_table_is_saved_once_and_loads_under_one_name_or_both(assign):
    model = sharing()
    state = model.state_dict()
    assert [name for name in state if "values" in name] == ["0.values.weight"]
    assert "values.weight" in model[1].state_dict()
    for stored in (state, state | {"1.values.weight": state["0.values.weight"]}):
        loaded = sharing()
        loaded.load_state_dict(stored, assign=assign)
        assert torch.equal(loaded[1].values.weight, model[0].values.weight)
    del state["0.values.weight"]
    with pytest.raises(RuntimeError, match=r"Missing.*0\.values\.weight"):
        loaded.load_state_dict(state)


@pytest.fixture
def gpt2():
    """A function that makes a class of GPT-2 with two memories that share a table, and a toy configuration."""
    from transformers import GPT2Config, GPT2LMHeadModel

    def with_memories(**options):
        class WithMemories(GPT2LMHeadModel):
            def __init__(self, config):
                super().__init__(config)
                first, second = self.transformer.h
                first.mlp = small(**options)
                second.mlp = small(**options, values=first.mlp.values)
                self.post_init()

        return WithMemories

    torch.use_deterministic_algorithms(True)  # memory that nothing wrote then holds NaN
    yield with_memories, GPT2LMHeadModel(GPT2Config(n_embd=16, n_layer=2, n_head=2, vocab_size=20, n_positions=8))
    torch.use_deterministic_algorithms(False)


@every_norm
def test_from_pretrained_initialises_a_memory_that_the_checkpoint_lacks(query_norm, gpt2, tmp_path):
    with_memories, base = gpt2
    base.save_pretrained(tmp_path)
    options = {"query_norm": query_norm, "normalise_keys": True}
    for block in with_memories(**options).from_pretrained(tmp_path).transformer.h:
        assert_starts_as_new(block.mlp, **options)


@pytest.mark.parametrize("added", [{}, {"normalise_keys": True}], ids=str)
def test_from_pretrained_keeps_all_that_save_pretrained_stored(added, gpt2, tmp_path):
    with_memories, base = gpt2
    model = with_memories()(base.config)
    model(torch.randint(20, (2, 8)))  # moves the statistics
    model.save_pretrained(tmp_path)
    loaded = with_memories(**added).from_pretrained(tmp_path)
    state = loaded.state_dict()
    assert_close({name: state[name] for name in model.state_dict()}, dict(model.state_dict()), atol=0, rtol=0)
    assert all(tensor.isfinite().all() for tensor in state.values())
    first, second = loaded.transformer.h
    assert first.mlp.values.weight is second.mlp.values.weight
