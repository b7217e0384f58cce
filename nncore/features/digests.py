"""The hashes of cells, from which those of rows are made. They are part of the stored format."""

import numpy as np
import pyarrow as pa

from nncore.features.buffers import text_bytes, valid
from nncore.kernels.shapes import Array
from nncore.kernels.text import fnv1a

#: Numbers are hashed so many at a time, so that their copy as float32 stays in cache.
STRIP_VALUES = 2**16


def spelt_hashes(column: pa.Array) -> Array:
    """The hash of each value as its type spells it, and 0 for a null."""
    binary = pa.types.is_binary(column.type) or pa.types.is_fixed_size_binary(column.type)
    texts = column.cast(pa.binary() if binary else pa.large_string())
    return np.asarray(fnv1a(*text_bytes(texts)) * valid(column))


def number_hashes(x: Array) -> Array:
    """For each row, the sum of each value's bits as a float32, which every format agrees on, times a factor."""
    factors = np.arange(1, x.shape[1] + 1, dtype=np.uint32) * np.uint32(0x9E3779B9)
    factors, hashes = (factors ^ factors >> 15).astype(np.uint64), []
    for strip in np.array_split(x, x.size // STRIP_VALUES + 1):
        with np.errstate(over="ignore"):
            values = strip.astype(np.float32) + np.float32(0)  # Adding 0 turns −0 into 0.
        values[np.isnan(values)] = np.inf
        hashes.append(np.einsum("ij,j->i", values.view(np.uint32), factors))
    return np.concatenate(hashes)


def mixed(z: Array) -> Array:
    """The finaliser of SplitMix64."""
    z = (z ^ z >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> 27) * np.uint64(0x94D049BB133111EB)
    return np.asarray(z ^ z >> 31)


def row_sums(start: Array, hashes: Array) -> Array:
    """The sum of each list of hashes, modulo 2⁶⁴, so that the order of its items does not count."""
    return np.diff(np.concatenate([np.zeros(1, np.uint64), hashes.cumsum()])[start])
