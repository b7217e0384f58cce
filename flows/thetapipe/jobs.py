"""The stages of a job, with or without Prefect. Each imports the engine only when it is called."""

import os
from glob import glob
from typing import TYPE_CHECKING

from nncore.errors import UserError, without_credentials
from nncore.spec import Pipeline
from nncore.stages.run import Run
from thetapipe.summary import Result

if TYPE_CHECKING:
    from nncore.store.registry import Registry


class HeldBack(UserError):
    """Scores were made but not published. Their readers wait in vain, so the run counts as failed."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return f"The scores for {self.result['out']} were held back for drift. `drift: warn` publishes them."


def train(job: Pipeline, run: Run) -> Result:
    from nncore.stages.train import train

    return train(job, run)


def evaluate(job: Pipeline, run: Run) -> Result:
    from nncore.stages.evaluate import evaluate

    return evaluate(job, run)


def score(job: Pipeline, run: Run) -> Result:
    from nncore.stages.score import score

    if not (result := score(job, run))["published"]:
        raise HeldBack(result)
    return result


STAGES = {"train": train, "evaluate": evaluate, "score": score}


def open_registry(model: str) -> tuple["Registry", str]:
    from nncore.store.registry import Registry

    return Registry.parse(model)


def idle(stage: str, job: Pipeline) -> str:
    """Why `score` or `evaluate` has nothing to do yet, if so. Unattended, that is no failure."""
    from nncore.sources import find

    if not open_registry(job.model)[0].versions():
        return f"Nothing to {stage}: no version has been trained yet."
    places = [place for place in job.evaluate.data if "://" in place or os.path.exists(place) or glob(place)]
    if stage == "evaluate" and not find(places, allow_empty=True):
        return without_credentials(
            f"Nothing to evaluate: no file has arrived in {' or '.join(job.evaluate.data)}"
        )
    return ""
