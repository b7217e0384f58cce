"""Permutation importance, on a sample of the evaluated rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from nncore.evaluation.evaluate import Evaluation
from nncore.evaluation.labelled import Bundle, Reader, encoded
from nncore.evaluation.metrics import mean_loss
from nncore.features.buffers import from_numpy
from nncore.model import Model
from nncore.run import task
from nncore.sources import Batch

#: The sample is scored once for each column, so it has about so many cells, within these numbers of rows.
CELLS, LEAST_ROWS, MOST_ROWS = 4e6, 2000, 20_000


@task
def importance(this: Evaluation, pieces: list[Bundle], result: dict[str, Any]) -> dict[str, Any]:
    """Adds by how much the log loss or the RMSE rises when each source column is shuffled among the rows."""
    most = int(np.clip(CELLS / len(this.model.specs), LEAST_ROWS, MOST_ROWS))
    return result | {"importance": sampled(this, pieces, most / result["rows"], partial(_rises, this.model))}


def sampled[R](this: Evaluation, pieces: list[Bundle], share: float, function: Callable[[Batch], R]) -> R:
    """function(a random share of the rows). On a cluster, the rows stay with the workers."""
    return this.engine.total_then(partial(_sample, this.reader, share), pieces, partial(_joined, function))


def _sample(reader: Reader, share: float, pieces: Bundle) -> list[Batch]:
    rng = np.random.default_rng([pieces[0].index, pieces[0].file.size])
    return [batch.where(rng.random(batch.rows) < share) for batch, _ in reader.read(pieces)]


def _joined[R](function: Callable[[Batch], R], batches: list[Batch]) -> R:
    return function(Batch.join([batch for batch in batches if batch.rows]))


def _rises(model: Model, batch: Batch) -> list[dict[str, Any]]:
    def loss(changed: dict[Any, pa.Array]) -> float:
        block, _ = encoded(model.encoder, model.target, replace(batch, columns=batch.columns | changed))
        return model.target.figure(mean_loss(model.quickest, model.decision, block))

    base, rng = loss({}), np.random.default_rng(0)
    rises = {
        spec.name: loss({spec: batch.columns[spec].take(from_numpy(rng.permutation(batch.rows)))}) - base
        for spec in model.specs
    }
    return [
        {"column": name, "increase": rises[name]}
        for name in sorted(rises, key=rises.__getitem__, reverse=True)
    ]
