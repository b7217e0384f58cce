"""What a stage tells whoever runs it. The command line and Prefect each listen in their own way."""

import logging
from collections.abc import Callable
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

    def warn(self, message: str) -> None:
        """Say something that the owner should read."""
        logging.getLogger("thetapipe").warning("%s", message)
