"""The loops of a quantile sketch: its weighted points, and its exact totals."""

import numpy as np

from nncore.kernels.compiler import compiled, vectorised
from nncore.kernels.shapes import Array, require

#: Short rows would leave the SIMD lanes empty, so several are swept as one row of about this width.
SWEPT_WIDTH = 64


def thinned(points: Array, mass: Array, most: int) -> tuple[Array, Array, Array]:
    """Each row of ascending points as at most `most`, their masses, and the count of distinct points.

    Both arguments are overwritten. NumPy has no form of this loop, as each run begins where the last ended.
    """
    require(points.ndim == 2 and points.shape == mass.shape and most > 2, points, mass)
    kept, kept_mass = np.full((len(points), most), np.nan), np.zeros((len(points), most))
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


def totals(x: Array, weights: Array | None, about: Array) -> tuple[Array, Array, Array, Array, Array]:
    """For each column: the weight that is present and that is NaN, the mean, the minimum and the maximum.

    The sum is taken `about` the median, so that small differences between large numbers survive. NumPy takes
    four times as long on wide rows, and needs a float64 copy of the batch.
    """
    require(about.shape == x.shape[1:] and (weights is None or weights.shape == (len(x),)), x, about)
    fold = max(1, SWEPT_WIDTH // x.shape[1]) if weights is None and x.flags.c_contiguous else 1
    whole, swept = (
        len(x) - len(x) % fold,
        np.repeat([[0], [0], [0], [np.inf], [-np.inf]], fold * len(about), 1),
    )
    for part in (x[:whole].reshape(-1, fold * len(about)), x[whole:]):
        _sweep(part, np.ones(len(part)) if weights is None else weights, np.tile(about, fold), swept)
    swept = swept.reshape(5, fold, -1)
    (present, missing, total), low, high = swept[:3].sum(axis=1), swept[3].min(axis=0), swept[4].max(axis=0)
    mean = np.where(low == high, low, about + total / np.where(present > 0, present, 1))
    return present, missing, mean, low, high


@vectorised
def _sweep(x: Array, w: Array, about: Array, swept: Array) -> None:
    present, missing, total, low, high = swept[0], swept[1], swept[2], swept[3], swept[4]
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
