"""Adam (Kingma and Ba, 2015), with a rate that falls to 0 along half a cosine."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from nncore.kernels.steps import BETA1, BETA2, adam_step, sparse_adam_step
from nncore.network.block import Block
from nncore.network.cost import penalty
from nncore.network.theta import Array, Network
from nncore.optimize.interface import Objective
from nncore.optimize.minibatch import head_gradient, heads, input_counts, minibatches

#: An epoch should have so many steps, within the least and the most rows of a minibatch.
EPOCH_STEPS, LEAST_ROWS, MOST_ROWS = 64, 8, 256


class State(NamedTuple):
    theta: Array
    #: The running means of the gradient and of its square, shaped like Θ.
    mean: Array
    square: Array
    #: For each sparse input, the share of λ that each row which holds it pays.
    penalties: Array
    #: The summed loss and the summed weight of this round's rows, and the steps since the start.
    totals: Array
    rounds: int = 0
    cost: float = math.inf
    converged: bool = False


@dataclass(frozen=True)
class Adam:
    epochs: int
    #: The number of dense inputs. The moments of the others are only touched when a minibatch holds them.
    dense: int
    rate: float = 0.01
    seed: int = 0

    def init(self, objective: Objective) -> State:
        theta = objective.network.flat
        counts = input_counts(objective, objective.network.sizes[0] - self.dense)[0]
        penalties = (objective.lam / np.maximum(counts, 1)).astype(theta.dtype)
        return State(theta, np.zeros_like(theta), np.zeros_like(theta), penalties, np.zeros(3))

    def step(self, objective: Objective, state: State) -> State:
        rows, shape = objective.rows, objective.network.at(np.empty(0))
        update = partial(self._update, shape, rows.rows, rows.m, objective.lam, self.epochs * rows.rounds)
        new = rows.sweep(update, state._replace(totals=state.totals * [0, 0, 1]), state.rounds, self.seed)
        loss, weight, _ = new.totals
        cost = loss / weight + objective.lam / (2 * rows.m) * penalty(shape.at(new.theta))
        return new._replace(rounds=state.rounds + 1, cost=float(cost))

    def epochs_at(self, objective: Objective, steps: int) -> float:
        return steps / objective.rows.rounds

    def _update(
        self,
        shape: Network,
        rows: int,
        m: float,
        lam: float,
        all_rounds: int,
        state: State,
        block: Block,
        rng: np.random.Generator,
        place: tuple[float, float],
    ) -> None:
        networks = [shape.at(flat) for flat in (state.theta, state.mean, state.square)]
        layers = list(zip(*(heads(network, self.dense) for network in networks), strict=True))
        theta, mean, square = (network.transposed[0][1 + self.dense :] for network in networks)
        slots, seen = np.full(len(theta), -1, np.int32), 0
        for x in minibatches(block, min(max(rows // EPOCH_STEPS, LEAST_ROWS), MOST_ROWS), rng):
            loss, sums, delta = head_gradient(networks[0], x, self.dense)
            state.totals[:] += loss, x.m, 1
            steps, done = (
                state.totals[2],
                (state.rounds + place[0] + place[1] * seen / len(block)) / all_rounds,
            )
            correction = math.sqrt(1 - float(BETA2) ** steps) / (1 - float(BETA1) ** steps)
            rate, scale = self.rate * (1 + math.cos(math.pi * done)) / 2 * correction, rows / (len(x) * m)
            for (w, first, second), total in zip(layers, sums, strict=True):
                adam_step(w, first, second, total, scale, lam / m, rate)
            if x.sparse is not None:
                sparse_adam_step(theta, mean, square, x.sparse, delta, state.penalties, slots, scale, rate)
            seen += len(x)
