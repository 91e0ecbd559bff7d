"""Finding a graft's base model: in a folder that may move or change, or on a hub that may refuse."""

import shutil
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants

import pkm_explore as pkm
from pkm_explore.cli.serving import relink
from pkm_explore.errors import UserError
from pkm_explore.models import base_places
from pkm_explore.models.pretrained import Base
from pkm_explore.training.presets import GRAFT_PRESETS
from pkm_explore.training.runs import Run, graft

TEXT, COMMIT = "The owl eats mice.", "a" * 40
BASE = Path(__file__).parent / "format-1" / "base"


def zero_some_bytes(file):
    file.write_bytes(file.read_bytes()[:-64] + bytes(64))


@pytest.fixture
def grafted(base_records, documents, tmp_path):
    base = shutil.copytree(BASE, tmp_path / "private" / "base")
    memory = {"sub_keys": 8, "heads": 2, "k": 2, "key_dim": 8}
    recipe = replace(GRAFT_PRESETS["quick"], memory=memory, tokens=256, passes=1, batch_tokens=256, context=16)
    graft(str(base), 1, recipe, Run(documents, tmp_path / "graft", index=False, device="cpu"))
    base_places._known.clear()  # as in a new process
    return tmp_path / "graft", base


def test_the_folder_holds_no_path_and_still_finds_its_base_when_it_is_moved(grafted, tmp_path):
    folder, _ = grafted
    assert not any(b"private" in file.read_bytes() for file in folder.iterdir())
    loss = pkm.load(folder).loss(TEXT)
    assert pkm.load(shutil.move(folder, tmp_path / "elsewhere" / "renamed")).loss(TEXT) == loss


def test_a_base_that_has_moved_is_pointed_to_once(grafted, tmp_path):
    folder, base = grafted
    loss, moved = pkm.load(folder).loss(TEXT), base.rename(tmp_path / "moved")
    with pytest.raises(UserError, match=r"was not found.*relink"):
        pkm.load(folder)
    relink(str(folder), moved)
    base_places._known.clear()
    assert pkm.load(folder).loss(TEXT) == loss
    moved.rename(tmp_path / "base")  # beside the model and under its first name, it needs no pointing to
    assert pkm.load(folder).loss(TEXT) == loss


def test_other_weights_at_the_bases_place_are_refused(grafted):
    folder, base = grafted
    zero_some_bytes(base / "model.safetensors")
    with pytest.raises(UserError, match=r"has changed: .*model\.safetensors"):
        pkm.load(folder)
    with pytest.raises(UserError, match=r"model\.safetensors differs"):
        pkm.load(folder, base=base)


def test_a_damaged_download_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    cached = shutil.copytree(BASE, tmp_path / "models--some--base" / "snapshots" / COMMIT)
    base = Base("some/base", COMMIT).with_digests()
    zero_some_bytes(cached / "model.safetensors")
    with pytest.raises(UserError, match=r"damaged: model\.safetensors.*Delete \S*models--some--base,"):
        base.load()


@pytest.fixture
def hub_answering(tmp_path, monkeypatch):
    """`hub_answering(status)` puts a server of our own in the hub's place."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(self.server.status)
            for header in {"X-Repo-Commit": COMMIT, "ETag": '"abc"', "Content-Length": "2"}.items():
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"{}")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield lambda status: setattr(server, "status", status)
        server.shutdown()


def test_a_refusal_is_not_called_a_lost_connection(hub_answering):
    hub_answering(403)
    with pytest.raises(UserError, match="403: access is refused"):
        Base.find("some/base")


def test_an_unwritable_cache_is_not_called_a_lost_connection(hub_answering, tmp_path):
    hub_answering(200)
    (tmp_path / "cache").write_text("a file where the cache should be")
    with pytest.raises(UserError, match=r"its cache \S+ cannot be written"):
        Base.find("some/base")


def test_being_offline_is_called_so(hub_answering, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match="no connection"):
        Base.find("some/base")
