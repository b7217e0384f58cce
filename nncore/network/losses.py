"""The output units and their loss. Each is computed from z⁽ᴸ⁾, so it is finite and exact at any z."""

from typing import Protocol

import numpy as np

from nncore.kernels import units
from nncore.kernels.shapes import Array


class Loss(Protocol):
    def log_hypothesis(self, z: Array) -> Array:
        """log h_Θ(x)."""

    def losses_and_delta(self, z: Array, y: Array) -> tuple[Array, Array]:
        """The loss of each output unit, and its derivative δ⁽ᴸ⁾ by z. Both arguments may be overwritten."""


class Logistic:
    """h = g(z);   loss = −y log h − (1 − y) log(1 − h);   δ = h − y."""

    def log_hypothesis(self, z: Array) -> Array:
        return units.log_sigmoid(z.copy())

    def losses_and_delta(self, z: Array, y: Array) -> tuple[Array, Array]:
        return units.logistic_loss(z, y)


class Softmax:
    """h_k = exp(z_k) / Σ exp(z);   loss = −y log h;   δ = h − y."""

    def log_hypothesis(self, z: Array) -> Array:
        return log_normalised(z)

    def losses_and_delta(self, z: Array, y: Array) -> tuple[Array, Array]:
        log_h = log_normalised(z)
        return -y * log_h, np.subtract(np.exp(log_h), y, out=z)


#: By the name that the setting `output` and a stored version give each.
LOSSES: dict[str, Loss] = {"sigmoid": Logistic(), "softmax": Softmax()}


def log_normalised(log_h: Array) -> Array:
    """log(h_k / Σ h), computed in logs. The result is column-major, as NumPy is slow along short rows."""
    shifted = np.array(log_h, order="F")
    shifted -= shifted.max(axis=1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return shifted
