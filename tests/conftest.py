"""What every test shares: the rules for skipping, seeded randomness, and small models."""

import gc
import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

with suppress(ImportError):  # `make gpu` may run on a machine without it
    from hypothesis import settings

    settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
    settings.load_profile("quick")

# A shell's background job ignores Ctrl-C, and so would the servers that these tests stop with it.
signal.signal(signal.SIGINT, signal.default_int_handler)

# At Python's default, a sixth of the time goes on searching the objects of PyTorch and transformers for garbage.
gc.set_threshold(50_000)

IN_CI = bool(os.environ.get("CI"))

AWKWARD = {
    "blanks": " \t\n  ",
    "one letter": "x",
    "accents": "Señor Müller's crème brûlée",
    "combining accents": "nai\u0308ve e\u0301te\u0301",
    "emoji": "a 🐙 met 👨‍👩‍👦 and 🇳🇴 👍🏽",
    "chinese": "北京是中国的首都。",
    "right to left": "He wrote مرحبا and שלום.",
    "html": "<i>x</i> &lt; </span><script>alert(1)</script><img src=y>",
    "markdown": "## no *no* [no](no) `no` :tada: :blue[no]",
    "dollars": "From $3 to $4, or $a^2$.",
    "repeats": "no no no no no",
    "line ends": "a\r\nb\r\n\r\nc\n",
    "outer blanks": "  a\tb  ",
    "special token": "a <|endoftext|> b",
    "typography": "‘so’ – no\u00a0break…",
    "formula": "=A1*2 +3 -4 @x",
    "address": "x&y=z?q#f 5% a+b",
    "control": "bell\x07 escape\x1b",
}


def pytest_generate_tests(metafunc):
    if "awkward" in metafunc.fixturenames:
        metafunc.parametrize("awkward", AWKWARD.values(), ids=AWKWARD)


def pytest_itemcollected(item):
    for need in {"browser", "hub"}.intersection(item.fixturenames):
        item.add_marker(need)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if IN_CI and report.skipped and not item.get_closest_marker("cuda"):
        report.outcome = "failed"
        report.longrepr = f"Only GPU tests may skip in CI: {report.longrepr}"
    return report


@pytest.fixture
def awkward_texts():
    return list(AWKWARD.values())


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def hub():
    """`hub(name)` makes sure that a hub model can be had, or skips the test, and returns the name."""
    from huggingface_hub import hf_hub_download

    def require(name):
        try:
            hf_hub_download(name, "config.json")
        except Exception as error:
            pytest.skip(f"the model hub cannot be reached for {name}: {type(error).__name__}")
        return name

    return require


@pytest.fixture(scope="session")
def browser():
    path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("Chromium is not on PATH: install it, or set CHROMIUM to the path of Chrome")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=path)
        yield chromium
        chromium.close()


@pytest.fixture(scope="session")
def jupyter_lab(browser, tmp_path_factory):
    """`with jupyter_lab(folder) as lab` runs `pkm-explore course`, and opens `lab.page` at the address it prints."""

    @contextmanager
    def start(folder, **settings):
        home = tmp_path_factory.mktemp("jupyter")
        settings["LabApp"] = {"expose_app_in_browser": True}
        (home / "jupyter_server_config.json").write_text(json.dumps(settings))
        (home / "kernels" / "python3").mkdir(parents=True)  # another installation's kernel, which must not be used
        (home / "kernels/python3/kernel.json").write_text(json.dumps({"argv": ["false"], "display_name": "Another"}))
        environment = os.environ | dict.fromkeys(("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR"), str(home))
        environment |= {"JUPYTER_PREFER_ENV_PATH": "0", "PYTHONPATH": str(Path(__file__).parents[1])}
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        with (home / "log").open("w") as log:
            command = [sys.executable, "-m", "pkm_explore", "course", folder, "--no-browser", f"--port={port}"]
            server = subprocess.Popen(command, cwd=home, env=environment, stderr=log)
        page, requests = browser.new_page(viewport={"width": 1280, "height": 2400}), []
        page.set_default_timeout(120_000)
        page.on("request", lambda request: requests.append(request.url))

        def wait_for(name):
            page.wait_for_function(
                """name => window.jupyterapp?.shell.currentWidget?.title.label === name
                && jupyterapp.shell.currentWidget.sessionContext.session?.kernel?.status === "idle" """,
                arg=name,
            )

        try:
            while not (address := re.search(rf"http://127.0.0.1:{port}/\S+token=\w+", (home / "log").read_text())):
                assert server.poll() is None, (home / "log").read_text()
                time.sleep(0.1)
            page.goto(address[0])
            wait_for("00-start.ipynb")
            root, log = f"http://127.0.0.1:{port}/", home / "log"
            yield SimpleNamespace(page=page, wait_for=wait_for, requests=requests, root=root, server=server, log=log)
        finally:
            page.close()
            server.terminate()
            server.wait()

    return start


