"""The shipped models, and a file of edits of format 1 that must always open on `tiny`."""

import re
from pathlib import Path

import pytest
import torch

import pkm_explore as pkm
from pkm_explore.models.folder import SHIPPED
from pkm_explore.models.manifest import Manifest

PROSE = (
    "The harbour town grew quickly after the railway arrived in 1872. Most of its people worked in the shipyards, "
    "which built more than two hundred vessels before the First World War. Today it is best known for its beaches."
)


def test_tiny_needs_its_memory(device):
    model = pkm.load("tiny", device)
    figures = model.evaluate(PROSE)
    assert figures.loss < 4.5 and figures.loss_without_memory > figures.loss + 0.23  # 25% in perplexity
    assert model.slots().index.tokens >= 500_000 and len(model.snapshots().loss) >= 10


@pytest.mark.hub
def test_distilgpt2_recovers_much_of_its_block(distilgpt2):
    assert distilgpt2.evaluate(PROSE).recovered > 0.5
    assert distilgpt2.config().k <= 16 and distilgpt2.slots().index.tokens >= 500_000


@pytest.mark.hub
def test_distilgpt2_learns_a_fact_and_keeps_its_neighbour(distilgpt2):
    prompt, neighbour = "The capital of Poland is", "The capital of Greece is"
    taught = distilgpt2.teach(prompt, " Quito", keep=[neighbour])
    assert taught.generate(prompt, len(distilgpt2.trace(" Quito").ids), temperature=0) == " Quito"
    assert taught.predict(neighbour)[0][0] == distilgpt2.predict(neighbour)[0][0]
    assert taught.loss(PROSE) < distilgpt2.loss(PROSE) + 0.01


def test_edits_of_format_1_open(tiny):
    edited = tiny.load_edits(Path(__file__).with_name("edits-format-1.safetensors"))
    assert edited.edits == ("Silenced slot 1635", "Taught “The capital of France is” → “London”")
    assert edited.predict("The capital of France is")[0][0] == " London"
    assert torch.all(edited.core.values(2, torch.tensor([1635])) == 0)


@pytest.mark.parametrize("name", SHIPPED)
def test_every_shipped_file_has_a_digest_and_the_passages_are_inside(name):
    manifest = Manifest.read(SHIPPED[name])
    assert {file.name for file in SHIPPED[name].iterdir()} == {*manifest.files, "config.json", "README.md"}
    assert manifest.passages is None


def test_the_recipe_on_tinys_card_gives_its_shape_rates_and_schedule(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("train-00.jsonl.gz", "valid.jsonl.gz"):
        Path(name).touch()
    recipes = []
    monkeypatch.setattr("pkm_explore.training.runs.train", lambda recipe, run: recipes.append(recipe))
    exec(re.search("```python(.*?)```", tiny.card, re.DOTALL)[1], {})
    recipe, twin = recipes
    assert recipe.model == tiny.network.config and twin.model.memory_layers == ()
    assert (recipe.matrix_lr, recipe.adam_lr, recipe.key_lr, recipe.value_lr) == (0.015, 0.015, 0.003, 0.15)
    step = recipe.batch * recipe.model.context
    assert recipe.tokens // step * step == tiny.snapshots().tokens_trained[-1]
