"""The table that scores are delivered to, and what differs between the three databases that may hold it."""

import re
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nncore import database
from nncore.database import quoted
from nncore.errors import UserError
from nncore.scoring.mirror import as_text
from nncore.sources.convert import plain
from nncore.store.folder import digest
from nncore.store.parts import MODEL_VERSION, SCORED_AT

#: PostgreSQL cuts a longer name short, without an error.
NAME_BYTES = 63
#: The temporary table that holds the folder's rows while they are compared with the table's.
INCOMING = "thetapipe_incoming"


def name_parts(table: str) -> list[str]:
    parts = table.split(".")
    if len(parts) > 2 or not all(0 < len(part.encode()) <= NAME_BYTES for part in parts):
        raise UserError(
            f"`table` is {table!r}. Give a name or schema.name, with 1 to {NAME_BYTES} bytes in each part."
        )
    return parts


class Target:
    """A table in PostgreSQL. The subclasses say where the others differ."""

    def __init__(self, connection: Any, table: str) -> None:
        self.connection, self.cursor = connection, self._cursor(connection)
        *schema, self.name = name_parts(table)
        if not (found := self._schema(*schema)):
            raise UserError(
                f"The database has no schema for the table {table!r}. Create it, or name another."
            )
        self.schema: str = found
        self.table, self.index = quoted(found, self.name), f"thetapipe_{digest(self.name)}"

    def _cursor(self, connection: Any) -> Any:
        return connection.cursor()

    def run(self, statement: str) -> None:
        self.cursor.execute(statement)

    def ask(self, query: str, *values: object) -> tuple[Any, ...] | None:
        self.cursor.execute(query, values or None)
        return next(iter(self.cursor.fetchall()), None)

    def _schema(self, name: str = "") -> str | None:
        query = "SELECT nspname::text FROM pg_namespace WHERE nspname = coalesce(nullif($1, ''), current_schema())"
        return found[0] if (found := self.ask(query, name)) else None

    def may_create(self) -> bool:
        return self.ask("SELECT has_schema_privilege($1::text, 'CREATE')", self.schema) == (True,)

    def begin(self) -> None:
        """Wait for any other delivery to this table. The server may still be ending that of a killed run."""
        self.ask("SELECT pg_advisory_xact_lock($1)::text", int(digest(self.table)[:15], 16))

    def mark(self) -> str | None:
        """The text that `set_mark` left on the table. None if nothing has that name."""
        found = self.ask(
            "SELECT col_description(c.oid, a.attnum) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace "
            "LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attname = $3 "
            "WHERE n.nspname = $1 AND c.relname = $2",
            *(self.schema, self.name, MODEL_VERSION),
        )
        return None if found is None else found[0] or ""

    def set_mark(self, text: str) -> None:
        """A comment goes with the table when it is dropped, dumped or restored."""
        self.run(f"COMMENT ON COLUMN {self.table}.{MODEL_VERSION} IS {_literal(text)}")

    def columns(self) -> list[str]:
        self.cursor.execute(f"SELECT * FROM {self.table} LIMIT 0")
        names = [column[0] for column in self.cursor.description]
        self.cursor.fetchall()
        return names

    def names(self, columns: list[str]) -> list[str]:
        """A name that is too long, or differs from an earlier one only in case, ends in a digest of itself."""
        names, seen = [], set()
        for name in columns:
            if len(name.encode()) > NAME_BYTES or name.lower() in seen:
                name = f"{name.encode()[: NAME_BYTES - 9].decode(errors='ignore')}_{digest(name)[:8]}"
            seen.add(name.lower())
            names.append(name)
        return names

    def stored(self, array: pa.Array) -> tuple[str, pa.Array]:
        """The SQL type of a column, and its values as the driver takes them. What it lacks goes as text."""
        if array.type == pa.uuid():
            return "UUID", array.storage.cast(pa.binary())
        array = plain(array)
        kind = array.type
        if kind == pa.uint64():
            return "NUMERIC", array.cast(pa.decimal128(20, 0))
        if pa.types.is_decimal(kind):
            return "NUMERIC", array.cast(pa.decimal256(76, max(kind.scale, 0)))
        if pa.types.is_integer(kind):
            return "BIGINT", array.cast(pa.int64())
        if pa.types.is_timestamp(kind):
            moments = array.cast(pa.timestamp("us", kind.tz and "UTC"), safe=False)
            return "TIMESTAMPTZ" if kind.tz else "TIMESTAMP", moments
        if pa.types.is_date(kind):
            return "DATE", array.cast(pa.date32(), safe=False)
        if "binary" in str(kind) and not pa.types.is_nested(kind):
            return "BYTEA", array.cast(pa.binary())
        if name := {pa.float32(): "REAL", pa.float64(): "DOUBLE PRECISION", pa.bool_(): "BOOLEAN"}.get(kind):
            return name, array
        # PostgreSQL's text cannot hold the character 0.
        return "TEXT", pc.replace_substring(as_text(array), "\0", "\ufffd")

    def retype(self, column: str, type: str) -> None:
        """Its values are lost, as all rows are about to be replaced."""
        self.run(f"ALTER TABLE {self.table} ALTER COLUMN {quoted(column)} TYPE {type} USING NULL")

    def load(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch], *, incoming: bool = False) -> None:
        """Bulk-load rows into the table, or into the temporary one."""
        place = {"temporary": True} if incoming else self._place()
        reader = pa.RecordBatchReader.from_batches(schema, batches)
        self.cursor.adbc_ingest(INCOMING if incoming else self.name, reader, mode="append", **place)

    def _place(self) -> dict[str, Any]:
        return {"db_schema_name": self.schema}

    def prepare_join(self, key: list[str]) -> None:
        self.run(f"ANALYZE {INCOMING}")

    def add_key(self, key: list[str], unique: bool) -> None:
        columns = ", ".join(map(quoted, key))
        if unique:
            self.run(f"ALTER TABLE {self.table} ADD CONSTRAINT {self.index} PRIMARY KEY ({columns})")
        else:
            self.run(f"CREATE INDEX {self.index} ON {self.table} ({columns})")

    def drop_key(self) -> None:
        self.cursor.execute(
            "SELECT attname::text FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid "
            "AND attnum = ANY (conkey) WHERE conrelid = $1::text::regclass AND conname = $2",
            (self.table, self.index),
        )
        nullable = "".join(f", ALTER {quoted(name)} DROP NOT NULL" for (name,) in self.cursor.fetchall())
        self.run(f"ALTER TABLE {self.table} DROP CONSTRAINT IF EXISTS {self.index}")
        self.run(f"DROP INDEX IF EXISTS {quoted(self.schema, self.index)}")
        if nullable:
            self.run(f"ALTER TABLE {self.table} {nullable[2:]}")

    def summary(self) -> str:
        """The number of rows and the newest score, which show whether anybody has added or deleted rows."""
        newest = f"max({SCORED_AT})" if SCORED_AT in self.columns() else "NULL"
        return digest(str(self.ask(f"SELECT count(*), {self._exact(newest)} FROM {self.table}")))

    def _exact(self, time: str) -> str:
        """A time in a form that does not depend on the session's zone."""
        return f"CAST(extract(epoch FROM CAST({time} AS TIMESTAMPTZ)) * 1000000 AS BIGINT)"

    def commit(self) -> None:
        self.connection.commit()


