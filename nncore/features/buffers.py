"""Arrow arrays as NumPy arrays, and back.

PyArrow's own conversions import pandas wherever it is installed, and with them scoring
a small file takes 27% longer.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from nncore.kernels.shapes import Array


def valid(array: pa.Array) -> Array:
    """Which values are not null."""
    if not array.null_count:
        return np.ones(len(array), bool)
    bitmap = array.buffers()[0]
    return np.zeros(len(array), bool) if bitmap is None else _bits(bitmap, array)


def _bits(buffer: pa.Buffer, array: pa.Array) -> Array:
    first, skip = divmod(array.offset, 8)
    bits = np.unpackbits(np.frombuffer(buffer, np.uint8)[first:], count=skip + len(array), bitorder="little")
    return bits[skip:].view(bool)


def to_numpy(array: pa.Array, null: float | None = None) -> Array:
    """A read-only view of numbers, times or booleans. Nulls become `null`; without it, any value."""
    kind = array.type
    letter = "f" if pa.types.is_floating(kind) else "u" if pa.types.is_unsigned_integer(kind) else "i"
    dtype = np.dtype(bool if pa.types.is_boolean(kind) else f"{letter}{kind.byte_width}")
    if not len(array):
        return np.empty(0, dtype)
    data = array.buffers()[1]
    values = (
        _bits(data, array)
        if dtype.kind == "b"
        else np.frombuffer(data, dtype, len(array), array.offset * dtype.itemsize)
    )
    if null is not None and array.null_count:
        values = np.where(valid(array), values, null)
    values.flags.writeable = False
    return values


def from_numpy(values: Array, present: Array | None = None) -> pa.Array:
    """A vector of numbers or booleans, with nulls where it is not `present`."""
    data = (
        np.packbits(values, bitorder="little") if values.dtype.kind == "b" else np.ascontiguousarray(values)
    )
    bitmap = None if present is None else pa.py_buffer(np.packbits(present, bitorder="little"))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [bitmap, pa.py_buffer(data)])


def strings(values: Sequence[str]) -> pa.Array:
    encoded = [value.encode() for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.Array.from_buffers(
        pa.string(), len(encoded), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    )


def text_bytes(array: pa.Array) -> tuple[Array, Array]:
    """The UTF-8 bytes of strings, and where each begins and ends in them."""
    _, offsets, data = array.buffers()
    if not len(array):
        return np.frombuffer(b"", np.uint8), np.zeros(1, np.int64)
    dtype = np.dtype(np.int64 if pa.types.is_large_string(array.type) else np.int32)
    bounds = np.frombuffer(offsets, dtype, len(array) + 1, array.offset * dtype.itemsize).astype(np.int64)
    return np.frombuffer(memoryview(data or b"").toreadonly(), np.uint8), bounds


def list_parts(array: pa.Array) -> tuple[Array, pa.Array]:
    """Where each list begins and ends among the items, and the items. A null list is empty."""
    lengths = to_numpy(array.value_lengths(), 0)
    return np.concatenate([[0], lengths]).cumsum(), array.flatten()


def matrix(vectors: pa.Array) -> Array:
    """Fixed-size lists as rows × width, with NaN for what is null."""
    width = vectors.type.list_size
    items = vectors.values.slice(vectors.offset * width, len(vectors) * width)
    values = to_numpy(items, np.nan).reshape(len(vectors), width)
    return np.where(valid(vectors)[:, None], values, np.nan) if vectors.null_count else values
