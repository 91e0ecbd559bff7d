import csv
import gzip
import io
import json
import logging
import shutil

import pytest
import torch

import pkm_explore as pkm
from pkm_explore.errors import UserError
from pkm_explore.text import decoding, reading
from pkm_explore.text.reading import read_documents


def test_trace_as_json_is_the_librarys_trace(command, tiny, awkward):
    printed, trace = (
        json.loads(command("trace", "--text", awkward, "--format", "json", "--device", "cpu").out),
        tiny.trace(awkward),
    )
    assert list(printed) == ["tokens", "slots", "weights"]
    assert "".join(printed["tokens"]) == awkward
    assert printed["slots"] == trace.slots.tolist()
    torch.testing.assert_close(torch.tensor(printed["weights"]), trace.weights)


def test_trace_as_csv_has_a_row_for_each_read_and_no_formula(command, tiny):
    text = '=1+2 "a", -b\n@c'
    rows = list(csv.DictReader(io.StringIO(command("trace", "--text", text, "--format", "csv", "--device", "cpu").out)))
    assert [int(row["slot"]) for row in rows] == tiny.trace(text).slots.flatten().tolist()
    assert not any(row["token"].lstrip().startswith(tuple("=+-@")) for row in rows)


def test_trace_reads_a_file_however_it_was_saved(command, tmp_path):
    (tmp_path / "clean.txt").write_text("Déjà vu.\nOnce more.", encoding="utf-8")
    (tmp_path / "windows.txt").write_bytes("Déjà vu.\r\nOnce more.".encode("utf-16"))
    clean = command("trace", tmp_path / "clean.txt").out
    assert "strongest slots" in clean
    assert command("trace", tmp_path / "windows.txt").out == clean


