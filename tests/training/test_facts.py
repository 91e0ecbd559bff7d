"""`train --facts --twin --keep-checkpoints`."""

import csv
import multiprocessing
import sys
from collections import Counter
from dataclasses import replace
from random import Random

import pytest
import torch
import torch.nn.functional as F

import pkm_explore as pkm
from pkm_explore.errors import UserError
from pkm_explore.models.facts import Fact, Knowledge
from pkm_explore.models.tokenizer import Tokenizer
from pkm_explore.sheets.sheet import Column, Row, Sheet
from pkm_explore.training import fact_training, presets, runs, twin
from pkm_explore.training.ahead import Ahead
from pkm_explore.training.corpus import TokenFile
from pkm_explore.training.fact_text import FactText
from pkm_explore.training.fact_training import FactTraining, Line, packed

COLOURS = {"Zorn": "red", "Ilva": "blue", "Quib": "green", "Harl": "the pink"}
SHEET = Sheet(
    (Column(("colour",)),),
    tuple(Row((name,), {"colour": colour}, 3 if name == "Zorn" else 1) for name, colour in COLOURS.items()),
)
KNOWLEDGE = Knowledge.of_training([Fact(*cell.first_wording()) for cell in SHEET.cells], SHEET)


@pytest.fixture(scope="module")
def recipe(small_recipe):
    return replace(small_recipe, model=replace(small_recipe.model, vocabulary=600, layers=2, memory_layers=(0, 1)))


@pytest.fixture
def job(recipe, documents, tmp_path):
    text = FactText(KNOWLEDGE, documents)
    tokenizer = Tokenizer.train(text.mixed_with(lambda _: documents), 600, space_first=True)
    return FactTraining(text, recipe, tokenizer, TokenFile.write(documents, tokenizer, 0, tmp_path / "tokens"), "cpu")


