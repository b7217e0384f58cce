"""A database table and a CSV file mirror the score folder."""

import csv
import datetime as dt
import json
import sqlite3
import uuid
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest

import postgres as pg
from nncore.errors import Unfinished, UserError
from nncore.run import Run
from nncore.scoring import targets
from nncore.store.folder import Folder
from nncore.store.scores import prune_superseded
from nncore.store.served import condition, count_unscored
from nncore.training.check import check
from scoring.delivery_run import run_with_kills
from store.kit import rows
from thetapipe.reports.report import sentences


class Database:
    def __init__(self, url):
        self.url, self.settings = url, {"to": url, "table": "scores"}

    def __call__(self, *statements):
        kind, _, path = self.url.partition(":///")
        if not path:
            return pg.execute(self.url, *statements)
        with closing(duckdb.connect(path) if kind == "duckdb" else sqlite3.connect(path)) as connection:
            found = [connection.execute(statement).fetchall() for statement in statements]
            connection.commit()
            return found[-1]

    def mirrors(self, site, *more):
        names = ["id", "prediction", "model_version", *more]
        expected = [tuple(row.values()) for row in site.read().select(names).to_pylist()]
        return sorted(self(f"SELECT {', '.join(names)} FROM scores"), key=str) == sorted(expected, key=str)


@pytest.fixture(params=["postgresql", "sqlite", "duckdb"])
def db(request, local, tmp_path):
    pytest.importorskip("adbc_driver_sqlite")
    local.champion()
    local.put("a.parquet", rows(range(5), region=[*"vwxyz"]))
    name = request.param
    return Database(
        request.getfixturevalue("postgres") if name == "postgresql" else f"{name}:///{tmp_path}/w.db"
    )


def test_the_table_follows_the_folder_and_keeps_its_views_and_indexes(local, db):
    def night(*columns, **settings):
        result = local.score(**db.settings, **settings)
        assert db.mirrors(local, *columns)
        assert db("SELECT count(*) FROM seen") == [(result["delivery"]["rows"],)]
        return result["delivery"]["changed"]

    result = local.score(**db.settings)
    assert pg.PASSWORD not in json.dumps(result) + " ".join(sentences("score", result))
    db(
        "CREATE VIEW seen AS SELECT id, probability_yes FROM scores",
        "CREATE INDEX mine ON scores (scored_at)",
    )
    assert not night()
    local.put("b.parquet", rows([7], region=["new"]))
    assert night()
    local.champion(3)
    local.put("a.parquet", rows([1, 2, 9], region=[*"abc"]))
    assert night()
    assert night("region", keep=["region"], rescore=True)
    db("DROP INDEX mine")
    local.champion(4, classes=("no", "yes", "maybe"))
    assert night(rescore=True)
    assert db("SELECT count(probability_maybe), count(region) FROM scores") == [(4, 0)]


def test_a_table_that_was_dropped_emptied_or_restored_is_made_good(local, db):
    local.score(**db.settings)
    db("CREATE TABLE backup AS SELECT * FROM scores")
    local.champion(3)
    local.score(**db.settings, rescore=True)
    for damage in (
        ["DELETE FROM scores", "INSERT INTO scores SELECT * FROM backup"],
        ["DELETE FROM scores WHERE id = 2"],
        ["ALTER TABLE scores DROP COLUMN prediction"],
        ["DROP TABLE scores"],
    ):
        db(*damage)
        assert local.score(**db.settings)["delivery"]["changed"]
        assert db.mirrors(local)


def test_a_table_of_somebody_else_is_refused_before_any_scoring(local, db, tmp_path):
    local.score(**db.settings, out=str(tmp_path / "first"))
    with pytest.raises(UserError, match="another score folder"):
        local.score(**db.settings)
    db("DROP TABLE scores", "CREATE TABLE scores (model_version INTEGER)", "INSERT INTO scores VALUES (7)")
    for out in (local.out, str(tmp_path / "first")):
        with pytest.raises(UserError, match="not created by thetapipe"):
            local.score(**db.settings, out=out)
    assert "not created by thetapipe" in check(local.job(**db.settings), Run())["problems"][0]
    assert (db("SELECT * FROM scores"), local.parts()) == ([(7,)], [])


