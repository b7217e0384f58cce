"""Time scoring from PostgreSQL to PostgreSQL against pandas, and a Delta table against its bare Parquet files.

    python benchmarks/database.py [--rows 5000000] [--repeats 5] [--only postgresql|delta]

It starts a PostgreSQL server of its own, without fsync. pandas runs twice around the same model: on SQLAlchemy and
psycopg, as is usual, and on the ADBC driver that thetapipe uses.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import generate
from harness import WORK, execute, thetapipe

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import postgres

QUERY, FILE_ROWS = "SELECT * FROM customers", 500_000
PANDAS = """
import sys, pandas as pd, nncore, sqlalchemy
from adbc_driver_postgresql import dbapi
url, query, model, driver = sys.argv[1:]
database = dbapi.connect(url) if driver == "ADBC" else sqlalchemy.create_engine(url.replace(":", "+psycopg:", 1))
rows = pd.read_sql(query, database)
yes = nncore.load(model).predict_proba(rows)[:, 1]
scores = pd.DataFrame({"id": rows["id"], "prediction": yes >= 0.5, "probability_0": 1 - yes, "probability_1": yes})
scores = scores.assign(model_version=1, scored_at=pd.Timestamp.now("UTC"))
options = {} if driver == "ADBC" else {"chunksize": 100_000}
scores.to_sql("by_pandas", database, index=False, if_exists="replace", **options)
"""


def chunks(rows):
    for number, first in enumerate(range(0, rows, FILE_ROWS)):
        table = generate.table(count := min(FILE_ROWS, rows - first), number + 1).drop_columns(["id", "y"])
        yield table.add_column(0, "id", [np.arange(first, first + count)])


def show(name, seconds, peak, note=""):
    print(f"{name:<48}{seconds:8.2f} s{peak / 1e6:8.0f} MB  {note}", flush=True)


def in_postgresql(home, rows):
    from adbc_driver_postgresql import dbapi

    with postgres.running() as server:
        url = server.url()
        with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
            for table in chunks(rows):
                cursor.adbc_ingest("customers", table, mode="create_append")
        postgres.execute(url, "VACUUM ANALYZE customers", "CHECKPOINT")
        command = thetapipe(
            "score", url, "--query", QUERY, "--model", home / "model", "--out", home / "scores"
        )
        command += ["--to", url, "--table", "scores", "--json"]
        ours, peak, result = execute(command)
        assert postgres.execute(url, "SELECT count(*) FROM scores") == [(result["rows"],)] == [(rows,)]
        show("PostgreSQL to PostgreSQL", ours, peak)
        for driver in ("SQLAlchemy", "ADBC"):
            seconds, peak, _ = execute([sys.executable, "-c", PANDAS, url, QUERY, home / "model", driver])
            difference = (
                "SELECT count(*), max(abs(a.probability_1 - b.probability_1)) "
                "FROM scores a JOIN by_pandas b USING (id)"
            )
            [(joined, largest)] = postgres.execute(url, difference)
            assert joined == rows and largest < 1e-5
            show(f"  pandas on {driver}", seconds, peak, f"{seconds / ours:.1f} times as long")
        show("  again, with no row changed", *execute(command)[:2])
        postgres.execute(url, "UPDATE customers SET n0 = n0 + 0.1 WHERE id % 100 = 0")
        seconds, peak, result = execute(command)
        show("  again, with one row in 100 changed", seconds, peak, f"{result['rows']:,} new scores")


def in_delta(home, rows, repeats):
    from deltalake import DeltaTable, write_deltalake

    for table in chunks(rows):
        write_deltalake(home / "lake", table, mode="append")
    shutil.copytree(home / "lake", home / "bare", ignore=shutil.ignore_patterns("_delta_log"))

    def score(name):
        return execute(
            thetapipe("score", home / name, "--model", home / "model", "--out", home / "out", "--json")
        )

    runs = {"bare": [], "lake": []}
    for name in [*runs] * (repeats + 1):
        shutil.rmtree(home / "out", ignore_errors=True)
        runs[name].append(score(name)[:2])
    bare, lake = ([*map(statistics.median, zip(*own[1:], strict=True))] for own in runs.values())
    show("Bare Parquet files", *bare)
    show("The Delta table of those files", *lake, f"{lake[0] / bare[0] - 1:+.0%}")
    show("  again, unchanged", *score("lake")[:2])
    DeltaTable(home / "lake").optimize.compact(target_size=2**28)
    seconds, peak, result = score("lake")
    show("  again, after a compaction", seconds, peak, f"{result['rows_unchanged']:,} scores carried over")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", choices=["postgresql", "delta"])
    options = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        home = Path(folder)
        pq.write_table(generate.table(50_000, 0), training := home / "training.parquet")
        execute(thetapipe("train", training, "--model", home / "model", "--label", "y", "--id", "id"))
        execute(thetapipe("score", training, "--model", home / "model", "--out", home / "warm"))
        if options.only != "postgresql":
            in_delta(home, options.rows, options.repeats)
        if options.only != "delta":
            in_postgresql(home, options.rows)


if __name__ == "__main__":
    main()
