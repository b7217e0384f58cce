"""A condition on rows: which of a batch it keeps, and which partitions and row groups need not be read."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nncore.errors import UserError
from nncore.features.columns import ColumnSpec
from nncore.sources.cells import Converted, Mask, Unreadable, is_text, mask, without
from nncore.sources.convert import convert, plain

Bounds = Mapping[str, tuple[pa.Array, pa.Array]]
"""For some columns, the least and the greatest value in each row group. Null is not known."""


class Operand(NamedTuple):
    """A column that a condition names."""

    #: Under its name in the condition, and in the form that its text is read in.
    spec: ColumnSpec
    #: What it is compared as.
    type: pa.DataType

    def typed(self, array: pa.Array, spec: ColumnSpec, untyped: bool) -> Converted:
        """Text becomes what it spells, so that a condition means the same in every format. NaN is missing."""
        array = plain(array.dictionary_decode() if pa.types.is_dictionary(array.type) else array)
        if pa.types.is_null(array.type):
            return Converted(pa.nulls(len(array), self.type))
        bad, reason = None, ""
        if is_text(array.type) and (untyped or not is_text(self.type)):
            array, bad, reason = convert(array, spec)
            array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
            array = array.cast(pa.bool_()) if self.type == pa.bool_() else array
        if pa.types.is_floating(array.type):
            array = without(array, mask(pc.is_nan(array)))
        return Converted(array, bad, reason)


@dataclass(frozen=True)
class Condition:
    #: The setting that it comes from: where or window.
    setting: str
    sql: str
    operands: tuple[Operand, ...]

    def holds(self, columns: Mapping[str, pa.Array], rows: int) -> Mask:
        """`columns` has each operand, typed."""
        from nncore.sources import sql  # DuckDB is loaded only for a condition.

        return sql.holds(self.sql, pa.table({**columns} or {"row": pa.nulls(rows)}))

    def may_hold(self, constants: Mapping[str, pa.Array], bounds: Bounds, groups: int) -> Mask:
        """Which of some row groups may have a row to keep. A constant is an array of its one value."""
        from nncore.sources import sql

        same, columns = set(), {"row": pa.nulls(groups)}
        for operand in self.operands:
            if (name := operand.spec.name) in constants:
                with suppress(Unreadable):
                    value, bad, _ = operand.typed(constants[name], operand.spec, True)
                    if bad is None or not bad.any():
                        columns[name] = pa.repeat(value[0], groups)
                        same.add(name.lower())
            elif name in bounds and is_text(bounds[name][0].type) == is_text(operand.type):
                columns[name], columns[sql.highest(name)] = bounds[name]
        if len(columns) > 1:
            bounded = frozenset(name.lower() for name in columns if name in bounds)
            # What cannot be compared by its bounds is left to the rows, which give the message if there is one.
            with suppress(UserError):
                return sql.holds(sql.possible(self.sql, frozenset(same), bounded), pa.table(columns))
        return np.ones(groups, bool)
