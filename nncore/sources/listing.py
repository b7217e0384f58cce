"""The files that a section of a job means: its query run, and its `where` and `window` attached."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nncore import database
from nncore.errors import UserError, nearest, without_credentials
from nncore.features.columns import ColumnSpec
from nncore.sources.cells import is_text
from nncore.sources.condition import Condition, Operand
from nncore.sources.files import File, find
from nncore.sources.formats import whole_file
from nncore.sources.kinds import Found, of_text
from nncore.sources.piece import Names, Piece
from nncore.sources.sampling import SAMPLE_FILES, survey_pieces
from nncore.spec import WINDOW, Input, Reading

#: The hours in each unit of a window. Months and years go by the calendar.
_HOURS = {"h": 1, "d": 24, "w": 168}


@contextmanager
def listed(
    settings: Input, reading: Reading, warn: Callable[[str], None], *, allow_empty: bool = False
) -> Iterator[list[File]]:
    """The files, which can be read as long as the context lasts. Only the rows that `where` keeps are read from them."""
    with ExitStack() as stack:
        if settings.query:
            from nncore.sources.query import result_of

            if len(settings.data) != 1 or not database.scheme(settings.data[0]):
                given = without_credentials(" and ".join(settings.data))
                raise UserError(
                    f"`query` needs one database URL as the data, not {given}. Files take `where`."
                )
            files = [stack.enter_context(result_of(settings.data[0], settings.query, warn))]
        else:
            files = find(settings.data, allow_empty=allow_empty)
        yield _chosen(files, settings.where, reading) if settings.where.strip() else files


def snapshots(files: Sequence[File]) -> dict[str, str]:
    """The version at which each lake table among the files was read."""
    return {
        file.snapshot.table: file.snapshot.version
        for file in files
        if file.snapshot and file.snapshot.version
    }


def _with(files: Sequence[File], condition: Condition) -> list[File]:
    return [replace(file, conditions=(*file.conditions, condition)) for file in files]


def _chosen(files: list[File], where: str, reading: Reading) -> list[File]:
    from nncore.sources import sql

    text, names = sql.settled(where)
    if not (operands := _operands(files, names, reading, "where")) and names:
        return files  # No file can be read yet, and each will say why.
    condition = Condition("where", text, operands)
    condition.holds({operand.spec.name: pa.nulls(1, operand.type) for operand in operands}, 1)
    return _with(files, condition)


def _operands(files: list[File], names: Sequence[str], reading: Reading, setting: str) -> tuple[Operand, ...]:
    """A few files show each column's type. All are opened only if those lack a column."""
    for some in (files[:: len(files) // SAMPLE_FILES + 1], files):
        specs = [ColumnSpec(name, "raw") for name in names]
        pieces = [piece.expecting(specs) for file in some if (piece := _readable(file, reading))]
        columns = survey_pieces(pieces, only=names).columns
        match = Names(list(columns)).match
        if all(map(match, names)):
            return tuple(_operand(name, columns[match(name) or ""], files, reading) for name in names)
    if not columns:
        return ()
    absent = next(name for name in names if not match(name))
    quotes = " A text needs single quotes, as in status = 'active'." * (setting == "where")
    raise UserError(f"`{setting}` names {absent!r}, which is no column. {nearest(absent, columns)}{quotes}")


def _readable(file: File, reading: Reading) -> Piece | None:
    """A bad file must not keep the others from being read. It is refused when its own turn comes."""
    try:
        (piece := whole_file(file, reading)).schema()
    except UserError:
        return None
    return piece


def _operand(name: str, found: Found, files: list[File], reading: Reading) -> Operand:
    values = {
        text for file in files for key, text in file.partitions if text and key.casefold() == name.casefold()
    }
    if (
        values and found.kind == "category"
    ):  # A folder such as year=2026/ or month=01/ is compared as a number.
        found = of_text(pa.array([re.sub(r"^0+(?=\d+$)", "", text) for text in sorted(values)]), reading)
    kind = (
        found.kind
        if found.kind == "date" or (found.kind == "number" and not is_text(found.type))
        else "category"
    )
    type = pa.timestamp("us") if kind == "date" and is_text(found.type) else found.type
    return Operand(ColumnSpec(name, kind, optional=True, spelling=found.spelling), type)


def windowed(files: list[File], time: str, window: str, reading: Reading) -> list[File]:
    """The files with only the rows whose time lies within `window` of the newest."""
    if not window:
        return files
    if not time:
        raise UserError("`window` needs `time`: the column by which rows are new or old.")
    if not (operands := _operands(files, [time], reading, "time")):
        return files
    spec = operands[0].spec
    if spec.kind == "category":
        raise UserError(
            f"`window` needs dates or numbers in the column {time!r}. If it holds dates, set reading.date_format."
        )
    size, unit = re.fullmatch(WINDOW, window).groups()  # type: ignore[union-attr]
    if bool(unit) != (spec.kind == "date"):
        wanted = (
            "numbers, so give a plain number" if unit else "dates, so give a unit, as in 90d, 12w, 6mo or 2y"
        )
        raise UserError(f"`window` is {window}, but the column {time!r} holds {wanted}.")
    if (newest := _newest(files, spec, reading)) is None:
        raise UserError(f"`window` keeps no row, as none has a value in {time!r}.")
    start = f"TIMESTAMP '{_before(newest, int(size), unit)}'" if unit else repr(newest - int(size))
    return _with(files, Condition("window", f"({database.quoted(time)} > {start})", operands))


def _before(moment: datetime, size: int, unit: str) -> datetime:
    from dateutil.relativedelta import relativedelta

    try:
        if unit in _HOURS:
            return moment - timedelta(hours=size * _HOURS[unit])
        start: datetime = moment - relativedelta(months=size * (12 if unit == "y" else 1))
    except OverflowError, ValueError:
        return datetime.min
    # Monthly rows are often dated at the month's end, and six months before 30 June is then 31 December.
    if (moment + timedelta(days=1)).day == 1:
        start += relativedelta(day=31)
    return start


def _newest(files: list[File], spec: ColumnSpec, reading: Reading) -> Any:
    """The greatest time that has come. A placeholder such as 9999-12-31 must not push all other rows out."""
    from nncore.sources import pieces

    limit = datetime.now(UTC).replace(tzinfo=None) + timedelta(days=1) if spec.kind == "date" else None
    newest = future = None
    # Names mostly rise with time. Once the newest rows are found, older partitions and row groups go unread.
    for file in reversed(files):
        if newest is not None:
            value = f"TIMESTAMP '{newest}'" if limit else repr(newest)
            operand = Operand(spec, pa.timestamp("us") if limit else pa.float64())
            [file] = _with(
                [file], Condition("window", f"({database.quoted(spec.name)} > {value})", (operand,))
            )
        for batch in (batch for piece in pieces(file, reading) for batch in piece.read([spec])):
            times = batch.columns[spec]
            come = times.filter(pc.less_equal(times, limit)) if limit else times
            newest, future = _greater(newest, come), _greater(future, times)
    return future if newest is None else newest


def _greater(known: Any, times: pa.Array) -> Any:
    found = pc.max(times).as_py()
    return known if found is None or found != found or (known is not None and known >= found) else found
