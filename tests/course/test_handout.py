"""`pkm-explore course`."""

import re
import socket
import subprocess
import sys

import nbformat
import pytest

from pkm_explore.course.handout import START
from pkm_explore.course.materials import NOTEBOOKS, lessons
from pkm_explore.course.saving import RUN_AGAIN

# anywidget gives a widget two seconds to set itself up. Here they have always passed, as on a machine under heavy load.
TOO_BUSY_FOR_ANYWIDGET = """() => {
    const timeout = AbortSignal.timeout.bind(AbortSignal);
    AbortSignal.timeout = (time) => timeout(time === 2000 ? 0 : time);
}"""


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def test_a_student_gets_the_lessons_their_solutions_and_nothing_of_the_kit(command, tmp_path):
    folder = tmp_path / "new" / "my café"
    assert not command("course", folder, "--no-launch").error
    names = [f"{lesson.name}.ipynb" for lesson in lessons()]
    assert files_in(folder) == {START, "homework.ipynb", *names, *(f"solutions/{name}" for name in names)}
    start = nbformat.read(folder / START, as_version=4)
    nbformat.validate(start)
    main, appendix = (re.findall(r"\]\((.*?)\)", part) for part in start.cells[0].source.split("**Appendix.**"))
    assert (main, appendix) == (names[:7] + names[9:], [*names[7:9], "homework.ipynb"])


def test_nothing_is_overwritten_and_what_is_missing_comes_back(command, tmp_path):
    first, second, third = (tmp_path / f"{lesson.name}.ipynb" for lesson in lessons()[:3])
    command("course", tmp_path, "--no-launch")
    first.write_text("my work")
    second.unlink()
    third.unlink()
    third.symlink_to(tmp_path / "elsewhere")
    said = command("course", tmp_path, "--no-launch").err
    assert first.read_text() == "my work" and not (tmp_path / "elsewhere").exists()
    assert second.read_bytes() == (NOTEBOOKS / second.name).read_bytes()
    assert "Copied 1 file " in said and f"Kept your own {first.name}, {third.name}." in said


@pytest.mark.slow
def test_a_teacher_gets_the_kit_too(command, tmp_path):
    assert "keep it from your students" in command("course", tmp_path, "--no-launch", "--kit").err
    pages = {path.name for path in NOTEBOOKS.glob("kit/*.md")}
    assert files_in(tmp_path / "kit") == {
        *pages,
        "slides.html",
        "worksheet.html",
        "worksheet.pdf",
        "solutions/homework.ipynb",
    }
    assert "<svg" in (tmp_path / "kit" / "slides.html").read_text(encoding="utf-8")


def test_a_mistake_gets_one_line(command, tmp_path):
    (tmp_path / "file").write_text("mine")
    assert "is a file" in command("course", tmp_path / "file").error
    assert "originals" in command("course", NOTEBOOKS, "--no-launch").error
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert "choose another" in command("course", tmp_path / "copy", "--port", busy.getsockname()[1]).error


def test_it_does_not_wait_for_torch(tmp_path):
    report = "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules))"
    code = f"{report}; from pkm_explore.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "course", tmp_path, "--no-launch"], capture_output=True)
    assert (done.returncode, done.stdout.strip()) == (0, b"False")


@pytest.mark.browser
def test_in_jupyterlab_a_slider_changes_its_figure_which_is_saved_as_advice(jupyter_lab, tmp_path):
    from playwright.sync_api import expect

    (lesson,) = (lesson for lesson in lessons() if lesson.number == 2)
    cells = nbformat.read(NOTEBOOKS / f"{lesson.name}.ipynb", as_version=4).cells
    place = next(place for place, cell in enumerate(cells) if re.search(r"exploration\(.*Slider", cell.source, re.S))
    with jupyter_lab(tmp_path) as lab:
        page = lab.page
        assert page.context.browser.new_context().request.get(f"{lab.root}api/contents").status == 403
        page.get_by_role("link", name=lesson.title).click()
        lab.wait_for(f"{lesson.name}.ipynb")
        page.evaluate(TOO_BUSY_FOR_ANYWIDGET)
        page.evaluate(
            """async place => {
                const notebook = jupyterapp.shell.currentWidget.content;
                notebook.activeCellIndex = place + 1;
                await jupyterapp.commands.execute("notebook:run-all-above");
                await notebook.scrollToItem(place, "start");
            }""",
            place,
        )
        cell = page.locator(f'.jp-Notebook:visible .jp-Cell[data-windowed-list-index="{place}"]')
        cell.get_by_role("radio").first.check()
        plot = cell.locator(".js-plotly-plot")
        expect(plot.locator(".gtitle")).to_contain_text("k = 8", timeout=60_000)
        grid = plot.locator(".heatmaplayer image")
        before = grid.get_attribute("href")
        cell.locator(".noUi-handle").first.press("ArrowRight")
        expect(plot.locator(".gtitle")).to_contain_text("k = 9", timeout=60_000)
        expect(grid).not_to_have_attribute("href", before, timeout=60_000)
        assert before.startswith("data:image")
        expect(cell.get_by_role("radio").last).to_be_disabled()
        assert [url for url in lab.requests if url.startswith("http") and not url.startswith(lab.root)] == []
        assert not any("/lab/api/news" in url or "/lab/api/update" in url for url in lab.requests)

    saved = nbformat.read(tmp_path / f"{lesson.name}.ipynb", as_version=4).cells
    assert [output.data for output in saved[place].outputs] == [{"text/plain": RUN_AGAIN}]
