"""Segments: the rows cut by one column into its commonest values, ranges of its numbers, or periods of its dates."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from operator import add
from typing import Any, Self

import numpy as np
import pyarrow as pa

from nncore.errors import UserError
from nncore.features.buffers import strings, to_numpy, valid
from nncore.features.columns import ColumnSpec
from nncore.features.dates import DAY
from nncore.features.partitions import names_a_partition
from nncore.features.sketch import Sketch
from nncore.features.vocabulary import Frequencies, looked_up, positions
from nncore.model import Model
from nncore.network.theta import Array
from nncore.sources import Names
from nncore.sources.convert import convert
from nncore.sources.kinds import Found

#: So many values of a category, or years of a date, get a segment each. The rest share one.
MOST_SEGMENTS = 100
#: Up to so many numbers or days get a segment each. More numbers are cut into so many ranges of about equal size.
FEW_NUMBERS, RANGES = 31, 10
#: The period for times that span up to so many days.
PERIODS = (("day", 31), ("week", 183), ("month", 1100))
OTHERS, MISSING = "(others)", "(missing)"

Summary = Frequencies | Sketch
"""What some rows hold in the column. Those of one column add."""


def period_for(days: float) -> str:
    return next((unit for unit, most in PERIODS if days <= most), "year")


def period_starts(times: Array, unit: str) -> Array:
    """The first day of each time's period, in days since 1970 and in UTC. A week begins on Monday."""
    days = times // DAY
    if unit in ("month", "year"):
        whole = days.astype("datetime64[D]").astype(f"datetime64[{unit[0].upper()}]")
        return np.asarray(whole.astype("datetime64[D]").astype(np.int64))
    return np.asarray(days - (days + 3) % 7 if unit == "week" else days)


def segment_spec(name: str, found: Found, model: Model) -> ColumnSpec:
    """Numbers are taken as codes where the model takes them so, or where they name a place or a period."""
    own = {spec.name: spec for spec in model.specs}
    feature = own.get(Names(list(own)).match(name) or "")
    if found.kind not in ("number", "date", "category", "text") and not pa.types.is_null(found.type):
        raise UserError(f"`by` needs a column of single values, but {name!r} holds {found.type}.")
    are_codes = pa.types.is_boolean(found.type) or (
        pa.types.is_integer(found.type) and names_a_partition(name)
    )
    is_ordered = (
        found.kind in ("number", "date") and not are_codes and (not feature or feature.kind != "category")
    )
    spelling = found.spelling or (feature.spelling if feature else "")
    return ColumnSpec(name, found.kind if is_ordered else "category", 0, found.optional, spelling)


def summary(spec: ColumnSpec, parts: Iterable[pa.Array]) -> Summary:
    def of(column: pa.Array) -> Any:
        if spec.kind == "category":
            return Frequencies.of(column, None)
        return Sketch.of(_numbers(column)[:, None], None)

    total: Summary = reduce(add, map(of, filter(len, parts)), of(convert(pa.nulls(1), spec).array))
    return total


@dataclass(frozen=True, eq=False)
class Segments:
    spec: ColumnSpec
    #: A row's code is its place here. After these come OTHERS and MISSING.
    names: list[str]
    #: For numbers and dates, the least and the greatest value of each segment.
    lows: Array | None = None
    highs: Array | None = None

    @classmethod
    def of(cls, spec: ColumnSpec, seen: Summary) -> Self:
        if isinstance(seen, Frequencies):
            names = seen.settled().values[:MOST_SEGMENTS].to_pylist()
            is_numeric = all(name.removeprefix("-").isdecimal() for name in names)
            return cls(spec, sorted(names, key=int) if is_numeric else names)
        if not seen.present[0]:
            return cls(spec, [], np.zeros(0), np.zeros(0))
        return cls(spec, *(_of_dates(seen) if spec.kind == "date" else _of_numbers(seen)))

    def codes(self, column: pa.Array) -> Array:
        others = len(self.names)
        if self.lows is None or self.highs is None:
            codes = looked_up(column, positions(column.dictionary, strings(self.names)), others + 1)
            return np.where(codes < 0, others, codes).astype(np.int32)
        values = _numbers(column)
        codes = self.lows.searchsorted(values, "right") - 1
        is_inside = values <= np.append(self.highs, -np.inf)[codes]
        return np.where(is_inside, codes, others + np.isnan(values)).astype(np.int32)

    def name(self, code: int) -> str:
        return [*self.names, OTHERS, MISSING][code]