def test_a_failed_delivery_shows_nothing_and_the_next_run_makes_it(local, db, monkeypatch):
    local.score(**db.settings)
    before = db("SELECT id, model_version FROM scores")
    local.champion(3, classes=("no", "yes", "maybe"))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(targets.Target, "commit", lambda self: 1 / 0)
        local.score(**db.settings, rescore=True)
    assert (db("SELECT id, model_version FROM scores"), set(local.column("model_version"))) == (before, {2})
    assert condition(Folder.at(local.out)).failure
    assert (local.score(**db.settings)["rows"], db.mirrors(local)) == (0, True)


def test_publishing_may_be_retried_after_a_lost_connection(local, tmp_path, monkeypatch):
    deltalake, db = pytest.importorskip("deltalake"), Database(f"duckdb:///{tmp_path}/w.db")

    def lost(*_):
        raise ConnectionError

    class Retrying(Run):
        def perform(self, name, step, arguments):
            if name == "publish":
                with monkeypatch.context() as patch, pytest.raises(ConnectionError):
                    patch.setattr("nncore.database.retried", lost)
                    step(*arguments)
            return step(*arguments)

    local.champion()
    lake = str(tmp_path / "lake")
    deltalake.write_deltalake(lake, rows(range(6), day=[0, 1] * 3), partition_by="day")
    for gone, left in (("id < 0", 6), ("day = 1", 3), ("id = 2", 2)):
        deltalake.DeltaTable(lake).delete(gone)
        assert local.score(Retrying(), data=lake, **db.settings)["delivery"]["rows"] == left
        assert (db.mirrors(local), len(local.served("id"))) == (True, 6)


def test_the_id_is_the_key_until_one_is_repeated(local, db):
    local.score(**db.settings)
    if "duckdb" not in db.url:
        with pytest.raises(Exception, match=r"unique|UNIQUE"):
            db("INSERT INTO scores (id) VALUES (1)")
    local.put("b.parquet", rows([1, 0]).set_column(0, "id", [[1, None]]))
    assert "missing or repeated: 2" in local.score(**db.settings)["warnings"][0]
    assert db.mirrors(local)
    local.put("b.parquet", rows([8]).set_column(0, "id", [["x8"]]))
    assert (local.score(**db.settings)["warnings"], db.mirrors(local)) == ([], True)


def test_the_good_files_are_delivered_beside_a_bad_one_and_without_an_id(local, db):
    local.champion(id="")
    local.put("bad.csv", "a,b\noops,1\n")
    with pytest.raises(Unfinished):
        local.score(**db.settings)
    assert sorted(db("SELECT source_file, source_row FROM scores")) == [("a.parquet", k) for k in range(5)]


def test_any_name_and_any_type_arrives(local, db):
    long, key = "é" * 40, uuid.UUID(int=2**127 + 5)
    kept = {
        'x"; DROP TABLE y; --': ["it's\0"],
        f"{long}1": [1],
        f"{long}2": [2],
        "Prediction": pa.array([2**64 - 1], pa.uint64()),
        "money": [Decimal("-10000.0500")],
        "key": pa.array([key.bytes], pa.uuid()),
        "day": [dt.date(2027, 1, 2)],
        "moment": pa.array([1_500_000_000_123_456_789], pa.timestamp("ns", "Asia/Tokyo")),
        "tags": [["a", "b"]],
        "record": [{"k": 1}],
        "bytes": [b"\xff"],
        "clock": [dt.time(1, 2)],
        "span": [dt.timedelta(days=1)],
        "flag": [True],
        "nothing": [None],
    }
    local.put("a.parquet", rows([1], **kept))
    local.score(to=db.url, table='My "scores"', keep=list(kept))
    [row] = db(
        'SELECT CAST(money AS TEXT), CAST("key" AS TEXT), CAST(day AS TEXT), tags, "x""; DROP TABLE y; --" '
        'FROM "My ""scores"""'
    )
    assert (Decimal(row[0]), *row[1:]) == (
        kept["money"][0],
        str(key),
        "2027-01-02",
        '["a", "b"]',
        "it's\ufffd",
    )
    assert not local.score(to=db.url, table='My "scores"', keep=list(kept))["delivery"]["changed"]


