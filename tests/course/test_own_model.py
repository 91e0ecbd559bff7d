from dataclasses import replace

import pytest

from pkm_explore.analysis.slot_index import slot_map
from pkm_explore.course import own_model
from pkm_explore.errors import UserError
from pkm_explore.training.pretraining import Pretraining

LESSON = own_model.PRESETS["lesson"]
BRIEF = replace(
    LESSON,
    model=replace(LESSON.model, vocabulary=300, width=16, memory={"sub_keys": 6, "heads": 1, "k": 2, "key_dim": 4}),
    tokens=512,
    batch=2,
)


@pytest.fixture
def text(documents, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my animals.txt").write_text("\n".join(documents), encoding="utf-8")
    return own_model.read("my animals.txt")


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_the_default_text_is_long_and_repeats_no_paragraph():
    text = own_model.read(None)
    paragraphs = (text.documents[0] + text.held_out).splitlines()
    assert len(text.documents[0]) > 150_000
    assert len(set(paragraphs)) == len(paragraphs)
    assert text.passage in text.held_out


def test_the_end_is_held_out_and_nothing_is_lost(text, documents):
    assert "".join(text.documents) + text.held_out == "\n".join(documents)
    assert len(text.held_out) == len("\n".join(documents)) // 20


def test_a_changed_text_or_recipe_leaves_the_earlier_model_alone(text):
    first = own_model.train(text, BRIEF).folder
    before = contents(first)
    edited = text._replace(documents=[text.documents[0].replace("fox", "elk")])
    others = [own_model.train(edited, BRIEF).folder, own_model.train(text, replace(BRIEF, seed=1)).folder]
    assert len({first, *others}) == 3
    assert own_model.train(text, BRIEF).folder == first
    assert contents(first) == before


def test_a_learners_earlier_models_are_found_under_the_names_that_they_have():
    text = own_model.Text("t", "t", ["a"], "b")
    names = [
        own_model.folder_for(text, own_model.PRESETS[preset]).name for preset in ("lesson", "quick", "tiny", "gpu")
    ]
    assert names == ["t-32cb6ebb", "t-66e76844", "t-2524d7b8", "t-2472bbf9"]


def test_a_stopped_run_goes_on_from_its_checkpoint(text, monkeypatch):
    taken, step = [], Pretraining.step

    def stopping_once(job, number):
        taken.append(number)
        if taken == [0, 1, 2]:
            raise KeyboardInterrupt
        return step(job, number)

    monkeypatch.setattr("pkm_explore.models.output_folder.CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr("pkm_explore.models.output_folder.WORK_PER_SAVE", -1)
    monkeypatch.setattr(Pretraining, "step", stopping_once)
    with pytest.raises(UserError, match="Run this cell again"):
        own_model.train(text, BRIEF)
    own_model.train(text, BRIEF)
    assert taken == [0, 1, 2, 2, 3]


def test_bad_choices_get_one_line(text, tmp_path):
    (tmp_path / "note.txt").write_text("Too short.")
    for attempt, message in [
        (lambda: own_model.read("absent.txt"), "no such file"),
        (lambda: own_model.read("note.txt"), "it has 10 characters"),
        (lambda: own_model.preset("huge", "cpu"), "choose from lesson, quick"),
        (lambda: own_model.preset("gpu", "cpu"), 'DEVICE = "cuda"'),
        (lambda: own_model.train(text, BRIEF, "abacus"), "cannot be used"),
    ]:
        with pytest.raises(UserError, match=message) as caught:
            attempt()
        assert caught.value._render_traceback_() == [str(caught.value)]
    assert not own_model.MODELS.exists()


def test_the_column_of_a_table_can_be_named_and_the_error_says_where(text, documents, tmp_path):
    (tmp_path / "posts.csv").write_text(
        "\n".join(["title,body", *(f"a,{document}" for document in documents)]), "utf-8"
    )
    with pytest.raises(UserError, match="use FIELD") as caught:
        own_model.read("posts.csv")
    assert "--" not in str(caught.value)
    assert own_model.read("posts.csv", "body").documents[0] == documents[0]


@pytest.mark.slow
def test_the_button_indexes_and_serves_only_when_pressed(text, monkeypatch):
    served = []
    monkeypatch.setattr(slot_map, "_umap", lambda directions: directions[:, :2])  # UMAP takes long to compile
    monkeypatch.setattr(own_model, "serve", lambda model, **options: served.append((model, options)) or "address")
    button, status = own_model.app_button(own_model.train(text, BRIEF), text).children
    assert not served
    button.click()
    button.click()  # neither a double click nor the cell run again may serve the model twice
    own_model.app_button(own_model.train(text, BRIEF), text).children[0].click()
    ((model, options),) = served
    assert options == {"browser": False, "wait": False}
    assert model.slots().index.source == "my animals.txt"
    assert 'href="address"' in status.value
    assert own_model.train(text, BRIEF).indexes
