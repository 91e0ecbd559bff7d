"""python -m scripts.build_site writes site/: the solved lessons, the docs and some pages to click through.

It opens from a disk with no network. Sphinx builds it with myst-nb, from a copy of the files that may be published.
Its settings are in site_settings/.
"""

import json
import os
import re
import shutil
import tempfile
from pathlib import Path

import nbformat
from plotly.offline import get_plotlyjs
from sphinx.cmd.build import build_main

from pkm_explore.course.materials import NOTEBOOKS, Lesson, lessons
from pkm_explore.course.slides import write_slides
from pkm_explore.course.worksheet import worksheet_page
from scripts.executing import PLOTLY, chosen_lessons, execute, for_readers
from scripts.site_pages import invitation, write_pages

ROOT = NOTEBOOKS.resolve().parent
KIT = ROOT / "notebooks" / "kit"
LINK = re.compile(r"\[([^\[\]]*)\]\((?!\w+:)([^)#\s]+)(#[^)]*)?\)")  # to another file of the repository
TASK = re.compile(r'.*?""".*?"""', re.DOTALL)  # as far as the end of the first docstring
FOLDED = {
    "tags": ["hide-input"],
    "mystnb": {"code_prompt_show": "Show the solution", "code_prompt_hide": "Hide the solution"},
}
OFFER = (
    "\n\nThis is the solved lesson. To work through it yourself, take [the notebook](path:../exercises/{name}.ipynb), "
    "or [the whole course](../docs/course.md)."
)


def write_site(folder: Path, executed: dict[Lesson, nbformat.NotebookNode]) -> None:
    """A lesson that is not among `executed` appears as it is stored."""
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "source")
        shutil.copytree(ROOT / "docs", source / "docs")
        for lesson in lessons():
            name = f"{lesson.name}.ipynb"
            solved = executed.get(lesson) or nbformat.read(NOTEBOOKS / "solutions" / name, as_version=4)
            _write(source / "notebooks" / name, nbformat.writes(_lesson_page(lesson, solved)).encode())
            _write(source / "exercises" / name, (NOTEBOOKS / name).read_bytes())
        for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
            _publish(page, source)
        opening, _, rest = (source / "README.md").read_text("utf-8").partition("\n## ")
        (source / "README.md").write_text(f"{opening}\n{invitation()}## {rest}{_contents()}", "utf-8")
        settings = Path(__file__).with_name("site_settings")
        if build_main([str(part) for part in ("-q", "-c", settings, "-d", Path(scratch, "cache"), source, folder)]):
            raise SystemExit("Sphinx could not build the site")
    shutil.copyfile(folder / "README.html", folder / "index.html")
    _write(folder / "_static" / "plotly.min.js", get_plotlyjs().encode())
    write_slides(KIT / "slides.md", folder / "slides.html")
    _write(folder / "worksheet.html", worksheet_page().encode())
    write_pages(folder)


def _publish(path: Path, source: Path) -> None:
    """Copy a file among the site's sources, and whatever it links to."""
    copy = source / path.relative_to(ROOT)
    _write(copy, path.read_bytes())

    def relinked(link: re.Match[str]) -> str:
        words, target = link[1], (path.parent / link[2]).resolve()
        if target == KIT / "slides.md":
            return f'<a href="{os.path.relpath(ROOT / "slides.html", path.parent)}">{words}</a>'
        if target.is_dir() or target.is_relative_to(KIT) or not target.is_relative_to(ROOT):  # the kit has the answers
            return words
        if target.parent == ROOT / "notebooks" / "solutions":
            return link[0].replace("solutions/", "")
        if target.is_file() and not (source / target.relative_to(ROOT)).exists():
            _publish(target, source)
        return link[0]

    if path.suffix == ".md":
        copy.write_text(LINK.sub(relinked, path.read_text(encoding="utf-8")), encoding="utf-8")


def _contents() -> str:
    """The menu. The docs come in the order of the README's table."""
    listed = re.findall(r"^\| \[.*?\]\((docs/[\w-]+)\.md\)", (ROOT / "README.md").read_text("utf-8"), re.MULTILINE)
    docs = dict.fromkeys([*listed, *(f"docs/{page.stem}" for page in sorted(ROOT.glob("docs/*.md")))])
    sections = {"Lessons": [f"notebooks/{lesson.name}" for lesson in lessons()], "Documentation": docs}
    trees = (
        "\n".join(["```{toctree}", ":hidden:", f":caption: {name}", *pages, "```"]) for name, pages in sections.items()
    )
    return "\n" + "\n".join(trees)


def _lesson_page(lesson: Lesson, solved: nbformat.NotebookNode) -> nbformat.NotebookNode:
    page = for_readers(solved)
    cells, page.cells = page.cells, []
    cells[0].source += OFFER.format(name=lesson.name)
    for cell in cells:
        if "set-up" in cell.metadata.get("tags", []):
            continue
        if cell.cell_type == "code" and re.search(r"^check\(\w+\)$", cell.source, re.MULTILINE):
            page.cells.append(nbformat.v4.new_markdown_cell(f"```python\n{TASK.match(cell.source)[0]}\n```"))
            cell.metadata = FOLDED  # a reader may want to try it first
        for output in cell.get("outputs", []):
            if PLOTLY in output.get("data", {}):
                output.data = {"text/html": plot_html(output.data[PLOTLY])}
        page.cells.append(cell)
    return page


def plot_html(figure: dict) -> str:
    """site.js draws it."""
    described = json.dumps(figure, separators=(",", ":")).replace("<", "\\u003c")
    height = figure.get("layout", {}).get("height", 450)
    return f'<div class="plot" style="height:{height}px"><script type="application/json">{described}</script></div>'


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


if __name__ == "__main__":
    executed = {}
    for lesson in chosen_lessons():
        print(f"Executing {lesson.name}", flush=True)
        executed[lesson] = execute(NOTEBOOKS / "solutions" / f"{lesson.name}.ipynb").notebook
    shutil.rmtree(ROOT / "site", ignore_errors=True)
    write_site(ROOT / "site", executed)
    print(f"Open {(ROOT / 'site' / 'index.html').as_uri()}")
