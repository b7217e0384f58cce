"""Rows that are already in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from nncore.errors import UserError
from nncore.features.buffers import from_numpy
from nncore.sources.batch import Batch
from nncore.sources.cells import whole
from nncore.sources.files import File
from nncore.sources.piece import BATCH_BYTES, BATCH_ROWS, Asked, Piece
from nncore.spec import Reading


@dataclass(frozen=True, kw_only=True)
class TablePiece(Piece):
    table: pa.Table

    def schema(self) -> pa.Schema:
        return self.table.schema

    def _slices(self) -> Iterator[tuple[int, pa.Table]]:
        total = self.table.num_rows
        rows = min(BATCH_ROWS // 2, max(1, BATCH_BYTES * total // max(1, self.table.nbytes)))
        return ((start, self.table.slice(start, rows)) for start in range(0, total, rows))

    def split(self) -> Sequence[Piece]:
        slices = enumerate(self._slices())
        return [replace(self, index=n, first_row=start, table=rows) for n, (start, rows) in slices] or [self]

    def decode(self, asked: Asked) -> Iterator[Batch]:
        for start, rows in self._slices():
            yield Batch(self.first_row + start, rows.num_rows, {name: whole(rows[name]) for name in asked})

    def __getstate__(self) -> dict[str, Any]:
        """A pickled slice would carry the whole table's buffers, so it is copied first."""
        columns = [pa.concat_arrays(column.chunks or [whole(column)]) for column in self.table.columns]
        return vars(self) | {"table": pa.Table.from_arrays(columns, schema=self.table.schema)}


def whole_table(table: pa.Table) -> TablePiece:
    if len(set(names := table.column_names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise UserError(f"The table has two columns named {twice!r}. Rename one.")
    return TablePiece(
        file=File("the table", "table", table.nbytes, ""), reading=Reading.model_construct(), table=table
    )


def sparse_rows(offsets: Any, indices: Any, values: Any) -> pa.Array:
    """Rows in CSR form as a column of kind `sparse`."""
    bounds = from_numpy(offsets.astype(np.int32, copy=False))
    parts = (indices.astype(np.int32, copy=False), values)
    lists = [pa.ListArray.from_arrays(bounds, from_numpy(part)) for part in parts]
    return pa.StructArray.from_arrays(lists, ["index", "value"])


def as_table(x: Any) -> pa.Table:
    """An Arrow table of a data frame's columns, or of a dense or sparse matrix as the one column "x"."""
    if isinstance(x, pa.Table):
        return x
    if hasattr(x, "tocsr"):
        x = x.tocsr()
        values = x.data if x.dtype == np.float32 else x.data.astype(np.float64, copy=False)
        return pa.table({"x": sparse_rows(x.indptr, x.indices, values)})
    try:
        if hasattr(x, "iloc") and hasattr(x, "columns"):
            return pa.Table.from_pandas(x.rename(columns=str), preserve_index=False)
        if hasattr(x, "to_arrow") and hasattr(x, "columns"):
            return x.to_arrow()
        if isinstance(x, dict | pa.RecordBatch) or (
            hasattr(x, "__arrow_c_stream__") and not hasattr(x, "iloc")
        ):
            return pa.table(x)
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise UserError(f"The table cannot be read: {error}. Give each column one type.") from None
    matrix = np.asarray(x)
    if matrix.ndim != 2 or not matrix.shape[1]:
        raise UserError(
            f"Expected a table or a matrix of rows by features, but got the shape {matrix.shape}."
        )
    if matrix.dtype.kind not in "iuf" or not matrix.dtype.isnative:
        matrix = matrix.astype(np.float64)
    cells = from_numpy(np.ascontiguousarray(matrix).reshape(-1))
    return pa.table({"x": pa.FixedSizeListArray.from_arrays(cells, matrix.shape[1])})
