"""Tiny random models of each family: given memories, trained, saved, opened, grafted into and taught."""

import copy
import hashlib
import json
import re
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import peft
import pytest
import torch
import transformers
from huggingface_hub import constants

import pkm_explore as pkm
from pkm_explore.analysis.slot_index import indexing
from pkm_explore.editing.fact_memory.filling import empty_fact_model
from pkm_explore.editing.fact_tables import as_fact_table
from pkm_explore.editing.practice import FactRecipe
from pkm_explore.errors import UserError
from pkm_explore.models import fast_copy, pretrained_network
from pkm_explore.models.adding import from_pretrained, memories_in
from pkm_explore.models.families import LAYOUTS
from pkm_explore.models.pretrained import Base
from pkm_explore.training.learning import LearningRun, learn
from pkm_explore.training.presets import GRAFT_PRESETS
from pkm_explore.training.runs import Run, graft

pytestmark = pytest.mark.usefixtures("base_records", "no_map")

SIZES = {"vocab_size": 330, "hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "bos_token_id": 0}
SIZES |= {"intermediate_size": 64, "num_key_value_heads": 2, "head_dim": 16, "initializer_range": 0.2}
MEMORY = {"sub_keys": 8, "heads": 2, "k": 4, "key_dim": 16}
TEXT = "The clever crow eats seeds."


@pytest.fixture
def no_map(monkeypatch):
    """The map of the slots takes most of a small index's time, and has tests of its own."""
    monkeypatch.setattr(indexing, "lay_out", lambda values, _: (values[:, :2].clone(), torch.zeros(len(values)).byte()))


@pytest.fixture(scope="module")
def tokenizer(small_folder):
    return transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(small_folder / "tokenizer.json"), pad_token="<|endoftext|>"
    )


def random_model(family, **options):
    cap = {"final_logit_softcapping": 2.0} if family == "gemma2" else {}  # low enough to matter
    config = transformers.AutoConfig.for_model(family, **SIZES, **cap, eos_token_id=0, pad_token_id=None)
    return transformers.AutoModelForCausalLM.from_config(config, **options).eval()


def extended(family="llama"):
    model = pkm.add_memory(random_model(family), layers=[0, 2], **MEMORY)
    for memory in memories_in(model).values():
        memory.values.reset_parameters()
    return model


def saved(model, tokenizer, folder, **options):
    model.save_pretrained(folder, **options)
    tokenizer.save_pretrained(folder)
    return folder


@torch.no_grad()
def loss_of(model, tokenizer):
    ids = torch.tensor([[0, *tokenizer(TEXT)["input_ids"]]])
    return pytest.approx(model.eval()(ids, labels=ids).loss.item(), abs=1e-4)


def trainer_for(model, tokenizer, folder, own_optimizer=False, **options):
    ids = [0, *tokenizer(TEXT)["input_ids"]]
    options |= {"max_steps": 4, "learning_rate": 0.01, "use_cpu": True, "disable_tqdm": True}
    return transformers.Trainer(
        model,
        transformers.TrainingArguments(folder, **options),
        train_dataset=[{"input_ids": ids, "labels": ids}] * 2,
        processing_class=tokenizer,
        optimizers=(pkm.make_optimizer(model, 0.01) if own_optimizer else None, None),
    )


@pytest.mark.parametrize("family", LAYOUTS)
def test_memories_change_nothing_at_first_then_train_save_and_open(family, tokenizer, tmp_path):
    model, ids = random_model(family).requires_grad_(False), torch.randint(330, (2, 9))
    logits, untrained = model(ids).logits, loss_of(model, tokenizer)
    assert pkm.add_memory(model, layers=[0, 2], **MEMORY) is model
    assert torch.equal(model(ids).logits, logits)

    trainer = trainer_for(model, tokenizer, tmp_path, save_strategy="no")
    trainer.train()
    trainer.save_model(tmp_path / "model")
    opened = pkm.load(tmp_path / "model", "cpu")
    assert opened.layers == [0, 2] and opened.config(2).k == 4
    assert opened.loss(TEXT) == loss_of(model, tokenizer) and opened.loss(TEXT) < untrained.expected - 0.01
    assert opened.silence(range(64), 0).silence(range(64), 2).loss(TEXT) == untrained
    forgetful = replace(opened, core=replace(opened.core, remembering_body=None))
    assert opened.generate(TEXT, 5) == forgetful.generate(TEXT, 5)
    read = [slot for slot, _ in opened.trace(TEXT).strongest(-1, 2)]
    torch.testing.assert_close(*(torch.tensor(each.slot_effects(TEXT, 3, read)) for each in (opened, forgetful)))


