"""The stages of a job, with or without Prefect. Each imports the engine only when it is called."""

from collections.abc import Callable, Iterator

from nncore.errors import UserError
from nncore.spec import Input, Pipeline
from nncore.stages.run import Run
from thetapipe.summary import Result

Stage = Callable[[Pipeline, Run], Result]


def train(job: Pipeline, run: Run) -> Result:
    from nncore.stages.train import train

    return train(job, run)


def evaluate(job: Pipeline, run: Run) -> Result:
    from nncore.stages.evaluate import evaluate

    return evaluate(job, run)


def score(job: Pipeline, run: Run) -> Result:
    from nncore.stages.score import score

    return score(job, run)


STAGES: dict[str, Stage] = {"train": train, "evaluate": evaluate, "score": score}
