"""Sparse inputs. They are never made dense: a non-zero selects one column of Θ⁽¹⁾."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from nncore.kernels.compiler import always_inline, compiled, vectorised
from nncore.kernels.simd import load, prefetch, store
from nncore.network.theta import Array

#: Of a larger Θ⁽¹⁾, each column is asked for so many non-zeros before it is needed.
CACHED_VALUES, AHEAD = 2**18, 16


@dataclass(frozen=True, eq=False)
class Sparse:
    """Compressed rows: row i holds value[k] at feature index[k], for k from start[i] up to start[i + 1]."""

    start: Array  # int64
    index: Array  # int32
    value: Array

    @property
    def span(self) -> slice:
        """The part of `index` and `value` that these rows use."""
        return slice(self.start[0], self.start[-1])

    @property
    def nbytes(self) -> int:
        return self.start.nbytes + self.index[self.span].nbytes + self.value[self.span].nbytes

    def __getitem__(self, rows: slice | Array) -> Self:
        if isinstance(rows, slice):
            return type(self)(self.start[rows.start : rows.stop + 1], self.index, self.value)
        start = np.concatenate([[0], self.start[rows + 1] - self.start[rows]]).cumsum()
        taken = type(self)(start, np.empty(start[-1], np.int32), np.empty(start[-1], self.value.dtype))
        _copy_rows(self.start, self.index, self.value, rows, taken.index, taken.value)
        return taken

    def __reduce__(self) -> tuple[type[Self], tuple[Array, ...]]:
        return type(self), (self.start - self.start[0], self.index[self.span], self.value[self.span])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(
            np.concatenate([[0], *(np.diff(part.start) for part in parts)]).cumsum(),
            np.concatenate([part.index[part.span] for part in parts]),
            np.concatenate([part.value[part.span] for part in parts]),
        )


@compiled
def _copy_rows(
    start: Array, index: Array, value: Array, rows: Array, to_index: Array, to_value: Array
) -> None:
    to = np.uint64(0)
    for row in rows:
        source, count = np.uint64(start[row]), np.uint64(start[row + 1] - start[row])
        for k in range(count):
            to_index[to + k] = index[source + k]
        for k in range(count):
            to_value[to + k] = value[source + k]
        to += count


@vectorised
def add_product(z: Array, start: Array, index: Array, value: Array, w: Array) -> None:
    """z += x w, for sparse rows x. As many units at a time as the registers hold."""
    done = _gather(z, start, index, value, w, 0, 64)
    done = _gather(z, start, index, value, w, done, 32)
    done = _gather(z, start, index, value, w, done, 8)
    _gather(z, start, index, value, w, done, 1)


@always_inline
def _gather(z: Array, start: Array, index: Array, value: Array, w: Array, first: int, lanes: int) -> int:
    units = z.shape[1]
    end = units - (units - first) % lanes
    for i in range(len(z) if end > first else 0):
        for j in range(first, end, lanes):
            total = load(z, i * units + j, lanes)
            for k in range(np.uint64(start[i]), np.uint64(start[i + 1])):
                if w.size > CACHED_VALUES:
                    prefetch(w, index[min(int(np.int64(k)) + AHEAD, len(index) - 1)] * units + j, lanes)
                total = total + value[k] * load(w, index[k] * units + j, lanes)
            store(z, i * units + j, total)
    return int(end)


@vectorised
def add_transposed_product(out: Array, start: Array, index: Array, value: Array, delta: Array) -> None:
    """out += xᵀ δ, for sparse rows x. Features from len(out) on are passed over."""
    done = _scatter(out, start, index, value, delta, 0, 64)
    done = _scatter(out, start, index, value, delta, done, 32)
    done = _scatter(out, start, index, value, delta, done, 8)
    _scatter(out, start, index, value, delta, done, 1)


@always_inline
def _scatter(
    out: Array, start: Array, index: Array, value: Array, delta: Array, first: int, lanes: int
) -> int:
    units = delta.shape[1]
    end = units - (units - first) % lanes
    for i in range(len(delta) if end > first else 0):
        for j in range(first, end, lanes):
            own = load(delta, i * units + j, lanes)
            for k in range(np.uint64(start[i]), np.uint64(start[i + 1])):
                if index[k] < len(out):
                    store(out, index[k] * units + j, load(out, index[k] * units + j, lanes) + value[k] * own)
    return int(end)
