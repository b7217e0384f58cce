"""Dates and times: a trend, and the parts of the calendar."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nncore.features.buffers import from_numpy, to_numpy, valid
from nncore.features.columns import ColumnSpec
from nncore.features.drift_counts import NO_BINS, Counts
from nncore.features.feature import Encoded, Feature, Fitting
from nncore.features.numbers import values_of
from nncore.features.sketch import Sketch, quantile
from nncore.network.theta import Array

HOUR = 3600 * 10**6
DAY = 24 * HOUR
#: The number of inputs of each part: month, day of the month, weekday and hour.
PARTS = (12, 31, 7, 24)
YEAR = 365.25 * DAY
#: A date this far from 1970 is a placeholder.
FARTHEST = 200 * YEAR
#: So is one that lies outside the quartiles by both so many interquartile ranges and this much time.
FENCE_RANGES, FENCE = 5, 20 * YEAR
#: The trend runs between these quantiles, so that a few stray dates do not flatten it.
ENDS = (0.005, 0.995)


def is_real_date(points: Array) -> Array:
    """Which of a column's distinct dates are not placeholders, such as 9999-12-31 for "no end yet".

    A placeholder lies centuries from today, or decades from nearly all the other dates.
    """
    real = np.abs(points) < FARTHEST
    if not real.any():
        return np.asarray(~np.isnan(points))
    low, high = np.quantile(points[real], [0.25, 0.75])
    reach = max(FENCE_RANGES * (high - low), FENCE)
    return np.asarray(real & (points >= low - reach) & (points <= high + reach))


@dataclass(frozen=True, eq=False)
class Dates(Feature):
    """The dense input runs from -1 at `first` to 1 at `last`, and stays there for later dates.

    The sparse inputs are the parts of the calendar, then a flag for a missing date.
    """

    form = "date"

    #: Microseconds since 1970.
    first: float
    last: float

    @classmethod
    def summary(cls, column: pa.Array, weights: Array | None, points: int) -> Sketch:
        return Sketch.of(values_of(column), weights, points)

    @classmethod
    def hashes(cls, column: pa.Array) -> Array:
        return to_numpy(column, 0).astype(np.uint64)

    @classmethod
    def fitted(cls, spec: ColumnSpec, sketch: Sketch, fitting: Fitting) -> Self:
        mass = sketch.mass * is_real_date(sketch.points)
        first, last = (float(np.nan_to_num(quantile(sketch.points, mass, q)[0])) for q in ENDS)
        return cls(spec, first, max(last, first + 1e6))

    @property
    def dense_width(self) -> int:
        return 1

    @property
    def code_width(self) -> int:
        return len(PARTS)

    @property
    def sparse_width(self) -> int:
        return sum(PARTS) + 1

    def encode(self, column: pa.Array, dense: Array, codes: Array) -> Encoded:
        there, time = valid(column), to_numpy(column, 0)
        dense[:, 0] = there * np.clip((time - self.first) * (2 / (self.last - self.first)) - 1, -1, 1)
        days = time // DAY
        months = days.astype("datetime64[D]").astype("datetime64[M]")
        day = days - months.astype("datetime64[D]").astype(np.int64)
        parts = months.astype(np.int64) % 12, day, (days + 3) % 7, time // HOUR % 24
        for k, part in enumerate(parts):
            codes[:, k] = np.where(there, part + sum(PARTS[:k]), -1 if k else sum(PARTS))
        # New data has new dates, which is no drift.
        return Encoded(Counts(NO_BINS, column.null_count))

    def drawn(self, counts: Counts, missing: float, rows: int, rng: np.random.Generator) -> pa.Array:
        days = rng.integers(int((self.last - self.first) // DAY) + 1, size=rows)
        times = from_numpy(int(self.first) + days * DAY).view(pa.timestamp("us"))
        return pc.if_else(from_numpy(rng.random(rows) < missing), pa.nulls(rows, times.type), times)
