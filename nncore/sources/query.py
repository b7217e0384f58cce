"""A database query. It runs once, and its rows stream into a temporary Parquet file that the steps then read."""

import glob
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import locket
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nncore import database
from nncore.database import quoted
from nncore.errors import UserError, without_credentials
from nncore.sources.cells import matches, whole, without
from nncore.sources.files import File, fingerprint
from nncore.sources.snapshot import Column, Member

#: The rows are written in row groups of at most about this size, which bounds the memory.
GROUP_ROWS, GROUP_BYTES = 131_072, 2**25
#: The rows that DuckDB and SQLite give at once. PostgreSQL's driver goes by bytes.
FETCHED_ROWS = 8192
_PREFIX, _ROWS, _LOCK = "thetapipe-query-", "rows.parquet", "lock"


@contextmanager
def result_of(url: str, query: str, warn: Callable[[str], None]) -> Iterator[File]:
    """The query's rows as one file, which lasts as long as the context."""
    shown = without_credentials(database.anchored(url, os.getcwd()))
    with _scratch() as path:
        columns = database.retried(lambda: _fetch(url, query.strip().rstrip(";") + "\n", path), warn)
        file = File(shown, "query", os.path.getsize(path), "", secret=path)
        stamp = fingerprint(file)
        yield replace(file, stamp=stamp, snapshot=Member(shown, "", columns))


@contextmanager
def _scratch() -> Iterator[str]:
    """A private path for the rows. Those that a killed run left, whose lock is free, are removed first."""
    for left in glob.glob(os.path.join(glob.escape(tempfile.gettempdir()), f"{_PREFIX}*", _ROWS)):
        folder = os.path.dirname(left)
        with suppress(locket.LockError, OSError), locket.lock_file(os.path.join(folder, _LOCK), timeout=0):
            shutil.rmtree(folder)
    with tempfile.TemporaryDirectory(prefix=_PREFIX) as folder, locket.lock_file(os.path.join(folder, _LOCK)):
        yield os.path.join(folder, _ROWS)


def _fetch(url: str, query: str, path: str) -> tuple[Column, ...]:
    with database.connected(url, read_only=True) as connection:
        stream = {"sqlite": _from_sqlite, "duckdb": _from_duckdb}.get(database.scheme(url), _from_adbc)
        with stream(connection, query) as reader:
            if not (names := reader.schema.names):
                raise UserError("`query` returns no columns. Give a SELECT statement.")
            if twice := [name for name in names if names.count(name) > 1]:
                raise UserError(f"`query` returns two columns named {twice[0]!r}. Rename one with AS.")
            return _write(reader, path)


@contextmanager
def _from_adbc(connection: Any, query: str) -> Iterator[pa.RecordBatchReader]:
    with connection.cursor() as cursor:
        cursor.execute(query)
        yield cursor.fetch_record_batch()


@contextmanager
def _from_duckdb(connection: Any, query: str) -> Iterator[pa.RecordBatchReader]:
    connection.execute("SET TimeZone = 'UTC'")
    rows = connection.sql(query)
    yield pa.table({}).to_reader() if rows is None else rows.to_arrow_reader(FETCHED_ROWS)


@contextmanager
def _from_sqlite(connection: Any, query: str) -> Iterator[pa.RecordBatchReader]:
    """In SQLite each value has its own type, and the driver goes by the first rows. So all rows are looked at first."""
    with connection.cursor() as cursor:
        cursor.execute(f"CREATE TEMP TABLE result AS {query}")
        cursor.execute("SELECT name FROM pragma_table_info('result', 'temp')")
        names = [quoted(name) for (name,) in cursor.fetchall()]
        ranks = "WHEN 'real' THEN 1 WHEN 'text' THEN 2 WHEN 'blob' THEN 3 ELSE 0"
        widest = ", ".join(f"coalesce(max(CASE typeof({name}) {ranks} END), 0)" for name in names)
        cursor.execute(f"SELECT {widest} FROM temp.result")
        types = [("INTEGER", "REAL", "TEXT", "BLOB")[rank] for rank in cursor.fetchone()]
        # A first row of zeros shows the driver each column's type, and is then dropped.
        zeros, values = (
            ", ".join(
                f"CAST({value} AS {type}) AS {name}"
                for value, type, name in zip(each, types, names, strict=True)
            )
            for each in (["0"] * len(names), names)
        )
        cursor.adbc_statement.set_options(**{"adbc.sqlite.query.batch_rows": str(FETCHED_ROWS)})
        cursor.execute(f"SELECT {zeros} UNION ALL SELECT {values} FROM temp.result")
        reader = cursor.fetch_record_batch()
        rows = (batch.slice(int(not number)) for number, batch in enumerate(reader))
        yield pa.RecordBatchReader.from_batches(reader.schema, rows)


