"""Knots and codes as compressed rows."""

from typing import NamedTuple

import numpy as np

from nncore.compiled import compiled, vectorised
from nncore.network.sparse import Sparse
from nncore.network.theta import Array

#: So many rows at a time that what is written stays in the first-level cache.
STRIP = 64


class Knots(NamedTuple):
    """The knots of all the dense inputs that have some."""

    #: Which dense input, the number of its first knot's sparse input, and how many knots it has.
    column: Array
    first: Array
    size: Array
    #: One row for each column: the knots, and 1 / the distance from each to the next.
    places: Array
    slopes: Array


def assemble(dense: Array, knots: Knots, codes: Array) -> Sparse:
    """Two inputs for each column with knots, and one for each row of `codes`."""
    each = 2 * len(knots.column) + len(codes)
    index, value = np.empty((len(dense), each), np.int32), np.empty((len(dense), each), dense.dtype)
    _fill(dense, *knots, codes, index, value)
    return Sparse(np.arange(len(dense) + 1) * each, index.reshape(-1), value.reshape(-1))


@vectorised
def _fill(
    dense: Array,
    column: Array,
    first: Array,
    size: Array,
    places: Array,
    slopes: Array,
    codes: Array,
    index: Array,
    value: Array,
) -> None:
    x, zero, one = np.zeros(STRIP, dense.dtype), np.float32(0), np.float32(1)
    lower, share = np.zeros((len(column), STRIP), np.int32), np.zeros((len(column), STRIP), dense.dtype)
    for top in range(0, len(dense), STRIP):
        rows = min(STRIP, len(dense) - top)
        strip, strip_codes, strip_index, strip_value = dense[top:], codes[:, top:], index[top:], value[top:]
        for c in range(len(column)):
            source, knot = np.uint64(column[c]), first[c]
            for i in range(rows):
                x[i] = strip[i, source]
            for i in range(STRIP):
                lower[c, i] = knot
            # Counting the knots below x fills the SIMD lanes, which a binary search cannot.
            for k in range(1, size[c] - 1):
                place = places[c, k]
                for i in range(STRIP):
                    lower[c, i] += np.int32(x[i] >= place)
            for i in range(STRIP):
                at = np.uint32(lower[c, i] - knot)
                share[c, i] = min(max((x[i] - places[c, at]) * slopes[c, at], zero), one)
        for i in range(rows):
            for c in range(len(column)):
                strip_index[i, 2 * c], strip_index[i, 2 * c + 1] = lower[c, i], lower[c, i] + 1
                strip_value[i, 2 * c], strip_value[i, 2 * c + 1] = one - share[c, i], share[c, i]
            for c in range(len(codes)):
                strip_index[i, 2 * len(column) + c] = max(strip_codes[c, i], 0)
                strip_value[i, 2 * len(column) + c] = strip_codes[c, i] >= 0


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
