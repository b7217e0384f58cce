"""What keeps scheduled runs in order: ticks that pile up become one run, and dead runs free their slot."""

import os
import socket
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

import psutil
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Crashed

from nncore.arrays.machine import keep_freed_memory
from thetapipe.command.terminal import hide_library_warnings

SERVED_BY = "THETAPIPE_SERVE_PID"
"""The variable in which `serve` tells its runs its process id."""


def follow_serve() -> None:
    """If `serve` started this process, end when it does."""
    if (serve := int(os.getenv(SERVED_BY) or os.getpid())) != os.getpid():
        threading.Thread(target=_exit_with_parent, args=[serve], daemon=True).start()


def begin_deployed_run(run: FlowRun) -> None:
    """Begin a deployment's run. A scheduled one does the work of every tick that is already due."""
    if not run.deployment_id:
        return
    keep_freed_memory()  # A deployment's run has a process of its own.
    hide_library_warnings()  # The process is this run's own, and writes to the terminal of `serve`.
    with get_client(sync_client=True) as client:
        if os.getenv(SERVED_BY):
            client.update_flow_run(run.id, infrastructure_pid=f"{socket.gethostname()}:{os.getpid()}")
        if run.auto_scheduled:
            for missed in _due_ticks(client, run.deployment_id):
                _skip(client, missed, f"Run {run.id} caught up.")


def skip_missed_ticks(deployments: list[UUID]) -> None:
    """Leave each deployment its latest due tick, so that the others do not all ask for its slot."""
    with get_client(sync_client=True) as client:
        for deployment in deployments:
            ticks = _due_ticks(client, deployment)
            for missed in ticks[:-1]:
                _skip(client, missed, f"Run {ticks[-1].id} catches up.")


def _due_ticks(client: SyncPrefectClient, deployment: UUID) -> list[FlowRun]:
    """Oldest first. A tick that has run before is a retry that someone asked for, and is left out."""
    due = {"expected_start_time": {"before_": datetime.now(UTC)}, "tags": {"all_": ["auto-scheduled"]}}
    return [run for run in _runs(client, [deployment], ["SCHEDULED"], **due) if not run.run_count]


def _skip(client: SyncPrefectClient, tick: FlowRun, why: str) -> None:
    with suppress(ObjectNotFound):
        client.set_flow_run_state(tick.id, Cancelled(name="Skipped", message=why))


def mark_crashed(deployments: list[UUID], *, anywhere: bool) -> list[FlowRun]:
    """Mark as crashed the runs that a killed `serve` left: those of this machine, or of `anywhere`."""
    crashed = []
    with get_client(sync_client=True) as client:
        for run in _runs(client, deployments, ["PENDING", "RUNNING", "CANCELLING"]):
            host = (run.infrastructure_pid or "").rpartition(":")[0]
            if not run.work_pool_name and (anywhere or host in ("", socket.gethostname())):
                client.set_flow_run_state(run.id, Crashed(message="Its `serve` was killed."), force=True)
                crashed.append(run)
    return crashed


def _runs(
    client: SyncPrefectClient, deployments: list[UUID], states: list[str], **more: Any
) -> list[FlowRun]:
    """All such runs, oldest first. The API gives them a page at a time."""
    criteria = {"deployment_id": {"any_": deployments}, "state": {"type": {"any_": states}}, **more}
    wanted, runs = FlowRunFilter.model_validate(criteria), list[FlowRun]()
    while page := client.read_flow_runs(
        flow_run_filter=wanted, sort=FlowRunSort.EXPECTED_START_TIME_ASC, offset=len(runs)
    ):
        runs += page
    return runs


def _exit_with_parent(serve: int) -> None:
    """An orphan would overlap with the run that replaces it. Ending abruptly is safe: flows resume."""
    while serve in [parent.pid for parent in psutil.Process().parents()]:
        time.sleep(1)
    os._exit(1)
