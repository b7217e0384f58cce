"""Runs on a work pool send heartbeats, and the server marks one that falls silent as crashed.

Prefect frees a dead run's slot when its lease ends. But a stock server keeps leases in memory, so after a restart
such a run would hold its deployment's only slot for good. An automation is kept in the database.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from datetime import timedelta

from httpx import HTTPError
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.events import AutomationCore, ChangeFlowRunState, EventTrigger, Posture, emit_event

AUTOMATION = "thetapipe: mark silent runs as crashed"
ALIVE, ENDED = "thetapipe.run.alive", "thetapipe.run.ended"
#: The seconds between heartbeats, and those without one after which a run counts as dead.
HEARTBEAT_SECONDS, SILENCE_SECONDS = 10, 120


def watch(client: SyncPrefectClient) -> None:
    """Give the server the automation, unless it has it. One serves all pipelines."""
    if client.read_automations_by_name(AUTOMATION):
        return
    ends = [f"prefect.flow-run.{state}" for state in ("Completed", "Failed", "Crashed", "Cancelled")]
    trigger = EventTrigger(
        after={ALIVE},
        expect={ALIVE, ENDED, *ends},
        match={"prefect.resource.id": "prefect.flow-run.*"},
        for_each={"prefect.resource.id"},
        posture=Posture.Proactive,
        threshold=1,
        within=timedelta(seconds=SILENCE_SECONDS),
    )
    action = ChangeFlowRunState(state=StateType.CRASHED, message="Its process stopped sending heartbeats.")
    client.create_automation(AutomationCore(name=AUTOMATION, trigger=trigger, actions=[action]))


@contextmanager
def heartbeats(run: FlowRun) -> Iterator[None]:
    if not run.work_pool_name:
        yield
        return
    # `prefect deploy` makes no automation. A worker that may not make one can still do the work.
    with suppress(HTTPError), get_client(sync_client=True) as client:
        watch(client)
    resource, stop = {"prefect.resource.id": f"prefect.flow-run.{run.id}"}, threading.Event()

    def beat() -> None:
        emit_event(ALIVE, resource)
        while not stop.wait(HEARTBEAT_SECONDS):
            emit_event(ALIVE, resource)

    thread = threading.Thread(target=copy_context().run, args=[beat], daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    # The last heartbeat may reach the server after the run's last state, but never after this event.
    emit_event(ENDED, resource)
