"""A run under Prefect: steps are tasks, progress is an artifact, and transient faults are retried."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from traceback import format_exception
from typing import Any
from uuid import UUID

from httpx import HTTPError
from prefect import State, Task, get_run_logger
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import FlowRun
from prefect.runtime import flow_run as runtime
from prefect.states import Failed

from nncore.errors import Unfinished, UserError, may_pass, without_credentials
from nncore.run import Run
from thetapipe.reports.markdown import escape

#: The seconds before each retry. Together they outlast the restart of a worker or a short outage of a store.
RETRY_DELAYS = [5.0, 30.0, 120.0]
#: The seconds between updates of the progress artifact, each of which is a request; and after one has failed.
PROGRESS_SECONDS, PROGRESS_BACKOFF_SECONDS = 2.0, 600.0
#: A long step logs how far it has come after so many seconds, and then ever less often, but at least this often.
FIRST_LOG_SECONDS, MAX_LOG_SECONDS = 4.0, 60.0

watcher: ContextVar[Run | None] = ContextVar("watcher", default=None)
"""The terminal, when the command runs the flow."""


class PrefectRun(Run):
    def __init__(self, flow_run: FlowRun) -> None:
        self.id = str(runtime.root_flow_run_id)
        self.scheduled = flow_run.auto_scheduled
        #: Whether a schedule or a promotion started the run, and not a person.
        self.unattended = self.scheduled or bool(
            flow_run.created_by and flow_run.created_by.type == "AUTOMATION"
        )
        self._terminal = watcher.get()
        self._bar: UUID | None = None
        self._next_update = time.monotonic() + PROGRESS_SECONDS
        self._log_seconds = FIRST_LOG_SECONDS
        self._next_log = time.monotonic() + FIRST_LOG_SECONDS
        #: The state of the task that made each result, by the result's id(), and that of the latest task.
        self._makers: dict[int, State[Any]] = {}
        self._latest: list[State[Any]] = []
        #: What tells the tasks of a pipeline's flows apart, as each flow has an `ingest`.
        self._suffix = ""

    def perform[T](self, name: str, step: Callable[..., T], arguments: Sequence[Any]) -> T:
        """Run a step as a task, with an edge from each task that made one of its arguments.

        Prefect is given those tasks' states and never the values, which it would walk item by item and keep.
        The first step of a flow has no argument, so it follows the flow before it.
        """
        # Prefect keeps the task's function too, so these lists are empty by the time that the task has ended.
        calls = [partial((self._terminal or Run()).perform, name, step, arguments)]
        results: list[T] = []
        errors: list[Exception] = []

        def work() -> State[None] | None:
            try:
                results.append(calls.pop()())
            except Exception as error:  # The run states the cause, so the task must not log it too.
                errors.append(error)
                return Failed(message="This step could not be finished.")
            return None

        upstream = [self._makers[id(argument)] for argument in arguments if id(argument) in self._makers]
        task = Task(
            work, name=name, task_run_name=name + self._suffix, cache_policy=NO_CACHE, persist_result=False
        )
        state = task(wait_for=upstream or self._latest, return_state=True)
        if errors:
            raise errors.pop()
        state.result()  # This raises a fault of Prefect's own.
        self._makers[id(results[0])], self._latest = state, [state]
        return results.pop()

    def retried[T](self, name: str, work: Callable[[], T]) -> T:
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
        if detail and time.monotonic() >= self._next_log:
            get_run_logger().info("%s", f"{name}, at {done:,.0f} of at most {total:,.0f}: {detail}")
            self._log_seconds = min(MAX_LOG_SECONDS, 1.5 * self._log_seconds)
            self._next_log = time.monotonic() + self._log_seconds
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
    """A caller's flow logs an error's whole chain, in which a library may have quoted a URL as it was given."""
    try:
        yield
    except Exception as error:
        if (told := "".join(format_exception(error))) == without_credentials(told):
            raise
        if isinstance(error, Unfinished):
            raise Unfinished(without_credentials(str(error)), error.result) from None
        kind = UserError if isinstance(error, UserError) else OSError if may_pass(error) else RuntimeError
        raise kind(without_credentials(str(error))) from None
