"""Tables and matrices as the columns that a model takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from nncore import sources
from nncore.errors import UserError, listing
from nncore.features.buffers import from_numpy
from nncore.features.columns import Columns, ColumnSpec
from nncore.features.indexed import Indexed
from nncore.features.numbers import values_of
from nncore.model import Model
from nncore.sources.convert import convert, in_form, is_number
from nncore.sources.piece import BATCH_BYTES, BATCH_ROWS
from nncore.sources.table import sparse_rows


def is_lazy(x: Any) -> bool:
    return hasattr(x, "__dask_graph__")


def is_table(x: Any) -> bool:
    return isinstance(x, dict) or hasattr(x, "columns")


def parts(model: Model, x: Any) -> list[tuple[int, Any]]:
    """x in runs of rows, each with the number of its first: Arrow tables, or else matrices."""
    x = _table(model, x) if is_table(x) else x.tocsr() if hasattr(x, "tocsr") else np.asarray(x)
    if len(x.shape) != 2:
        raise UserError(f"Expected a table or a matrix of rows by features, but got the shape {x.shape}.")
    total = x.shape[0]
    # For a model of dense inputs, a sparse run is made dense.
    size = x.data.nbytes + total * model.encoder.dense_width * 8 if hasattr(x, "tocsr") else x.nbytes
    rows = min(BATCH_ROWS // 4, max(1, BATCH_BYTES // 2 * total // max(size, 1)))
    return [(start, x[start : start + rows]) for start in range(0, max(total, 1), rows)]


def _table(model: Model, x: Any) -> Any:
    """The table in Arrow; or as a matrix, if the model was trained on one and the table is all numbers."""
    names = sources.Names([str(name) for name in getattr(x, "column_names", getattr(x, "columns", x))])
    found = [names.match(spec.name) for spec in model.specs]
    if hasattr(x, "iloc") and all(found):  # Other columns may hold what Arrow cannot.
        x = x.loc[:, [str(name) in found for name in x.columns]]
    table, (spec, *others) = sources.as_table(x), model.specs
    if others or any(found) or spec.kind not in ("vector", "sparse"):
        return table
    if not table.num_columns or not all(map(is_number, table.schema.types)):
        return table
    return np.hstack([values_of(c.combine_chunks().cast(pa.float64(), safe=False)) for c in table.columns])


def columns(model: Model, layout: Sequence[ColumnSpec], first_row: int, part: Any) -> list[Columns]:
    """One of the `parts` in batches, at least one. `layout` says what the columns of a matrix are."""
    table = part if isinstance(part, pa.Table) else _named(model, layout, part)
    batches = [batch for piece in sources.table_pieces(table) for batch in piece.read(model.specs)]
    for batch in batches:
        for cell in batch.bad:
            raise UserError(
                f"Row {first_row + batch.first_row + cell.row} (from 0), column {cell.column!r}: "
                f"{cell.value!r} {cell.reason}. Mend it, or make it missing."
            )
    return [batch.columns for batch in batches] or [
        {s: convert(pa.nulls(0), in_form(s)).array for s in model.specs}
    ]


def _named(model: Model, layout: Sequence[ColumnSpec], x: Any) -> pa.Table:
    feature, *others = model.encoder.features
    if isinstance(feature, Indexed) and not others:
        from scipy.sparse import csr_array

        if x.shape[1] > feature.width or (x.shape[1] < feature.width and isinstance(x, np.ndarray)):
            raise UserError(
                f"The matrix has {x.shape[1]:,} columns, but the model takes {feature.width:,}, the first of "
                f"which is index {feature.base} of its training data."
            )
        x = csr_array(x, dtype=x.dtype if x.dtype == np.float32 else np.float64)
        return pa.table({feature.spec.name: sparse_rows(x.indptr, x.indices + feature.base, x.data)})
    if named := [spec.name for spec in model.specs if spec.kind not in ("number", "vector")]:
        raise UserError(f"A matrix cannot hold {listing(named)}. Pass a table with named columns.")
    ends = np.cumsum([spec.width or 1 for spec in layout])
    if x.shape[1] != ends[-1]:
        raise UserError(
            f"The matrix has {x.shape[1]:,} columns, but the model takes {ends[-1]:,}: "
            f"{listing(spec.name for spec in layout)}. Pass those in that order, or a table."
        )
    try:
        x = x.toarray() if hasattr(x, "toarray") else x if x.dtype.kind in "iuf" else x.astype(np.float64)
    except (ValueError, TypeError) as error:
        raise UserError(f"The matrix must hold numbers ({error}). Mend it, or pass a table.") from None
    x = x.astype(x.dtype.newbyteorder("="), copy=False)
    return pa.table(
        {
            spec.name: sources.as_table(cells)["x"] if spec.width else from_numpy(cells[:, 0])
            for spec, cells in zip(layout, np.split(x, ends[:-1], axis=1), strict=True)
        }
    )
