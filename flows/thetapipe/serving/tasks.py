"""A run under Prefect: steps are tasks, progress is an artifact, and transient faults are retried."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from traceback import format_exception
from typing import Any, TypeVar
from uuid import UUID

from httpx import HTTPError
from prefect import State, Task, get_run_logger
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import FlowRun
from prefect.runtime import flow_run as runtime

from nncore.errors import UserError, may_pass, without_credentials
from nncore.run import Run
from thetapipe.reports.markdown import escape

T = TypeVar("T")

#: The seconds before each retry. Together they outlast the restart of a worker or a short outage of a store.
RETRY_DELAYS = [5.0, 30.0, 120.0]
#: The seconds between updates of the progress artifact, each of which is a request; and after one has failed.
PROGRESS_SECONDS, PROGRESS_BACKOFF_SECONDS = 2.0, 600.0

watcher: ContextVar[Run | None] = ContextVar("watcher", default=None)
"""The terminal, when the command runs the flow."""


class PrefectRun(Run):
    def __init__(self, flow_run: FlowRun) -> None:
        self.id = str(runtime.root_flow_run_id)
        self.scheduled = flow_run.auto_scheduled
        self._terminal = watcher.get()
        self._bar: UUID | None = None
        self._next_update = time.monotonic() + PROGRESS_SECONDS
        #: The state of the task that made each result, by the result's id(), and that of the latest task.
        self._makers: dict[int, State[None]] = {}
        self._latest: list[State[None]] = []
        #: What tells the tasks of a pipeline's flows apart, as each flow has an `ingest`.
        self._suffix = ""

    def perform(self, name: str, step: Callable[..., T], arguments: Sequence[Any]) -> T:
        """Run a step as a task, with an edge from each task that made one of its arguments.

        Prefect is given those tasks' states and never the values, which it would walk item by item and keep.
        The first step of a flow has no argument, so it follows the flow before it.
        """
        # Prefect keeps the task's function too, so both lists are empty by the time that the task has ended.
        calls = [partial((self._terminal or Run()).perform, name, step, arguments)]
        results: list[T] = []

        def work() -> None:
            with _without_credentials():
                results.append(calls.pop()())

        upstream = [self._makers[id(argument)] for argument in arguments if id(argument) in self._makers]
        task = Task(
            work, name=name, task_run_name=name + self._suffix, cache_policy=NO_CACHE, persist_result=False
        )
        state = task(wait_for=upstream or self._latest, return_state=True)
        state.result()  # This raises the step's error, if it had one.
        self._makers[id(results[0])], self._latest = state, [state]
        return results.pop()

    def retried(self, name: str, work: Callable[[], T]) -> T:
        """After a transient fault the flow starts again, and resumes from what it has saved."""
        self._suffix = "" if name == runtime.flow_name else f" ({name})"
        for delay in [*RETRY_DELAYS, None]:
            try:
                with _without_credentials():
                    result = work()
                break
            except Exception as error:
                if delay is None or not may_pass(error):
                    raise
                self.warn(f"{name} met a fault and will be tried again in {delay:g} s: {error!r}")
            time.sleep(delay)
        if self._bar:
            self._show(100, f"{name}: done")
            self._bar = None
        return result

    def progress(self, name: str, done: float, total: float, detail: str = "") -> None:
        if self._terminal:
            self._terminal.progress(name, done, total, detail)
        if time.monotonic() >= self._next_update:
            self._show(min(100, 100 * done / total) if total else 0, f"{name} {detail}")

    def _show(self, percent: float, about: str) -> None:
        try:
            if self._bar:
                update_progress_artifact(self._bar, percent, escape(about))
            else:
                self._bar = create_progress_artifact(percent, description=escape(about))  # type: ignore[assignment]
            self._next_update = time.monotonic() + PROGRESS_SECONDS
        except HTTPError:  # A failed update of the progress bar must not fail the run.
            self._next_update = time.monotonic() + PROGRESS_BACKOFF_SECONDS

    def warn(self, message: str) -> None:
        get_run_logger().warning("%s", without_credentials(message))
        if self._terminal:
            self._terminal.warn(message)


@contextmanager
def _without_credentials() -> Iterator[None]:
    """Prefect logs an error's whole chain, in which a library may have quoted a URL as it was given."""
    try:
        yield
    except Exception as error:
        if (told := "".join(format_exception(error))) == without_credentials(told):
            raise
        kind = UserError if isinstance(error, UserError) else OSError if may_pass(error) else RuntimeError
        raise kind(without_credentials(str(error))) from None


def _no_traceback_for_mistakes(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(record.exc_info[1], UserError):
        record.exc_info = None
    return True


for _name in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_name).addFilter(_no_traceback_for_mistakes)
