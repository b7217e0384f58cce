"""One mergeable pass over the rows finds the classes, the vocabularies and the scaling."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa

from nncore.features.buffers import from_numpy, list_parts, text_bytes
from nncore.features.columns import Columns, ColumnSpec
from nncore.features.indexed import Extent
from nncore.features.numbers import values_of
from nncore.features.sketch import FEW_POINTS, POINTS, Sketch
from nncore.features.text import Documents
from nncore.features.vocabulary import Frequencies
from nncore.network.theta import Array

#: With more numbers in a row than this, each gets a coarser sketch.
MANY_NUMBERS = 2048
#: A column's rarest values are forgotten once the text of the others takes so many bytes.
VOCABULARY_BYTES = 16 * 2**20


@dataclass(frozen=True, eq=False)
class Profile:
    """Weighted summaries of columns: a weight of 2 counts as a repeated row."""

    rows: int = 0
    m: float = 0.0
    #: A Sketch, Frequencies, Documents or Extent for each column.
    columns: dict[ColumnSpec, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, columns: Columns, specs: Sequence[ColumnSpec], rows: int, weights: Array | None) -> Self:
        if not rows:
            return cls()
        m = float(rows if weights is None else weights.sum())
        numbers = sum(spec.width or 1 for spec in specs if spec.kind in ("number", "vector", "date"))
        points = POINTS if numbers <= MANY_NUMBERS else FEW_POINTS
        return cls(
            rows, m, {spec: _bounded(_summary(spec, columns[spec], weights, points)) for spec in specs}
        )

    def __add__(self, other: Self) -> Self:
        if not self.rows or not other.rows:
            return self if self.rows else other
        columns = {spec: _bounded(summary + other.columns[spec]) for spec, summary in self.columns.items()}
        return type(self)(self.rows + other.rows, self.m + other.m, columns)


def _bounded(summary: Any) -> Any:
    if not isinstance(summary, Frequencies) or summary.values.nbytes <= VOCABULARY_BYTES:
        return summary
    ends = text_bytes(summary.values)[1]
    kept = np.flatnonzero(ends[:-1] - ends[0] < VOCABULARY_BYTES)
    return Frequencies(summary.values.take(from_numpy(kept)), summary.weights[kept])


def _summary(spec: ColumnSpec, column: pa.Array, weights: Array | None, points: int) -> Any:
    match spec.kind:
        case "category":
            return Frequencies.of(column, weights)
        case "labels":
            start, items = list_parts(column)
            return Frequencies.of(items, None if weights is None else np.repeat(weights, np.diff(start)))
        case "text":
            return Documents.of(column, weights)
        case "sparse":
            return Extent.of(column, weights)
        case _:
            return Sketch.of(values_of(column), weights, points)
