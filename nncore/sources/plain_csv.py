"""The rows that programs write, parsed in one pass, where Arrow takes two.

Anything else, such as NA, a doubled quote, an empty line or a ragged row, is left to Arrow.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from nncore.compiled import compiled
from nncore.features.buffers import from_numpy
from nncore.network.theta import Array
from nncore.sources.digits import number_at
from nncore.sources.scanning import gathered, next_of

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
        text, rows, separator[0], ord(mark), kinds, slots, numbers, spans
    ):
        return None
    columns, (offsets, bases, joined) = {}, gathered(text, spans[:, :rows])
    for place, kind in types.items():
        slot = slots[place]
        if kinds[place] == _NUMBER:
            values = numbers[slot, :rows]
            there = values == values
            columns[place] = from_numpy(values, None if there.all() else there)
        else:
            own = offsets[slot], joined[bases[slot] : bases[slot + 1]]
            texts = pa.StringArray.from_buffers(rows, *map(pa.py_buffer, own))
            # A copy, or one column that is kept would hold the memory of all.
            columns[place] = pa.concat_arrays([texts]) if kind == pa.string() else texts.dictionary_encode()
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
) -> bool:
    """Fill `numbers`, and `spans` with where each text begins and ends. The last line feed ends every inner loop."""
    at, one, size = np.uint64(0), np.uint64(1), np.uint64(len(text))
    for row in range(rows):
        for place in range(len(kinds)):
            if at >= size:
                return False
            # The end is found apart from the number, so that the next field need not wait for it.
            quoted = text[at] == _QUOTE
            if quoted:
                first, at = at + one, next_of(text, at + one, _QUOTE, _FEED, _RETURN)
            else:
                first, at = at, next_of(text, at, separator, _FEED, _RETURN)
            if kinds[place] == _NUMBER:
                value, end = number_at(text, first, point)
                if end != at or (at > first and not np.isfinite(value)):
                    return False
                numbers[slots[place], row] = value
            elif kinds[place] == _TEXT:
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
