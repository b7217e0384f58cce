"""How a CSV file is laid out: its separator, its title lines, its header and its decimal marks."""

import re
import tempfile
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nncore.errors import UserError
from nncore.features.buffers import strings
from nncore.sources import spelling
from nncore.sources.rows import Scan, Syntax
from nncore.spec import Reading

# The rarer a character is within values, the sooner it wins a tie.
_SEPARATORS = (b"\t", b";", b"|", b",")
_SAMPLE_CELLS = 20_000
_TITLE_ROWS = 30
_TYPED = re.compile(r"(?i)[-+−($€£¥₹ ]*[.,]?\d[-+\d.,:/'’\setz]*([ap]m)?[-%$€£¥₹)]*|true|false|-?inf")
_NO_VALUE = frozenset(spelling.NO_NUMBER)


class Layout(NamedTuple):
    """The table in a file."""

    #: The cells of its first row, one for each column.
    first: tuple[str, ...] = ()
    #: Whether that row names the columns.
    header: bool = False
    #: The decimal mark of each column, where the start of the file shows it.
    marks: tuple[str, ...] = ()


def sniff(sample: bytes, reading: Reading) -> tuple[Syntax, int, Layout]:
    """From a file's first lines: its syntax, the byte at which the table begins, and the table's layout."""
    declared = re.match(rb'(?i)"?sep=(.)"?\1*[\r\n]+', sample)
    skipped = declared.end() if declared else 0
    sample = sample[skipped:]
    syntax = _syntax(sample, _given(reading) or (declared[1] if declared else b""))
    scan = Scan(sample, syntax)
    rows = _cells(scan.unpadded() if syntax.padded else scan)
    if not rows:
        return syntax, skipped, Layout()
    start = _title_rows(rows)
    first, *rest = rows[start:]
    header = _is_header(first, rest) if reading.header == "auto" else reading.header == "yes"
    width = _width(first, rest, header)
    columns = [[row[column] for row in rest if column < len(row)] for column in range(width)]
    first = (first + [""] * width)[:width]
    marks = _marks([[cell, *cells] for cell, cells in zip(first, columns, strict=True)], syntax.separator)
    return syntax, skipped + int(scan.rows[0][start]), Layout(tuple(first), header, marks)


def _given(reading: Reading) -> bytes:
    separator = {"\\t": "\t", "tab": "\t", "space": " "}.get(reading.separator, reading.separator).encode()
    if len(separator) > 1 or separator in (b'"', b"\r", b"\n"):
        raise UserError(f"reading.separator is {reading.separator!r}. Give one ASCII character, or 'tab'.")
    return separator


def _syntax(sample: bytes, given: bytes) -> Syntax:
    """The syntax under which most rows have one number of fields. Unless that is plain, DuckDB is asked."""

    def candidate(separator: bytes, quote: bytes = b'"', backslash: bool = False) -> Syntax:
        padded = separator == b" " or sample.count(separator + b" ") > 0.9 * sample.count(separator)
        return Syntax(separator, quote, backslash, padded)

    def agreement(syntax: Syntax) -> float:
        scan = Scan(sample, syntax)
        if syntax.separator == b" ":
            scan = Scan(re.sub(rb" +(?=[\r\n])", b"", sample), syntax).unpadded()
        counts = np.bincount(scan.fields(), minlength=3)
        if syntax.quote != b'"' and scan.runaway() is not None:
            return 0
        return float(counts[2:].max() / max(1, counts.sum()))

    options = [candidate(mark) for mark in ([given] if given else _SEPARATORS) if given or mark in sample]
    if (
        not options
        or max(map(agreement, options)) < 1
        or re.search(rb"""(?m)\\"|(^|[,;\t|])'.*'([,;\t|]|\r?$)""", sample)
    ):
        sniffed = [
            candidate(*found)
            for found in _ask_duckdb(sample)
            if found[0] == given or (not given and found[0] in _SEPARATORS)
        ]
        options = [found for found in sniffed if found[1:3] != (b'"', False)] + options
    best = max(options, key=agreement, default=candidate(b","))
    if given or agreement(best) >= 0.5:
        return best
    # Words have spaces between them too, so it takes numbers to make columns of them.
    spaced = candidate(b" ")
    if agreement(spaced) > 0.9 and re.search(rb"(?m)(^| )-?[\d.]+( |\r?$)", sample):
        return spaced
    return best if agreement(best) > 0.2 and best.separator in sample.splitlines()[0] else candidate(b",")


def _ask_duckdb(sample: bytes) -> list[tuple[bytes, bytes, bool]]:
    """The separator, the quote and whether a backslash escapes it, if the sniffer finds a dialect."""
    import duckdb

    config: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "threads": 1,
    }
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=config) as database:
        (path := Path(folder, "sample.csv")).write_bytes(sample)
        query = "select Delimiter, Quote, Escape from sniff_csv(?, ignore_errors = true, all_varchar = true)"
        try:
            found = database.execute(query, [str(path)]).fetchall()
        except duckdb.Error:
            return []
    # It names no quote when the sample holds none, although later rows may.
    return [(mark.encode(), b"'" if quote == "'" else b'"', escape == "\\") for mark, quote, escape in found]


