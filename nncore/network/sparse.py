"""Sparse inputs. They are never made dense: a non-zero selects one column of Θ⁽¹⁾."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from nncore.compiled import compiled, vectorised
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
        return type(self)(*_take(self.start, self.index, self.value, rows))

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
def _take(start: Array, index: Array, value: Array, rows: Array) -> tuple[Array, Array, Array]:
    new_start = np.zeros(len(rows) + 1, np.int64)
    for i, row in enumerate(rows):
        new_start[i + 1] = new_start[i] + start[row + 1] - start[row]
    new_index, new_value = np.empty(new_start[-1], index.dtype), np.empty(new_start[-1], value.dtype)
    for i, row in enumerate(rows):
        source, to = np.uint64(start[row]), np.uint64(new_start[i])
        for k in range(np.uint64(start[row + 1] - start[row])):
            new_index[to + k] = index[source + k]
            new_value[to + k] = value[source + k]
    return new_start, new_index, new_value


@vectorised
def add_product(z: Array, start: Array, index: Array, value: Array, w: Array) -> None:
    """z += x w, for sparse rows x. Four non-zeros at a time share one load and store of z."""
    for i in range(len(z)):
        k, end = start[i], start[i + 1]
        while k + 4 <= end:
            a, b, c, d = index[k], index[k + 1], index[k + 2], index[k + 3]
            p, q, r, s = value[k], value[k + 1], value[k + 2], value[k + 3]
            for j in range(z.shape[1]):
                z[i, j] += p * w[a, j] + q * w[b, j] + r * w[c, j] + s * w[d, j]
            k += 4
        for rest in range(k, end):
            a, p = index[rest], value[rest]
            for j in range(z.shape[1]):
                z[i, j] += p * w[a, j]


@vectorised
def add_transposed_product(out: Array, start: Array, index: Array, value: Array, delta: Array) -> None:
    """out += xᵀ δ, for sparse rows x. Features from len(out) on are passed over."""
    for i in range(len(delta)):
        for k in range(start[i], start[i + 1]):
            a, p = index[k], value[k]
            if a < len(out):
                for j in range(delta.shape[1]):
                    out[a, j] += p * delta[i, j]
