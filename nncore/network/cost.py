"""The cost J(Θ) and its gradient."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from nncore.network.block import Block
from nncore.network.propagation import accumulate, backward, forward, tile_rows
from nncore.network.theta import Array, Network


@dataclass(frozen=True, eq=False)
class Totals:
    """Sums over some rows, in float64. Totals add, so chunks can be summed anywhere."""

    m: float
    loss: float
    #: Each Δ⁽ˡ⁾, the gradient of the summed loss, laid out like Network.flat. It is empty if it was not asked for.
    gradient: Array

    def __add__(self, other: Self) -> Self:
        return type(self)(self.m + other.m, self.loss + other.loss, self.gradient + other.gradient)


def weighted_loss(network: Network, z: Array, x: Block) -> tuple[float, Array]:
    """The loss summed over the rows and the output units, and δ⁽ᴸ⁾, both weighted by row. z is overwritten."""
    losses, delta = network.loss.losses_and_delta(z, x.targets(z))
    if x.weights is not None:
        losses *= x.weights[:, None]
        delta *= x.weights[:, None]
    return float(losses.sum(dtype=np.float64)), delta


def backpropagate(network: Network, x: Block, sums: list[Array]) -> tuple[float, list[Array]]:
    """Add the gradient of some rows' loss to `sums`, which hold each Δ⁽ˡ⁾ transposed. Returns that loss and each δ."""
    a, z = forward(network, x)
    loss, output_delta = weighted_loss(network, z, x)
    deltas = backward(network, a, output_delta)
    accumulate(sums, a, deltas)
    return loss, deltas


def totals(network: Network, block: Block, *, gradient: bool = True) -> Totals:
    """One pass over a block, tile by tile, for its loss and its gradient."""
    # Δ has the shape of Θ, so a Network over zeros gives a view of it for each layer.
    loss, sums = 0.0, network.at(np.zeros(len(network.flat) if gradient else 0))
    for x in map(Block.expanded, block.tiles(tile_rows(network))):
        if gradient:
            loss += backpropagate(network, x, sums.transposed)[0]
        else:
            loss += weighted_loss(network, forward(network, x)[1], x)[0]
    return Totals(block.m, loss, sums.flat)


def penalty(network: Network) -> float:
    """Σ Θ², bias columns left out. It is summed in float64, with no copy of Θ."""
    return sum(float(np.einsum("ij,ij->", w[1:], w[1:], dtype=np.float64)) for w in network.transposed)


def cost(network: Network, sums: Totals, lam: float) -> float:
    """J(Θ) = (1/m) Σ loss + (λ / 2m) Σ Θ²."""
    return (sums.loss + (lam / 2 * penalty(network) if lam else 0)) / sums.m


def gradient(network: Network, sums: Totals, lam: float) -> Array:
    """∂J/∂Θ = (Δ + λΘ) / m, with no penalty on the bias columns. It is shaped like Network.flat."""
    result = network.at(np.multiply(network.flat, lam, dtype=np.float64))
    for theta in result.thetas:
        theta[:, 0] = 0
    flat = result.flat
    flat += sums.gradient
    flat /= sums.m
    return flat


def numerical_gradient(function: Callable[[Array], float], flat: Array, epsilon: float = 1e-5) -> Array:
    """(J(θ + ε) − J(θ − ε)) / 2ε for each θ: slow, and only good for checking `gradient` in float64."""
    steps = (epsilon * np.eye(1, len(flat), k)[0] for k in range(len(flat)))
    return np.array([(function(flat + step) - function(flat - step)) / (2 * epsilon) for step in steps])
