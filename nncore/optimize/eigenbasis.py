"""One round of the whitened method: RMSProp with momentum, in the eigenbasis of each layer's inputs."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nncore.kernels.steps import adagrad_step, rmsprop_step
from nncore.network.block import Block
from nncore.network.theta import Array, Network
from nncore.optimize.minibatch import head_gradient, heads, minibatches


@dataclass(frozen=True, eq=False)
class Basis:
    """Coordinates u for one layer, in which Θᵀ = anchor + axes · u. Row 0 of u is the bias."""

    #: A SciPy sparse matrix where the inputs are too many for their covariance.
    axes: Any
    #: The Θᵀ towards which the penalty pulls, if it is not 0.
    anchor: Array | None
    #: For each row of u, its step length and its λ / m.
    rates: Array
    decay: Array
    #: Added to each squared gradient, so that a direction with almost no curvature does not run away.
    floor: float

    def transposed_theta(self, u: Array, out: Array | None = None) -> Array:
        w: Array = np.matmul(self.axes, u, out=out) if isinstance(self.axes, np.ndarray) else self.axes @ u
        if out is not None and w is not out:
            out[:], w = w, out
        if self.anchor is not None:
            w += self.anchor
        return w

    def gradient(self, sums: Array) -> Array:
        """The gradient by u, from that by Θᵀ."""
        return np.asarray(self.axes.T @ sums)


class Coordinates(NamedTuple):
    """One layer in its basis: u, its running squared gradient, its velocity, and its sum over the round's steps."""

    u: Array
    square: Array
    velocity: Array
    total: Array


class RoundState(NamedTuple):
    theta: Array
    accumulators: Array
    layers: list[Coordinates]
    #: The summed loss, the summed weight of the rows, and the number of steps.
    totals: Array


@dataclass(frozen=True, eq=False)
class Round:
    """What stays the same throughout a round."""

    #: Only its layers are used. Θ travels in the state.
    network: Network
    bases: list[Basis]
    dense: int
    batch_rows: int
    passes: int
    #: The mean weight of a row.
    row_weight: float
    tail_rate: float
    tail_boost: float

    def update(
        self, state: RoundState, block: Block, rng: np.random.Generator, _: tuple[float, float]
    ) -> None:
        network, head = self.network.at(state.theta), len(self.bases[0].rates) - 1
        layers = list(zip(self.bases, heads(network, head), state.layers, strict=True))
        for basis, w, layer in layers:
            basis.transposed_theta(layer.u, w)
        sparse = network.transposed[0][1 + self.dense :]
        for x in (x for _pass in range(self.passes) for x in minibatches(block, self.batch_rows, rng)):
            loss, sums, delta = head_gradient(network, x, head)
            state.totals[:] += loss, x.m, 1
            scale = 1 / (len(x) * self.row_weight)
            for (basis, w, layer), total in zip(layers, sums, strict=True):
                rmsprop_step(*layer, basis.gradient(total), scale, basis.rates, basis.decay, basis.floor)
                basis.transposed_theta(layer.u, w)
            if len(state.accumulators) and x.sparse is not None:
                # An error that all the rows share is for the bias to learn, not every word.
                if self.tail_boost:
                    delta -= sums[0][0] / len(x)
                delta /= self.row_weight
                first = head - self.dense
                adagrad_step(
                    sparse, state.accumulators, first, x.sparse, delta, self.tail_rate, self.tail_boost
                )
