"""Digests of a few training rows, by which a later training can tell that the same rows now say something else."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nncore.features.buffers import from_numpy
from nncore.features.columns import Columns, ColumnSpec
from nncore.features.hashing import row_hashes
from nncore.network.theta import Array

#: So many rows are kept at random, and so many more of each class while there are few classes.
ROWS, CLASS_ROWS, FEW_CLASSES = 400, 60, 10
#: Only the first so many columns get digests.
MOST_COLUMNS = 200
#: Without an id, some of the columns can stand for a row if they tell apart this share of the rows that all do.
DISTINCT = 0.98
#: The champion is flattered if this share of the rows have landed in another fold.
MOVED_SHARE = 0.1
#: A table is unchanged if this share of the rows are found, and so many of those intact.
FOUND_SHARE, INTACT_SHARE = 0.1, 0.98


@dataclass(frozen=True, eq=False)
class Sightings:
    """What became of the known rows."""

    #: Keys × known rows: how many rows have that known row's hash.
    matches: Array
    #: Whether the row was found just as it was.
    intact: Array
    #: Known rows × (the label, then the columns): whether a row that was found differs there.
    differs: Array
    #: Whether the row was found with the same values, but in other columns.
    swapped: Array

    @property
    def have_moved(self) -> bool:
        """Whether many rows were found only by a part of their features. Such a row lands in another fold."""
        found = self.matches.any(axis=0)
        return bool(
            (found & (self.matches[0] == 0)).sum() > MOVED_SHARE * max(int(found.sum()), len(self.intact) / 2)
        )

    @property
    def changes(self) -> Array:
        """For the label and then each column, in how many of the rows it differs."""
        return np.asarray(self.differs[~self.intact].sum(axis=0))

    @property
    def are_unchanged(self) -> bool:
        """Whether many of the rows were found, and nearly all of those just as they were."""
        found = self.matches.any(axis=0).sum()
        return bool(found >= FOUND_SHARE * len(self.intact) and self.intact.sum() >= INTACT_SHARE * found)

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.matches + other.matches,
            self.intact | other.intact,
            self.differs | other.differs,
            self.swapped | other.swapped,
        )


@dataclass(frozen=True, eq=False)
class KnownRows:
    """A cell's digest is one byte of its hash, so it tells that a value has changed, and not what it was.

    The rows are in the order of the files.
    """

    #: Each set of columns by which a row can be recognised, and the rows' hashes over it.
    keys: Sequence[Sequence[ColumnSpec]]
    hashes: Sequence[Sequence[int]]
    #: Each row's class code, or a digest of its amount. All are 0 in a multilabel problem.
    classes: Sequence[int]
    specs: Sequence[ColumnSpec]
    #: For each column, the rows' digests in hexadecimal.
    digests: Sequence[str]

    @classmethod
    def of(
        cls, columns: Columns, classes: Array, id_: ColumnSpec | None, features: Sequence[ColumnSpec]
    ) -> Self:
        """Of some rows of a sample, each of which is recognised by its id, or else by its features."""
        keys = [[id_]] if id_ else [features, *_parts(columns, features, len(classes))]
        hashes = [_hashes(columns, key, len(classes)) for key in keys]
        order = np.unique(hashes[0], return_index=True)[1]
        by_class = [order[classes[order] == code][:CLASS_ROWS] for code in range(classes.max() + 1)]
        rows = np.unique(np.concatenate([order[:ROWS], *by_class * (len(by_class) <= FEW_CLASSES)]))
        specs = features[:MOST_COLUMNS]
        digests = [_digests(columns, spec, rows).tobytes().hex() for spec in specs]
        return cls(keys, [each[rows].tolist() for each in hashes], classes[rows].tolist(), specs, digests)

    def sought(self, columns: Columns, classes: Array) -> tuple[Sightings, int]:
        """Look for the known rows among these, whose classes are in the same codes.

        Also returns the position of the last known row, or −1. Rows that were appended since come after it.
        """
        count, last = len(self.classes), -1
        matches, intact = np.zeros((len(self.keys), count), int), np.zeros(count, bool)
        changes, swapped = np.zeros((count, 1 + len(self.specs)), bool), np.zeros(count, bool)
        digests = np.column_stack([np.frombuffer(bytes.fromhex(each), np.uint8) for each in self.digests])
        for number, (key, stored) in enumerate(zip(self.keys, self.hashes, strict=True)):
            known, hashes = np.array(stored, np.uint64), _hashes(columns, key, len(classes))
            order = known.argsort()
            nearest = order[np.searchsorted(known[order], hashes).clip(max=count - 1)]
            rows = np.flatnonzero(known[nearest] == hashes)
            if not number:  # The other keys are only parts of a row, which a new row may share by chance.
                last = int(rows.max(initial=-1))
            which = nearest[rows]
            then, now = digests[which], np.column_stack([_digests(columns, s, rows) for s in self.specs])
            differs = np.column_stack([np.array(self.classes)[which] != classes[rows], then != now])
            matches[number], intact[which[~differs.any(axis=1)]] = np.bincount(which, minlength=count), True
            swapped[which[(then != now).any(axis=1) & (np.sort(then) == np.sort(now)).all(axis=1)]] = True
            np.logical_or.at(changes, which, differs)
        return Sightings(matches, intact, changes, swapped), last

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> Self:
        keys = [[ColumnSpec(*spec) for spec in key] for key in stored["keys"]]
        specs = [ColumnSpec(*spec) for spec in stored["specs"]]
        return cls(keys, stored["hashes"], stored["classes"], specs, stored["digests"])


def _parts(columns: Columns, features: Sequence[ColumnSpec], rows: int) -> list[Sequence[ColumnSpec]]:
    """The thirds of the features that can stand for a row, or else the halves. Two changed columns spare a third."""

    def distinct(key: Sequence[ColumnSpec]) -> int:
        return len(np.unique(_hashes(columns, key, rows)))

    enough = DISTINCT * distinct(features)
    thirds, halves = (
        [key for key in (features[k::count] for k in range(count)) if key and distinct(key) >= enough]
        for count in (3, 2)
    )
    return thirds if len(thirds) == 3 else thirds + halves


def _hashes(columns: Columns, key: Sequence[ColumnSpec], rows: int) -> Array:
    """Cut to 52 bits, which every reader of JSON keeps exact."""
    return np.asarray(row_hashes({spec: columns[spec] for spec in key}, rows) >> np.uint64(12))


def _digests(columns: Columns, spec: ColumnSpec, rows: Array) -> Array:
    """The column's name is left out, so that a value has the same digest in any column."""
    return row_hashes({spec._replace(name=""): columns[spec].take(from_numpy(rows))}, len(rows)).astype(
        np.uint8
    )
