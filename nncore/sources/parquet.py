"""Parquet, by row groups."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nncore.errors import UserError
from nncore.sources.batch import Batch
from nncore.sources.cells import is_text
from nncore.sources.convert import is_date
from nncore.sources.files import File, Incomplete
from nncore.sources.piece import BATCH_BYTES, BATCH_ROWS, Asked, Names, Piece

#: Row groups are joined until a piece has this many rows, or this many bytes before compression.
PIECE_ROWS = BATCH_ROWS
PIECE_BYTES = 32 * 2**20
#: Only in row groups this large is it quicker to read strings as their stored dictionary.
LARGE_GROUP_ROWS = 16_384

#: A dictionary that overflowed leaves data pages above this size, beyond what its codes take.
_OVERFLOW_BYTES = 2**16
#: Writers give up on a dictionary at 1 MiB, so a chunk within twice that, codes aside, is mostly coded.
_CODED_BYTES = 2**21

# Spark's INT96 times reach years that nanoseconds do not.
_OPTIONS = {"coerce_int96_timestamp_unit": "us", "page_checksum_verification": True}


class _Footer(NamedTuple):
    metadata: pq.FileMetaData
    schema: pa.Schema
    #: The stored columns that make up each of the schema's.
    leaves: dict[str, list[int]]
    #: The first row of each row group.
    starts: list[int]


@lru_cache(maxsize=8)
def _footer(file: File) -> _Footer:
    """Parsed once for all of a file's pieces in a process, and never sent to another."""
    with file.open() as source:
        if file.size < 12 or source.read_at(4, file.size - 4) not in (b"PAR1", b"PARE"):
            if source.read_at(min(4, file.size), 0) not in (b"PAR1", b"PARE", b"PAR1"[: file.size], bytes(4)):
                raise UserError(f"{file.url} is not a Parquet file. Give it the ending of its own format.")
            raise Incomplete(
                f"{file.url} has no Parquet footer: it is still being written, or was cut short. "
                "Wait for it, or copy it again."
            )
        with _refusing_damage(file):
            parquet = pq.ParquetFile(source, **_OPTIONS)
            numbers = itertools.count()
            leaves = {
                f.name: list(itertools.islice(numbers, _leaf_count(f.type))) for f in parquet.schema_arrow
            }
            if len(leaves) < len(names := parquet.schema_arrow.names):
                twice = next(name for name in names if names.count(name) > 1)
                raise UserError(f"{file.url} has two columns named {twice!r}. Rename one.")
            rows = (parquet.metadata.row_group(n).num_rows for n in range(parquet.num_row_groups))
            return _Footer(parquet.metadata, parquet.schema_arrow, leaves, [0, *itertools.accumulate(rows)])


def _leaf_count(type: pa.DataType) -> int:
    """How many stored columns a type takes. Parquet stores them depth first."""
    if isinstance(type, pa.BaseExtensionType):
        return _leaf_count(type.storage_type)
    return sum(_leaf_count(type.field(k).type) for k in range(type.num_fields)) or 1


@contextmanager
def _refusing_damage(file: File) -> Iterator[None]:
    """Tell damage from a passing fault. Arrow reports it as its own error, or as a bare OSError."""
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
        if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
            raise
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"{file.url} cannot be read as Parquet ({cause}). Write or copy it again.") from None


