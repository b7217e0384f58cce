"""How the features and predictions of some rows are distributed: what drift is measured on."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from nncore.network.theta import Array

#: Stored references have this many bins.
BINS = 32
#: A histogram of about so many rows shows any shift that is large enough to report.
SAMPLED_ROWS = 2048
NO_BINS = np.zeros(0, np.int64)


class Values(NamedTuple):
    """Of a sample of a column: its range, and for numbers the sums of 1, log |x| and log² |x| where x is not 0."""

    #: Texts have a range only if they are all the same; otherwise it is that of VARIED. None if there is no value.
    low: Any = None
    high: Any = None
    nonzero: int = 0
    logs: float = 0.0
    squares: float = 0.0
    #: How many of the numbers equal the lowest, and the highest.
    at_low: int = 0
    at_high: int = 0

    def merged(self, other: Values) -> Values:
        if self.low is None or other.low is None:
            return other if self.low is None else self
        sums = self.nonzero + other.nonzero, self.logs + other.logs, self.squares + other.squares
        low, high = min(self.low, other.low), max(self.high, other.high)
        at_low = sum(each.at_low for each in (self, other) if each.low == low)
        at_high = sum(each.at_high for each in (self, other) if each.high == high)
        return Values(low, high, *sums, at_low, at_high)

    @property
    def sole(self) -> Any:
        """The value, if there is just one."""
        return self.low if self.low == self.high else None

    @property
    def log_mean(self) -> float:
        return self.logs / self.nonzero

    @property
    def log_spread(self) -> float:
        return math.sqrt(max(self.squares / self.nonzero - self.log_mean**2, 0))


VARIED = Values("", "?")


class Counts(NamedTuple):
    """`bins` and `values` are of a sample of the rows; `missing` and `unseen` count all of them."""

    bins: Array
    missing: int
    unseen: int = 0
    values: Values = Values()


def histogram(bins: Array) -> Array:
    """Counts of bin numbers, those out of range going to the outer bins."""
    return np.bincount(np.minimum(np.maximum(bins, 0), BINS - 1).astype(np.intp), minlength=BINS)


def drawn_bins(bins: Array, rows: int, rng: np.random.Generator) -> Array:
    """Bin numbers in random order, in the shares that a histogram gives them."""
    return rng.permutation(np.searchsorted(bins.cumsum(), (np.arange(rows) + 0.5) / rows * bins.sum()))


def stride(rows: int) -> int:
    """The step between sampled rows. It is odd, to keep out of step with most periodic data."""
    return rows // SAMPLED_ROWS | 1


def _plus(a: Array, b: Array) -> Array:
    """The sum of two histograms, either of which may be NO_BINS."""
    return a + b if len(a) and len(b) else a if len(a) else b


@dataclass(frozen=True, eq=False)
class DriftCounts:
    rows: int = 0
    columns: dict[str, Counts] = field(default_factory=dict)
    predictions: Array = field(default_factory=lambda: NO_BINS)

    def __add__(self, other: Self) -> Self:
        columns = dict(self.columns)
        for name, new in other.columns.items():
            old = columns.get(name, Counts(NO_BINS, 0))
            columns[name] = Counts(
                _plus(old.bins, new.bins),
                old.missing + new.missing,
                old.unseen + new.unseen,
                old.values.merged(new.values),
            )
        return type(self)(self.rows + other.rows, columns, _plus(self.predictions, other.predictions))

    def to_json(self) -> dict[str, Any]:
        columns = {
            name: [c.bins.tolist(), int(c.missing), int(c.unseen), *c.values]
            for name, c in self.columns.items()
        }
        return {"rows": self.rows, "columns": columns, "predictions": self.predictions.tolist()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Format 1 has no `values`."""
        columns = {
            name: Counts(np.array(c[0], np.int64), c[1], c[2], Values(*c[3:]))
            for name, c in stored["columns"].items()
        }
        return cls(stored["rows"], columns, np.array(stored["predictions"], np.int64))