@pytest.mark.parametrize("family", LAYOUTS)
def test_evaluation_runs_the_lower_layers_once_and_gives_the_models_own_losses(
    family, tokenizer, tmp_path, monkeypatch
):
    monkeypatch.setattr(pretrained_network, "VOCABULARY_PART", 100)
    model = pkm.add_memory(random_model(family), layers=[1], **MEMORY)
    without = loss_of(model, tokenizer)
    memories_in(model)[1].values.reset_parameters()
    opened, runs = pkm.load(saved(model, tokenizer, tmp_path), "cpu"), []
    opened = replace(opened, core=replace(opened.core, mean_outputs={1: torch.zeros(32)}))
    opened.network.blocks[0].mlp.register_forward_hook(lambda *_: runs.append(1))
    figures = opened.evaluate(TEXT)
    assert figures.loss == loss_of(model, tokenizer) != figures.loss_without_memory == without and len(runs) == 1
    gains = opened.silence(range(64)).token_losses(TEXT) - opened.token_losses(TEXT)
    torch.testing.assert_close(opened.memory_help(TEXT)[:-1], gains[1:], atol=1e-4, rtol=0)


def test_the_tables_gradient_stays_sparse_under_a_trainer_with_our_optimiser(tokenizer, tmp_path):
    model, filled = extended(), []
    trainer = trainer_for(model, tokenizer, tmp_path, True, save_strategy="no", gradient_accumulation_steps=2)
    table = memories_in(model)[0].values.weight
    trainer.optimizer.register_step_pre_hook(lambda *_: filled.append(table.grad.is_filled))
    trainer.train()
    assert filled == [False] * 4


@pytest.mark.parametrize("own_optimizer", [False, True])
def test_a_checkpointing_trainer_resumes_to_the_same_weights(tokenizer, tmp_path, own_optimizer):
    first, second = extended(), extended()
    trainer_for(first, tokenizer, tmp_path, own_optimizer, save_steps=2).train()
    resumed = trainer_for(second, tokenizer, tmp_path, own_optimizer, activation_checkpointing=True, save_strategy="no")
    resumed.train(resume_from_checkpoint=str(tmp_path / "checkpoint-2"))
    torch.testing.assert_close(second.state_dict(), first.state_dict())


