"""Knots and codes as compressed rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nncore.compiled import compiled
from nncore.network.block import Block
from nncore.network.lanes import at_least, at_most, load, reaches, store
from nncore.network.sparse import Sparse
from nncore.network.theta import Array

#: So many rows at a time that what is written stays in the first-level cache.
STRIP = 32


class Knots(NamedTuple):
    """The knots of all the dense inputs that have some."""

    #: Which dense input, the number of its first knot's sparse input, and how many knots it has.
    column: Array
    first: Array
    size: Array
    #: One row for each column: the knots, and 1 / the distance from each to the next.
    places: Array
    slopes: Array

    def added_to(self, block: Block) -> Block:
        """The rows with two more sparse inputs for each column that has knots."""
        each, rest = 2 * len(self.column), block.sparse
        if not each:
            return block
        start = np.arange(len(block) + 1) * each + (0 if rest is None else rest.start - rest.start[0])
        index, value = np.empty(start[-1], np.int32), np.empty(start[-1], block.dense.dtype)
        _fill_knots(block.dense, *self, start, index, value)
        if rest is not None:
            _append(rest.start, rest.index, rest.value, start[:-1] + each, index, value)
        return replace(block, sparse=Sparse(start, index, value))


@compiled
def _fill_knots(
    dense: Array,
    column: Array,
    first: Array,
    size: Array,
    places: Array,
    slopes: Array,
    start: Array,
    index: Array,
    value: Array,
) -> None:
    x, below = np.zeros(STRIP, dense.dtype), np.zeros(STRIP, dense.dtype)
    zero, one = np.float32(0), np.float32(1)
    for top in range(np.uint64(0), np.uint64(len(dense)), np.uint64(STRIP)):
        rows = np.uint64(min(STRIP, len(dense) - top))
        for c in range(len(column)):
            source, knot = np.uint64(column[c]), first[c]
            for i in range(rows):
                x[i] = dense[top + i, source]
            lanes = load(x, 0, STRIP)
            # Counting the knots below x fills the lanes, which a binary search cannot.
            count = lanes * zero
            for k in range(1, size[c] - 1):
                count = count + reaches(lanes, places[c, k])
            store(below, 0, count)
            for i in range(rows):
                at = np.uint32(np.int32(below[i]))
                share = at_most(at_least((x[i] - places[c, at]) * slopes[c, at], zero), one)
                left, right = np.uint64(start[top + i] + 2 * c), np.uint64(start[top + i] + 2 * c + 1)
                index[left], index[right] = knot + at, knot + at + 1
                value[left], value[right] = one - share, share


def coded(codes: list[Array], firsts: list[int], dtype: str) -> Sparse:
    """One input in each row for each vector of codes, whose code 0 stands for input `firsts`."""
    shape = len(codes[0]), len(codes)
    index, value = np.empty(shape, np.int32), np.empty(shape, dtype)
    _fill_codes(np.array(codes, np.int32), np.array(firsts, np.int32), index, value)
    return Sparse(np.arange(0, index.size + 1, len(codes)), index.reshape(-1), value.reshape(-1))


@compiled
def _fill_codes(codes: Array, firsts: Array, index: Array, value: Array) -> None:
    for top in range(np.uint64(0), np.uint64(len(index)), np.uint64(STRIP)):
        for c in range(len(codes)):
            for i in range(top, np.uint64(min(top + STRIP, len(index)))):
                index[i, c], value[i, c] = firsts[c] + max(codes[c, i], 0), np.int32(codes[c, i] >= 0)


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
