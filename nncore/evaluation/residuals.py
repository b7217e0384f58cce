"""The metrics of a regression, as sums over chunks."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nncore.evaluation.ranking import rounded
from nncore.features.amount import Amount
from nncore.features.buffers import to_numpy
from nncore.features.target import Target
from nncore.network.block import Block
from nncore.network.cost import Totals, cost, weighted_loss
from nncore.network.estimate import Estimate
from nncore.network.theta import Array, Network

#: So many rows are kept for a plot of predicted against actual values.
PLOTTED_ROWS = 600


@dataclass(frozen=True, eq=False)
class Errors:
    """How a network did on some rows, weighted, on the scaled label."""

    rows: int
    m: float
    #: The sums of the output unit's loss, and of (h − y)² / 2, |h − y|, y and y², where h is the prediction.
    sums: Array
    #: Some rows at random: a random key, by which the lowest are kept; y; and h.
    sample: Array

    @classmethod
    def of_logits(cls, network: Network, estimate: Estimate, block: Block, z: Array) -> Self:
        assert block.labels is not None
        w = np.ones(len(block)) if block.weights is None else block.weights.astype(np.float64)
        return cls.of(block.labels, estimate.means(z), w, weighted_loss(network, z.copy(), block)[0])

    @classmethod
    def of(cls, y: Array, h: Array, w: Array, unit_loss: float = 0.0) -> Self:
        sums = np.append(unit_loss, np.stack([(h - y) ** 2 / 2, np.abs(h - y), y, y * y]) @ w)
        keys = np.random.default_rng([len(y), int(abs(sums[1]) % 1 * 2**30)]).random(len(y))
        return cls(len(y), float(w.sum()), sums, _lowest(np.stack([keys, y, h])))

    def __add__(self, other: Self) -> Self:
        both = _lowest(np.hstack([self.sample, other.sample]))
        return type(self)(self.rows + other.rows, self.m + other.m, self.sums + other.sums, both)

    @property
    def mean_loss(self) -> float:
        return float(self.sums[1] / self.m)

    def guess_loss(self, target: Target) -> float:
        """Of always predicting the training rows' mean."""
        assert isinstance(target, Amount)
        mean, square = self.sums[3:] / self.m
        return float(square - 2 * target.mean * mean + target.mean**2) / 2

    def figures(self, target: Target, gain: float = 0.0) -> dict[str, Any]:
        _, loss, absolute, mean, square = (self.sums / self.m).tolist()
        variance = square - mean**2
        return {
            "rows": self.rows,
            "rmse": target.figure(loss - gain),
            "mae": absolute * target.figure(0.5),
            "r2": 1 - 2 * (loss - gain) / variance if variance > 1e-12 * square else None,
            "guess_rmse": target.figure(self.guess_loss(target)),
        }

    def metrics(self, network: Network, lam: float, target: Target, gain: float = 0.0) -> dict[str, Any]:
        totals = Totals(self.m, float(self.sums[0]), np.zeros(0))
        return self.figures(target, gain) | {"cost": cost(network, totals, lam)}

    def plotted(self, target: Target) -> dict[str, Any]:
        """What a report plots."""
        actual, predicted = (rounded(to_numpy(target.values(each)), 6) for each in self.sample[1:])
        return {"sample": {"actual": actual, "predicted": predicted}}


def _lowest(sample: Array) -> Array:
    count = min(PLOTTED_ROWS, sample.shape[1])
    return sample[:, np.sort(np.argpartition(sample[0], count - 1)[:count])] if count else sample
