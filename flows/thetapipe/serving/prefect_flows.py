"""The four Prefect flows, which run those of flows.py. Each takes a whole job, and returns what `--json` prints."""

import json
from collections.abc import Callable
from contextlib import nullcontext
from datetime import UTC, datetime
from functools import partial
from typing import Any

from prefect import Flow, get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.context import FlowRunContext
from prefect.runtime import flow_run as runtime
from slugify import slugify

from nncore.errors import Unfinished, without_credentials
from nncore.spec import Pipeline
from nncore.store.registry import Registry
from thetapipe import jobs
from thetapipe.reports import report
from thetapipe.reports.markdown import escape
from thetapipe.reports.phrases import Result
from thetapipe.reports.report import sentences
from thetapipe.serving import api, runner
from thetapipe.serving.events import announce_promotion
from thetapipe.serving.tasks import PrefectRun
from thetapipe.settings import job_name, validate

# This cannot wait for a flow's body: a run whose server has just died would retry for minutes before it got there.
runner.follow_serve()


class JobFlow(Flow[[Pipeline], Result]):
    """A flow that keeps credentials from Prefect, and never falls back on Prefect's open server."""

    def __init__(self, fn: Callable[[Pipeline], Result]) -> None:
        def run_name() -> str:
            return f"{fn.__name__} {job_name(runtime.parameters['job'])} {datetime.now(UTC):%F %T}"

        super().__init__(fn, flow_run_name=run_name, persist_result=False)

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        text = json.dumps(
            parameters, default=lambda job: job.model_dump() if isinstance(job, Pipeline) else ""
        )
        return dict(json.loads(without_credentials(text)))

    def validate_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return {"job": validate(parameters.get("job", {}), lambda key: ".".join(map(str, key[:2])) or "job")}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with nullcontext() if FlowRunContext.get() else api.connected():
            return super().__call__(*args, **kwargs)


@JobFlow
def train(job: Pipeline) -> Result:
    """Train a network, save it as a version, and promote it if it passes the gate."""
    return _perform(job, "train")["train"]


@JobFlow
def evaluate(job: Pipeline) -> Result:
    """Evaluate a version on labelled rows."""
    return _perform(job, "evaluate")["evaluate"]


@JobFlow
def score(job: Pipeline) -> Result:
    """Score the files that are new or changed."""
    return _perform(job, "score")["score"]


@JobFlow
def pipeline(job: Pipeline) -> Result:
    """Train and gate, then score and evaluate with the champion. A section without data is left out."""
    flows = [flow for flow in ("train", "score", "evaluate") if getattr(job, flow).data]
    return _perform(job, *flows or ["train"])


def _perform(job: Pipeline, *flows: str) -> dict[str, Result]:
    """Run these flows in turn, as the tasks of the current flow run, and leave one report."""
    context = FlowRunContext.get()
    assert context and context.flow_run
    runner.begin_deployed_run(context.flow_run)
    run = PrefectRun(context.flow_run)
    creator = context.flow_run.created_by
    unattended = run.scheduled or len(flows) > 1 or bool(creator and creator.type == "AUTOMATION")

    def work(flow: str) -> Result:
        reason = unattended and flow != "train" and jobs.idle(flow, job)
        return {"skipped": reason} if reason else jobs.FLOWS[flow](job, run)

    results: dict[str, Result] = {}
    try:
        for flow in flows:
            results[flow] = run.retried(flow, partial(work, flow))
            get_run_logger().info("%s", " ".join(sentences(flow, results[flow])))
    except Exception as error:
        if isinstance(error, Unfinished):
            results["score"] = error.result
        _finish(job, run, results, without_credentials(f"The run failed: {error}"))
        raise
    _finish(job, run, results)
    return results


def _finish(job: Pipeline, run: PrefectRun, results: dict[str, Result], failure: str = "") -> None:
    # The event is sent last, so that the scoring that it triggers does not race this run's own.
    if results.get("train", {}).get("promoted"):
        announce_promotion(job.model, results["train"]["version"])
    try:
        track = Registry.parse(job.model)[0].evaluations() if "evaluate" in results else []
        page = report.markdown(job_name(job), results, track, failure)
        key = slugify(f"{runtime.flow_name} {job_name(job)} report")
        headline = failure or " ".join(sentences(flow, result)[0] for flow, result in results.items())
        create_markdown_artifact(page, key=key, description=escape(headline))
    except Exception as error:  # The work is done and saved; failing now would only have it done again.
        run.warn(f"The report could not be made: {error!r}")
