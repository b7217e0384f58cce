"""What the text formats share: decompression, and blocks that end where a row does."""

import codecs
import lzma
import re
import zipfile
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nncore.database import SCHEMES
from nncore.errors import MAX_LINE_BYTES, UserError
from nncore.sources.batch import Batch
from nncore.sources.files import File, Incomplete
from nncore.sources.piece import Asked, Piece
from nncore.spec import Reading

#: A block of text decodes to about one batch.
BLOCK_BYTES = 16 * 2**20
#: A piece is long enough to be worth a task, and short enough to share a file among threads.
PIECE_BLOCKS = 3
#: The start of a file that shows its format. It is doubled until it holds HEAD_LINES lines.
HEAD_LINES = 30
HEAD_BYTES = 2**16

_MAGIC = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "lz4": rb"\x04\x22\x4d\x18",
    "xz": rb"\xfd7zXZ",
    "zip": rb"PK\x03\x04",
}

#: Formats that users may hold, but that are not read.
_FOREIGN = {
    "an ARFF": rb"(?i)(\s*%[^\n]*\n)*\s*@relation\s",
    "an SQLite": rb"SQLite format 3",
    "a DuckDB": rb"(?s).{8}DUCK\W\0",
    "an Arrow or Feather": rb"ARROW1|FEA1|\xff{4}",
    "an ORC": rb"ORC[\0-\x1f].*\0",
    "an Avro": rb"Obj\x01",
    "an HDF5": rb"\x89HDF",
    "an old Excel": rb"\xd0\xcf\x11\xe0",
    "a NumPy": rb"\x93NUMPY",
    "a pickle": rb"\x80[\x02-\x05]",
    "a MATLAB": rb"MATLAB \d",
    "an R": rb"(RDX\d\n)?X\n\0",
    "a Stata": rb"<stata_dta>",
    "an SPSS": rb"\$FL\d",
    "a SAS": rb"\0{12}\xc2\xea",
    "a PDF": rb"%PDF-",
    "an XML or HTML": rb"(?i)\s*<(\?xml|!doctype|html)",
}
_FORMATS = "The formats that can be read are Parquet, CSV, JSON Lines, LIBSVM and .xlsx."


class Misquoted(Exception):
    """The row of a block at which quotes leave the rows in doubt, and what to do about it."""


def lines(data: bytes, blanks: bytes = b" \t\x1a", comment: bytes = b"") -> tuple[NDArray[np.intp], ...]:
    """Where each line starts and ends, but for comments and lines of nothing but blanks."""
    codes = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero((codes == 10) | (codes == 13) if b"\r" in data else codes == 10)
    starts = np.concatenate([[0], ends + 1])[:-1]
    starts, ends = starts[starts < ends], ends[starts < ends]
    doubtful = np.isin(codes[starts], list(blanks + comment))
    if not comment:
        doubtful &= np.isin(codes[ends - 1], list(blanks))
    empty = [
        n for n in np.flatnonzero(doubtful) if data[starts[n] : ends[n]].lstrip(blanks)[:1] in (b"", comment)
    ]
    return np.delete(starts, empty), np.delete(ends, empty)


def _compression(source: pa.NativeFile) -> str:
    start = source.read(10)
    source.seek(0)
    return next((name for name, magic in _MAGIC.items() if re.match(magic, start)), "")


def _is_utf8(reading: Reading) -> bool:
    try:
        return codecs.lookup(reading.encoding).name in ("utf-8", "utf-8-sig")
    except LookupError:
        raise UserError(
            f"reading.encoding: {reading.encoding!r} is no encoding. Try cp1252 or utf-16."
        ) from None


def not_text(file: File, reading: Reading) -> UserError:
    return UserError(
        f"{file.url} is not {reading.encoding} text. For text in another encoding, set reading.encoding, "
        f"such as cp1252 or utf-16. {_FORMATS}"
    )


