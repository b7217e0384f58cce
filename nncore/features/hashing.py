"""Hashes of rows. They decide which rows are held out, so they are the same on every machine and in every release."""

from functools import lru_cache

import numpy as np
import pyarrow as pa

from nncore.features.buffers import strings
from nncore.features.columns import ColumnSpec
from nncore.features.digests import mixed, spelt_hashes
from nncore.features.feature import feature_class
from nncore.network.theta import Array


def row_hashes(columns: dict[ColumnSpec, pa.Array], rows: int) -> Array:
    """One uint64 for each row, whatever the order of the columns and the types that a file gives them."""
    total = np.zeros(rows, np.uint64)
    for spec, column in columns.items():
        # A split in format 1 holds its ids raw. The id's name is left out, so that renaming it moves no row.
        is_id = spec.kind in ("id", "raw")
        salt = _salt("" if is_id else spec.name)
        total += mixed((spelt_hashes(column) if is_id else feature_class(spec.kind).hashes(column)) + salt)
    return total


@lru_cache(maxsize=2**16)
def _salt(name: str) -> np.uint64:
    return np.uint64(spelt_hashes(strings([name.strip().lower()]))[0])
