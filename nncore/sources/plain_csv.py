"""The rows that programs write, parsed in one pass, at twice the speed of Arrow's two.

Anything else, such as NA, a doubled quote, an empty line or a ragged row, is left to Arrow.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from nncore.compiled import compiled
from nncore.features.buffers import from_numpy
from nncore.network.theta import Array
from nncore.sources.digits import POWERS, number_at

_FEED, _RETURN, _QUOTE = b'\n\r"'
_SKIPPED, _NUMBER, _TEXT = range(3)


def parse(
    data: bytes, rows: int, width: int, types: Mapping[int, pa.DataType], separator: bytes, mark: str
) -> dict[int, pa.Array] | None:
    """The columns at these places, as float64, string or dictionary; or None."""
    kinds, slots, counts = np.zeros(width, np.uint8), np.zeros(width, np.uint32), [0, 0, 0]
    for place, kind in types.items():
        kinds[place] = _NUMBER if kind == pa.float64() else _TEXT
        slots[place] = counts[kinds[place]]
        counts[kinds[place]] += 1
    text = np.frombuffer(data, np.uint8)
    # An odd length keeps the columns from meeting in the same lines of the cache.
    numbers, spans = np.empty((counts[_NUMBER], rows | 1)), np.empty((counts[_TEXT], rows | 1, 2), np.uint32)
    if not data.endswith(b"\n") or not _fields(
        text, rows, separator[0], ord(mark), kinds, slots, numbers, spans, POWERS
    ):
        return None
    columns = {}
    for place, kind in types.items():
        if kinds[place] == _NUMBER:
            values = numbers[slots[place], :rows]
            there = values == values
            columns[place] = from_numpy(values, None if there.all() else there)
        else:
            texts = pa.StringArray.from_buffers(
                rows, *map(pa.py_buffer, _gathered(text, spans[slots[place], :rows]))
            )
            columns[place] = texts if kind == pa.string() else texts.dictionary_encode()
            (texts if kind == pa.string() else columns[place].dictionary).validate(full=True)
    return columns


@compiled
def _fields(
    text: Array,
    rows: int,
    separator: int,
    point: int,
    kinds: Array,
    slots: Array,
    numbers: Array,
    spans: Array,
    powers: Array,
) -> bool:
    """Fill `numbers`, and `spans` with where each text begins and ends. The last line feed ends every inner loop."""
    at, one, size = np.uint64(0), np.uint64(1), np.uint64(len(text))
    for row in range(rows):
        for place in range(len(kinds)):
            if at >= size:
                return False
            quoted = text[at] == _QUOTE
            first = at = at + np.uint64(quoted)
            if kinds[place] == _NUMBER:
                value, at = number_at(text, at, point, powers)
                if at > first and not np.isfinite(value):
                    return False
                numbers[slots[place], row] = value
            else:
                stop = _QUOTE if quoted else separator
                while text[at] != stop and text[at] != _FEED and text[at] != _RETURN:
                    at += one
                if kinds[place] == _TEXT:
                    spans[slots[place], row, 0], spans[slots[place], row, 1] = first, at
            if quoted:
                if text[at] != _QUOTE:
                    return False
                at += one
            last = place == len(kinds) - 1
            at += np.uint64(last and text[at] == _RETURN)
            if text[at] != (_FEED if last else separator):
                return False
            at += one
    return bool(at == size)


@compiled
def _gathered(text: Array, spans: Array) -> tuple[Array, Array]:
    offsets = np.zeros(len(spans) + 1, np.int32)
    for row in range(len(spans)):
        offsets[row + 1] = offsets[row] + spans[row, 1] - spans[row, 0]
    data, to = np.empty(offsets[-1], np.uint8), np.uint64(0)
    for row in range(len(spans)):
        for at in range(np.uint64(spans[row, 0]), np.uint64(spans[row, 1])):
            data[to] = text[at]
            to += np.uint64(1)
    return offsets, data
