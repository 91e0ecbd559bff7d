"""Runs one submission and judges its answers. What goes wrong costs as little as it can."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pkm_explore.course.grading import assignments
from pkm_explore.course.grading.kernel import Failed, Hung, Kernel, Lost, scratch_kernel
from pkm_explore.course.grading.sandbox import Sandbox
from pkm_explore.course.grading.submissions import code_cells
from pkm_explore.errors import UserError
from pkm_explore.models.folder import SHIPPED, base_of

START_UP = 300  # seconds for a kernel to start and import the checks
MOST_STALLS = 8  # cells that may hang or kill the kernel before the rest are given up
WORDS = {"missing": "not defined", "unsolved": "not written", "borrowed": "the library's own, not the student's"}
NEEDED_MODELS = {"lesson_10": "atlas"}


@dataclass
class Marks:
    passed: dict[str, bool] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    """Why each exercise that failed did so."""
    troubles: dict[int, str] = field(default_factory=dict)
    """What went wrong in each cell. Number 0 stands for the file as a whole."""


def sandbox_for(names: Sequence[str], checks: Path | None, submissions: Path, shown: Sequence[Path]) -> Sandbox:
    """A sandbox that holds what the assignments and the teacher's checks need, and `shown`."""
    for path in shown:
        if not path.exists():
            raise UserError(f"{path}: there is no such file or folder")
    for name in NEEDED_MODELS.keys() & names:  # a notebook cannot download it from inside
        if base := base_of(SHIPPED[NEEDED_MODELS[name]]):
            base.download()
    own = assignments.files_of_checks(checks) if checks else []
    return Sandbox([*own, *(path.resolve() for path in shown)], hidden=[submissions])


class Marker:
    def __init__(self, names: Sequence[str], checks: Path | None, timeout: float, sandbox: Sandbox | None) -> None:
        """`names` are assignments. Each cell and each check has `timeout` seconds."""
        chosen = tuple(names), str(checks) if checks else None
        self.exercises, self.timeout = assignments.load_exercises(*chosen), timeout
        self.preamble = f"import {assignments.__name__} as _grader\n_exercises = _grader.load_exercises(*{chosen!r})"
        self.sandbox = sandbox

    def mark(self, submission: Path) -> Marks:
        marks = Marks()

        def note_guess(encoding: str) -> None:
            marks.troubles[0] = f"not saved as Unicode, and read as {encoding}"

        try:
            cells = code_cells(submission, note_guess)
        except UserError as error:
            return Marks(troubles={0: str(error)})
        stalls: set[int] = set()
        # Each lost kernel takes one cell or one exercise with it, so this ends.
        while len(marks.passed) < len(self.exercises):
            with scratch_kernel(self.sandbox) as kernel:
                self._prepare(kernel)
                if self._run_cells(kernel, cells, stalls, marks):
                    self._judge(kernel, marks)
        return marks

    def _prepare(self, kernel: Kernel) -> None:
        try:
            kernel.run(self.preamble, START_UP)
        except (Failed, Lost) as error:
            message = f"Loading the checks in a fresh kernel {error}"
            if self.sandbox:
                raise UserError(f"{message}. If they need a file, show it to the sandbox", settings=["show"]) from error
            raise UserError(message) from error

    def _run_cells(self, kernel: Kernel, cells: dict[int, str], stalls: set[int], marks: Marks) -> bool:
        """False if the kernel was lost. The cell that did it leaves `cells`, so that the next kernel is spared it."""
        for number, code in list(cells.items()):
            if len(stalls) >= MOST_STALLS and number > max(stalls):
                marks.troubles[0] = f"not run beyond cell {max(stalls)}, since {MOST_STALLS} cells had hung or died"
                break
            try:
                kernel.run(code, self.timeout)
            except (Failed, Lost) as error:
                marks.troubles[number] = f"cell {number} {error}"
                if isinstance(error, Hung | Lost):
                    stalls.add(number)
                if isinstance(error, Lost):
                    del cells[number]
                    return False
        return True

    def _judge(self, kernel: Kernel, marks: Marks) -> None:
        for name in [name for name in self.exercises if name not in marks.passed]:
            marks.passed[name] = False
            try:
                # The preamble again, in case the notebook has cleared its names with %reset.
                code = f"{self.preamble}\n_verdict = _grader.judge_in_notebook(_exercises[{name!r}])"
                status, message = kernel.run(code, self.timeout, result="_verdict")
            except (Failed, Lost) as error:
                marks.notes[name] = str(error)
                if isinstance(error, Lost):
                    return
            else:
                marks.passed[name] = status == "passed"
                if status != "passed":
                    marks.notes[name] = WORDS.get(status) or message or "wrong"
