"""A job's four deployments, served here or registered on a work pool."""

import asyncio
import os
from hashlib import sha256
from uuid import UUID

import locket
from prefect.client.orchestration import get_client
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType

from nncore.errors import UserError, nearest, without_credentials
from nncore.spec import Pipeline
from thetapipe import flows
from thetapipe.command.terminal import say
from thetapipe.serving import api, runner, server
from thetapipe.serving.events import on_promotion
from thetapipe.serving.schedules import FLOWS, timetable

#: How often `serve` asks for due runs. Prefect's default of 10 s would delay a run that was started by hand.
POLL_SECONDS = 2


def deployments(job: Pipeline, pool: str | None = None) -> list[RunnerDeployment]:
    """One for each flow, stored under its documented entry point. Runs of one deployment wait for each other."""
    if (text := job.model_dump_json()) != without_credentials(text):
        raise UserError(
            f"{job.name}: a URL holds a password or a signed query, which Prefect would store and show. "
            "Take it out, and give credentials through the environment, as with AWS_PROFILE."
        )
    if banned := set(job.name) & set("/%&<>"):
        raise UserError(f"The name {job.name!r} cannot hold {min(banned)!r}. Set another `name:`.")
    return [
        RunnerDeployment.from_flow(
            getattr(flows, flow),
            name=job.name,
            parameters={"job": job.model_dump(mode="json")},
            schedules=timetable(job.schedule, flow),
            triggers=[on_promotion(job.model)] if flow == "score" and job.score.data else [],
            concurrency_limit=1,
            work_pool_name=pool,
            entrypoint_type=EntrypointType.MODULE_PATH,
        ).model_copy(update={"entrypoint": f"thetapipe.flows.{flow}"})
        for flow in FLOWS
    ]


def deploy(job: Pipeline, pool: str) -> None:
    made = deployments(job, pool)
    with api.connected(), get_client(sync_client=True) as client:
        try:
            client.read_work_pool(pool)
        except ObjectNotFound:
            pools = [each.name for each in client.read_work_pools()]
            hint = f"{nearest(pool, pools)} " if pools else ""
            remedy = f"`prefect work-pool create {pool} --type process` makes one."
            raise UserError(f"There is no work pool {pool!r}. {hint}{remedy}") from None
        for deployment in made:
            deployment.apply()
    say(*_listing(job), f"Run them with: prefect worker start --pool {pool}")


def serve(job: Pipeline, port: int) -> None:
    made = deployments(job)
    identity = sha256(f"{get_current_settings().api.url} {job.name}".encode()).hexdigest()[:16]
    lock = locket.lock_file(server.own_file(f"serve-{identity}.lock"), timeout=0)
    try:
        lock.acquire()
    except locket.LockError:
        raise UserError(f"{job.name} is already being served on this machine. Stop that first.") from None
    with api.connected(port, ui=True) as own_server:
        # Schedules stay on while nothing serves them, so that a missed tick is made up for.
        served = Runner(
            pause_on_shutdown=False, query_seconds=POLL_SECONDS, prefetch_seconds=POLL_SECONDS, limit=None
        )
        ids: list[UUID] = [served.add_deployment(deployment) for deployment in made]  # type: ignore[misc]
        runner.mark_crashed(ids, anywhere=own_server)
        say(*_listing(job), without_credentials(f"Prefect UI: {get_current_settings().ui_url}"))
        if own_server:
            say(f"Its password is in {server.password()[1]}.")
        say("Serving. Ctrl-C stops.")
        # PYTHONSAFEPATH keeps modules in the current folder from hiding installed ones.
        os.environ.update({runner.SERVED_BY: str(os.getpid()), "PYTHONSAFEPATH": "1"})
        asyncio.run(served.start())


def _listing(job: Pipeline) -> list[str]:
    def when(flow: str) -> str:
        starts = [f"{at} ({job.schedule.timezone})"] if (at := getattr(job.schedule, flow)) else []
        starts += ["after a promotion"] if flow == "score" and job.score.data else []
        return ", and ".join(starts) or "on request"

    return [f"{flow}/{job.name}: {when(flow)}" for flow in FLOWS]
