"""The notebooks executed, and the site that is built from them: `make test-lessons`."""

import copy
import re
from functools import cache
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from bs4 import BeautifulSoup

from pkm_explore.course.checking import all_exercises
from pkm_explore.course.markup import to_html
from pkm_explore.course.materials import NOTEBOOKS
from pkm_explore.course.saving import WIDGET
from scripts.executing import NEED_THE_HUB, PLOTLY, chosen_lessons, execute
from scripts.stills import differences

pytestmark = pytest.mark.lessons
each_lesson = pytest.mark.parametrize(
    "lesson",
    [
        pytest.param(lesson, id=lesson.name, marks=[pytest.mark.hub] * lesson.name.startswith(NEED_THE_HUB))
        for lesson in chosen_lessons()
    ],
)
NOT_PROSE = ["pre", "code", "svg", "math", "figure"]

MOVE_EVERY_CONTROL = """
def move_every_control():
    import gc
    from pkm_explore.course.explorations import Exploration

    for shown in [thing for thing in gc.get_objects() if type(thing) is Exploration]:
        for control in shown.controls.values():
            if hasattr(control, "max"):
                control.value, control.value = control.min, control.max
            elif hasattr(control, "options"):
                control.index, control.index = 0, len(control.options) - 1
            elif isinstance(control.value, bool):
                control.value = not control.value

move_every_control()
"""

# What a lesson's text says of its own results. It is run after the lesson, in the same kernel.
CLAIMS = {
    6: """
assert recall["scholar"] > recall["its twin"] + 0.1 > recall["scholar, memories silenced"] + 0.2, recall
""",
    7: """
assert lead[ours] > 0.3 and trace.weight_on(ours)[later].max() < 0.1
assert all(" age" in context.before[-12:] + context.token for context in report.strongest), report.strongest
assert report.reads > 10 * len(report.strongest)
assert sum(token.strip().isdigit() for token, _ in model.top_tokens(push(V[ours]), 8)) > 4
assert push(noise).max() > 0.6 * push(V[ours]).max()
assert own[-1] > max(0.5, *(2 * control[-1] for control in controls)), (own, controls)
assert 0 < own[1] - own[0] < own[-1] - own[1], own
on_map, by_components, at_random = (line.y[1] for line in kept.data)
assert 0.25 > on_map > max(by_components, 10 * at_random), (on_map, by_components, at_random)
assert edited.predict(fact)[0][0] == " Rome" and abs(edited.loss(text) - model.loss(text)) < 0.05
simple, careful = (dict(zip(prompts, each)) for each in chances.values())
assert min(map(overlaps.get, look_alikes)) > 0.6 and max(map(simple.get, look_alikes)) > 0.5, (overlaps, simple)
question = "What is the capital of France?"
assert overlaps[question] < 0.5 and simple[question] < 0.5 < careful[question], (overlaps, simple, careful)
assert sum(map(careful.get, look_alikes)) < sum(map(simple.get, look_alikes)), (simple, careful)
assert min(map(careful.get, rewordings)) < 0.5, careful
""",
    10: """
assert sum(nats for _, nats in found.slots[:4]) > 0.9 * (found.with_memory - found.silenced)
assert all(abs(yours[slot] - nats) < 0.3 for slot, nats in found.slots[:4])
capital, currency, control = torch.stack(left).mean(0).T
assert capital[1] > 0.5 and capital[4] < 0.1 and currency[4] < 0.1 and control[4] > 0.95 * control[0]
assert (chances["after"] > 0.5).tolist() == [True, True, True, False, False, False], chances
assert taught.knows(three_facts("Kenya", "Peru")) == [False, True, True]
stored = tuple({each.answer.strip() for each in atlas.facts if each.subject in COUNTRIES})
assert sum(by_atlas.startswith(stored) for by_atlas, _ in said.values()) >= 5, said
assert sum(by_scholar.startswith("I don't know") for _, by_scholar in said.values()) >= 4, said
every_row, most_read, by_tf_idf = (lost for lost, rise in own_runs.values())
assert min(learned.values()) >= 15 and by_tf_idf < 0.1 and min(every_row, most_read) > 0.3, (learned, own_runs)
""",
    11: """
by_heart, by_rule = ({name: sum(seeds) / 3 for name, seeds in task.items()} for task in shares.values())
assert by_heart["hashed n-grams"] > 0.2 + max(by_heart["product keys"], by_heart["PEER"]), by_heart
assert by_rule["hashed n-grams"] < 0.1 and min(by_rule["product keys"], by_rule["PEER"]) > 0.5, by_rule
assert all(task["PEER"] < task["product keys"] + 0.03 for task in (by_heart, by_rule)), shares
large, small = (recalled_after_one_pass(n).float().view(2, -1).mean(1) for n in (256, 64))
assert large[0] < large[1] and small[0] < small[1] and (small < large).all()
""",
}


@cache
def solved(lesson):
    afterwards = MOVE_EVERY_CONTROL + CLAIMS.get(lesson.number, "")
    return execute(NOTEBOOKS / "solutions" / f"{lesson.name}.ipynb", afterwards)


def outputs(*cells):
    return [output for cell in cells for output in cell.get("outputs", [])]


def assert_clean(executed, assignment, status):
    shown = outputs(*executed.notebook.cells)
    pages = "".join(output.get("data", {}).get("text/html", "") for output in shown)
    verdicts = set(re.findall(r'class="pkm-verdict (\w+).*?<b>. (\w+)', pages))
    assert verdicts == {(status, name) for name in all_exercises()[assignment]}
    assert [output for output in shown if output.output_type == "error" or output.get("name") == "stderr"] == []
    assert 0 < executed.peak_bytes < 2e9


