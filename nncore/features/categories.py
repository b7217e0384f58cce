"""Categories, and lists of them: each value selects one input."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from nncore.features.buffers import list_parts, strings
from nncore.features.columns import ColumnSpec
from nncore.features.drift_counts import Counts, histogram, stride
from nncore.features.feature import Encoded, Feature
from nncore.features.vocabulary import Frequencies, looked_up, positions
from nncore.kernels.sparse import Sparse
from nncore.network.theta import Array

UNSEEN, MISSING, FIRST_VALUE = range(3)
ALWAYS_KEPT, MOST_KEPT, RARE = 64, 200_000, 3


@dataclass(frozen=True, eq=False)
class Categories(Feature):
    """Input 0 pools the rare and the unseen values, input 1 is missing, and the others are `values`."""

    values: list[str]

    @classmethod
    def fitted(cls, spec: ColumnSpec, frequencies: Frequencies) -> Self:
        common = frequencies.settled()
        few = len(common.values) <= ALWAYS_KEPT
        kept = ALWAYS_KEPT if few else min(int(np.count_nonzero(common.weights >= RARE)), MOST_KEPT)
        return cls(spec, common.values[:kept].to_pylist())

    @property
    def code_width(self) -> int:
        return int(self.spec.kind == "category")

    @property
    def sparse_width(self) -> int:
        return FIRST_VALUE + len(self.values)

    @cached_property
    def _vocabulary(self) -> pa.Array:
        return strings(self.values)

    def encode(self, column: pa.Array, dense: Array, codes: Array) -> Encoded:
        start, items = list_parts(column) if self.spec.kind == "labels" else (None, column)
        found = positions(items.dictionary, self._vocabulary)
        table = np.where(found < 0, UNSEEN, found + FIRST_VALUE)
        own = looked_up(items, table, MISSING, codes[:, 0] if start is None else None)
        unseen = min(int(np.count_nonzero(own == UNSEEN)), len(column)) if (found < 0).any() else 0
        counts = Counts(histogram(own[:: stride(len(own))]), column.null_count, unseen)
        return Encoded(counts, None if start is None else Sparse(start, own, np.ones(len(own), dense.dtype)))

    def grown(self, fresh: Self) -> Self:
        found = positions(fresh._vocabulary, self._vocabulary)
        return replace(self, values=self.values + [fresh.values[k] for k in np.flatnonzero(found < 0)])
