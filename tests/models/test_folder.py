import json
import shutil

import pytest
import torch

import pkm_explore as pkm
from pkm_explore.errors import UserError
from pkm_explore.models.files import pack
from pkm_explore.models.folder import WEIGHTS, save_model, stored_tensors
from pkm_explore.models.packing import with_int8_values
from pkm_explore.models.tokenizer import Tokenizer

TEXT = "The young bear eats honey."


def save_in_8_bits(model, folder):
    save_model(model.core, folder, {WEIGHTS: pack(with_int8_values(stored_tensors(model.core)))})


def test_a_saved_model_opens_the_same_and_nearly_so_in_8_bits(small, tmp_path):
    save_model(small.core, tmp_path / "exact")
    save_in_8_bits(small, tmp_path / "int8")
    assert pkm.load(tmp_path / "exact", "cpu").loss(TEXT) == small.loss(TEXT)
    assert pkm.load(tmp_path / "int8", "cpu").loss(TEXT) == pytest.approx(small.loss(TEXT), abs=0.01)


def test_loading_leaves_the_random_state_alone(small_folder):
    state = torch.get_rng_state()
    pkm.load(small_folder, "cpu")
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json", "index.safetensors"])
def test_a_truncated_file_is_named(small_folder, tmp_path, name):
    file = shutil.copytree(small_folder, tmp_path / "model") / name
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(UserError, match=f"damaged: {name}") as refusal:
        pkm.load(file.parent)
    assert "\n" not in str(refusal.value)


def test_a_newer_format_asks_for_an_upgrade(small_folder, tmp_path):
    config = shutil.copytree(small_folder, tmp_path / "model") / "config.json"
    config.write_text(json.dumps({**json.loads(config.read_text()), "format_version": 3}))
    with pytest.raises(UserError, match="upgrade"):
        pkm.load(config.parent)


def test_an_index_of_other_weights_is_refused(small, small_folder, tmp_path):
    save_in_8_bits(small, tmp_path)
    shutil.copy(small_folder / "index.safetensors", tmp_path)
    with pytest.raises(UserError, match=r"index\.safetensors.*not the file that was saved"):
        pkm.load(tmp_path)


@pytest.mark.parametrize("name", ["model.safetensors", "index.safetensors", "snapshots.safetensors"])
def test_zeroed_bytes_are_noticed(small_folder, tmp_path, name):
    file = shutil.copytree(small_folder, tmp_path / "model") / name
    content = bytearray(file.read_bytes())
    content[-4096:-2048] = bytes(2048)
    assert content != file.read_bytes()
    file.write_bytes(content)
    with pytest.raises(UserError, match=f"damaged: {name}"):
        pkm.load(file.parent).snapshots()


def test_another_runs_tokenizer_is_noticed(small, small_folder, documents, tmp_path):
    other = Tokenizer.train([text.upper() for text in documents], len(small.tokenizer))
    assert len(other) == len(small.tokenizer)
    (shutil.copytree(small_folder, tmp_path / "model") / "tokenizer.json").write_text(other.definition, "utf-8")
    with pytest.raises(UserError, match=r"damaged: tokenizer\.json"):
        pkm.load(tmp_path / "model")


def test_a_changed_setting_is_noticed_and_other_line_ends_are_not(small, small_folder, tmp_path):
    config = shutil.copytree(small_folder, tmp_path / "model") / "config.json"
    config.write_bytes(config.read_bytes().replace(b"\n", b"\r\n"))
    assert pkm.load(config.parent, "cpu").loss(TEXT) == small.loss(TEXT)
    config.write_bytes(config.read_bytes().replace(b'"k": 4', b'"k": 5'))
    with pytest.raises(UserError, match=r"damaged: config\.json"):
        pkm.load(config.parent)


def test_the_index_and_the_snapshots_may_be_deleted(small, small_folder, tmp_path):
    shutil.copytree(small_folder, tmp_path / "model", ignore=shutil.ignore_patterns("index*", "snapshots*", "*.md"))
    model = pkm.load(tmp_path / "model", "cpu")
    assert model.loss(TEXT) == small.loss(TEXT) and not model.indexes and model.snapshots() is None
