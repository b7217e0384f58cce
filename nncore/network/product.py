"""Matrix products. BLAS does the large ones; in the narrow ones of a small network it spends half its time packing."""

import numpy as np

from nncore.compiled import vectorised
from nncore.network.lanes import LANES, load, multiply_add, store, zeros
from nncore.network.theta import Array

#: Up to this size, the smaller factor stays in the first-level cache.
NARROW_VALUES = 2**13


def product(a: Array, b: Array) -> Array:
    """a b, as a new C-ordered matrix."""
    (rows, inner), columns = a.shape, b.shape[1]
    if columns % LANES or rows < 6 or min(rows, inner) * columns > NARROW_VALUES or a.dtype != b.dtype:
        return np.asarray(a @ b)
    out = np.empty((rows, columns), b.dtype)
    _narrow(a, np.ascontiguousarray(b), out)
    return out


@vectorised
def _narrow(a: Array, b: Array, out: Array) -> None:
    """Six rows by LANES columns at a time, summed in registers. The last six may overlap those before."""
    columns = b.shape[1]
    for top in range(0, len(a), 6):
        x, at = a[min(top, len(a) - 6) :], min(top, len(a) - 6) * columns
        for j in range(0, columns, LANES):
            s0 = s1 = s2 = s3 = s4 = s5 = zeros(b)
            for k in range(len(b)):
                w = load(b, k * columns + j)
                s0, s1, s2 = (
                    multiply_add(x[0, k], w, s0),
                    multiply_add(x[1, k], w, s1),
                    multiply_add(x[2, k], w, s2),
                )
                s3, s4, s5 = (
                    multiply_add(x[3, k], w, s3),
                    multiply_add(x[4, k], w, s4),
                    multiply_add(x[5, k], w, s5),
                )
            for row, total in enumerate((s0, s1, s2, s3, s4, s5)):
                store(out, at + row * columns + j, total)
