"""What tells a broken feed from a season or a partition, by the values of one column."""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nncore.evaluation.placeholders import placeholder
from nncore.features.drift_counts import Counts, DriftCounts
from nncore.features.feature import Feature
from nncore.features.partitions import Variation, names_a_partition, names_a_period

#: Fewer rows than this say nothing of a feed. One customer's rows may be alike, so a constant needs more.
FEWEST_ROWS, FEWEST_CONSTANT_ROWS = 10, 30
#: Rows like the training rows must give the fault with less than this probability.
CHANCE = 1e-6
#: A column is empty, or wholly unseen, if the share of its values that are there, or known, has fallen to this.
LEFT = 0.1
#: From this share of the rows on, a placeholder makes a broken feed. The training sample may have missed a rarer one.
PLACEHOLDERS = 0.01
#: If new rows were expected to have more unseen values than this, new values are in the column's nature.
OPEN_VOCABULARY = 0.1
#: An input may be so many times as large as the largest training partition in which a column was constant or empty.
LARGER = 4
#: A change of unit multiplies the typical size of the values, and keeps the standard deviation of their logarithms.
#: The smaller the factor, the more is asked. Each entry has the least factor, the least shift in those standard
#: deviations, and the most that the standard deviation may change by.
UNIT_CHANGES = ((2, 5, 1.25), (8, 1.8, 2.5), (50, 1, math.inf))
#: A seasonal column is spared the first of those. One that grew or fell during training is held only to this.
LARGE_UNIT_CHANGES = ((50, 1, 2.5),)
#: A year's rows hold each of its months, so no month has more than 12 times the year's share of any bin.
MONTHS = 12
#: Drift is strong if this share of the rows is beyond that bound.
STRONG = 0.2


class Change(NamedTuple):
    column: str
    measure: str
    value: float
    limit: float
    message: str


