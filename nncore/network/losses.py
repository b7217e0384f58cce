"""The output units and their loss. Each is computed from z⁽ᴸ⁾, so it is finite and exact at any z."""

from abc import ABC, abstractmethod

import numpy as np

from nncore.kernels import units
from nncore.kernels.shapes import Array


class Loss(ABC):
    def log_hypothesis(self, z: Array) -> Array:
        """log h_Θ(x), where that is a probability."""
        raise NotImplementedError

    def hypothesis(self, z: Array) -> Array:
        return np.asarray(np.exp(self.log_hypothesis(z)))

    def dispersion(self, mean_loss: float) -> float:
        """What the loss is divided by to be a negative log likelihood."""
        return 1.0

    @abstractmethod
    def losses_and_delta(self, z: Array, y: Array) -> tuple[Array, Array]:
        """The loss of each output unit, and its derivative δ⁽ᴸ⁾ by z. Both arguments may be overwritten."""


class Logistic(Loss):
    """h = g(z);   loss = −y log h − (1 − y) log(1 − h);   δ = h − y."""

    def log_hypothesis(self, z: Array) -> Array:
        return units.log_sigmoid(z.copy())

    def losses_and_delta(self, z: Array, y: Array) -> tuple[Array, Array]:
        return units.logistic_loss(z, y)


class Softmax(Loss):
    """h_k = exp(z_k) / Σ exp(z);   loss = −y log h;   δ = h − y."""

    def log_hypothesis(self, z: Array) -> Array:
        return log_normalised(z)

    def losses_and_delta(self, z: Array, y: Array) -> tuple[Array, Array]:
        log_h = log_normalised(z)
        return -y * log_h, np.subtract(np.exp(log_h), y, out=z)


class SquaredError(Loss):
    """h = z;   loss = (h − y)² / 2;   δ = h − y."""

    def hypothesis(self, z: Array) -> Array:
        return z

    def dispersion(self, mean_loss: float) -> float:
        """The variance of the noise."""
        return 2 * mean_loss

    def losses_and_delta(self, z: Array, y: Array) -> tuple[Array, Array]:
        delta = np.subtract(z, y, out=z)
        return delta * delta / 2, delta


#: By the name that the setting `output` and a stored version give each.
LOSSES: dict[str, Loss] = {"sigmoid": Logistic(), "softmax": Softmax(), "linear": SquaredError()}


def log_normalised(log_h: Array) -> Array:
    """log(h_k / Σ h), computed in logs. The result is column-major, as NumPy is slow along short rows."""
    shifted = np.array(log_h, order="F")
    shifted -= shifted.max(axis=1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return shifted
