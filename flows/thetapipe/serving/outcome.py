"""How a run ended, where its owner looks: the list of runs, the run's report, the pipeline's status, `notify`."""

import logging
from datetime import UTC, datetime
from traceback import format_exception
from typing import Any

from prefect import State, get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.client.schemas.filters import ArtifactFilter
from prefect.client.schemas.objects import FlowRun
from prefect.settings import get_current_settings
from prefect.states import Failed
from slugify import slugify

from nncore.errors import UserError, may_pass, without_credentials
from nncore.spec import Pipeline
from nncore.store.registry import Registry
from thetapipe.reports import report, status
from thetapipe.reports.markdown import escape
from thetapipe.reports.phrases import Result
from thetapipe.settings import job_name
from thetapipe.status import status_of

#: The words by which the list of runs tells outcomes apart. States keep Prefect's names, which automations match.
TAGS = (
    "promoted",
    "kept",
    "trial",
    "damaged",
    "rolled-back",
    "scored",
    "drifted",
    "held",
    "bad-input",
    "idle",
)
#: The latest failure that was logged: the text of its error, and that of its state.
_stated: dict[str, str] = {}


def tags(results: dict[str, Result]) -> list[str]:
    found = []
    done = {
        flow: each for flow, each in results.items() if "skipped" not in each and not each.get("unchanged")
    }
    if train := done.get("train"):
        if train["promoted"]:
            found.append("promoted")
        elif not train["settings"].get("promote", True):
            found.append("trial")
        else:
            found += ["kept", "damaged"] if train["gate"].get("damage") else ["kept"]
    if move := done.get("promote"):
        moved = "rolled-back" if move["action"] == "rollback" else "promoted"
        found.append("kept" if move["version"] == move["previous"] else moved)
    if score := done.get("score"):
        trouble = {"held": score.get("files_held"), "bad-input": score["files_failed"]}
        if words := [word for word, files in trouble.items() if files]:
            found += words
        elif score["files_scored"]:
            found.append("drifted" if score["drift"] else "scored")
    return found or (["idle"] if results and "evaluate" not in done else [])


def headline(results: dict[str, Result]) -> str:
    return " ".join(report.sentences(flow, result)[0] for flow, result in results.items())


def failed(error: Exception) -> State[Any]:
    """Log what went wrong, and give the state of a run that it ends. Only a fault in the code has a traceback."""
    plain = isinstance(error, UserError | OSError) and str(error)
    cause = without_credentials(plain or f"{type(error).__name__}: {error}")
    way = "" if plain or may_pass(error) else "".join(format_exception(error)[:-1])
    get_run_logger().error("%s", without_credentials(way) + cause)
    state: State[Any] = Failed(message=cause, data=error)
    _stated.clear()
    _stated[str(error)] = str(state)
    return state


def label(run: FlowRun, title: str, results: dict[str, Result]) -> None:
    """Tag a run with its outcome. With a `title`, which a run has if nobody named it, name it likewise."""
    words = tags(results)
    began = (run.start_time or datetime.now(UTC)).astimezone(UTC)
    name = f"{title} {began:%F %T}" + (f": {', '.join(words)}" if words else "")
    with get_client(sync_client=True) as client:
        given = [
            tag for tag in run.tags if tag not in TAGS
        ]  # A retry replaces the outcome of the attempt before.
        client.update_flow_run(run.id, name=name if title else None, tags=[*given, *words])


def leave_report(flow: str, job: Pipeline, results: dict[str, Result], failure: str) -> None:
    track = Registry.parse(job.model)[0].evaluations() if "evaluate" in results else []
    page = report.markdown(job_name(job), results, track, failure and f"The run failed: {failure}")
    about = " ".join(filter(None, [headline(results), failure and "The run failed."]))
    create_markdown_artifact(page, key=slugify(f"{flow} {job_name(job)} report"), description=escape(about))


def show_status(job: Pipeline) -> str:
    """Renew the pipeline's status artifact, and give its address. It belongs to no run, so it outlasts the history."""
    key, now = slugify(f"{job.name} status"), status_of(job)
    content = {"data": status.markdown(now), "description": escape(status.headline(now))}
    with get_client(sync_client=True) as client:
        found = client.read_artifacts(artifact_filter=ArtifactFilter.model_validate({"key": {"any_": [key]}}))
        for artifact in found:  # There are two if the first two runs ended at the same moment.
            client.update_artifact(artifact.id, ArtifactUpdate.model_validate(content))
        shown = (
            found[0]
            if found
            else client.create_artifact(
                ArtifactCreate.model_validate({"key": key, "type": "markdown", **content})
            )
        )
    return without_credentials(f"{get_current_settings().ui_url}/artifacts/artifact/{shown.id}")


def _cause_once(record: logging.LogRecord) -> bool:
    """A run logs the cause of its failure itself. Prefect would repeat it with the state, and as its process ends."""
    if record.exc_info and str(record.exc_info[1]) in _stated:
        return False
    if any(record.getMessage() == f"Finished in state {state}" for state in _stated.values()):
        record.msg, record.args = "Finished in state Failed", ()
    return True


for _name in ("prefect.flow_runs", "prefect.engine"):
    logging.getLogger(_name).addFilter(_cause_once)
