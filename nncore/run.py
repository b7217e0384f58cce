"""How the steps of a flow report to whoever runs them. The command line and Prefect each listen in their own way."""

import logging
from collections.abc import Callable, Sequence
from functools import partial, wraps
from itertools import count
from typing import Any, Concatenate, Protocol


class Run:
    """A run that nobody watches: tasks are plain calls, and warnings go to the log."""

    #: The same across retries of one run; empty where there are no retries.
    id: str = ""

    #: A scheduled training does nothing when data and settings are unchanged.
    scheduled: bool = False

    def perform[T](self, name: str, step: Callable[..., T], arguments: Sequence[Any]) -> T:
        """Do one named step. Under Prefect it is a task, joined to the tasks that made its arguments."""
        return step(*arguments)

    def progress(self, name: str, done: float, total: float, detail: str = "") -> None:
        """Say how far a long step has come. It is called often, on the thread that began the run."""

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

    def perform[T](self, name: str, step: Callable[..., T], arguments: Sequence[Any]) -> T:
        return self._run.perform(name, step, arguments)

    def progress(self, name: str, done: float, total: float, detail: str = "") -> None:
        self._run.progress(name, done, total, detail)

    def warn(self, message: str) -> None:
        self.warnings.append(message)
        self._run.warn(message)


class Context(Protocol):
    """What all the steps of one flow share, such as its settings and its engine."""

    @property
    def run(self) -> Run: ...


def task[C: Context, **P, T](step: Callable[Concatenate[C, P], T]) -> Callable[Concatenate[C, P], T]:
    """Mark a function as a step of a flow. Without Prefect this changes nothing.

    Its first argument is the flow's context, and the others are the results of earlier steps.
    """

    @wraps(step)
    def performed(context: C, /, *arguments: P.args, **_: P.kwargs) -> T:
        return context.run.perform(step.__name__.replace("_", " "), partial(step, context), arguments)

    return performed
