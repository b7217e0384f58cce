"""Judging the drift of each input. Inputs that are too small to be judged alone are judged together."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from nncore.evaluation import drift
from nncore.features.drift_counts import Counts, DriftCounts
from nncore.scoring.hold import Fault, Finding, Holds, cause_of
from nncore.scoring.piece import Receipt, pack_counts, total_counts, unpack_counts
from nncore.sources import Names
from nncore.store.state import Input

if TYPE_CHECKING:
    from nncore.model import Model

#: An input with so many rows shows a fault by itself. A smaller one is also judged together with others.
ENOUGH_ROWS = 500
#: Small inputs are pooled in windows of so many rows, then of twice as many, and so on.
WINDOW_ROWS = 50
#: So many windows of earlier runs are pooled with a run's small inputs, for a feed that brings a few rows a run.
RECENT_WINDOWS = 6
#: Small inputs that each have one value stand out if they have so many times the rows that chance would give.
CHANCE_FACTOR = 4


@dataclass(eq=False)
class Sample:
    """One scored input. Its counts stay packed, so that many thousands take little memory."""

    input: Input
    receipts: list[Receipt]
    #: The columns that have one value in it because the inputs are split by them.
    split_by: set[str] = field(default_factory=set)

    @property
    def counts(self) -> DriftCounts:
        return total_counts(self.receipts)

    @property
    def feed(self) -> str:
        """Its URL without numbers, dates and random names: what the files of one feed have in common."""
        return re.sub(r"[0-9a-f-]{8,}|\d+", "#", self.input.url)


class Judge:
    """Finds the inputs with a broken feed, or with strong drift too if it is `strict`."""

    def __init__(self, model: "Model", exempt: Collection[str], strict: bool, holds: Holds) -> None:
        self.model, self.exempt, self.strict, self.holds = model, set(exempt), strict, holds
        self.faults = dict(holds.faults)
        #: The finding against each input, by URL.
        self.against: dict[str, Finding] = {}

    def judge(self, samples: list[Sample], overall: list[Finding]) -> Holds:
        """Fill `against`, and return the note for later runs. `overall` has the findings of all samples together."""
        samples = [sample for sample in samples if sample.input.rows]
        self._find_splits(samples)
        causes = {held.fingerprint: held.cause for held in self.holds.inputs.values()}
        for sample in samples:
            self._alone(sample, causes.get(sample.input.fingerprint))
        small = sorted(self._free(s for s in samples if s.input.rows < ENOUGH_ROWS), key=_arrival)
        for group in _groups(small):
            for members, counts in _windows(group):
                self._together(members, counts)
        for column in dict.fromkeys(finding["column"] for finding in overall):
            for members in _uniform(self._free(small), column):
                self._together(members, _total(members))
        self._with_recent(self._free(small))
        for fault in list(self.faults.values()):
            if fault.finding["broken"]:
                feeds = set(fault.feeds)
                members = [sample for sample in self._free(small) if sample.feed in feeds]
                self._like(members, fault.finding, unpack_counts(fault.counts))
        return replace(self.holds, faults=self.faults, recent=_recent(self.holds.recent, self._free(small)))

    def _free(self, samples: Iterable[Sample]) -> list[Sample]:
        return [sample for sample in samples if sample.input.url not in self.against]

    def _grave(self, counts: DriftCounts, members: list[Sample]) -> list[Finding]:
        exempt = self.exempt.union(*(sample.split_by for sample in members))
        found = drift.findings(self.model, counts, exempt)
        return [finding for finding in found if finding["broken"] or (self.strict and finding["strong"])]

    def _hold(self, sample: Sample, finding: Finding, counts: DriftCounts) -> None:
        self.against[sample.input.url] = finding
        if (cause := cause_of(finding)) not in self.faults:
            self.faults[cause] = Fault(finding, pack_counts(counts), [])
        if sample.feed not in (fault := self.faults[cause]).feeds:
            self.faults[cause] = replace(fault, feeds=[*fault.feeds, sample.feed])

    def _find_splits(self, samples: list[Sample]) -> None:
        """A column has one value in a sound input if it is a Hive folder, or if there is a file for each value."""
        single: dict[str, list[Sample]] = defaultdict(list)
        values = defaultdict(set)
        large = [sample for sample in samples if sample.input.rows >= WINDOW_ROWS]
        for sample in large:
            for column, counts in sample.counts.columns.items():
                if len(used := np.flatnonzero(counts.bins)) == 1 and not (counts.missing or counts.unseen):
                    single[column].append(sample)
                    values[column].add(int(used[0]))
        for column, some in single.items():
            varied = len(values[column]) > 1 and 2 * len(some) > len(large)
            if varied and not any(
                f["column"] == column and f["broken"] for f in self._grave(_total(some), [])
            ):
                for sample in some:
                    sample.split_by.add(column)
        for sample in samples:
            if sample.input.partitions:
                names = Names(list(sample.input.partitions))
                sample.split_by.update(spec.name for spec in self.model.specs if names.match(spec.name))

    def _alone(self, sample: Sample, earlier_cause: str | None) -> None:
        """An input that was held, perhaps with others, stays held while it looks as it did, however small it is."""
        found = self._grave(counts := sample.counts, [sample])
        if earlier_cause and not found:
            counts = _repeated(counts, ENOUGH_ROWS)
            found = [each for each in self._grave(counts, [sample]) if cause_of(each) == earlier_cause]
        if found:
            self._hold(sample, found[0], counts)

    def _together(self, members: list[Sample], counts: DriftCounts) -> None:
        if free := self._free(members):
            for finding in self._grave(counts, members):
                self._like(self._free(free), finding, counts)

    def _like(self, samples: list[Sample], finding: Finding, counts: DriftCounts) -> None:
        """Hold the samples that share a fault: it stays when their rows outnumber those that showed it."""
        for sample in samples:
            mixed = counts + _repeated(sample.counts, 3 * counts.rows)
            if cause_of(finding) in map(cause_of, self._grave(mixed, [sample])):
                self._hold(sample, finding, counts)

    def _with_recent(self, small: list[Sample]) -> None:
        if small and sum(sample.input.rows for sample in small) < ENOUGH_ROWS:
            counts = _total(small)
            for window in reversed(self.holds.recent):
                counts += unpack_counts(window)
                self._together(small, counts)


def _arrival(sample: Sample) -> tuple[int, str]:
    """A local file's stamp is the time of its last change. Elsewhere the names give the order."""
    return int(sample.input.stamp) if sample.input.stamp.isdecimal() else 0, sample.input.url


