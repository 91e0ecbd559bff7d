"""Slow work that goes on in the background, whatever becomes of the run that began it."""

from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import Any

Work = Callable[[Callable[[float], None]], Any]
"""It is given a function to tell the share that is done."""


class BackgroundJob:
    def __init__(self, title: str, work: Work) -> None:
        self.title, self.share = title, 0.0
        self.outcome: Future[Any] = Future()
        Thread(target=self._run, args=[work], daemon=True).start()  # a pool would keep the server from stopping

    def _run(self, work: Work) -> None:
        try:
            self.outcome.set_result(work(self._advance))
        except Exception as error:
            self.outcome.set_exception(error)

    def _advance(self, share: float) -> None:
        self.share = min(max(self.share, share), 1.0)


class StillWorkingError(Exception):
    """A request cannot be answered until its job is done."""

    def __init__(self, job: BackgroundJob) -> None:
        self.job = job
