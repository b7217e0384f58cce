"""Categories, and lists of them: each value selects one input."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa

from nncore.features.buffers import list_parts, strings, to_numpy
from nncore.features.columns import ColumnSpec, Form
from nncore.features.digests import row_sums, spelt_hashes
from nncore.features.drift_counts import (
    BINS,
    SAMPLED_ROWS,
    VARIED,
    Counts,
    Values,
    drawn_bins,
    histogram,
    stride,
)
from nncore.features.feature import Encoded, Feature, Fitting
from nncore.features.values import folded
from nncore.features.vocabulary import Frequencies, Vocabulary, looked_up
from nncore.kernels.sparse import Sparse
from nncore.network.theta import Array

UNSEEN, MISSING, FIRST_VALUE = range(3)
#: A column with so few values keeps them all, as they cost little.
ALWAYS_KEPT = 64
#: In any other, a value needs RARE rows to be learnt from, and MOST_KEPT bounds the size of Θ⁽¹⁾.
MOST_KEPT, RARE = 200_000, 3


@dataclass(frozen=True, eq=False)
class Categories(Feature):
    """Input 0 pools the rare and the unseen values, input 1 is missing, and the others are `values`."""

    form: ClassVar[Form] = "category"

    values: list[str]

    @classmethod
    def summary(cls, column: pa.Array, weights: Array | None, points: int) -> Frequencies:
        return Frequencies.of(column, weights)

    @classmethod
    def hashes(cls, column: pa.Array) -> Array:
        return looked_up(column, spelt_hashes(folded(column.dictionary)), 0)

    @classmethod
    def fitted(cls, spec: ColumnSpec, frequencies: Frequencies, fitting: Fitting) -> Self:
        common = frequencies.settled()
        few = len(common.values) <= ALWAYS_KEPT
        kept = ALWAYS_KEPT if few else min(int(np.count_nonzero(common.weights >= RARE)), MOST_KEPT)
        return cls(spec, common.values[:kept].to_pylist())

    @property
    def code_width(self) -> int:
        return 1

    @property
    def sparse_width(self) -> int:
        return FIRST_VALUE + len(self.values)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(strings(self.values))

    def starts_random(self) -> Array:
        return super().starts_random() & (np.arange(self.sparse_width) >= FIRST_VALUE)

    def _selected(self, items: pa.Array, column: pa.Array) -> tuple[Array, Counts]:
        """The input that each of a column's items selects."""
        found = self._vocabulary.positions(items.dictionary)
        own = looked_up(items, np.where(found < 0, UNSEEN, found + FIRST_VALUE), MISSING)
        unseen = min(int(np.count_nonzero(own == UNSEEN)), len(column))
        return own, Counts(histogram(own[:: stride(len(own))]), column.null_count, unseen)

    def encode(self, column: pa.Array, dense: Array, codes: Array) -> Encoded:
        codes[:, 0], counts = self._selected(column, column)
        return Encoded(counts._replace(values=_values(column)))

    def present_bins(self, counts: Counts, missing: float) -> Array:
        return np.asarray(counts.bins * (np.arange(BINS) != MISSING))

    def drawn(self, counts: Counts, missing: float, rows: int, rng: np.random.Generator) -> Sparse:
        own = drawn_bins(counts.bins, rows, rng)
        if (pooled := self.sparse_width - BINS + 1) > 1:  # The last bin holds all the rarer values.
            own += (own == BINS - 1) * (pooled * rng.random(rows) ** 2).astype(np.intp)
        return Sparse(np.arange(rows + 1), own, np.ones(rows, np.float32))

    def grown(self, fresh: Self) -> Self:
        found = self._vocabulary.positions(fresh._vocabulary.values)
        return replace(self, values=self.values + [fresh.values[k] for k in np.flatnonzero(found < 0)])


def _values(column: pa.Array) -> Values:
    sample = to_numpy(column.indices.slice(0, SAMPLED_ROWS), -1)
    if (last := int(sample.max(initial=-1))) >= 0 and ((sample != last) & (sample >= 0)).any():
        return VARIED
    # Nearly every column has ended above. A file that is sorted by it needs a look at all its rows.
    used = column.indices.drop_null().unique()
    return VARIED if len(used) > 1 else Values(*column.dictionary.take(used).to_pylist() * 2)


class Labels(Categories):
    """A list of categories in each row."""

    form = "labels"
    code_width = 0

    @classmethod
    def summary(cls, column: pa.Array, weights: Array | None, points: int) -> Frequencies:
        start, items = list_parts(column)
        return Frequencies.of(items, None if weights is None else np.repeat(weights, np.diff(start)))

    @classmethod
    def hashes(cls, column: pa.Array) -> Array:
        start, items = list_parts(column)
        return row_sums(start, Categories.hashes(items))

    def encode(self, column: pa.Array, dense: Array, codes: Array) -> Encoded:
        start, items = list_parts(column)
        own, counts = self._selected(items, column)
        return Encoded(counts, Sparse(start, own, np.ones(len(own), dense.dtype)))
