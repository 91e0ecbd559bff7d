"""What users stored in format 1 opens whole. format-1/README.md says where these files come from."""

import json
import shutil
from pathlib import Path

import pytest

import pkm_explore as pkm
from pkm_explore.errors import UserError
from pkm_explore.training.storing import store_indexes

STORED = Path(__file__).with_name("format-1")
EXPECTED = json.loads((STORED / "expected.json").read_bytes())
TEXT = EXPECTED["text"]


def assert_whole(model):
    report = model.slot(EXPECTED["slot"])
    assert model.loss(TEXT) == pytest.approx(EXPECTED["trained"], abs=1e-4)
    assert list(report.strongest[0]) == EXPECTED["strongest"]
    assert len(model.snapshots().loss) > 5 and "trained from scratch" in model.card
    assert model.load_edits(STORED / "edits.safetensors").loss(TEXT) == pytest.approx(EXPECTED["edited"], abs=1e-4)
    assert model.config().query_norm == "batch"


def test_a_model_and_its_edits_open():
    assert_whole(pkm.load(STORED / "trained", "cpu"))


@pytest.mark.parametrize("how", ["saved", "indexed in place"])
def test_it_becomes_format_2_with_its_passages_outside(tmp_path, how):
    model, folder = pkm.load(STORED / "trained", "cpu"), tmp_path / "model"
    if how == "saved":
        model.save(folder)
    else:
        store_indexes(model.indexes, model.core, shutil.copytree(model.folder, folder), quote_text=False)
    assert_whole(pkm.load(folder, "cpu"))
    (tmp_path / "model.passages").unlink()
    given = pkm.load(folder, "cpu")
    assert not given.slots().index.has_passages and "quotes the text" not in given.card


def test_a_graft_whose_base_has_moved_opens_and_is_saved_without_the_path(base_records, tmp_path):
    with pytest.raises(UserError, match="was not found"):
        pkm.load(STORED / "grafted")
    model = pkm.load(STORED / "grafted", "cpu", base=STORED / "base")
    assert model.loss(TEXT) == pytest.approx(EXPECTED["grafted"], abs=1e-4)
    model.save(tmp_path / "copy")
    assert pkm.load(tmp_path / "copy", "cpu").loss(TEXT) == model.loss(TEXT)
    assert "format-1" in model.card
    assert not any(b"format-1" in file.read_bytes() for file in (tmp_path / "copy").iterdir())
