"""Numbers and vectors: scaled, with a flag where one is missing, and with knots."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from nncore.features.buffers import matrix, to_numpy
from nncore.features.columns import Columns, ColumnSpec
from nncore.features.drift_counts import BINS, Counts, stride
from nncore.features.feature import Encoded, Feature
from nncore.features.sketch import Sketch, quantile
from nncore.kernels.compiler import vectorised
from nncore.network.theta import Array

#: From the 5% to the 95% point of a standard normal.
SPREAD = 3.3
LIMIT = 10.0
UNLIMITED = 1e30
JOINED_VALUES = 2**17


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
    def plain(cls, spec: ColumnSpec, gaps: list[int]) -> Self:
        """Numbers that enter the network as they are."""
        width = spec.width or 1
        return cls(spec, [0.0] * width, [1.0] * width, UNLIMITED, gaps, [])

    @classmethod
    def fitted(cls, spec: ColumnSpec, sketch: Sketch, knots: int) -> Self:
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
            spec, centre.tolist(), scale.tolist(), LIMIT, np.flatnonzero(sketch.missing).tolist(), places
        )

    @property
    def dense_width(self) -> int:
        return len(self.centre)

    @property
    def code_width(self) -> int:
        return len(self.gaps)

    @cached_property
    def sparse_width(self) -> int:
        return sum(map(len, self.knots)) + len(self.gaps)

    @cached_property
    def _affine(self) -> tuple[Array, Array]:
        return np.array(self.centre), np.array(self.scale)

    def encode(self, column: pa.Array, dense: Array, codes: Array) -> Encoded:
        x = values_of(column)
        self.flag(x, codes)
        return Encoded(Counts(*_scale_rows(x, dense, *self._affine, self.limit, stride(len(x)))))

    def flag(self, x: Array, codes: Array) -> None:
        for k, j in enumerate(self.gaps):
            codes[:, k] = np.where(np.isnan(x[:, j]), self.sparse_width - len(self.gaps) + k, -1)


class Scalars:
    """All the columns of single numbers. Short ones are scaled together, as each call has a fixed cost."""

    def __init__(self, features: Sequence[tuple[Numbers, int, slice]]) -> None:
        """Each comes with the place of its dense input, and that of its codes."""
        self._features = features
        self._places = np.array([place for _, place, _ in features], np.intp)
        self._rules = np.array([[f.centre[0], f.scale[0], f.limit] for f, _, _ in features])

    def encode(self, columns: Columns, dense: Array, codes: Array) -> Iterator[tuple[str, Counts]]:
        arrays, by_type = [columns[f.spec] for f, _, _ in self._features], defaultdict(list)
        for k, array in enumerate(arrays):
            by_type[array.type.id].append(k)
        most = max(1, JOINED_VALUES // max(len(dense), 1))
        for some in (alike[k : k + most] for alike in by_type.values() for k in range(0, len(alike), most)):
            joined = pa.concat_arrays([arrays[k] for k in some]) if len(some) > 1 else arrays[some[0]]
            x = to_numpy(joined, np.nan).reshape(len(some), len(dense))
            bins, missing = _scale_columns(
                x, dense.T, self._places[some], self._rules[some], stride(len(dense))
            )
            for j, (k, own, count) in enumerate(zip(some, bins, missing.tolist(), strict=True)):
                feature, _, flags = self._features[k]
                if feature.gaps:
                    feature.flag(x[j, :, None], codes[:, flags])
                yield feature.spec.name, Counts(own, count)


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
def _scale_columns(x: Array, out: Array, places: Array, rules: Array, step: int) -> tuple[Array, Array]:
    bins, missing = np.zeros((len(x), BINS), np.int64), np.empty(len(x), np.int64)
    for j in range(len(x)):
        values, scaled, count = x[j], out[places[j]], 0
        centre, scale, limit = rules[j]
        for i in range(len(values)):
            scaled[i] = _scaled(values[i], centre, scale, limit)
            count += values[i] != values[i]
        missing[j] = count
        _count(scaled[::step], bins[j])
    return bins, missing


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
    bins = np.zeros(BINS, np.int64)
    _count(sample, bins)
    return bins, rows


@vectorised
def _count(scaled: Array, bins: Array) -> None:
    """Counts in bins a quarter wide."""
    for value in scaled:
        bins[int(min(max(value * 4 + BINS / 2, 0), BINS - 1))] += 1