class SQLite(Target):
    def _schema(self, name: str = "main") -> str | None:
        return name if name == "main" else None

    def may_create(self) -> bool:
        return True

    def begin(self) -> None:
        self.ask("PRAGMA busy_timeout = 5000")

    def mark(self) -> str | None:
        query = "SELECT sql FROM sqlite_master WHERE name = ? COLLATE NOCASE"
        if not self.ask(query, self.name):
            return None
        found = self.ask(f"{query} AND tbl_name = ?", f"{self.index}_mark", self.name)
        return "".join(re.findall(r"'([^']*)' IS NULL$", found[0] if found else ""))

    def set_mark(self, text: str) -> None:
        """SQLite has no comments, so the text is the condition of an index that holds no row."""
        self.run(f"DROP INDEX IF EXISTS {self.index}_mark")
        self.run(
            f"CREATE INDEX {self.index}_mark ON {quoted(self.name)} ({MODEL_VERSION}) WHERE {_literal(text)} IS NULL"
        )

    def stored(self, array: pa.Array) -> tuple[str, pa.Array]:
        type, values = super().stored(array)
        if type in ("UUID", "NUMERIC", "DATE", "TIMESTAMP", "TIMESTAMPTZ"):
            return "TEXT", as_text(values if type.startswith("TIME") else array)
        return {"BYTEA": "BLOB", "DOUBLE PRECISION": "REAL"}.get(type, type), values

    def retype(self, column: str, type: str) -> None:
        self.run(f"ALTER TABLE {self.table} DROP COLUMN {quoted(column)}")
        self.run(f"ALTER TABLE {self.table} ADD COLUMN {quoted(column)} {type}")

    def _place(self) -> dict[str, Any]:
        return {}

    def prepare_join(self, key: list[str]) -> None:
        self.run(f"CREATE INDEX {INCOMING}_key ON {INCOMING} ({', '.join(map(quoted, key))})")

    def add_key(self, key: list[str], unique: bool) -> None:
        columns = ", ".join(map(quoted, key))
        self.run(f"CREATE {'UNIQUE' * unique} INDEX {self.index} ON {quoted(self.name)} ({columns})")

    def drop_key(self) -> None:
        self.run(f"DROP INDEX IF EXISTS {self.index}")

    def _exact(self, time: str) -> str:
        return time


