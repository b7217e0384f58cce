"""Which rows train, which validate, and which are held out for the gate."""

from dataclasses import dataclass

import numpy as np

from nncore.features.buffers import to_numpy
from nncore.features.columns import Columns, ColumnSpec
from nncore.features.hashing import row_hashes
from nncore.network.theta import Array

TRAINING, VALIDATION, HOLDOUT = range(3)


@dataclass(frozen=True)
class Split:
    """A row's hash is a place in [0, 1). The holdout starts at 0, and validation ends at 1.

    The holdout's share never varies, so no row changes sides as the data grows.
    """

    #: The id, or else the feature columns.
    key: tuple[ColumnSpec, ...] = ()
    validation: float = 0.0
    holdout: float = 0.0
    #: With a time column, the holdout is the rows after `cutoff`, in place of a share.
    time: ColumnSpec | None = None
    cutoff: float = 0.0
    #: And the rows from this time up to `cutoff` validate, so that the choices made on them hold for later rows.
    validation_cutoff: float = 0.0

    @property
    def specs(self) -> list[ColumnSpec]:
        return [*self.key, *([self.time] if self.time else [])]

    def sides(self, columns: Columns, rows: int) -> Array:
        """TRAINING, VALIDATION or HOLDOUT for each row."""
        sides = np.full(rows, TRAINING, np.int8)
        if self.validation or self.holdout:
            place = self.places(columns, rows)
            sides[place >= 1 - self.validation] = VALIDATION
            sides[place < self.holdout] = HOLDOUT
        if self.time:
            time = to_numpy(columns[self.time], -np.inf).astype(np.float64)
            sides[time > self.validation_cutoff] = VALIDATION
            sides[time > self.cutoff] = HOLDOUT
        return sides

    def places(self, columns: Columns, rows: int) -> Array:
        return np.asarray(
            (row_hashes({spec: columns[spec] for spec in self.key}, rows) >> np.uint64(11)) / 2.0**53
        )
