"""The minibatch steps of the whitened method, along the principal axes of each layer's inputs."""

from dataclasses import dataclass

import numpy as np

from nncore.kernels.compiler import vectorised
from nncore.network.block import Block
from nncore.network.theta import Array, Network
from nncore.optimize import tail
from nncore.optimize.interface import State
from nncore.optimize.minibatch import batches, heads, propagate

MOMENTUM, MEMORY = np.float32(0.75), np.float32(0.95)


@dataclass(frozen=True, eq=False)
class Frame:
    """Coordinates z for one layer, whose weights are anchor + axes · z. Row 0 of z is the bias."""

    axes: Array
    anchor: Array | None
    #: For each row of z, its step length and its λ / m.
    rates: Array
    decay: Array
    #: Added to each squared gradient, so that a direction with almost no curvature does not run away.
    floor: np.floating

    def weights(self, z: Array, out: Array | None = None) -> Array:
        w: Array = np.matmul(self.axes, z, out=out)
        if self.anchor is not None:
            w += self.anchor
        return w


@dataclass(frozen=True, eq=False)
class Leg:
    """What stays the same throughout a leg.

    Its state holds the flat Θ and, for each layer k, z{k} with its squared gradient, its velocity and its
    sum over the steps so far.
    """

    shape: Network
    frames: list[Frame]
    dense: int
    batch_rows: int
    passes: int
    row_weight: float
    tail_rate: float
    tail_boost: float

    def update(self, state: State, block: Block, rng: np.random.Generator, _: tuple[float, float]) -> None:
        network, head, f = (
            self.shape.at(state["theta"]),
            len(self.frames[0].axes) - 1,
            state["theta"].dtype.type,
        )
        layers = [
            (frame, w, [state[f"{name}{k}"] for name in ("z", "square", "velocity", "sum")])
            for k, (frame, w) in enumerate(zip(self.frames, heads(network, head), strict=True))
        ]
        for frame, w, (z, *_rest) in layers:
            frame.weights(z, w)
        sparse = network.weights[0][1 + self.dense :]
        for x in (x for _pass in range(self.passes) for x in batches(block, self.batch_rows, rng)):
            loss, sums, delta = propagate(network, x, head)
            state["loss"] += loss, x.m, 1
            scale = f(1 / (len(x) * self.row_weight))
            for (frame, w, (z, *moving)), total in zip(layers, sums, strict=True):
                _advance(frame.axes.T @ total, scale, frame.rates, frame.decay, frame.floor, z, *moving)
                frame.weights(z, w)
            if "ledger" in state and (s := x.sparse) is not None:
                if (
                    self.tail_boost
                ):  # What all the rows ask for alike is the bias's to learn, not every word's.
                    delta -= sums[0][0] / len(x)
                delta /= f(self.row_weight)
                rows = s.start, s.index, s.value
                tail.adagrad(
                    sparse,
                    state["ledger"],
                    head - self.dense,
                    *rows,
                    delta,
                    f(self.tail_rate),
                    f(self.tail_boost),
                )


@vectorised
def _advance(
    sums: Array,
    scale: np.floating,
    rates: Array,
    decay: Array,
    floor: np.floating,
    z: Array,
    square: Array,
    velocity: Array,
    total: Array,
) -> None:
    for i in range(len(z)):
        rate, pull = rates[i], decay[i]
        for j in range(z.shape[1]):
            g = sums[i, j] * scale + pull * z[i, j]
            square[i, j] = g * g + MEMORY * (square[i, j] - g * g)
            velocity[i, j] = MOMENTUM * velocity[i, j] + g / np.sqrt(square[i, j] + floor)
            z[i, j] -= rate * velocity[i, j]
            total[i, j] += z[i, j]
