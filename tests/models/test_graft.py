from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
import transformers

import pkm_explore as pkm
from pkm_explore.errors import UserError
from pkm_explore.models.pretrained import Base
from pkm_explore.training import loop
from pkm_explore.training.presets import GRAFT_PRESETS
from pkm_explore.training.runs import Run, graft

SIZES = {"vocab_size": 330, "hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "bos_token_id": 0}
RECIPE = replace(
    GRAFT_PRESETS["standard"],
    memory={"sub_keys": 16, "heads": 2, "k": 4, "key_dim": 16, "normalise_keys": True},
    tokens=8192,
    round_tokens=4096,
    batch_tokens=256,
    distil_tokens=1024,
    context=32,
)
TEXT = "The clever crow eats seeds."


@pytest.fixture
def base(small_folder, tmp_path, base_records):
    def make(architecture):
        config = transformers.AutoConfig.for_model(architecture, **SIZES, intermediate_size=64, initializer_range=0.2)
        model = transformers.AutoModelForCausalLM.from_config(config).eval()
        model.save_pretrained(tmp_path / "base")
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(small_folder / "tokenizer.json"))
        tokenizer.save_pretrained(tmp_path / "base")
        return model, str(tmp_path / "base")

    return make


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "gpt_neox"])
def test_a_graft_learns_its_block_and_is_ready_to_browse(base, architecture, documents, tmp_path, device):
    original, folder = base(architecture)
    graft(folder, 1, RECIPE, Run(documents, tmp_path / "graft", device=device))
    model = pkm.load(tmp_path / "graft", "cpu")
    ids = torch.tensor([0, *model.trace(TEXT).ids])
    untouched = F.cross_entropy(original(ids[None]).logits[0, :-1], ids[1:]).item()
    assert model.evaluate(TEXT).loss_of_original == pytest.approx(untouched, abs=1e-4)

    inputs = []
    model.core.network.stand_in.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0]))
    model.trace(TEXT)
    stand_in, target = model.core.network.stand_in, model.core.network.original_block(inputs[0])
    assert F.mse_loss(stand_in(inputs[0]), target) < 0.7 * (target - stand_in.block_mean).square().mean()
    assert model.slot(int(model.trace(TEXT).slots[2, 0, 0])).strongest
    assert "was not there in pretraining" in model.notice and model.notice in model.card


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "gpt_neox"])
def test_generation_with_a_cache_equals_generation_without(base, architecture, documents, tmp_path):
    graft(base(architecture)[1], 1, replace(RECIPE, tokens=512), Run(documents, tmp_path / "graft", index=False))
    model = pkm.load(tmp_path / "graft", "cpu").silence(range(20))
    forgetful = replace(model, core=replace(model.core, remembering_body=None))
    assert model.generate(TEXT, tokens=60) == forgetful.generate(TEXT, tokens=60) != ""


@pytest.mark.parametrize("stop", [20, 99])  # within a round, and within the second stage
@pytest.mark.slow
def test_a_stopped_graft_resumes_to_the_same_weights(base, documents, tmp_path, monkeypatch, stop):
    folder, save = base("gpt2")[1], loop._save
    graft(folder, 1, RECIPE, Run(documents, tmp_path / "whole", index=False, device="cpu"))

    def save_and_stop(job, done, *rest):
        if done == stop:
            save(job, done, *rest)
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "_save", save_and_stop)
        patch.setattr("pkm_explore.models.output_folder.CHECKPOINT_SECONDS", -1)
        patch.setattr("pkm_explore.models.output_folder.WORK_PER_SAVE", -1)
        graft(folder, 1, RECIPE, Run(documents, tmp_path / "parts", index=False, device="cpu"))
    graft(folder, 1, RECIPE, Run(documents, tmp_path / "parts", index=False, device="cpu", resume=True))
    assert (tmp_path / "parts/model.safetensors").read_bytes() == (tmp_path / "whole/model.safetensors").read_bytes()


def test_another_architecture_or_layer_is_refused(base, documents, tmp_path):
    transformers.BertConfig().save_pretrained(tmp_path / "bert")
    with pytest.raises(UserError, match=r"'bert'.*GPT-2, Llama.*GPT-NeoX"):
        graft(str(tmp_path / "bert"), 1, RECIPE, Run(documents, tmp_path / "graft"))
    with pytest.raises(UserError, match="layers 0 to 2, not 3"):
        graft(base("gpt2")[1], 3, RECIPE, Run(documents, tmp_path / "graft"))
    assert not (tmp_path / "graft").exists()


@pytest.mark.hub
def test_a_download_reports_its_size_and_progress(hub, tmp_path, monkeypatch):
    from huggingface_hub import constants

    name = hub("sentence-transformers/all-MiniLM-L6-v2")  # any small model will do
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    reports = []
    from huggingface_hub import model_info

    folder = Base(name, model_info(name).sha).download(lambda done, total: reports.append((done, total)))
    assert reports[-1][1] == sum(file.stat().st_size for file in folder.iterdir())
    assert 0 < max(done for done, _ in reports) <= reports[-1][1]