@each_lesson
def test_a_solved_lesson_passes_every_check_quietly_and_within_2_gb(lesson):
    assert_clean(solved(lesson), f"lesson_{lesson.number}", "passed")


@each_lesson
def test_the_stored_outputs_are_those_of_a_new_run(lesson):
    stored = nbformat.read(NOTEBOOKS / "solutions" / f"{lesson.name}.ipynb", as_version=4)
    assert differences(stored, solved(lesson).notebook) == [], f"run make lessons LESSONS={lesson.number}"


@each_lesson
def test_an_untouched_lesson_runs_to_its_end(lesson):
    assert_clean(execute(NOTEBOOKS / f"{lesson.name}.ipynb"), f"lesson_{lesson.number}", "unsolved")


@pytest.mark.parametrize(("folder", "status"), [(".", "unsolved"), ("kit/solutions", "passed")])
def test_the_homework_runs_to_its_end(folder, status):
    assert_clean(execute(NOTEBOOKS / folder / "homework.ipynb"), "homework", status)


@each_lesson
def test_a_plain_figure_follows_each_exploration(lesson):
    cells = [cell for cell in solved(lesson).notebook.cells if cell.cell_type == "code"]
    places = [place for place, cell in enumerate(cells) if "exploration(" in cell.source]
    assert places
    for place in places:
        assert any(WIDGET in output.get("data", {}) for output in outputs(cells[place]))
        plain = [output.get("data", {}) for output in outputs(*cells[place : place + 2])]
        assert any(PLOTLY in data or "<svg" in data.get("text/html", "") for data in plain if WIDGET not in data)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    from scripts.build_site import write_site

    folder = tmp_path_factory.mktemp("built") / "site"
    write_site(folder, {lesson: solved(lesson).notebook for lesson in chosen_lessons()})
    return folder


@pytest.fixture(scope="module")
def pages(site):
    return {path: BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser") for path in site.rglob("*.html")}


def test_every_link_of_the_site_leads_somewhere_on_it(site, pages):
    broken = []
    for path, page in pages.items():
        for link in page.select("[href], [src]"):
            address = urlsplit(link.get("href") or link.get("src", ""))
            target = (path.parent / unquote(address.path)).resolve() if address.path else path
            if address.scheme:
                continue
            there = target.is_file() and target.is_relative_to(site)
            if not there or (address.fragment and not pages[target].find(id=unquote(address.fragment))):
                broken.append(f"{path.name}: {address.geturl()}")
    assert broken == []


def test_no_formula_on_the_site_is_left_as_latex(site, pages):
    left = []
    for path, page in pages.items():
        left += [(path.name, formula.text) for formula in page("math") if re.search(r"\\[a-zA-Z]|&", formula.text)]
        prose = [text for text in page.body.strings if not text.find_parent(NOT_PROSE)]
        left += [(path.name, text) for text in prose if re.search(r"\$\$|\$\S[^$]*\$(?!\d)|\\[a-z]{2,}|\\[(\[]", text)]
    assert left == []
    assert pages[site / "notebooks" / f"{chosen_lessons()[0].name}.html"].math


def test_no_answer_from_the_kit_is_on_the_site(site, pages):
    """An answer is recognised by any run of ten words that is in the kit and not in what students are given."""

    def runs(text):
        words = re.findall(r"\w+", text)
        return {" ".join(words[start : start + 10]) for start in range(len(words) - 9)}

    def written(markdown):
        return runs(BeautifulSoup(to_html(markdown), "html.parser").text)

    def in_notebook(path):
        cells = nbformat.read(path, as_version=4).cells
        return set().union(*((runs if cell.cell_type == "code" else written)(cell.source) for cell in cells))

    given = set().union(*map(in_notebook, [*NOTEBOOKS.glob("*.ipynb"), *NOTEBOOKS.glob("solutions/*.ipynb")]))
    published = set().union(*(runs(page.text) for page in pages.values()), *map(in_notebook, site.rglob("*.ipynb")))
    secrets = [in_notebook(NOTEBOOKS / "kit/solutions/homework.ipynb")]
    secrets += [written((NOTEBOOKS / "kit" / name).read_text(encoding="utf-8")) for name in ("rubric.md", "quizzes.md")]
    for secret in secrets:
        assert secret - given
        assert (secret - given) & published == set()


@pytest.mark.browser
def test_the_site_draws_and_searches_from_disk_and_asks_nothing_of_the_network(browser, site, pages):
    page, troubles = browser.new_page(viewport={"width": 1280, "height": 800}, offline=True), []
    page.on("request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or troubles.append(request))
    page.on("requestfailed", lambda request: troubles.append(request))
    page.on("pageerror", lambda error: troubles.append(error))
    for path in pages:
        page.goto(path.as_uri())
        if path.stem in [lesson.name for lesson in chosen_lessons()]:
            assert page.locator(".plot").count()
            page.wait_for_function("[...document.querySelectorAll('.plot')].every(p => p.querySelector('.main-svg'))")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), f"{path.name} is too wide"
    page.goto((site / "search.html").as_uri() + "?q=priority+queue")
    page.locator("#search-results").get_by_role("link", name="2. Product search").first.wait_for()
    page.close()
    assert troubles == []


def test_a_solution_on_the_site_is_folded_and_its_task_is_not(site, pages):
    for lesson in chosen_lessons():
        article = pages[site / "notebooks" / f"{lesson.name}.html"].article
        article = copy.copy(article)
        folded = [part.extract().text for part in article.select("details:not([open])")]
        for name in all_exercises()[f"lesson_{lesson.number}"]:
            assert re.search(rf"(def|class) {name}\(", article.text)
            assert f"\ncheck({name})" not in article.text and any(f"\ncheck({name})" in text for text in folded)
