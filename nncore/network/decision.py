"""From the output units to probabilities, and from those to classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nncore.kernels import units
from nncore.network.losses import log_normalised
from nncore.network.targets import one_hot
from nncore.network.theta import Array, Network


@dataclass(frozen=True)
class Decision:
    """Calibration and thresholds. The defaults report h_Θ(x), or h_k / Σ h, and choose the likeliest class."""

    multilabel: bool = False
    #: Calibration maps the score s of each unit to slope · s + shift. The score is z, or with K ≥ 3 classes log h.
    slope: float = 1.0
    shift: Sequence[float] = (0.0,)
    #: For two classes and for multilabel, the probability from which each unit means yes.
    thresholds: Sequence[float] = (0.5,)
    #: With K ≥ 3 classes, the class with the highest probability times gain is chosen.
    gains: Sequence[float] = (1.0,)

    def independent(self, output_units: int) -> bool:
        """Whether each unit answers its own question of yes or no."""
        return self.multilabel or output_units == 1

    def scores(self, network: Network, z: Array) -> Array:
        """Calibrated log odds for independent units, or else log probabilities."""
        shift = np.array(self.shift, z.dtype)
        if self.independent(z.shape[1]):
            return np.asarray(z * self.slope + shift)
        return log_normalised(network.loss.log_hypothesis(z) * self.slope + shift)

    def probabilities(self, network: Network, z: Array) -> Array:
        """rows × classes, column-major."""
        scores = self.scores(network, z)
        if not self.independent(z.shape[1]):
            return np.asarray(np.exp(scores))
        odds = np.array(scores.T, order="C") if self.multilabel else np.stack([-scores[:, 0], scores[:, 0]])
        return units.activate(odds).T

    def choose(self, probabilities: Array) -> Array:
        """A class code for each row; for multilabel, a matrix of yes and no."""
        if self.multilabel:
            return probabilities >= np.array(self.thresholds)
        if probabilities.shape[1] == 2:
            return np.asarray(probabilities[:, 1] >= self.thresholds[0], np.int32)
        return np.asarray((probabilities * np.array(self.gains, probabilities.dtype)).argmax(axis=1))

    def row_losses(self, network: Network, z: Array, labels: Array) -> Array:
        """−log of the reported probability of each row's label; for multilabel, the mean over the labels."""
        scores = self.scores(network, z)
        if not self.independent(scores.shape[1]):
            return np.asarray(-scores[np.arange(len(scores)), labels])
        return np.asarray(units.logistic_loss(scores, one_hot(labels, z.shape[1], z.dtype))[0].mean(axis=1))

    def newton_terms(self, network: Network, z: Array, labels: Array) -> Array:
        """For each row and output unit, y − p and p (1 − p): the slope and the curvature of the log likelihood in z."""
        p = self.probabilities(network, z)[:, -z.shape[1] :]
        return np.stack([one_hot(labels, z.shape[1], z.dtype) - p, p * (1 - p) * self.slope])

    def histogram(self, network: Network, z: Array) -> Array:
        probabilities = self.probabilities(network, z)
        return self.spread(probabilities, self.choose(probabilities))

    def spread(self, probabilities: Array, chosen: Array) -> Array:
        """A histogram of predictions, for measuring drift: by tenths of the probability of yes, or by class."""
        if self.multilabel or probabilities.shape[1] == 2:
            yes = probabilities.max(axis=1) if self.multilabel else probabilities[:, 1]
            return np.bincount(np.minimum(yes * 10, 9).astype(np.intp), minlength=10)
        return np.bincount(chosen, minlength=probabilities.shape[1])
