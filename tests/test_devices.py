"""Catch tensors on the wrong device without a GPU, by pretending that "cpu:1" is one.

Every tensor really lies on the CPU. Those that were sent to the pretend GPU have a tag on their storage, which results
inherit, and mixing the two kinds raises an error wherever CUDA would. The backward pass runs out of the mode's sight.
"""

import copy
from dataclasses import replace

import pytest
import torch
import transformers
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import pkm_explore as pkm
from pkm_explore.editing.fact_tables import as_fact_table
from pkm_explore.editing.practice import FactRecipe
from pkm_explore.memory.config import QUERY_NORMS
from pkm_explore.memory.gradient import TableGradient
from pkm_explore.models import base_places
from pkm_explore.models.facts import Knowledge
from pkm_explore.training.learning import LearningRun, learn
from pkm_explore.training.presets import GRAFT_PRESETS
from pkm_explore.training.runs import Run, graft, train

GPU, CPU = torch.device("cpu", 1), torch.device("cpu")
TEXT = "The clever crow eats seeds."
# These may take tensors from both devices. Their result lies where the first one does.
MAY_MIX = {"copy_", "__set__", "view_as", "expand_as", "reshape_as", "_has_compatible_shallow_copy_type", "is_set_to"}


class WrongDevice(AssertionError):
    pass


def on_gpu(tensor):
    return hasattr(tensor.untyped_storage(), "tag")


def tensors_in(*things):
    return [leaf for leaf in tree_leaves(things) if isinstance(leaf, Tensor)]


def tagged(result):
    for tensor in tensors_in(result):
        tensor.untyped_storage().tag = True
        if isinstance(tensor, TableGradient):
            tagged([tensor.parts.passes, tensor.parts.dense, getattr(tensor.parts._sums, "__dict__", None)])
    return result


class PretendGpu(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        given = tensors_in(args, kwargs)
        gpu = any(map(on_gpu, given))
        if name == "__get__" and gpu and function.__self__.__name__ in ("device", "is_cpu"):
            return GPU if function.__self__.__name__ == "device" else False
        if gpu and (name == "__array__" or (name == "numpy" and not kwargs.get("force"))):
            raise WrongDevice("NumPy was given a tensor that is on the GPU")
        if name == "__deepcopy__":
            return tagged(function(*args)) if gpu else function(*args)
        target = self.device_asked_for(name, args, kwargs)
        if target is None and name in MAY_MIX:
            return function(*args, **kwargs)
        if target is None and gpu:
            self.refuse_a_mixture(name, args, given)
        result = function(*args, **kwargs)
        if target is None:
            return tagged(result) if gpu else result
        if isinstance(result, Tensor) and on_gpu(result) != (target == GPU):
            result = result.clone() if result._base is not None or given or name == "as_tensor" else result
        return tagged(result) if target == GPU else result

    @staticmethod
    def device_asked_for(name, args, kwargs):
        if name in ("device", "_parse_to"):
            return None
        if name == "cpu":
            return CPU
        asked = [kwargs.get("device"), *(args[1:2] if name in ("to", "type_as") else ())]
        for place in asked:
            if isinstance(place, Tensor):
                return GPU if on_gpu(place) else CPU
            if isinstance(place, str | torch.device):
                return torch.device(place)
        return None

    @staticmethod
    def refuse_a_mixture(name, args, given):
        if name in ("__getitem__", "__setitem__") and on_gpu(args[0]):
            if name == "__getitem__" or not tensors_in(args[1]):
                return  # CUDA takes indices from the CPU, and copies into a slice
            given = tensors_in(args[2])
        elif name == "__setitem__" and not any(map(on_gpu, tensors_in(args[1]))) and not tensors_in(args[1]):
            return
        strays = [tensor for tensor in given if not on_gpu(tensor)]
        changed_in_place = name.endswith("_") and not name.endswith("__") and strays and strays[0] is given[0]
        if changed_in_place or any(tensor.ndim for tensor in strays):  # a lone number may come from the CPU
            raise WrongDevice(f"{name} was given tensors on the GPU and on the CPU")


@pytest.fixture
def gpu():
    with PretendGpu():
        yield GPU


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.arange(3),
        lambda x: torch.cat([x.sin()[1:], torch.zeros(2)]),
        lambda x: torch.zeros(3)[x.argsort()],
        lambda x: x.index_select(0, torch.tensor([0])),
        lambda x: torch.nn.Linear(3, 3)(x),
        lambda x: torch.nn.Linear(3, 3).to(x.device)(x.cpu()),
        lambda x: torch.zeros(()).add_(x.sum()),
        lambda x: x.new_ones(2).numpy(),
    ],
)
def test_the_pretend_gpu_refuses_what_a_real_one_would(gpu, mistake):
    x = torch.randn(3).to(gpu)
    (x[torch.tensor([0])] * torch.tensor(2) + torch.ones(1, device=x.device)).cpu().numpy()
    mistake(x.cpu())
    with pytest.raises(WrongDevice):
        mistake(x)


