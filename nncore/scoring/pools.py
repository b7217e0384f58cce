"""The ways in which small inputs are pooled, so that a broken feed shows although none of its files does."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from nncore.features.drift_counts import Counts, DriftCounts
from nncore.scoring.piece import Receipt, pack_counts, total_counts, unpack_counts
from nncore.store.state import Input

#: Inputs are pooled in windows of so many rows, then of twice as many, and so on.
WINDOW_ROWS = 50
#: So many windows of earlier runs are pooled with a run's inputs, for a feed that brings a few rows a run.
RECENT_WINDOWS = 10
#: Inputs whose rows are all alike stand out if they have so many times the rows that chance would give them.
CHANCE_FACTOR = 4


@dataclass(eq=False)
class Sample:
    """One scored input. Its counts stay packed, so that many thousands take little memory."""

    input: Input
    receipts: list[Receipt]
    #: The columns that may have one value in it although it is sound.
    fixed: list[str] = field(default_factory=list)
    #: The whole input, if this is only its new and changed rows.
    among: Sample | None = None

    @property
    def counts(self) -> DriftCounts:
        return total_counts(self.receipts)

    @cached_property
    def feed(self) -> str:
        """Its URL without numbers, dates and random names: what the files of one feed have in common."""
        return re.sub(r"[0-9a-f-]{8,}|\d+", "#", self.input.url)

    @property
    def arrival(self) -> tuple[int, str]:
        """A local file's stamp is the time of its last change. Elsewhere the names give the order."""
        return int(self.input.stamp) if self.input.stamp.isdecimal() else 0, self.input.url


@dataclass(frozen=True)
class Pool:
    members: list[Sample] = field(default_factory=list)
    #: The counts and the number of its inputs, among which may be some of earlier runs.
    counts: DriftCounts = field(default_factory=DriftCounts)
    inputs: int = 0

    @staticmethod
    def of(members: list[Sample]) -> Pool:
        return Pool(members, total_counts(each for one in members for each in one.receipts), len(members))

    def __add__(self, other: Pool) -> Pool:
        return Pool(self.members + other.members, self.counts + other.counts, self.inputs + other.inputs)


def windows(small: list[Sample]) -> Iterator[Pool]:
    """Runs of adjacent inputs, short and long, as a feed may break at any time: of each feed, each folder, and all."""
    feeds, folders = defaultdict(list), defaultdict(list)
    for sample in small:
        feeds[sample.feed].append(sample)
        folders[sample.input.url.rpartition("/")[0]].append(sample)
    for group in dict.fromkeys(map(tuple, [*feeds.values(), *folders.values(), small])):
        stack: list[Pool] = []
        pool = Pool()
        for sample in group if len(group) > 1 else ():
            pool, is_last = pool + Pool.of([sample]), sample is group[-1]
            if pool.counts.rows >= WINDOW_ROWS or is_last:
                yield pool
                while stack and (stack[-1].counts.rows < 2 * pool.counts.rows or is_last):
                    yield (pool := stack.pop() + pool)
                stack.append(pool)
                pool = Pool()


def alike(small: list[Sample], column: str) -> Iterator[Pool]:
    """Inputs whose rows are all alike in a column, far more often than by chance, while the others' are not.

    These show a broken feed whose files lie among sound ones and have the same kind of name.
    """
    own = {sample: counts for sample in small if (counts := sample.counts.columns.get(column))}
    kinds: dict[tuple[Any, ...], list[Sample]] = defaultdict(list)
    for sample, counts in own.items():
        if kind := _kind(counts, sample.input.rows):
            kinds[kind].append(sample)
    sizes, bins = np.array([sample.input.rows for sample in own]), sum(c.bins for c in own.values())
    shares = {
        name: sum(getattr(c, name) for c in own.values()) / max(sizes.sum(), 1)
        for name in ("missing", "unseen")
    }
    single = {sample for sample, counts in own.items() if counts.values.low == counts.values.high}
    for (first, *used), members in kinds.items():
        other_single = len(single) - len(single.intersection(members))
        if len(members) < 2 or 2 * other_single > len(own) - len(members):
            continue
        share = np.asarray(bins)[used].sum() / np.sum(bins) if used else shares[first]
        if sum(sample.input.rows for sample in members) > CHANCE_FACTOR * (sizes * share**sizes).sum():
            yield Pool.of(members)


def _kind(counts: Counts, rows: int) -> tuple[Any, ...]:
    """What all rows have in common: missing, unseen, or their one value, if any, and their bins."""
    if rows in (counts.missing, counts.unseen):
        return ("missing" if rows == counts.missing else "unseen",)
    used = np.flatnonzero(counts.bins).tolist()
    # Numbers on a larger scale fill the two outer bins.
    return (counts.values.sole, *used) if 1 <= len(used) <= 2 else ()


def with_recent(small: list[Sample], earlier: list[tuple[int, str]]) -> Iterator[Pool]:
    """The inputs together with more and more of those that earlier runs published."""
    pool = Pool.of(small)
    for inputs, counts in reversed(earlier if small else []):
        yield (pool := Pool([], unpack_counts(counts), inputs) + pool)


def recent(earlier: list[tuple[int, str]], published: list[Sample]) -> list[tuple[int, str]]:
    """The last windows of published inputs, each as its number of inputs and their packed counts."""
    latest = [Pool([], unpack_counts(counts), inputs) for inputs, counts in earlier]
    for sample in published[-RECENT_WINDOWS * WINDOW_ROWS :]:
        is_open = latest and latest[-1].counts.rows < WINDOW_ROWS
        latest.append((latest.pop() if is_open else Pool()) + Pool.of([sample]))
    return [(pool.inputs, pack_counts(pool.counts)) for pool in latest[-RECENT_WINDOWS:]]
