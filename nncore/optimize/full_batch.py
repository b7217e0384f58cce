"""Methods whose every step sees all the rows: L-BFGS and plain gradient descent."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nncore.network.theta import Array
from nncore.optimize.interface import Objective, Optimizer
from nncore.optimize.line_search import Trial, strong_wolfe

#: The pairs that L-BFGS remembers. Nocedal and Wright advise between 3 and 20.
HISTORY = 10
#: A method has converged once the cost has stood still, to rounding, for so many steps.
STILL_STEPS = 5


class Pair(NamedTuple):
    """A move s of Θ, and the change y that it made in the gradient. Both are empty until there is one."""

    s: Array
    y: Array


class State(NamedTuple):
    theta: Array
    cost: float
    gradient: Array
    #: The last moves, oldest first. Gradient descent keeps none.
    pairs: list[Pair]
    #: The length of the last step.
    length: float = 0.5
    still_steps: int = 0
    converged: bool = False


def _first(objective: Objective, pairs: int) -> State:
    theta = objective.network.flat.astype(np.float64)
    return State(theta, *objective(theta), [Pair(np.zeros(0), np.zeros(0))] * pairs)


def _searched(objective: Objective, state: State, direction: Array, length: float) -> State:
    """The state after a line search along a direction."""

    def along(length: float) -> Trial:
        cost, gradient = objective(state.theta + length * direction)
        return Trial(length, cost, float(gradient @ direction), gradient)

    start = Trial(0.0, state.cost, float(state.gradient @ direction), state.gradient)
    noise = float(np.finfo(objective.network.flat.dtype).eps) * start.value
    found = strong_wolfe(along, start, length, noise) if start.slope < 0 else None
    if found is None:
        return state._replace(converged=True)
    still = state.still_steps + 1 if start.value - found.value <= max(noise, 1e-13) else 0
    theta = state.theta + found.length * direction
    return State(theta, found.value, found.gradient, state.pairs, found.length, still, still >= STILL_STEPS)


class Lbfgs(Optimizer[State]):
    """Limited-memory BFGS (Liu and Nocedal, 1989): the last moves stand for the curvature."""

    def init(self, objective: Objective) -> State:
        return _first(objective, HISTORY)

    def step(self, objective: Objective, state: State) -> State:
        pairs, dtype = [pair for pair in state.pairs if len(pair.s)], objective.network.flat.dtype
        length = 1.0 if pairs else 1 / max(float(np.linalg.norm(state.gradient)), 1e-12)
        new = _searched(
            objective, state, -_inverse_hessian_times(pairs, state.gradient.astype(dtype)), length
        )
        s, y = (new.theta - state.theta).astype(dtype), (new.gradient - state.gradient).astype(dtype)
        return new._replace(pairs=[*state.pairs[1:], Pair(s, y)]) if s @ y > 1e-30 else new


def _inverse_hessian_times(pairs: list[Pair], q: Array) -> Array:
    """The two-loop recursion, in place."""
    alphas = []
    for s, y in reversed(pairs):
        alphas.append((s @ q) / (s @ y))
        q -= alphas[-1] * y
    if pairs:
        s, y = pairs[-1]
        q *= (s @ y) / (y @ y)
    for (s, y), alpha in zip(pairs, reversed(alphas), strict=True):
        q += (alpha - (y @ q) / (s @ y)) * s
    return q.astype(np.float64)


@dataclass(frozen=True)
class GradientDescent(Optimizer[State]):
    """Θ ← Θ − α ∂J/∂Θ. With no `rate` α, a line search finds one for each step."""

    rate: float = 0.0

    def init(self, objective: Objective) -> State:
        return _first(objective, 0)

    def step(self, objective: Objective, state: State) -> State:
        if not self.rate:
            return _searched(objective, state, -state.gradient, 2 * state.length)
        theta = state.theta - self.rate * state.gradient
        return State(theta, *objective(theta), [])