@contextmanager
def opened(file: File, reading: Reading) -> Iterator[Any]:
    """The file as a stream of UTF-8."""
    with ExitStack() as stack:
        stream = stack.enter_context(file.open())
        codec = _compression(stream)
        try:
            if codec == "zip":
                archive = zipfile.ZipFile(stream)
                members = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/", name)]
                if len(members) != 1:
                    raise UserError(
                        f"{file.url} is an archive of several files. Unpack it. A workbook's name must end in .xlsx."
                    )
                stream = archive.open(members[0])
            elif codec == "xz":
                stream = stack.enter_context(lzma.LZMAFile(stream))
            elif codec:
                stream = stack.enter_context(pa.CompressedInputStream(stream, codec))
            yield stream if _is_utf8(reading) else codecs.getreader(reading.encoding)(stream)
        except UnicodeError:
            raise not_text(file, reading) from None
        except (EOFError, OSError, lzma.LZMAError, zipfile.BadZipFile) as error:
            # Arrow reports bad bytes as a bare OSError. Any other is a failed read, which a retry may mend.
            if not codec or (isinstance(error, OSError) and (error.errno or type(error) is not OSError)):
                raise
            short = isinstance(error, EOFError) or re.search("Truncated|not a zip file", str(error))
            raise (Incomplete if short else UserError)(
                f"{file.url} cannot be decompressed ({error}). Wait until it is whole, or copy it again."
            ) from None


def _read(stream: Any, size: int) -> bytes:
    data: bytes | str = stream.read(size)
    return data.encode() if isinstance(data, str) else data


def head(file: File, reading: Reading) -> tuple[bytes, int]:
    """Whole lines from the start of a file, and the length of the byte-order mark before them."""
    with opened(file, reading) as stream:
        data = _read(stream, HEAD_BYTES)
        while (
            (more := _read(stream, len(data)))
            and max(map(data.count, b"\r\n")) < HEAD_LINES
            and len(data) < MAX_LINE_BYTES
        ):
            data += more
    if foreign := next((name for name, magic in _FOREIGN.items() if re.match(magic, data)), ""):
        scheme = foreign.partition(" ")[2].lower()
        remedy = f"{_FORMATS} Save the table in one of them."
        if scheme in SCHEMES:
            remedy = f"Name it as {scheme}:///{file.url}, and give a `query`."
        raise UserError(f"{file.url} is {foreign} file. {remedy}")
    if 8 * data.count(b"\0") > len(data):
        raise not_text(file, reading)
    mark = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
    if not (data := data[mark : max(map(data.rfind, b"\r\n")) + 1] if more else data[mark:] + b"\n"):
        raise _too_long(file, 0)
    return data, mark


def _too_long(file: File, row: int) -> UserError:
    return UserError(
        f"{file.url}, row {row + 1}: the row is longer than the limit of {MAX_LINE_BYTES >> 20} MiB. "
        "Check the line breaks, and that each quote is closed."
    )


