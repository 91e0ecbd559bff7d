"""The two notebook views: their data, then both of them in a real JupyterLab."""

import os
import re
import secrets
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pkm_explore.attention import Retrieval, Unlimiformer
from pkm_explore.attention.lookup import lookup_pairs
from pkm_explore.attention.windows import Tokens, tokenize
from pkm_explore.errors import UserError
from pkm_explore.views.lean import lean_picture, lean_view
from pkm_explore.views.retrieval import retrieval_view
from pkm_explore.views.retrieval_passages import passages, retrieved_shares

TEXT = (
    "Zoë's 🍕 costs $5.\r\n東京 is <b>far</b> away, a good deal further than the ferry goes on most days of the week."
)
MARKUP = "<b>$x_1$</b> *a*"


def test_shares_are_means_over_the_chosen_layers_and_heads(byte_tokenizer):
    positions = torch.tensor([[[[1, 2], [2, 3]], [[1, 4], [4, 2]]]])
    shares = torch.tensor([[[[0.5, 0.25], [0.75, 0.125]], [[0.5, 0.5], [0.25, 0.25]]]])
    retrieval = Retrieval("a", ["a"], positions, shares, tokenize(byte_tokenizer, "abcd"))
    assert retrieved_shares(retrieval, 0) == {1: 0.25, 2: 0.3125, 3: 0.03125, 4: 0.1875}
    assert retrieved_shares(retrieval, 0, layer=0) == {1: 0.25, 2: 0.5, 3: 0.0625}
    assert retrieved_shares(retrieval, 0, head=1) == {2: 0.5, 3: 0.0625, 4: 0.125}
    assert retrieved_shares(retrieval, 0, layer=1, head=0) == {1: 0.5, 4: 0.5}


@given(st.dictionaries(st.integers(0, len(f"Why? {TEXT}".encode()) + 1), st.floats(0.001, 1), min_size=1))
def test_passages_quote_the_text_and_count_each_share_once(byte_tokenizer, shares):
    found = passages(tokenize(byte_tokenizer, TEXT, "Why?"), shares)
    assert sum(passage.share for passage in found) == pytest.approx(sum(shares.values()))
    assert [passage.share for passage in found] == sorted((passage.share for passage in found), reverse=True)
    for passage in found:
        if not passage.role.endswith("marker"):
            assert "".join(piece.text for piece in passage.pieces) in (
                "Why?" if passage.role == "question" else f" {TEXT}"
            )
            assert sum(piece.share or 0 for piece in passage.pieces) == pytest.approx(passage.share)


def test_a_passage_tells_where_it_was_cut_from_its_line(byte_tokenizer):
    source = tokenize(byte_tokenizer, "x" * 40 + "\nshort")
    found = passages(source, {1: 0.5, 40: 0.3, 44: 0.1})
    assert [passage.cut for passage in found] == [(False, True), (True, False), (False, False)]


def test_a_passage_keeps_an_accent_that_the_offsets_leave_out():
    (passage,) = passages(Tokens("cafe\u0301", torch.zeros(1), [(0, 4)], range(1)), {0: 1.0})
    assert passage.pieces == [("cafe\u0301", 1.0)]


def test_the_retrieval_view_follows_its_controls(make_model, byte_tokenizer):
    reader, options = Unlimiformer(make_model("bart"), byte_tokenizer), {"min_new_tokens": 4, "max_new_tokens": 4}
    view = retrieval_view(reader, TEXT, **options)
    view.k, view.token, view.layer, view.head = 2, 3, 1, 2
    expected = reader.trace(TEXT, k=2, **options)
    assert view.shown["tokens"] == expected.tokens
    assert view.shown["mass"] == pytest.approx(expected.mass[3, 1, 2].item())
    view.k = 999
    assert (view.shown["read"], view.shown["mass"]) == (len(TEXT.encode()) + 2, pytest.approx(1, abs=1e-4))
    with pytest.raises(UserError, match="no layer 2: choose from 0 to 1"):
        view.layer = 2


