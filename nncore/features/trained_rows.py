"""Hashes of the training rows and of their ids, by which an evaluation tells the rows that are no test."""

import base64
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from nncore.features.columns import Columns, ColumnSpec
from nncore.features.hashing import row_hashes
from nncore.network.theta import Array

#: So many hashes are kept. Of more rows, those with the lowest hashes are: a bottom-k sketch.
KEPT = 2**15
#: The bytes that are kept of each hash.
BYTES = 6
#: Where only a sample is known, rows are judged in stretches that hold about so many rows of the sampled kind.
STRETCH_SAMPLES = 12


@dataclass(frozen=True, eq=False)
class HashSet:
    #: Ascending, and with how many rows have each.
    hashes: Array = field(default_factory=lambda: np.zeros(0, np.uint64))
    copies: Array = field(default_factory=lambda: np.zeros(0, np.int64))

    @classmethod
    def of(cls, hashes: Array) -> Self:
        distinct, copies = np.unique(hashes, return_counts=True)
        return cls(distinct[:KEPT].copy(), copies[:KEPT].copy())

    def __add__(self, other: Self) -> Self:
        distinct, places = np.unique(np.concatenate([self.hashes, other.hashes]), return_inverse=True)
        copies = np.bincount(places, np.concatenate([self.copies, other.copies])).astype(np.int64)
        return type(self)(distinct[:KEPT], copies[:KEPT])


class Recognised(NamedTuple):
    #: For each row, whether it was trained on, or lies among rows that were.
    rows: Array
    #: How many rows could be looked up, and how many of those were found.
    asked: int
    found: int


@dataclass(frozen=True, eq=False)
class Hashes:
    """A set of hashes as it is stored."""

    packed: str = ""
    #: The share of the training rows that had a copy, and so the share of new rows that match one by chance.
    chance: float = 0.0

    @classmethod
    def of(cls, found: HashSet) -> Self:
        cut = found.hashes.astype("<u8").view(np.uint8).reshape(-1, 8)[:, :BYTES]
        chance = found.copies[found.copies > 1].sum() / max(found.copies.sum(), 1)
        return cls(base64.b64encode(cut.tobytes()).decode(), float(chance))

    def recognised(self, hashes: Array) -> Recognised:
        cut = np.frombuffer(base64.b64decode(self.packed), np.uint8).reshape(-1, BYTES)
        known = np.pad(cut, ((0, 0), (0, 8 - BYTES))).view("<u8")[:, 0]
        if not len(known) or not len(hashes):
            return Recognised(np.zeros(len(hashes), bool), 0, 0)
        is_whole = len(known) < KEPT
        asked = np.arange(len(hashes)) if is_whole else np.flatnonzero(hashes <= known[-1])
        found = asked[known[np.searchsorted(known, hashes[asked]).clip(max=len(known) - 1)] == hashes[asked]]
        stretch = 1 if is_whole else math.ceil(STRETCH_SAMPLES * 256**BYTES / max(int(known[-1]), 1))
        hit = np.zeros(len(hashes) // stretch + 3, bool)
        # Training rows may reach into the next stretch without one of the sample being among them.
        for step in (1,) if is_whole else (0, 1, 2):
            hit[found // stretch + step] = True
        return Recognised(hit[np.arange(len(hashes)) // stretch + 1], len(asked), len(found))


@dataclass(frozen=True, eq=False)
class Hashed:
    """A sum over batches of training rows."""

    rows: HashSet = field(default_factory=HashSet)
    ids: HashSet = field(default_factory=HashSet)

    @classmethod
    def of(cls, batches: Iterable[Columns], features: Sequence[ColumnSpec], id_: ColumnSpec | None) -> Self:
        total = cls()
        for columns in batches:
            ids = HashSet.of(id_hashes(columns[id_].drop_null())) if id_ else HashSet()
            total += cls(HashSet.of(feature_hashes(columns, features)), ids)
        return total

    def __add__(self, other: Self) -> Self:
        return type(self)(self.rows + other.rows, self.ids + other.ids)


class TrainedRows(NamedTuple):
    rows: Hashes = Hashes()
    ids: Hashes = Hashes()

    @classmethod
    def of(cls, hashed: Hashed) -> TrainedRows:
        return cls(Hashes.of(hashed.rows), Hashes.of(hashed.ids))

    def describe(self) -> dict[str, Any]:
        return {name: vars(hashes) for name, hashes in self._asdict().items()}

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> TrainedRows:
        return cls(**{name: Hashes(**hashes) for name, hashes in stored.items()})


def feature_hashes(columns: Columns, features: Sequence[ColumnSpec]) -> Array:
    return _cut(row_hashes({spec: columns[spec] for spec in features}, len(columns[features[0]])))


def id_hashes(ids: pa.Array) -> Array:
    return _cut(row_hashes({ColumnSpec("", "id"): ids}, len(ids)))


def _cut(hashes: Array) -> Array:
    return np.asarray(hashes >> np.uint64(64 - 8 * BYTES))