@dataclass(frozen=True, kw_only=True)
class TextPiece(Piece):
    """A whole text file, or some blocks of one that allows random access."""

    #: Where the rows begin, in bytes of UTF-8.
    offset: int
    #: The bytes and rows of each block. If None, the piece runs to the end of the file.
    blocks: tuple[tuple[int, int], ...] | None = None

    #: A line that begins with this is not a row.
    comment: ClassVar[bytes] = b""

    def count(self, data: bytes, *, final: bool) -> tuple[int, int]:
        """The bytes and the number of the whole rows with which some lines begin. No line follows `final` ones."""
        return len(data), len(lines(data, comment=self.comment)[0])

    @abstractmethod
    def parse(self, data: bytes, first_row: int, rows: int, asked: Asked) -> Batch:
        """Decode a block, whose rows have been counted."""

    def row_number(self, row: int) -> int:
        """The data row that a row of the text is."""
        return row

    def split(self) -> Sequence[Piece]:
        if self.file.size <= BLOCK_BYTES * PIECE_BLOCKS or not _is_utf8(self.reading):
            return [self]
        with self.file.open() as source:
            if _compression(source):
                return [self]
            blocks = self._at_line_feeds(source) or [(len(data), rows) for data, rows in self._cut()]
        pieces: list[Piece] = []
        offset, first_row = self.offset, 0
        for start in range(0, len(blocks), PIECE_BLOCKS):
            some = tuple(blocks[start : start + PIECE_BLOCKS])
            pieces.append(replace(self, index=len(pieces), first_row=first_row, offset=offset, blocks=some))
            offset += sum(size for size, _ in some)
            first_row += sum(rows for _, rows in some)
        return pieces or [self]

    def _at_line_feeds(self, source: pa.NativeFile) -> list[tuple[int, int]]:
        """Blocks found on several threads, by guessing that a line feed ends a row. Empty if one does not."""

        def edge(place: int) -> int:
            feed = source.read_at(min(HEAD_BYTES, self.file.size - place), place).find(b"\n")
            return int(place + feed + 1)

        def block(span: tuple[int, int]) -> tuple[int, int] | None:
            data = source.read_at(span[1] - span[0], span[0])
            if span[1] == self.file.size and not data.endswith(b"\n"):
                data += b"\n"
            with suppress(Misquoted, UnicodeError):  # Reading in order names the row.
                size, rows = self.count(data, final=span[1] == self.file.size)
                return (size, rows) if size == len(data) and data.endswith(b"\n") else None
            return None

        with ThreadPoolExecutor(min(8, pa.cpu_count())) as pool:
            edges = pool.map(edge, range(self.offset + BLOCK_BYTES, self.file.size, BLOCK_BYTES))
            spans = list(pairwise(sorted({self.offset, *edges, self.file.size})))
            blocks = list(takewhile(bool, pool.map(block, spans)))
            pool.shutdown(cancel_futures=True)
        return [block for block in blocks if block] if len(blocks) == len(spans) else []

    def decode(self, asked: Asked) -> Iterator[Batch]:
        first_row = self.first_row
        try:
            for data, rows in self.read_blocks():
                yield self.parse(data, first_row, rows, asked)
                first_row += rows
        except UnicodeError:
            raise not_text(self.file, self.reading) from None

    def read_blocks(self) -> Iterator[tuple[bytes, int]]:
        """The text of each block that holds a row, and the number of its rows."""
        blocks = self._cut() if self.blocks is None else self._known(self.blocks)
        return ((data, rows) for data, rows in blocks if rows)

    def _known(self, blocks: Sequence[tuple[int, int]]) -> Iterator[tuple[bytes, int]]:
        with self.file.open() as source:
            source.seek(self.offset)
            for size, rows in blocks:
                data = source.read(size)
                # Only the last row of a file may lack its line break.
                if len(data) < size - 1 or (len(data) == size and data[-1] not in b"\r\n"):
                    raise Incomplete(
                        f"{self.file.url} changed while it was read. Run again once it is whole."
                    )
                yield data.ljust(size, b"\n"), rows

    def _cut(self) -> Iterator[tuple[bytes, int]]:
        """Stream the file in blocks of whole rows."""
        with opened(self.file, self.reading) as stream:
            rest, seen = _read(stream, self.offset)[self.offset :], 0
            more = _read(stream, BLOCK_BYTES)
            while more or rest:
                data = rest + (more or b"\n")
                try:
                    size, rows = self.count(data[: max(map(data.rfind, b"\r\n")) + 1], final=not more)
                    rest = data[size:]
                    if rest and (not more or (len(rest) > MAX_LINE_BYTES and re.search(rb"[\r\n]", rest))):
                        raise Misquoted(
                            rows,
                            "a quote opens a field but does not close it. Close it, and write a quote within "
                            "a quoted field twice; or set reading.quote to none if quotes are plain text here.",
                        )
                except Misquoted as error:
                    row, cause = error.args
                    raise UserError(
                        f"{self.file.url}, row {self.row_number(seen + row) + 1}: {cause}"
                    ) from None
                if len(data) > MAX_LINE_BYTES:
                    starts, ends = lines(data + b"\n")
                    if (long := ends - starts > MAX_LINE_BYTES).any():
                        raise _too_long(self.file, self.row_number(seen + min(int(long.argmax()), rows)))
                if size:
                    yield data[:size], rows
                seen, more = seen + rows, _read(stream, max(BLOCK_BYTES, len(rest)))
