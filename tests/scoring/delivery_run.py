"""Kill a scoring from PostgreSQL to PostgreSQL while it delivers, and restart the server under it.

    PYTHONPATH=tests python tests/scoring/delivery_run.py [--kills 20] [--rows 200000] [--seed 0]

Each night some rows change, come and go. After each kill the table must hold one whole night, and after the next run
it must equal the score folder, which must have one score for each live row.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import postgres
from store.kit import Site, rows

COLUMNS = ["id", "probability_yes", "model_version", "scored_at"]
#: A delivery holds this lock from its first statement to its commit.
DELIVERING = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'"


def delivered(url):
    from adbc_driver_postgresql import dbapi

    with dbapi.connect(url) as connection, connection.cursor() as cursor:
        return cursor.execute(f"SELECT {', '.join(COLUMNS)} FROM scores ORDER BY id").fetch_arrow_table()


def published(site, like):
    return site.read().select(COLUMNS).sort_by("id").cast(like.schema)


def delivering(site, url, settings):
    """Start the command, and return it once its delivery has begun."""
    from adbc_driver_postgresql import dbapi

    command = [
        sys.executable,
        "-m",
        "thetapipe",
        "score",
        url,
        "--model",
        f"{site.root}/model",
        "--out",
        site.out,
    ]
    command += [
        "--query",
        settings["query"],
        "--to",
        url,
        "--table",
        "scores",
        *["--rescore"] * settings["rescore"],
    ]
    command += ["--raw"] * settings["raw"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
        while cursor.execute(DELIVERING).fetchall() == [(0,)] and process.poll() is None:
            time.sleep(0.003)
    return process


def run_with_kills(folder, server, url, kills, count, seed=0):
    site, rng, seen = Site(folder), random.Random(seed), Counter()
    settings = {"data": url, "query": "SELECT * FROM customers", "to": url, "table": "scores", "raw": False}
    site.champion()
    postgres.ingest(url, "customers", rows(range(count)))
    site.score(**settings)
    night, span = 0, count / 200_000
    while seen["kills"] < kills or not seen["restarts"]:
        night += 1
        before = delivered(url)
        postgres.execute(
            url,
            f"UPDATE customers SET a = a + 0.01 WHERE id % 3 = {night % 3}",
            f"DELETE FROM customers WHERE id % 1000 = {night}",
            f"INSERT INTO customers VALUES ({count + night}, 0, 0)",
        )
        # Every third night the columns change too, and all rows are replaced.
        settings |= {"rescore": night % 3 == 0, "raw": settings["raw"] ^ (night % 3 == 0)}
        process = delivering(site, url, settings)
        if seen["kills"] < kills:
            time.sleep(rng.uniform(0, span))
            process.kill()
            errors = process.communicate()[1]
            assert process.returncode in (0, -9), errors
            seen["kills"] += process.returncode == -9
            span *= 1 if process.returncode else 0.7
            left = delivered(url)
            assert left in (before, published(site, left))
            seen["killed before the commit"] += left == before
            site.score(**settings)
        else:
            server.control("restart")
            errors = process.communicate()[1]
            assert process.returncode == 0, errors
            assert postgres.PASSWORD not in errors
            seen["restarts"] += "Trying again" in errors
        table = delivered(url)
        assert table == published(site, table) != before
        assert table["id"].to_pylist() == [
            id for (id,) in postgres.execute(url, "SELECT id FROM customers ORDER BY id")
        ]
    return dict(seen) | {"nights": night}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in (("kills", 20), ("rows", 200_000), ("seed", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    with postgres.running() as server, tempfile.TemporaryDirectory() as folder:
        print(
            json.dumps(
                run_with_kills(Path(folder), server, server.url(), options.kills, options.rows, options.seed)
            )
        )


if __name__ == "__main__":
    main()
