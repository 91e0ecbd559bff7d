"""Every experiment and benchmark from its command to its plot and table, at toy sizes. A new one is found by itself."""

import importlib
import inspect
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import pytest

from experiments.__main__ import main, own_options, questions
from pkm_explore import results
from pkm_explore.results.stored import records, records_in

pytestmark = pytest.mark.slow

# An experiment whose source has one of these words needs that model.
HUB_MODELS = {
    "distilgpt2": "distilbert/distilgpt2",
    "atlas": "distilbert/distilgpt2",
    "beds.imitation": "distilbert/distilgpt2",
    "SMALL": "google/flan-t5-small",
    "MiniLM": "sentence-transformers/all-MiniLM-L6-v2",
}


def cases():
    """An experiment that requires data of its own needs a test of its own."""
    for name in questions():
        module = importlib.import_module(f"experiments.{name}")
        if all(option.default is not option.empty for option in own_options(module.run)):
            source = inspect.getsource(module)
            models = [model for word, model in HUB_MODELS.items() if word in source]
            needs = {"hub": bool(models), "browser": "playwright" in source}
            marks = [getattr(pytest.mark, mark) for mark, needed in needs.items() if needed]
            yield pytest.param(name, models, id=name, marks=marks)


def text_options(documents, folder):
    folder.mkdir(exist_ok=True)
    for name, part in {"text": documents[:-10], "valid": documents[-10:]}.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in part))
    return ["--text", folder / "text.jsonl", "--valid", folder / "valid.jsonl"]


@pytest.fixture(scope="module")
def options(documents, tmp_path_factory):
    folder = tmp_path_factory.mktemp("experiments")
    return ["--quick", "--work", folder, *text_options(documents, folder)]


def run(*arguments):
    with ThreadPoolExecutor(1) as thread:  # since the browser of other tests keeps an event loop in this one
        return thread.submit(main, list(map(str, arguments))).result()


def fields(found):
    return {(each["stage"], frozenset(each["settings"] | each["figures"]) - {"cpu_seconds"}) for each in found}


@pytest.mark.parametrize(("name", "models"), list(cases()))
def test_the_quick_mode_gives_what_the_stored_runs_hold_and_then_has_nothing_to_do(name, models, options, hub, request):
    for model in models:
        hub(model)
    if request.node.get_closest_marker("browser"):
        request.getfixturevalue("browser")
    file = run(name, *options)
    folder, stored = file.parent, file.read_bytes()
    if shipped := records_in(results.DATA / file.name):
        assert fields(records(name, folder)) == fields(shipped)
    assert all(None not in each.values() for each in results.runs(name, folder=folder))
    assert results.table(name, folder).count("\n") >= 3
    if name in results.EXPERIMENTS:
        drawn = ElementTree.fromstring(results.plot(name, folder).svg)
        assert drawn.findall(".//{*}text")
        assert not drawn.findall(".//{*}style")  # it would leak into the page around it
    assert run(name, *options).read_bytes() == stored


def test_by_default_each_text_gets_its_own_folder_outside_the_package(documents, tmp_path, monkeypatch):
    def measure(harness):
        harness.once(lambda *_, **__: {}, [{"text": harness.text_digest}], stage="tuning")

    monkeypatch.setattr("experiments.depth.run", measure)
    monkeypatch.chdir(tmp_path)
    shipped = (results.DATA / "depth.jsonl").read_bytes()
    texts = text_options(documents[:30], Path("mine")), text_options(documents[30:], Path("yours"))
    files = {run("depth", *text).resolve() for text in texts}
    assert [(file.is_relative_to(tmp_path), len(records_in(file))) for file in files] == [(True, 1), (True, 1)]
    with pytest.raises(SystemExit, match="another text"):
        run("depth", *texts[0], "--store")
    assert (results.DATA / "depth.jsonl").read_bytes() == shipped


def test_quick_runs_cannot_be_put_into_the_package(capsys):
    with pytest.raises(SystemExit):
        run("train_lookup", "--quick", "--store")
    assert "not stored in the package" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("depth", "more than 20 documents"),
        ("heads", "too little text"),
        ("slot_meaning", "too little text"),
        ("top_k", "--valid needs 2 documents"),
    ],
)
@pytest.mark.hub
def test_too_little_text_is_named(name, message, tmp_path, hub):
    hub(HUB_MODELS["SMALL" if name == "top_k" else "distilgpt2"])
    short = tmp_path / "short.txt"
    short.write_text("The ferry leaves at nine.")
    with pytest.raises(SystemExit, match=message):
        run(name, "--quick", "--text", short, "--valid", short, "--work", tmp_path)
