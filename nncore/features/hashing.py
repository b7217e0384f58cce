"""Hashes of rows. They decide which rows are held out, so they are the same on every machine and in every release."""

import numpy as np
import pyarrow as pa

from nncore.features.buffers import list_parts, strings, text_bytes, to_numpy, valid
from nncore.features.columns import ColumnSpec
from nncore.features.indexed import rows_of
from nncore.features.numbers import values_of
from nncore.features.values import folded
from nncore.features.vocabulary import looked_up
from nncore.kernels.compiler import compiled
from nncore.network.theta import Array

FNV_OFFSET, FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def row_hashes(columns: dict[ColumnSpec, pa.Array], rows: int) -> Array:
    """One uint64 for each row, whatever the order of the columns and the types that a file gives them."""
    total = np.zeros(rows, np.uint64)
    for spec, column in columns.items():
        # The id's name is left out, so that renaming the column moves no row.
        salt = _texts(strings(["" if spec.kind in ("id", "raw") else spec.name.strip().lower()]))[0]
        _add_mixed(total, _cells(spec, column), salt)
    return total


def _cells(spec: ColumnSpec, column: pa.Array) -> Array:
    match spec.kind:
        case "number" | "vector":
            return _numbers(values_of(column))
        case "date":
            return to_numpy(column, 0).astype(np.uint64)
        case "category":
            return looked_up(column, _texts(folded(column.dictionary)), 0)
        case "labels":
            start, items = list_parts(column)
            return _row_sums(start, _cells(spec._replace(kind="category"), items))
        case "sparse":
            rows = rows_of(column)
            cells = np.zeros(len(rows.index), np.uint64)
            _add_mixed(cells, _numbers(rows.value[:, None]) + rows.index.astype(np.uint64), GOLDEN)
            return _row_sums(rows.start, cells)
        case _:  # Text and ids. A split in format 1 holds its ids raw, so they are hashed as their type spells them.
            binary = pa.types.is_binary(column.type) or pa.types.is_fixed_size_binary(column.type)
            return np.asarray(
                _texts(column.cast(pa.binary() if binary else pa.large_string())) * valid(column)
            )


def _row_sums(start: Array, cells: Array) -> Array:
    return np.diff(np.concatenate([np.zeros(1, np.uint64), cells.cumsum()])[start])


def _texts(column: pa.Array) -> Array:
    return _fnv(*text_bytes(column))


@compiled
def _fnv(data: Array, bounds: Array) -> Array:
    hashes = np.empty(len(bounds) - 1, np.uint64)
    for i in range(len(hashes)):
        state = FNV_OFFSET
        for byte in data[bounds[i] : bounds[i + 1]]:
            state = (state ^ np.uint64(byte)) * FNV_PRIME
        hashes[i] = state
    return hashes


@compiled
def _numbers(x: Array) -> Array:
    """A sum of the bits of each value as a float32, which every format agrees on, times a number for its place."""
    hashes = np.empty(len(x), np.uint64)
    for i in range(len(x)):
        total = np.uint64(0)
        for j in range(x.shape[1]):
            value = np.float32(x[i, j]) + np.float32(0)  # which turns -0 into 0
            bits = np.float32(value if value == value else np.float32(np.inf)).view(np.uint32)
            place = np.uint32(np.uint32(j + 1) * np.uint32(0x9E3779B9))
            total += np.uint64(bits) * np.uint64(np.uint32(place ^ (place >> np.uint32(15))))
        hashes[i] = total
    return hashes


@compiled
def _add_mixed(total: Array, cells: Array, salt: np.uint64) -> None:
    """total += the SplitMix64 finaliser of cell + salt."""
    for i in range(len(total)):
        z = cells[i] + salt
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        total[i] += z ^ (z >> np.uint64(31))
