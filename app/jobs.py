"""Slow work that goes on in the background, whatever becomes of the run or the page that began it."""

from collections.abc import Callable, Hashable
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress
from threading import Lock, Thread
from typing import Any, NamedTuple

from pkm_explore.errors import UserError

Progress = Callable[[float], None]
"""To be told the share of the work that is done. It raises an error once the work has been cancelled."""
UNCLAIMED_KEPT = 8

_turn = Lock()  # one job runs at a time, since each may need hundreds of megabytes


class SlowWork(NamedTuple):
    title: str
    run: Callable[[Progress], Any]


class BackgroundJob:
    def __init__(self, work: SlowWork) -> None:
        self.title, self.share, self.has_begun = work.title, 0.0, False
        self.outcome: Future[Any] = Future()
        Thread(target=self._run, args=[work], daemon=True).start()  # a pool would keep the server from stopping

    @property
    def status(self) -> str:
        return f"{self.title}: {self.share:.0%}" if self.has_begun else f"{self.title}: waiting for other work to end"

    def cancel(self) -> None:
        """The outcome is settled at once, and the work ends when it next tells its progress."""
        self._settle(self.outcome.set_exception, UserError("Cancelled. Nothing was changed."))

    def _run(self, work: SlowWork) -> None:
        try:
            with _turn:
                self.has_begun = True
                self._advance(0)
                self._settle(self.outcome.set_result, work.run(self._advance))
        except Exception as error:
            self._settle(self.outcome.set_exception, error)

    def _advance(self, share: float) -> None:
        if self.outcome.done():
            raise CancelledError
        self.share = min(max(self.share, share), 1.0)

    def _settle(self, setter: Callable[[Any], None], outcome: Any) -> None:
        with suppress(InvalidStateError):  # the first outcome counts
            setter(outcome)


class AwaitedJobs:
    """The jobs that requests wait for. They belong to the server, so that a reloaded page finds its own again."""

    def __init__(self) -> None:
        self._jobs: dict[tuple[str, Hashable], BackgroundJob] = {}
        self._lock = Lock()

    def begin(self, ticket: str, basis: Hashable, work: SlowWork) -> BackgroundJob:
        """The job for a request's ticket. It is begun anew if its `basis` has changed."""
        with self._lock:
            if (ticket, basis) not in self._jobs:
                for unclaimed in [key for key, job in self._jobs.items() if job.outcome.done()][:-UNCLAIMED_KEPT]:
                    del self._jobs[unclaimed]
                self._jobs[ticket, basis] = BackgroundJob(work)
            return self._jobs[ticket, basis]

    def cancel(self, ticket: str) -> None:
        with self._lock:
            for (own, _), job in self._jobs.items():
                if own == ticket:
                    job.cancel()


JOBS = AwaitedJobs()


class StillWorkingError(Exception):
    """A request cannot be answered until its job is done."""

    def __init__(self, job: BackgroundJob, ticket: str) -> None:
        self.job, self.ticket = job, ticket