@dataclass(frozen=True, kw_only=True)
class ParquetPiece(Piece):
    #: All of them if None.
    groups: Sequence[int] | None = None

    def schema(self) -> pa.Schema:
        return _footer(self.file).schema

    @property
    def stored_names(self) -> dict[str, str]:
        """The name under which the file stores each column."""
        return {name: name for name in self.schema().names}

    def skipping(self) -> tuple[Piece | None, Counter[str]]:
        """A row group is skipped by its statistics. It counts for the first condition that rules it out."""
        footer, left_out = _footer(self.file), Counter[str]()
        groups = {
            n: footer.metadata.row_group(n) for n in self.groups or range(footer.metadata.num_row_groups)
        }
        match = Names(list(self.stored_names)).match
        for condition in self.file.conditions if groups else ():
            names = filter(None, (match(operand.spec.name) for operand in condition.operands))
            found = {name: _bounds(footer, self.stored_names[name], groups.values()) for name in names}
            may = self._may_hold(condition, {name: pair for name, pair in found.items() if pair}, len(groups))
            for number in [number for number, kept in zip(groups, may, strict=True) if not kept]:
                left_out[condition.setting] += groups.pop(number).num_rows
            if not groups:
                return None, left_out
        return replace(self, groups=list(groups)), left_out

    def split(self) -> Sequence[Piece]:
        metadata = _footer(self.file).metadata
        pieces: list[Piece] = []
        start = first_row = rows = size = 0
        for number in range(metadata.num_row_groups):
            group = metadata.row_group(number)
            rows, size = rows + group.num_rows, size + group.total_byte_size
            if rows >= PIECE_ROWS or size >= PIECE_BYTES or number + 1 == metadata.num_row_groups:
                groups = range(start, number + 1)
                pieces.append(replace(self, index=len(pieces), first_row=first_row, groups=groups))
                start, first_row, rows, size = number + 1, first_row + rows, 0, 0
        return pieces or [self]

    def decode(self, asked: Asked) -> Iterator[Batch]:
        metadata, schema, leaves, starts = _footer(self.file)
        numbers = [n for n in self.groups or range(metadata.num_row_groups) if metadata.row_group(n).num_rows]
        if not numbers:
            return
        groups = [metadata.row_group(number) for number in numbers]
        largest = max(groups, key=lambda group: group.total_byte_size)
        forms = {leaf: metadata.schema.column(leaf) for name in asked for leaf in leaves[name]}
        stored = [(largest.column(leaf), max(4, form.length)) for leaf, form in forms.items()]
        decoded = sum(max(c.total_uncompressed_size, width * c.num_values) for c, width in stored)
        # Reading strings as their dictionary ends a batch at each row group, so it suits only large groups.
        coded = [
            name
            for name, specs in asked.items()
            if largest.num_rows >= LARGE_GROUP_ROWS
            and is_text(schema.field(name).type)
            and all(spec.kind == "category" for spec in specs)
            and all(_is_coded(group.column(leaves[name][0])) for group in groups)
        ]
        # A small piece comes from a store in few requests. A large row group is read page by page.
        at_once = self.file.remote and sum(group.total_byte_size for group in groups) <= 2 * PIECE_BYTES
        buffer = 0 if largest.total_byte_size <= PIECE_BYTES else max(2**14, 2**24 // max(16, len(stored)))
        rows = min(BATCH_ROWS, max(1, BATCH_BYTES * largest.num_rows // max(1, decoded)))
        uneven = {k for k, f in forms.items() if f.physical_type == "BYTE_ARRAY" or f.max_repetition_level}
        uneven -= {leaves[name][0] for name in coded}
        with self.file.open() as source, _refusing_damage(self.file):
            reader = partial(pq.ParquetFile, source, metadata=metadata, buffer_size=buffer, **_OPTIONS)
            step = min(_safe_rows(reader, metadata, number, uneven, rows) for number in numbers)
            parquet = reader(read_dictionary=coded, pre_buffer=at_once)
            read = partial(parquet.iter_batches, step, columns=list(asked), use_threads=False)
            for run in np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1):
                first_row = starts[run[0]]
                # Row groups are not joined, as their dictionaries may not fit one type of code.
                joined = (batch for number in run.tolist() for batch in _joined(read([number]), rows))
                for batch in read(run.tolist()) if step == rows else joined:
                    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
                    yield Batch(first_row, batch.num_rows, columns)
                    first_row += batch.num_rows


def _bounds(
    footer: _Footer, name: str, groups: Iterable[pq.RowGroupMetaData]
) -> tuple[pa.Array, pa.Array] | None:
    """The least and the greatest value of a column in each row group, where the footer has them."""
    type = footer.schema.field(name).type
    type = type.value_type if pa.types.is_dictionary(type) else type
    if not (
        is_text(type) or pa.types.is_integer(type) or is_date(type) or type in (pa.float32(), pa.float64())
    ):
        return None
    found = [group.column(footer.leaves[name][0]).statistics for group in groups]
    try:
        known = [
            (each.min, each.max) if each is not None and each.has_min_max else (None, None) for each in found
        ]
        low, high = (pa.array(side, type, from_pandas=True) for side in zip(*known, strict=True))
    except ValueError, OverflowError, TypeError:  # A text may have been cut within a character.
        return None
    return low, high


def _safe_rows(reader: Callable[..., Any], metadata: Any, number: int, leaves: set[int], rows: int) -> int:
    """How many rows of a group to decode at once, as the footer gives only their mean size as stored."""
    stored = [metadata.row_group(number).column(leaf) for leaf in leaves]
    # Lists of numbers that divide evenly among the rows are vectors, whose size is known.
    count = metadata.row_group(number).num_rows
    stored = [
        column for column in stored if column.physical_type == "BYTE_ARRAY" or column.num_values % count
    ]
    if count * sum(column.total_uncompressed_size for column in stored) <= BATCH_BYTES // 2:
        return rows  # Even if every row repeated all of a column's text, the group would be small.
    # Long values may be bunched together, or be stored as prefixes of each other.
    safe = rows // 128 if sum(column.total_uncompressed_size for column in stored) > 2 * BATCH_BYTES else rows
    safe = rows // 1024 if any("DELTA_BYTE_ARRAY" in column.encodings for column in stored) else safe
    # Any row may repeat the longest value of a dictionary, which comes whole with the first row. One that
    # overflowed is costly to look at and seldom hides much, so that is done only in a file's first group.
    texts = [c for c in stored if c.physical_type == "BYTE_ARRAY" and c.has_dictionary_page]
    if paths := [c.path_in_schema for c in texts if not _overflowed(c) or (number == 0 and safe > 256)]:
        first = next(reader(read_dictionary=paths).iter_batches(1, [number], paths, use_threads=False))
        known = [array.dictionary for array in first.columns if pa.types.is_dictionary(array.type)]
        longest = sum(pc.max(pc.binary_length(values)).as_py() or 0 for values in known)
        safe = min(safe, BATCH_BYTES // 2 // max(1, longest), rows if len(known) == len(paths) else 256)
    return max(1, safe)


def _joined(batches: Iterator[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    """Small batches, joined until they have so many rows or a quarter of a batch's bytes."""
    for first in batches:
        parts, count, size = [first], first.num_rows, first.get_total_buffer_size()
        while count < rows and size < BATCH_BYTES // 4 and (part := next(batches, None)) is not None:
            parts.append(part)
            count, size = count + part.num_rows, size + part.get_total_buffer_size()
        yield pa.concat_batches(parts) if len(parts) > 1 else first


def _overflowed(column: pq.ColumnChunkMetaData) -> bool:
    """Whether the data pages are larger than codes into the dictionary would be."""
    end = column.dictionary_page_offset + column.total_compressed_size
    return bool(end - column.data_page_offset > _OVERFLOW_BYTES + 2.5 * column.num_values)


def _is_coded(column: pq.ColumnChunkMetaData) -> bool:
    """Whether the strings are stored as a dictionary, with little that overflowed it."""
    return bool(
        column.has_dictionary_page
        and not any(encoding.startswith("DELTA") for encoding in column.encodings)
        and column.total_uncompressed_size <= _CODED_BYTES + 2 * column.num_values
    )