@dataclass
class _Numeric:
    """PostgreSQL's NUMERIC arrives as text, without its scale. Its values show which type holds them all."""

    is_whole: bool = True
    digits: int = 0

    def seen(self, texts: pa.Array) -> pa.Array:
        texts = without(texts, matches(texts, "(?i)nan"))
        self.is_whole = self.is_whole and not matches(texts, r".*[^-\d].*").any()
        self.digits = max(self.digits, pc.max(pc.binary_length(texts)).as_py() or 0)
        return texts

    @property
    def type(self) -> pa.DataType:
        if not self.is_whole or self.digits > 38:
            return pa.float64()
        return pa.int64() if self.digits <= 18 else pa.decimal128(38, 0)


def _type_name(field: pa.Field) -> str:
    """The database's own name for a type that Arrow lacks."""
    named = (field.metadata or {}).get(b"ADBC:postgresql:typname", b"").decode()
    return str(getattr(field.type, "type_name", named))


def _write(reader: pa.RecordBatchReader, path: str) -> tuple[Column, ...]:
    numerics = {field.name: _Numeric() for field in reader.schema if _type_name(field) == "numeric"}

    def storable(table: pa.Table) -> pa.Table:
        columns = {}
        for field, column in zip(table.schema, map(whole, table.columns), strict=True):
            array = column.storage if isinstance(column.type, pa.OpaqueType) else column
            if field.name in numerics:
                array = numerics[field.name].seen(array)
            elif _type_name(field) == "uuid":
                array = array.cast(pa.binary(16)).cast(pa.uuid())
            elif pa.types.is_interval(array.type):
                array = _duration(array)
            columns[field.name] = array
        return pa.table(columns)

    schema = storable(reader.schema.empty_table()).schema
    # Numbers seldom repeat enough to pay for a dictionary, and the file is read only once or twice.
    coded = [field.name for field in schema if pa.types.is_string(field.type) and field.name not in numerics]
    with pq.ParquetWriter(
        path, schema, compression="lz4", use_dictionary=coded, write_statistics=False
    ) as writer:
        for table in _groups(reader):
            writer.write_table(storable(table), table.num_rows)
    return tuple(
        Column(f.name, numerics[f.name].type if f.name in numerics else _plain(f.type), (f.name,))
        for f in schema
    )


def _plain(type: pa.DataType) -> pa.DataType:
    """An ENUM is its text."""
    return type.value_type if pa.types.is_dictionary(type) else type


def _duration(intervals: pa.Array) -> pa.Array:
    """Parquet has no intervals. As in PostgreSQL, a month counts as 30 days."""
    spans = (
        span and (span.months * 30 + span.days) * 86_400 * 10**6 + span.nanoseconds // 1000
        for span in intervals.to_pylist()
    )
    return pa.array(spans, pa.duration("us"))


def _groups(reader: pa.RecordBatchReader) -> Iterator[pa.Table]:
    batches, rows, size = [], 0, 0
    for batch in reader:
        batches.append(batch)
        rows, size = rows + batch.num_rows, size + batch.nbytes
        if rows >= GROUP_ROWS or size >= GROUP_BYTES:
            yield pa.Table.from_batches(batches)
            batches, rows, size = [], 0, 0
    if rows:
        yield pa.Table.from_batches(batches)
