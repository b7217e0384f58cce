"""Queries to PostgreSQL, SQLite and DuckDB."""

import sqlite3
import sys
import tempfile
import threading
import uuid
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

from homes import housed
from nncore import database
from nncore.errors import UserError
from postgres import PASSWORD, execute

KEY = uuid.UUID(int=7)
TYPED = f"""SELECT 12.50::numeric(8, 2) AS amount, 12345678901234567890123::numeric(25, 0) AS account,
    '{KEY}'::uuid AS key,
    '2026-03-01 01:30:00+02'::timestamptz AS at, '2026-03-01'::date AS day, true AS flag, NULL::numeric AS gap,
    INTERVAL '1 day 2 hours' AS span, ARRAY['a', 'b'] AS tags, 'sad'::mood AS mood, 1::smallint AS small;"""


@pytest.mark.parametrize("home", ["postgresql", "duckdb"])
def test_types_arrive_as_from_parquet(request, tmp_path, listed, home):
    enum = "CREATE TYPE mood AS ENUM ('glad', 'sad')"
    if home == "duckdb":
        with duckdb.connect(str(tmp_path / "w.duckdb")) as connection:
            connection.execute(enum)
    else:
        execute(request.getfixturevalue("postgres"), enum)
    url = f"duckdb:///{tmp_path}/w.duckdb" if home == "duckdb" else request.getfixturevalue("postgres")
    result = listed(url, query=TYPED, raw=True)
    row = {name: value for name, (value,) in result.values.items()}
    assert uuid.UUID(str(row.pop("key"))) == KEY
    assert row == {
        "amount": 12.5, "account": Decimal(12345678901234567890123), "at": datetime(2026, 2, 28, 23, 30, tzinfo=UTC),
        "day": date(2026, 3, 1), "flag": True, "gap": None, "span": timedelta(hours=26), "tags": ["a", "b"],
        "mood": "sad", "small": 1,
    }  # fmt: skip
    kinds = {name: result.found[name].kind for name in ("amount", "at", "span", "tags", "mood")}
    assert kinds == {"amount": "number", "at": "date", "span": "number", "tags": "labels", "mood": "category"}


def test_a_numeric_takes_the_type_that_holds_all_its_rows(postgres, listed):
    query = "SELECT n::numeric AS whole, CASE n WHEN 140000 THEN 0.5 WHEN 2 THEN 'NaN' ELSE n::numeric END AS late "
    result = listed(postgres, query=query + "FROM generate_series(1, 140000) n -- all", raw=True)
    assert (result.found["whole"].type, result.values["late"][:2], result.values["late"][-1]) == (
        pa.int64(),
        [1, None],
        0.5,
    )


def test_sqlite_values_that_change_type_late_are_all_read(tmp_path, listed):
    with closing(sqlite3.connect(tmp_path / "a b#.db")) as connection, connection:
        connection.execute('CREATE TABLE t (n, "a ""b", c)')
        connection.executemany(
            "INSERT INTO t VALUES (?, ?, ?)", [*[(1, None, 7)] * 20_000, (0.5, "x", "seven")]
        )
    values = listed(f"sqlite:///{tmp_path}/a b#.db", query="SELECT * FROM t", raw=True).values
    assert {name: (len(v), v[0], v[-1]) for name, v in values.items()} == {
        "n": (20_001, 1.0, 0.5), 'a "b': (20_001, None, "x"), "c": (20_001, "7", "seven"),
    }  # fmt: skip


@pytest.mark.parametrize("home", ["postgresql", "sqlite", "duckdb"])
def test_a_query_cannot_write_and_its_mistakes_are_messages(request, tmp_path, listed, home):
    url = request.getfixturevalue("postgres") if home == "postgresql" else None
    place = housed(home, pa.table({"n": [1, 2]}), tmp_path, url)
    writes = ['DELETE FROM "rows" RETURNING n', 'DROP TABLE "rows"', 'COMMIT; DELETE FROM "rows"']
    for query in [*writes, "SELEC 1", "SELECT * FROM absent", 'SELECT n, n FROM "rows"'][
        : 5 + (home == "postgresql")
    ]:
        with pytest.raises(UserError) as refusal:
            listed(place["data"], query=query)
        assert PASSWORD not in str(refusal.value)
    assert listed(**place).values == {"n": [1, 2]}
    assert listed(place["data"], query='SELECT * FROM "rows" WHERE n > 5').values == {"n": []}


@pytest.mark.parametrize("password", ["wr0ng-word", "wr0ng%zz", "wr0ng@word", "wr0ng/word", "wr0ng word"])
def test_a_wrong_password_is_a_message_without_it(postgres, listed, password):
    url = postgres.replace(PASSWORD, password)
    with pytest.raises(UserError, match="password authentication failed") as refusal:
        listed(url, query="SELECT 1 AS n")
    assert "wr0ng" not in str(refusal.value)


def test_a_query_outlasts_a_restart_of_the_server(postgres, postgres_server, listed):
    restart, warnings = threading.Timer(0.4, postgres_server.control, ["restart"]), []
    restart.start()
    query = "SELECT n FROM generate_series(1, 10) n, LATERAL pg_sleep(0.1 + 0 * n)"
    assert listed(postgres.replace("postgresql", "postgres"), query=query, warn=warnings.append).values[
        "n"
    ] == [*range(1, 11)]
    restart.join()
    assert len(warnings) == 1 and "Trying again" in warnings[0] and PASSWORD not in warnings[0]


def test_the_rows_that_a_killed_run_left_are_removed(tmp_path, listed, monkeypatch):
    place = housed("duckdb", pa.table({"n": [1]}), tmp_path)
    (left := tmp_path / "temporary" / "thetapipe-query-killed").mkdir(parents=True)
    (left / "rows.parquet").write_bytes(b"PAR1")
    monkeypatch.setattr(tempfile, "tempdir", str(left.parent))
    assert listed(**place).values == {"n": [1]} and not [*left.parent.iterdir()]


def test_what_is_missing_is_named(tmp_path, listed, monkeypatch):
    place = housed("sqlite", pa.table({"n": [1]}), tmp_path)
    monkeypatch.setitem(sys.modules, "adbc_driver_sqlite.dbapi", None)
    for data, query, message in [
        (place["data"], "", "Give `query` too"),
        (tmp_path / "rows.sqlite", "", "Name it as sqlite:///"),
        (tmp_path / "rows.sqlite", "SELECT 1", "needs one database URL"),
        (f"duckdb:///{tmp_path}/absent.db", "SELECT 1", "There is no database at"),
        ("oracle://127.0.0.1/db", "SELECT 1", "pip install adbc-driver-oracle"),
        (place["data"], "SELECT 1", r"pip install 'thetapipe\[sql\]'"),
    ]:
        with pytest.raises(UserError, match=message):
            listed(data, query=query)


def test_the_path_of_a_database_file(tmp_path):
    assert database.anchored("sqlite:///a.db", str(tmp_path)) == f"sqlite:///{tmp_path}/a.db"
    for slashes in ("//", "///"):
        assert database.anchored(f"duckdb:{slashes}{tmp_path}/a.db", "/usr") == f"duckdb:///{tmp_path}/a.db"
