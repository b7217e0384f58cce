"""The Parquet files of a table at one snapshot, read as the table has them: its columns, types and live rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from xxhash import xxh3_128_hexdigest

from nncore.errors import UserError
from nncore.features.buffers import strings
from nncore.kernels.shapes import Array
from nncore.sources.batch import Batch
from nncore.sources.cells import is_text
from nncore.sources.files import File, Snapshot, described
from nncore.sources.parquet import ParquetPiece
from nncore.sources.piece import Asked, Piece
from nncore.sources.table import TablePiece
from nncore.spec import Reading


class Column(NamedTuple):
    """A column of the table."""

    name: str
    type: pa.DataType
    #: The names that a file may store it under. In a file whose columns have ids, the id finds it instead.
    stored: tuple[str, ...]
    id: int | None = None
    #: Its value where a file does not store it, as with a partition.
    constant: Any = None


@dataclass(frozen=True)
class Member(Snapshot):
    """A data file's place in a table."""

    columns: tuple[Column, ...]
    #: Gives the positions of the file's rows that are deleted.
    deleted: Callable[[], Array] | None = field(default=None, compare=False)

    def piece(self, file: File, reading: Reading) -> Piece:
        if not file.size:
            blank = pa.schema([column[:2] for column in self.columns]).empty_table()
            return TablePiece(file=file, reading=reading, table=blank)
        return SnapshotPiece(file=file, reading=reading, member=self)

    def file(self, url: str, size: int, deletes: object = None) -> File:
        """A table's files never change, so its path, its deletes and the table's columns tell a file's content."""
        name = url.removeprefix(self.table).lstrip("/")
        stamp = xxh3_128_hexdigest(repr((name, size, self.columns, deletes)).encode())
        return replace(described(url, name, size, stamp), partitions=(), snapshot=self)


def or_blank(files: list[File], member: Member) -> list[File]:
    """An empty table is one file of no rows, so that it still has columns and a snapshot."""
    return files or [member.file(member.table, 0)]


@dataclass(frozen=True, kw_only=True)
class SnapshotPiece(ParquetPiece):
    member: Member

    @cached_property
    def _columns(self) -> dict[str, Column]:
        return {column.name: column for column in self.member.columns}

    @cached_property
    def stored_names(self) -> dict[str, str]:
        schema = super().schema()
        ids = {
            int(f.metadata[key]): f.name for f in schema if (key := b"PARQUET:field_id") in (f.metadata or ())
        }
        names = set(schema.names)

        def stored(column: Column) -> str | None:
            if ids and column.id is not None:
                return ids.get(column.id)
            return next((name for name in column.stored if name in names), None)

        return {name: found for name, column in self._columns.items() if (found := stored(column))}

    def schema(self) -> pa.Schema:
        return pa.schema([column[:2] for column in self.member.columns])

    def constants(self) -> dict[str, pa.Array]:
        absent = (column for column in self.member.columns if column.name not in self.stored_names)
        return {column.name: _one(column.constant).cast(column.type) for column in absent}

    def decode(self, asked: Asked) -> Iterator[Batch]:
        stored, constants = self.stored_names, self.constants()
        deleted = np.sort(self.member.deleted()) if self.member.deleted else np.empty(0, np.int64)
        for batch in super().decode({stored[name]: specs for name, specs in asked.items() if name in stored}):
            columns = {
                name: self._typed(batch.columns[stored[name]], self._columns[name])
                if name in stored
                else pa.repeat(constants[name][0], batch.rows)
                for name in asked
            }
            yield _without(replace(batch, columns=columns), deleted)

    def _typed(self, array: pa.Array, column: Column) -> pa.Array:
        """A file keeps the type that a column had when it was written. Nested types stay as they are."""
        is_coded_text = pa.types.is_dictionary(array.type) and is_text(column.type)
        if array.type == column.type or is_coded_text or pa.types.is_nested(column.type):
            return array
        try:
            return array.cast(column.type)
        except pa.ArrowException as error:
            raise UserError(f"{self.file.url}, column {column.name!r} is no {column.type}: {error}") from None


def _one(value: Any) -> pa.Array:
    """The usual partition values go as text, since `pa.array` would import pandas, which is slow to load."""
    if value is None:
        return pa.nulls(1)
    return strings([str(value)]) if type(value) in (str, int, date) else pa.array([value])


def _without(batch: Batch, deleted: Sequence[int] | Array) -> Batch:
    start, end = np.searchsorted(deleted, [batch.first_row, batch.first_row + batch.rows])
    if start == end:
        return batch
    live = np.ones(batch.rows, bool)
    live[np.asarray(deleted[start:end]) - batch.first_row] = False
    return batch.chosen(live)
