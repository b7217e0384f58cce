"""What a stage tells whoever runs it. The command line and Prefect each listen in their own way."""

import logging
from collections.abc import Callable
from itertools import count
from typing import TypeVar

T = TypeVar("T")


class Run:
    """A run that nobody watches: stages are plain calls, and warnings go to the log."""

    #: The same across retries of one run; empty where there are no retries.
    id: str = ""

    #: A scheduled training does nothing when data and settings are unchanged.
    scheduled: bool = False

    def stage(self, name: str, work: Callable[[], T], detail: str = "") -> T:
        """Do one named stage. Under Prefect it is a task, and `detail` completes the task run's name."""
        return work()

    def progress(self, name: str, done: float, total: float, detail: str = "") -> None:
        """Say how far a long stage has come. It is called often, on the thread that began the run."""

    def counter(self, name: str, total: int) -> Callable[..., None]:
        """Something to call as each of `total` parts ends."""
        ended = count(1)
        return lambda *_: self.progress(name, next(ended), total)

    def warn(self, message: str) -> None:
        """Say something that the owner should read."""
        logging.getLogger("thetapipe").warning("%s", message)


class Noting(Run):
    """Passes everything on to another run, and keeps the warnings for the result."""

    def __init__(self, run: Run) -> None:
        self.id, self.scheduled, self._run = run.id, run.scheduled, run
        self.warnings: list[str] = []

    def stage(self, name: str, work: Callable[[], T], detail: str = "") -> T:
        return self._run.stage(name, work, detail)

    def progress(self, name: str, done: float, total: float, detail: str = "") -> None:
        self._run.progress(name, done, total, detail)

    def warn(self, message: str) -> None:
        self.warnings.append(message)
        self._run.warn(message)
