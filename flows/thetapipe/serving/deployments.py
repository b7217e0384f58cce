"""A pipeline's deployments, served here or registered on a work pool."""

import asyncio
import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import copy_context
from hashlib import sha256
from typing import Any, NamedTuple
from uuid import UUID

import locket
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType
from slugify import slugify

from nncore.errors import UserError, nearest, without_credentials
from nncore.spec import Pipeline
from thetapipe.command.terminal import note, say
from thetapipe.pipeline_file import PipelineFile
from thetapipe.serving import api, forms, outcome, prefect_flows, runner, server, silence
from thetapipe.serving.events import on_promotion
from thetapipe.serving.parameters import storable
from thetapipe.serving.schedules import FLOWS, timetable
from thetapipe.variables import filled, has_variable

#: How often `serve` asks for due runs. Prefect's default of 10 s would delay a run that was started by hand.
POLL_SECONDS = 2
#: How often `serve` renews the status artifacts, since inputs arrive and schedules fall overdue between runs.
STATUS_SECONDS = 300


class Deployment(NamedTuple):
    flow: str
    definition: RunnerDeployment
    form: forms.Json

    def register(self, apply: Callable[[RunnerDeployment], Any]) -> UUID:
        """Prefect makes a form of the flow's signature, which this one then replaces."""
        registered: UUID = apply(self.definition)
        # A caller of the API may give settings as a pipeline file does, so the run validates them and not Prefect.
        update = DeploymentUpdate(
            parameter_openapi_schema=self.form, enforce_parameter_schema=self.flow in forms.MOVES
        )
        with get_client(sync_client=True) as client:
            client.update_deployment(registered, update)
        return registered


def deployments(file: PipelineFile, pool: str | None = None) -> list[Deployment]:
    """One for each flow, stored under its documented entry point. Runs of one deployment wait for each other."""
    # The workers fill in the variables, but for those of the name and the schedules, which are needed now.
    job = file.outline(anchored=True) if pool else file.job()
    filled({key: file.settings.get(key) for key in ("name", "schedule")}, file.place)
    file.checked(job)
    if banned := set(job.name) & set("/%&<>"):
        raise UserError(f"The name {job.name!r} cannot hold {min(banned)!r}. Set another `name:`.")
    stored = storable(
        file._replace(settings=file.settings | {"name": job.name, "schedule": job.schedule.model_dump()}),
        served=not pool,
    )
    model = "" if pool and has_variable(file.settings["model"]) else job.model

    def deployment(flow: str) -> Deployment:
        schema, values = forms.form(flow, stored)
        made = RunnerDeployment.from_flow(
            getattr(prefect_flows, flow),
            name=job.name,
            parameters=values | {"file": stored._asdict()},
            schedules=timetable(job.schedule, flow) if flow in FLOWS else [],
            triggers=[on_promotion(model, job.name)] if flow == "score" and job.score.data else [],
            concurrency_limit=1,
            enforce_parameter_schema=False,
            work_pool_name=pool,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        entrypoint = f"thetapipe.flows.{flow}" if flow in FLOWS else f"thetapipe.{flow}"
        return Deployment(flow, made.model_copy(update={"entrypoint": entrypoint}), schema)

    return [deployment(flow) for flow in (*FLOWS, *forms.MOVES)]


def deploy(file: PipelineFile, pool: str) -> None:
    made = deployments(file, pool)
    with api.connected(), get_client(sync_client=True) as client:
        try:
            client.read_work_pool(pool)
        except ObjectNotFound:
            pools = [each.name for each in client.read_work_pools()]
            hint = f"{nearest(pool, pools)} " if pools else ""
            remedy = f"`prefect work-pool create {pool} --type process` makes one."
            raise UserError(f"There is no work pool {pool!r}. {hint}{remedy}") from None
        for deployment in made:
            deployment.register(RunnerDeployment.apply)
        silence.watch(client)
    say(*_listing(file.outline()), f"Run them with: prefect worker start --pool {pool}")


def serve(files: list[PipelineFile], port: int) -> None:
    jobs = [file.job() for file in files]
    _refuse_shared_names(files, jobs)
    made = [deployment for file in files for deployment in deployments(file)]
    with ExitStack() as stack:
        for job in jobs:
            identity = sha256(f"{get_current_settings().api.url} {job.name}".encode()).hexdigest()[:16]
            try:
                stack.enter_context(locket.lock_file(server.own_file(f"serve-{identity}.lock"), timeout=0))
            except locket.LockError:
                raise UserError(
                    f"{job.name} is already being served on this machine. Stop that first."
                ) from None
        own_server = stack.enter_context(api.connected(port, ui=True))
        # Schedules stay on while nothing serves them, so that a missed tick is made up for.
        served = Runner(
            pause_on_shutdown=False, query_seconds=POLL_SECONDS, prefetch_seconds=POLL_SECONDS, limit=None
        )
        flows = {each.register(served.add_deployment): each.flow for each in made}
        for run in runner.mark_crashed([*flows], anywhere=own_server):
            assert run.deployment_id
            prefect_flows.tell_of_crash(getattr(prefect_flows, flows[run.deployment_id]), run)
        runner.skip_missed_ticks([*flows])
        say(*(line for job in jobs for line in _listing(job)))
        say(without_credentials(f"Prefect UI: {get_current_settings().ui_url}"))
        if own_server:
            say(f"Its password is in {server.password()[1]}.")
        say(*(f"Status of {job.name}: {outcome.show_status(job)}" for job in jobs))
        say("Serving. Ctrl-C stops.")
        # PYTHONSAFEPATH keeps modules in the current folder from hiding installed ones.
        os.environ.update({runner.SERVED_BY: str(os.getpid()), "PYTHONSAFEPATH": "1"})
        threading.Thread(target=copy_context().run, args=[_keep_status_fresh, jobs], daemon=True).start()
        asyncio.run(served.start())


def _refuse_shared_names(files: list[PipelineFile], jobs: list[Pipeline]) -> None:
    """Names that differ only in case or punctuation would share the keys of their artifacts."""
    seen: dict[str, str] = {}
    for file, job in zip(files, jobs, strict=True):
        if (key := slugify(job.name)) in seen:
            raise UserError(f"{seen[key]} and {file.path} are both named {key!r}. Give one another `name:`.")
        seen[key] = file.path


def _keep_status_fresh(jobs: list[Pipeline]) -> None:
    while True:
        time.sleep(STATUS_SECONDS)
        for job in jobs:
            try:
                outcome.show_status(job)
            except Exception as error:  # The server may be restarting, and serving goes on all the same.
                note(
                    "warning", without_credentials(f"The status of {job.name} could not be shown: {error!r}")
                )


def _listing(job: Pipeline) -> list[str]:
    def when(flow: str) -> str:
        starts = [f"{at} ({job.schedule.timezone})"] if (at := getattr(job.schedule, flow, "")) else []
        starts += ["after a promotion"] if flow == "score" and job.score.data else []
        return ", and ".join(starts) or "on request"

    return [f"{flow}/{job.name}: {when(flow)}" for flow in (*FLOWS, *forms.MOVES)]
