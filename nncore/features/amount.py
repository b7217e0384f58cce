"""The label column of a regression: a number, which the network learns scaled."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa

from nncore.errors import amount
from nncore.features.buffers import from_numpy, to_numpy
from nncore.features.columns import ColumnSpec
from nncore.features.digests import number_hashes
from nncore.features.target import Target
from nncore.network.theta import Array, Output


@dataclass(frozen=True, eq=False)
class Amount(Target):
    """y = (label − centre) / scale. It has no classes. A row's loss is (h − y)² / 2, and is reported as RMSE."""

    centre: float = 0.0
    scale: float = 1.0
    #: Of y in the training rows. They differ from 0 and 1 only for a linear model without `scaling`.
    mean: float = 0.0
    deviation: float = 1.0

    task: ClassVar[str] = "regression"
    key: ClassVar[str] = "rmse"
    title: ClassVar[str] = "RMSE"
    guessing: ClassVar[str] = "guessing the mean"
    least_loss: ClassVar[float] = 2e-4
    loss_power: ClassVar[int] = 2

    @property
    def spec(self) -> ColumnSpec:
        return ColumnSpec(self.label, "number", spelling=self.spelling)

    @property
    def units(self) -> int:
        return 1

    @property
    def entropy(self) -> float:
        return self.deviation**2 / 2

    @property
    def first_bias(self) -> Array:
        return np.array([self.mean])

    def output(self, wanted: Output) -> Output:
        return "linear"

    def figure(self, loss: float) -> float:
        return self.scale * math.sqrt(2 * max(loss, 0))

    def loss(self, figure: float) -> float:
        return (figure / self.scale) ** 2 / 2

    def shown(self, figure: float) -> str:
        return amount(figure)

    def codes(self, column: pa.Array, where: str) -> Array:
        return np.asarray((to_numpy(column).astype(np.float64) - self.centre) / self.scale)

    def values(self, chosen: Array) -> pa.Array:
        # Rounding must not take a prediction at the floor below 0.
        values = chosen.astype(np.float64) * self.scale + self.centre
        return from_numpy(np.where(np.abs(values) < 1e-7 * abs(self.centre), 0.0, values))

    def digests(self, column: pa.Array) -> Array:
        return np.asarray(
            number_hashes(to_numpy(column).astype(np.float64)[:, None]) % np.uint64(251), np.int64
        )