def test_a_16_bit_model_in_several_files_loads_back_whole(tokenizer, tmp_path):
    model = pkm.add_memory(random_model("qwen3", dtype=torch.bfloat16), [1], **MEMORY, gate=True, query_norm="sphering")
    memories_in(pkm.add_memory(model, [0], **MEMORY))[1].values.reset_parameters()
    again = from_pretrained(saved(model, tokenizer, tmp_path, max_shard_size="20KB"))
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    torch.testing.assert_close(again.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert loss_of(again, tokenizer).expected == loss_of(model, tokenizer)


IDS = torch.arange(1, 17)[None]


@torch.no_grad()
def assert_alike(model, other):
    torch.testing.assert_close(model.eval()(IDS).logits, other.eval()(IDS).logits)


def test_transformers_alone_refuses_a_model_that_it_would_load_without_its_memories(tmp_path):
    model = extended()
    original, model = model, copy.deepcopy(model)
    memories_in(model)[0].values.reset_parameters()
    for name in ("first", "second"):  # the second time, one that we have loaded is saved
        model.save_pretrained(tmp_path / name)
        for loader in (transformers.AutoModelForCausalLM, transformers.LlamaForCausalLM):
            with pytest.raises(ValueError, match="has product-key memories"):
                loader.from_pretrained(tmp_path / name)
        assert_alike(model, model := from_pretrained(tmp_path / name, dtype="auto", attn_implementation="eager"))
    assert type(model.config) is type(original.config) and model.config._attn_implementation == "eager"

    settings = json.loads((tmp_path / "first/config.json").read_bytes())
    del settings["transformers_weights"]  # as in a folder that was saved before there was a refusal
    (tmp_path / "first/config.json").write_text(json.dumps(settings))
    assert_alike(model, from_pretrained(tmp_path / "first"))


def test_a_subfolder_gives_its_own_memories(tmp_path):
    early, late = extended(), extended()
    early.save_pretrained(tmp_path / "checkpoint-5")
    late.save_pretrained(tmp_path)
    assert_alike(from_pretrained(tmp_path, subfolder="checkpoint-5"), early)
    with pytest.raises(UserError, match="variant cannot"):
        from_pretrained(tmp_path, variant="other")


def test_the_last_save_into_a_folder_is_loaded_however_each_was_split(tokenizer, tmp_path):
    for size in ("20KB", "1GB", "30KB", "20KB"):
        model = extended()
        assert_alike(from_pretrained(saved(model, tokenizer, tmp_path, max_shard_size=size)), model)
        assert pkm.load(tmp_path, "cpu").loss(TEXT) == loss_of(model, tokenizer)


@pytest.mark.parametrize("targets", [["q_proj"], "all-linear"])
def test_a_lora_that_was_trained_beside_a_frozen_memory_is_the_same_after_loading(targets, tmp_path):
    extended().save_pretrained(tmp_path / "base")
    model = peft.get_peft_model(from_pretrained(tmp_path / "base"), peft.LoraConfig(target_modules=targets)).train()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(3):
        model(IDS, labels=IDS).loss.backward()
        optimizer.step()
    assert all(part.training for part in model.modules())
    model.save_pretrained(tmp_path / "adapter")
    assert_alike(model, peft.PeftModel.from_pretrained(from_pretrained(tmp_path / "base"), tmp_path / "adapter"))


@pytest.mark.parametrize("family", LAYOUTS)
def test_padding_leaves_no_mark_on_the_query_statistics(family):
    plain = extended(family)
    padded, untrained = copy.deepcopy(plain), memories_in(plain)[0].query_norm.running_mean.clone()
    padded.activation_checkpointing_enable()
    for model in (plain, padded):
        model.train()
        for part in model.modules():
            if isinstance(part, torch.nn.Dropout):
                part.p = 0
    losses = {plain: 0, padded: 0}
    for length in (5, 9):  # two batches before one backward pass, whose repeats must each get their own mask
        real = torch.arange(16)[None] < length
        losses[plain] += plain(IDS[:, :length], labels=IDS[:, :length]).loss
        losses[padded] += padded(IDS, attention_mask=real.long(), labels=IDS.where(real, -100)).loss
    for loss in losses.values():
        loss.backward()
    for one, other in zip(memories_in(plain).values(), memories_in(padded).values(), strict=True):
        torch.testing.assert_close(one.state_dict(), other.state_dict(), atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(one.keys.grad, other.keys.grad, atol=1e-4, rtol=1e-3)
    assert not torch.equal(memories_in(plain)[0].query_norm.running_mean, untrained)


def test_a_model_whose_memory_would_be_lost_or_unusable_is_refused(tmp_path):
    adapted = peft.get_peft_model(random_model("llama"), peft.LoraConfig(target_modules=["q_proj"]))
    for model in (adapted, adapted.get_base_model()):
        with pytest.raises(UserError, match="PEFT adapter"):
            pkm.add_memory(model, [1], **MEMORY)
    assert list(memories_in(pkm.add_memory(adapted.merge_and_unload(), [1], **MEMORY))) == [1]

    model, parts = extended(), ["embed_tokens", "rotary_emb", "norm", "layers.0", "layers.1", "layers.2"]
    model.save_pretrained(tmp_path / "model")
    places, spill = {f"model.{part}": "cpu" for part in parts} | {"lm_head": "cpu"}, tmp_path / "spill"
    with pytest.raises(UserError, match="Layer 2 is offloaded"):
        from_pretrained(tmp_path / "model", device_map=places | {"model.layers.2": "disk"}, offload_folder=spill)
    places["model.layers.1"] = "disk"  # which has no memory
    assert_alike(from_pretrained(tmp_path / "model", device_map=places, offload_folder=spill), model)


def test_a_model_with_a_block_removed_is_saved_only_so_that_it_opens(tmp_path):
    model = extended()
    del model.model.layers[1]
    for attempt in (lambda: model.save_pretrained(tmp_path), lambda: pkm.add_memory(model, [0], **MEMORY)):
        with pytest.raises(UserError, match="num_hidden_layers to 2"):
            attempt()
    assert not list(tmp_path.iterdir())
    model.config.num_hidden_layers, model.config.use_cache = 2, False
    model.save_pretrained(tmp_path)
    assert_alike(model, again := from_pretrained(tmp_path))
    assert list(memories_in(again)) == [0, 1]


def test_opening_a_model_is_quiet_and_leaves_transformers_as_it_was(tokenizer, tmp_path, capfd):
    def settings():
        hook = transformers.logging.set_tqdm_hook(None)
        return transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled(), hook

    folder, before = saved(extended(), tokenizer, tmp_path), settings()
    capfd.readouterr()
    pkm.load(folder, "cpu")
    assert capfd.readouterr().err == "" and settings() == before and before[1]


def test_an_index_and_edits_are_saved_without_touching_the_folder(tokenizer, text_file, command, tmp_path):
    folder = saved(extended(), tokenizer, tmp_path / "model")
    before = {file: file.read_bytes() for file in folder.iterdir()}
    edited = pkm.load(folder, "cpu").silence(range(30), 2)
    edited.save(tmp_path / "edited")
    assert pkm.load(tmp_path / "edited", "cpu").loss(TEXT) == edited.loss(TEXT) != pkm.load(folder, "cpu").loss(TEXT)

    assert "give --out" in command("index", folder, text_file).error
    assert command("index", folder, text_file, "--out", tmp_path / "indexed", "--device", "cpu").error is None
    indexed = pkm.load(tmp_path / "indexed", "cpu")
    assert indexed.slot(int(indexed.trace(TEXT).slots[1, 0, 0])).strongest and indexed.core.mean_outputs
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


def test_a_wrapped_models_index_is_used_again(tokenizer, documents, tmp_path):
    module, path = extended(), tmp_path / "my.index"
    with pytest.raises(UserError, match="no index"):
        pkm.wrap(module, tokenizer).save_index(path)
    indexed = pkm.wrap(module, tokenizer).index(documents[:2])
    indexed.save_index(path)
    again, slot = pkm.wrap(module, tokenizer).load_index(path), int(indexed.trace(TEXT, 1).slots[1, 0, 0])
    assert again.slot(slot, 1).strongest == indexed.slot(slot, 1).strongest != []
    assert again.evaluate(TEXT) == indexed.evaluate(TEXT)
    with pytest.raises(UserError, match="will not be overwritten"):
        again.save_index(path)
    with pytest.raises(UserError, match="other weights"):
        pkm.wrap(extended(), tokenizer).load_index(path)
    module.model.norm.weight.data[0] += 1  # outside the memories
    with pytest.raises(UserError, match="other weights"):
        pkm.wrap(module, tokenizer).load_index(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(UserError, match="damaged"):
        again.load_index(path)


class MockHub(BaseHTTPRequestHandler):
    """Serves the files of one folder as the model someone/model."""

    def do_HEAD(self):
        files = {file.name: file.read_bytes() for file in self.server.folder.iterdir()}
        commit, path = "a" * 40, self.path.partition("?")[0]
        answer = {"id": "someone/model", "sha": commit, "siblings": [{"rfilename": name} for name in files]}
        if "/tree/" in path:
            answer = [{"type": "file", "path": name, "size": len(files[name]), "oid": commit} for name in files]
        body = files.get(path.rpartition("/")[2], json.dumps(answer).encode())
        self.send_response(200 if "someone/model/" in f"{path}/" else 404)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", commit)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def on_the_hub(tmp_path, monkeypatch):
    """The folder that the mock hub serves."""
    import huggingface_hub.hf_api

    with ThreadingHTTPServer(("127.0.0.1", 0), MockHub) as server:
        server.folder, address = tmp_path / "served", f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield server.folder
        server.shutdown()


def test_a_name_on_the_hub_opens_in_python_and_in_the_app(tokenizer, on_the_hub):
    from app.catalog import Catalog

    model = extended("gemma3_text")
    saved(model, tokenizer, on_the_hub)
    assert pkm.load("someone/model", "cpu").loss(TEXT) == loss_of(model, tokenizer)
    assert loss_of(from_pretrained("someone/model"), tokenizer).expected == loss_of(model, tokenizer)
    catalog = Catalog()
    assert catalog.offer(["someone/model", on_the_hub]) == ["model", "served"]
    assert catalog.open(catalog.name_of("someone/model")).result().layers == [0, 2]
    with pytest.raises(UserError, match="no such model"):
        pkm.load("someone/else")


@pytest.mark.parametrize("family", sorted(LAYOUTS.keys() - {"gpt2", "llama", "gpt_neox"}))  # test_graft.py has those
def test_a_graft_learns_its_block(family, tokenizer, documents, tmp_path):
    original = random_model(family)
    recipe = replace(GRAFT_PRESETS["quick"], memory=MEMORY, tokens=1024, passes=3, batch_tokens=256, context=32)
    base = str(saved(original, tokenizer, tmp_path / "base"))
    graft(base, 1, recipe, Run(documents, tmp_path / "graft", index=False, device="cpu"))
    model = pkm.load(tmp_path / "graft", "cpu")
    assert model.evaluate(TEXT).loss_of_original == loss_of(original, tokenizer)
    inputs, network = model.memory_inputs(TEXT), model.core.network
    target = network.original_block(inputs)
    assert (network.stand_in(inputs) - target).norm() < 0.95 * (network.stand_in.block_mean - target).norm()


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize("family", LAYOUTS)
def test_the_copy_that_learns_facts_predicts_as_its_base(family, bfloat16, tokenizer, tmp_path, monkeypatch):
    monkeypatch.setattr(fast_copy, "has_bfloat16", lambda _: bfloat16)
    original, ids, some = random_model(family), torch.randint(330, (2, 9)), torch.tensor([3, 70])
    base = Base.find(str(saved(original, tokenizer, tmp_path)))
    copy = fast_copy.fast_copy(empty_fact_model(base, None, FactRecipe(sub_keys=8, key_dim=8), torch.device("cpu")))
    errors = copy.some_logits(copy.model.hidden(ids), some) - original(ids).logits[..., some]
    assert errors.abs().mean() < (0.05 if bfloat16 else 1e-5)


def test_mistakes_are_named_and_change_nothing(tokenizer, documents, tmp_path, monkeypatch):
    model = random_model("llama")
    sibling = transformers.LlamaForCausalLM(model.config)
    pkm.add_memory(model, [1], **MEMORY)
    mistakes = [([0, 3], {}, "from 0 to 2"), (0, {}, "a list"), ([0, 1], {}, "already"), ([0], {"k": 0}, "k must")]
    for layers, settings, message in [*mistakes, ([0], {"out_dim": 4}, "out_dim cannot")]:
        with pytest.raises(UserError, match=message):
            pkm.add_memory(model, layers, **settings)
    assert list(memories_in(model)) == [1]
    with pytest.raises(UserError, match="from `transformers`"):
        pkm.add_memory(torch.nn.Linear(2, 2), [0])

    with pytest.raises(UserError, match="with no memory"):
        pkm.load(saved(sibling, tokenizer, tmp_path / "plain"))
    model.save_pretrained(tmp_path / "model")
    with pytest.raises(UserError, match="tokenizer"):
        pkm.load(tmp_path / "model")
    with pytest.raises(UserError, match="has memories already"):
        graft(str(tmp_path / "model"), 0, GRAFT_PRESETS["quick"], Run(documents, tmp_path / "graft"))
    stripped = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "model", transformers_weights=None)
    with pytest.raises(UserError, match="saved without it"):
        pkm.load(saved(stripped, tokenizer, tmp_path / "stripped"))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="Unknown model"):  # it is not taken for a name on the hub
        pkm.load("plain/mistyped")


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    page, example = (Path(__file__).parents[2] / "docs/hugging-face.md").read_text(encoding="utf-8"), {}
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), example)
    assert example["opened"].values().any() and example["later"].indexes and pkm.load("my-model-indexed").indexes


@pytest.mark.parametrize("family", ["qwen3", "mistral", "gemma2"])
def test_a_fact_is_learned(family, tokenizer, tmp_path):
    base, fact = saved(random_model(family), tokenizer, tmp_path / "base"), pkm.Fact("The old crow", " eats", "crow")
    recipe = FactRecipe(sub_keys=64, key_dim=32, margin=0.5, visits=8, sample=0.02, context=64)
    learn(str(base), None, recipe, LearningRun(as_fact_table([fact]), tmp_path / "facts", [TEXT], index=False))
    model = pkm.load(tmp_path / "facts", "cpu")
    untaught, (answer,) = model.silence(range(64**2)), model.tokenizer.encode([fact.answer])[0]
    assert model.log_probabilities(fact.prompt)[answer] > untaught.log_probabilities(fact.prompt)[answer] + 0.3
    if family != "gemma2":  # its norm after the block, and the low cap here, bound what a random model can be told
        assert model.knows([fact]) == [True] and untaught.knows([fact]) == [False]
