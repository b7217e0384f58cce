"""A sample of the rows, in the form in which patterns are sought: each value as its rank in its column."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nncore.features.buffers import to_numpy
from nncore.features.columns import ColumnSpec
from nncore.features.hashing import row_hashes
from nncore.network.theta import Array
from nncore.sources import Batch

#: The sample has about so many cells, within these numbers of rows.
CELLS, LEAST_ROWS, MOST_ROWS = 600_000, 1000, 40_000
#: Rows are taken in runs of this length, so that the sample shows what neighbouring rows share.
RUN_ROWS = 32
#: A value counts as at most so many rows, so that a very common one does not speak for its whole column.
VALUE_ROWS = 20
#: An amount counts as one of so many classes, by its quantiles.
AMOUNT_RANGES = 4
#: The kinds of column that hold one value in each row.
SCALAR = ("number", "category", "date", "id")


def sample_share(rows: int, columns: int) -> float:
    return float(np.clip(CELLS / max(columns, 1), LEAST_ROWS, MOST_ROWS) / rows)


def sample_of(batch: Batch, share: float) -> Batch:
    draws = np.random.default_rng(batch.rows).random(-(-batch.rows // RUN_ROWS))
    runs = draws <= max(share, draws.min(initial=1))
    return batch.where(np.repeat(runs, RUN_ROWS)[: batch.rows])


def ranks_of(column: pa.Array) -> Array:
    """Each value's place among the distinct ones, or −1 where it is missing. Texts are in no meaningful order."""
    if (
        pa.types.is_dictionary(column.type)
        or pa.types.is_large_string(column.type)
        or pa.types.is_string(column.type)
    ):
        codes = to_numpy(pc.dictionary_encode(column).indices, -1)
        # Texts are numbered as they appear, which in a sorted file would make neighbours alike.
        order = np.random.default_rng(0).permutation(codes.max(initial=0) + 1)
        values = np.where(codes < 0, np.nan, order[codes])
    else:
        values = to_numpy(column, np.nan)
    ranks, present = np.full(len(column), -1), values == values
    ranks[present] = np.unique(values[present], return_inverse=True)[1]
    return ranks


class Pairs(NamedTuple):
    """Rows whose value recurs. Each has a partner with the same value, and one with the next value."""

    rows: Array
    same: Array
    next: Array
    value: Array
    weights: Array

    @classmethod
    def of(cls, ranks: Array) -> Pairs:
        rng = np.random.default_rng(0)
        present = rng.permutation(np.flatnonzero(ranks >= 0))
        order = present[np.argsort(ranks[present], kind="stable")]
        value, counts = ranks[order], np.bincount(ranks[order])
        starts, following = counts.cumsum() - counts, (value + 1) % max(len(counts), 1)
        same = order[starts[value] + (np.arange(len(order)) - starts[value] + 1) % counts[value]]
        next_ = order[starts[following] + rng.integers(counts[following])]
        recurs = counts[value] > 1
        return cls(
            *(part[recurs] for part in (order, same, next_, value, np.minimum(VALUE_ROWS / counts[value], 1)))
        )

    def excess_equality(self, ranks: Array) -> float:
        """How much of the way another column is from chance to being the same wherever this one is."""
        same, next_ = (
            np.average(ranks[self.rows] == ranks[other], weights=self.weights) for other in self[1:3]
        )
        return float((same - next_) / max(1 - next_, 0.05))


class Agreement(NamedTuple):
    """The correlation between the labels of rows with the same value, and of rows with neighbouring values."""

    same: float = 0.0
    next: float = 0.0
    #: The difference, in standard errors.
    evidence: float = 0.0


@dataclass(frozen=True, eq=False)
class Sample:
    """Its rows are in the order of the files. Exact copies of a row are left out, as they would agree in everything."""

    batch: Batch
    label: ColumnSpec
    ranks: dict[ColumnSpec, Array]

    @classmethod
    def of(cls, batch: Batch, label: ColumnSpec, specs: Sequence[ColumnSpec]) -> Sample:
        scalar = [spec for spec in specs if spec.kind in SCALAR]
        hashes = row_hashes({s: batch.columns[s] for s in (*specs, label) if s.kind != "id"}, batch.rows)
        firsts = np.unique(hashes, return_index=True)[1]
        if 2 * len(firsts) > batch.rows:  # Where most rows are copies, they are so by chance.
            batch = batch.where(np.isin(np.arange(batch.rows), firsts))
        return cls(batch, label, {spec: ranks_of(batch.columns[spec]) for spec in scalar})

    @cached_property
    def classes(self) -> Array:
        """A number for each row's class, for its set of labels, or for the range in which its amount lies."""
        if self.label.kind == "number":
            y = to_numpy(self.batch.columns[self.label])
            edges = np.quantile(y, np.arange(1, AMOUNT_RANGES) / AMOUNT_RANGES, method="lower")
            return np.asarray(np.unique(np.searchsorted(edges, y), return_inverse=True)[1])
        hashes = row_hashes({self.label: self.batch.columns[self.label]}, self.batch.rows)
        return np.asarray(np.unique(hashes, return_inverse=True)[1])

    def agreement(self, pairs: Pairs) -> Agreement:
        y = self.classes
        prior = np.bincount(y) / len(y)
        chance = prior @ prior
        if len(pairs.rows) < 2 * VALUE_ROWS or chance > 1 - 1e-9:
            return Agreement()
        # The product of two rows' one-hot labels, less the prior, over its mean for a row with itself.
        same, next_ = (
            ((y[pairs.rows] == y[other]) - prior[y[pairs.rows]] - prior[y[other]] + chance)
            * pairs.weights
            / (1 - chance)
            for other in (pairs.same, pairs.next)
        )
        by_value, weights = np.bincount(pairs.value, same - next_), np.bincount(pairs.value, pairs.weights)
        difference = by_value.sum() / weights.sum()
        # A few values say little about how much values vary, so the error is at least that of independent rows.
        spreads = by_value - difference * weights, same - next_ - difference * pairs.weights
        error = max(np.linalg.norm(spread) for spread in spreads) / weights.sum()
        return Agreement(
            same.sum() / weights.sum(), next_.sum() / weights.sum(), difference / max(error, 0.005)
        )
