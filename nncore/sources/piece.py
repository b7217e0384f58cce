"""The interface of a source of rows.

A new source is one subclass of `Piece` with `schema`, `split` and `decode`; formats.py chooses it for a file.
Matching names, converting types, Hive partitions, conditions and reporting bad cells are done here for all sources.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import ClassVar

import numpy as np
import pyarrow as pa

from nncore.errors import UserError, nearest
from nncore.features.buffers import strings
from nncore.features.columns import ColumnSpec
from nncore.sources.batch import Batch
from nncore.sources.cells import QUOTED, BadCell, Converted, Mask, Unreadable
from nncore.sources.condition import Bounds, Condition
from nncore.sources.convert import convert, in_form
from nncore.sources.files import File
from nncore.sources.spelling import MARKS
from nncore.spec import Reading

#: A batch is large enough to hide Python's cost for each call, and small enough for every thread to hold one.
BATCH_ROWS = 262_144
BATCH_BYTES = 32 * 2**20


Asked = Mapping[str, Sequence[ColumnSpec]]
"""The forms that are asked of each column, under the name that the file gives it."""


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
    def decode(self, asked: Asked) -> Iterator[Batch]:
        """Decode these columns, keyed by name, in whatever type is quickest to convert to their forms."""

    @abstractmethod
    def split(self) -> Sequence[Piece]:
        """Cut a piece that is a whole file into pieces for parallel work."""

    def expecting(self, specs: Sequence[ColumnSpec]) -> Piece:
        """The piece, with what the file leaves open settled by the names that are asked for."""
        return self

    def mark(self, column: str) -> str:
        """The decimal mark that the start of the file shows for a column."""
        return ""

    def constants(self) -> dict[str, pa.Array]:
        """The columns that have one value in the whole file, each as an array of that value."""
        return {}

    def skipping(self) -> tuple[Piece | None, Counter[str]]:
        """The piece without what the conditions rule out unread, if anything remains; and the rows that so go.

        Rows of text cannot be counted unread, so such a piece counts under "files".
        """
        if any(not self._may_hold(condition, {}, 1).any() for condition in self.file.conditions):
            return None, Counter(files=int(not self.index))
        return self, Counter()

    def _may_hold(self, condition: Condition, bounds: Bounds, groups: int) -> Mask:
        own = self.schema().names
        constants = {
            key: _constant(key, {key: text}, 1) for key, text in self.file.partitions if key not in own
        }
        constants |= self.constants()
        match = Names([*own, *constants]).match
        names = {operand.spec.name: match(operand.spec.name) or "" for operand in condition.operands}
        return condition.may_hold(
            {name: constants[found] for name, found in names.items() if found in constants},
            {name: bounds[found] for name, found in names.items() if found in bounds},
            groups,
        )

    def read(self, specs: Sequence[ColumnSpec]) -> Iterator[Batch]:
        """Stream the rows that meet the file's conditions, with each column in the forms that are asked for."""
        operands = [operand.spec for condition in self.file.conditions for operand in condition.operands]
        piece: Piece | None = self.expecting([*specs, *operands])
        if piece and self.file.conditions:
            piece, left_out = piece.skipping()
            if left_out.total():
                blank = {spec: convert(pa.nulls(0), in_form(spec)).array for spec in specs}
                yield Batch(self.first_row, 0, blank, url=self.file.url, left_out=left_out)
        if piece:
            yield from piece._read(specs, operands)

    def _read(self, specs: Sequence[ColumnSpec], operands: Sequence[ColumnSpec]) -> Iterator[Batch]:
        own = dict.fromkeys(self.schema().names)
        partitions = {key: text for key, text in self.file.partitions if key not in own}
        names = Names([*own, *partitions])
        plan, asked = {}, dict[str, list[ColumnSpec]]()
        for spec in (*specs, *operands):
            name = names.match(spec.name)
            spelt = self._spelt(in_form(spec), name or "")
            plan[spec] = name, spelt
            if name is not None and name in own:
                asked.setdefault(name, []).append(spelt)

        def decoded(batch: Batch, spec: ColumnSpec) -> tuple[pa.Array, ColumnSpec]:
            name, spelt = plan[spec]
            if name is None and not spec.optional:
                raise UserError(
                    f"{self.file.url} has no column {spec.name!r}. {nearest(spec.name, names.all)}"
                )
            return batch.columns[name] if name in asked else _constant(name, partitions, batch.rows), spelt

        for batch in chain.from_iterable(map(_limited, self.decode(asked))):
            for condition in self.file.conditions:
                batch = self._meeting(
                    condition, batch, [decoded(batch, each.spec) for each in condition.operands]
                )
            bad = list(batch.bad)
            columns = {spec: self._converted(convert, *decoded(batch, spec), bad) for spec in specs}
            yield replace(batch, columns=columns, bad=sorted(set(bad)), url=self.file.url)

    def _meeting(
        self, condition: Condition, batch: Batch, decoded: list[tuple[pa.Array, ColumnSpec]]
    ) -> Batch:
        """A row of which the condition cannot be told stays, as a bad row."""
        if not batch.rows:
            return batch
        bad = list(batch.bad)
        columns = {
            spec.name: self._converted(partial(operand.typed, untyped=self.untyped), array, spec, bad)
            for operand, (array, spec) in zip(condition.operands, decoded, strict=True)
        }
        kept = condition.holds(columns, batch.rows).copy()
        kept[[cell.row for cell in bad]] = True
        left_out = batch.left_out + Counter({condition.setting: batch.rows - int(kept.sum())})
        return replace(batch, bad=bad, left_out=left_out).chosen(kept)

    def _spelt(self, spec: ColumnSpec, column: str) -> ColumnSpec:
        """The spec with the spelling that holds: the setting, else the file's, else the training data's."""
        if spec.kind == "date":
            return spec._replace(spelling=self.reading.date_format or spec.spelling)
        if spec.kind == "number" or spec.spelling in MARKS:
            marks = (self.reading.decimal, self.mark(column), spec.spelling)
            return spec._replace(spelling=next((mark for mark in marks if mark in MARKS), marks[1]))
        return spec

    def _converted(
        self,
        conversion: Callable[[pa.Array, ColumnSpec], Converted],
        array: pa.Array,
        spec: ColumnSpec,
        bad: list[BadCell],
    ) -> pa.Array:
        try:
            converted, wrong, reason = conversion(array, spec)
        except Unreadable as error:
            raise UserError(f"{self.file.url}, column {spec.name!r}: {error}") from None
        if wrong is not None:
            rows = np.flatnonzero(wrong).tolist()
            bad += [BadCell(row, spec.name, str(array[row].as_py())[:QUOTED], reason) for row in rows]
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


def _limited(batch: Batch) -> Iterator[Batch]:
    """The batch in parts of at most BATCH_ROWS rows. One without rows has no parts."""
    if 0 < batch.rows <= BATCH_ROWS:
        yield batch
        return
    for start in range(0, batch.rows, BATCH_ROWS):
        rows = min(BATCH_ROWS, batch.rows - start)
        columns = {name: array.slice(start, rows) for name, array in batch.columns.items()}
        bad = [cell._replace(row=cell.row - start) for cell in batch.bad if 0 <= cell.row - start < rows]
        yield Batch(batch.first_row + start, rows, columns, bad)


def _constant(name: str | None, partitions: Mapping[str, str | None], rows: int) -> pa.Array:
    """A column that the file does not hold: the value of a Hive folder, or else nulls."""
    if name is None or (text := partitions[name]) is None:
        return pa.nulls(rows, pa.null() if name is None else pa.string())
    return pa.repeat(strings([text])[0], rows)
