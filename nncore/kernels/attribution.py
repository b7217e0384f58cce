"""The loops of DeepLIFT: the rescale rule, the sums for each source column, and the largest of those."""

import numpy as np

from nncore.kernels.compiler import compiled, vectorised
from nncore.kernels.shapes import Array, require
from nncore.kernels.sparse import Sparse, check_rows
from nncore.kernels.units import KINDS, ONE, SIGMOID, TANH, ZERO

#: Below this |Δz|, rounding would swamp Δa / Δz in float32, and g′ halfway is within 1e-5 of it.
NEAR = np.float32(0.01)
HALF = np.float32(0.5)
#: So many rows are sorted at a time, which stay in the first-level cache.
STRIP = 128


def times_secant(m: Array, z: Array, a: Array, z0: Array, a0: Array, activation: str) -> Array:
    """m ∘ (a − a0) / (z − z0) in the place of z, where a = g(z) and a0 = g(z0). m has one row, or as many as z."""
    fitting = z.shape == a.shape and z0.shape == a0.shape == z.shape[1:] == m.shape[1:]
    require(fitting and len(m) in (1, len(z)), m, z, a, z0, a0)
    _times_secant(m, z, a, z0, a0, KINDS[activation])
    return z


@vectorised
def _times_secant(m: Array, z: Array, a: Array, z0: Array, a0: Array, kind: int) -> None:
    near = NEAR if kind in (SIGMOID, TANH) else ZERO
    # g′ is a polynomial in a. For ReLU it is needed only where z is z0.
    constant, linear = ONE if kind == TANH else ZERO, ONE if kind == SIGMOID else ZERO
    for i in range(len(z)):
        above, own_z, own_a = m[min(i, len(m) - 1)], z[i], a[i]
        for j in range(len(own_z)):
            step, middle = own_z[j] - z0[j], (own_a[j] + a0[j]) * HALF
            slope = constant + middle * (linear - middle) if near else ONE if middle > 0 else ZERO
            secant = (own_a[j] - a0[j]) / step
            own_z[j] = above[j] * (secant if abs(step) > near else slope)


def add_dense_sums(out: Array, x: Array, slopes: Array, ends: Array) -> None:
    """out[:, c] += Σ x ∘ slopes, over the inputs from ends[c] up to ends[c + 1]."""
    inside = len(ends) == out.shape[1] + 1 and ends.min() >= 0 and ends.max() <= x.shape[1]
    require(inside and x.shape == slopes.shape and len(x) == len(out), out, x, slopes, ends)
    _add_dense_sums(out, np.ascontiguousarray(x), slopes, ends)


@vectorised
def _add_dense_sums(out: Array, x: Array, slopes: Array, ends: Array) -> None:
    for i in range(len(out)):
        for c in range(out.shape[1]):
            total = out[i, c]
            for j in range(np.uint64(ends[c]), np.uint64(ends[c + 1])):
                total += x[i, j] * slopes[i, j]
            out[i, c] = total


def add_sparse_sums(out: Array, x: Sparse, w: Array, m: Array, owners: Array) -> None:
    """out[i, owners[j]] += x[i, j] · (w[j] · m[i]), for each non-zero x[i, j]."""
    require(
        m.shape == (len(x), w.shape[1]) and len(out) == len(x) and len(owners) == len(w), out, w, m, owners
    )
    check_rows(x, len(w))
    _add_sparse_sums(out, x.start, x.index, x.value, w, m, owners)


@vectorised
def _add_sparse_sums(
    out: Array, start: Array, index: Array, value: Array, w: Array, m: Array, owners: Array
) -> None:
    """Two non-zeros of one column go in one pass, since a number's two knots come side by side."""
    for i in range(len(out)):
        k, end = start[i], start[i + 1]
        while k < end:
            first, share, total = np.uint32(index[k]), value[k], out.dtype.type(0)
            column = np.uint32(owners[first])
            if k + 1 < end and owners[np.uint32(index[k + 1])] == column:
                second, rest = np.uint32(index[k + 1]), value[k + 1]
                for j in range(m.shape[1]):
                    total += m[i, j] * (share * w[first, j] + rest * w[second, j])
                k += 2
            else:
                for j in range(m.shape[1]):
                    total += m[i, j] * w[first, j]
                total *= share
                k += 1
            if column < out.shape[1]:
                out[i, column] += total


def largest(values: Array, count: int, least: float, *, either_sign: bool) -> tuple[Array, Array]:
    """count × rows: the places of each row's largest values above `least`, and the values; then −1 and 0."""
    require(values.ndim == 2, values)
    places, kept = np.full((count, len(values)), -1, np.int32), np.zeros((count, len(values)), values.dtype)
    _largest(values, values.dtype.type(least), either_sign, places, kept)
    return places, kept


@compiled
def _largest(values: Array, least: float, either_sign: bool, places: Array, kept: Array) -> None:
    """An insertion sort of many rows at once, in SIMD lanes. Row by row, most of its branches are mispredicted."""
    carried, origins = np.empty(STRIP, values.dtype), np.empty(STRIP, np.int32)
    for top in range(0, len(values), STRIP):
        strip = values[top : top + STRIP]
        for c in range(values.shape[1]):
            for i in range(len(strip)):
                value = strip[i, c]
                carried[i], origins[i] = value if (abs(value) if either_sign else value) > least else ZERO, c
            for k in range(len(kept)):
                held, where = kept[k, top : top + STRIP], places[k, top : top + STRIP]
                for i in range(len(held)):
                    new, old, new_place, old_place = carried[i], held[i], origins[i], where[i]
                    wins = abs(new) > abs(old)
                    held[i], carried[i] = new if wins else old, old if wins else new
                    where[i], origins[i] = new_place if wins else old_place, old_place if wins else new_place
