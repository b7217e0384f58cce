"""The first layer as table look-ups, straight from the dense inputs and the codes.

Through sparse inputs, as in training, scoring a table with knots takes half as long again.
"""

from typing import NamedTuple

import numpy as np

from nncore.kernels.compiler import always_inline, compiled
from nncore.kernels.shapes import Array, require
from nncore.kernels.simd import load, store

#: With so many rows at a time, their places in the tables stay in the first-level cache.
STRIP = 64


class Tables(NamedTuple):
    """z⁽²⁾ is the bias, plus a term for each dense input and for each code.

    The knots cut a dense input into segments, of which the first and the last are unbounded. In segment s, its term is
    lines[s, 0] + (x − anchors[s]) · lines[s, 1].
    """

    #: Θ⁽¹⁾ transposed. The other terms are rows of it.
    w: Array
    lines: Array
    #: Where each segment begins. An input's first segment is anchored where it ends.
    anchors: Array
    #: For each dense input with knots: its column, and the range of its segments.
    knotted: Array
    #: The columns of the other dense inputs.
    plain: Array
    #: For each column of codes, the row of `w` that code 0 selects.
    bases: Array


def first_layer(tables: Tables, x: Array, codes: Array) -> Array:
    """z⁽²⁾ for some rows of dense inputs and codes."""
    w, lines, anchors, knotted, plain, bases = tables
    fitting = x.shape[1] == len(knotted) + len(plain) < len(w) and codes.shape == (len(x), len(bases))
    require(fitting and lines.shape == (len(anchors), 2, w.shape[1]), x, codes, w, lines)
    z = np.empty((len(x), w.shape[1]), w.dtype)
    require(_look_up(z, np.ascontiguousarray(x.T), np.ascontiguousarray(codes.T), *tables), x, codes, w)
    return z


@compiled
def _look_up(
    z: Array,
    x: Array,
    codes: Array,
    w: Array,
    lines: Array,
    anchors: Array,
    knotted: Array,
    plain: Array,
    bases: Array,
) -> bool:
    """x and `codes` are transposed. Returns whether all the places lay within the tables."""
    terms = len(x) + len(codes)
    # For each term and each row of a strip: its segment or its row of w, and what that is multiplied by.
    places, values = np.zeros((terms, STRIP), np.uint32), np.zeros((terms, STRIP), z.dtype)
    for top in range(0, len(z), STRIP):
        end = min(top + STRIP, len(z))
        for t in range(len(knotted)):
            column, first, stop = knotted[t, 0], knotted[t, 1], knotted[t, 2]
            if not (0 <= column < len(x) and 0 <= first < stop <= len(anchors)):
                return False
            _find_segments(x[column, top:end], anchors, first, stop, places[t], values[t])
        for k, column in enumerate(plain):
            if not 0 <= column < len(x):
                return False
            for i, value in enumerate(x[column, top:end]):
                places[len(knotted) + k, i], values[len(knotted) + k, i] = 1 + column, value
        highest = np.uint32(0)
        for k, base in enumerate(bases):
            for i, code in enumerate(codes[k, top:end]):  # Code −1 stands for no input.
                places[len(x) + k, i], values[len(x) + k, i] = base + max(code, 0), code >= 0
                highest = max(highest, np.uint32(base + max(code, 0)))
        if highest >= len(w):
            return False
        strip = z[top:end]
        done = _sum_terms(strip, w, lines, places, values, len(knotted), 0, 64)
        done = _sum_terms(strip, w, lines, places, values, len(knotted), done, 32)
        done = _sum_terms(strip, w, lines, places, values, len(knotted), done, 8)
        _sum_terms(strip, w, lines, places, values, len(knotted), done, 1)
    return True


@always_inline
def _find_segments(x: Array, anchors: Array, first: int, stop: int, segments: Array, offsets: Array) -> None:
    for i in range(len(x)):
        offsets[i], segments[i] = x[i], first
    # Comparing with every knot runs in SIMD registers, which a binary search cannot.
    for knot in anchors[first + 1 : stop]:
        for i in range(STRIP):
            segments[i] += np.uint32(offsets[i] >= knot)
    for i in range(len(x)):
        offsets[i] -= anchors[segments[i]]


@always_inline
def _sum_terms(
    z: Array, w: Array, lines: Array, places: Array, values: Array, knotted: int, first: int, lanes: int
) -> int:
    """As many units at a time as the registers hold."""
    units = z.shape[1]
    end = units - (units - first) % lanes
    for j in range(first, end, lanes):
        for i in range(len(z)):
            total = load(w, j, lanes)
            for t in range(knotted):
                at = places[t, i] * 2 * units + j
                total = total + load(lines, at, lanes) + values[t, i] * load(lines, at + units, lanes)
            for t in range(np.uint64(knotted), np.uint64(len(places))):
                total = total + values[t, i] * load(w, places[t, i] * units + j, lanes)
            store(z, i * units + j, total)
    return int(end)
