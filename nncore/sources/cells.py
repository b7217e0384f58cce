"""Bad cells, and the few array operations that finding them takes."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nncore.features.buffers import from_numpy, strings, to_numpy

Mask = NDArray[np.bool_]
#: A report quotes so much of a bad cell: enough to find it by.
QUOTED = 200


class BadCell(NamedTuple):
    """A cell that cannot be read in the form that was asked for. With no column, its row is at fault."""

    row: int
    column: str
    value: str
    reason: str


class Unreadable(Exception):
    """What is wrong with a whole column, and the remedy. The reader adds the file and the column."""


class Converted(NamedTuple):
    """An array in which the bad cells are null, which those were, and why."""

    array: pa.Array
    bad: Mask | None = None
    reason: str = ""


def is_text(type: pa.DataType) -> bool:
    return bool(pa.types.is_string(type) or pa.types.is_large_string(type))


def is_list(type: pa.DataType) -> bool:
    return bool(pa.types.is_list(type) or pa.types.is_large_list(type) or pa.types.is_fixed_size_list(type))


def mask(flags: pa.Array) -> Mask:
    """Arrow booleans for NumPy. Null is false."""
    return to_numpy(flags, False)


def without(array: pa.Array, where: Mask) -> pa.Array:
    """The array with nulls at these places."""
    return pc.if_else(from_numpy(where), pa.nulls(1, array.type)[0], array) if where.any() else array


def spread(array: pa.Array, present: Mask) -> pa.Array:
    """Put the values at the places that are present, in order, and nulls at the others."""
    return array.take(from_numpy(np.cumsum(present) - 1, present))


def among(texts: pa.Array, words: Iterable[str]) -> Mask:
    return mask(pc.is_in(texts, value_set=strings(list(words)).cast(texts.type)))


def matches(texts: pa.Array, pattern: str) -> Mask:
    """Which texts are, as a whole, what the pattern says."""
    return mask(pc.match_substring_regex(texts, f"^(?:{pattern})$"))


def lengths(lists: pa.Array) -> NDArray[Any]:
    """The length of each list. A null has none."""
    return to_numpy(lists.value_lengths(), 0)


def whole(column: pa.ChunkedArray) -> pa.Array:
    """A column as one array, copied only if it is in several."""
    if not column.num_chunks:
        return pa.nulls(0, column.type)
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
