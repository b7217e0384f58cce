"""Each flow as a chain of tasks, which pass their results on.

The commands call these functions as they are. Under Prefect, `thetapipe.flows.train`, `score`, `evaluate` and
`pipeline` run the same functions, and the UI draws each step as a task. A flow imports its steps when it starts,
so that a command loads only what it needs.
"""

from typing import Any

from nncore.run import Run
from nncore.spec import Pipeline
from thetapipe.reports.phrases import Result


def training(job: Pipeline, run: Run) -> Result:
    from nncore.training.fit import encode, evaluate_cost, ingest, initialise, one_hot_targets, optimize
    from nncore.training.train import gate, opened, promote, save_version

    with opened(job, run) as this:
        if done := this.already_done():
            return done
        table = ingest(this)
        inputs = encode(this, table)  # The inputs, labels and weights, as row-chunked Dask arrays.
        examples = one_hot_targets(this, inputs)
        state = initialise(this, examples)
        while not state.done:
            state = optimize(this, state)  # A run of steps, up to a checkpoint.
        fitted = evaluate_cost(this, state, examples)  # Forward propagation and J(Θ), chunk by chunk.
        verdict = gate(this, fitted)
        version = save_version(this, fitted, verdict)
        return promote(this, version)


def scoring(job: Pipeline, run: Run) -> Result:
    from nncore.scoring.score import ingest, opened, publish, score

    with opened(job, run) as this:
        plan = ingest(this)  # Which files are new or changed.
        scored = score(this, plan)  # Forward propagation, into staged parts that readers cannot see.
        return publish(this, plan, scored)


def evaluation(job: Pipeline, run: Run) -> Result:
    from nncore.evaluation.evaluate import evaluate_cost, ingest, opened
    from nncore.evaluation.importance import importance

    with opened(job, run) as this:
        pieces = ingest(this)
        if this.scores:
            from nncore.evaluation.served import join_outcomes

            if served := join_outcomes(this, pieces):  # The scores that were in force, beside their outcomes.
                return served
        result = evaluate_cost(this, pieces)
        if job.evaluate.importance:
            result = importance(this, pieces, result)
        if job.evaluate.learning_curve:
            from nncore.training.learning_curve import learning_curve

            result = learning_curve(this, pieces, result)
        return result


def __getattr__(name: str) -> Any:
    """The Prefect flows, by the names that deployments store. Prefect takes seconds to import."""
    if name not in ("train", "score", "evaluate", "pipeline"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from thetapipe.serving import prefect_flows

    return getattr(prefect_flows, name)
