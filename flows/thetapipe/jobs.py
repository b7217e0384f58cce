"""What the commands and the Prefect flows share: the flow of each section of a job, and its registry."""

from glob import glob

from nncore.errors import Unfinished, UserError, without_credentials
from nncore.run import Run
from nncore.spec import Pipeline
from nncore.store.registry import Registry
from thetapipe import flows
from thetapipe.reports.phrases import Result


def score(job: Pipeline, run: Run) -> Result:
    if not (result := flows.scoring(job, run))["published"]:
        # Whoever reads the scores gets no new ones, so the run counts as failed.
        message = f"The scores for {result['out']} were held back for drift. `drift: warn` publishes them."
        raise Unfinished(message, result)
    return result


FLOWS = {"train": flows.training, "evaluate": flows.evaluation, "score": score}


def whole_registry(model: str, command: str) -> Registry:
    """The registry, for a command that would otherwise ignore a version that the user named."""
    registry, ref = Registry.parse(model)
    if ref != "champion":
        raise UserError(f"`{command}` takes a registry, not a version. Leave @{ref} out of --model.")
    return registry


def idle(flow: str, job: Pipeline) -> str:
    """Why `score` or `evaluate` has nothing to do yet, if so. In an unattended run, that is not a failure."""
    from nncore.sources import find

    if not Registry.parse(job.model)[0].versions():
        return f"Nothing to {flow}: no version has been trained yet."
    if flow == "evaluate" and not find([*filter(_may_exist, job.evaluate.data)], allow_empty=True):
        return without_credentials(
            f"Nothing to evaluate: no file has arrived in {' or '.join(job.evaluate.data)}"
        )
    return ""


def _may_exist(place: str) -> bool:
    from nncore.sources.files import split_glob

    if "://" in place:
        return True
    root, pattern = split_glob(place)
    return not pattern or bool(glob(pattern, root_dir=root, recursive=True))
