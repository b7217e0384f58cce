"""Counting the values of a column, and finding them again however they are spelt."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nncore.features.buffers import from_numpy, strings, to_numpy, valid
from nncore.features.values import answers, canonical
from nncore.kernels.compiler import compiled
from nncore.network.theta import Array

COUNTED_VALUES = 400_000


def positions(values: pa.Array, vocabulary: pa.Array) -> Array:
    """Where each value is in the vocabulary, as spelt or else in another spelling; -1 if it is not."""
    result = to_numpy(pc.index_in(values, value_set=vocabulary), -1).astype(np.int32)
    if len(rest := np.flatnonzero(result < 0)):
        keys = [_keys(texts, answers(vocabulary)) for texts in (values.take(from_numpy(rest)), vocabulary)]
        # A typed file holds 2.5 where a CSV says 2.50.
        unknown, known = (pc.replace_substring_regex(key, r"^(-?\d+\.\d*[1-9])0+$", r"\1") for key in keys)
        result[rest] = to_numpy(pc.index_in(unknown, value_set=known), -1)
    return result


def _keys(values: pa.Array, meanings: dict[str, int]) -> pa.Array:
    """One key for all the spellings of a value."""
    keys = canonical(values)
    return strings([str(meanings.get(key, key)) for key in keys.to_pylist()]) if meanings else keys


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

        Codes keep their case, as a and A, or 3fa and 3FA, may well differ; but not in a column that has only
        two values once its case is folded, such as M, m, F and f.
        """
        order = to_numpy(pc.sort_indices(self.values))
        order = order[np.argsort(-self.weights[order], kind="stable")]
        values = self.values.take(from_numpy(order))
        keys = _keys(values, answers(values))
        if len(values) > 30 or len(keys.unique()) != 2:
            words = pc.match_substring_regex(values, r"^(\D{3,}|(?i:no|ok|on)|[-+\d.]+)$")
            keys = pc.if_else(words, keys, values)
        return self._grouped(values, keys, self.weights[order])
