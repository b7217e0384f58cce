"""Sparse inputs. They are never made dense: a non-zero selects one column of Θ⁽¹⁾."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from nncore.compiled import compiled, vectorised
from nncore.network.lanes import LANES, load, multiply_add, store
from nncore.network.theta import Array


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
    """z += x w, for sparse rows x."""
    units = z.shape[1]
    whole = units - units % (2 * LANES)
    for i in range(len(z)):
        first, end = np.uint64(start[i]), np.uint64(start[i + 1])
        for j in range(0, whole, 2 * LANES):
            left, right = load(z, i * units + j), load(z, i * units + j + LANES)
            for k in range(first, end):
                left = multiply_add(value[k], load(w, index[k] * units + j), left)
                right = multiply_add(value[k], load(w, index[k] * units + j + LANES), right)
            store(z, i * units + j, left)
            store(z, i * units + j + LANES, right)
        for k in range(first, end if whole < units else first):
            for j in range(np.uint64(whole), np.uint64(units)):
                z[i, j] += value[k] * w[np.uint32(index[k]), j]


@vectorised
def add_transposed_product(out: Array, start: Array, index: Array, value: Array, delta: Array) -> None:
    """out += xᵀ δ, for sparse rows x. Features from len(out) on are passed over."""
    units = delta.shape[1]
    whole = units - units % (2 * LANES)
    for i in range(len(delta)):
        first, end = np.uint64(start[i]), np.uint64(start[i + 1])
        for j in range(0, whole, 2 * LANES):
            left, right = load(delta, i * units + j), load(delta, i * units + j + LANES)
            for k in range(first, end):
                if index[k] < len(out):
                    at = index[k] * units + j
                    store(out, at, multiply_add(value[k], left, load(out, at)))
                    store(out, at + LANES, multiply_add(value[k], right, load(out, at + LANES)))
        for k in range(first, end if whole < units else first):
            if index[k] < len(out):
                for j in range(np.uint64(whole), np.uint64(units)):
                    out[np.uint32(index[k]), j] += value[k] * delta[i, j]