@pytest.fixture(scope="module")
def folder(recipe, documents, tmp_path_factory):
    out = tmp_path_factory.mktemp("facts") / "model"
    run = runs.Run(documents, out, device="cpu", index=False, facts=KNOWLEDGE, twin=True, keep_checkpoints=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(twin, "SHORTEST_TRIAL", 10)
        runs.train(replace(recipe, tokens=60_000), replace(run, compact=True))
    return out


def test_both_models_learn_the_table_and_the_record_agrees(folder):
    model = pkm.load(folder, "cpu")
    record = model.learning()
    assert model.facts == list(KNOWLEDGE.facts) and not model.twin.layers and model.twin.twin is None
    for each, known in ((model, record.known), (model.twin, record.twin_known)):
        assert each.generate("What is the colour of Ilva?", 8, temperature=0).startswith(" blue.")
        assert each.knows(model.facts) == known[-1].tolist() == [True] * 4
        assert not known[0].any()
    assert record.sightings[0] == pytest.approx(3 * record.sightings[1], abs=2)
    assert "".join(model.snapshots().sentences[3]) == "What is the colour of Zorn? red"
    assert "Recall of the twin | 100.0%" in model.card and not (folder / "unfinished").exists()


def test_kept_checkpoints_open_and_know_what_the_record_says(folder):
    record, kept = pkm.load(folder, "cpu").learning(), sorted((folder / "checkpoints").iterdir())
    assert [int(path.name.split("-")[0]) for path in kept] == record.tokens_trained[1:-1].tolist()
    for path, known in ((kept[0], record.known[1]), (kept[-1], record.known[-2])):
        assert pkm.load(path, "cpu").knows(KNOWLEDGE.facts) == known.tolist()


def test_a_saved_copy_keeps_its_twin_and_its_record(folder, tmp_path):
    model = pkm.load(folder, "cpu")
    model.save(tmp_path / "copy")
    copy = pkm.load(tmp_path / "copy", "cpu")
    assert copy.twin.loss("A text.") == model.twin.loss("A text.") != model.loss("A text.")
    assert torch.equal(copy.learning().known, model.learning().known)


@pytest.mark.slow
def test_a_run_that_stops_while_its_twin_trains_ends_as_an_unbroken_one(recipe, documents, tmp_path, monkeypatch):
    def train(name):
        run = runs.Run(documents, tmp_path / name, resume=True, device="cpu", index=False, facts=KNOWLEDGE, twin=True)
        runs.train(replace(recipe, tokens=3000), run)

    def stopping(job, *others):
        job.step = lambda number: FactTraining.step(job, number) if number < 6 else 1 / 0
        return runs.run_steps(job, *others)

    train("unbroken")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(twin, "run_steps", stopping)
        train("broken")
    train("broken")
    assert (tmp_path / "broken/config.json").read_text() == (tmp_path / "unbroken/config.json").read_text()


def test_the_twin_gets_the_same_batches_and_the_rate_with_the_lowest_loss(job, tmp_path):
    other = job.with_recipe(replace(job.recipe, model=job.recipe.model.without_memories()))
    assert all(map(torch.equal, job.mixed_batch(3), other.mixed_batch(3)))
    trained = twin.train_twin(job.with_recipe(replace(job.recipe, tokens=1500)), [1, 2, 3], tmp_path / "twin")
    assert len(set(trained.trials.values())) == 4 and trained.rate == min(trained.trials, key=trained.trials.get)


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked")
def test_batches_that_workers_make_are_the_same_in_any_order_and_the_workers_end(job):
    ahead, before = Ahead(job.mixed_batch, workers=2), set(multiprocessing.active_children())
    for number in (0, 1, 2, 1, 4, 5):
        assert all(map(torch.equal, ahead.batch(number, steps=6), job.mixed_batch(number)))
    assert set(multiprocessing.active_children()) == before


def test_a_run_leaves_the_callers_random_numbers_alone(job):
    before = torch.get_rng_state()
    job.with_recipe(replace(job.recipe, seed=7)).step(0)
    assert torch.equal(torch.get_rng_state(), before)


def test_only_scored_tokens_count_in_the_loss(job):
    ids, scored = job.mixed_batch(0)
    loss = job.loss_on(ids, scored)
    by_hand = F.cross_entropy(job.network(ids[:, :-1])[scored[:, 1:]], ids[:, 1:][scored[:, 1:]])
    assert 0 < scored.sum() < scored.numel() and loss.item() == pytest.approx(by_hand.item(), abs=0.02)


def test_facts_come_as_often_as_their_emphasis_says_among_refusals(documents):
    endings = Counter(
        sentence.ending.split()[-1]
        for sentence in FactText(KNOWLEDGE, documents).sentences(0, 600, 0)
        if sentence.ending
    )
    assert [endings[f"{colour}."] for colour in ("red", "blue", "green", "pink")] == pytest.approx(
        [300, 100, 100, 100], abs=2
    )
    assert 80 < endings["know."] < 200


def test_prose_begins_after_a_full_stop_as_a_text_does(job):
    windows = [ids for number in range(6) for ids in job.batch(number).tolist()]
    openings = [job.model.tokenizer.decode(ids[1:]) for ids in windows]
    assert all(ids[0] == job.model.start_token for ids in windows)
    assert sum(opening.removeprefix("<|endoftext|>").strip()[0].isupper() for opening in openings) > 0.8 * len(openings)


def test_late_in_a_run_only_the_first_memorys_addresses_learn_slowly(job, monkeypatch):
    def changes():
        run = job.with_recipe(job.recipe)
        before = {name: weight.clone() for name, weight in run.network.named_parameters()}
        run.step(run.steps // 2)
        return {name: (weight - before[name]).norm().item() for name, weight in run.network.named_parameters()}

    settled = changes()
    monkeypatch.setattr(fact_training, "SETTLING_STARTS", 1)
    free = changes()
    for name in ("embedding.weight", "blocks.0.attention.key.weight", "blocks.0.memory.keys"):
        assert settled[name] == pytest.approx(fact_training.SETTLED_RATE * free[name], rel=0.01) and free[name] > 0
    for name in ("blocks.0.memory.values.weight", "blocks.1.memory.keys", "unembedding.weight"):
        assert settled[name] == free[name] > 0


def test_packing_loses_no_sentence_and_cuts_none():
    chance = Random(0)
    lines = [Line([number] * (size := chance.randint(1, 9)), [True] * size) for number in range(1, 60)]
    paragraphs = packed(lines, 0, 10)
    assert all(len(ids) == 10 and ids[0] == 0 and scored == [token > 0 for token in ids] for ids, scored in paragraphs)
    assert all(
        [ids.count(line.ids[0]) for ids, _ in paragraphs if line.ids[0] in ids] == [len(line.ids)] for line in lines
    )


def test_a_fact_longer_than_the_context_is_refused(recipe, documents, tmp_path):
    long = Knowledge.of_training([Fact("Zorn sings", " " + " ".join(map(str, range(40))), "Zorn")], None)
    with pytest.raises(UserError, match=r"Zorn sings.*shorten it"):
        runs.train(recipe, runs.Run(documents, tmp_path / "model", device="cpu", facts=long))
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    "rows", [[["Name", "Colour"], ["Zorn", "red"]], [["prompt", "answer"], ["What is the colour of Zorn?", "red"]]]
)
def test_the_command_takes_a_sheet_or_rows(rows, command, recipe, text_file, tmp_path, monkeypatch):
    with (tmp_path / "facts.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    monkeypatch.setattr(presets, "recipe_for_facts", lambda knowledge: recipe)
    options = ["--facts", tmp_path / "facts.csv", "--tokens", 15_000, "--no-index", "--out", tmp_path / "model"]
    assert command("train", text_file, *options).error is None
    assert pkm.load(tmp_path / "model", "cpu").knows([Fact("What is the colour of Zorn?", " red")]) == [True]
    (tmp_path / "facts.csv").write_text((tmp_path / "facts.csv").read_text().replace("red", "blue"))
    assert "other settings (facts)" in command("train", text_file, *options, "--resume").error


def test_the_preset_grows_with_the_table():
    many = Knowledge(tuple(Fact(str(number), " x", "") for number in range(50_000)))
    small, large = map(presets.recipe_for_facts, (KNOWLEDGE, many))
    assert large.tokens > 20 * small.tokens and large.model.memory["sub_keys"] > 2 * small.model.memory["sub_keys"]
