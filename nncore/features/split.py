"""Folds: which rows each member of an ensemble leaves out."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nncore.features.buffers import to_numpy, valid
from nncore.features.columns import Columns, ColumnSpec
from nncore.features.hashing import row_hashes
from nncore.network.theta import Array

#: The folds begin at multiples of 1 / FOLDS, however many members there are up to that, so versions share them.
FOLDS = 8
#: A member also leaves out this share of the next member's fold. Two members' predictions for those rows show
#: how much averaging gains.
OVERLAP = 1 / 8


@dataclass(frozen=True)
class Split:
    """A row's hash is a place in [0, 1), which never changes as the data grows. A fold is a range of places."""

    #: The id, or else the feature columns.
    key: tuple[ColumnSpec, ...] = ()
    #: The columns that rows of one entity share. Where they have a value, they are hashed in place of the key.
    group: tuple[ColumnSpec, ...] = ()
    members: int = 1
    #: The share of the places in one fold. With 0, nothing is left out.
    share: float = 0.0
    #: A version in format 1 with a time column left out the rows after `cutoff`, and no fold.
    time: ColumnSpec | None = None
    cutoff: float = 0.0
    #: The places of rows that have very many copies, such as a row of missing values. In one fold they would
    #: outweigh its other rows, so they are dealt among all the folds, as new rows will have copies too.
    crowded: tuple[float, ...] = ()

    @property
    def specs(self) -> list[ColumnSpec]:
        return [*self.key, *self.group, *([self.time] if self.time else [])]

    def places(self, columns: Columns, rows: int) -> Array:
        known = (
            np.logical_or.reduce([valid(columns[spec]) for spec in self.group]) if self.group else np.False_
        )
        hashes = row_hashes({spec: columns[spec] for spec in (self.group if known.any() else self.key)}, rows)
        if known.any() and not known.all():
            hashes = np.where(known, hashes, row_hashes({spec: columns[spec] for spec in self.key}, rows))
        places = np.asarray((hashes >> np.uint64(11)) / 2.0**53)
        if self.crowded:
            places = np.where(np.isin(places, self.crowded), np.random.default_rng(rows).random(rows), places)
        return places

    def in_fold(self, places: Array, member: int) -> Array:
        return np.asarray(self._from_start(places, member) < self.share)

    def in_overlap(self, places: Array, member: int) -> Array:
        """The rows of this member's fold that the member before it leaves out too."""
        has_one_before = member > 0 or self.members >= FOLDS
        return np.asarray(self._from_start(places, member) < self.share * OVERLAP * has_one_before)

    def trains(self, places: Array, member: int) -> Array:
        following = (member + 1) % self.members
        return ~(self.in_fold(places, member) | self.in_overlap(places, following))

    def folds(self, columns: Columns, places: Array) -> Array:
        """For each row, the member that did not learn from it, or −1."""
        if self.time:
            return np.where(to_numpy(columns[self.time], -np.inf) > self.cutoff, 0, -1)
        folds = np.full(len(places), -1)
        for member in range(self.members):
            folds[self.in_fold(places, member)] = member
        return folds

    def _from_start(self, places: Array, member: int) -> Array:
        return np.asarray((places - member / max(FOLDS, self.members)) % 1)

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> Self:
        """Format 1 had one network, whose holdout is its fold."""
        key, group = (tuple(ColumnSpec(*spec) for spec in stored.get(name, ())) for name in ("key", "group"))
        share, time = (
            stored["share" if "share" in stored else "holdout"],
            stored["time"] and ColumnSpec(*stored["time"]),
        )
        crowded = tuple(stored.get("crowded", ()))
        return cls(key, group, stored.get("members", 1), share, time, stored["cutoff"], crowded)
