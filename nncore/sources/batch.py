"""Some rows, as Arrow columns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from nncore.errors import UserError
from nncore.features.buffers import from_numpy
from nncore.features.columns import ColumnSpec
from nncore.kernels.shapes import Array
from nncore.sources.cells import BadCell
from nncore.sources.convert import SPARSE, is_number


@dataclass(frozen=True, eq=False)
class Batch:
    """A bad cell is null in `columns`, and its row is still there."""

    #: Counted from 0 over the file's data rows.
    first_row: int
    rows: int
    #: `Piece.decode` keys them by name, and `Piece.read` by the ColumnSpec that they were converted for.
    columns: dict[Any, pa.Array]
    #: In the order of their rows, which count from the start of the batch. `join` and `where` drop them.
    bad: Sequence[BadCell] = ()
    url: str = ""
    #: None counts every row once.
    weights: Array | None = None
    #: Each row's number in the file, where some rows between them were left out.
    numbers: Array | None = None
    #: How many rows each condition has left out, by its setting. Only `Piece.read` gives them.
    left_out: Counter[str] = field(default_factory=Counter)

    @property
    def row_numbers(self) -> Array:
        return np.arange(self.first_row, self.first_row + self.rows) if self.numbers is None else self.numbers

    def row_number(self, row: int) -> int:
        return self.first_row + row if self.numbers is None else int(self.numbers[row])

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self.columns.values())

    def __sizeof__(self) -> int:
        return self.nbytes

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        """The rows of all, with numbers of different types widened and ids as they are hashed, as text."""
        if len(batches) == 1:
            return batches[0]
        columns = {}
        for spec in batches[0].columns:
            parts = [batch.columns[spec] for batch in batches]
            if len({part.type for part in parts}) > 1:
                parts = [part.cast(_widest(spec, part.type), safe=False) for part in parts]
            columns[spec] = pa.concat_arrays(parts)
        weights = [batch.weights for batch in batches if batch.weights is not None]
        rows, urls = sum(batch.rows for batch in batches), dict.fromkeys(batch.url for batch in batches)
        url = batches[0].url + (f" or one of the {len(urls) - 1:,} files after it" if len(urls) > 1 else "")
        return cls(batches[0].first_row, rows, columns, (), url, np.concatenate(weights) if weights else None)

    def where(self, kept: Array) -> Self:
        if kept.all():
            return self
        mask, weights = from_numpy(kept), None if self.weights is None else self.weights[kept]
        columns = {spec: column.filter(mask) for spec, column in self.columns.items()}
        return replace(self, rows=int(kept.sum()), columns=columns, bad=(), weights=weights, numbers=None)

    def chosen(self, kept: Array) -> Self:
        """Like `where`, but the rows keep their numbers and their bad cells."""
        if kept.all():
            return self
        places = np.cumsum(kept) - 1
        bad = [cell._replace(row=int(places[cell.row])) for cell in self.bad if kept[cell.row]]
        return replace(self.where(kept), bad=bad, numbers=self.row_numbers[kept])


def _widest(spec: ColumnSpec, type: pa.DataType) -> pa.DataType:
    """The type that holds every file's values, for the forms that have several types."""
    if pa.types.is_fixed_size_list(type):
        return pa.list_(pa.float64(), type.list_size)
    return (
        SPARSE
        if pa.types.is_struct(type)
        else pa.float64()
        if is_number(type) and spec.kind != "raw"
        else pa.large_string()
    )


def refusal(batch: Batch, cell: BadCell) -> UserError:
    """The error with which a bad cell stops a run."""
    column = f", column {cell.column!r}" if cell.column else ""
    other = ", train with another role for the column," if cell.column else ","
    return UserError(
        f"{batch.url}, row {batch.row_number(cell.row) + 1}{column}: {cell.value!r} {cell.reason}. "
        f"Mend it{other} or allow a share of rows to be set aside with `rejects`."
    )
