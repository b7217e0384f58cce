"""What the commands and the Prefect flows share: the flow of each section of a job, and its registry."""

from glob import glob
from typing import TYPE_CHECKING

from nncore.errors import Unfinished, UserError, without_credentials
from nncore.run import Run
from nncore.spec import Pipeline
from thetapipe import flows
from thetapipe.reports.summary import Result

if TYPE_CHECKING:
    from nncore.store.registry import Registry


def score(job: Pipeline, run: Run) -> Result:
    if not (result := flows.scoring(job, run))["published"]:
        # Their readers wait in vain, so the run counts as failed.
        message = f"The scores for {result['out']} were held back for drift. `drift: warn` publishes them."
        raise Unfinished(message, result)
    return result


STAGES = {"train": flows.training, "evaluate": flows.evaluation, "score": score}


def open_registry(model: str) -> tuple["Registry", str]:
    from nncore.store.registry import Registry

    return Registry.parse(model)


def whole_registry(model: str, command: str) -> "Registry":
    """The registry, for a command that would otherwise pass over a version that the user named."""
    registry, ref = open_registry(model)
    if ref != "champion":
        raise UserError(f"`{command}` takes a registry, not a version. Leave @{ref} out of --model.")
    return registry


def idle(stage: str, job: Pipeline) -> str:
    """Why `score` or `evaluate` has nothing to do yet, if so. Unattended, that is no failure."""
    from nncore.sources import find

    if not open_registry(job.model)[0].versions():
        return f"Nothing to {stage}: no version has been trained yet."
    if stage == "evaluate" and not find([*filter(_is_there, job.evaluate.data)], allow_empty=True):
        return without_credentials(
            f"Nothing to evaluate: no file has arrived in {' or '.join(job.evaluate.data)}"
        )
    return ""


def _is_there(place: str) -> bool:
    from nncore.sources.files import split_glob

    if "://" in place:
        return True
    root, pattern = split_glob(place)
    return not pattern or bool(glob(pattern, root_dir=root, recursive=True))
