"""The narrow matrix products of a small network, in which BLAS would spend half its time packing."""

import numpy as np

from nncore.kernels.compiler import always_inline, inlined, vectorised
from nncore.kernels.simd import load, store
from nncore.network.theta import Array

LANES = 16
#: Up to this size, Θ stays near the first-level cache.
NARROW_VALUES = 2**14
#: Rows that go through all the steps of a layer together, while they are in the first-level cache.
STRIP = 96


def is_narrow(a: Array, units: int) -> bool:
    """BLAS does better on many units; and where `a` lies column by column, also on one unit or many inputs."""
    if a.strides[1] == a.itemsize:
        return bool(a.shape[1] * units <= NARROW_VALUES)
    return bool(units > 1 and a.shape[1] * units <= NARROW_VALUES // 4)


@vectorised
def padded(b: Array) -> Array:
    """The right factor as `product` takes it: with columns of zeros added, until they fill the lanes."""
    lanes = LANES if b.shape[1] > LANES // 2 else LANES // 2
    if b.shape[1] == 1 or b.shape[1] % lanes == 0:
        return b
    wider = np.zeros((len(b), -(-b.shape[1] // lanes) * lanes), b.dtype)
    copy_columns(wider, b)
    return wider


@inlined
def copy_columns(out: Array, rows: Array) -> None:
    """out ← rows, in the leading columns that both have."""
    for i in range(len(out)):
        for j in range(min(out.shape[1], rows.shape[1])):
            out[i, j] = rows[i, j]


@vectorised
def product(out: Array, first: Array, a: Array, b: Array) -> None:
    """out ← first + a b, where `first` is one row, or `out` itself. All but `a` are padded."""
    if b.shape[1] == 1:
        factors = b.reshape(-1)
        for i in range(len(a)):
            total = first[min(i, len(first) - 1), 0]
            for k in range(len(factors)):
                total += a[i, k] * factors[k]
            out[i, 0] = total
    elif b.shape[1] < LANES:
        _in_lanes(out, first, a, b, 8)
    else:
        _in_lanes(out, first, a, b, 16)


@always_inline
def _in_lanes(out: Array, first: Array, a: Array, b: Array, lanes: int) -> None:
    """Six rows at a time, summed in registers. The last row stands in for any beyond it."""
    width, last = np.uint64(b.shape[1]), len(a) - 1
    step = np.uint64(width * (len(first) > 1))
    for top in range(0, len(a), 6):
        i0, i1, i2 = _row(top, last), _row(top + 1, last), _row(top + 2, last)
        i3, i4, i5 = _row(top + 3, last), _row(top + 4, last), _row(top + 5, last)
        for j in range(0, b.shape[1], lanes):
            s0, s1 = load(first, i0 * step + j, lanes), load(first, i1 * step + j, lanes)
            s2, s3 = load(first, i2 * step + j, lanes), load(first, i3 * step + j, lanes)
            s4, s5 = load(first, i4 * step + j, lanes), load(first, i5 * step + j, lanes)
            for k in range(np.uint64(len(b))):
                w = load(b, k * width + j, lanes)
                s0, s1, s2 = s0 + a[i0, k] * w, s1 + a[i1, k] * w, s2 + a[i2, k] * w
                s3, s4, s5 = s3 + a[i3, k] * w, s4 + a[i4, k] * w, s5 + a[i5, k] * w
            store(out, i0 * width + j, s0)
            store(out, i1 * width + j, s1)
            store(out, i2 * width + j, s2)
            store(out, i3 * width + j, s3)
            store(out, i4 * width + j, s4)
            store(out, i5 * width + j, s5)


@inlined
def _row(row: int, last: int) -> np.uint64:
    """Unsigned, which spares each look-up a test for a negative index."""
    return np.uint64(min(row, last))
