import re
from pathlib import Path

import jupytext
import nbformat

from pkm_explore.course import check
from pkm_explore.course.checking import exercises_in
from pkm_explore.course.checks import homework
from pkm_explore.course.materials import NOTEBOOKS

SOURCE = NOTEBOOKS / "kit/source/homework.py"
EXERCISES = exercises_in(homework)


def test_brute_force_is_refused():
    def triple_topk(a, b, c, k):
        return (a[:, :, None, None] + b[:, None, :, None] + c[:, None, None]).flatten(1).topk(k)

    def captured_mass(a, b, k):
        return (a[:, :, None] + b[:, None]).flatten(1).softmax(1).topk(k).values.sum(1)

    def slot_place(a, b, slot):
        return 1 + sum(int((row + b > a[slot // len(a)] + b[slot % len(a)]).sum()) for row in a)

    for function in (triple_topk, captured_mass, slot_place):
        assert "as much work as scoring every slot" in check(function).message


def test_students_get_no_answer():
    source = SOURCE.read_text(encoding="utf-8")
    cells = jupytext.read(SOURCE, fmt="py:percent").cells
    proofs = [cell.source for cell in cells if "answer" in cell.metadata.get("tags", [])]
    code = re.findall(r"# SOLUTION\n(.*?)# END SOLUTION", source, re.DOTALL)
    secrets = [line.strip() for text in proofs + code for line in text.splitlines() if len(line.strip()) > 30]
    notebook = nbformat.read(NOTEBOOKS / "homework.ipynb", 4)
    given = "\n".join(cell.source for cell in notebook.cells)
    assert given.count("*Your answer.*") == len(proofs) > 0
    assert given.count("raise NotImplementedError") == len(code) == len(EXERCISES)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    given += Path(homework.__file__).read_text(encoding="utf-8")
    assert [line for line in secrets if line in given] == []


def test_the_marks_agree_in_the_questions_the_checks_and_the_rubric():
    parts = re.findall(r"### (\d[a-z])\..*?\((\d+) marks\)(.*?)(?=###|\Z)", SOURCE.read_text("utf-8"), re.DOTALL)
    marks = {part: int(count) for part, count, _ in parts}
    coded = {found[1]: int(count) for _, count, text in parts if (found := re.search(r"\ndef (\w+)", text))}
    assert coded == {name: exercise.points for name, exercise in EXERCISES.items()}
    assert sum(marks.values()) == 100 and sum(coded.values()) == 50

    rubric = dict.fromkeys(marks, 0)
    rows = re.findall(r"^\| (\d[a-z]) \| (\d+) \|", (NOTEBOOKS / "kit/rubric.md").read_text("utf-8"), re.MULTILINE)
    for part, count in rows:
        rubric[part] += int(count)
    assert rubric == marks
