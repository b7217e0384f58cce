"""Excel workbooks. A sheet is written out as CSV in memory, so its titles, header and totals are found as a CSV's are."""

import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from nncore.errors import MAX_SHEET_CELLS, UserError, listing, nearest
from nncore.extras import needing
from nncore.features.buffers import from_numpy, to_numpy, valid
from nncore.features.columns import ColumnSpec
from nncore.sources.batch import Batch
from nncore.sources.cells import matches
from nncore.sources.csv import CsvPiece
from nncore.sources.dialect import sniff
from nncore.sources.files import File, Incomplete
from nncore.sources.piece import Asked, Names, Piece
from nncore.sources.text import head
from nncore.spec import Reading

#: A cell takes about so many bytes of XML.
CELL_BYTES = 50


@dataclass(frozen=True)
class _Text(File):
    content: bytes = field(default=b"", repr=False, compare=False)

    def open(self) -> pa.NativeFile:
        return pa.BufferReader(self.content)


@dataclass(frozen=True, kw_only=True)
class WorkbookPiece(Piece):
    #: The columns that will be asked for, which help to tell the header.
    expected: Sequence[ColumnSpec] = ()

    untyped: ClassVar[bool] = True

    @property
    def _csv(self) -> Piece:
        piece = _sheet_as_csv(self.file, self.reading)
        return piece.expecting(self.expected) if self.expected else piece

    def expecting(self, specs: Sequence[ColumnSpec]) -> Piece:
        return replace(self, expected=specs)

    def schema(self) -> pa.Schema:
        return self._csv.schema()

    def mark(self, column: str) -> str:
        return self._csv.mark(column)

    def split(self) -> Sequence[Piece]:
        return [self]

    def decode(self, asked: Asked) -> Iterator[Batch]:
        return self._csv.decode(asked)


@lru_cache(maxsize=2)
def _sheet_as_csv(file: File, reading: Reading) -> CsvPiece:
    with needing("excel", "A workbook"):
        import fastexcel
    with file.open() as source:
        _check(file, content := source.read())
    try:
        book = fastexcel.read_excel(content)
        sheet = _chosen(file, book, reading.sheet)
        texts, numbers = (
            book.load_sheet(sheet, header_row=None, dtypes=kind).to_arrow() for kind in ("string", "float")
        )
    except fastexcel.FastExcelError as error:
        cause = str(error).partition("\n")[0]
        raise UserError(
            f"{file.url} cannot be read as a workbook ({cause}). Save it again as .xlsx."
        ) from None
    columns = [_spelt(*pair, reading) for pair in zip(texts.columns, numbers.columns, strict=True)]
    written = io.BytesIO()
    if columns:
        csv.write_csv(pa.table(columns, texts.schema.names), written, csv.WriteOptions(include_header=False))
    text = _Text(file.url, file.name, written.tell(), file.stamp, file.partitions, content=written.getvalue())
    as_csv = reading.model_copy(update={"separator": ",", "quote": '"', "encoding": "utf-8"})
    syntax, start, layout = sniff(head(text, as_csv)[0], as_csv)
    if (
        reading.decimal == "auto"
    ):  # A number with a fraction has a point, whatever mark the sheet's texts use.
        fractions = [bool((to_numpy(column, 0) % 1).any()) for column in numbers.columns]
        layout = layout._replace(
            marks=tuple("." if has else mark for has, mark in zip(fractions, layout.marks, strict=False))
        )
    return CsvPiece(file=text, reading=as_csv, syntax=syntax, offset=start, layout=layout)


def _check(file: File, content: bytes) -> None:
    """Refuse what is no whole workbook, and a sheet that would not fit in memory, as it is loaded whole."""
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise UserError(
            f"{file.url} has a password or is in the old .xls format. Save it as .xlsx, without one."
        )
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        cells = sum(member.file_size for member in archive.infolist()) // CELL_BYTES
        for name in (name for name in archive.namelist() if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name)):
            with archive.open(name) as sheet:
                if used := re.search(rb'<dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"', sheet.read(4096)):
                    width = sum((letter - 64) * 26**place for place, letter in enumerate(used[1][::-1]))
                    cells = max(cells, width * int(used[2]))
    except zipfile.BadZipFile:
        if not b"PK\x03\x04".startswith(content[:4]):
            raise UserError(f"{file.url} is not a workbook. Give it the ending of its own format.") from None
        raise Incomplete(
            f"{file.url} is still being written, or was cut short. Wait for it, or copy it again."
        ) from None
    if cells > MAX_SHEET_CELLS:
        raise UserError(
            f"{file.url} spans about {cells:,} cells, over the limit of {MAX_SHEET_CELLS:,}. "
            "Delete its unused rows and columns, or save it as CSV."
        )


def _chosen(file: File, book: Any, given: str) -> str:
    """The sheet that was named, or else the only visible one that holds a table, and not just notes."""
    if given:
        if not (name := Names(book.sheet_names).match(given)):
            raise UserError(f"{file.url} has no sheet {given!r}. {nearest(given, book.sheet_names)}")
        return name
    if len(book.sheet_names) == 1:
        return str(book.sheet_names[0])
    sheets = (book.load_sheet(name, header_row=None, dtypes="string") for name in book.sheet_names)
    sizes = {
        sheet.name: (sheet.height, sheet.width)
        for sheet in sheets
        if sheet.visible == "visible" and sheet.height
    }
    filled = [name for name, size in sizes.items() if min(size) > 1] or [*sizes]
    if len(filled) > 1:
        raise UserError(f"{file.url} has the sheets {listing(filled)}. Set reading.sheet to the one to read.")
    return str((filled or book.sheet_names)[0])


def _spelt(texts: pa.Array, numbers: pa.Array, reading: Reading) -> pa.Array:
    """fastexcel spells a number with only nine decimals, so fractions are spelt again from their values."""
    values = to_numpy(numbers, 0)
    # A text such as 1.50 is left as it is, as no number is spelt so.
    fractions = valid(numbers) & (values % 1 != 0) & matches(texts, r"-?(0|[1-9]\d*)(\.\d{0,8}[1-9])?")
    exact = numbers.cast(pa.string())
    exact = pc.replace_substring(exact, ".", ",") if reading.decimal == "," else exact
    texts = pc.if_else(from_numpy(fractions), exact, texts)
    # A date has no time of day, and a time of day has no date.
    return pc.replace_substring_regex(
        texts, r"^1899-12-3[01] (\d\d:.*)$|^(\d{4}-\d\d-\d\d) 00:00:00$", r"\1\2"
    )
