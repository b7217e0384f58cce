"""The cost J(Θ) and its gradient."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from nncore.network import units
from nncore.network.block import Block
from nncore.network.propagation import accumulate, backward, forward, log_normalised, tile_rows
from nncore.network.targets import one_hot
from nncore.network.theta import Array, Network


@dataclass(frozen=True, eq=False)
class Totals:
    """Sums over some rows, in float64. Totals add, so chunks can be summed anywhere."""

    m: float
    loss: float
    #: Shaped like Network.flat; empty if it was not asked for.
    gradient: Array

    def __add__(self, other: Self) -> Self:
        return type(self)(self.m + other.m, self.loss + other.loss, self.gradient + other.gradient)


def loss_and_delta(network: Network, z: Array, x: Block) -> tuple[float, Array]:
    """−Σ_i Σ_k [y log h + (1 − y) log(1 − h)], and δ⁽ᴸ⁾ = h − y, both weighted by row. z is overwritten."""
    assert x.labels is not None
    y = one_hot(x.labels, z.shape[1], z.dtype)
    if network.output == "softmax":
        log_h = log_normalised(z)
        np.subtract(np.exp(log_h), y, out=z)
        y *= -log_h
    else:
        units.logistic_loss(z, y)
    if x.weights is not None:
        y *= x.weights[:, None]
        z *= x.weights[:, None]
    return float(y.sum(dtype=np.float64)), z


def totals(network: Network, block: Block, *, gradient: bool = True) -> Totals:
    """One pass over a block, tile by tile, for its loss and its gradient."""
    loss = 0.0
    sums = network.at(np.zeros(len(network.flat) if gradient else 0))
    for x in block.tiles(tile_rows(network)):
        layers = forward(network, x)
        tile_loss, delta = loss_and_delta(network, layers[-1], x)
        loss += tile_loss
        if gradient:
            accumulate(sums.weights, x, layers, backward(network, layers, delta))
    return Totals(block.m, loss, sums.flat)


def penalty(network: Network) -> float:
    """Σ Θ², bias columns left out."""
    return sum(units.sum_of_squares(w[1:]) for w in network.weights)


def cost(network: Network, sums: Totals, lam: float) -> float:
    """J(Θ) = (1/m) Σ loss + (λ / 2m) Σ Θ²."""
    return (sums.loss + (lam / 2 * penalty(network) if lam else 0)) / sums.m


def gradient(network: Network, sums: Totals, lam: float) -> Array:
    """∂J/∂Θ = (Δ + λΘ) / m, with no penalty on the bias columns. It is shaped like Network.flat."""
    result = network.at(np.multiply(network.flat, lam, dtype=np.float64))
    for w in result.weights:
        w[0] = 0
    flat = result.flat
    flat += sums.gradient
    flat /= sums.m
    return flat


def numerical_gradient(function: Callable[[Array], float], flat: Array, epsilon: float = 1e-5) -> Array:
    """(J(θ + ε) − J(θ − ε)) / 2ε for each θ: slow, and only good for checking `gradient` in float64."""
    steps = (epsilon * np.eye(1, len(flat), k)[0] for k in range(len(flat)))
    return np.array([(function(flat + step) - function(flat - step)) / (2 * epsilon) for step in steps])
