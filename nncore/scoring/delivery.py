"""Delivering the published scores to a database table, in one transaction, so that it mirrors the score folder.

The table is never dropped or made anew, so its grants, indexes and views stay. A `Mark` on it says which folder owns
it and what it holds, and is written in the same transaction.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter, ValidationError

from nncore import database
from nncore.database import quoted
from nncore.errors import UserError, without_credentials
from nncore.features.columns import ColumnSpec
from nncore.scoring import mirror
from nncore.scoring.digests import row_digests
from nncore.scoring.targets import INCOMING, Target, name_parts, target
from nncore.store.folder import Folder, digest
from nncore.store.parts import MODEL_VERSION, SCORED_AT, SOURCE_FILE
from nncore.store.scores import ScoreFolder
from nncore.store.state import State

PREFIX = "thetapipe delivers to this table, and knows it by this text: "
#: The keys of so many rows are sorted at once, to find one that is repeated.
KEYS_AT_ONCE = 2**24


@dataclass(frozen=True)
class Mark:
    #: The folder's identity, and a digest of the table's name, which tells the table from a copy of it.
    folder: str
    table: str
    #: The parts that the table holds: those below this number, which have this `mirror.content`.
    numbered: int
    content: str
    #: What `Target.summary` gave.
    summary: str
    #: A digest of the parts' schema.
    schema: str
    #: A digest of the key's columns, and whether each row has a key of its own.
    key: str
    unique: bool
    #: The SQL type of each column that was ever delivered, by a digest of its name.
    types: dict[str, str]


_MARK = TypeAdapter(Mark)


def check(url: str, table: str, state: State) -> None:
    """Refuse a table that cannot be delivered to. Nothing is written."""
    name_parts(table)
    if database.scheme(url) != "postgresql":
        path = database.anchored(url, os.getcwd()).partition(":///")[2]
        if not os.path.isdir(os.path.dirname(path)):
            raise UserError(f"There is no folder for the database {path}. Check `to`.")
        if not os.path.exists(path):
            return
    # After a kill, only a connection that may write can roll SQLite's journal back.
    with database.connected(url, read_only=database.scheme(url) != "sqlite") as connection:
        there = target(url, connection, table)
        if not (_own_mark(there, table, state) or there.may_create()):
            raise UserError(
                f"This user may not create the table {table!r}. Grant CREATE on the schema {there.schema!r}."
            )


def _own_mark(there: Target, table: str, state: State) -> Mark | None:
    """The mark of the table, or None if there is no table yet."""
    if (text := there.mark()) is None:
        return None
    whose = "was not created by thetapipe"
    with suppress(ValidationError):
        mark = _MARK.validate_json(text.removeprefix(PREFIX))
        if mark.table == digest(there.name):
            if mark.folder == state.identity:
                return mark
            whose = "mirrors another score folder"
    raise UserError(
        f"The table {table!r} {whose}, so it is left as it is. Name another table, or drop it yourself."
    )


def deliver(url: str, table: str, out: ScoreFolder, warn: Callable[[str], None]) -> dict[str, Any]:
    state = out.stored()
    with database.connected(url, read_only=False) as connection:
        there = target(url, connection, table)
        there.begin()
        changed = _Delivery(there, out.folder, state, _own_mark(there, table, state), warn).make()
        if changed:
            out.confirm_lock()
            there.commit()
    shown = without_credentials(database.anchored(url, os.getcwd()))
    return {"to": shown, "table": table, "rows": sum(state.rows_by_version().values()), "changed": changed}


class _Delivery:
    def __init__(
        self, there: Target, folder: Folder, state: State, mark: Mark | None, warn: Callable[[str], None]
    ) -> None:
        self.there, self.folder, self.state, self.mark, self.warn = there, folder, state, mark, warn
        schema, self.parts = mirror.schema_of(state), mirror.live_parts(state)
        self.names = there.names(schema.names)
        blank = [there.stored(pa.nulls(0, field.type)) for field in schema]
        self.types = {name: type for name, (type, _) in zip(self.names, blank, strict=True)}
        self.schema = pa.schema(zip(self.names, (array.type for _, array in blank), strict=True))
        #: The key comes first among the scores' columns.
        width = 2 if schema.names[:2] == [SOURCE_FILE, "source_row"] else 1
        self.key, self.key_in_parts = self.names[:width], schema.names[:width]

    def make(self) -> bool:
        """Bring the table up to date, short of the commit. Returns whether that took any change."""
        there, state, old = self.there, self.state, self.mark
        present = there.columns() if old else []
        has_columns = set(present) >= set(self.names)
        is_intact = old and has_columns and old.summary == there.summary()
        if old and is_intact and old.content == mirror.content(state):
            return False
        schema, key, unique = digest(state.schema), digest(self.key), self._is_unique()
        types = {digest(name): type for name, type in self.types.items()}
        is_alike = old and has_columns and (old.schema, old.key, old.unique) == (schema, key, unique)
        if not old:
            there.run(f"CREATE TABLE {there.table} ({self._declared()})")
            there.load(self.schema, self._rows(self.parts))
            there.add_key(self.key, unique)
        elif not self.parts:  # The columns of an empty folder are only a guess, so the table keeps its own.
            there.run(f"DELETE FROM {there.table}")
            schema, key, unique, types = old.schema, old.key, old.unique, {}
        elif is_alike and is_intact and old.content == mirror.content(state, old.numbered):
            there.load(self.schema, self._rows(mirror.live_parts(state, old.numbered)))
        elif is_alike and unique and len(self.key) == 1 and SCORED_AT in self.names:
            self._merge()
        else:
            self._replace(old, present, unique)
        held = state.numbered, mirror.content(state), there.summary()
        types = (old.types if old else {}) | types
        mark = Mark(state.identity, digest(there.name), *held, schema, key, unique, types)
        there.set_mark(PREFIX + json.dumps(vars(mark)))
        return True

    def _declared(self) -> str:
        return ", ".join(f"{quoted(name)} {type}" for name, type in self.types.items())

    def _rows(self, names: Iterable[str]) -> Iterator[pa.RecordBatch]:
        for batch in mirror.rows(self.folder, self.state, names):
            yield pa.record_batch([self.there.stored(array)[1] for array in batch.columns], self.schema)

    def _merge(self) -> None:
        """Touch only the rows that differ. A score is known by its id, its version and its time."""
        there, columns = self.there, ", ".join(map(quoted, self.names))
        there.run(f"CREATE TEMPORARY TABLE {INCOMING} ({self._declared()})")
        there.load(self.schema, self._rows(self.parts), incoming=True)
        there.prepare_join(self.key)

        def equal(names: list[str]) -> str:
            return " AND ".join(f"theirs.{quoted(name)} = ours.{quoted(name)}" for name in names)

        there.run(
            f"DELETE FROM {there.table} AS theirs WHERE NOT EXISTS "
            f"(SELECT 1 FROM {INCOMING} AS ours WHERE {equal([*self.key, MODEL_VERSION, SCORED_AT])})"
        )
        there.run(
            f"INSERT INTO {there.table} ({columns}) SELECT {columns} FROM {INCOMING} AS ours "
            f"WHERE NOT EXISTS (SELECT 1 FROM {there.table} AS theirs WHERE {equal(self.key)})"
        )

    def _replace(self, old: Mark, present: list[str], unique: bool) -> None:
        """Follow the columns, and replace all rows. A column that the scores no longer have stays, for its views."""
        there = self.there
        retyped = [n for n in self.names if n in present and old.types.get(digest(n)) != self.types[n]]
        is_new_key = (old.key, old.unique) != (digest(self.key), unique)
        if is_new_key := is_new_key or any(name in retyped or name not in present for name in self.key):
            there.drop_key()
        for name, type in self.types.items():
            if name not in present:
                there.run(f"ALTER TABLE {there.table} ADD COLUMN {quoted(name)} {type}")
            elif name in retyped:
                there.retype(name, type)
        # TRUNCATE would be quicker, but it shows an empty table to a reader whose transaction began earlier.
        there.run(f"DELETE FROM {there.table}")
        there.load(self.schema, self._rows(self.parts))
        if is_new_key:
            there.add_key(self.key, unique)

    def _is_unique(self) -> bool:
        """Whether each row has a key of its own. If not, the table still mirrors the folder, with a plain index."""
        basis = [ColumnSpec(name, "raw") for name in self.key_in_parts]
        passes, lacking = sum(self.state.rows_by_version().values()) // KEYS_AT_ONCE + 1, 0
        for share in range(passes):
            found = [np.empty(0, np.uint64)]
            for name in self.parts:
                with self.folder.open(name) as file:
                    for batch in pq.ParquetFile(file).iter_batches(
                        columns=self.key_in_parts, use_threads=False
                    ):
                        keys = row_digests(basis, {spec: batch[spec.name] for spec in basis}, len(batch))
                        found.append(keys[keys % np.uint64(passes) == share])
            # The digest of a null is 0.
            keys = np.sort(np.concatenate([np.zeros(1, np.uint64), *found]))
            lacking += int((keys[1:] == keys[:-1]).sum())
        if lacking:
            self.warn(
                f"Scores whose {self.key[0]!r} is missing or repeated: {lacking:,}. The table "
                f"{self.there.name!r} holds them all, so a join on that column may give a row twice."
            )
        return not lacking
