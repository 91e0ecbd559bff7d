"""The marks as a CSV file that a spreadsheet opens as it is."""

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from pkm_explore.course.checking import Exercise
from pkm_explore.course.grading.marking import Marks
from pkm_explore.text.spreadsheets import SPREADSHEET_ENCODING, without_formulas

LONGEST_NOTE, MOST_TROUBLES = 300, 12


class GradeSheet:
    def __init__(self, file: TextIO, exercises: dict[str, Exercise]) -> None:
        self.file, self.exercises = file, exercises
        self.out_of = round(sum(exercise.points for exercise in exercises.values()), 6)
        self._write("submission", "total", "out of", *exercises, "notes")

    def add(self, submission: str, marks: Marks) -> float:
        """Returns the total."""
        points = [exercise.points if marks.passed.get(name) else 0 for name, exercise in self.exercises.items()]
        notes = [f"{name}: {note}" for name, note in marks.notes.items()]
        notes += [trouble for _, trouble in sorted(marks.troubles.items())[:MOST_TROUBLES]]
        if len(marks.troubles) > MOST_TROUBLES:
            notes.append(f"{len(marks.troubles) - MOST_TROUBLES} more cells failed")
        notes = [note if len(note) <= LONGEST_NOTE else f"{note[:LONGEST_NOTE]}…" for note in notes]
        total = round(sum(points), 6)
        self._write(submission, total, self.out_of, *points, " | ".join(notes))
        return total

    def _write(self, *cells: str | float) -> None:
        row = [without_formulas(one_line(cell)) if isinstance(cell, str) else cell for cell in cells]
        csv.writer(self.file, quoting=csv.QUOTE_NONNUMERIC).writerow(row)
        self.file.flush()


@contextmanager
def open_sheet(path: Path, exercises: dict[str, Exercise]) -> Iterator[GradeSheet]:
    with path.open("w", encoding=SPREADSHEET_ENCODING, errors="replace", newline="") as file:
        yield GradeSheet(file, exercises)


def one_line(text: str) -> str:
    """Without control characters, which would break a row or steer a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text)
