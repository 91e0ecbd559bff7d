"""A folder made with default settings is safe to give away, and `save` writes one."""

import shutil
import zlib
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

import pkm_explore as pkm
from pkm_explore.analysis.slot_index import indexing
from pkm_explore.errors import UserError
from pkm_explore.models.folder import save_model
from pkm_explore.models.manifest import reading_checked
from pkm_explore.training.presets import TRAIN_PRESETS
from pkm_explore.training.runs import Run, train

TEXT = "The young bear eats honey."


def save_as(model, folder):
    model.save(folder)
    return folder


def names_in(folder):
    return {file.name for file in folder.iterdir()}


@pytest.fixture
def no_map(monkeypatch):
    monkeypatch.setattr(indexing, "lay_out", lambda values, _: (values[:, :2], torch.zeros(len(values), dtype=int)))


@pytest.fixture
def train_command(command, small_recipe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(TRAIN_PRESETS, "quick", replace(small_recipe, tokens=512))
    return lambda *arguments: command("train", *arguments, "--device", "cpu")


def test_the_folder_quotes_nothing_and_opens_without_its_passages(small, small_folder, tmp_path, monkeypatch):
    folder = shutil.copytree(small_folder, tmp_path / "given")
    assert not any(b" eats " in file.read_bytes() for file in folder.iterdir())
    stored = {name.rpartition(".")[2] for name in load_file(folder / "index.safetensors")}
    assert not stored & {"text", "starts", "lengths", "weights"}
    assert b" eats " in zlib.decompress(load_file(small_folder.with_suffix(".passages"))["text"].numpy().tobytes())

    warnings = []
    monkeypatch.setattr("pkm_explore.analysis.slot_index.index_file.logger.warning", warnings.append)
    given, slot = pkm.load(folder, "cpu"), int(small.slots().index.reads.argmax())
    assert "pkm-explore index" in warnings[0] and given.loss(TEXT) == small.loss(TEXT)
    assert given.slot(slot).fires_on == small.slot(slot).fires_on and not given.slot(slot).strongest

    shutil.copy(small_folder.with_suffix(".passages"), tmp_path)  # under the name of the folder as it was
    assert pkm.load(folder, "cpu").slot(slot).strongest == small.slot(slot).strongest != []


def test_train_names_the_passages_or_puts_them_inside(train_command, text_file, tmp_path, no_map):
    assert "private.passages" in train_command(text_file, "--out", "private").err
    assert not train_command(text_file, "--out", "quoted", "--quote-text").error
    assert names_in(tmp_path) == {"private", "private.passages", "quoted"}
    (tmp_path / "private.passages").unlink()
    assert " eats " in pkm.load("quoted").slots().index.text


def test_a_run_inside_its_own_text_folder_resumes(train_command, text_file, tmp_path, monkeypatch, no_map):
    def stop(*_, **__):
        raise KeyboardInterrupt

    shutil.copy(text_file, tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr("pkm_explore.training.runs.store_indexes", stop)
        assert train_command(".", "--out", "model").error == 130
    assert "(use --resume or --out)" in train_command(".", "--out", "model").error
    assert not train_command(".", "--out", "model", "--resume").error
    assert "already finished" in train_command(".", "--out", "model", "--resume").err
    (tmp_path / "more.txt").write_text("Other words.")
    assert "other settings (text)" in train_command(".", "--out", "model", "--resume").error


def test_a_word_that_occurs_once_does_not_become_a_token(small_recipe, documents, tmp_path):
    recipe = replace(small_recipe, model=replace(small_recipe.model, vocabulary=2048), tokens=256)
    train(recipe, Run(["My password is Zqxjkvw.", *documents], tmp_path, index=False, device="cpu"))
    tokens = (tmp_path / "tokenizer.json").read_text("utf-8")
    assert "clever" in tokens and "Zq" not in tokens and "password" not in tokens


def test_the_card_has_no_paths_and_only_the_files_that_were_read(train_command, text_file, tmp_path):
    (tmp_path / "long.txt").write_text(text_file.read_text("utf-8") * 10, "utf-8")
    (tmp_path / "unread.txt").write_text("Never reached.")
    arguments = [tmp_path / "long.txt", "unread.txt", f"--valid={text_file}", "--out", tmp_path / "model", "--no-index"]
    assert not train_command(*arguments).error
    assert "pkm-explore train long.txt --valid=animals.txt --out model --no-index" in pkm.load("model").card
    assert not any(tmp_path.parent.name.encode() in file.read_bytes() for file in (tmp_path / "model").iterdir())


def test_a_new_index_replaces_only_passages_that_no_other_model_needs(command, small, tmp_path, no_map):
    def index_with(words):
        (tmp_path / "new.txt").write_text(words * 20)
        assert not command("index", tmp_path / "model", tmp_path / "new.txt").error
        assert words in pkm.load(tmp_path / "model").slots().index.text
        return {file.name for file in tmp_path.glob("*.passages")}

    (tmp_path / "model.passages").write_text("Mine.")
    save_as(small, tmp_path / "model")
    assert index_with("The zebra eats hay. ") == {"model.passages", "model.2.passages"}
    shutil.copytree(tmp_path / "model", tmp_path / "backup")
    assert len(index_with("The mole digs. ")) == 3
    assert "zebra" in pkm.load(tmp_path / "backup").slots().index.text
    assert (tmp_path / "model.passages").read_text() == "Mine."


def test_an_indexed_copy_credits_its_own_text(command, tiny, tmp_path, monkeypatch):
    index = replace(tiny.indexes[2], source="My diary", tokens=1234, shareable=False)
    monkeypatch.setattr("pkm_explore.training.storing.build_indexes", lambda *_: {2: index})
    (tmp_path / "a.txt").write_text("Some words.")
    assert not command("index", "tiny", tmp_path / "a.txt", "--out", tmp_path / "copy").error
    card = (tmp_path / "copy" / "README.md").read_text("utf-8")
    assert "1,234 tokens. Their source: My diary." in card and "Wikispeedia" in card
    assert "Jane Austen" not in card and "index-text" not in card and card.count("```") == 2


def test_a_saved_model_has_the_same_edits_index_and_packed_weights(tiny, tmp_path):
    slot = int(tiny.trace(TEXT).slots[2, 0, 0])
    edited = tiny.boost([slot], 5)
    opened = pkm.load(save_as(edited, tmp_path / "new"), "cpu")
    assert opened.edits == edited.edits and opened.loss(TEXT) == edited.loss(TEXT) != tiny.loss(TEXT)
    assert opened.slot(slot) == edited.slot(slot) and torch.equal(opened.snapshots().loss, tiny.snapshots().loss)
    assert (tmp_path / "new/model.safetensors").read_bytes() == (tiny.folder / "model.safetensors").read_bytes()
    assert names_in(tmp_path) == {"new"} and "saved with edits" in opened.card and "Jane Austen" in opened.card
    (tmp_path / "new/applied-edits.safetensors").unlink()
    with pytest.raises(UserError, match=r"applied-edits\.safetensors is missing"):
        pkm.load(tmp_path / "new")


def test_saving_leaves_stray_files_behind_and_brings_listed_ones(small, tmp_path):
    first = tmp_path / "first"
    save_model(small.core, first, {"facts.json": b"[]"})
    (first / "diary.txt").write_text("Private.")
    second = save_as(pkm.load(first, "cpu"), tmp_path / "second")
    assert names_in(second) == names_in(first) - {"diary.txt"}
    with reading_checked(second, "facts.json") as content:
        assert content == b"[]"


def test_a_model_whose_folder_is_gone_can_still_be_saved(small, tmp_path):
    model = pkm.load(save_as(small, tmp_path / "first"), "cpu")
    shutil.rmtree(tmp_path / "first")
    assert pkm.load(save_as(model, tmp_path / "second"), "cpu").loss(TEXT) == small.loss(TEXT)


def test_saving_is_whole_or_not_at_all_and_never_over_files(small, tmp_path, monkeypatch):
    (tmp_path / "notes.txt").write_text("Mine.")
    with pytest.raises(UserError, match="will not be overwritten"):
        save_as(small, tmp_path)
    monkeypatch.setattr("pkm_explore.training.storing.index_files", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        save_as(small, tmp_path / "deep" / "new")
    assert names_in(tmp_path) == {"notes.txt"}


def test_a_wrapped_model_is_refused(small, tmp_path):
    wrapped = pkm.wrap(small.network, small.tokenizer._backend, context=32)
    with pytest.raises(UserError, match="wrapped model cannot be saved"):
        save_as(wrapped, tmp_path / "new")
    assert not names_in(tmp_path)
