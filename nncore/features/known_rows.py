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
#: Without an id, half of the columns can stand for a row if this share of the rows differ in them.
DISTINCT = 0.98


@dataclass(frozen=True, eq=False)
class Sightings:
    """For each known row: whether it was found, and found as it was; and its label and columns that differed."""

    found: Array
    intact: Array
    differs: Array

    def __add__(self, other: Self) -> Self:
        return type(self)(self.found | other.found, self.intact | other.intact, self.differs | other.differs)


@dataclass(frozen=True, eq=False)
class KnownRows:
    """A cell's digest is one byte of its hash, so it tells that a value has changed, and not what it was."""

    #: Each set of columns by which a row can be recognised, and the rows' hashes over it.
    keys: Sequence[Sequence[ColumnSpec]]
    hashes: Sequence[Sequence[int]]
    #: Each row's class code. All are 0 in a multilabel problem.
    classes: Sequence[int]
    specs: Sequence[ColumnSpec]
    #: For each column, the rows' digests in hexadecimal.
    digests: Sequence[str]

    @classmethod
    def of(
        cls, columns: Columns, classes: Array, id_: ColumnSpec | None, features: Sequence[ColumnSpec]
    ) -> Self:
        """Of some rows of a sample. Without an id, a row with one changed column is still known by the other half."""
        halves = [features[0::2], features[1::2]] * (len(features) > 1)
        keys: list[Sequence[ColumnSpec]] = [[id_]] if id_ else [features, *halves]
        hashes = [_hashes(columns, key, len(classes)) for key in keys]
        usable = [not k or len(np.unique(each)) >= DISTINCT * len(each) for k, each in enumerate(hashes)]
        order = np.argsort(hashes[0], kind="stable")
        by_class = [order[classes[order] == code][:CLASS_ROWS] for code in range(classes.max() + 1)]
        rows = np.unique(np.concatenate([order[:ROWS], *by_class * (len(by_class) <= FEW_CLASSES)]))
        specs = features[:MOST_COLUMNS]
        return cls(
            [key for key, kept in zip(keys, usable, strict=True) if kept],
            [each[rows].tolist() for each, kept in zip(hashes, usable, strict=True) if kept],
            classes[rows].tolist(),
            specs,
            [_digests(columns, spec, rows).tobytes().hex() for spec in specs],
        )

    def sought(self, columns: Columns, classes: Array) -> Sightings:
        """Look for the known rows among these, whose classes are given in the same codes."""
        count = len(self.classes)
        seen = Sightings(
            np.zeros(count, bool), np.zeros(count, bool), np.zeros((count, 1 + len(self.specs)), bool)
        )
        for key, stored in zip(self.keys, self.hashes, strict=True):
            known, hashes = np.array(stored, np.uint64), _hashes(columns, key, len(classes))
            order = known.argsort()
            nearest = order[np.searchsorted(known[order], hashes).clip(max=count - 1)]
            rows = np.flatnonzero(known[nearest] == hashes)
            which, cells = nearest[rows], zip(self.specs, self.digests, strict=True)
            differs = np.column_stack(
                [
                    np.array(self.classes)[which] != classes[rows],
                    *(
                        np.frombuffer(bytes.fromhex(old), np.uint8)[which] != _digests(columns, s, rows)
                        for s, old in cells
                    ),
                ]
            )
            seen.found[which], seen.intact[which[~differs.any(axis=1)]] = True, True
            np.logical_or.at(seen.differs, which, differs)
        return seen

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> Self:
        keys = [[ColumnSpec(*spec) for spec in key] for key in stored["keys"]]
        specs = [ColumnSpec(*spec) for spec in stored["specs"]]
        return cls(keys, stored["hashes"], stored["classes"], specs, stored["digests"])


def _hashes(columns: Columns, key: Sequence[ColumnSpec], rows: int) -> Array:
    """Cut to 52 bits, which every reader of JSON keeps exact."""
    return np.asarray(row_hashes({spec: columns[spec] for spec in key}, rows) >> np.uint64(12))


def _digests(columns: Columns, spec: ColumnSpec, rows: Array) -> Array:
    return row_hashes({spec: columns[spec].take(from_numpy(rows))}, len(rows)).astype(np.uint8)
