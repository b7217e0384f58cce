"""CSV and its kin, parsed by Arrow: as it stands where it can be, and mended first where it must be."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import pyarrow as pa
from pyarrow import csv

from nncore.errors import UserError
from nncore.features.columns import Want
from nncore.sources.cells import BadCell, Mask, spread, whole
from nncore.sources.convert import CATEGORY
from nncore.sources.dialect import Layout
from nncore.sources.piece import Asked, Chunk, Names, Piece
from nncore.sources.rows import COMPILED_BYTES, Scan
from nncore.sources.spelling import NO_NUMBER
from nncore.sources.text import TextPiece, not_text


@dataclass(frozen=True, kw_only=True)
class CsvPiece(TextPiece):
    """Its `first_row` and its blocks count the header as a row, since the wants may yet decide on that."""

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
        return pa.schema([(name, pa.string()) for name in self.places])

    def expecting(self, wants: Sequence[Want]) -> Piece:
        if self.reading.header != "auto":
            return self
        cells, own = (
            Names(self.layout.first),
            [want.name for want in wants if want.name not in dict(self.file.partitions)],
        )
        if any(cells.match(name) for name in own):
            return replace(self, layout=self.layout._replace(header=True))
        numbered = [int(match[1]) for name in own if (match := re.fullmatch(r"column_(\d+)", name))]
        if own and len(numbered) == len(own) and any(self.layout.first[n - 1 : n] != ("",) for n in numbered):
            return replace(self, layout=self.layout._replace(header=False))
        return self

    def mark(self, column: str) -> str:
        return self.layout.marks[self.places[column]] if column in self.places else ""

    def row_number(self, row: int) -> int:
        return max(0, row - self.layout.header)

    def parse(self, data: bytes, first_row: int, rows: int, asked: Asked) -> Chunk:
        totals = not first_row and self.offset + len(data) >= self.file.size and self._ends_in_totals(data)
        if self.layout.header and not first_row:
            data, rows = data[_first_end(data, self) + 1 :], rows - 1
        first_row = self.row_number(first_row)
        if not rows:
            return Chunk(first_row, 0, {})
        if self.syntax.padded:
            data = Scan(data, self.syntax).unpadded().data
        commas = [wants[0].spelling == "," for wants in asked.values() if wants[0].kind == "number"]
        mark = "," if 2 * sum(commas) > len(commas) else "."
        quick = {name: _quickest(wants, mark) for name, wants in asked.items()}
        with suppress(pa.ArrowInvalid):
            if len(data) >= COMPILED_BYTES and (columns := self._plain(data, rows, quick, mark)):
                return Chunk(first_row, rows, columns)
            if not totals and (table := self._table(data, quick, mark)).num_rows == rows:
                return Chunk(first_row, rows, {name: whole(table[name]) for name in asked})
        data, good, bad = self._mended(Scan(data, self.syntax), totals)
        if not good.any():
            return Chunk(first_row, rows, dict.fromkeys(asked, pa.nulls(rows, pa.string())), bad)
        try:
            table = self._table(data, dict.fromkeys(asked, pa.string()), mark)
        except pa.ArrowInvalid as error:
            if "UTF8" in str(error):
                raise not_text(self.file, self.reading) from None
            raise UserError(
                f"{self.file.url}, after row {first_row}: {error}. Check its quotes and backslashes."
            ) from None
        columns = {name: spread(whole(table[name]), good) if bad else whole(table[name]) for name in asked}
        return Chunk(first_row, rows, columns, bad)

    def _plain(
        self, data: bytes, rows: int, types: dict[str, pa.DataType], mark: str
    ) -> dict[str, pa.Array] | None:
        from nncore.sources import plain_csv

        separator, quote, backslash, _, _ = self.syntax
        if quote != b'"' or backslash or separator == mark.encode() or self._ends_in_totals(data):
            return None
        by_place = {self.places[name]: kind for name, kind in types.items()}
        columns = plain_csv.parse(data, rows, len(self.places), by_place, separator, mark)
        return {name: columns[self.places[name]] for name in types} if columns else None

    def _table(self, data: bytes, types: dict[str, pa.DataType], mark: str) -> pa.Table:
        separator, quote, backslash, _, _ = self.syntax
        types = types or {next(iter(self.places)): pa.binary()}
        return csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=list(self.places)),
            csv.ParseOptions(
                delimiter=separator.decode(),
                quote_char=quote.decode(),
                escape_char=backslash and "\\",
                newlines_in_values=True,
            ),
            csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=[*NO_NUMBER, " "],
                decimal_point=mark,
            ),
        )

    def _ends_in_totals(self, data: bytes) -> bool:
        """Whether a sheet's last row is the word Total, some empty cells and some numbers."""
        last = data[-4096:].rstrip().rpartition(b"\n")[2].split(self.syntax.separator)
        cells = [cell.strip(b'" ') for cell in last]
        words = b" ".join(cell for cell in cells if re.search(rb"[A-Za-z]{2}", cell))
        return b"" in cells and bool(re.fullmatch(rb"(?i)(grand )?(totals?|sum):?", words))

    def _mended(self, scan: Scan, totals: bool) -> tuple[bytes, Mask, list[BadCell]]:
        """The rows that fit the table, less trailing separators; which those are; and the others."""
        (starts, ends), fields, width = scan.rows, scan.fields(), len(self.places)
        good, stops = fields == width, ends.copy()
        for row in np.flatnonzero(fields > width).tolist():
            stops[row] = scan.separators[np.searchsorted(scan.separators, starts[row]) + width - 1]
            good[row] = not scan.data[stops[row] : ends[row]].strip(b' "' + self.syntax.separator)
        reasons = {
            row: f"has {fields[row]} of the table's {width} fields"
            if fields[row] < width
            else f"has {fields[row]} fields, but the table has {width}"
            for row in np.flatnonzero(~good).tolist()
        }
        if totals:
            good[-1], reasons[len(good) - 1] = False, "is a row of totals"
        bad = [
            BadCell(row, "", scan.data[starts[row] : ends[row]][:200].decode(errors="replace"), reason)
            for row, reason in reasons.items()
        ]
        spans = zip(starts[good].tolist(), stops[good].tolist(), strict=True)
        return b"\n".join([*(scan.data[start:stop] or b'""' for start, stop in spans), b""]), good, bad


def _first_end(data: bytes, piece: TextPiece) -> int:
    """Where the first row ends. Most headers are found without a scan of the whole block."""
    ends = Scan(data[: 2**14], piece.syntax).rows[1]
    return int((ends if len(ends) else Scan(data, piece.syntax).rows[1])[0])


def _quickest(wants: Sequence[Want], mark: str) -> pa.DataType:
    """The type in which Arrow can parse a column for all its wants."""
    if all(want.kind == "number" and (want.spelling or ".") == mark for want in wants):
        return pa.float64()
    return CATEGORY if all(want.kind == "category" for want in wants) else pa.string()
