"""The join of outcomes to the scores that were in force, in DuckDB, which spills to disk what memory cannot hold.

A score is known here only by its `position` among all served rows, so the join does not grow with the classes.
"""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import duckdb
import pyarrow as pa

from nncore.errors import UserError

#: Small tables are joined up to so many rows before they are inserted.
BATCH_ROWS = 2**17
#: DuckDB gets this share of the free memory, as it keeps to its limit only roughly; and no less than it needs.
MEMORY_SHARE, LEAST_BYTES, THREAD_BYTES = 0.6, 2**27, 2**28

_TABLES = """
CREATE TABLE scores (id BLOB, position BIGINT, time BIGINT, version INTEGER, trained BOOLEAN);
CREATE TABLE outcomes (id BLOB, position BIGINT, known BIGINT, label BLOB, weight DOUBLE, segment INTEGER);
"""
#: Of an id's outcomes with one `known` time, or with none, the last counts: it may be a correction.
_LAST_OUTCOMES = """
CREATE TABLE last AS
SELECT id, known, label, weight, segment, copies, disagree
FROM outcomes JOIN (
    SELECT max(position) AS position, count(*) AS copies, min(hash(label)) <> max(hash(label)) AS disagree
    FROM outcomes WHERE id IS NOT NULL GROUP BY id, known
) USING (position);
"""
#: An outcome with no time may have been known at any moment after the id's first score, so that one is judged.
_TO_FIRST_SCORES = """
CREATE TABLE matches AS
WITH first AS (
    SELECT min((time::HUGEINT << 62) + position) & ((1::HUGEINT << 62) - 1) AS position, count(*) > 1 AS rescored
    FROM scores SEMI JOIN last USING (id) GROUP BY id
)
SELECT scores.position, time, version, label, weight, segment, trained, rescored
FROM first JOIN scores ON scores.position = first.position::BIGINT JOIN last USING (id)
WHERE known IS NULL;
"""
#: A version that learnt from an outcome was made after it was known, so none of its scores can match here.
_TO_SCORES_IN_FORCE = """
INSERT INTO matches
SELECT scores.position, time, version, label, weight, segment, false, false
FROM (FROM last WHERE known IS NOT NULL) AS last
ASOF JOIN (SELECT id, time, max(position) AS position FROM scores GROUP BY id, time) AS made
    ON last.id = made.id AND last.known > made.time
JOIN (SELECT position, version FROM scores) AS scores ON scores.position = made.position;
"""
_COUNTS = """
SELECT
    (SELECT count(*) FROM outcomes WHERE id IS NULL) + (SELECT count(*) FROM last) - count(*) AS unmatched,
    (SELECT coalesce(sum(copies - 1), 0) FROM last) AS repeated,
    (SELECT count(*) FROM last WHERE disagree) AS conflicting,
    count(*) FILTER (rescored AND NOT trained) AS rescored,
    count(*) FILTER (trained) AS trained_on
FROM matches
"""


class Join:
    def __init__(self, database: duckdb.DuckDBPyConnection) -> None:
        self._database = database
        database.execute(_TABLES)

    def add(self, name: str, tables: Iterable[pa.Table]) -> None:
        """Insert into `scores` or `outcomes`."""
        waiting, rows = [], 0
        for table in tables:
            waiting.append(table)
            if (rows := rows + len(table)) >= BATCH_ROWS:
                self._database.from_arrow(pa.concat_tables(waiting)).insert_into(name)
                waiting, rows = [], 0
        if waiting:
            self._database.from_arrow(pa.concat_tables(waiting)).insert_into(name)

    def match(self) -> dict[str, int]:
        """Find the score of each outcome. Returns the counts of those that are left out or in doubt."""
        self._database.execute(_LAST_OUTCOMES + _TO_FIRST_SCORES)
        if self._one("SELECT count(known) FROM last")[0]:
            self._database.execute(_TO_SCORES_IN_FORCE)
        counts = self._one(_COUNTS)
        return {column[0]: int(n) for column, n in zip(self._database.description, counts, strict=True)}

    def span(self) -> int | None:
        """The time from the first judged score to the last, or None if there is none."""
        span: int | None = self._one("SELECT max(time) - min(time) FROM matches WHERE NOT trained")[0]
        return span

    def matches(self) -> Iterator[pa.RecordBatch]:
        query = "SELECT * EXCLUDE (trained, rescored) FROM matches WHERE NOT trained ORDER BY position, label"
        yield from pa.RecordBatchReader.from_stream(self._database.sql(query))

    def _one(self, query: str) -> tuple[Any, ...]:
        return self._database.execute(query).fetchall()[0]


@contextmanager
def joining(free_bytes: int, threads: int) -> Iterator[Join]:
    limit = max(int(free_bytes * MEMORY_SHARE), LEAST_BYTES)
    with tempfile.TemporaryDirectory(prefix="thetapipe-") as folder:
        settings: dict[str, Any] = {
            "memory_limit": f"{limit}B",
            "threads": max(1, min(threads, limit // THREAD_BYTES)),
            "temp_directory": os.path.join(folder, "spill"),
            "preserve_insertion_order": False,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
        }
        try:
            with duckdb.connect(config=settings) as database:
                database.execute("SET enable_progress_bar = false")
                yield Join(database)
        except (duckdb.OutOfMemoryException, duckdb.IOException) as error:
            raise UserError(
                f"The join of outcomes and scores ran out of room: {str(error).splitlines()[0]}. Raise `memory`, "
                f"or free some space in {os.path.dirname(folder)}, or name another folder with TMPDIR."
            ) from error
