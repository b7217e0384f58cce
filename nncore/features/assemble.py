"""Knots and codes as compressed rows."""

from typing import NamedTuple

import numpy as np

from nncore.compiled import compiled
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


def assemble(dense: Array, knots: Knots, codes: Array, firsts: Array) -> Sparse:
    """Two inputs for each column with knots, and one for each row of `codes`, whose inputs begin at `firsts`."""
    each = 2 * len(knots.column) + len(codes)
    index, value = np.empty((len(dense), each), np.int32), np.empty((len(dense), each), dense.dtype)
    if len(knots.column):
        _fill_knots(dense, *knots, index, value)
    _fill_codes(codes, firsts, index, value)
    return Sparse(np.arange(0, index.size + 1, each), index.reshape(-1), value.reshape(-1))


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
                index[top + i, 2 * c], index[top + i, 2 * c + 1] = knot + at, knot + at + 1
                value[top + i, 2 * c], value[top + i, 2 * c + 1] = one - share, share


@compiled
def _fill_codes(codes: Array, firsts: Array, index: Array, value: Array) -> None:
    for top in range(np.uint64(0), np.uint64(len(index)), np.uint64(STRIP)):
        for c in range(len(codes)):
            place, first = np.uint64(index.shape[1] - len(codes) + c), firsts[c]
            for i in range(top, np.uint64(min(top + STRIP, len(index)))):
                code = codes[c, i]
                index[i, place], value[i, place] = first + max(code, 0), np.int32(code >= 0)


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
        for k in range(start[i], start[i + 1]):
            to_index[at[i]], to_value[at[i]] = index[k], value[k]
            at[i] += 1
