"""What every test shares: the rules for skipping, seeded randomness, and small models."""

import os
import random
import shutil
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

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
def distilgpt2(hub):
    import pkm_explore as pkm

    hub("distilbert/distilgpt2")
    return pkm.load("distilgpt2", "cpu")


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
