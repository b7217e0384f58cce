"""One mergeable pass over the rows finds the classes, the vocabularies and the scaling."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from nncore.features.columns import Columns, ColumnSpec
from nncore.features.feature import feature_class
from nncore.features.sketch import FEW_POINTS, POINTS
from nncore.network.theta import Array

#: With more numbers in a row than this, each gets a coarser sketch.
MANY_NUMBERS = 2048


@dataclass(frozen=True, eq=False)
class Profile:
    """Weighted summaries of columns: a weight of 2 counts as a repeated row."""

    rows: int = 0
    m: float = 0.0
    #: Each column's summary, of the type that its kind of feature makes.
    columns: dict[ColumnSpec, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, columns: Columns, specs: Sequence[ColumnSpec], rows: int, weights: Array | None) -> Self:
        if not rows:
            return cls()
        m = float(rows if weights is None else weights.sum())
        kinds = {spec: feature_class(spec.kind) for spec in specs}
        numbers = sum(spec.width or 1 for spec in specs if kinds[spec].form in ("number", "date"))
        points = POINTS if numbers <= MANY_NUMBERS else FEW_POINTS
        return cls(rows, m, {spec: kinds[spec].summary(columns[spec], weights, points) for spec in specs})

    def __add__(self, other: Self) -> Self:
        if not self.rows or not other.rows:
            return self if self.rows else other
        columns = {spec: summary + other.columns[spec] for spec, summary in self.columns.items()}
        return type(self)(self.rows + other.rows, self.m + other.m, columns)