def test_each_document_is_traced_alone_and_named(command, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = ["The river rose.", "It was late."]
    (tmp_path / "=a.csv").write_text(f"text\n{texts[0]}\n\n{texts[1]}\n")
    first, second = (tiny.trace(text) for text in texts)

    printed = json.loads(command("trace", "=a.csv", "--format", "json", "--device", "cpu").out)
    assert printed["slots"] == first.slots.tolist() + second.slots.tolist()
    assert printed["document"] == [0] * len(first.tokens) + [1] * len(second.tokens)
    assert printed["sources"] == ["=a.csv, row 2", "=a.csv, row 4"]

    rows = csv.DictReader(io.StringIO(command("trace", "=a.csv", "--format", "csv", "--device", "cpu").out))
    rows = [row for row in rows if row["document"] == "1"]
    assert [int(row["slot"]) for row in rows] == second.slots.flatten().tolist()
    assert (rows[0]["position"], rows[0]["source"]) == ("0", "'=a.csv, row 4")
    assert "\nDocument 1: =a.csv, row 4\n    0  It" in command("trace", ".").out


def test_trace_prints_before_it_has_read_to_the_end(command, small_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "PIECE", 20_000)
    monkeypatch.setattr(decoding, "BLOCK", 1000)
    damaged_at_the_end = gzip.compress(b"The old fox eats hens. " * 1000)[:-8]
    (tmp_path / "a.txt.gz").write_bytes(damaged_at_the_end)
    result = command("trace", tmp_path / "a.txt.gz", "--model", small_folder, "--format", "csv")
    assert "cut short" in result.error and result.out.count(" fox") > 500
    assert command("trace", tmp_path / "a.txt.gz", "--model", small_folder, "--out", tmp_path / "new").error
    assert not (tmp_path / "new").exists()


def test_trace_takes_an_encoding_and_saves_a_csv_file_for_excel(command, tiny, tmp_path):
    (tmp_path / "a.txt").write_bytes("Größe".encode("cp850"))
    options = ["--encoding", "cp850", "--format", "csv", "--device", "cpu", "--out", tmp_path / "a.csv"]
    assert not command("trace", tmp_path / "a.txt", *options).error
    assert "will not be overwritten" in command("trace", "--text", "Other", *options).error
    assert (tmp_path / "a.csv").read_bytes() == tiny.trace("Größe").to_csv_bytes()


def test_eval_prints_the_figures(command, small, small_folder, tmp_path):
    text = "The old fox eats hens. The quiet owl lives in the barn."
    (tmp_path / "a.txt").write_text(text)
    figures = json.loads(command("eval", tmp_path / "a.txt", "--model", small_folder, "--json").out)
    assert figures["tokens"] == len(small.trace(text).tokens)
    assert figures["loss"] == pytest.approx(small.loss(text), abs=1e-4)
    assert figures["loss_without_memory"] > figures["loss"]
    assert 0 < figures["usage"] <= 1 and figures["kl"] > 0 and "loss_of_original" not in figures


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["trace", "absent.txt"], "absent.txt"),
        (["trace"], "either a file or --text"),
        (["trace", "--text", ""], "empty"),
        (["eval", "a.txt", "--encoding", "morse"], "(use --encoding)"),
        (["trace", "--text", "a", "--model", "huge"], "Unknown model 'huge'"),
        (["trace", "--text", "a", "--layer", "0"], "Layer 0 has no memory"),
        (["trace", "--text", "a", "--device", "abacus"], "abacus"),
        (["eval", "a.txt", "--model", "."], "no config.json"),
        (["--model", "huge", "--no-browser"], "Unknown model 'huge'"),
        (["index", "tiny", "a.txt"], "--out"),
        (["train", "a.txt", "--out", "new"], "too little text"),
        (["train", "a.txt", "--out", "."], "will not be overwritten"),
        (["train", "--out", "new"], "either text files or --dataset"),
        (["train", "a.txt", "--out", "new", "--memory-layers", "9"], "between 0 and 3"),
        (["graft", ".", "a.txt", "--layer", "0", "--out", "new"], "not a Hugging Face model"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing_behind(command, arguments, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text("Some words.")
    result = command(*arguments)
    assert cause in result.error and "\n" not in result.error and result.out == ""
    assert [path.name for path in tmp_path.iterdir()] == ["a.txt"]


def test_index_makes_a_copy_or_replaces_the_index(command, small_folder, tmp_path):
    (tmp_path / "new.txt").write_text("The zebra eats hay. " * 20)
    before = (small_folder / "index.safetensors").read_bytes()
    assert not command("index", small_folder, tmp_path / "new.txt", "--out", tmp_path / "copy").error
    assert (small_folder / "index.safetensors").read_bytes() == before
    assert "zebra" in pkm.load(tmp_path / "copy").slots().index.text

    (shutil.copytree(small_folder, tmp_path / "own") / "index.safetensors").write_bytes(b"damaged")
    assert not command("index", tmp_path / "own", tmp_path / "new.txt", "--credit", "Me").error
    assert pkm.load(tmp_path / "own").slots().index.source == "Me"


@pytest.mark.slow
def test_train_takes_a_local_data_set_and_ends_ready_to_browse(command, documents, tmp_path):
    pytest.importorskip("datasets")
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / "train.jsonl").write_text("\n".join(json.dumps({"body": text}) for text in documents))
    options = ["--field", "body", "--tokens", 4096, "--attention", "super", "--out", tmp_path / "model"]
    assert not command("train", "--dataset", tmp_path / "set", *options).error
    model = pkm.load(tmp_path / "model")
    assert "fox" in model.slots().index.text
    assert "--attention super" in model.card and str(tmp_path) not in model.card


def test_the_command_line_adds_the_option_that_the_library_leaves_out(command, tmp_path):
    (tmp_path / "a.csv").write_text("id,body\n1,Words\n")
    with pytest.raises(UserError) as refusal:
        list(read_documents([tmp_path / "a.csv"]))
    assert "--" not in str(refusal.value).removeprefix(str(tmp_path))
    assert command("trace", tmp_path / "a.csv").error == f"Error: {refusal.value} (use --field)"


@pytest.mark.parametrize("model", ["tiny", "mistyped"])
def test_a_command_leaves_logging_as_it_found_it(command, model):
    messages = logging.getLogger("pkm_explore")
    command("trace", model, "--text", "a", "--device", "cpu")
    assert (messages.handlers, messages.propagate, messages.level) == ([], True, logging.NOTSET)
