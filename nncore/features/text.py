"""Free text, as hashed words and word pairs with IDF weights.

The hash is part of the stored format, and never changes: 64-bit FNV-1a of the lower-case UTF-8 bytes.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nncore.features.buffers import text_bytes
from nncore.features.columns import ColumnSpec
from nncore.features.drift_counts import Counts, histogram
from nncore.features.feature import Encoded, Feature
from nncore.features.hashing import FNV_OFFSET, FNV_PRIME, GOLDEN
from nncore.kernels.compiler import compiled, vectorised
from nncore.kernels.sparse import Sparse
from nncore.network.theta import Array

BITS = 20
MOST_KEPT = 2**18
_LOWER = np.array(
    [ord(chr(b).lower()) if chr(b).isalnum() else 0 for b in range(128)] + list(range(128, 256)), np.uint8
)


@dataclass(frozen=True, eq=False)
class Documents:
    """The weight of all documents, and of those that hold a term of each bucket."""

    total: float
    holding: Array

    @classmethod
    def of(cls, column: pa.Array, weights: Array | None) -> Self:
        start, buckets = _terms(column, np.arange(2**BITS, dtype=np.int32), 2**BITS)
        w = np.ones(len(column)) if weights is None else weights
        return cls(
            float(w.sum()), np.bincount(buckets, np.repeat(w, np.diff(start)), 2**BITS).astype(np.float32)
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(self.total + other.total, self.holding + other.holding)


@dataclass(frozen=True, eq=False)
class Words(Feature):
    """Input k is idf[k] if the text holds a term of buckets[k]; each row is then scaled to length 1."""

    buckets: list[int]
    idf: list[float]

    @classmethod
    def fitted(cls, spec: ColumnSpec, documents: Documents) -> Self:
        """Keep the commonest buckets. One that a single document holds can teach nothing about others."""
        kept = np.flatnonzero(documents.holding >= (2 if documents.total >= 100 else 1e-9))
        kept = kept[np.argsort(-documents.holding[kept], kind="stable")[:MOST_KEPT]]
        idf = 1 + np.log((1 + documents.total) / (1 + documents.holding[kept].astype(np.float64)))
        return cls(spec, kept.tolist(), idf.round(3).tolist())

    @property
    def sparse_width(self) -> int:
        return len(self.buckets)

    @cached_property
    def _tables(self) -> tuple[Array, Array]:
        inputs = np.full(2**BITS, -1, np.int32)
        inputs[self.buckets] = np.arange(len(self.buckets))
        return inputs, np.array(self.idf, np.float32)

    def encode(self, column: pa.Array, dense: Array, codes: Array) -> Encoded:
        inputs, idf = self._tables
        start, index = _terms(column, inputs, len(idf))
        value = np.empty(len(index), dense.dtype)
        _weigh(start, index, idf, value)
        # Training rows know more of their own terms than new rows do, so drift is told by length alone.
        lengths = histogram(2 * np.log2(1 + np.diff(text_bytes(column)[1])))
        return Encoded(Counts(lengths, column.null_count), rows=Sparse(start, index, value))

    def grown(self, fresh: Self) -> Self:
        new = np.flatnonzero(self._tables[0][fresh.buckets] < 0)
        return replace(
            self,
            buckets=self.buckets + [fresh.buckets[k] for k in new],
            idf=self.idf + [fresh.idf[k] for k in new],
        )


def _terms(column: pa.Array, inputs: Array, width: int) -> tuple[Array, Array]:
    """The distinct inputs of each text, as compressed rows. `inputs` maps a bucket to its input, or to -1."""
    data, bounds = text_bytes(column)
    if column.null_count or data[bounds[0] : bounds[-1]].max(initial=0) > 127:
        data, bounds = text_bytes(pc.utf8_lower(column))
    longest = int(np.diff(bounds).max(initial=0))
    start, index = (
        np.zeros(len(column) + 1, np.int64),
        np.empty(bounds[-1] - bounds[0] + len(column) + 1, np.int32),
    )
    _collect(
        data,
        bounds,
        _LOWER,
        inputs,
        np.zeros(width + 1, np.uint8),
        np.empty(longest + 2, np.uint64),
        start,
        index,
    )
    return start, index[: start[-1]]


@compiled
def _hash_words(text: Array, lower: Array, words: Array) -> int:
    """A word is a run of letters and digits of any script; each Chinese or Japanese character is one."""
    count, state, inside, at = 0, FNV_OFFSET, False, 0
    while at < len(text):
        byte = lower[text[at]]
        if byte == 0xC2 or byte == 0xE2:  # Latin-1 and general punctuation, such as curly quotes
            at += 1 if byte == 0xC2 else 2
            byte = np.uint8(0)
        elif 0xE3 <= byte <= 0xE9 and at + 2 < len(text):
            words[count] = state
            count += inside
            state, inside = FNV_OFFSET, True
            for k in range(3):
                state = (state ^ np.uint64(text[at + k])) * FNV_PRIME
            at += 2
            byte = np.uint8(0)
        # No branch on the end of a word: it could not be predicted.
        words[count] = state
        count += inside & (byte == 0)
        inside = byte != 0
        state = (state ^ np.uint64(byte)) * FNV_PRIME if inside else FNV_OFFSET
        at += 1
    words[count] = state
    return count + inside


@compiled
def _collect(
    data: Array,
    bounds: Array,
    lower: Array,
    inputs: Array,
    seen: Array,
    words: Array,
    start: Array,
    index: Array,
) -> None:
    shift = np.uint64(64 - BITS)
    for row in range(len(start) - 1):
        count = _hash_words(data[bounds[row] : bounds[row + 1]], lower, words)
        first = end = start[row]
        for k in range(count):
            index[end + k] = inputs[words[k] * GOLDEN >> shift]
        for k in range(1, count):
            index[end + count + k - 1] = inputs[
                (words[k - 1] * FNV_PRIME + words[k] * GOLDEN) * GOLDEN >> shift
            ]
        seen[0] = 1  # where the -1 of an unknown term lands
        for k in range(first, first + 2 * count - 1):
            term = index[end] = index[k]
            end += 1 - seen[term + 1]
            seen[term + 1] = 1
        for k in range(first, end):
            seen[index[k] + 1] = 0
        start[row + 1] = end


@vectorised
def _weigh(start: Array, index: Array, idf: Array, value: Array) -> None:
    for row in range(len(start) - 1):
        squares = 0.0
        for k in range(start[row], start[row + 1]):
            value[k] = idf[index[k]]
            squares += value[k] * value[k]
        scale = 1 / np.sqrt(squares)
        for k in range(start[row], start[row + 1]):
            value[k] *= scale
