"""Copying rows from some parts into a new one: how parts are joined, split and given another schema."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nncore.features.buffers import from_numpy
from nncore.kernels.shapes import Array
from nncore.store import parts
from nncore.store.folder import Damaged, Folder

#: Rows are gathered into a row group until they take this much memory.
GROUP_BYTES = 8 * 2**20
#: The `stop` of a slice that goes on to the end of its part.
END = 2**63


class Slice(NamedTuple):
    """Some adjacent rows of a part."""

    part: str
    start: int = 0
    stop: int = END
    #: The `source_file` to give them, if it has changed.
    source: str = ""
    #: If only some of them are wanted, a packed bit for each.
    kept: Array | None = None


class Unfit(Exception):
    """The column that it names has a value that the wider type would change, as a float does a 19-digit integer."""


def copy(folder: Folder, schema: pa.Schema, slices: Sequence[Slice], target: str, scored_at: int = 0) -> None:
    """Write these rows as one part. A part's slices are adjacent and in order. Rows keep their time by default."""
    parts.write(folder, target, gathered(read(folder, slices, schema, scored_at)))


def read(
    folder: Folder, slices: Sequence[Slice], schema: pa.Schema | None = None, scored_at: int = 0
) -> Iterator[pa.RecordBatch]:
    """These rows, in the given schema or else as they are stored."""

    def column(batch: pa.RecordBatch, field: pa.Field, source: str) -> pa.Array:
        if source and field.name == parts.SOURCE_FILE:
            return parts.repeated(source, len(batch)).cast(field.type)
        if scored_at and field.name == parts.SCORED_AT:
            return parts.times(scored_at, len(batch))
        if (index := batch.schema.get_field_index(field.name)) < 0:
            return pa.nulls(len(batch), field.type)
        try:
            return batch[index] if batch[index].type == field.type else batch[index].cast(field.type)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
            raise Unfit(field.name) from error

    for part, own in groupby(slices, lambda one: one.part):
        for batch, source in _read(folder, part, list(own)):
            if schema is not None:
                batch = pa.record_batch([column(batch, field, source) for field in schema], schema=schema)
            yield batch


def _read(folder: Folder, name: str, slices: list[Slice]) -> Iterator[tuple[pa.RecordBatch, str]]:
    with folder.open(name) as file:
        try:
            part, first = pq.ParquetFile(file), 0
            names = parts.current(part.schema_arrow).names
            for group in range(part.num_row_groups):
                rows = part.read_row_group(group, use_threads=False).rename_columns(names)
                for one in slices:
                    start, stop = max(one.start - first, 0), min(one.stop - first, len(rows))
                    if start < stop:
                        some = _chosen(rows[start:stop], one.kept, first + start - one.start)
                        yield from ((batch, one.source) for batch in some.to_batches() if len(batch))
                first += len(rows)
        except (pa.ArrowException, OSError) as error:
            if not parts.is_damage(error):
                raise
            raise Damaged(
                f"{folder.shown(name)} is damaged. Restore it from a backup, or delete it. "
                "The inputs of a deleted part are scored again if they are still there."
            ) from error


def _chosen(rows: pa.Table, kept: Array | None, first: int) -> pa.Table:
    if kept is None:
        return rows
    bits = np.unpackbits(kept[first // 8 :], count=first % 8 + len(rows))[first % 8 :]
    return rows.filter(from_numpy(bits.view(bool)))


def gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Small batches joined, because each would be a row group with an entry in the footer."""
    waiting, size = [], 0
    for batch in batches:
        waiting.append(batch)
        if (size := size + batch.nbytes) >= GROUP_BYTES:
            yield from pa.Table.from_batches(waiting).combine_chunks().to_batches()
            waiting, size = [], 0
    if waiting:
        yield from pa.Table.from_batches(waiting).combine_chunks().to_batches()
