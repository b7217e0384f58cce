"""A piece of a file, and the batches that it gives. Each format says only how its rows are decoded."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from nncore.errors import UserError, nearest
from nncore.features.buffers import strings
from nncore.features.columns import ColumnSpec
from nncore.sources.cells import BadCell, Unreadable
from nncore.sources.convert import convert
from nncore.sources.files import File
from nncore.sources.spelling import MARKS
from nncore.spec import Reading

BATCH_ROWS = 262_144
BATCH_BYTES = 32 * 2**20


@dataclass(frozen=True)
class Batch:
    """Some rows of a file. A bad cell is null in `columns`; its row is still there."""

    file: File
    #: Counted from 0 over the file's data rows.
    first_row: int
    rows: int
    columns: dict[ColumnSpec, pa.Array]
    #: In the order of their rows, which count from the start of the batch.
    bad: list[BadCell]


def refusal(batch: Batch, cell: BadCell) -> UserError:
    """The error with which a bad cell stops a run."""
    column = f", column {cell.column!r}" if cell.column else ""
    other = ", train with another role for the column," if cell.column else ","
    return UserError(
        f"{batch.file.url}, row {batch.first_row + cell.row + 1}{column}: {cell.value!r} {cell.reason}. "
        f"Mend it{other} or allow a share of rows to be set aside with `rejects`."
    )


class Chunk(NamedTuple):
    """Rows as a format decodes them."""

    first_row: int
    rows: int
    columns: Mapping[str, pa.Array]
    bad: Sequence[BadCell] = ()
    #: Columns that are known to be numbers as they are wanted, none of them infinite.
    finite: Container[str] = ()


Asked = Mapping[str, Sequence[ColumnSpec]]
"""The wants of each column, under the name that the file gives it."""


@dataclass(frozen=True, kw_only=True)
class Piece(ABC):
    """An independent unit of parallel work, small to pickle."""

    file: File
    reading: Reading
    index: int = 0
    first_row: int = 0

    #: Whether the format has no types, so that all its values are text.
    untyped: ClassVar[bool] = False
    #: The column that the format itself sets apart as the label.
    label: ClassVar[str] = ""

    @abstractmethod
    def schema(self) -> pa.Schema:
        """The file's own columns."""

    @abstractmethod
    def chunks(self, asked: Asked) -> Iterator[Chunk]:
        """Decode these columns, in whatever type is quickest for their wants."""

    @abstractmethod
    def split(self) -> Sequence["Piece"]:
        """Cut a piece that is a whole file into pieces for parallel work."""

    def expecting(self, specs: Sequence[ColumnSpec]) -> "Piece":
        """The piece, with what the file leaves open settled by the names that are wanted."""
        return self

    def mark(self, column: str) -> str:
        """The decimal mark that the start of the file shows for a column."""
        return ""

    def read(self, specs: Sequence[ColumnSpec]) -> Iterator[Batch]:
        """Stream the rows, with each column in the forms that are wanted."""
        piece = self.expecting(specs)
        own = dict.fromkeys(piece.schema().names)
        partitions = {key: text for key, text in self.file.partitions if key not in own}
        names = Names([*own, *partitions])
        plan = [
            (spec, name, piece._spelt(spec, name or ""))
            for spec in specs
            for name in [names.match(spec.name)]
        ]
        asked: dict[str, list[ColumnSpec]] = {}
        for _, name, spelt in plan:
            if name is not None and name in own:
                asked.setdefault(name, []).append(spelt)
        for chunk in chain.from_iterable(map(_limited, piece.chunks(asked))):
            columns, bad = {}, list(chunk.bad)
            for spec, name, spelt in plan:
                if name is None and not spec.optional:
                    raise UserError(
                        f"{self.file.url} has no column {spec.name!r}. {nearest(spec.name, names.all)}"
                    )
                if name is None:
                    columns[spec] = self._converted(pa.nulls(chunk.rows), spelt, bad)
                elif name in partitions:
                    columns[spec] = self._converted(_constant(partitions[name], chunk.rows), spelt, bad)
                elif name in chunk.finite and spec.kind == "number":
                    columns[spec] = chunk.columns[name]
                else:
                    columns[spec] = self._converted(chunk.columns[name], spelt, bad)
            yield Batch(self.file, chunk.first_row, chunk.rows, columns, sorted(set(bad)))

    def _spelt(self, spec: ColumnSpec, column: str) -> ColumnSpec:
        """The want with the spelling that holds: the setting, else the file's, else the training data's."""
        if spec.kind == "date":
            return spec._replace(spelling=self.reading.date_format or spec.spelling)
        if spec.kind == "number" or spec.spelling in MARKS:
            marks = (self.reading.decimal, self.mark(column), spec.spelling)
            return spec._replace(spelling=next((mark for mark in marks if mark in MARKS), marks[1]))
        return spec

    def _converted(self, array: pa.Array, spec: ColumnSpec, bad: list[BadCell]) -> pa.Array:
        try:
            converted, wrong, reason = convert(array, spec)
        except Unreadable as error:
            raise UserError(f"{self.file.url}, column {spec.name!r}: {error}") from None
        if wrong is not None:
            rows = np.flatnonzero(wrong).tolist()
            bad += [BadCell(row, spec.name, str(array[row].as_py())[:200], reason) for row in rows]
        return converted


class Names:
    """Column names, which match exactly, or else without regard to case and outer spaces."""

    def __init__(self, names: Sequence[str]) -> None:
        self.all = dict.fromkeys(names)
        self._folded: dict[str, str | None] = {}
        for name in self.all:
            key = name.strip().casefold()
            self._folded[key] = None if key in self._folded else name

    def match(self, name: str) -> str | None:
        return name if name in self.all else self._folded.get(name.strip().casefold())


def _limited(chunk: Chunk) -> Iterator[Chunk]:
    """The chunk in parts that each make a batch. One without rows has none."""
    if 0 < chunk.rows <= BATCH_ROWS:
        yield chunk
        return
    for start in range(0, chunk.rows, BATCH_ROWS):
        rows = min(BATCH_ROWS, chunk.rows - start)
        columns = {name: array.slice(start, rows) for name, array in chunk.columns.items()}
        bad = [cell._replace(row=cell.row - start) for cell in chunk.bad if 0 <= cell.row - start < rows]
        yield Chunk(chunk.first_row + start, rows, columns, bad)


def _constant(text: str | None, rows: int) -> pa.Array:
    return pa.nulls(rows, pa.string()) if text is None else pa.repeat(strings([text])[0], rows)
