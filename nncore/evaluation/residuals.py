"""The metrics of a regression, as sums over chunks."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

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
        y, h = block.labels, estimate.means(z)
        w = np.ones(len(block)) if block.weights is None else block.weights.astype(np.float64)
        terms = np.stack([(h - y) ** 2 / 2, np.abs(h - y), y, y * y])
        sums = np.append(weighted_loss(network, z.copy(), block)[0], terms @ w)
        keys = np.random.default_rng([len(block), int(abs(sums[1]) % 1 * 2**30)]).random(len(block))
        return cls(len(block), block.m, sums, _lowest(np.stack([keys, y, h])))

    def __add__(self, other: Self) -> Self:
        both = _lowest(np.hstack([self.sample, other.sample]))
        return type(self)(self.rows + other.rows, self.m + other.m, self.sums + other.sums, both)

    @property
    def mean_loss(self) -> float:
        return float(self.sums[1] / self.m)

    def guess_loss(self, target: Target) -> float:
        """Of always predicting the training rows' mean, which is 0."""
        return float(self.sums[4] / self.m / 2)

    def metrics(self, network: Network, lam: float, target: Target, gain: float = 0.0) -> dict[str, Any]:
        _, loss, absolute, mean, square = (self.sums / self.m).tolist()
        variance, (actual, predicted) = (
            square - mean**2,
            (target.values(each).to_pylist() for each in self.sample[1:]),
        )
        return {
            "rows": self.rows,
            "cost": cost(network, Totals(self.m, float(self.sums[0]), np.zeros(0)), lam),
            "rmse": target.figure(loss - gain),
            "mae": absolute * target.figure(0.5),
            "r2": 1 - 2 * (loss - gain) / variance if variance > 1e-12 * square else None,
            "guess_rmse": target.figure(self.guess_loss(target)),
            "sample": {"actual": _rounded(actual), "predicted": _rounded(predicted)},
        }


def _lowest(sample: Array) -> Array:
    count = min(PLOTTED_ROWS, sample.shape[1])
    return sample[:, np.sort(np.argpartition(sample[0], count - 1)[:count])] if count else sample


def _rounded(values: list[float]) -> list[float]:
    return [float(f"{value:.6g}") for value in values]
