"""The Prefect flows, which run those of flows.py. Each takes a whole job, and returns what `--json` prints."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Annotated, Any

from prefect import Flow, State, get_run_logger
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.states import Completed
from pydantic.json_schema import SkipJsonSchema

from nncore.errors import Unfinished, without_credentials
from nncore.spec import Pipeline
from nncore.store.registry import Registry
from thetapipe import jobs
from thetapipe.notify import tell
from thetapipe.reports.phrases import Result
from thetapipe.reports.report import sentences
from thetapipe.serving import api, outcome, runner, silence
from thetapipe.serving.events import announce_promotion
from thetapipe.serving.parameters import Request, without_secrets
from thetapipe.serving.tasks import PrefectRun
from thetapipe.settings import job_name

File = Annotated[Any, SkipJsonSchema()]
"""The pipeline file behind a deployment, of which `job` then holds only what the form shows."""

CRASHED = "It crashed or was killed before it could finish. Its page in the Prefect UI has the details."

# This cannot wait for a flow's body: a run whose server has just died would retry for minutes before it got there.
runner.follow_serve()


def tell_of_crash(flow: Any, flow_run: FlowRun, state: State[Any] | None = None) -> None:
    """Prefect's runner calls this when the process of a deployment's run has died."""
    request = Request.of(flow.name, flow_run.parameters.get("job"), flow_run.parameters.get("file"))
    if flow_run.deployment_id and (job := request.pipeline()):
        tell(job, {}, CRASHED, flow.name)
        if job.name:
            outcome.show_status(job)


class JobFlow[**P](Flow[P, Result]):
    """A flow that keeps secrets from Prefect, and never falls back on Prefect's open server."""

    def __init__(self, fn: Callable[P, Any]) -> None:
        # A run validates its job itself, so that a mistake is reported like any other failure.
        super().__init__(fn, persist_result=False, validate_parameters=False, on_crashed=[tell_of_crash])

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return dict(without_secrets({name: each for name, each in parameters.items() if each is not None}))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with nullcontext() if FlowRunContext.get() else api.connected():
            return super().__call__(*args, **kwargs)


@JobFlow
def train(job: Pipeline, file: File = None) -> State[Result]:
    """Train a network, save it as a version, and promote it if it passes the gate."""
    return _perform(Request.of("train", job, file))


@JobFlow
def evaluate(job: Pipeline, file: File = None) -> State[Result]:
    """Evaluate a version on labelled rows."""
    return _perform(Request.of("evaluate", job, file))


@JobFlow
def score(job: Pipeline, file: File = None) -> State[Result]:
    """Score the files that are new or changed."""
    return _perform(Request.of("score", job, file))


@JobFlow
def pipeline(job: Pipeline, file: File = None) -> State[Result]:
    """Train and gate, then score and evaluate with the champion. A section without data is left out."""
    return _perform(Request.of("pipeline", job, file))


@JobFlow
def promote(job: Pipeline, version: str, reason: str, file: File = None) -> State[Result]:
    """Make a version the champion, whatever the gate said."""
    return _perform(Request.of("promote", job, file), partial(jobs.promote, version=version, reason=reason))


@JobFlow
def rollback(job: Pipeline, reason: str, file: File = None) -> State[Result]:
    """Go back to the champion before this one."""
    return _perform(Request.of("rollback", job, file), partial(jobs.rollback, reason=reason))


def _perform(request: Request, move: Callable[[Pipeline], Result] | None = None) -> State[Result]:
    """Do what the current flow run was asked for, and give its last state.

    A failure is returned and not raised, or Prefect would log a traceback for it. Callers still get the error.
    """
    context = FlowRunContext.get()
    assert context and context.flow_run and context.flow
    flow_run, run, known = context.flow_run, PrefectRun(context.flow_run), request.pipeline()
    # A name that Prefect made up for a run that someone started cannot be told from one that they typed.
    named = context.flow.flow_run_name or (flow_run.deployment_id and not run.unattended)
    title = "" if named else f"{request.flow} {job_name(known) if known else ''}".strip()
    job: Pipeline | None = None
    results: dict[str, Result] = {}
    failed: State[Result] | None = None
    with silence.heartbeats(flow_run):
        with _only_warning(run, "The run could not be named"):
            outcome.label(flow_run, title, {})
        try:
            runner.begin_deployed_run(flow_run)
            job = request.job()
            if move:
                results["promote"] = move(job)
            else:
                _run_flows(request.flow, job, run, results)
        except Exception as error:
            failed = outcome.failed(error)
        except BaseException as ending:
            # Only Prefect knows whether a deployment's run crashed or was cancelled, so that is left to its hook.
            if known and not (flow_run.deployment_id or isinstance(ending, KeyboardInterrupt)):
                tell(known, results, CRASHED, request.flow)
            raise
        with _only_warning(run, "The run could not be labelled"):
            outcome.label(flow_run, title, results)
        _finish(request, job, known, run, results, str(failed.message) if failed else "")
    if failed:
        return failed
    result = results if request.flow == "pipeline" else next(iter(results.values()))
    return Completed(message=without_credentials(outcome.headline(results)), data=result)


def _run_flows(name: str, job: Pipeline, run: PrefectRun, results: dict[str, Result]) -> None:
    """Run the flow, or those of a pipeline in turn, as the tasks of the current flow run."""
    flows = [name]
    if name == "pipeline":
        flows = [flow for flow in ("train", "score", "evaluate") if getattr(job, flow).data] or ["train"]
        run.retried(name, partial(jobs.check_places, job, run.scheduled))

    def work(flow: str) -> Result:
        reason = (run.unattended or len(flows) > 1) and flow != "train" and jobs.idle(flow, job)
        return {"skipped": reason} if reason else jobs.FLOWS[flow](job, run)

    for flow in flows:
        try:
            results[flow] = run.retried(flow, partial(work, flow))
        except Unfinished as unfinished:
            results[flow] = unfinished.result
            raise
        finally:
            if flow in results:
                get_run_logger().info("%s", " ".join(sentences(flow, results[flow])))


def _finish(
    request: Request,
    job: Pipeline | None,
    known: Pipeline | None,
    run: PrefectRun,
    results: dict[str, Result],
    failure: str,
) -> None:
    if not (ran := job or known):
        return
    # The event is sent late, so that the scoring that it triggers does not race this run's own.
    if {"promoted", "rolled-back"} & set(outcome.tags(results)):
        announce_promotion(ran.model, (results.get("promote") or results["train"])["version"], ran.name)
    with _only_warning(run, "The report could not be made"):
        outcome.leave_report(request.flow, ran, results, failure)
    # An experiment from the form that was refused, or that wrote elsewhere, says nothing about the pipeline.
    if run.unattended or not (known and request.altered()) or (results and _places(ran) == _places(known)):
        tell(ran, results, failure, request.flow)
    if known and known.name:
        with _only_warning(run, "The status could not be shown"):
            get_run_logger().info("%s", f"The status of {known.name}: {outcome.show_status(known)}")


def _places(job: Pipeline) -> tuple[str, str]:
    return Registry.parse(job.model)[0].url, job.score.out


@contextmanager
def _only_warning(run: PrefectRun, loss: str) -> Iterator[None]:
    """The work is done and saved, so failing now would only have it done again."""
    try:
        yield
    except Exception as error:
        run.warn(f"{loss}: {error!r}")
