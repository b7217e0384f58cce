"""A learning curve: the loss of networks like a version's members, trained on growing shares of some rows."""

from functools import partial
from typing import Any

import numpy as np

from nncore.arrays.engine import Engine
from nncore.arrays.machine import budget_bytes
from nncore.errors import UserError
from nncore.evaluation.evaluate import Evaluation
from nncore.evaluation.importance import sampled
from nncore.evaluation.labelled import Bundle, encoded
from nncore.evaluation.metrics import mean_loss
from nncore.features.split import Split
from nncore.model import Model
from nncore.run import task
from nncore.sources import Batch
from nncore.spec import Train
from nncore.training.calibrate import uncalibrated
from nncore.training.examples import Examples
from nncore.training.problem import Fold, Problem

SHARES = (0.05, 0.1, 0.2, 0.4, 0.7, 1.0)
#: The sample is held in memory, so it has at most so many rows and bytes.
MOST_ROWS, MOST_BYTES = 100_000, 2**27


@task
def learning_curve(this: Evaluation, pieces: list[Bundle], result: dict[str, Any]) -> dict[str, Any]:
    network, row_bytes = this.model.network, this.model.encoder.row_bytes
    most = min(MOST_ROWS, MOST_BYTES // row_bytes if row_bytes else MOST_ROWS // 5)
    kept = {
        k: v
        for k, v in this.trained_with.items()
        if k in ("lambda", "optimizer", "learning_rate", "steps", "seed")
    }
    settings = Train(
        activation=network.activation, output="softmax" if network.output == "softmax" else "sigmoid", **kept
    )
    return result | {
        "learning_curve": sampled(this, pieces, most / result["rows"], partial(_curve, this.model, settings))
    }


def _curve(model: Model, settings: Train, batch: Batch) -> list[dict[str, Any]]:
    """A fifth of the rows is set apart for validation."""
    engine, block = Engine(budget_bytes("")), encoded(model.encoder, model.target, batch)[0].expanded()
    apart = Split(tuple(model.specs)).places(batch.columns, batch.rows) < 0.2
    if not 10 <= apart.sum() <= batch.rows - 40:
        raise UserError("A learning curve needs some 50 distinct rows or more.")
    validation, rest = (
        block[np.flatnonzero(apart)],
        block[np.random.default_rng(0).permutation(np.flatnonzero(~apart))],
    )
    decision, curve = uncalibrated(model.target, np.ones(1)), []
    for rows in sorted({max(round(share * len(rest)), 20) for share in SHARES}):
        sides = rest[0:rows], validation
        training, held = (Examples.of(engine, [side], model.encoder.width) for side in sides)
        problem = Problem(settings, model.encoder, model.target, decision, [Fold(training, held)])
        descent = problem.descent(list(model.members[0].sizes[1:-1]), model.lam if settings.lam else None)
        while not descent.finished:
            descent.advance()
        losses = [model.target.figure(mean_loss(descent.networks[0], decision, side)) for side in sides]
        curve.append({"rows": rows, "training": losses[0], "validation": losses[1]})
    engine.close()
    return curve
