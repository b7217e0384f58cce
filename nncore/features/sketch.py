"""A mergeable summary of numbers: exact counts, mean and range, and a few hundred points for the distribution."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nncore.kernels.summaries import thinned, totals
from nncore.network.theta import Array

#: The quantiles of a batch come from a sample of about so many values, as sorting all would be slow.
SAMPLED_VALUES = 2**18
#: The sample has enough rows for the 5% point, and no more than the kept points can use.
FEWEST_ROWS, MOST_ROWS = 256, 2**15
#: A vector that is longer than this gets few points for each element, to bound the memory.
LONG_VECTOR = 128
#: The points kept for each column, and for each of very many columns.
POINTS, FEW_POINTS = 512, 32


@dataclass(frozen=True, eq=False)
class Sketch:
    """Weighted statistics of each of `width` columns, missing values left out."""

    present: Array
    missing: Array
    mean: Array
    low: Array
    high: Array
    #: width × points, ascending, padded with NaN. While a column has few values, they are all here.
    points: Array
    mass: Array
    #: Whether any value was seen twice within a batch.
    repeats: Array

    @classmethod
    def of(cls, x: Array, weights: Array | None, most: int = POINTS) -> Self:
        """Summarise rows × width values, where NaN is missing, in no more than `most` points each."""
        most = most if x.shape[1] <= LONG_VECTOR else FEW_POINTS
        stride = -(-len(x) // max(FEWEST_ROWS, min(MOST_ROWS, SAMPLED_VALUES // x.shape[1])))
        # An odd stride keeps out of step with most periodic data.
        rows = slice(None, None, stride | 1)
        sample = np.array(x[rows].T, np.float64, order="C")
        if weights is None:
            sample.sort(axis=1)
            points, mass, distinct = thinned(sample, np.full(sample.shape, len(x) / sample.shape[1]), most)
        else:
            each = weights[rows] * (weights.sum() / weights[rows].sum())
            points, mass, distinct = thinned(*_sorted(sample, np.broadcast_to(each, sample.shape)), most)
        median = np.nan_to_num(quantile(points, mass, 0.5))
        return cls(*totals(x, weights, median), points, mass, distinct < sample.shape[1])

    def quantile(self, q: float) -> float:
        """Of the first column; 0 if it has no values."""
        return float(np.nan_to_num(quantile(self.points, self.mass, q)[0]))

    def __add__(self, other: Self) -> Self:
        present = self.present + other.present
        share = other.present / np.where(present > 0, present, 1)
        both = _sorted(np.hstack([self.points, other.points]), np.hstack([self.mass, other.mass]))
        return type(self)(
            present,
            self.missing + other.missing,
            self.mean + (other.mean - self.mean) * share,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            *thinned(*both, self.points.shape[1])[:2],
            self.repeats | other.repeats,
        )


def quantile(points: Array, mass: Array, q: float) -> Array:
    """For each row of points, the first at which the mass so far reaches the share q."""
    so_far = mass.cumsum(axis=1)
    first = ((so_far >= q * so_far[:, -1:]) & (mass > 0)).argmax(axis=1)
    return np.asarray(points[np.arange(len(points)), first])


def _sorted(points: Array, mass: Array) -> tuple[Array, Array]:
    order = points.argsort(axis=1)
    return np.take_along_axis(points, order, 1), np.take_along_axis(mass, order, 1)
