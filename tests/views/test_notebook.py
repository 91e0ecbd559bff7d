"""The notebook views, in a real JupyterLab."""

import os
import secrets
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from pkm_explore.attention.lookup import lookup_pairs

MARKUP = "<b>$x_1$</b> *a*"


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
        "import pkm_explore as pkm\npkm.explore(pkm.load('tiny', 'cpu'), text + ' costs $5 in the United States')",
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
        page.locator(".pkm .strip").wait_for()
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


@pytest.mark.browser
def test_explore_follows_clicks_and_keys(notebook, expect, tiny):
    view, text = notebook.locator(".pkm"), MARKUP + " costs $5 in the United States"
    trace = tiny.trace(text)
    expect(view.locator(".strip")).to_have_text(text)
    view.locator(".token").last.click()
    expect(view.locator(".slot > b").first).to_have_text(str(trace.strongest(-1)[0][0]))
    notebook.keyboard.press("ArrowLeft")
    expect(view.locator(".slot > b").first).to_have_text(str(trace.strongest(-2)[0][0]))
    view.locator(".slot").first.click()
    expect(view.locator(".preview mark").first).to_have_text("United")
