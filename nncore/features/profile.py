"""One mergeable pass over the rows finds the classes, the vocabularies and the scaling."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa

from nncore.features.buffers import list_parts
from nncore.features.columns import Columns, Want
from nncore.features.indexed import Extent
from nncore.features.numbers import values_of
from nncore.features.sketch import Sketch
from nncore.features.text import Documents
from nncore.features.vocabulary import Frequencies
from nncore.network.theta import Array


@dataclass(frozen=True, eq=False)
class Profile:
    """Weighted summaries of columns: a weight of 2 counts as a repeated row."""

    rows: int = 0
    m: float = 0.0
    #: A Sketch, Frequencies, Documents or Extent for each column.
    columns: dict[Want, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, columns: Columns, wants: Sequence[Want], rows: int, weights: Array | None) -> Self:
        if not rows:
            return cls()
        m = float(rows if weights is None else weights.sum())
        return cls(rows, m, {want: _summary(want, columns[want], weights) for want in wants})

    def __add__(self, other: Self) -> Self:
        if not self.rows or not other.rows:
            return self if self.rows else other
        columns = {want: summary + other.columns[want] for want, summary in self.columns.items()}
        return type(self)(self.rows + other.rows, self.m + other.m, columns)


def _summary(want: Want, column: pa.Array, weights: Array | None) -> Any:
    match want.kind:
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
            return Sketch.of(values_of(column), weights)