def test_postgresql_keeps_grants_and_an_open_reader_sees_one_night(local, postgres):
    from adbc_driver_postgresql import dbapi

    local.champion()
    local.put("a.parquet", rows(range(5)))
    settings = {"to": postgres, "table": "crm.scores"}
    with pytest.raises(UserError, match="no schema"):
        local.score(**settings)
    pg.execute(postgres, "CREATE SCHEMA crm")
    local.score(**settings)
    pg.execute(postgres, "GRANT SELECT ON crm.scores TO pg_monitor", "COMMENT ON TABLE crm.scores IS 'Ours'")
    local.champion(1)
    with dbapi.connect(postgres) as reader, reader.cursor() as cursor:
        cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        cursor.execute("SELECT 1").fetchall()
        local.score(**settings, rescore=True, raw=True)
        assert cursor.execute("SELECT count(*), max(model_version) FROM crm.scores").fetchall() == [(5, 1)]
    assert pg.execute(postgres, "SELECT has_table_privilege('pg_monitor', 'crm.scores', 'SELECT')") == [
        (True,)
    ]
    with pytest.raises(UserError, match="password") as refusal:
        local.score(to=postgres.replace(pg.PASSWORD, "wr0ng-h0rse"), table="scores")
    assert "h0rse" not in str(refusal.value) + Path(local.out, "_thetapipe/last.json").read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"table": "t"}, "go together"),
        ({"to": "scores.db", "table": "t"}, "must be a postgresql"),
        ({"to": "sqlite:////no/such/folder.db", "table": "t"}, "no folder"),
        ({"to": "sqlite:///w.db", "table": "t" * 64}, "63 bytes"),
    ],
)
def test_a_wrong_target_is_a_message(local, settings, message, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    local.champion()
    local.put("a.parquet", rows([1]))
    with pytest.raises(UserError, match=message):
        local.score(**settings)
    assert not local.parts()


def test_kills_and_a_restart_lose_and_double_nothing(tmp_path, postgres_server, postgres):
    assert run_with_kills(tmp_path, postgres_server, postgres, kills=2, count=20_000)["kills"] == 2


def test_a_csv_file_mirrors_its_hidden_folder_and_holds_no_formula(site):
    site.champion(classes=("-1", "=cmd"))
    notes = ["=1+1", "+a", "-2+3", "@x", " =y", "\tz", "-5.5", 'a,\n"b', None]
    site.put("a.parquet", rows(range(-9, 0), **{"=note": notes}))
    out = f"{site.root}/scores.csv"

    def read():
        return list(csv.DictReader(site.fs.cat_file(out).decode().splitlines(keepends=True)))

    assert site.score(out=out, keep=["=note"])["out"] == out
    assert [row["'=note"] for row in read()] == [*(f"'{text}" for text in notes[:6]), *notes[6:8], ""]
    assert (read()[0]["id"], {row["prediction"] for row in read()} <= {"-1", "'=cmd"}) == ("-9", True)
    before = site.fs.info(out)
    site.score(out=out, keep=["=note"])
    assert site.fs.info(out) == before
    site.put("b.parquet", rows([1]))
    assert count_unscored(Folder.at(out), [f"{site.root}/in"]) == 1
    site.score(out=out)
    site.fs.rm_file(out)
    site.score(out=out, rescore=True)
    assert (len(read()), condition(Folder.at(out)).rows_by_version, prune_superseded(out)) == (10, {1: 10}, 1)


def test_a_csv_file_never_replaces_one_of_the_users(local, tmp_path):
    local.champion()
    local.put("a.csv", "id,a,b\n1,2,3\n")
    for name in ("in/a.csv", "in/new.csv"):
        with pytest.raises(UserError, match="overlaps"):
            local.score(out=str(tmp_path / name))
    (out := tmp_path / "scores.csv").write_text("mine")
    with pytest.raises(UserError, match="not written by thetapipe"):
        local.score(out=str(out))
    out.unlink()
    local.score(out=str(out))
    out.write_text("edited")
    with pytest.raises(UserError, match="changed since"):
        local.score(out=str(out))
    assert out.read_text() == "edited"


def test_a_score_folder_that_is_named_like_a_csv_file_goes_on(local, tmp_path):
    local.champion()
    local.put("a.parquet", rows([1]))
    local.score()
    local.out = str(Path(local.out).rename(tmp_path / "scores.csv"))
    local.put("b.parquet", rows([2]))
    assert local.score()["rows"] == 1
    assert len(list(Path(local.out).glob("*.parquet"))) == 2