def _total(samples: list[Sample]) -> DriftCounts:
    return total_counts(receipt for sample in samples for receipt in sample.receipts)


def _repeated(counts: DriftCounts, rows: int) -> DriftCounts:
    """The counts of the same rows over and over, until there are at least so many."""
    while counts.rows < rows:
        counts += counts
    return counts


def _groups(small: list[Sample]) -> list[list[Sample]]:
    """The inputs of each feed, those of each folder, and all of them."""
    feeds, folders = defaultdict(list), defaultdict(list)
    for sample in small:
        feeds[sample.feed].append(sample)
        folders[sample.input.url.rpartition("/")[0]].append(sample)
    distinct = dict.fromkeys(map(tuple, [*feeds.values(), *folders.values(), small]))
    return [list(group) for group in distinct if len(group) > 1]


def _windows(group: list[Sample]) -> Iterator[tuple[list[Sample], DriftCounts]]:
    """Runs of adjacent inputs with their counts, from short ones up to all, since a feed may break at any time."""
    stack: list[tuple[list[Sample], DriftCounts]] = []
    members: list[Sample] = []
    counts = DriftCounts()
    for sample in group:
        members, counts = [*members, sample], counts + sample.counts
        if counts.rows >= WINDOW_ROWS or sample is group[-1]:
            yield members, counts
            while stack and (stack[-1][1].rows < 2 * counts.rows or sample is group[-1]):
                earlier, their_counts = stack.pop()
                members, counts = earlier + members, their_counts + counts
                yield members, counts
            stack.append((members, counts))
            members, counts = [], DriftCounts()


def _uniform(small: list[Sample], column: str) -> Iterator[list[Sample]]:
    """Groups of inputs whose rows are all alike in a column, far more often than by chance.

    These show a broken feed whose files lie among sound ones and have the same kind of name.
    """
    kinds: dict[tuple[int, ...], list[Sample]] = defaultdict(list)
    cells: dict[int, int] = defaultdict(int)
    for sample in small:
        if counts := sample.counts.columns.get(column):
            for cell, rows in (own := _cells(counts)).items():
                cells[cell] += rows
            if len(own) <= 2:  # Numbers on another scale fill the two outer bins.
                kinds[tuple(own)].append(sample)
    sizes, total = np.array([sample.input.rows for sample in small]), max(sum(cells.values()), 1)
    for kind, members in kinds.items():
        share = sum(cells[cell] for cell in kind) / total
        if sum(sample.input.rows for sample in members) > CHANCE_FACTOR * (sizes * share**sizes).sum():
            yield members


def _cells(counts: Counts) -> dict[int, int]:
    """The rows in each bin that has any. Missing and unseen values are bins -1 and -2."""
    cells = {-1: counts.missing, -2: counts.unseen} | dict(enumerate(counts.bins.tolist()))
    return {cell: rows for cell, rows in cells.items() if rows}


def _recent(windows: list[str], published: list[Sample]) -> list[str]:
    if not published:
        return windows
    latest = [*map(unpack_counts, windows)]
    for sample in published[-RECENT_WINDOWS * WINDOW_ROWS :]:
        is_open = latest and latest[-1].rows < WINDOW_ROWS
        latest = [*latest[:-1], latest[-1] + sample.counts] if is_open else [*latest, sample.counts]
    return [*map(pack_counts, latest[-RECENT_WINDOWS:])]
