"""Judging the drift of each input. Inputs that are too small to be judged alone are judged together."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from nncore.evaluation import drift
from nncore.evaluation.feeds import CHANCE
from nncore.evaluation.placeholders import placeholder
from nncore.evaluation.reliance import reliance_of
from nncore.features.drift_counts import DriftCounts
from nncore.kernels.shapes import Array
from nncore.scoring import pools
from nncore.scoring.hold import Fault, Finding, Holds
from nncore.scoring.piece import pack_counts, unpack_counts
from nncore.scoring.pools import Pool, Sample
from nncore.sources import Names

if TYPE_CHECKING:
    from nncore.model import Model

#: An input with so many rows shows a fault by itself. A smaller one is also judged together with others.
ENOUGH_ROWS = 500
#: A table's new rows are unusual by nature, as new customers have no history. They are a broken feed only if the whole
#: table has so many times as many rows of their kind as the training rows would give it.
EXCESS = 1.5


class Judge:
    """Finds the inputs with a broken feed, or with strong drift too if it is `strict`."""

    def __init__(self, model: Model, exempt: Collection[str], strict: bool, holds: Holds) -> None:
        self.model, self.exempt, self.strict = model, drift.exempted_columns(model, exempt), strict
        self.holds, self.faults = holds, dict(holds.faults)
        #: The finding against each input, and the name of its fault, by URL.
        self.against: dict[str, tuple[Finding, str]] = {}

    def judge(self, samples: list[Sample], overall: list[Finding]) -> Holds:
        """Fill `against`, and return the note for later runs. `overall` has the findings of all samples together."""
        if not self.model.reference:
            return self.holds
        samples = [sample for sample in samples if sample.input.rows]
        for sample in samples:
            for finding in self._grave(counts := sample.counts, sample)[:1]:
                self._hold(sample, finding, counts)
        small = sorted((s for s in samples if s.input.rows < ENOUGH_ROWS), key=lambda s: s.arrival)
        for pool in pools.windows(self._free(small)):
            self._together(pool)
        for column in dict.fromkeys(finding["column"] for finding in overall if finding["reliance"]):
            if reliance_of(self.model).leans_on(column):
                for pool in pools.alike(self._free(small), column):
                    self._together(pool)
        if sum(sample.input.rows for sample in self._free(small)) < ENOUGH_ROWS:
            for pool in pools.with_recent(self._free(small), self.holds.recent):
                self._together(pool)
        self._by_known_faults(small)
        return replace(
            self.holds, faults=self.faults, recent=pools.recent(self.holds.recent, self._free(small))
        )

    def _free(self, samples: Iterable[Sample]) -> list[Sample]:
        return [sample for sample in samples if sample.input.url not in self.against]

    def _matters(self, finding: Finding) -> bool:
        return finding["column"] not in self.exempt and (
            finding["broken"] or (self.strict and finding["strong"])
        )

    def _grave(self, counts: DriftCounts, last: Sample) -> list[Finding]:
        """The findings that hold rows back. Some columns are constant by their nature, as a partition is."""
        fixed = Names([*last.input.partitions, *last.fixed])
        return [
            finding
            for finding in drift.findings(self.model, counts, self.exempt, last.input.url)
            if self._matters(finding)
            and not (finding["measure"] == "constant" and fixed.match(finding["column"]))
            and (last.among is None or self._is_in_excess(finding, counts, last.among.counts))
        ]

    def _is_in_excess(self, finding: Finding, changed: DriftCounts, whole: DriftCounts) -> bool:
        reference, measure = self.model.reference, finding["measure"]
        assert reference
        old, new, table = (each.columns[finding["column"]] for each in (reference, changed, whole))
        if measure in ("missing", "unseen"):
            return bool(
                getattr(table, measure) / whole.rows > EXCESS * getattr(old, measure) / reference.rows
            )
        if measure == "placeholder":  # The training rows had none.
            return True
        gained = _gained(old.bins, new.bins)
        return bool(
            table.bins[gained].sum() / table.bins.sum() > EXCESS * old.bins[gained].sum() / old.bins.sum()
        )

    def _hold(self, sample: Sample, finding: Finding, counts: DriftCounts) -> None:
        column, measure = finding["column"], finding["measure"]
        if sample.among:
            finding = finding | {"message": f"Among the new and changed rows, {finding['message']}"}
        name = f"{measure} {counts.columns[column].values.sole if measure == 'constant' else ''} of {column}"
        if name not in self.faults or self.faults[name].finding["broken"] < finding["broken"]:
            self.faults[name] = Fault(finding, pack_counts(counts), set())
        self.faults[name].feeds.add(sample.feed)
        self.against[sample.input.url] = finding, name

    def _together(self, pool: Pool) -> None:
        if not self._free(pool.members):
            return
        for finding in self._grave(pool.counts, pool.members[-1]):
            # The rows of one input may be alike, as one customer's are, so here only the inputs count as evidence.
            if (
                finding["measure"] in ("constant", "missing")
                and (1 - finding["value"]) ** pool.inputs > CHANCE
            ):
                continue
            for sample in self._free(pool.members):
                if self._shares(sample, finding, pool.counts):
                    self._hold(sample, finding, pool.counts)

    def _by_known_faults(self, small: list[Sample]) -> None:
        """A small input shows too little by itself to be released, if it was held or its feed is broken."""
        was_held = {held.fingerprint for held in self.holds.inputs.values()}
        for fault in [fault for fault in self.faults.values() if self._matters(fault.finding)]:
            counts = unpack_counts(fault.counts)
            for sample in self._free(small):
                in_feed = fault.finding["broken"] and sample.feed in fault.feeds
                is_suspect = in_feed or sample.input.fingerprint in was_held
                if is_suspect and self._shares(sample, fault.finding, counts):
                    self._hold(sample, fault.finding, counts)

    def _shares(self, sample: Sample, finding: Finding, counts: DriftCounts) -> bool:
        """Whether an input is more like the rows that showed a fault than like the training rows."""
        column, reference, rows = finding["column"], self.model.reference, sample.input.rows
        if not (reference and column in reference.columns and (own := sample.counts.columns.get(column))):
            return False
        old, faulty = reference.columns[column], counts.columns[column]
        match finding["measure"]:
            case "missing":
                return 2 * own.missing > rows
            case "unseen":
                return 2 * own.unseen > rows - own.missing
            case "constant":
                return bool(own.values.sole == faulty.values.sole)
            case "placeholder":
                return bool(placeholder(old.values, own.values))
            case "scale":
                [feature] = [each for each in self.model.encoder.features if each.spec.name == column]
                usual = feature.training_values(old, old.missing / reference.rows)
                if not (own.values.nonzero and usual.nonzero):
                    return False
                shift = faulty.values.log_mean - usual.log_mean
                return abs(shift) >= math.log(2) and (own.values.log_mean - usual.log_mean) / shift > 0.5
        return bool(2 * own.bins[_gained(old.bins, faulty.bins)].sum() > own.bins.sum())


def _gained(old: Array, new: Array) -> Array:
    """The bins that have a larger share of the new histogram than of the old."""
    return np.asarray(new * old.sum() > old * new.sum())
