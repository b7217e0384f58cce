"""The figures of each segment, from scores that were served or that are made for the purpose."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa

from nncore.evaluation.segments import Segments, grouped
from nncore.evaluation.served_figures import AnyJudge, judge_for
from nncore.features.buffers import from_numpy
from nncore.features.target import Target
from nncore.model import Model
from nncore.network.propagation import output_rows
from nncore.network.theta import Array
from nncore.sources import Batch


@dataclass(frozen=True, eq=False)
class BySegment:
    """A judge's figures for each code. They add."""

    figures: dict[int, Any] = field(default_factory=dict)

    @classmethod
    def of_scores(
        cls,
        judge: AnyJudge,
        scores: pa.RecordBatch,
        labels: pa.Array,
        weights: Array,
        guess: Target,
        codes: Array,
    ) -> Self:
        found = {}
        for code, rows in grouped(codes):
            own = from_numpy(rows)
            found[code] = judge.figures(scores.take(own), labels.take(own), weights[rows], guess).brief()
        return cls(found)

    @classmethod
    def of_rows(cls, model: Model, batch: Batch, segments: Segments | None) -> Self:
        """Score labelled rows, a few at a time if there are many classes. Without segments, all have the code 0."""
        total, target, step = cls(), model.target, output_rows(model.network)
        judge = judge_for(target)
        for start in range(0, batch.rows, step):
            part = batch.where(np.arange(batch.rows) // step == start // step)
            scores = pa.record_batch(model.score(part.columns).columns(target.names))
            labels = judge.packed(part.columns[target.spec], part.url).cast(pa.binary())
            weights = np.ones(part.rows) if part.weights is None else part.weights
            codes = segments.codes(part.columns[segments.spec]) if segments else np.zeros(part.rows, np.int32)
            total += cls.of_scores(judge, scores, labels, weights, target, codes)
        return total

    def __add__(self, other: Self) -> Self:
        both = {code: self.figures[code] + own for code, own in other.figures.items() if code in self.figures}
        return type(self)(self.figures | other.figures | both)

    def report(self, segments: Segments | None, target: Target) -> dict[str, Any]:
        if not segments:
            return {}
        each = [{"segment": segments.name(c)} | self.figures[c].metrics(target) for c in sorted(self.figures)]
        return {"by": segments.spec.name, "by_segment": each}
