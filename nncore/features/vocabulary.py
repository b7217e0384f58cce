"""Counting the values of a column, and finding them again however they are spelt."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nncore.features.buffers import from_numpy, strings, text_bytes, to_numpy, valid
from nncore.features.values import MOST_SPELLINGS, answers, canonical
from nncore.network.theta import Array

#: A column's rarest values are forgotten past so many values, or bytes of their text, to bound the memory.
COUNTED_VALUES, VOCABULARY_BYTES = 400_000, 16 * 2**20


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Values to find others among. Their keys are kept, as they cost more than a small batch does."""

    values: pa.Array

    @cached_property
    def _meanings(self) -> dict[str, int]:
        return answers(self.values)

    @cached_property
    def _known(self) -> pa.Array:
        return self._keys(self.values)

    def _keys(self, values: pa.Array) -> pa.Array:
        # A typed file holds 2.5 where a CSV says 2.50.
        return pc.replace_substring_regex(_keys(values, self._meanings), r"^(-?\d+\.\d*[1-9])0+$", r"\1")

    def positions(self, values: pa.Array) -> Array:
        """Where each value is, as spelt or else in another spelling; -1 if it is not there."""
        result = to_numpy(pc.index_in(values, value_set=self.values), -1).astype(np.int32)
        if len(rest := np.flatnonzero(result < 0)):
            unknown = self._keys(values.take(from_numpy(rest)))
            result[rest] = to_numpy(pc.index_in(unknown, value_set=self._known), -1)
        return result


def positions(values: pa.Array, vocabulary: pa.Array) -> Array:
    return Vocabulary(vocabulary).positions(values)


def _keys(values: pa.Array, meanings: dict[str, int]) -> pa.Array:
    """One key for all the spellings of a value."""
    keys = canonical(values)
    return strings([str(meanings.get(key, key)) for key in keys.to_pylist()]) if meanings else keys


def looked_up(column: pa.Array, table: Array, missing: int) -> Array:
    """For each row of a dictionary column, the table's entry for its value."""
    return np.append(table, table.dtype.type(missing)).take(to_numpy(column.indices, len(table)))


@dataclass(frozen=True, eq=False)
class Frequencies:
    """The weight of each value. Past COUNTED_VALUES distinct ones, the rarest are forgotten."""

    values: pa.Array
    weights: Array

    @classmethod
    def of(cls, column: pa.Array, weights: Array | None) -> Self:
        size = len(column.dictionary)
        totals = np.bincount(to_numpy(column.indices, size), weights, size + 1)[:size]
        return cls._grouped(
            column.dictionary, column.dictionary, totals * valid(column.dictionary)
        )._bounded()

    def __add__(self, other: Self) -> Self:
        values = pa.concat_arrays([self.values, other.values])
        return self._grouped(values, values, np.concatenate([self.weights, other.weights]))._bounded()

    def _bounded(self) -> Self:
        if self.values.nbytes <= VOCABULARY_BYTES:
            return self
        ends = text_bytes(self.values)[1]
        kept = np.flatnonzero(ends[:-1] - ends[0] < VOCABULARY_BYTES)
        return type(self)(self.values.take(from_numpy(kept)), self.weights[kept])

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
        if len(values) > MOST_SPELLINGS or len(keys.unique()) != 2:
            words = pc.match_substring_regex(values, r"^(\D{3,}|(?i:no|ok|on)|[-+\d.]+)$")
            keys = pc.if_else(words, keys, values)
        return self._grouped(values, keys, self.weights[order])
