"""Dense inputs that mostly hold one value, as the blank pixels of a scan do. Only the others are multiplied."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from nncore.kernels.compiler import compiled, vectorised
from nncore.network.sparse import add_product
from nncore.network.theta import Array, aligned_zeros

#: So many inputs by so many units stay in the first-level cache while so many rows pass.
DEPTH, UNITS, ROWS = 128, 64, 256
VOTERS = 16
#: A larger value is never taken as the blank: adding it and taking it off again would cost precision.
LARGEST = 10


def times(a: Array, w: Array) -> Array:
    """a w."""
    if (blank := _blank(a, w.shape[1])) is None:
        return np.asarray(a @ w)
    return _beside(a, np.broadcast_to(blank, a.shape), w, np.broadcast_to(blank @ w, (len(a), w.shape[1])))


def transposed_times(a: Array, delta: Array, total: Array) -> Array:
    """aᵀ δ, given the total of the rows of δ."""
    if (blank := _blank(a, delta.shape[1])) is None:
        return np.asarray(a.T @ delta)
    return _beside(a.T, np.broadcast_to(blank, a.shape).T, delta, np.outer(blank, total))


def _blank(a: Array, units: int) -> Array | None:
    """The usual value of each input, if passing over those saves time."""
    if len(a) < ROWS or units < 2 * UNITS:
        return None
    blank, others = _vote(a[:: len(a) // VOTERS])
    # In cycles for each value: to look at it and to multiply it here, against BLAS.
    return blank if 3 + others * 8 * -(-units // UNITS) < units / 16 else None


@vectorised
def _vote(a: Array) -> tuple[Array, float]:
    """Each column's majority, by Boyer and Moore's vote, and the share of the values that differ from it."""
    blank, lead = np.zeros(a.shape[1], a.dtype), np.zeros(a.shape[1], np.int32)
    for i in range(len(a)):
        for k in range(a.shape[1]):
            blank[k] = a[i, k] if lead[k] == 0 and abs(a[i, k]) <= LARGEST else blank[k]
            lead[k] = max(lead[k] + (1 if a[i, k] == blank[k] else -1), 0)
    others = 0
    for i in range(len(a)):
        for k in range(a.shape[1]):
            others += a[i, k] != blank[k]
    return blank, others / a.size


def _beside(a: Array, blank: Array, b: Array, first: Array) -> Array:
    """first + (a − blank) b."""
    out, marks = _panels(first), np.zeros((len(a), -(-a.shape[1] // DEPTH) * DEPTH // 8), np.uint8)
    if (differs := a != blank).flags.c_contiguous:
        marks[:, : -(-a.shape[1] // 8)] = np.packbits(differs, axis=1, bitorder="little")
    else:
        _pack_across(marks, np.ascontiguousarray(differs.T).view(np.uint8))
    _add(out, a, blank, marks.view("<u8"), _panels(b))
    return np.ascontiguousarray(out.transpose(1, 0, 2).reshape(len(a), -1)[:, : b.shape[1]])


def _panels(matrix: Array) -> Array:
    panels = aligned_zeros((-(-matrix.shape[1] // UNITS), len(matrix), UNITS), matrix.dtype)
    for k, panel in enumerate(panels):
        panel[:, : matrix.shape[1] - k * UNITS] = matrix[:, k * UNITS : (k + 1) * UNITS]
    return panels


@compiled
def _pack_across(marks: Array, columns: Array) -> None:
    """What np.packbits does, and does slowly unless the bits of a row lie side by side."""
    for left in range(0, len(columns), 8):
        packed = np.zeros(len(marks), np.uint8)
        for bit, column in enumerate(columns[left : left + 8]):
            for i in range(len(packed)):
                packed[i] |= np.uint8(1 << bit) if column[i] else np.uint8(0)
        for i in range(len(packed)):
            marks[i, left // 8] = packed[i]


@compiled
def _add(out: Array, a: Array, blank: Array, marks: Array, b: Array) -> None:
    """out += (a − blank) b, by panels of units. A bit of `marks` is set for each value that is no blank."""
    start, index = np.zeros(ROWS + 1, np.int64), np.empty(ROWS * DEPTH, np.int32)
    value = np.empty(len(index), a.dtype)
    for top in range(0, len(a), ROWS):
        for left in range(0, a.shape[1], DEPTH):
            count = np.uint64(0)
            for i in range(np.uint64(top), np.uint64(min(top + ROWS, len(a)))):
                for word in range(left // 64, (left + DEPTH) // 64):
                    bits = marks[i, word]
                    while bits:
                        k = np.uint64(64 * word) + trailing_zeros(bits)
                        index[count], value[count] = k, a[i, k] - blank[i, k]
                        bits, count = bits & (bits - np.uint64(1)), count + np.uint64(1)
                start[np.int64(i) - top + 1] = count
            for panel in range(len(b)):
                add_product(out[panel, top : top + ROWS], start, index, value, b[panel])
