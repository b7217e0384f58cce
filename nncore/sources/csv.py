"""CSV and its kin: a block is parsed as it stands where it can be, and row by row where it must be."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import pyarrow as pa

from nncore.errors import UserError
from nncore.features.columns import ColumnSpec
from nncore.sources.batch import Batch
from nncore.sources.cells import QUOTED, BadCell, spread, whole
from nncore.sources.convert import CATEGORY
from nncore.sources.dialect import Layout, is_typed
from nncore.sources.piece import Asked, Names, Piece
from nncore.sources.quoting import Row, Syntax
from nncore.sources.spelling import NO_NUMBER
from nncore.sources.text import Misquoted, TextPiece, lines

#: Arrow parses blocks that fit the second-level cache, or in a wide table, enough bytes for each column.
CACHED_BYTES, FIELD_BYTES = 2**20, 2**13


@dataclass(frozen=True, kw_only=True)
class CsvPiece(TextPiece):
    """`first_row` and the blocks count the header as a row, as the names asked for decide if it is one."""

    syntax: Syntax
    layout: Layout

    untyped: ClassVar[bool] = True

    @cached_property
    def places(self) -> dict[str, int]:
        """The columns by name. One without a name is column_N, and a second x is x_2."""
        places: dict[str, int] = {}
        for place, cell in enumerate(self.layout.first):
            name = stem = cell if self.layout.header and cell else f"column_{place + 1}"
            repeat = 1
            while name in places:
                repeat += 1
                name = f"{stem}_{repeat}"
            places[name] = place
        return places

    def schema(self) -> pa.Schema:
        return pa.schema([(name, pa.string()) for name in self.places][: self.layout.shown])

    def expecting(self, specs: Sequence[ColumnSpec]) -> Piece:
        layout, cells = self.layout, Names(self.layout.first)
        own = [spec.name for spec in specs if spec.name not in dict(self.file.partitions)]
        numbered = [int(match[1]) for name in own if (match := re.fullmatch(r"column_(\d+)", name))]
        layout = layout._replace(shown=max([layout.shown, *numbered]))
        if self.reading.header == "auto":
            if any(cells.match(name) for name in own):
                layout = layout._replace(header=True)
            elif len(numbered) == len(own) and any(layout.first[n - 1 : n] != ("",) for n in numbered):
                layout = layout._replace(header=False)
        return replace(self, layout=layout)

    def mark(self, column: str) -> str:
        return self.layout.marks[self.places[column]] if column in self.places else ""

    def row_number(self, row: int) -> int:
        return max(0, row - self.layout.header)

    def count(self, data: bytes, *, final: bool) -> tuple[int, int]:
        if self.syntax.is_one_row_a_line(data):
            return len(data), len(lines(data, self.syntax.blanks)[0])
        size = self.syntax.whole_rows(data, final=final)
        rows = self.syntax.rows(self.syntax.standard(data[:size]))
        if not self.reading.quote:  # Whoever names the quote has settled what it means.
            self._refuse_swallowed(rows)
        return size, len(rows)

    def _refuse_swallowed(self, rows: list[Row]) -> None:
        """Two stray quotes make one field of all the rows between them. Real line breaks seldom look so."""
        spanning = {n: found for n, row in enumerate(rows) if len(found := row.text.splitlines()) > 1}
        suspects = [n for n, found in spanning.items() if self._look_like_rows(found)]
        if 2 * sum(len(spanning[n]) for n in suspects) > sum(map(len, spanning.values())):
            raise Misquoted(
                suspects[0],
                f"a quoted field runs over {len(spanning[suspects[0]]):,} lines that look like whole rows. "
                f"Set reading.quote to none if they are rows, or to {self.syntax.quote.decode()} if they are one value.",
            )

    def _look_like_rows(self, lines: list[bytes]) -> bool:
        """A line whose cells are all empty is no row, so it is not lost within a field."""
        separator = self.syntax.separator.decode()
        rows = [[cell.strip("\"' ") for cell in line.decode().split(separator)] for line in lines if line]
        return all(map(self._looks_whole, rows)) and sum(map(any, rows)) > 1

    def _looks_whole(self, cells: list[str]) -> bool:
        """Whether a line has the table's fields, with numbers and dates where the table has them."""
        fitting = (is_typed(cells[place]) or cells[place] in NO_NUMBER for place in self.layout.typed)
        return len(cells) == self.layout.fields and all(fitting)

    def parse(self, data: bytes, first_row: int, rows: int, asked: Asked) -> Batch:
        totals = not first_row and self.offset + len(data) >= self.file.size and self._ends_in_totals(data)
        if self.layout.header and not first_row:
            data, rows = data[self.layout.first_bytes :], rows - 1
        data, first_row = self.syntax.standard(data), self.row_number(first_row)
        if not rows:
            return Batch(first_row, 0, {})
        commas = [specs[0].spelling == "," for specs in asked.values() if specs[0].kind == "number"]
        mark = "," if 2 * sum(commas) > len(commas) else "."
        types = {self.places[name]: _parsed_type(specs, mark) for name, specs in asked.items()}
        # The fields that separators at the end of each line make must be empty.
        types |= dict.fromkeys(range(len(self.places), self.layout.fields), pa.null())
        # Arrow is twice as quick in blocks that stay in cache, but may cut one within a quoted \r\n.
        block_bytes = (
            0
            if b"\r" in data and self.syntax.quote in data
            else max(CACHED_BYTES, FIELD_BYTES * self.layout.fields)
        )
        with suppress(pa.ArrowInvalid):
            table = self.syntax.table(data, self.layout.fields, types, [*NO_NUMBER, " "], mark, block_bytes)
            if table.num_rows == rows and not totals:
                return Batch(first_row, rows, {name: whole(table[str(self.places[name])]) for name in asked})
        if len(found := self.syntax.rows(data)) != rows:
            raise UserError(
                f"{self.file.url}, after row {first_row}: the rows cannot be told apart. Set reading.quote."
            )
        return replace(self._row_by_row(found, totals, asked), first_row=first_row)

    def _row_by_row(self, rows: list[Row], totals: bool, asked: Asked) -> Batch:
        """The rows that fit the table, less their trailing separators, and the others as bad cells."""
        width, separator, texts, bad = len(self.places), self.syntax.separator, [], []
        for number, (text, fields) in enumerate(rows):
            kept, *surplus = text.rsplit(separator, max(fields - width, 0))
            if fields < self.layout.shown and fields < width:
                reason = f"has {fields} of the table's {width} fields"
            elif any(cell.strip() not in (b"", b'""') for cell in surplus):
                reason = f"has {fields} fields, but the table has {width}"
            elif totals and number == len(rows) - 1:
                reason = "is a row of totals"
            else:
                texts.append(kept + separator * (width - fields))
                continue
            bad.append(BadCell(number, "", text[:QUOTED].decode(errors="replace"), reason))
        if not texts:
            return Batch(0, len(rows), dict.fromkeys(asked, pa.nulls(len(rows), pa.string())), bad)
        types = {self.places[name]: pa.string() for name in asked}
        table, good = self.syntax.table(b"\n".join([*texts, b""]), width, types), np.ones(len(rows), bool)
        good[[cell.row for cell in bad]] = False
        columns = {name: spread(whole(table[str(self.places[name])]), good) for name in asked}
        return Batch(0, len(rows), columns, bad)

    def _ends_in_totals(self, data: bytes) -> bool:
        """Whether a sheet's last row is the word Total, some empty cells and some numbers."""
        last = data[-4096:].rstrip().rpartition(b"\n")[2].split(self.syntax.separator)
        cells = [cell.strip(b'" ') for cell in last]
        words = b" ".join(cell for cell in cells if re.search(rb"[A-Za-z]{2}", cell))
        return b"" in cells and bool(re.fullmatch(rb"(?i)(grand )?(totals?|sum):?", words))


def _parsed_type(specs: Sequence[ColumnSpec], mark: str) -> pa.DataType:
    """The type in which Arrow can parse a column for all the forms that are asked of it."""
    if all(spec.kind == "number" and (spec.spelling or ".") == mark for spec in specs):
        return pa.float64()
    return CATEGORY if all(spec.kind == "category" for spec in specs) else pa.string()
