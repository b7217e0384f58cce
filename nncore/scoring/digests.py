"""The digest of each row of a table, by which a later run knows that the row has not changed.

It covers the id, the model's inputs and the kept columns: its `Basis`. Digests are stored, so how they are made is
part of the format. They have 64 bits, so where each of 5 million rows changes every night, one row is mistaken for
another once in two thousand years.
"""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from nncore.features.buffers import list_parts, strings, to_numpy, valid
from nncore.features.columns import Columns, ColumnSpec
from nncore.features.digests import mixed, row_sums, spelt_hashes
from nncore.kernels.row_digests import add_numbers
from nncore.kernels.shapes import Array
from nncore.sources.cells import Unreadable, is_list
from nncore.sources.convert import convert, in_form, plain

Basis = list[ColumnSpec]
"""The columns that a digest covers, each in the form that it is read in."""

#: From this size on, a float64 no longer tells two integers apart.
_EXACT = 2**53


def basis_of(specs: Iterable[ColumnSpec]) -> Basis:
    return sorted({_entry(spec) for spec in specs})


def _entry(spec: ColumnSpec) -> ColumnSpec:
    return in_form(spec)._replace(optional=False)


def _raw(spec: ColumnSpec) -> ColumnSpec:
    return ColumnSpec(spec.name, "raw", optional=True)


def lacking(bases: Iterable[Basis], specs: Iterable[ColumnSpec]) -> list[ColumnSpec]:
    """What must be read besides `specs`, to compare rows that an earlier model scored by other columns."""
    present = set(basis_of(specs))
    return sorted({_raw(spec) for basis in bases for spec in basis if spec not in present})


def row_digests(basis: Basis, columns: Columns, rows: int) -> Array:
    digests, by_entry = np.zeros(rows, np.uint64), {_entry(spec): array for spec, array in columns.items()}
    for spec in basis:
        with suppress(Unreadable):  # The column is of another kind by now, so the rows count as changed.
            array = by_entry[spec] if spec in by_entry else convert(columns[_raw(spec)], spec).array
            _add(digests, array, _salt(f"{spec.name}\n{spec.kind}"))
    return digests


def _salt(name: str) -> np.uint64:
    return np.uint64(xxh3_64_intdigest(name.encode()))


def _hashes(array: pa.Array, salt: np.uint64) -> Array:
    _add(hashes := np.zeros(len(array), np.uint64), array, salt)
    return hashes


def _add(digests: Array, array: pa.Array, salt: np.uint64) -> None:
    """Add the hash of each value. A null adds nothing, and widening a type changes no hash."""
    array = plain(array)
    kind = array.type
    if array.null_count == len(array):
        return
    if pa.types.is_dictionary(kind):
        hashes = np.append(_hashes(array.dictionary, salt), np.uint64(0))
        digests += hashes.take(to_numpy(array.indices.cast(pa.int32()), len(hashes) - 1))
    elif pa.types.is_floating(kind):
        add_numbers(digests, to_numpy(array, np.nan), salt)
    elif pa.types.is_integer(kind) or pa.types.is_temporal(kind):
        add_numbers(digests, to_numpy(array, np.nan), salt)
        values = to_numpy(array, 0)
        if values.itemsize == 8 and (values.max() >= _EXACT or int(values.min()) <= -_EXACT):
            digests += mixed(values.view(np.uint64) ^ salt) * (np.abs(values) >= _EXACT)
    elif pa.types.is_struct(kind):
        for field, child in zip(kind, array.flatten(), strict=True):
            _add(digests, child, salt ^ _salt(field.name))
    elif pa.types.is_map(kind):
        _add(digests, strings([repr(value) for value in array.to_pylist()]), salt)
    elif is_list(kind):
        bounds, items = list_parts(array)
        places = np.arange(1, len(items) + 1) - np.repeat(bounds[:-1], np.diff(bounds))
        digests += row_sums(bounds, mixed(_hashes(items, salt) + places.astype(np.uint64)))
    else:
        hashes = spelt_hashes(array.cast(pa.binary()) if pa.types.is_large_binary(kind) else array)
        digests += mixed(hashes + salt) * valid(array)
