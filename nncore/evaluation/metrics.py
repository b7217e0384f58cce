"""Metrics as sums over chunks."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from nncore.evaluation.ranking import curves, rank_bins, rank_places, ranking
from nncore.evaluation.residuals import Errors
from nncore.features.target import Target
from nncore.network.block import Block
from nncore.network.cost import Totals, cost, weighted_loss
from nncore.network.decision import Decision
from nncore.network.estimate import Estimate
from nncore.network.propagation import summed
from nncore.network.targets import one_hot
from nncore.network.theta import Array, Network

CONFUSED_CLASSES = 200


def weighted_sum(values: Array, block: Block) -> float:
    return float((values if block.weights is None else values * block.weights).sum(dtype=np.float64))


def summed_losses(network: Network, decisions: list[Decision], block: Block) -> Array:
    """The summed loss of a block under each decision."""

    def each(rows: Block, z: Array) -> Array:
        assert rows.labels is not None
        return np.array([weighted_sum(d.row_losses(network, z, rows.labels), rows) for d in decisions])

    return summed(network, block, each)


def mean_loss(network: Network, decision: Decision, block: Block) -> float:
    return float(summed_losses(network, [decision], block)[0]) / block.m


def flagging(sums: Array, m: float) -> dict[str, float]:
    """For two classes, the shares of the rows that are positive, that are predicted so, and that are both."""
    return dict(zip(("positive_share", "flagged", "true_positive_share"), (sums / m).tolist(), strict=True))


@dataclass(frozen=True, eq=False)
class Outcomes:
    """How a network did on some rows, weighted."""

    rows: int
    m: float
    loss: float
    log_loss: float
    correct: float
    #: For each class: rows that are of it, rows chosen for it, and rows that are both.
    by_class: Array
    #: True class × chosen class; empty for multilabel and for very many classes.
    confusion: Array
    #: Output unit × (no, yes) × bin of the log odds.
    ranks: Array

    @classmethod
    def of_logits(cls, network: Network, decision: Decision, block: Block, z: Array) -> Self:
        assert block.labels is not None
        labels = block.labels
        w = np.ones(len(block)) if block.weights is None else block.weights.astype(np.float64)
        scores, probabilities = decision.scores(network, z), decision.probabilities(network, z)
        chosen, k = decision.choose(probabilities), probabilities.shape[1]
        confusion: Array = np.zeros((0, 0))
        if decision.multilabel:
            right = (chosen == labels).all(axis=1)
            by_class = np.array([w @ labels, w @ chosen, w @ (chosen & labels)])
        else:
            right = chosen == labels
            by_class = np.array(
                [np.bincount(labels, w, k), np.bincount(chosen, w, k), np.bincount(labels, w * right, k)]
            )
            if k <= CONFUSED_CLASSES:
                confusion = np.bincount(labels * k + chosen, w, k * k).reshape(k, k)
        odds = scores if decision.independent(z.shape[1]) else scores - np.log(1e-30 - np.expm1(scores))
        bins, place = rank_bins(z.shape[1]), rank_places(odds, one_hot(labels, z.shape[1], np.intp))
        ranks = np.bincount(place.ravel(), np.repeat(w, z.shape[1]), 2 * z.shape[1] * bins).reshape(
            -1, 2, bins
        )
        if ranks.size > 2**20:  # Several of these histograms wait to be summed at any time.
            ranks = ranks.astype(np.float32)
        log_loss = weighted_sum(decision.row_losses(network, z, labels), block)
        return cls(
            len(block),
            block.m,
            weighted_loss(network, z.copy(), block)[0],
            log_loss,
            float(w @ right),
            by_class,
            confusion,
            ranks,
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def mean_loss(self) -> float:
        return self.log_loss / self.m

    def guess_loss(self, target: Target) -> float:
        return target.guess_log_loss(self.by_class[0] / self.m)

    def metrics(self, network: Network, lam: float, target: Target, gain: float = 0.0) -> dict[str, Any]:
        """`gain` is what averaging saves of the loss, where the rows were predicted by single members."""
        true, chosen, both = self.by_class
        guessed = true[np.argmax(target.prior)] / self.m if target.prior and not target.multilabel else None
        return {
            "rows": self.rows,
            "cost": cost(network, Totals(self.m, self.loss, np.zeros(0)), lam),
            "accuracy": self.correct / self.m,
            "guess_accuracy": None if guessed is None else float(guessed),
            "log_loss": self.mean_loss - gain,
            "guess_log_loss": self.guess_loss(target) if target.prior else None,
            **ranking(self.ranks, target),
            **(flagging(self.by_class[:, target.positive], self.m) if target.is_binary else {}),
            "classes": target.names,
            "precision": (both / np.where(chosen > 0, chosen, 1)).tolist(),
            "recall": (both / np.where(true > 0, true, 1)).tolist(),
            "support": _counts(true),
            "confusion": _counts(self.confusion) or None,
        }

    def plotted(self, target: Target) -> dict[str, Any]:
        """What a report plots."""
        return curves(self.ranks, target)


Tally = Outcomes | Errors


def tally_of_logits(network: Network, decision: Decision, block: Block, z: Array) -> Any:
    """The Tally of some rows, in the form that suits the task. Those of one task add."""
    if isinstance(decision, Estimate):
        return Errors.of_logits(network, decision, block, z)
    return Outcomes.of_logits(network, decision, block, z)


def tally(network: Network, decision: Decision, block: Block) -> Any:
    return summed(network, block, partial(tally_of_logits, network, decision))


def _counts(weights: Array) -> Any:
    return (weights.astype(np.int64) if (weights == weights.round()).all() else weights).tolist()
