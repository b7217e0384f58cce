"""A mergeable summary of numbers: exact counts, mean and range, and a few hundred points for the distribution."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nncore.kernels.compiler import compiled, vectorised
from nncore.network.theta import Array

SAMPLED_VALUES = 2**18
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
        most = most if x.shape[1] <= 128 else FEW_POINTS
        stride = -(-len(x) // max(256, min(2**15, SAMPLED_VALUES // x.shape[1])))
        # An odd stride keeps out of step with most periodic data.
        rows = slice(None, None, stride | 1)
        sample = np.array(x[rows].T, np.float64, order="C")
        each = (
            len(x) / sample.shape[1]
            if weights is None
            else weights[rows] * (weights.sum() / weights[rows].sum())
        )
        points, mass, distinct = _thinned(
            sample, np.broadcast_to(each, sample.shape), most, weights is not None
        )
        return cls(
            *_totals(x, weights, np.nan_to_num(quantile(points, mass, 0.5))),
            points,
            mass,
            distinct < sample.shape[1],
        )

    def quantile(self, q: float) -> float:
        """Of the first column; 0 if it has no values."""
        return float(np.nan_to_num(quantile(self.points, self.mass, q)[0]))

    def __add__(self, other: Self) -> Self:
        present = self.present + other.present
        share = other.present / np.where(present > 0, present, 1)
        return type(self)(
            present,
            self.missing + other.missing,
            self.mean + (other.mean - self.mean) * share,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            *_thinned(
                np.hstack([self.points, other.points]),
                np.hstack([self.mass, other.mass]),
                self.points.shape[1],
            )[:2],
            self.repeats | other.repeats,
        )


def quantile(points: Array, mass: Array, q: float) -> Array:
    """For each row of points, the first at which the mass so far reaches the share q."""
    so_far = mass.cumsum(axis=1)
    first = ((so_far >= q * so_far[:, -1:]) & (mass > 0)).argmax(axis=1)
    return np.asarray(points[np.arange(len(points)), first])


def _thinned(
    points: Array, mass: Array, most: int, ordered_together: bool = True
) -> tuple[Array, Array, Array]:
    if ordered_together:
        order = points.argsort(axis=1)
        points, mass = np.take_along_axis(points, order, 1), np.take_along_axis(mass, order, 1)
    else:
        points, mass = np.sort(points, axis=1), np.array(mass, order="C")
    shape = len(points), most
    kept, kept_mass = np.full(shape, np.nan), np.zeros(shape)
    distinct = np.zeros(len(points), np.int64)
    _thin(points, mass, kept, kept_mass, distinct)
    return kept, kept_mass, distinct


@compiled
def _thin(points: Array, mass: Array, kept: Array, kept_mass: Array, distinct: Array) -> None:
    """Join equal points. If too many remain, let the middle one of each run of light points stand for it."""
    most = kept.shape[1]
    for row in range(len(points)):
        x, w, count, total = points[row], mass[row], 0, 0.0
        for k in range(len(x)):
            if x[k] == x[k] and w[k] > 0:
                total += w[k]
                if count and x[k] == x[count - 1]:
                    w[count - 1] += w[k]
                else:
                    x[count], w[count] = x[k], w[k]
                    count += 1
        distinct[row] = count
        # Any two neighbouring runs weigh more than `step` together, so there are at most `most` runs.
        step = 0.0 if count <= most else 2 * total / (most - 2)
        first = runs = 0
        while first < count:
            last, weight = first, w[first]
            while last + 1 < count and weight + w[last + 1] <= step:
                last += 1
                weight += w[last]
            kept[row, runs], kept_mass[row, runs] = x[(first + last + runs % 2) // 2], weight
            first, runs = last + 1, runs + 1


def _totals(x: Array, weights: Array | None, about: Array) -> tuple[Array, Array, Array, Array, Array]:
    """The sum is taken `about` the median, so that small differences between large numbers survive."""
    width = x.shape[1]
    # Short rows would leave the SIMD lanes empty, so several are swept as one.
    fold = max(1, 64 // width) if weights is None and x.flags.c_contiguous else 1
    present, missing, total = np.zeros((3, fold * width))
    low, high = np.full(fold * width, np.inf), np.full(fold * width, -np.inf)
    whole, abouts = len(x) - len(x) % fold, np.tile(about, fold)
    for part in (x[:whole].reshape(-1, fold * width), x[whole:]):
        w = np.ones(len(part)) if weights is None else weights
        _sweep(part, w, abouts, present, missing, total, low, high)
    present, missing, total = (sums.reshape(fold, width).sum(axis=0) for sums in (present, missing, total))
    low, high = low.reshape(fold, width).min(axis=0), high.reshape(fold, width).max(axis=0)
    mean = np.where(low == high, low, about + total / np.where(present > 0, present, 1))
    return present, missing, mean, low, high


@vectorised
def _sweep(
    x: Array,
    w: Array,
    about: Array,
    present: Array,
    missing: Array,
    total: Array,
    low: Array,
    high: Array,
) -> None:
    for i in range(len(x)):
        for j in range(x.shape[1]):
            value = np.float64(x[i, j])
            there = value == value
            gap = value - about[j] if there else 0.0
            present[j] += w[i] if there else 0.0
            missing[j] += 0.0 if there else w[i]
            total[j] += w[i] * gap
            low[j] = value if value < low[j] else low[j]
            high[j] = value if value > high[j] else high[j]
