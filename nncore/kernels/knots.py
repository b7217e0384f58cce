"""Piecewise-linear and one-hot encoding. NumPy takes several times as long as either loop."""

import numpy as np

from nncore.kernels.compiler import compiled
from nncore.kernels.shapes import Array, require

#: With so many rows at a time, what is written stays in the first-level cache.
STRIP = 128


def interpolate(x: Array, columns: Array, knots: Array, slopes: Array, index: Array, value: Array) -> None:
    """Share a weight of 1 between the two knots around each value, in the leading columns of the outputs.

    Row c of `columns` is a column of x and the range of `knots` that it has. Its two inputs, numbered from
    the fourth entry of that row, go to index[:, 2c] and index[:, 2c + 1], and their shares to `value`.
    slopes[k] is 1 / (knots[k + 1] − knots[k]).
    """
    column, start, stop, _ = columns.T
    inside = (column >= 0) & (column < x.shape[1]) & (start >= 0) & (start + 1 < stop) & (stop <= len(knots))
    fitting = index.shape == value.shape and len(index) == len(x) and index.shape[1] >= 2 * len(columns)
    require(fitting and len(knots) == len(slopes) and bool(inside.all()), x, columns, knots, index, value)
    _interpolate(x, columns, knots, slopes, index, value)


@compiled
def _interpolate(x: Array, columns: Array, knots: Array, slopes: Array, index: Array, value: Array) -> None:
    strip, below = np.zeros(STRIP, x.dtype), np.zeros(STRIP, np.int32)
    zero, one = np.float32(0), np.float32(1)
    for top in range(np.uint64(0), np.uint64(len(x)), np.uint64(STRIP)):
        rows = np.uint64(min(STRIP, len(x) - top))
        for c in range(len(columns)):
            column, start, stop, first = columns[c]
            for i in range(rows):
                strip[i], below[i] = x[top + i, np.uint32(column)], 0
            # Comparing with every knot runs in SIMD registers, which a binary search cannot.
            for knot in knots[start + 1 : stop - 1]:
                for j in range(STRIP):
                    below[j] += np.int32(strip[j] >= knot)
            for i in range(rows):
                k = np.uint32(start + below[i])
                share = min(max((strip[i] - knots[k]) * slopes[k], zero), one)
                index[top + i, 2 * c], index[top + i, 2 * c + 1] = first + below[i], first + below[i] + 1
                value[top + i, 2 * c], value[top + i, 2 * c + 1] = one - share, share


def place_codes(codes: Array, bases: Array, index: Array, value: Array) -> None:
    """Fill the last columns of the outputs: the input bases[c] + code has the value 1. Code −1 stands for no input."""
    fitting = index.shape == value.shape and len(index) == len(codes) and index.shape[1] >= codes.shape[1]
    require(fitting and codes.shape[1:] == bases.shape, codes, bases, index, value)
    _place_codes(codes, bases, index, value)


@compiled
def _place_codes(codes: Array, bases: Array, index: Array, value: Array) -> None:
    first = np.uint64(index.shape[1] - len(bases))
    for i in range(len(codes)):
        for c in range(np.uint64(len(bases))):
            index[i, first + c], value[i, first + c] = bases[c] + max(codes[i, c], 0), codes[i, c] >= 0
