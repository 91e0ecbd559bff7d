"""The notebook views, in a real JupyterLab that is too slow for anywidget."""

import nbformat
import pytest

from pkm_explore.attention.lookup import lookup_pairs

MARKUP = "<b>$x_1$</b> *a*"
# anywidget gives a widget two seconds to start. Here they are over at once, as on a busy machine.
OUT_OF_TIME = """() => {
    const timeout = AbortSignal.timeout.bind(AbortSignal);
    window.timedOut = 0;
    const over = { addEventListener: (_, giveUp) => giveUp(++window.timedOut) };
    AbortSignal.timeout = (wait) => (wait === 2000 ? over : timeout(wait));
}"""


@pytest.fixture(scope="module")
def notebook(jupyter_lab, tmp_path_factory):
    """A page on which JupyterLab has run the cells below."""
    cells = [
        "from pkm_explore.views.lean import lean_view\nlean_view()",
        "from pkm_explore.views.retrieval import RetrievalView, lookup_view\nlookup_view()",
        f"""import torch
from pkm_explore.attention import Retrieval
from pkm_explore.attention.long_text import SourceText
text, first = {MARKUP!r}, torch.zeros(1, 1, 1, 1, dtype=torch.long)
source = SourceText(text, torch.zeros(1), [(0, len(text))], range(1))
RetrievalView(lambda k: Retrieval(text, [text], first, first + 1.0, source), k=1, window=8, start=text)""",
        "import pkm_explore as pkm\n"
        "widget = pkm.explore(pkm.load('tiny', 'cpu'), text + ' costs $5 in the United States')\nwidget",
    ]
    folder = tmp_path_factory.mktemp("views")
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    cells = [nbformat.v4.new_code_cell(cell) for cell in cells]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=metadata), folder / "views.ipynb")
    with jupyter_lab(folder) as lab:
        lab.page.evaluate("void jupyterapp.commands.execute('docmanager:open', {path: 'views.ipynb'})")
        lab.wait_for("views.ipynb")
        lab.page.evaluate(OUT_OF_TIME)
        lab.page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
        lab.page.locator(".pkm .strip").wait_for()
        assert lab.page.evaluate("timedOut") >= 3
        yield lab.page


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

    kernel = "jupyterapp.shell.currentWidget.sessionContext.session.kernel"
    notebook.evaluate(f"void {kernel}.requestExecute({{code: 'widget.slot, widget.token = None, 0'}})")
    expect(view.locator(".token.chosen")).to_have_attribute("data-position", "0")
    view.locator(".token").nth(len(trace.tokens) - 2).click()  # the one that the page itself chose last
    expect(view.locator(".slot > b").first).to_have_text(str(trace.strongest(-2)[0][0]))


def test_a_viewer_without_widgets_sees_the_line_that_the_first_token_came_from():
    from pkm_explore.views.retrieval import lookup_view

    pairs = lookup_pairs(40, seed=1)
    still = lookup_view(40)._repr_mimebundle_()[0]["text/html"]
    assert f"{list(pairs.values())[-1]}</b>" in still.split("<tr>")[2]
