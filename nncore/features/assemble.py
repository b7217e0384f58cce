"""Knots and codes as compressed rows."""

from typing import NamedTuple

import numpy as np

from nncore.kernels.compiler import compiled
from nncore.kernels.simd import at_least, at_most, load, reaches, store, where_reached
from nncore.kernels.sparse import Sparse
from nncore.network.block import Block
from nncore.network.theta import Array

#: So many rows at a time that what is written stays in the first-level cache.
STRIP = 32


class Expansion(NamedTuple):
    """How the dense inputs that have knots, and the codes, become sparse inputs."""

    #: Which dense input, the number of its first knot's sparse input, and how many knots it has.
    column: Array
    first: Array
    size: Array
    #: One row for each column: the knots, and 1 / the distance from each to the next.
    places: Array
    slopes: Array
    #: For each column of codes, the sparse input that code 0 stands for.
    bases: Array

    @property
    def each(self) -> int:
        """The non-zeros that a row gains: two for each column with knots, and one for each code."""
        return 2 * len(self.column) + len(self.bases)

    def applied(self, block: Block) -> Block:
        index = np.empty((len(block), self.each), np.int32)
        value = np.empty(index.shape, block.dense.dtype)
        if len(self.column):
            _fill_knots(
                block.dense, self.column, self.first, self.size, self.places, self.slopes, index, value
            )
        if block.codes is not None:
            _fill_codes(block.codes, self.bases, index, value)
        own = Sparse(np.arange(0, index.size + 1, self.each), index.reshape(-1), value.reshape(-1))
        sparse = own if block.sparse is None else side_by_side([own, block.sparse], len(block))
        return Block(block.dense, sparse, block.labels, block.weights)


@compiled
def _fill_knots(
    dense: Array,
    column: Array,
    first: Array,
    size: Array,
    places: Array,
    slopes: Array,
    index: Array,
    value: Array,
) -> None:
    x, below = np.zeros((len(column), STRIP), dense.dtype), np.zeros((len(column), STRIP), dense.dtype)
    zero, one = np.float32(0), np.float32(1)
    for top in range(np.uint64(0), np.uint64(len(dense)), np.uint64(STRIP)):
        rows = np.uint64(min(STRIP, len(dense) - top))
        for c in range(len(column)):
            source = np.uint64(column[c])
            for i in range(rows):
                x[c, i] = dense[top + i, source]
        # Passing every knot fills the lanes, which a binary search cannot. Then x becomes the upper one's share.
        for c in range(len(column)):
            for at in range(c * STRIP, (c + 1) * STRIP, 16):
                lanes = load(x, at, 16)
                count = lanes * zero
                place, slope = count + places[c, 0], count + slopes[c, 0]
                for k in range(np.uint64(1), np.uint64(size[c] - 1)):
                    count = count + reaches(lanes, places[c, k])
                    place = where_reached(lanes, places[c, k], places[c, k], place)
                    slope = where_reached(lanes, places[c, k], slopes[c, k], slope)
                store(below, at, count)
                store(x, at, at_most(at_least((lanes - place) * slope, zero), one))
        for i in range(rows):
            inputs, shares = index[top + i], value[top + i]
            for c in range(len(column)):
                left, share = first[c] + np.int32(below[c, i]), x[c, i]
                inputs[2 * c], inputs[2 * c + 1] = left, left + 1
                shares[2 * c], shares[2 * c + 1] = one - share, share


@compiled
def _fill_codes(codes: Array, bases: Array, index: Array, value: Array) -> None:
    """Into the last columns. Code -1 stands for no input."""
    for top in range(np.uint64(0), np.uint64(len(index)), np.uint64(STRIP)):
        for c in range(len(bases)):
            base, to = bases[c], np.uint64(index.shape[1] - len(bases) + c)
            for i in range(top, np.uint64(min(top + STRIP, len(index)))):
                code = codes[i, c]
                index[i, to], value[i, to] = base + max(code, 0), 1 if code >= 0 else 0


def side_by_side(parts: list[Sparse], rows: int) -> Sparse:
    """Rows that hold the non-zeros of the same row of every part."""
    if len(parts) == 1:
        return parts[0]
    start = np.sum([part.start - part.start[0] for part in parts], axis=0)
    joined = Sparse(start, np.empty(start[-1], np.int32), np.empty(start[-1], parts[0].value.dtype))
    at = start[:rows].copy()
    for part in parts:
        _append(part.start, part.index, part.value, at, joined.index, joined.value)
    return joined


@compiled
def _append(start: Array, index: Array, value: Array, at: Array, to_index: Array, to_value: Array) -> None:
    for i in range(len(at)):
        source, to = np.uint64(start[i]), np.uint64(at[i])
        for k in range(np.uint64(start[i + 1] - start[i])):
            to_index[to + k], to_value[to + k] = index[source + k], value[source + k]
        at[i] += start[i + 1] - start[i]
