"""How the text of a CSV file is cut into rows and fields. Arrow does the cutting.

Arrow takes a misplaced quote without complaint, so a regular expression first says how much of a text is
well quoted.
"""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv


class Row(NamedTuple):
    text: bytes
    fields: int


class Syntax(NamedTuple):
    separator: bytes
    #: Empty if no character is a quote.
    quote: bytes = b'"'
    #: Whether spaces follow each separator.
    padded: bool = False

    def is_one_row_a_line(self, data: bytes) -> bool:
        """Whether the text is well quoted, and has no line break within quotes."""
        return not self._is_quoted(data) or not _without(data, f"^(?:{self._row(breaks=False)})*")

    def whole_rows(self, data: bytes, *, final: bool) -> int:
        """The number of bytes in the well-quoted rows at the start of the text."""
        if not self._is_quoted(data):
            return len(data)
        rest = _without(data, f"^(?:{self._row()})*")
        # More text may yet close a field that is open at the end.
        waits = not final and not _without(
            rest, f"^(?:{self._field()}{_escaped(self.separator)})*{self._open()}$"
        )
        if rest and not waits and b"\\" in data:
            rest = min(rest, _without(data, f"^(?:{self._row(backslash=True)})*"), key=len)
        return len(data) - len(rest)

    def standard(self, data: bytes) -> bytes:
        """The same rows as Arrow takes them: with no padding, and with a quote within quotes doubled.

        A backslash is an escape only before a quote, and only in text that is not well quoted otherwise.
        """
        if self._is_quoted(data) and b"\\" in data and _without(data, f"^(?:{self._row()})*"):
            data = re.sub(
                rb"(\\+)" + re.escape(self.quote),
                lambda run: b"\\" * (len(run[1]) // 2) + self.quote * (1 + len(run[1]) % 2),
                data,
            )
        if not self.padded:
            return data
        if self.separator != b" " and not self._is_quoted(data):
            return data.replace(self.separator + b" ", self.separator)
        quoted = f"(?:{self._open()}{_escaped(self.quote)})?" if self.quote else ""
        return _without(data, f"(?m)(^|{_escaped(self.separator)}) *({quoted})", r"\1\2")

    def rows(self, data: bytes) -> list[Row]:
        """The rows of standard text, but for those of nothing but spaces and separators.

        Arrow hands over the text of each row that does not fit its table, so it is told a width that none has.
        """
        found: list[Row] = []

        def note(row: csv.InvalidRow) -> str:
            found.append(Row(row.text.encode(), row.actual_columns))
            return "skip"

        data.decode()  # An error in the handler would only be printed.
        width = 97
        while data.strip(b"\r\n") and self.table(data, width, {}, misfit=note).num_rows:
            found.clear()
            width += 1
        return [row for row in found if row.text.strip(self.blanks)]

    def cells(self, rows: Sequence[Row]) -> list[list[str]]:
        """The cells of each row."""
        by_width = {}
        for width in {row.fields for row in rows}:
            data = b"\n".join([*(row.text for row in rows if row.fields == width), b""])
            table = self.table(data, width, dict.fromkeys(range(width), pa.string()))
            by_width[width] = zip(*(column.to_pylist() for column in table.columns), strict=True)
        return [list(next(by_width[row.fields])) for row in rows]

    def table(
        self,
        data: bytes,
        width: int,
        types: dict[int, pa.DataType],
        missing: Sequence[str] = (),
        decimal_mark: str = ".",
        block_bytes: int = 0,
        misfit: Callable[[csv.InvalidRow], str] | None = None,
    ) -> pa.Table:
        """The columns at these places, from standard text whose rows have `width` fields; at least the first."""
        named = {str(place): type for place, type in types.items()} or {"0": pa.binary()}
        return csv.read_csv(
            # Arrow would drop a byte-order mark from the start of each block.
            pa.BufferReader(b"\n" + data if data.startswith(b"\xef\xbb\xbf") else data),
            csv.ReadOptions(
                use_threads=False,
                block_size=block_bytes or len(data) + 2,
                column_names=[*map(str, range(width))],
            ),
            csv.ParseOptions(
                delimiter=self.separator.decode(),
                quote_char=self.quote.decode() or False,
                newlines_in_values=True,
                invalid_row_handler=misfit,
            ),
            csv.ConvertOptions(
                column_types=named,
                include_columns=list(named),
                null_values=missing,
                decimal_point=decimal_mark,
            ),
        )

    @property
    def blanks(self) -> bytes:
        """A line of nothing but these characters is not a row."""
        return b" \t\x1a" + self.separator

    def _is_quoted(self, data: bytes) -> bool:
        return bool(self.quote) and self.quote in data

    def _open(self, *, breaks: bool = True, backslash: bool = False) -> str:
        """A quoted field, less its closing quote."""
        quote, ends = _escaped(self.quote), "" if breaks else r"\r\n"
        inside = rf"[^{quote}\\]|\\(?s:.)|{quote}{quote}" if backslash else f"[^{quote}{ends}]|{quote}{quote}"
        return f"{' *' * self.padded}{quote}(?:{inside})*"

    def _field(self, **options: bool) -> str:
        """A quote in the middle of an unquoted field is text."""
        quote, ends = _escaped(self.quote), _escaped(self.separator) + r"\r\n"
        bare = f"{' *' * self.padded}(?:[^{quote}{ends}{' ' * self.padded}][^{ends}]*)?"
        return f"(?:{self._open(**options)}{quote} *|{bare})"

    def _row(self, **options: bool) -> str:
        field = self._field(**options)
        return rf"{field}(?:{_escaped(self.separator)}{field})*[\r\n]"


def _escaped(character: bytes) -> str:
    return rf"\x{character[0]:02x}"


def _without(data: bytes, pattern: str, kept: str = "") -> bytes:
    """The text with each match replaced. Arrow's RE2 takes linear time and releases the GIL."""
    offsets = pa.py_buffer(b"\0\0\0\0" + len(data).to_bytes(4, "little"))
    text = pa.Array.from_buffers(pa.binary(), 1, [None, offsets, pa.py_buffer(data)])
    return bytes(pc.replace_substring_regex(text, pattern, kept)[0].as_py())
