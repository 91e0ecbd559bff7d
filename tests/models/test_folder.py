import json
import shutil

import pytest
import torch

import pkm_explore as pkm
from pkm_explore.errors import UserError
from pkm_explore.models.folder import save_model

TEXT = "The young bear eats honey."


def test_a_saved_model_opens_the_same_and_nearly_so_in_8_bits(small, tmp_path):
    save_model(small.core, tmp_path / "exact")
    save_model(small.core, tmp_path / "int8", int8=True)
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
    config.write_text(json.dumps({**json.loads(config.read_text()), "format_version": 2}))
    with pytest.raises(UserError, match="upgrade"):
        pkm.load(config.parent)


def test_an_index_of_other_weights_is_refused(small, small_folder, tmp_path):
    save_model(small.core, tmp_path, int8=True)
    shutil.copy(small_folder / "index.safetensors", tmp_path)
    with pytest.raises(UserError, match="built for other weights"):
        pkm.load(tmp_path)
