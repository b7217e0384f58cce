"""How a CSV file is laid out: its separator, its title lines, its header and its decimal marks."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from nncore.errors import UserError
from nncore.features.buffers import strings
from nncore.sources import spelling
from nncore.sources.quoting import Syntax
from nncore.spec import Reading

# The rarer a character is within values, the sooner it wins a tie.
_SEPARATORS = (b"\t", b";", b"|", b",")
#: The layout is judged in Python, so on a sample that is bounded in both directions.
_SAMPLE_LINES, _SAMPLE_CELLS = 200, 20_000
#: A title or a comment above a table is seldom longer.
_TITLE_ROWS = 30
#: Whether a cell looks like a number, a date or a boolean.
is_typed = re.compile(
    r"(?i)[-+−($€£¥₹ ]*[.,]?\d[-+\d.,:/'’\setz]*([ap]m)?[-%$€£¥₹)]*|true|false|-?inf"
).fullmatch
_NO_VALUE = frozenset(spelling.NO_NUMBER)


class Layout(NamedTuple):
    """The table in a file."""

    #: The cells of its first row, one for each column.
    first: tuple[str, ...] = ()
    #: Whether that row names the columns.
    header: bool = False
    #: The decimal mark of each column, where the start of the file shows it.
    marks: tuple[str, ...] = ()
    #: How many columns are shown. Those after them have no name, and are empty at the start of the file.
    shown: int = 0
    #: The usual number of fields in a row. Separators at the end of each line make it more than the columns.
    fields: int = 0
    #: The size of the first row in the file.
    first_bytes: int = 0
    #: The places of the columns that hold only numbers, dates or booleans.
    typed: tuple[int, ...] = ()


def sniff(sample: bytes, reading: Reading) -> tuple[Syntax, int, Layout]:
    """From a file's first lines: its syntax, the byte at which the table begins, and the table's layout."""
    declared = re.match(rb'(?i)"?sep=(.)"?\1*[\r\n]+', sample)
    skipped = declared.end() if declared else 0
    lines = sample[skipped:].splitlines(keepends=True)
    separator = _character("separator", reading.separator) or (declared[1] if declared else b"")
    syntax = _syntax(b"".join(lines[:_SAMPLE_LINES]), separator, reading.quote)
    if syntax.separator == b"\t" and not reading.quote and _is_unquoted(sample[skipped:], syntax):
        syntax = syntax._replace(quote=b"")
    text = syntax.standard(b"".join(lines))
    if not (found := syntax.rows(b"".join(text.splitlines(keepends=True)[: 5 * _SAMPLE_LINES]))):
        return syntax, skipped, Layout()
    found = found[: max(_TITLE_ROWS + 1, min(_SAMPLE_LINES, _SAMPLE_CELLS // found[-1].fields))]
    rows = [[cell.strip() for cell in row] for row in syntax.cells(found)]
    start, end = _title_rows(rows), 0
    for row in found[: start + 1]:
        end = text.index(row.text, end) + len(row.text)
    # The standard text has the same lines as the file, but not the same bytes.
    below = len(text[:end].splitlines())
    above = below - len(found[start].text.splitlines())
    layout = _layout(rows[start], rows[start + 1 :], reading.header, syntax.separator)
    layout = layout._replace(first_bytes=sum(map(len, lines[above:below])))
    return syntax, skipped + sum(map(len, lines[:above])), layout


def _character(setting: str, given: str) -> bytes:
    character = {"\\t": "\t", "tab": "\t", "space": " ", "none": ""}.get(given, given).encode()
    if len(character) > 1 or character in (b"\r", b"\n", b'"' if setting == "separator" else b" "):
        other = "'tab'" if setting == "separator" else "'none'"
        raise UserError(f"reading.{setting} is {given!r}. Give one ASCII character, or {other}.")
    return character


def _syntax(sample: bytes, given: bytes, quote: str) -> Syntax:
    """The syntax under which most rows have one number of fields."""

    def candidate(separator: bytes) -> Syntax:
        padded = separator == b" " or sample.count(separator + b" ") > 0.9 * sample.count(separator) > 0
        syntax = Syntax(separator, _character("quote", quote or '"'), padded)
        return syntax._replace(quote=b"'") if not quote and _is_single_quoted(sample, syntax) else syntax

    def agreement(syntax: Syntax) -> float:
        text = re.sub(rb" +(?=[\r\n])", b"", sample) if syntax.separator == b" " else sample
        counts = np.bincount([row.fields for row in syntax.rows(syntax.standard(text))], minlength=3)
        return float(counts[2:].max() / max(1, int(counts.sum())))

    if given:
        return candidate(given)
    options = {(syntax := candidate(mark)): agreement(syntax) for mark in _SEPARATORS if mark in sample}
    # Under the wrong separator, quotes close in the middle of a field.
    best = max(
        options,
        key=lambda syntax: options[syntax] * (1 if syntax.is_one_row_a_line(sample) else 0.99),
        default=Syntax(b","),
    )
    if options.get(best, 0) >= 0.5:
        return best
    # Words have spaces between them too, so it takes numbers to make columns of them.
    if agreement(spaced := candidate(b" ")) > 0.9 and re.search(rb"(?m)(^| )-?[\d.]+( |\r?$)", sample):
        return spaced
    return (
        best if options.get(best, 0) > 0.2 and best.separator in sample.splitlines()[0] else candidate(b",")
    )


def _is_single_quoted(sample: bytes, syntax: Syntax) -> bool:
    """Whether a whole column is in single quotes, and no cell in double ones."""
    if b"'" not in sample:
        return False
    rows = [line.split(syntax.separator) for line in sample.splitlines() if line.strip(syntax.blanks)]
    openers = Counter((place, cell.strip()[:1]) for row in rows for place, cell in enumerate(row))
    column = any(mark == b"'" and count > max(1, 0.7 * len(rows)) for (_, mark), count in openers.items())
    plain = not any(mark == b'"' for _, mark in openers)
    return column and plain and syntax._replace(quote=b"'").is_one_row_a_line(sample)


def _is_unquoted(sample: bytes, syntax: Syntax) -> bool:
    """Whether quotes are plain text, as in much tab-separated data: they are misplaced, and no row needs them."""
    size = syntax.whole_rows(sample, final=True)
    widths = {line.count(syntax.separator) for line in sample.splitlines() if line}
    return size < len(sample) and len(widths) == 1 and syntax.is_one_row_a_line(sample[:size])


def _layout(first: list[str], rest: list[list[str]], given: str, separator: bytes) -> Layout:
    header = _is_header(first, rest) if given == "auto" else given == "yes"
    fields = _usual(rest if header and rest else [first, *rest])
    body = [row for row in rest if len(row) == fields]
    if not header:
        first = (first + [""] * fields)[:fields]
    elif len(first) + 1 == fields and first[-1] and 2 * sum(bool(row[-1]) for row in body) > len(body) > 1:
        # R writes the names of the rows, which are distinct, with no heading.
        first = ["", *first] if len({row[0] for row in body}) == len(rest) else first
    used = [first, *(row for row in body if len(row) == len(first))]
    shown = max(
        (place + 1 for row in used for place, cell in enumerate(row) if cell or not header), default=1
    )
    first = first[: max(shown, fields)]
    columns = [[row[place] for row in rest if place < len(row)] for place in range(len(first))]
    marks = _marks([[cell, *cells] for cell, cells in zip(first, columns, strict=True)], separator)
    values = [[cell for cell in column[:20] if cell not in _NO_VALUE] for column in columns]
    typed = tuple(place for place, cells in enumerate(values) if cells and all(map(is_typed, cells)))
    return Layout(tuple(first), header, marks, shown, max(fields, len(first)), 0, typed)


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
        return _filled(row) == 1 < full and bool(row[0]) and not is_typed(row[0])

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
        if name not in _NO_VALUE and not is_typed(name):
            cells = [
                cell for other in below[:20] for cell in other[column : column + 1] if cell not in _NO_VALUE
            ]
            if 2 * sum(bool(is_typed(cell)) for cell in cells) > len(cells):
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
    if any(is_typed(cell) for cell in first):
        return False
    return not any(cell and cell == below for row in rest for cell, below in zip(first, row, strict=False))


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
