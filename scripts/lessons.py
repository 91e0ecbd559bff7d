"""Writes the student's notebook and the solved one from each lesson's source, and prints the worksheet.

python -m scripts.lessons

A solved lesson is stored with its outputs. It is run again only if its code has changed, or if LESSONS names it.
"""

import hashlib
import os
import re
from pathlib import Path

import jupytext
import nbformat

from pkm_explore.course.materials import KERNEL, NOTEBOOKS
from pkm_explore.course.worksheet import worksheet_page
from scripts.executing import chosen_lessons, execute
from scripts.stills import blank_page, with_stills

SOLUTION = re.compile(r"^( *)# SOLUTION\n(.*?)\n *# END SOLUTION$", re.MULTILINE | re.DOTALL)
SET_UP = Path(__file__).with_name("setup_cell.ipy").read_text(encoding="utf-8").strip()
FOLDED = {"jupyter": {"source_hidden": True}, "cellView": "form"}  # in JupyterLab and in Colab
WORKSHEET = NOTEBOOKS / "kit" / "worksheet.pdf"


def notebook_text(source: Path, solved: bool) -> str:
    """Cells tagged `answer` are for the solved notebook alone, and those tagged `blank` for the student's."""
    notebook = jupytext.read(source, fmt="py:percent")
    left_out = "blank" if solved else "answer"
    notebook.cells = [cell for cell in notebook.cells if left_out not in cell.metadata.get("tags", [])]
    notebook.cells.insert(1, nbformat.v4.new_code_cell(SET_UP, metadata={"tags": ["set-up"], **FOLDED}))
    for number, cell in enumerate(notebook.cells):
        cell.source = SOLUTION.sub(r"\2" if solved else r"\1raise NotImplementedError  # your code here", cell.source)
        if "# SOLUTION" in cell.source or "# END SOLUTION" in cell.source:
            raise ValueError(f"{source.name}: a solution's marks do not pair up in cell {number}")
        cell.id = f"cell-{number}"  # not random, so that the same source always gives the same file
        cell.metadata.pop("lines_to_next_cell", None)
    notebook.metadata = {"kernelspec": KERNEL, "language_info": {"name": "python"}}
    return nbformat.writes(notebook) + "\n"


def generated(source: Path) -> dict[Path, str]:
    """A source in `notebooks/source` or `notebooks/kit/source` is solved in the `solutions` beside that folder."""
    name = source.with_suffix(".ipynb").name
    solved = source.parents[1] / "solutions" / name
    text = notebook_text(source, True)
    if solved.exists():
        text = with_outputs(text, nbformat.read(solved, as_version=4))
    return {NOTEBOOKS / name: notebook_text(source, False), solved: text}


def with_outputs(text: str, executed: nbformat.NotebookNode) -> str:
    """The notebook with the outputs of `executed`, or as it is if their code differs."""
    notebook = nbformat.reads(text, as_version=4)
    ours, theirs = ([cell for cell in each.cells if cell.cell_type == "code"] for each in (notebook, executed))
    if [cell.source for cell in ours] == [cell.source for cell in theirs]:
        for cell, ran in zip(ours, theirs, strict=True):
            cell.outputs, cell.execution_count = ran.outputs, ran.execution_count
    return nbformat.writes(notebook) + "\n"


def has_outputs(path: Path) -> bool:
    return any(cell.get("outputs") for cell in nbformat.read(path, as_version=4).cells)


def sources() -> list[Path]:
    return sorted(NOTEBOOKS.glob("**/source/*.py"))


def worksheet_stamp() -> bytes:
    """A comment at the end of the PDF, which says what it was printed from."""
    return f"% {hashlib.sha256(worksheet_page().encode()).hexdigest()}\n".encode()


def print_worksheet() -> None:
    """JupyterLab cannot print a web page, but it can print a PDF."""
    with blank_page() as page:
        page.set_content(worksheet_page())
        WORKSHEET.write_bytes(page.pdf(format="A4") + b"\n" + worksheet_stamp())


def main() -> None:
    if not (WORKSHEET.exists() and WORKSHEET.read_bytes().endswith(worksheet_stamp())):
        print_worksheet()
    for source in sources():
        for path, text in generated(source).items():
            path.parent.mkdir(exist_ok=True)
            path.write_text(text, encoding="utf-8", newline="\n")
    for lesson in chosen_lessons():
        path = NOTEBOOKS / "solutions" / f"{lesson.name}.ipynb"
        if os.environ.get("LESSONS") or not has_outputs(path):
            print(f"Executing {lesson.name}", flush=True)
            text = with_outputs(path.read_text(encoding="utf-8"), with_stills(execute(path).notebook))
            path.write_text(text, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
