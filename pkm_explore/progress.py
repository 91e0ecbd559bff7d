"""Progress bars, on standard error."""

import sys
from typing import Self

from tqdm import tqdm


def progress_bar(description: str, unit: str, total: int | None = None, done: int = 0) -> tqdm:
    interval = 0.2 if sys.stderr.isatty() else 5  # a log file keeps every update
    # The delay keeps a quick job, and the message about a bad file, free of a bar.
    return tqdm(desc=description, unit=f" {unit}s", total=total, initial=done, mininterval=interval, delay=1)


class StageBars:
    """One bar after another, for a job whose stages report the share that is done."""

    def __init__(self) -> None:
        self._stage, self._bar = "", progress_bar("", "")

    def show(self, stage: str, share: float) -> None:
        if stage != self._stage:
            self._end_stage()
            self._stage, self._bar = stage, progress_bar(stage, "", total=100)
            self._bar.bar_format = "{l_bar}{bar}| {elapsed}"
        self._bar.update(max(int(100 * share) - self._bar.n, 0))

    def _end_stage(self) -> None:
        if self._stage:
            self.show(self._stage, 1)
        self._bar.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        if kind is None:
            self._end_stage()
        self._bar.close()
