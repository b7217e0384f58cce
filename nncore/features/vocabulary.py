"""Counting the values of a column, and finding them again however they are spelt."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nncore.compiled import compiled
from nncore.features.buffers import from_numpy, to_numpy, valid
from nncore.network.theta import Array

COUNTED_VALUES = 400_000


def folded(values: pa.Array) -> pa.Array:
    """One spelling for Yes and YES, and for 1, +1 and 1.0. Leading zeros are kept: 01 is not 1."""
    return pc.replace_substring_regex(pc.utf8_lower(values), r"^\+?(-?\d+)(\.0*)?$", r"\1")


def positions(values: pa.Array, vocabulary: pa.Array) -> Array:
    """Where each value is in the vocabulary, as spelt or else folded; -1 if it is not."""
    found = pc.index_in(values, value_set=vocabulary)
    result = to_numpy(found, -1).astype(np.int32)
    if found.null_count:
        rest = np.flatnonzero(result < 0)
        result[rest] = to_numpy(
            pc.index_in(folded(values.take(from_numpy(rest))), value_set=folded(vocabulary)), -1
        )
    return result


def looked_up(column: pa.Array, table: Array, missing: int, out: Array | None = None) -> Array:
    """For each row of a dictionary column, the table's entry for its value. Only the dictionary is ever hashed."""
    values = np.empty(len(column), table.dtype) if out is None else out
    _take(np.append(table, table.dtype.type(missing)), to_numpy(column.indices, len(table)), values)
    return values


@compiled
def _take(table: Array, places: Array, out: Array) -> None:
    """NumPy would first widen the places."""
    highest = np.uint32(0)
    for i in range(len(places)):
        highest = max(highest, np.uint32(places[i]))
    if highest >= len(table):
        raise IndexError("A dictionary column refers to a value that it does not hold.")
    for i in range(len(places)):
        out[i] = table[np.uint32(places[i])]


@dataclass(frozen=True, eq=False)
class Frequencies:
    """The weight of each value. Past COUNTED_VALUES distinct ones, the rarest are forgotten."""

    values: pa.Array
    weights: Array

    @classmethod
    def of(cls, column: pa.Array, weights: Array | None) -> Self:
        size = len(column.dictionary)
        totals = np.bincount(to_numpy(column.indices, size), weights, size + 1)[:size]
        return cls._grouped(column.dictionary, column.dictionary, totals * valid(column.dictionary))

    def __add__(self, other: Self) -> Self:
        values = pa.concat_arrays([self.values, other.values])
        return self._grouped(values, values, np.concatenate([self.weights, other.weights]))

    @classmethod
    def _grouped(cls, values: pa.Array, keys: pa.Array, weights: Array) -> Self:
        """Add up the weights of equal keys, each under the first of its values."""
        groups = to_numpy(pc.dictionary_encode(keys, null_encoding="encode").indices)
        totals = np.bincount(groups, weights)
        first = np.empty(len(totals), np.int64)
        first[groups[::-1]] = np.arange(len(groups))[::-1]
        kept = np.argsort(-totals, kind="stable")[: min(np.count_nonzero(totals), COUNTED_VALUES)]
        return cls(values.take(from_numpy(first[kept])), totals[kept])

    def settled(self) -> Self:
        """Commonest first, ties by value, with the spellings of one word or number joined.

        Codes keep their case, as a and A, or 3fa and 3FA, may well differ.
        """
        order = to_numpy(pc.sort_indices(self.values))
        order = order[np.argsort(-self.weights[order], kind="stable")]
        values = self.values.take(from_numpy(order))
        foldable = pc.match_substring_regex(values, r"^(\D{3,}|(?i:no|ok|on)|[-+\d.]+)$")
        return self._grouped(values, pc.if_else(foldable, folded(values), values), self.weights[order])