@pytest.fixture(scope="session")
def documents():
    """Made-up prose with something to learn: each animal has its own food and home."""
    chance = random.Random(0)
    animals = {"fox": "hens", "owl": "mice", "bear": "honey", "seal": "fish", "goat": "grass", "crow": "seeds"}
    homes = dict(zip(animals, ["wood", "barn", "cave", "sea", "hills", "town"], strict=True))

    def sentence():
        animal, mood = chance.choice(list(animals)), chance.choice(["old", "young", "quiet", "café", "clever"])
        endings = [f"eats {animals[animal]}", f"lives in the {homes[animal]}", f"was born in {chance.randrange(99)}"]
        return f"The {mood} {animal} {chance.choice(endings)}."

    return [" ".join(sentence() for _ in range(20)) for _ in range(60)]


@pytest.fixture(scope="session")
def text_file(documents, tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "animals.txt"
    path.write_text("\n\n".join(documents), encoding="utf-8")
    return path


@pytest.fixture(scope="session")
def small_recipe():
    from pkm_explore.models.transformer import TransformerConfig
    from pkm_explore.training.presets import TRAIN_PRESETS

    memory = {"sub_keys": 16, "heads": 2, "k": 4, "key_dim": 16}
    model = TransformerConfig(330, context=32, layers=3, width=32, heads=2, memory_layers=(1, 2), memory=memory)
    return replace(TRAIN_PRESETS["quick"], model=model, tokens=30_000, batch=8)


@pytest.fixture(scope="session")
def small_folder(small_recipe, documents, tmp_path_factory):
    """A trained and indexed model with two memories."""
    from pkm_explore.training.runs import Run, train

    out = tmp_path_factory.mktemp("models") / "small"
    train(small_recipe, Run(documents, out, device="cpu"))
    return out


@pytest.fixture(scope="session")
def small(small_folder):
    import pkm_explore as pkm

    return pkm.load(small_folder, "cpu")


@pytest.fixture(scope="session")
def tiny():
    import pkm_explore as pkm

    return pkm.load("tiny", "cpu")


@pytest.fixture(scope="session")
def scholar():
    import pkm_explore as pkm

    return pkm.load("scholar", "cpu")


@pytest.fixture(scope="session")
def distilgpt2(hub):
    import pkm_explore as pkm

    hub("distilbert/distilgpt2")
    return pkm.load("distilgpt2", "cpu")


@pytest.fixture(scope="session")
def atlas(hub):
    import pkm_explore as pkm

    hub("distilbert/distilgpt2")
    return pkm.load("atlas", "cpu")


@pytest.fixture
def base_records(tmp_path_factory, monkeypatch):
    """The folder where bases' places are noted, as on a machine that has seen none."""
    from pkm_explore.models import base_places

    folder = tmp_path_factory.mktemp("settings") / "bases"
    monkeypatch.setattr(base_places, "records_folder", lambda: folder)
    monkeypatch.setattr(base_places, "_known", {})
    return folder


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs pkm-explore in this process. `error` is the line that a failure leaves on standard error."""
    from pkm_explore.cli import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["pkm-explore", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(out=out, err=err, error=ended.value.code or None)

    return run
