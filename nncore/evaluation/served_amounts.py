"""The metrics of stored predictions of an amount, as sums over rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from nncore.evaluation.residuals import Errors
from nncore.features.buffers import to_numpy
from nncore.features.target import Target
from nncore.network.theta import Array

COLUMNS = ("prediction", "prediction_low", "prediction_high")


@dataclass(frozen=True, eq=False)
class AmountFigures:
    errors: Errors
    #: The weighted sums of a guess's loss, of the rows within their interval, of the labels and of the predictions.
    sums: Array
    #: The sums of w², w² · loss and w² · loss², which give the standard error of the mean loss.
    squares: Array

    def __add__(self, other: Self) -> Self:
        return type(self)(self.errors + other.errors, self.sums + other.sums, self.squares + other.squares)

    def metrics(self, target: Target) -> dict[str, Any]:
        loss, m = self.errors.mean_loss, self.errors.m
        guess, coverage, actual, predicted = (self.sums / m).tolist()
        reach = 1.96 * max(float(self.squares @ [loss**2, -2 * loss, 1]), 0) ** 0.5 / m
        return self.errors.figures(target) | {
            "rmse_interval": [target.figure(loss - reach), target.figure(loss + reach)],
            "guess_rmse": target.figure(guess),
            "coverage": coverage,
            "mean_actual": actual,
            "mean_predicted": predicted,
        }

    def plotted(self, target: Target) -> dict[str, Any]:
        return self.errors.plotted(target)

    def brief(self) -> Self:
        """Without what only a plot needs."""
        return replace(self, errors=replace(self.errors, sample=self.errors.sample[:, :0].copy()))


@dataclass(frozen=True, eq=False)
class AmountJudge:
    """Holds predictions against labels, on the scale of one version. It has the methods of `Judge`."""

    target: Target

    def columns(self, names: Sequence[str]) -> list[str]:
        return [*COLUMNS]

    def packed(self, labels: pa.Array, where: str) -> pa.Array:
        return labels.cast(pa.float64(), safe=False).view(pa.binary(8))

    def figures(
        self, scores: pa.RecordBatch, packed: pa.Array, weights: Array, guess: Target
    ) -> AmountFigures:
        """Guessing gives every row the mean label of the training rows of `guess`."""
        labels = packed.cast(pa.binary(8)).view(pa.float64())
        actual, (predicted, low, high) = to_numpy(labels), (to_numpy(scores[name]) for name in COLUMNS)
        y, h, mean = (
            self.target.codes(v, "") for v in (labels, scores[COLUMNS[0]], guess.values(guess.first_bias))
        )
        loss, covered = (h - y) ** 2 / 2, (low <= actual) & (actual <= high)
        return AmountFigures(
            Errors.of(y, h, weights),
            np.stack([(mean - y) ** 2 / 2, covered, actual, predicted]) @ weights,
            np.stack([np.ones(len(y)), loss, loss**2]) @ weights**2,
        )
