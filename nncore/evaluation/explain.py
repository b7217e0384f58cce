"""Understanding a model, on a sample of the evaluated rows: permutation importance, and a learning curve."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from nncore.arrays.dataset import Dataset
from nncore.arrays.engine import Engine
from nncore.arrays.machine import budget_bytes
from nncore.errors import UserError
from nncore.evaluation.labelled import Bundle, Labelled, Reader
from nncore.features.buffers import from_numpy
from nncore.features.split import VALIDATION, Split
from nncore.model import Model
from nncore.network.block import Block
from nncore.network.decision import Decision
from nncore.network.theta import Network
from nncore.spec import Train
from nncore.training import calibrate
from nncore.training.defaults import Problem
from nncore.training.prepare import labelled_rows

SHARES = (0.05, 0.1, 0.2, 0.4, 0.7, 1.0)


def importance(
    model: Model, reader: Reader, pieces: list[Bundle], rows: int, engine: Engine
) -> list[dict[str, Any]]:
    """By how much the log loss rises when one source column is shuffled among the rows."""
    most = int(np.clip(4e6 / len(model.specs), 2000, 20_000))
    return engine.total_then(partial(_sample, reader, most / rows), pieces, partial(_importance, model))


def learning_curve(
    model: Model,
    trained_with: dict[str, Any],
    reader: Reader,
    pieces: list[Bundle],
    rows: int,
    engine: Engine,
) -> list[dict[str, Any]]:
    """The log loss of networks like this one, trained on growing shares of the rows, with a fifth set apart."""
    most = min(100_000, 2**27 // model.encoder.row_bytes if model.encoder.row_bytes else 20_000)
    names = "lambda", "optimizer", "learning_rate", "steps", "seed"
    settings = Train(
        activation=model.network.activation,
        output=model.network.output,
        **{k: v for k, v in trained_with.items() if k in names},
    )
    return engine.total_then(partial(_sample, reader, most / rows), pieces, partial(_curve, model, settings))


def _sample(reader: Reader, share: float, pieces: Bundle) -> list[Labelled]:
    rng = np.random.default_rng([pieces[0].index, pieces[0].file.size])
    return [batch.where(rng.random(batch.rows) < share) for batch, _ in reader.read(pieces)]


def _loss(network: Network, decision: Decision, block: Block) -> float:
    return float(calibrate.losses(network, [decision], block)[0]) / block.m


def _importance(model: Model, batches: list[Labelled]) -> list[dict[str, Any]]:
    batch, rng = Labelled.join([batch for batch in batches if batch.rows]), np.random.default_rng(0)

    def loss(changed: dict[Any, pa.Array]) -> float:
        rows = labelled_rows(model.encoder, model.target, replace(batch, columns=batch.columns | changed))
        return _loss(model.network, model.decision, rows.whole())

    base = loss({})
    rises = {
        w.name: loss({w: batch.columns[w].take(from_numpy(rng.permutation(batch.rows)))}) - base
        for w in model.specs
    }
    return [
        {"column": name, "increase": rises[name]}
        for name in sorted(rises, key=rises.__getitem__, reverse=True)
    ]


def _curve(model: Model, settings: Train, batches: list[Labelled]) -> list[dict[str, Any]]:
    batch, engine = Labelled.join([batch for batch in batches if batch.rows]), Engine(budget_bytes(""))
    block = labelled_rows(model.encoder, model.target, batch).whole()
    apart = Split(tuple(model.specs), validation=0.2).sides(batch.columns, batch.rows) == VALIDATION
    if not 10 <= apart.sum() <= batch.rows - 40:
        raise UserError("A learning curve needs some 50 distinct rows or more.")
    validation, rest = (
        block[np.flatnonzero(apart)],
        block[np.random.default_rng(0).permutation(np.flatnonzero(~apart))],
    )
    decision, curve = Decision(model.target.multilabel), []
    for rows in sorted({max(round(share * len(rest)), 20) for share in SHARES}):
        training, held = (Dataset(engine, [b], len(b), b.m) for b in (rest[0:rows], validation))
        problem = Problem(settings, model.encoder, model.target, decision, training, held)
        descent = problem.descent(list(model.network.sizes[1:-1]), model.lam if settings.lam else None)
        while not descent.finished:
            descent.advance()
        losses = [_loss(descent.network, decision, side.chunks[0]) for side in (training, held)]
        curve.append({"rows": rows, "training": losses[0], "validation": losses[1]})
    engine.close()
    return curve
