"""From a linear output unit to an estimate of the mean, with its prediction interval. All is on the scaled label."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nncore.network.decision import Decision
from nncore.network.theta import Array, Network

#: Predictions are counted between these, in standard deviations of the label, for measuring drift.
EDGES = (-1.5, -1.0, -0.6, -0.3, 0.0, 0.3, 0.6, 1.0, 1.5)


@dataclass(frozen=True)
class Estimate(Decision):
    """The decision of a regression. It has no classes, so it has no use for calibration or thresholds.

    The interval is from normalised conformal prediction (Papadopoulos et al., 2002). The size of a row's error is
    expected to be s = exp(a linear function of its inputs + a piecewise-linear function of its prediction), and the
    interval reaches from `low` · s to `high` · s around the prediction.
    """

    #: Nothing is predicted below this, which is 0 on the label's own scale if no label was negative.
    floor: float | None = None
    #: Θ of the linear function: its bias, and the weights of the leading inputs.
    error_theta: Sequence[float] = (0.0,)
    #: The piecewise-linear function: some predictions, and its value at each.
    knots: Sequence[float] = (0.0,)
    levels: Sequence[float] = (0.0,)
    #: The least and the greatest log s, so that a strange row does not get an absurd interval.
    log_range: Sequence[float] = (0.0, 0.0)
    low: float = 0.0
    high: float = 0.0

    def means(self, z: Array) -> Array:
        return self._floored(z[:, 0])

    def interval(self, means: Array, linear: Array) -> tuple[Array, Array]:
        """`linear` is the linear function of each row's inputs."""
        least, most = self.log_range
        size = np.exp(np.clip(linear + np.interp(means, self.knots, self.levels), least, most))
        return self._floored(means + self.low * size), means + self.high * size

    def _floored(self, values: Array) -> Array:
        return values if self.floor is None else np.maximum(values, self.floor)

    def row_losses(self, network: Network, z: Array, labels: Array) -> Array:
        return np.asarray(np.square(self.means(z) - labels, dtype=np.float64) / 2)

    def newton_terms(self, network: Network, z: Array, labels: Array) -> Array:
        return np.stack([labels[:, None] - z, np.ones_like(z)])

    def histogram(self, network: Network, z: Array) -> Array:
        return np.bincount(np.searchsorted(EDGES, self.means(z)), minlength=len(EDGES) + 1)
