"""Numbers and vectors: scaled, with a flag where one is missing, and with knots."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from nncore.compiled import vectorised
from nncore.features.buffers import matrix, to_numpy
from nncore.features.columns import Want
from nncore.features.feature import Encoded, Feature
from nncore.features.sketch import Sketch, quantile
from nncore.features.tally import BINS, Counts, stride
from nncore.network.theta import Array

#: From the 5% to the 95% point of a standard normal.
SPREAD = 3.3
LIMIT = 10.0
UNLIMITED = 1e30


def values_of(column: pa.Array) -> Array:
    """A number or vector column as rows × width, with NaN for what is missing."""
    values = matrix(column) if pa.types.is_fixed_size_list(column.type) else to_numpy(column, np.nan)[:, None]
    values.flags.writeable = False  # or Numba would compile each loop a second time
    return values


@dataclass(frozen=True, eq=False)
class Numbers(Feature):
    """Element j is the dense input clip((x − centre[j]) · scale[j], ±limit), or 0 where x is missing.

    The sparse inputs are the knots of each element in turn, then one flag for each element in `gaps`.
    A scaled value shares a weight of 1 between the two knots around it, so that the first layer can
    learn any piecewise-linear function of it.
    """

    centre: list[float]
    scale: list[float]
    limit: float
    #: The elements that were ever missing in training.
    gaps: list[int]
    #: For each element, ascending scaled values: none, or at least three. Empty if no element has any.
    knots: list[list[float]]

    @classmethod
    def plain(cls, want: Want, gaps: list[int]) -> Self:
        """Numbers that enter the network as they are."""
        width = want.width or 1
        return cls(want, [0.0] * width, [1.0] * width, UNLIMITED, gaps, [])

    @classmethod
    def fitted(cls, want: Want, sketch: Sketch, knots: int) -> Self:
        """Scale by the values that differ from the median, less their outer 5%.

        Outliers then have no say, and a pixel that is nearly always 0 is scaled like any other pixel.
        """
        points, mass = sketch.points, sketch.mass
        median = np.nan_to_num(quantile(points, mass, 0.5))
        others = np.where(points == median[:, None], 0, mass)
        low, high = (
            np.fmin(quantile(points, others, 0.05), median),
            np.fmax(quantile(points, others, 0.95), median),
        )
        spread = np.where(high > low, high - low, sketch.high - sketch.low)
        two_valued = np.count_nonzero(mass, axis=1) <= 2
        scale = np.where(two_valued, 1.0, SPREAD) / np.where(spread > 1e-300, spread, np.inf)
        wild = np.maximum(sketch.high - median, median - sketch.low) * scale > LIMIT
        centre = np.where(wild, median, sketch.mean)
        scaled = np.clip((points - centre[:, None]) * scale[:, None], -LIMIT, LIMIT)
        places = [_knots(x, w, knots) for x, w in zip(scaled, mass, strict=True)] if knots else []
        return cls(
            want, centre.tolist(), scale.tolist(), LIMIT, np.flatnonzero(sketch.missing).tolist(), places
        )

    @property
    def dense_width(self) -> int:
        return len(self.centre)

    @cached_property
    def sparse_width(self) -> int:
        return sum(map(len, self.knots)) + len(self.gaps)

    @cached_property
    def _affine(self) -> tuple[Array, Array]:
        return np.array(self.centre), np.array(self.scale)

    def encode(self, column: pa.Array, dense: Array) -> Encoded:
        x = values_of(column)
        if self.dense_width == 1:
            bins, missing = _scale_column(
                x[:, 0], dense[:, 0], self.centre[0], self.scale[0], self.limit, stride(len(x))
            )
        else:
            bins, missing = _scale_rows(x, dense, *self._affine, self.limit, stride(len(x)))
        first_flag = self.sparse_width - len(self.gaps)
        flags = tuple(np.where(np.isnan(x[:, j]), first_flag + k, -1) for k, j in enumerate(self.gaps))
        return Encoded(Counts(bins, missing), flags)


def _knots(points: Array, mass: Array, most: int) -> list[float]:
    """Quantiles, with the mass of any one value capped, so that a crowd at 0 leaves knots for the rest."""
    points, mass = points[mass > 0].astype(np.float32), mass[mass > 0]
    if len(points) > most:
        capped = mass
        for _ in range(8):
            capped = np.minimum(mass, capped.sum() / most)
        so_far = capped.cumsum()
        points = points[np.searchsorted(so_far, np.linspace(0, so_far[-1], most))]
    distinct = sorted(set(points.tolist()))
    return distinct if len(distinct) > 2 else []


@vectorised
def _scaled(x: float, centre: float, scale: float, limit: float) -> float:
    value: float = (np.float64(x) - centre) * scale
    value = limit if value > limit else value
    value = -limit if value < -limit else value
    return value if value == value else 0.0


@vectorised
def _scale_column(
    x: Array, out: Array, centre: float, scale: float, limit: float, step: int
) -> tuple[Array, int]:
    missing = 0
    for i in range(len(x)):
        out[i] = _scaled(x[i], centre, scale, limit)
        missing += x[i] != x[i]
    return _bins(out[::step]), missing


@vectorised
def _scale_rows(
    x: Array, out: Array, centre: Array, scale: Array, limit: float, step: int
) -> tuple[Array, int]:
    rows = 0
    for i in range(len(x)):
        missing = 0
        for j in range(x.shape[1]):
            out[i, j] = _scaled(x[i, j], centre[j], scale[j], limit)
            missing += x[i, j] != x[i, j]
        rows += missing > 0
    # Each sampled row gives one element, so that the counts are independent.
    sample = np.empty(-(-len(x) // step), out.dtype)
    for k in range(len(sample)):
        sample[k] = out[k * step, k * 7919 % x.shape[1]]
    return _bins(sample), rows


@vectorised
def _bins(scaled: Array) -> Array:
    """Counts in bins a quarter wide."""
    bins = np.zeros(BINS, np.int64)
    for value in scaled:
        bins[int(min(max(value * 4 + BINS / 2, 0), BINS - 1))] += 1
    return bins
