"""The metrics of stored scores, as sums over rows. All that judging served scores knows of classes is here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from nncore.evaluation.metrics import flagging
from nncore.evaluation.ranking import curves, rank_bins, rank_places, ranking
from nncore.evaluation.served_amounts import AmountJudge
from nncore.features.buffers import list_parts, strings, text_bytes, to_numpy
from nncore.features.columns import ColumnSpec
from nncore.features.target import Target
from nncore.features.vocabulary import looked_up, positions
from nncore.network.targets import one_hot
from nncore.network.theta import Array
from nncore.sources.convert import convert

PROBABILITY, PREDICTION = "probability_", "prediction"
#: A stored probability may be 0, as is that of a class which the version did not know.
LEAST_PROBABILITY = 1e-15


@dataclass(frozen=True, eq=False)
class Figures:
    rows: int
    m: float
    #: The weighted sums of the right predictions, of a guess's, of the log loss and of a guess's.
    sums: Array
    #: For two classes, the weights of the rows that are positive, that are predicted so, and that are both.
    positives: Array
    units: int
    #: The histogram of `Outcomes.ranks`, as its places that are not empty and their weights: there is one for each
    #: version in each period.
    places: Array
    weights: Array

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.rows + other.rows,
            self.m + other.m,
            self.sums + other.sums,
            self.positives + other.positives,
            self.units,
            *_counted(np.append(self.places, other.places), np.append(self.weights, other.weights)),
        )

    @property
    def _ranks(self) -> Array:
        ranks = np.bincount(self.places, self.weights, 2 * self.units * rank_bins(self.units))
        return ranks.reshape(self.units, 2, -1)

    def metrics(self, target: Target) -> dict[str, Any]:
        accuracy, guess_accuracy, log_loss, guess_log_loss = (self.sums / self.m).tolist()
        return {
            "rows": self.rows,
            "log_loss": log_loss,
            "guess_log_loss": guess_log_loss,
            "accuracy": accuracy,
            "guess_accuracy": None if target.multilabel else guess_accuracy,
            **(ranking(self._ranks, target) if len(self.places) else {}),
            **(flagging(self.positives, self.m) if target.is_binary else {}),
        }

    def plotted(self, target: Target) -> dict[str, Any]:
        return curves(self._ranks, target)

    def brief(self) -> Self:
        """Without the histogram of several output units, which is too large to keep for each segment."""
        return self if self.units == 1 else replace(self, places=np.zeros(0, np.intp), weights=np.zeros(0))


@dataclass(frozen=True, eq=False)
class Judge:
    """Holds scores against labels, over the classes of every version that made some."""

    target: Target

    @classmethod
    def of(cls, target: Target, others: Sequence[Target], columns: Sequence[str]) -> Self:
        """The classes of a pruned version are known only by the columns of the scores."""
        names, more = list(target.names), [name for other in others for name in other.names]
        more += [column.removeprefix(PROBABILITY) for column in columns if column.startswith(PROBABILITY)]
        for name in sorted(set(more).difference(names)):
            if positions(strings([name]), strings(names))[0] < 0:
                names.append(name)
        return cls(replace(target, names=names))

    @cached_property
    def _names(self) -> pa.Array:
        return strings(self.target.names)

    def columns(self, names: Sequence[str]) -> list[str]:
        """Those that `figures` needs, of a part's."""
        found = [name for name in names if name.startswith(PROBABILITY)]
        places = positions(strings([name.removeprefix(PROBABILITY) for name in found]), self._names)
        return [PREDICTION, *(name for name, place in zip(found, places, strict=True) if place >= 0)]

    def packed(self, labels: pa.Array, where: str) -> pa.Array:
        """Each row's label as bytes, which is how it goes through the join."""
        codes = np.ascontiguousarray(
            self.target.codes(labels, where), np.uint8 if self.target.multilabel else np.int32
        )
        width = codes.nbytes // len(labels)
        return pa.Array.from_buffers(pa.binary(width), len(labels), [None, pa.py_buffer(codes)])

    def figures(self, scores: pa.RecordBatch, packed: pa.Array, weights: Array, guess: Target) -> Figures:
        """Guessing gives every row the shares that the classes had in the training rows of `guess`."""
        target, (data, bounds) = self.target, text_bytes(packed)
        data = data[bounds[0] : bounds[-1]]
        labels = data.reshape(len(packed), -1) if target.multilabel else data.view(np.int32)
        columns = [name for name in scores.schema.names if name.startswith(PROBABILITY)]
        stored = np.column_stack([to_numpy(scores[name], 0) for name in columns])
        p = self._by_class([name.removeprefix(PROBABILITY) for name in columns], stored)
        prior = self._by_class(
            guess.names, np.array([guess.prior or [1 / len(guess.names)] * len(guess.names)])
        )
        yes = p[:, -target.units :]
        no = p[:, :1] if target.units < len(target.names) else 1 - yes
        odds = np.log(yes.clip(LEAST_PROBABILITY)) - np.log(no.clip(LEAST_PROBABILITY))
        places = rank_places(odds, one_hot(labels, target.units, np.intp))
        chosen = self._chosen(scores[PREDICTION])
        right, guessed = (
            (each == labels).reshape(len(p), -1).all(axis=1) for each in (chosen, prior.argmax())
        )
        losses = (self._losses(each, labels) for each in (p, np.broadcast_to(prior, p.shape)))
        positive, flagged = ((each == target.positive).reshape(len(p), -1)[:, 0] for each in (labels, chosen))
        return Figures(
            len(p),
            float(weights.sum()),
            np.stack([right, guessed, *losses]) @ weights,
            np.stack([positive, flagged, positive & flagged]) @ weights,
            target.units,
            *_counted(places.ravel(), np.repeat(weights, target.units)),
        )

    def _by_class(self, names: Sequence[str], values: Array) -> Array:
        """Two columns may be one class in two spellings, of which each row has one."""
        result = np.zeros((len(values), len(self.target.names)))
        for place, column in zip(positions(strings(names), self._names), values.T, strict=True):
            if place >= 0:
                result[:, place] += column
        return result

    def _losses(self, p: Array, labels: Array) -> Array:
        right = np.where(labels, p, 1 - p) if self.target.multilabel else p[np.arange(len(p)), labels, None]
        return np.asarray(-np.log(right.clip(LEAST_PROBABILITY)).mean(axis=1))

    def _chosen(self, predictions: pa.Array) -> Array:
        start, items = list_parts(predictions) if self.target.multilabel else (None, predictions)
        items = convert(items, ColumnSpec(PREDICTION, "category", spelling=self.target.spelling))[0]
        codes = looked_up(items, positions(items.dictionary, self._names), -1)
        if start is None:
            return codes
        chosen = np.zeros((len(predictions), len(self.target.names) + 1), np.uint8)
        chosen[np.repeat(np.arange(len(predictions)), np.diff(start)), codes] = 1
        return chosen[:, :-1]


AnyJudge = Judge | AmountJudge


def judge_for(target: Target, others: Sequence[Target] = (), columns: Sequence[str] = ()) -> AnyJudge:
    return Judge.of(target, others, columns) if target.names else AmountJudge(target)


def _counted(places: Array, weights: Array) -> tuple[Array, Array]:
    distinct, which = np.unique(places, return_inverse=True)
    return distinct, np.bincount(which, weights, len(distinct))