class DuckDB(Target):
    """It gets no index, which would have to fit in memory and would forbid a change to the columns."""

    def _cursor(self, connection: Any) -> Any:
        return connection

    def _schema(self, name: str = "main") -> str | None:
        query = "SELECT schema_name FROM duckdb_schemas() WHERE database_name = current_database()"
        return found[0] if (found := self.ask(f"{query} AND lower(schema_name) = lower(?)", name)) else None

    def may_create(self) -> bool:
        return True

    def begin(self) -> None:
        self.connection.begin()

    def mark(self) -> str | None:
        found = self.ask(
            "SELECT max(comment) FILTER (column_name = ?) FROM duckdb_columns() WHERE schema_name = ? "
            "AND database_name = current_database() AND lower(table_name) = lower(?) GROUP BY table_name",
            *(MODEL_VERSION, self.schema, self.name),
        )
        return None if found is None else found[0] or ""

    def stored(self, array: pa.Array) -> tuple[str, pa.Array]:
        type, values = super().stored(array)
        if type == "NUMERIC":
            digits = (20, 0) if array.type == pa.uint64() else (array.type.precision, array.type.scale)
            return ("DECIMAL({}, {})".format(*digits), array) if digits[0] <= 38 else ("TEXT", as_text(array))
        return type, array if type == "UUID" else values

    def load(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch], *, incoming: bool = False) -> None:
        for batch in batches:
            self.connection.register("thetapipe_batch", batch)
            self.run(f"INSERT INTO {INCOMING if incoming else self.table} BY NAME FROM thetapipe_batch")
            self.connection.unregister("thetapipe_batch")

    def prepare_join(self, key: list[str]) -> None:
        pass

    def add_key(self, key: list[str], unique: bool) -> None:
        pass

    def drop_key(self) -> None:
        pass


def target(url: str, connection: Any, table: str) -> Target:
    return {"sqlite": SQLite, "duckdb": DuckDB}.get(database.scheme(url), Target)(connection, table)


def _literal(text: str) -> str:
    """A comment cannot be a bound value. It holds only thetapipe's own words and digests."""
    return "'" + text.replace("'", "''") + "'"
