"""A learner's own language model: its text, a folder for each run, and a way into the app."""

import hashlib
import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

import ipywidgets as widgets
from IPython.display import clear_output

from pkm_explore.analysis.slot_index.index import INDEX
from pkm_explore.api import Model, load
from pkm_explore.errors import UserError
from pkm_explore.launch import serve
from pkm_explore.models.folder import load_model
from pkm_explore.models.manifest import CONFIG
from pkm_explore.text.reading import read_documents
from pkm_explore.training import runs
from pkm_explore.training.corpus import CHARACTERS_PER_TOKEN, FEWEST_CHARACTERS, first_characters
from pkm_explore.training.presets import TRAIN_PRESETS, TrainRecipe
from pkm_explore.views.picture import escape

MODELS = Path("my-models")
MOST_READ = TRAIN_PRESETS["gpu"].tokens * CHARACTERS_PER_TOKEN
SHORTEST, MOST_HELD_OUT, MOST_INDEXED = FEWEST_CHARACTERS + 2_000, 20_000, 1_000_000  # characters
SETTINGS = {"field": "FIELD", "device": "DEVICE"}  # as lesson 6 names them
MANUAL_CREDIT = "Python's reference manual (© Python Software Foundation, PSF licence)"

_ADDRESSES: dict[Path, str] = {}  # of the models in the app, which would list one twice if it were served again
_QUICK = TRAIN_PRESETS["quick"]
_SMALL = replace(_QUICK.model, vocabulary=1024, context=64, layers=2, memory_layers=(1,))
PRESETS = {
    "lesson": replace(
        _QUICK,
        model=replace(_SMALL, memory={"sub_keys": 32, "heads": 2, "k": 8, "key_dim": 32, "query_norm": "batch"}),
        tokens=250_000,
    ),
    **TRAIN_PRESETS,
}


class Stop(UserError):
    """Stops a notebook with one line in place of a traceback."""

    def _render_traceback_(self) -> list[str]:
        return [str(self)]


class Text(NamedTuple):
    name: str
    credit: str
    documents: list[str]
    """To train on."""
    held_out: str
    """The end of the text, which is not among `documents`."""

    @property
    def passage(self) -> str:
        """A few held-out lines, without broken words at their ends."""
        start = self.held_out.find("\n", 0, 300) + 1 or self.held_out.find(" ", 0, 300) + 1
        passage = self.held_out[start:].lstrip()[:400]
        return passage.rpartition(" ")[0] or passage

    def __repr__(self) -> str:
        return f"{self.credit}: {sum(map(len, self.documents)):,} characters, and {len(self.held_out):,} held out"


def python_manual() -> str:
    """The prose that Python's `help` prints. Many of its paragraphs appear under several topics; here each is once."""
    from pydoc_data.topics import topics

    paragraphs = (" ".join(lines.split()) for topic in topics.values() for lines in topic.split("\n\n"))
    prose = (text for text in paragraphs if len(text) > 60 and text[-1] in ".:" and not re.search(">>>|::=", text))
    return "\n".join(dict.fromkeys(prose))


def read(path: str | Path | None, field: str | None = None) -> Text:
    """A file or a folder, or without one Python's manual. The last twentieth is held out."""
    with _in_one_line():
        if not path:
            name, credit, documents = "python-manual", MANUAL_CREDIT, [python_manual()]
        else:
            credit = Path(path).expanduser().resolve().name
            name = re.sub(r"\W+", "-", credit.partition(".")[0])[:40].strip("-") or "text"
            documents = list(first_characters(read_documents([path], field), MOST_READ))
        length = sum(map(len, documents))
        if length < SHORTEST:
            raise UserError(f"{credit} is too short: it has {length:,} characters, and {SHORTEST:,} are needed")
    kept = list(first_characters(documents, length - min(length // 20, MOST_HELD_OUT)))
    rest = [documents[len(kept) - 1][len(kept[-1]) :], *documents[len(kept) :]]
    return Text(name, credit, kept, "\n\n".join(filter(None, rest)))


def preset(name: str, device: str) -> TrainRecipe:
    if name not in PRESETS:
        raise Stop(f"There is no preset {name!r}: choose from {', '.join(PRESETS)}")
    if name == "gpu" and device == "cpu":
        raise Stop('The "gpu" preset takes over a minute a step on a CPU: set DEVICE = "cuda", or choose another')
    return PRESETS[name]


def folder_for(text: Text, recipe: TrainRecipe) -> Path:
    """Named after all that goes into the run, so that a changed run can never land on an earlier model."""
    settings = asdict(recipe)
    if settings["model"]["memory"].get("query_norm") == "batch":  # what learners' folders were named without
        del settings["model"]["memory"]["query_norm"]
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for document in (*text.documents, text.held_out):
        digest.update(hashlib.sha256(document.encode()).digest())
    return MODELS / f"{text.name}-{digest.hexdigest()[:8]}"


def train(text: Text, recipe: TrainRecipe, device: str = "cpu") -> Model:
    """Start this run, go on with it if it was stopped, or just load its model if it has finished."""
    folder = folder_for(text, recipe)
    command = f"(trained in lesson 6, on {text.credit})"
    run = runs.Run(text.documents, folder, [text.held_out], resume=True, device=device, index=False, command=command)
    with _in_one_line(), _progress_cleared():
        if not (folder / CONFIG).exists():  # the folder's name shows that a finished model is this run's
            runs.train(recipe, run)
        return load(folder, device)


def index(model: Model, text: Text) -> Model:
    """The model with a slot index, which is built once and kept in its folder."""
    assert model.folder is not None
    if not (model.folder / INDEX).exists():
        with redirect_stderr(io.StringIO()):
            documents = first_characters(text.documents, MOST_INDEXED)
            runs.index_into(model.folder, load_model(model.folder, model.device), documents, text.credit)
    return load(model.folder, str(model.device))


def app_button(model: Model, text: Text) -> widgets.HBox:
    """Nothing is indexed or served until it is pressed."""
    button = widgets.Button(description="Index it and start the app", button_style="primary", layout={"width": "auto"})
    assert model.folder is not None
    status, folder = widgets.HTML(), model.folder.resolve()

    def start(_: widgets.Button) -> None:
        button.disabled, status.value = True, "Building the slot index and its map. This can take a minute or two…"
        try:
            if folder not in _ADDRESSES:
                indexed = index(model, text)
                status.value = "Starting the app…"
                with redirect_stderr(io.StringIO()):
                    _ADDRESSES[folder] = serve(indexed, browser=False, wait=False)
            address = escape(_ADDRESSES[folder])
        except (UserError, OSError, KeyboardInterrupt) as error:
            button.disabled, status.value = False, escape(str(error) or "Stopped.")
        else:
            status.value = f'It is ready: <a href="{address}" target="_blank"><u>{address}</u></a>'

    button.on_click(start)
    return widgets.HBox([button, status])


@contextmanager
def _progress_cleared() -> Iterator[None]:
    try:
        yield
    finally:
        clear_output()


@contextmanager
def _in_one_line() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise Stop(error.pointing_to(SETTINGS)) from None
    except OSError as error:
        raise Stop(str(error)) from None
    except KeyboardInterrupt:
        raise Stop("Stopped. Run this cell again to go on.") from None