def _cells(scan: Scan) -> list[list[str]]:
    """The first rows, cut into trimmed cells."""
    rows: list[list[str]] = []
    quote, count = scan.syntax.quote.decode(), 0
    for start, end in zip(*(places.tolist() for places in scan.rows), strict=True):
        low, high = np.searchsorted(scan.separators, [start, end])
        cuts = [start - 1, *scan.separators[low:high].tolist(), end]
        cells = [scan.data[left + 1 : right].decode() for left, right in pairwise(cuts)]
        rows.append(
            [(cell[1:-1].replace(quote * 2, quote) if cell[:1] == quote else cell).strip() for cell in cells]
        )
        count += len(cells)
        if len(rows) >= 200 or (count > _SAMPLE_CELLS and len(rows) > _TITLE_ROWS):
            break
    return rows


def _filled(row: list[str]) -> int:
    return len(row) - row.count("")


def _usual(rows: list[list[str]]) -> int:
    """The commonest number of fields; of two as common, the greater."""
    return max(Counter(map(len, rows)).items(), key=lambda item: item[::-1])[0]


def _title_rows(rows: list[list[str]]) -> int:
    """How many rows stand above the table. In doubt a row is kept, and reported if it does not fit."""
    usual = _usual(rows)
    full = max(_filled(row) for row in rows if len(row) == usual)

    def is_comment(row: list[str]) -> bool:
        return row[0].startswith("#") and not _names_types(row, rows[1:2] if len(row) == usual else [])

    def is_lone(row: list[str]) -> bool:
        return _filled(row) == 1 < full and bool(row[0]) and not _TYPED.fullmatch(row[0])

    def is_full(row: list[str]) -> bool:
        # A data frame's index has no name.
        return _filled(row) + (not row[0] and full > 1) >= full and len(row) <= usual + 1

    start = next((n for n, row in enumerate(rows[:_TITLE_ROWS]) if is_full(row) and not is_comment(row)), 0)
    top, first, rest = rows[0], rows[start], rows[start + 1 :]
    if _names_types(first, rest) and (is_comment(top) or len(top) != usual or 2 * _filled(top) <= usual):
        return start
    if all(map(is_lone, rows[:start])) and _is_header(first, rest):
        return start
    return next(
        (n for n, row in enumerate(rows) if len(row) == usual or not (is_lone(row) or is_comment(row))), 0
    )


def _names_types(row: list[str], below: list[list[str]]) -> bool:
    """Whether a word stands above a column that holds mostly numbers, dates or booleans."""
    for column, name in enumerate(row):
        if name not in _NO_VALUE and not _TYPED.fullmatch(name):
            cells = [
                cell for other in below[:20] for cell in other[column : column + 1] if cell not in _NO_VALUE
            ]
            if 2 * sum(bool(_TYPED.fullmatch(cell)) for cell in cells) > len(cells):
                return True
    return False


def _is_header(first: list[str], rest: list[list[str]]) -> bool:
    if _names_types(first, rest):
        return True
    # A data frame's default names, above fractions.
    if (
        len(first) > 2
        and first[:-1] == [str(n) for n in range(len(first) - 1)]
        and rest
        and "." in rest[0][0]
    ):
        return True
    if any(_TYPED.fullmatch(cell) for cell in first):
        return False
    return not any(cell and cell == below for row in rest for cell, below in zip(first, row, strict=False))


def _width(first: list[str], rest: list[list[str]], header: bool) -> int:
    """The number of columns. Separators that only trail a header make none."""
    usual = _usual([first, *rest])
    if not header:
        return usual
    used = [first, *(row for row in rest if len(row) == len(first) == usual)]
    return max((column + 1 for row in used for column, cell in enumerate(row) if cell), default=1)


def _marks(columns: list[list[str]], separator: bytes) -> tuple[str, ...]:
    """Each column's decimal mark. One whose numbers do not tell follows the others."""
    cells = [cell for column in columns for cell in column]
    if separator != b";" and "," not in "".join(cells):
        return ("." if separator == b"," else "",) * len(columns)
    fitting = spelling.numeric(strings(cells))
    ends = np.cumsum([len(column) for column in columns])[:-1]
    points, commas = (np.split(fitting[mark], ends) for mark in spelling.MARKS)
    own = [spelling.likelier({".": point, ",": comma}) for point, comma in zip(points, commas, strict=True)]
    # Only columns of numbers have a say.
    voters = {
        mark
        for mark, point, comma in zip(own, points, commas, strict=True)
        if mark and (point | comma).mean() > 0.3
    }
    if not voters and separator == b"," and any(re.fullmatch(r"-?\d+\.\d+", cell) for cell in cells):
        voters = {"."}
    # Semicolons come from where the point groups thousands.
    shared = voters.pop() if len(voters) == 1 else spelling.UNCLEAR if separator == b";" else ""
    return tuple(mark or shared for mark in own)
