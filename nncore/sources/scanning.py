"""Finding and copying bytes in a compiled loop, many at a time."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from nncore.compiled import compiled, inlined
from nncore.network.lanes import in_each, intrinsic, load, store
from nncore.network.theta import Array

# Places are unsigned, which spares each look-up a test for a negative index.
ONE, STEP = np.uint64(1), np.uint64(32)


@intrinsic
def as_word(_: Any, lanes: Any) -> Any:
    """Eight bytes as one integer, the first lowest."""
    return types.uint64(lanes), lambda _, builder, __, values: builder.bitcast(values[0], ir.IntType(64))


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The place of the lowest bit that is set, or 64."""
    return types.uint64(types.uint64), lambda _, builder, __, values: builder.cttz(
        values[0], ir.IntType(1)(0)
    )


@intrinsic
def _equal(_: Any, lanes: Any, byte: Any) -> Any:
    """A bit for each lane that holds the byte."""

    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        spread = in_each(builder, values[1], lanes.count)
        bits = builder.bitcast(builder.icmp_unsigned("==", values[0], spread), ir.IntType(lanes.count))
        return builder.zext(bits, ir.IntType(64))

    return types.uint64(lanes, types.uint8), build


@inlined
def next_of(text: Array, at: np.uint64, a: int, b: int, c: int) -> np.uint64:
    """The first place from `at` on that holds one of three bytes, or the end."""
    while at + STEP <= np.uint64(len(text)):
        lanes = load(text, at, 32)
        found = _equal(lanes, a) | _equal(lanes, b) | _equal(lanes, c)
        if found:
            return np.uint64(at + lowest_bit(found))
        at += STEP
    while at < np.uint64(len(text)) and text[at] != a and text[at] != b and text[at] != c:
        at += ONE
    return at


@compiled
def places_of(text: Array, byte: int) -> Array:
    """Every place that holds the byte."""
    # Pages that are never written take no memory.
    places, count = np.empty(len(text), np.intp), 0
    at = next_of(text, np.uint64(0), byte, byte, byte)
    while at < np.uint64(len(text)):
        places[count], count = at, count + 1
        at = next_of(text, at + ONE, byte, byte, byte)
    return places[:count].copy()


@compiled
def gathered(text: Array, spans: Array) -> tuple[Array, Array, Array]:
    """The texts that begin and end at spans[column, row], in one pass over the bytes.

    For each column, their offsets and where those count from; and the bytes of all.
    """
    columns, rows, _ = spans.shape
    offsets, bases = np.zeros((columns, rows + 1), np.int32), np.zeros(columns + 1, np.int64)
    for c in range(columns):
        for row in range(rows):
            offsets[c, row + 1] = offsets[c, row] + spans[c, row, 1] - spans[c, row, 0]
        bases[c + 1] = bases[c] + offsets[c, rows] + 32
    data = np.empty(bases[columns], np.uint8)
    for row in range(rows):
        for c in range(columns):
            at, end = np.uint64(spans[c, row, 0]), np.uint64(spans[c, row, 1])
            to = np.uint64(bases[c] + offsets[c, row])
            # What is copied past the end of one text, the next overwrites.
            while at < end and at + STEP <= np.uint64(len(text)):
                store(data, to, load(text, at, 32))
                at, to = at + STEP, to + STEP
            while at < end:
                data[to] = text[at]
                at, to = at + ONE, to + ONE
    return offsets, bases, data
