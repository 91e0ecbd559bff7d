"""Copies the course into a learner's folder. A file that is there already is never touched."""

import json
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from pkm_explore.course.materials import KERNEL, NOTEBOOKS, lessons
from pkm_explore.errors import UserError

START = "00-start.ipynb"
APPENDIX = (8, 9)
FOR_STUDENTS = ("*.ipynb", "solutions/*.ipynb")
FOR_TEACHERS = ("kit/*.md", "kit/*.pdf", "kit/solutions/*.ipynb")


@dataclass
class Handout:
    copied: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    """Files that were there, and differ from ours."""
    unchanged: list[str] = field(default_factory=list)


def hand_out(folder: Path, kit: bool = False) -> Handout:
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file: name a folder for the course")
    if folder.resolve().is_relative_to(NOTEBOOKS.resolve()):
        raise UserError(f"{folder} holds the course's own originals: name another folder for your copy")
    handout = Handout()
    for name, content in _contents(kit).items():
        path = folder / name
        if _create(path, content):
            handout.copied.append(name)
        else:
            (handout.unchanged if path.is_file() and path.read_bytes() == content else handout.kept).append(name)
    return handout


def _contents(kit: bool) -> dict[str, bytes]:
    patterns = FOR_STUDENTS + FOR_TEACHERS if kit else FOR_STUDENTS
    paths = [path for pattern in patterns for path in sorted(NOTEBOOKS.glob(pattern))]
    contents = {START: _start_page()} | {path.relative_to(NOTEBOOKS).as_posix(): path.read_bytes() for path in paths}
    return contents | _printed_matter() if kit else contents


def _start_page() -> bytes:
    """A notebook, because every editor of notebooks shows one typeset and follows its links."""
    tables = {"lessons": "", "appendix": ""}
    for lesson in lessons():
        row = f"| {lesson.number} | [{lesson.title}]({lesson.name}.ipynb) | {lesson.minutes} |\n"
        tables["appendix" if lesson.number in APPENDIX else "lessons"] += row
    text = Path(__file__).with_name("start.md").read_text(encoding="utf-8").format(**tables)
    cell = {"cell_type": "markdown", "id": "start", "metadata": {}, "source": text}
    return json.dumps(
        {"cells": [cell], "metadata": {"kernelspec": KERNEL}, "nbformat": 4, "nbformat_minor": 5}
    ).encode()


def _printed_matter() -> dict[str, bytes]:
    from pkm_explore.course.slides import write_slides
    from pkm_explore.course.worksheet import worksheet_page

    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "slides.html")
        write_slides(NOTEBOOKS / "kit" / "slides.md", path)
        return {"kit/slides.html": path.read_bytes(), "kit/worksheet.html": worksheet_page().encode()}


def _create(path: Path, content: bytes) -> bool:
    """False if the name is taken."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_symlink() or path.exists():
        return False
    file = path.open("xb")
    try:
        with file:
            file.write(content)
    except BaseException:
        path.unlink()  # the next run would take half a file for the learner's work, and keep it
        raise
    return True
