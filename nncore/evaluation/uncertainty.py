"""The standard error of a mean over rows that need not be independent, by the method of batch means."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nncore.network.theta import Array

#: Rows in the order of their places are cut into so many batches, each long enough to hold whole entities.
RUNS = 40
#: Rows in any order go into so many batches by their places.
BUCKETS = 4096
#: The runs of a fold are shifted in one of so many ways: a prime, just under the buckets that a run has to itself.
SHIFTS = 97


@dataclass(frozen=True, eq=False)
class BatchMeans:
    """The weighted sum of the values, and the sum of the weights, in each batch. The rows of an entity share one."""

    sums: Array
    weights: Array
    rows: int = 0

    @classmethod
    def of_places(cls, values: Array, weights: Array | None, places: Array) -> Self:
        batches, w = (places * BUCKETS).astype(np.intp), np.ones(len(values)) if weights is None else weights
        return cls(np.bincount(batches, values * w, BUCKETS), np.bincount(batches, w, BUCKETS), len(values))

    @classmethod
    def of_runs(cls, values: Array, weights: Array | None) -> Self:
        """Of rows that are sorted by their places.

        An arbitrary shift keeps their runs apart from those of other folds, as more batches give a steadier estimate.
        """
        runs, shift = np.arange(len(values)) * RUNS // max(len(values), 1), len(values) % SHIFTS / SHIFTS
        return cls.of_places(values, weights, (runs + shift) / RUNS)

    def __add__(self, other: Self) -> Self:
        return type(self)(self.sums + other.sums, self.weights + other.weights, self.rows + other.rows)

    @property
    def mean(self) -> float:
        return float(self.sums.sum() / self.weights.sum())

    @property
    def error(self) -> float:
        batches = np.count_nonzero(self.weights)
        squares = np.square(self.sums - self.mean * self.weights).sum() * batches / max(batches - 1, 1)
        return float(np.sqrt(squares) / self.weights.sum())
