"""The narrow matrix products of a small network, in which BLAS would spend half its time packing."""

import numpy as np

from nncore.compiled import vectorised
from nncore.network.lanes import load, store
from nncore.network.theta import Array

LANES = 16
#: Up to this size, Θ stays in the first-level cache.
NARROW_VALUES = 2**13
#: Rows that go through all the steps of a layer together, while they are in the first-level cache.
STRIP = 96


def is_narrow(inputs: int, units: int) -> bool:
    """BLAS does well on one unit, and on many."""
    return units > 1 and inputs * units <= NARROW_VALUES


@vectorised
def add_matrix_product(out: Array, a: Array, b: Array) -> None:
    """out += a b. The columns that do not fill the lanes go through a copy that does."""
    rest = b.shape[1] % LANES
    whole = b.shape[1] - rest
    _in_lanes(out, a, b, whole)
    if rest:
        edge, sums = np.zeros((len(b), LANES), b.dtype), np.zeros((len(a), LANES), b.dtype)
        for j in range(np.uint64(rest)):
            for k in range(len(b)):
                edge[k, j] = b[k, np.uint64(whole) + j]
        _in_lanes(sums, a, edge, LANES)
        for j in range(np.uint64(rest)):
            for i in range(len(a)):
                out[i, np.uint64(whole) + j] += sums[i, j]


@vectorised
def _in_lanes(out: Array, a: Array, b: Array, columns: int) -> None:
    """Six rows by LANES columns at a time, summed in registers. The last row stands in for any beyond it."""
    width, last = np.uint64(b.shape[1]), len(a) - 1
    for top in range(0, len(a), 6):
        i0, i1, i2 = _row(top, last), _row(top + 1, last), _row(top + 2, last)
        i3, i4, i5 = _row(top + 3, last), _row(top + 4, last), _row(top + 5, last)
        for j in range(0, columns, LANES):
            at = i0 * width, i1 * width, i2 * width, i3 * width, i4 * width, i5 * width
            s0, s1 = load(out, at[0] + j, LANES), load(out, at[1] + j, LANES)
            s2, s3 = load(out, at[2] + j, LANES), load(out, at[3] + j, LANES)
            s4, s5 = load(out, at[4] + j, LANES), load(out, at[5] + j, LANES)
            for k in range(np.uint64(len(b))):
                w = load(b, k * width + j, LANES)
                s0, s1, s2 = s0 + a[i0, k] * w, s1 + a[i1, k] * w, s2 + a[i2, k] * w
                s3, s4, s5 = s3 + a[i3, k] * w, s4 + a[i4, k] * w, s5 + a[i5, k] * w
            for row, total in enumerate((s0, s1, s2, s3, s4, s5)):
                store(out, at[row] + j, total)


@vectorised
def _row(row: int, last: int) -> np.uint64:
    """Unsigned, which spares each look-up a test for a negative index."""
    return np.uint64(min(row, last))