OPTIONS = [{"continuous": True, "gate": True}, {"flat_keys": True}, {"normalise_keys": True, "combine": "concat"}]


@pytest.mark.parametrize("options", [*({"query_norm": norm} for norm in QUERY_NORMS), *OPTIONS], ids=str)
def test_the_layer_trains(gpu, options):
    layer, x = pkm.ProductKeyMemory(8, 6, 2, 3, 8, **options).to(gpu), torch.randn(5, 8, device=gpu)
    optimizer = pkm.make_optimizer(layer, max_grad_norm=1, weight_decay=0.1)
    for mask in (None, x[:, 0] > 0):
        optimizer.zero_grad()
        layer(x, mask).square().mean().backward()
        optimizer.step()
        optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    assert layer.eval()(x).device == gpu


def test_a_run_trains_and_its_model_is_explored_and_edited(small_recipe, documents, gpu, tmp_path):
    recipe = replace(small_recipe, tokens=512, model=replace(small_recipe.model, attention="super"))
    train(recipe, Run(documents, tmp_path / "run", device=str(gpu), int8=True))
    model = pkm.load(tmp_path / "run", str(gpu))
    slots = model.trace(TEXT).slots[-1].flatten().tolist()
    edited = model.silence(slots[:1]).boost(slots[1:], 2).teach("The clever crow eats", " honey")
    edited.save(tmp_path / "edited")
    edited = pkm.load(tmp_path / "edited", str(gpu))
    assert edited.core.device == gpu and edited.slot(slots[0]).label
    for use in (edited.lookup, edited.predict, edited.generate, edited.loss, edited.evaluate, edited.memory_help):
        use(TEXT)
    edited.contrast(model, TEXT)


def test_a_run_with_facts_and_a_twin_trains(small_recipe, documents, gpu, tmp_path):
    facts = Knowledge.of_training([pkm.Fact("The old crow eats", " seeds", "crow")], None)
    run = Run(documents, tmp_path / "run", device=str(gpu), index=False, facts=facts, twin=True)
    train(replace(small_recipe, tokens=512), run)
    assert pkm.load(tmp_path / "run", str(gpu)).twin.core.device == gpu


@pytest.fixture
def base(small_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(base_places, "records_folder", lambda: tmp_path / "records")
    config = transformers.GPT2Config(vocab_size=330, n_embd=16, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(small_folder / "tokenizer.json"))
    for part in (transformers.GPT2LMHeadModel(config), tokenizer):
        part.save_pretrained(tmp_path / "base")
    return str(tmp_path / "base")


def test_a_graft_is_trained(base, documents, gpu, tmp_path):
    memory = {"sub_keys": 8, "heads": 2, "k": 2, "key_dim": 8}
    recipe = replace(GRAFT_PRESETS["gpu"], memory=memory, tokens=256, batch_tokens=256, distil_tokens=512, context=16)
    graft(base, 1, recipe, Run(documents, tmp_path / "graft", index=False, device=str(gpu)))
    assert pkm.load(tmp_path / "graft", str(gpu)).generate(TEXT, 3)


def test_facts_are_learned(base, gpu, tmp_path):
    facts = as_fact_table([pkm.Fact("The old crow", " eats", "crow")])
    recipe = FactRecipe(sub_keys=64, key_dim=32, visits=2, sample=0.02, context=16)
    learn(base, 0, recipe, LearningRun(facts, tmp_path / "facts", [TEXT], device=str(gpu), index=False))
    assert pkm.load(tmp_path / "facts", str(gpu)).attribute("The old crow", " eats").slots
