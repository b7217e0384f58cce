"""Free text, as hashed words and word pairs with IDF weights.

The hash is part of the stored format, and never changes: 64-bit FNV-1a of the lower-case UTF-8 bytes.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nncore.features.buffers import text_bytes
from nncore.features.columns import ColumnSpec
from nncore.features.drift_counts import VARIED, Counts, Values, histogram
from nncore.features.feature import Encoded, Feature, Fitting
from nncore.kernels.sparse import Sparse
from nncore.kernels.text import BITS, terms
from nncore.network.theta import Array

#: The most buckets that become inputs, which bounds the size of Θ⁽¹⁾.
MOST_KEPT = 2**18
#: Among fewer documents than this, even a term that only one holds is kept.
MANY_DOCUMENTS = 100
#: A random text has at most so many terms. Rows have length 1, so more would move the network no further.
MOST_DRAWN_TERMS = 16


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
    def summary(cls, column: pa.Array, weights: Array | None, points: int) -> Documents:
        return Documents.of(column, weights)

    @classmethod
    def fitted(cls, spec: ColumnSpec, documents: Documents, fitting: Fitting) -> Self:
        """Keep the commonest buckets. One that a single document holds can teach nothing about others."""
        kept = np.flatnonzero(documents.holding >= (2 if documents.total >= MANY_DOCUMENTS else 1e-9))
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
        value, sizes = idf.take(index).astype(dense.dtype), np.diff(start)
        squares = np.add.reduceat(value * value, start[:-1][sizes > 0], dtype=np.float64)
        value *= np.repeat(1 / np.sqrt(squares), sizes[sizes > 0])
        # Training rows know more of their own terms than new rows do, so drift is told by length alone.
        lengths = histogram(2 * np.log2(1 + np.diff(text_bytes(column)[1])))
        counts = Counts(lengths, column.null_count, values=_values(column, lengths))
        return Encoded(counts, rows=Sparse(start, index, value))

    def drawn(self, counts: Counts, missing: float, rows: int, rng: np.random.Generator) -> Sparse | None:
        """A term's IDF tells the share of the texts that held it."""
        if not self.buckets:
            return None
        idf = self._tables[1]
        shares = np.exp(1 - idf.astype(np.float64))
        each = int(np.clip(shares.sum(), 1, MOST_DRAWN_TERMS))
        index = rng.choice(len(idf), (rows, each), p=shares / shares.sum())
        value = idf[index] / np.linalg.norm(idf[index], axis=1, keepdims=True)
        value[rng.random(rows) < missing] = 0
        return Sparse(np.arange(rows + 1) * each, index.ravel(), value.ravel())

    def grown(self, fresh: Self) -> Self:
        new = np.flatnonzero(self._tables[0][fresh.buckets] < 0)
        return replace(
            self,
            buckets=self.buckets + [fresh.buckets[k] for k in new],
            idf=self.idf + [fresh.idf[k] for k in new],
        )


def _values(column: pa.Array, lengths: Array) -> Values:
    if np.count_nonzero(lengths[1:]) > 1:
        return VARIED
    low, high = pc.min_max(column).as_py().values()
    if low is None or low != high:
        return Values() if low is None else VARIED
    # A digest stands for the text, which may be long or private, and these counts are stored.
    digest = f"#{crc32(low.encode()):08x}"
    return Values(digest, digest)


def _terms(column: pa.Array, inputs: Array, width: int) -> tuple[Array, Array]:
    """The distinct inputs of each text, as compressed rows. `inputs` maps a bucket to its input, or to -1."""
    data, bounds = text_bytes(column)
    if column.null_count or data[bounds[0] : bounds[-1]].max(initial=0) > 127:
        data, bounds = text_bytes(pc.utf8_lower(column))
    return terms(data, bounds, inputs, width)
