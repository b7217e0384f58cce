"""The drift of a table is judged on its new and changed rows, as a broken feed would hide among the served ones."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from nncore.arrays.engine import Engine
from nncore.features.buffers import from_numpy
from nncore.features.drift_counts import DriftCounts
from nncore.kernels.shapes import Array
from nncore.scoring.piece import Receipt, good_mask, pack_counts
from nncore.scoring.pools import Sample
from nncore.sources import File, Piece, pieces
from nncore.spec import Reading

if TYPE_CHECKING:
    from nncore.model import Model

#: If more than this share of an input's rows has changed, the whole input stands for them, and is not read again.
NEARLY_ALL = 0.95


def narrowed(
    sample: Sample, file: File, bits: Array, model: Model, reading: Reading, engine: Engine
) -> Sample:
    """The sample of only those rows whose bit is set."""
    changed = np.unpackbits(bits, count=sample.input.rows).view(bool)
    if changed.mean() > NEARLY_ALL:
        return sample
    masks = np.split(changed, np.cumsum([receipt.rows for receipt in sample.receipts])[:-1])
    work = [(piece, mask) for piece, mask in zip(pieces(file, reading), masks, strict=True) if mask.any()]
    counts = sum(engine.map(partial(_counts, model), work), DriftCounts())
    receipt = Receipt(counts.rows, counts=pack_counts(counts))
    return Sample(replace(sample.input, rows=counts.rows), [receipt], sample.fixed, among=sample)


def _counts(model: Model, work: tuple[Piece, Array]) -> DriftCounts:
    (piece, changed), counts, start = work, DriftCounts(), 0
    for batch in piece.read(model.specs):
        good = np.flatnonzero(good_mask(batch))
        if len(rows := good[changed[start : start + len(good)]]):
            columns = {spec: array.take(from_numpy(rows)) for spec, array in batch.columns.items()}
            counts += model.encoder.encode(columns)[1]
        start += len(good)
    return counts
