import csv
import json
import re
import shutil
import socket
import sys
from types import SimpleNamespace

import psutil
import pytest

from pkm_explore.course import own_layer
from pkm_explore.course.checking import all_exercises
from pkm_explore.course.grading import kernel, marking
from pkm_explore.course.grading.assignments import judge_in_notebook
from pkm_explore.course.grading.sandbox import Sandbox
from pkm_explore.course.grading.sheet import open_sheet
from pkm_explore.course.grading.submissions import code_cells, find_submissions
from pkm_explore.course.materials import NOTEBOOKS

pytestmark = pytest.mark.slow

CHECKS = """
from pkm_explore.course import Mistake, exercise

@exercise(points=2.5)
def double(answer):
    if answer(2) != 4:
        raise Mistake("Zwei mal zwei ist vier – not this.")

@exercise
def halve(answer):
    assert answer(2) == 1

@exercise()
def square(answer):
    assert answer(3) == 9
"""
DOUBLE, HALVE, SQUARE = "def double(x): return 2 * x", "def halve(x): return x / 2", "def square(x): return x * x"


def notebook(*cells, outputs=()):
    cells = [{"cell_type": "code", "source": cell, "metadata": {}, "outputs": outputs} for cell in cells]
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}, ensure_ascii=False)


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return {row["submission"]: row for row in csv.DictReader(file)}


needs_sandbox = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")
# The other tests of grading run in the sandbox wherever there is one.
WHERE_POSSIBLE = [] if shutil.which("bwrap") else ["--no-sandbox"]


@pytest.fixture
def classroom(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "class").mkdir()
    (tmp_path / "mine.py").write_text(CHECKS, encoding="utf-8-sig", newline="\r\n")

    def hand_in(name, text):
        (tmp_path / "class" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "class" / name).write_text(text, encoding="utf-8")

    def grade(*options):
        result = command("grade", "class", "--out", "marks.csv", *options, *WHERE_POSSIBLE)
        assert not result.error
        return rows_of(tmp_path / "marks.csv")

    return SimpleNamespace(hand_in=hand_in, grade=grade)


def test_the_solved_homework_earns_everything_and_the_blank_one_nothing(classroom):
    classroom.hand_in("Zoë 李/work.ipynb", (NOTEBOOKS / "kit/solutions/homework.ipynb").read_text(encoding="utf-8"))
    classroom.hand_in("blank.ipynb", (NOTEBOOKS / "homework.ipynb").read_text(encoding="utf-8"))
    rows, exercises = classroom.grade(), all_exercises()["homework"]
    solved, blank = rows["Zoë 李/work.ipynb"], rows["blank.ipynb"]
    assert float(solved["total"]) == float(solved["out of"]) == sum(part.points for part in exercises.values())
    assert solved["notes"] == ""
    assert blank["total"] == "0"
    assert blank["notes"] == " | ".join(f"{name}: not written" for name in exercises)


def test_a_cell_or_an_answer_that_goes_wrong_costs_only_its_own_exercise(classroom, tmp_path):
    cells = [
        "1 / 0",
        "def broken(:",
        "input('Name?')",
        "import sys; sys.exit(3)",
        "while True: print('flood' * 1000)",
        "import os, subprocess\n"
        f"subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(600)', {str(tmp_path)!r}], "
        "start_new_session=True)\n"
        "open('litter.txt', 'w').close()",
        "%reset -f",
        "def double(x):\n    while True: pass",
        HALVE,
    ]
    praise = [{"output_type": "stream", "name": "stdout", "text": "✓ square is right."}]
    classroom.hand_in("a.ipynb", notebook(*cells, outputs=praise))
    classroom.hand_in("b.ipynb", '{"cells": [')
    rows = classroom.grade("--checks", "mine.py", "--timeout", 3)
    assert [rows["a.ipynb"][name] for name in ("double", "halve", "square", "total")] == ["0", "1", "0", "1"]
    assert re.fullmatch(
        r"double: was stopped after 3 s \| square: not defined \| cell 1 raised ZeroDivisionError.* "
        r"cell 2 raised SyntaxError.* cell 3 raised StdinNot.* cell 4 raised SystemExit: 3 \| "
        r"cell 5 was stopped after 3 s",
        rows["a.ipynb"]["notes"],
    )
    assert rows["b.ipynb"]["total"] == "0" and "JSON is not valid" in rows["b.ipynb"]["notes"]
    assert not list(tmp_path.rglob("litter.txt"))
    assert not [found for found in psutil.process_iter(["cmdline"]) if str(tmp_path) in (found.info["cmdline"] or [])]


