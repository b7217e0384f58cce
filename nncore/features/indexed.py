"""Inputs that arrive as index and value, as in LIBSVM files and SciPy matrices."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from nncore.features.buffers import list_parts, to_numpy
from nncore.features.columns import ColumnSpec
from nncore.features.digests import mixed, number_hashes, row_sums
from nncore.features.drift_counts import Counts, histogram
from nncore.features.feature import Encoded, Feature, Fitting
from nncore.kernels.sparse import Sparse
from nncore.kernels.text import GOLDEN
from nncore.network.theta import Array

#: A feature with larger values than this is scaled down to it.
LARGEST = 1.0


def rows_of(column: pa.Array) -> Sparse:
    indices, values = column.flatten()
    start, index = list_parts(indices)
    return Sparse(start, to_numpy(index), to_numpy(values.flatten(), 0))


@dataclass(frozen=True, eq=False)
class Extent:
    """The lowest index, and the largest magnitude at each index up to the highest."""

    lowest: int
    largest: Array

    def __add__(self, other: Self) -> Self:
        short, long = sorted((self.largest, other.largest), key=len)
        largest = np.concatenate([np.maximum(short, long[: len(short)]), long[len(short) :]])
        return type(self)(min(self.lowest, other.lowest), largest)


@dataclass(frozen=True, eq=False)
class Indexed(Feature):
    """Index `base` + k is input k. The inputs in `scaled` are multiplied by their entry in `scale`."""

    form = "sparse"

    base: int
    width: int
    scaled: list[int]
    scale: list[float]

    @classmethod
    def summary(cls, column: pa.Array, weights: Array | None, points: int) -> Extent:
        rows = rows_of(column)
        largest = np.zeros(rows.index.max(initial=0) + 1, rows.value.dtype)
        np.maximum.at(largest, rows.index, np.abs(rows.value))
        return Extent(int(rows.index.min(initial=1)), largest)

    @classmethod
    def hashes(cls, column: pa.Array) -> Array:
        rows = rows_of(column)
        pairs = number_hashes(rows.value[:, None]) + rows.index.astype(np.uint64)
        return row_sums(rows.start, mixed(pairs + GOLDEN))

    @classmethod
    def fitted(cls, spec: ColumnSpec, extent: Extent, fitting: Fitting) -> Self:
        largest = extent.largest[extent.lowest :].astype(np.float64)
        scaled = np.flatnonzero(largest > (LARGEST if fitting.scaling else np.inf))
        return cls(
            spec, extent.lowest, max(len(largest), 1), scaled.tolist(), (LARGEST / largest[scaled]).tolist()
        )

    @property
    def sparse_width(self) -> int:
        return self.width

    @cached_property
    def _scale(self) -> Array:
        scale = np.ones(self.width)
        scale[self.scaled] = self.scale
        return scale

    def encode(self, column: pa.Array, dense: Array, codes: Array) -> Encoded:
        rows = rows_of(column)
        index, value = rows.index - np.int32(self.base), rows.value.astype(dense.dtype)
        outside = np.flatnonzero(index.view(np.uint32) >= self.width)
        index[outside] = value[outside] = 0
        if self.scaled:
            value *= self._scale[index]
        unseen = len(set(np.searchsorted(rows.start, outside, side="right").tolist()))
        counts = Counts(histogram(2 * np.log2(1 + np.diff(rows.start))), column.null_count, unseen)
        return Encoded(counts, rows=Sparse(rows.start, index, value))

    def grown(self, fresh: Self) -> Self:
        return replace(self, width=max(self.width, fresh.base + fresh.width - self.base))