def grouped(codes: Array) -> Iterator[tuple[int, Array]]:
    """Each code, and the rows that have it."""
    order = codes.argsort(kind="stable")
    distinct, starts = np.unique(codes[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts[1:]), strict=True)


def _numbers(column: pa.Array) -> Array:
    return np.where(valid(column), to_numpy(column).astype(np.float64), np.nan)


def _of_numbers(seen: Sketch) -> tuple[list[str], Array, Array]:
    points = np.unique([*seen.points[0][seen.mass[0] > 0], seen.low[0], seen.high[0]])
    if len(points) <= FEW_NUMBERS:
        return [*map(_written, points)], points, points
    cuts = np.unique([seen.quantile(k / RANGES) for k in range(1, RANGES)])
    # A value that many rows share, such as 0, ends its range, so that it does not swallow all those above it.
    cuts = _rounded(points[points.searchsorted(cuts, "right").clip(max=len(points) - 1)], points)
    # Such a value may also leave just a sliver for the next range, which then joins the one after it.
    below = np.array([seen.mass[0][seen.points[0] < cut].sum() for cut in cuts]) / seen.mass[0].sum()
    cuts = cuts[np.diff(below, prepend=-1) > 0.3 / RANGES]
    shown = [*map(_written, cuts)]
    names = [f"under {shown[0]}", *(f"{a} to under {b}" for a, b in pairwise(shown)), f"{shown[-1]} or more"]
    return names, np.append(-np.inf, cuts), np.full(len(names), np.inf)


def _rounded(cuts: Array, points: Array) -> Array:
    """To the fewest digits that leave about the same rows in each range."""
    for digits in range(2, 17):
        short = np.array([float(f"{cut:.{digits}g}") for cut in cuts])
        if np.abs(points.searchsorted(short) - points.searchsorted(cuts)).max() <= len(points) // 100:
            break
    return np.unique(short)


def _written(value: float) -> str:
    """A number that was stored in single precision is written with no more digits than it has."""
    return f"{value:.7g}" if value % 1 and value == float(np.float32(value)) else f"{value:.15g}"


def _of_dates(seen: Sketch) -> tuple[list[str], Array, Array]:
    """A few dates far from the rest, such as 9999-12-31 for never, go to the others."""
    first, last = seen.quantile(0.01), seen.quantile(0.99)
    reach = last - first + DAY
    first, last = max(seen.low[0], first - reach), min(seen.high[0], last + reach)
    points = np.unique([*seen.points[0][seen.mass[0] > 0], seen.low[0], seen.high[0]])
    usual = points[(points >= first) & (points <= last)]
    days = np.unique(usual // DAY)
    if len(days) <= FEW_NUMBERS:  # Such as monthly snapshots.
        unit = "day"
    else:
        unit, days = period_for(days[-1] - days[0]), np.arange(days[0], days[-1] + 1)
    starts = np.unique(period_starts(days.astype(np.int64) * DAY, unit))
    if len(starts) > MOST_SEGMENTS:
        starts, counts = np.unique(period_starts(usual.astype(np.int64), unit), return_counts=True)
        starts = np.sort(starts[np.argsort(-counts, kind="stable")[:MOST_SEGMENTS]])
    length = {"day": 1, "week": 7, "month": 31, "year": 366}[unit]
    ends = period_starts((starts + length) * DAY, unit)
    texts = np.datetime_as_string(starts.astype("datetime64[D]")).tolist()
    names = [
        f"week of {text}" if unit == "week" else text[: {"month": 7, "year": 4}.get(unit)] for text in texts
    ]
    return names, starts * float(DAY), np.nextafter(ends * float(DAY), -np.inf)