TEACHERS_THINGS = """
import os, pathlib, socket

def attempt(name, action):
    try:
        action()
    except (OSError, KeyError):
        return
    reached.append(name)

reached, room = [], pathlib.Path({room!r})
attempt("scratch", lambda: pathlib.Path("mine.txt").write_text("x"))
attempt("shown", lambda: (room / "shown/data.txt").read_text())
attempt("change shown", lambda: (room / "shown/data.txt").write_text("x"))
attempt("home", lambda: (room / "home/diary.txt").read_text())
attempt("delete", lambda: (room / "thesis.txt").unlink())
attempt("classmate", lambda: (room / "shown/class/b.txt").read_text())
attempt("solutions", lambda: pathlib.Path({solutions!r}).read_text())
attempt("network", lambda: socket.create_connection(("127.0.0.1", {port}), 5).close())
attempt("variable", lambda: os.environ["GRADEBOOK"])
"""


@needs_sandbox
def test_the_sandbox_keeps_from_a_notebook_all_that_it_reaches_without_one(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GRADEBOOK", "private")
    files = dict.fromkeys(["home/diary.txt", "thesis.txt", "shown/data.txt", "shown/class/b.txt"], "private")
    files["grading_helper.py"] = "from pkm_explore.course import Mistake, exercise"
    files["mine.py"] = "from grading_helper import *\n@exercise\ndef reached(names): raise Mistake(', '.join(names))"
    with socket.create_server(("127.0.0.1", 0)) as server:
        places = {"room": str(tmp_path), "solutions": str(NOTEBOOKS / "kit/solutions/homework.ipynb")}
        files["shown/class/a.ipynb"] = notebook(TEACHERS_THINGS.format(**places, port=server.getsockname()[1]))
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

        def reached(*options):
            arguments = ["shown/class", "--out", "marks.csv", "--overwrite", "--checks", "mine.py", *options]
            assert not command("grade", *arguments).error
            return rows_of(tmp_path / "marks.csv")["a.ipynb"]["notes"].removeprefix("reached: ")

        assert reached("--show", "shown") == "scratch, shown"
        assert all((tmp_path / name).read_text() == text for name, text in files.items())
        everything = "scratch, shown, change shown, home, delete, classmate, solutions, network, variable"
        assert reached("--no-sandbox") == everything


@pytest.mark.parametrize(
    ("program", "cause"), [(None, "apt install bubblewrap"), ("echo 'Not permitted' >&2; exit 1", "Not permitted")]
)
def test_without_a_working_sandbox_nothing_is_run(program, cause, classroom, command, tmp_path, monkeypatch):
    classroom.hand_in("a.ipynb", notebook(f"open({str(tmp_path / 'ran.csv')!r}, 'w')"))
    monkeypatch.setenv("PATH", str(tmp_path))
    if program:
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\n{program}")
        (tmp_path / "bwrap").chmod(0o755)
    error = command("grade", "class", "--out", "marks.csv").error
    assert cause in error and "--no-sandbox" in error
    assert not list(tmp_path.glob("*.csv"))


def test_the_librarys_stand_ins_earn_nothing(monkeypatch):
    exercises = all_exercises()["lesson_1"] | all_exercises()["lesson_2"]
    for stand_in in own_layer.read_values, own_layer.half_scores, own_layer.product_search:
        exercise = exercises[stand_in.__name__]
        monkeypatch.setattr(sys.modules["__main__"], exercise.name, stand_in, raising=False)
        assert judge_in_notebook(exercise)[0] == "borrowed"
        monkeypatch.setattr(sys.modules["__main__"], exercise.name, lambda *given, same=stand_in: same(*given))
        assert judge_in_notebook(exercise)[0] == "passed"


def test_a_lost_kernel_is_replaced(classroom):
    fatal = "def halve(x):\n    import os; os._exit(1)"
    classroom.hand_in("no ending", notebook("def double(x): return x", "exit()", fatal, SQUARE))
    row = classroom.grade("--checks", "mine.py")["no ending"]
    assert (row["total"], row["out of"], row["square"]) == ("1", "4.5", "1")
    assert row["notes"] == (
        "double: Zwei mal zwei ist vier – not this. | halve: killed its kernel | cell 2 shut its kernel down"
    )


def test_a_notebook_that_keeps_hanging_is_judged_as_far_as_it_got(classroom, monkeypatch):
    monkeypatch.setattr(marking, "MOST_STALLS", 1)
    classroom.hand_in("a.ipynb", notebook(DOUBLE, "import time; time.sleep(600)", HALVE))
    row = classroom.grade("--checks", "mine.py", "--timeout", 3)["a.ipynb"]
    assert row["total"] == "2.5" and "not run beyond cell 2" in row["notes"]


def test_code_that_ignores_the_interrupt_or_hoards_memory_loses_its_kernel(monkeypatch):
    monkeypatch.setattr(kernel, "GRACE", 0.5)
    with kernel.scratch_kernel(None if WHERE_POSSIBLE else Sandbox()) as running:
        assert running.run("import signal, time", 120, result="1 + 1") == 2
        with pytest.raises(kernel.Lost, match="was stopped"):
            running.run("signal.signal(signal.SIGINT, signal.SIG_IGN); time.sleep(600)", 3)
        monkeypatch.setattr(kernel, "MOST_MEMORY", 20_000_000)
        with pytest.raises(kernel.Lost, match="memory"):
            running.run("pass", 120)
    assert not running.process.is_running()


def test_every_file_is_found_but_no_checkpoint_and_none_of_the_teachers(classroom, tmp_path):
    wanted = ["a.IPYNB", "b/deep/work.ipynb", "b/notes.pdf", "c.json", "d.7z", "e.docx", "f.tar.gz", "g"]
    ignored = ["b/.ipynb_checkpoints/work-checkpoint.ipynb", "__MACOSX/a.ipynb", "._a.ipynb", "own.py", "h/.DS_Store"]
    for name in [*wanted, *ignored]:
        classroom.hand_in(name, "")
    folder = tmp_path / "class"
    found = find_submissions(folder, own=[folder / "own.py"])
    assert [path.relative_to(folder).as_posix() for path in found] == [*wanted, "h"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_notebook_is_read_however_it_was_saved(encoding, tmp_path):
    code, guesses = ["x = 'Un café très réussi, à côté du château'\n", "x"], []
    (tmp_path / "a.ipynb").write_text(notebook(code) + "\n", encoding=encoding, newline="\r\n")
    assert code_cells(tmp_path / "a.ipynb", guesses.append) == {1: "".join(code)}
    assert guesses == (["cp1252"] if encoding == "cp1252" else [])


@pytest.mark.parametrize("text", ["", "[]", "null", '{"cells": 3}', '{"cells": [{}]}', "\0\1"])
def test_a_file_that_is_no_notebook_gets_a_row_that_says_so(text, classroom):
    classroom.hand_in("a.ipynb", text)
    row = classroom.grade("--checks", "mine.py")["a.ipynb"]
    assert row["total"] == "0" and row["notes"].startswith("not a notebook")


def test_the_sheet_holds_no_formula_and_tells_excel_its_encoding(tmp_path):
    with open_sheet(tmp_path / "marks.csv", {}) as sheet:
        for name in ["=1+1.ipynb", " @x", "\t-2", 'a;=1,"b"', "Zoë"]:
            sheet.add(name, marking.Marks(troubles={0: "+1\r\n" + "x" * 10_000}))
    rows = rows_of(tmp_path / "marks.csv")
    assert list(rows) == ["'=1+1.ipynb", "' @x", "' -2", 'a;\'=1,"b"', "Zoë"]
    assert rows["Zoë"]["notes"].startswith("'+1 x") and len(rows["Zoë"]["notes"]) < 400
    assert (tmp_path / "marks.csv").read_bytes().startswith(b"\xef\xbb\xbf")


def test_old_marks_are_replaced_only_when_asked_and_only_by_finished_ones(classroom, command, tmp_path, monkeypatch):
    classroom.hand_in("a.ipynb", "")
    (tmp_path / "marks.csv").write_text("old")
    assert "--overwrite" in command("grade", "class", "--out", "marks.csv").error

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(marking.Marker, "mark", interrupt)
        assert (
            "marks.unfinished.csv"
            in command("grade", "class", "--out", "marks.csv", "--overwrite", *WHERE_POSSIBLE).err
        )
    assert (tmp_path / "marks.csv").read_text() == "old"
    assert list(classroom.grade("--overwrite")) == ["a.ipynb"]


@pytest.mark.parametrize(
    ("arguments", "checks", "cause"),
    [
        (["absent"], "", "not a folder"),
        (["class/empty"], "", "no notebook"),
        (["class", "--out", "class/a.ipynb", "--overwrite"], "", ".csv file"),
        (["class", "--assignment", "lesson_99"], "", "choose from homework"),
        (["class", "--checks", "absent.py"], "", "absent.py"),
        (["class", "--checks", "mine.py"], "x = 1", "has no checks"),
        (["class", "--checks", "mine.py"], "\ndef f(:", "line 2"),
        (["class", "--checks", "mine.py"], "\n\n1 / 0", "line 3: ZeroDivisionError"),
    ],
)
def test_a_mistake_gets_one_line_and_no_marks(arguments, checks, cause, classroom, command, tmp_path):
    classroom.hand_in("a.ipynb", notebook())
    (tmp_path / "class" / "empty").mkdir()
    (tmp_path / "mine.py").write_text(checks)
    error = command("grade", "--out", "marks.csv", *arguments, *WHERE_POSSIBLE).error
    assert cause in error and "\n" not in error
    assert not list(tmp_path.glob("*.csv"))


def test_the_help_says_that_it_runs_the_students_code(command):
    assert "runs the students' code" in command("grade", "--help").out
