"""The notebooks as files: in step with their sources, and of the shape that every lesson has."""

import re
from collections import Counter

import nbformat
import pytest

from pkm_explore.course.checking import all_exercises
from pkm_explore.course.materials import NOTEBOOKS, lessons
from scripts.lessons import SET_UP, generated, has_outputs, notebook_text, sources
from scripts.stills import differences

LESSONS = lessons()


@pytest.mark.parametrize("source", sources(), ids=lambda source: source.stem)
def test_the_notebooks_are_in_step_with_their_source(source):
    for path, text in generated(source).items():
        in_step = path.read_text(encoding="utf-8") == text
        assert in_step, f"{path.name} is out of step: run make lessons"
        assert nbformat.reads(text, as_version=4).cells[1].source == SET_UP


def test_the_solved_lessons_carry_outputs_that_github_shows_in_3_mb_and_the_students_have_none():
    solved = [NOTEBOOKS / "solutions" / f"{lesson.name}.ipynb" for lesson in LESSONS]
    assert sum(path.stat().st_size for path in solved) <= 3_000_000
    for path in solved:
        notebook = nbformat.read(path, as_version=4)
        shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
        kinds = {kind for data in shown for kind in data}
        assert "image/png" in kinds and kinds <= {"image/png", "text/plain", "text/markdown", "text/html"}, path.name
        assert "widgets" not in notebook.metadata
        assert not has_outputs(NOTEBOOKS / path.name)


@pytest.mark.parametrize(
    ("now", "tags", "stale"),
    [
        ("loss  9.99, off by 2e-06", [], False),
        ("loss 10.50, off by 1e-07", [], True),
        ("gain 10.00, off by 1e-07", [], True),
        ("gain 3", ["varies"], False),
        ("", ["varies"], True),
    ],
)
def test_an_output_is_stale_if_it_says_something_else_but_not_for_its_last_digit(now, tags, stale):
    def printing(text):
        outputs = [nbformat.v4.new_output("stream", text=text)]
        return nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(outputs=outputs, metadata={"tags": tags})])

    assert bool(differences(printing("loss 10.00, off by 1e-07"), printing(now))) == stale


def test_there_are_eleven_lessons_and_no_notebook_without_a_source():
    assert [lesson.number for lesson in LESSONS] == list(range(1, 12))
    found = {path for path in NOTEBOOKS.rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts}
    assert found == {path for source in sources() for path in generated(source)}


def test_the_docs_list_the_lessons_as_they_are():
    page = (NOTEBOOKS.parent / "docs" / "course.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (\d+) \| \[(.*?)\].* (\d+) \|$", page, re.MULTILINE)
    assert rows == [(str(lesson.number), lesson.title, str(lesson.minutes)) for lesson in LESSONS]


def test_no_two_exercises_have_one_name():
    names = Counter(name for exercises in all_exercises().values() for name in exercises)
    assert [name for name, count in names.items() if count > 1] == []


def test_the_students_copy_has_no_solution_and_no_answer_cell(tmp_path):
    source = tmp_path / "lesson.py"
    text = '# %%\ndef f():\n    # SOLUTION\n    return 42\n    # END SOLUTION\n\n# %% tags=["answer"]\nproof = 43\n'
    source.write_text(text)
    assert [secret in notebook_text(source, solved=True) for secret in ("return 42", "= 43")] == [True, True]
    assert [secret in notebook_text(source, solved=False) for secret in ("return 42", "= 43")] == [False, False]
    source.write_text(text.replace("# END SOLUTION", ""))
    with pytest.raises(ValueError, match="do not pair up"):
        notebook_text(source, solved=False)


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.name)
def test_a_lesson_has_the_shape_of_one(lesson):
    cells = nbformat.read(NOTEBOOKS / f"{lesson.name}.ipynb", as_version=4).cells
    prose, code = ("\n".join(c.source for c in cells if c.cell_type == kind) for kind in ("markdown", "code"))
    for part in ("**Goals.**", "**Prerequisites.**", "**Time.**"):
        assert part in cells[0].source
    for heading in ("Recap", "References"):
        assert re.search(f"^## {heading}$", prose, re.MULTILINE)
    for following in LESSONS[lesson.number : lesson.number + 1]:
        assert f"({following.name}.ipynb)" in prose
    assert "TODO" not in prose

    exercises = all_exercises()[f"lesson_{lesson.number}"]
    numbers = re.findall(rf"^### Exercise {lesson.number}\.(\d+)", prose, re.MULTILINE)
    assert numbers == [str(number + 1) for number in range(len(numbers))]
    assert 3 <= len(exercises) <= min(len(numbers), prose.count("<details>"), code.count("raise NotImplementedError"))
    assert set(re.findall(r"\bcheck\((\w+)\)", code)) == set(exercises)
    assert "exploration(" in code and "Slider(" in code
    assert "Prediction(" not in code, "a viewer that shows the code would show the answer"
