"""Adam (Kingma and Ba, 2015), with a rate that falls to 0 along half a cosine."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nncore.kernels.compiler import vectorised
from nncore.network.block import Block
from nncore.network.cost import penalty
from nncore.network.theta import Array, Network
from nncore.optimize.interface import Objective, State
from nncore.optimize.minibatch import batches, heads, occurrences, propagate

Real = np.floating
BETA1, BETA2, EPSILON = np.float32(0.9), np.float32(0.999), np.float32(1e-8)


@dataclass(frozen=True)
class Adam:
    epochs: int
    #: The number of dense inputs. The moments of the others are only touched when a batch holds them.
    dense: int
    rate: float = 0.01
    seed: int = 0

    def init(self, objective: Objective) -> State:
        network = objective.network
        counts = occurrences(objective, network.sizes[0] - self.dense)[0]
        return {
            "theta": network.flat,
            "mean": np.zeros_like(network.flat),
            "square": np.zeros_like(network.flat),
            "shares": (objective.lam / np.maximum(counts, 1)).astype(network.flat.dtype),
            "loss": np.zeros(2),
            "updates": np.array(0.0),
            "steps": np.array(0),
            "cost": np.array(np.inf),
            "converged": np.array(False),
        }

    def step(self, objective: Objective, state: State) -> State:
        rows, leg = objective.rows, int(state["steps"])
        size = min(max(rows.rows // 64, 8), 256)
        when = leg / (self.epochs * rows.legs), 1 / (self.epochs * rows.legs)
        update = partial(
            self._update,
            objective.network.at(np.empty(0)),
            size,
            rows.m / rows.rows,
            objective.lam / rows.m,
            when,
        )
        new = rows.sweep(update, state | {"loss": np.zeros(2)}, leg, self.seed)
        loss, weight = new["loss"]
        cost = np.array(
            loss / weight + objective.lam / (2 * rows.m) * penalty(objective.network.at(new["theta"]))
        )
        return new | {"steps": np.array(leg + 1), "cost": cost}

    def epochs_at(self, objective: Objective, steps: int) -> float:
        return steps / objective.rows.legs

    def _update(
        self,
        shape: Network,
        size: int,
        row_weight: float,
        decay: float,
        when: tuple[float, float],
        state: State,
        block: Block,
        rng: np.random.Generator,
        place: tuple[float, float],
    ) -> None:
        f = state["theta"].dtype.type
        network, *moments = (shape.at(state[name]) for name in ("theta", "mean", "square"))
        dense = [heads(part, self.dense) for part in (network, *moments)]
        w, mean, square = (part.weights[0][1 + self.dense :] for part in (network, *moments))
        slots, seen = np.full(len(w), -1, np.int32), 0
        for x in batches(block, size, rng):
            loss, sums, delta = propagate(network, x, self.dense)
            state["loss"] += loss, x.m
            state["updates"] += 1
            t, progress = (
                float(state["updates"]),
                when[0] + when[1] * (place[0] + place[1] * seen / len(block)),
            )
            rate = f(
                self.rate * (1 + math.cos(math.pi * progress)) / 2 * math.sqrt(1 - 0.999**t) / (1 - 0.9**t)
            )
            scale = f(1 / (len(x) * row_weight))
            for weights, first, second, total in zip(*dense, sums, strict=True):
                _dense_step(weights, first, second, total, scale, f(decay), rate)
            if (s := x.sparse) is not None:
                _sparse_step(
                    w, mean, square, s.start, s.index, s.value, delta, state["shares"], slots, scale, rate
                )
            seen += len(x)


@vectorised
def _row_step(
    w: Array, mean: Array, square: Array, i: Any, sums: Array, k: int, scale: Real, decay: Real, rate: Real
) -> None:
    for j in range(w.shape[1]):
        g = sums[k, j] * scale + decay * w[i, j]
        mean[i, j] = g + BETA1 * (mean[i, j] - g)
        square[i, j] = g * g + BETA2 * (square[i, j] - g * g)
        w[i, j] -= rate * mean[i, j] / (np.sqrt(square[i, j]) + EPSILON)


@vectorised
def _dense_step(
    w: Array, mean: Array, square: Array, sums: Array, scale: Real, decay: Real, rate: Real
) -> None:
    for i in range(len(w)):
        _row_step(w, mean, square, i, sums, i, scale, decay * np.float32(i > 0), rate)


@vectorised
def _sparse_step(
    w: Array,
    mean: Array,
    square: Array,
    start: Array,
    index: Array,
    value: Array,
    delta: Array,
    shares: Array,
    slots: Array,
    scale: Real,
    rate: Real,
) -> None:
    """Sum the gradient of the inputs that the batch holds, each in a slot of its own, and step those alone."""
    most = min(start[-1] - start[0], len(w))
    inputs, sums, decay = (
        np.empty(most, np.int32),
        np.zeros((most, w.shape[1]), w.dtype),
        np.zeros(most, w.dtype),
    )
    used = 0
    for i in range(len(delta)):
        for k in range(start[i], start[i + 1]):
            if slots[index[k]] < 0:
                slots[index[k]], inputs[used] = used, index[k]
                used += 1
            slot, x = slots[index[k]], value[k]
            decay[slot] += shares[index[k]] * scale
            for j in range(w.shape[1]):
                sums[slot, j] += x * delta[i, j]
    for slot in range(used):
        _row_step(w, mean, square, np.int64(inputs[slot]), sums, slot, scale, decay[slot], rate)
        slots[inputs[slot]] = -1
