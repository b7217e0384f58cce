"""Numbers and vectors: scaled, with a flag where one is missing, and with knots."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from nncore.features.buffers import from_numpy, matrix, to_numpy
from nncore.features.columns import ColumnSpec
from nncore.features.digests import number_hashes
from nncore.features.drift_counts import BINS, Counts, Values, drawn_bins, stride
from nncore.features.feature import Encoded, Feature, Fitting
from nncore.features.sketch import Sketch, quantile
from nncore.kernels.magnitudes import magnitudes
from nncore.kernels.scaling import scale_rows
from nncore.network.theta import Array

#: The distance from the 5% to the 95% point of a standard normal.
SPREAD = 3.3
#: Scaled values are clipped here, so that one outlier cannot saturate the first layer.
LIMIT = 10.0
#: A limit that clips nothing, but that float32 and JSON can still hold.
UNLIMITED = 1e30


def values_of(column: pa.Array) -> Array:
    """A number or vector column as rows × width, with NaN for what is missing."""
    values = matrix(column) if pa.types.is_fixed_size_list(column.type) else to_numpy(column, np.nan)[:, None]
    values.flags.writeable = False  # Numba would compile each loop again for a writeable array.
    return values


@dataclass(frozen=True, eq=False)
class Numbers(Feature):
    """Element j is the dense input clip((x − centre[j]) · scale[j], ±limit), or 0 where x is missing.

    The sparse inputs are the knots of each element in turn, then one flag for each element in `gaps`.
    A scaled value shares a weight of 1 between the two knots around it, so that the first layer can
    learn any piecewise-linear function of it.
    """

    form = "number"

    centre: list[float]
    scale: list[float]
    limit: float
    #: The elements that were ever missing in training.
    gaps: list[int]
    #: For each element, ascending scaled values: none, or at least three. Empty if no element has any.
    knots: list[list[float]]

    @classmethod
    def plain(cls, spec: ColumnSpec, gaps: list[int]) -> Self:
        """Numbers that enter the network as they are."""
        width = spec.width or 1
        return cls(spec, [0.0] * width, [1.0] * width, UNLIMITED, gaps, [])

    @classmethod
    def summary(cls, column: pa.Array, weights: Array | None, points: int) -> Sketch:
        return Sketch.of(values_of(column), weights, points)

    @classmethod
    def hashes(cls, column: pa.Array) -> Array:
        return number_hashes(values_of(column))

    @classmethod
    def knotted(cls, sketch: Sketch) -> int:
        return int(np.count_nonzero(np.count_nonzero(sketch.mass, axis=1) > 2))

    @classmethod
    def fitted(cls, spec: ColumnSpec, sketch: Sketch, fitting: Fitting) -> Self:
        """Scale by the values that differ from the median, less their outer 5%.

        Outliers then have no say, and a pixel that is nearly always 0 is scaled like any other pixel.
        """
        gaps = np.flatnonzero(sketch.missing).tolist()
        if not fitting.scaling:
            return cls.plain(spec, gaps)
        points, mass, knots = sketch.points, sketch.mass, fitting.knots
        median = np.nan_to_num(quantile(points, mass, 0.5))
        others = np.where(points == median[:, None], 0, mass)
        low = np.fmin(quantile(points, others, 0.05), median)
        high = np.fmax(quantile(points, others, 0.95), median)
        spread = np.where(high > low, high - low, sketch.high - sketch.low)
        two_valued = np.count_nonzero(mass, axis=1) <= 2
        scale = np.where(two_valued, 1.0, SPREAD) / np.where(spread > 1e-300, spread, np.inf)
        outlying = np.maximum(sketch.high - median, median - sketch.low) * scale > LIMIT
        centre = np.where(outlying, median, sketch.mean)
        scaled = np.clip((points - centre[:, None]) * scale[:, None], -LIMIT, LIMIT)
        places = [_knots(x, w, knots) for x, w in zip(scaled, mass, strict=True)] if knots else []
        return cls(spec, centre.tolist(), scale.tolist(), LIMIT, gaps, places)

    @property
    def dense_width(self) -> int:
        return len(self.centre)

    @property
    def code_width(self) -> int:
        return len(self.gaps)

    @cached_property
    def sparse_width(self) -> int:
        return sum(map(len, self.knots)) + len(self.gaps)

    def knot_lists(self) -> list[list[float]]:
        return self.knots

    def starts_random(self) -> Array:
        return np.concatenate([np.array(self.scale) != 0, np.zeros(self.sparse_width, bool)])

    @cached_property
    def _affine(self) -> tuple[Array, Array]:
        return np.array(self.centre), np.array(self.scale)

    def encode(self, column: pa.Array, dense: Array, codes: Array) -> Encoded:
        x = values_of(column)
        for k, j in enumerate(self.gaps):
            codes[:, k] = np.where(np.isnan(x[:, j]), self.sparse_width - len(self.gaps) + k, -1)
        bins, missing = scale_rows(x, dense, *self._affine, self.limit, stride(len(x)))
        values = Values(*magnitudes(x, stride(len(x))))
        return Encoded(Counts(bins, missing, values=values if values.low <= values.high else Values()))

    def present_bins(self, counts: Counts, missing: float) -> Array:
        """A missing number is counted as the centre."""
        bins = counts.bins.copy()
        bins[BINS // 2] -= min(bins[BINS // 2], round(missing * bins.sum()))
        return bins

    def reach(self, counts: Counts) -> float:
        """The root mean square of the scaled values. An outer bin is taken to hold the most extreme one."""
        if self.dense_width > 1 or self.limit != LIMIT or counts.values.low is None:
            return 1.0
        places = (np.arange(BINS) + 0.5 - BINS / 2) / 4
        places[[0, -1]] = np.clip((np.array(counts.values[:2]) - self.centre) * self.scale, -LIMIT, LIMIT)
        return max(1.0, float(np.sqrt(np.average(places**2, weights=counts.bins))))

    def training_values(self, counts: Counts, missing: float) -> Values:
        """Format 1 did not record them, so they are estimated from the histogram of one scaled number."""
        if counts.values.low is not None or self.dense_width > 1 or self.limit != LIMIT:
            return counts.values
        bins = self.present_bins(counts, missing)
        edges = self._unscaled(np.arange(BINS + 1)[:, None])[:, 0]
        bins[(edges[:-1] <= 0) & (edges[1:] > 0)] = 0  # These may be zeros, or of any size.
        sizes = np.log(np.abs(self._unscaled(np.arange(BINS)[:, None] + 0.5)[:, 0]) + 1e-300)
        return Values(edges[0], edges[-1], int(bins.sum()), float(bins @ sizes), float(bins @ sizes**2))

    def _unscaled(self, bins: Array) -> Array:
        """The values at these places on the histogram, whose bins are a quarter wide."""
        centre, scale = self._affine
        return np.asarray(centre + (bins - BINS / 2) / 4 / np.where(scale, scale, np.inf))

    def drawn(self, counts: Counts, missing: float, rows: int, rng: np.random.Generator) -> pa.Array:
        shape = rows, self.dense_width
        if self.limit == LIMIT or counts.values.low is None:
            bins = drawn_bins(self.present_bins(counts, missing), rows * self.dense_width, rng)
            x = self._unscaled(bins.reshape(shape) + 0.5)
        else:  # The histogram of unscaled numbers reaches only to ±4.
            x = rng.uniform(counts.values.low, counts.values.high, shape)
        x[rng.random(rows) < missing] = np.nan
        flat = from_numpy(x.ravel())
        return pa.FixedSizeListArray.from_arrays(flat, self.dense_width) if self.spec.width else flat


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