def test_the_lean_picture_draws_each_kinds_matrices():
    rows = re.findall(r"<tr>.*?</tr>", lean_picture(dim=64, heads=2, length=16))[1:]
    assert [re.findall(r'aria-label="(.*?)"', row) for row in rows] == [
        ["full", "full", "full", "full"],
        ["full", "full", "identity", "full"],
        ["full", "identity", "identity", "full"],
        ["full", "identity", "identity", "full", "full"],
        ["2 blocks", "2 blocks", "2 blocks", "full"],
    ]
    assert f"{2 * (64**2 + 64) + 16**2 + 16:,}" in rows[3]


def test_the_lean_view_explains_heads_that_do_not_divide_the_width():
    sliders, picture = lean_view(dim=96, heads=3).children
    sliders.children[0].value = 128
    assert "multiple of the number of heads" in picture.value


@pytest.fixture(scope="module")
def notebook(browser, tmp_path_factory):
    """A page on which JupyterLab has run the cells below."""
    pytest.importorskip("jupyterlab")
    import nbformat

    cells = [
        "from pkm_explore.views.lean import lean_view\nlean_view()",
        "from pkm_explore.views.retrieval import RetrievalView, lookup_view\nlookup_view()",
        f"""import torch
from pkm_explore.attention import Retrieval
from pkm_explore.attention.windows import Tokens
text, first = {MARKUP!r}, torch.zeros(1, 1, 1, 1, dtype=torch.long)
source = Tokens(text, torch.zeros(1), [(0, len(text))], range(1))
RetrievalView(lambda k: Retrieval(text, [text], first, first + 1.0, source), k=1, window=8, start=text)""",
    ]
    folder = tmp_path_factory.mktemp("jupyter")
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    cells = [nbformat.v4.new_code_cell(cell) for cell in cells]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=metadata), folder / "views.ipynb")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, token = free.getsockname()[1], secrets.token_hex()
    private = {name: str(folder / name) for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR")}
    server = subprocess.Popen(
        [
            *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}"),
            *("--ServerApp.port_retries=0", "--expose-app-in-browser", "--LabApp.extension_manager=readonly"),
            "--LabApp.news_url=None",
            "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        ],
        cwd=folder,
        env=os.environ | private | {"JUPYTER_TOKEN": token, "PYTHONPATH": str(Path(__file__).parents[2])},
    )
    page = browser.new_page(viewport={"width": 1280, "height": 2400})
    page.set_default_timeout(120_000)
    try:
        while not any((folder / "JUPYTER_DATA_DIR").glob("runtime/jpserver-*.json")):
            assert server.poll() is None, "JupyterLab did not start"
            time.sleep(0.1)
        page.goto(f"http://127.0.0.1:{port}/lab/tree/views.ipynb?token={token}")
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
        page.locator(".pkm-retrieval").nth(1).wait_for()
        yield page
    finally:
        page.close()
        server.terminate()
        server.wait()


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    return expect


@pytest.mark.browser
def test_a_click_shows_the_line_that_a_token_came_from_and_k_moves(notebook, expect):
    view, pairs = notebook.locator(".pkm-retrieval").first, lookup_pairs(seed=1)
    chain = [list(pairs)[-1]]
    for _ in range(6):
        chain.append(pairs[chain[-1]])
    expect(view.get_by_role("button")).to_have_text(chain[1:])
    view.get_by_role("button").nth(2).click()
    expect(view.locator(".words").first).to_have_text(f"{chain[2]} → {chain[3]}")
    expect(view.locator("mark")).to_have_count(4)
    view.get_by_role("slider").press("Home")
    expect(view.locator(".summary")).to_contain_text("read 1 of 2,400 tokens")
    expect(view.locator("mark")).to_have_text([chain[3]])


@pytest.mark.browser
def test_markup_in_a_document_stays_text(notebook, expect):
    view = notebook.locator(".pkm-retrieval").nth(1)
    expect(view.get_by_role("button")).to_have_text(MARKUP)
    expect(view.locator("mark")).to_have_text(MARKUP)
    expect(view.locator(".output")).to_contain_text(f"“{MARKUP}”")


@pytest.mark.browser
def test_the_width_slider_moves_the_point_where_super_stops_being_cheaper(notebook, expect):
    expect(notebook.locator(".pkm-lean p b")).to_have_text(["length 182", "length 256"])
    notebook.locator(".noUi-handle").first.press("ArrowRight")
    expect(notebook.locator(".pkm-lean p b")).to_have_text(["length 272", "length 384"])
