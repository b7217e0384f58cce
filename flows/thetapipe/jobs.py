"""What the commands and the Prefect flows share: the flow of each section of a job, and its registry."""

from nncore.errors import UserError, without_credentials
from nncore.spec import Pipeline
from nncore.store.registry import Registry
from thetapipe import flows
from thetapipe.reports.phrases import Result

FLOWS = {"train": flows.training, "evaluate": flows.evaluation, "score": flows.scoring}


def whole_registry(model: str, command: str) -> Registry:
    """The registry, for a command that would otherwise ignore a version that the user named."""
    registry, ref = Registry.parse(model)
    if ref != "champion":
        raise UserError(f"`{command}` takes a registry, not a version. Leave @{ref} out of --model.")
    return registry


def promote(job: Pipeline, version: str | int, reason: str) -> Result:
    registry, _ = Registry.parse(job.model)
    previous, number = registry.resolve(), registry.resolve(str(version).strip().removeprefix("@"))
    registry.promote(number, reason := _reason(reason))
    return {"action": "promote", "version": number, "previous": previous, "reason": reason}


def rollback(job: Pipeline, reason: str) -> Result:
    registry, _ = Registry.parse(job.model)
    previous, number = registry.resolve(), registry.rollback(reason := _reason(reason))
    return {"action": "rollback", "version": number, "previous": previous, "reason": reason}


def _reason(typed: str) -> str:
    if not (reason := without_credentials(" ".join(str(typed or "").split()))):
        raise UserError("The champion was not changed. Give a reason, for the registry's log.")
    return reason


def check_places(job: Pipeline, scheduled: bool) -> None:
    """Refuse a misspelt place that a pipeline run would otherwise come to only after its training."""
    from nncore.scoring import outputs
    from nncore.sources import find
    from nncore.store.folder import Folder
    from nncore.store.served import folder_of

    if job.score.data:
        outputs.check_places(job.score, scheduled, lambda _: None)
    if job.evaluate.data:
        find([] if job.evaluate.query else job.evaluate.data, allow_empty=True)
        scores = job.evaluate.scores
        if scores and not (job.score.data and scores == job.score.out) and not folder_of(scores).names(""):
            raise UserError(
                f"There are no scores in {Folder.at(scores).shown()}. Check `scores` under `evaluate`."
            )


def idle(flow: str, job: Pipeline) -> str:
    """Why `score` or `evaluate` has nothing to do yet, if so. In an unattended run, that is not a failure."""
    from nncore.sources import find

    empty = flow == "evaluate" and not (job.evaluate.query or find(job.evaluate.data, allow_empty=True))
    if not Registry.parse(job.model)[0].versions():
        return f"Nothing to {flow}: no version has been trained yet."
    places = without_credentials(" or ".join(job.evaluate.data))
    return f"Nothing to evaluate: no file has arrived in {places}" if empty else ""
