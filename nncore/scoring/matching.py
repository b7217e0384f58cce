"""Pairing equal digests among any number of rows: a partitioned hash join, whose partitions wait on disk."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from nncore.features.digests import mixed
from nncore.kernels.shapes import Array

#: A partition has about so many rows of each side, which take some 100 MB to pair.
PARTITION_ROWS = 2**20
_RECORD = np.dtype([("digest", np.uint64), ("position", np.int64)])

Digests = Iterable[tuple[Array, Array]]
"""Some digests at a time, and the positions of their rows."""


def pairs(old: Digests, new: Digests, rows: int, scratch: Path) -> Iterable[tuple[Array, Array]]:
    """The positions of old rows, and of the new rows that equal them. No row is in two pairs."""
    count = rows // PARTITION_ROWS + 1
    sides = [_partitioned(side, count, scratch / name) for name, side in (("old", old), ("new", new))]
    for paths in zip(*sides, strict=True):
        before, after = (np.fromfile(path, _RECORD) for path in paths)
        (ours, our_order), (theirs, their_order) = _distinct(before["digest"]), _distinct(after["digest"])
        if len(theirs):
            places = np.searchsorted(theirs, ours).clip(max=len(theirs) - 1)
            equal = theirs[places] == ours
            yield before["position"][our_order[equal]], after["position"][their_order[places[equal]]]


def _partitioned(side: Digests, count: int, stem: Path) -> list[Path]:
    paths = [stem.with_suffix(f".{number}") for number in range(count)]
    for path in paths:
        path.write_bytes(b"")
    for digests, positions in side:
        numbers = (digests % np.uint64(count)).astype(np.uint16)
        order, records = np.argsort(numbers, kind="stable"), np.empty(len(digests), _RECORD)
        records["digest"], records["position"] = digests[order], positions[order]
        ends = np.bincount(numbers, minlength=count).cumsum()
        for path, some in zip(paths, np.split(records, ends[:-1]), strict=True):
            with path.open("ab") as file:
                file.write(some.data)
    return paths


def _distinct(digests: Array) -> tuple[Array, Array]:
    """The digests in ascending order, and that order. The k-th copy of a row gets a digest of its own."""
    order = np.argsort(digests)
    ascending = digests[order]
    if not (ascending[1:] == ascending[:-1]).any():
        return ascending, order
    copies = np.arange(len(order)) - np.searchsorted(ascending, ascending)
    ascending += mixed(copies.astype(np.uint64))
    again = np.argsort(ascending)
    return ascending[again], order[again]