@dataclass(frozen=True)
class Feed:
    """One column of one input, beside the same column of the training rows."""

    feature: Feature
    reference: DriftCounts
    seen: DriftCounts
    #: None for a version in format 1, which did not record it.
    variation: Variation | None
    is_entity: bool
    path: str

    @property
    def name(self) -> str:
        return self.feature.spec.name

    @property
    def old(self) -> Counts:
        return self.reference.columns[self.name]

    @property
    def new(self) -> Counts:
        return self.seen.columns[self.name]

    def fault(self) -> Change | None:
        return self._empty() or self._unseen() or self._constant() or self._placeholder() or self._rescaled()

    def reach(self, fault: Change) -> float:
        """How many times as far out a fault puts its values. A season or a trend may look like another scale."""
        is_sure = self._is_steady() or fault.measure in ("placeholder", "swapped")
        return self.feature.reach(self.new) if is_sure else 1.0

    def _is_steady(self) -> bool:
        """Whether the training rows are known to have shown neither seasons nor a trend."""
        return bool(self.variation and not (self.variation.seasonal or self.variation.trending))

    def moves_by_nature(self) -> bool:
        """Whether its values are those of another period or partition, which is no news."""
        return names_a_period(self.name) or self._is_one_partition()

    def is_strong(self, measure: str) -> bool:
        """Whether a change is more than any month of the training rows could show."""
        variation = self.variation or Variation()
        if measure == "missing":
            then, now = self.old.missing / self.reference.rows, self.new.missing / self.seen.rows
            return not self._may_be_empty() and now - then >= STRONG and now >= min(MONTHS * then, 0.9)
        if variation.trending or (variation.seasonal and measure == "distribution"):
            return False
        if measure == "unseen":
            return self.new.unseen / self.seen.rows - MONTHS * self.old.unseen / self.reference.rows >= STRONG
        old, new = (self.feature.present_bins(c, c.missing / rows) for c, rows in self._sides())
        beyond = np.maximum(new / max(new.sum(), 1) - MONTHS * old / max(old.sum(), 1), 0).sum()
        return not names_a_partition(self.name) and bool(beyond >= STRONG)

    def _sides(self) -> tuple[tuple[Counts, int], ...]:
        return (self.old, self.reference.rows), (self.new, self.seen.rows)

    def _may_be_empty(self) -> bool:
        largest = self.variation.empty_rows if self.variation else 0
        return self.feature.spec.optional or self.seen.rows <= LARGER * largest

    def _is_one_partition(self) -> bool:
        """Whether it has one value, and for a reason."""
        if (value := self.new.values.sole) is None:
            return False
        is_hive = f"/{self.name}=".casefold() in self.path.casefold()
        if names_a_partition(self.name) or self.is_entity or is_hive:
            return True
        if isinstance(value, str) and _is_named(value, self.path):
            return True
        if self.variation:
            return self.seen.rows <= LARGER * self.variation.constant_rows
        others = (counts for name, counts in self.seen.columns.items() if names_a_partition(name))
        # Format 1 tells nothing of partitions. In a file of one day or place, a plausible value may be its own.
        is_plausible = bool(value) and not self.new.unseen and self.new.bins[1:-1].any()
        return bool(is_plausible) and any(counts.values.sole is not None for counts in others)

    def _empty(self) -> Change | None:
        then, now = (counts.missing / rows for counts, rows in self._sides())
        limit = 1 - LEFT * (1 - then)
        if now < limit or self._may_be_empty() or self._is_chance(then, now, self.seen.rows):
            return None
        return Change(self.name, "missing", now - then, limit - then, rate(self.name, "missing", then, now))

    def _unseen(self) -> Change | None:
        then, now = (counts.unseen / max(rows - counts.missing, 1) for counts, rows in self._sides())
        if now < 1 - LEFT or then > OPEN_VOCABULARY or self.new.unseen < FEWEST_ROWS:
            return None
        if self.is_entity or self.moves_by_nature() or (self.variation and self.variation.trending):
            return None
        then, now = (counts.unseen / rows for counts, rows in self._sides())
        return Change(
            self.name, "unseen", now - then, (1 - LEFT) * now - then, rate(self.name, "unseen", then, now)
        )

    def _constant(self) -> Change | None:
        value, present = self.new.values.sole, self.seen.rows - self.new.missing
        if value is None or present < FEWEST_CONSTANT_ROWS or self.moves_by_nature():
            return None
        old, new = (self.feature.present_bins(c, c.missing / rows) for c, rows in self._sides())
        # The value's bin may hold others too, so this is the most that the value can have had.
        then = float(old[new.argmax()] / max(old.sum(), 1))
        if then > 1 - LEFT or self._is_chance(then, 1, present):
            return None
        shown = repr(value[:60]) if isinstance(value, str) else f"{value:g}"
        shown = "the same" if self.feature.spec.kind == "text" else shown
        where = "every row that has a value" if self.new.missing else "every row"
        message = (
            f"{self.name} is {shown} in {where}, against at most {max(then, 0.01):.0%} of rows in training."
        )
        return Change(self.name, "constant", 1 - then, LEFT, message)

    def _placeholder(self) -> Change | None:
        if self.feature.spec.kind != "number" or self.moves_by_nature():
            return None
        if not (found := placeholder(self.old.values, self.new.values, is_steady=self._is_steady())):
            return None
        (value, count), sampled = found, int(self.new.bins.sum())
        if count < max(FEWEST_ROWS, PLACEHOLDERS * sampled) or self._is_chance(0, count / sampled, sampled):
            return None
        message = (
            f"{self.name} is {value} in {count / sampled:.0%} of rows, which looks like a placeholder for a "
            f"missing value. In training it ran from {self.old.values.low:g} to {self.old.values.high:g}."
        )
        return Change(self.name, "placeholder", count / sampled, PLACEHOLDERS, message)

    def _rescaled(self) -> Change | None:
        if self.new.values.nonzero < FEWEST_ROWS or names_a_partition(self.name):
            return None
        old, new = (
            self.feature.training_values(self.old, self.old.missing / self.reference.rows),
            self.new.values,
        )
        if old.nonzero < FEWEST_ROWS:
            return None
        shift, spreads = abs(new.log_mean - old.log_mean), sorted((old.log_spread, new.log_spread))
        error = 3 * old.log_spread * math.sqrt(1 / old.nonzero + 1 / new.nonzero)
        variation, has_shrunk = self.variation or Variation(), new.log_mean < old.log_mean
        if has_shrunk and self._is_one_partition():
            return None
        # Values around 0, such as winter temperatures, are small without being in another unit.
        is_free = variation.trending or (has_shrunk and new.low < 0 < new.high)
        rules = LARGE_UNIT_CHANGES if is_free else UNIT_CHANGES[variation.seasonal :]
        for factor, deviations, reshaped in rules:
            is_far = shift >= max(math.log(factor), deviations * old.log_spread, error)
            if is_far and (spreads[1] + 1e-3) / (spreads[0] + 1e-3) <= reshaped:
                now, then = (f"{float(f'{math.exp(v.log_mean):.3g}'):,.12g}" for v in (new, old))
                message = (
                    f"{self.name} is on another scale: its typical size is {now}, against {then} in training."
                )
                return Change(self.name, "scale", math.exp(min(shift, 700)), factor, message)
        return None

    def _is_chance(self, then: float, now: float, rows: int) -> bool:
        """Whether rows that each have a property with probability `then` may show it in the share `now`."""
        then = (then * self.reference.rows + 1) / (self.reference.rows + 2)
        divergence = sum(q * math.log(q / p) for p, q in ((then, now), (1 - then, 1 - now)) if q > 0)
        return now <= then or rows * divergence < -math.log(CHANCE)  # Chernoff's bound.


def rate(column: str, measure: str, then: float, now: float) -> str:
    state = "is missing" if measure == "missing" else "has an unseen value"
    return f"{column} {state} in {now:.0%} of rows, against {then:.0%} in training."


def _is_named(value: str, path: str) -> bool:
    """Whether the name of a file or of its folder holds the value, as `basic/0.csv` and `basic.csv` do."""
    words, named = (
        " ".join(re.findall(r"[^\W_]+", text.casefold())) for text in (value, "/".join(path.split("/")[-2:]))
    )
    return bool(words) and not words.isdecimal() and f" {words} " in f" {named} "
