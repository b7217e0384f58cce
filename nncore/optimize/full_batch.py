"""Methods whose every step sees all the rows: L-BFGS and plain gradient descent."""

from dataclasses import dataclass

import numpy as np

from nncore.network.theta import Array
from nncore.optimize.interface import Objective, Optimizer, State
from nncore.optimize.line_search import Trial, strong_wolfe

HISTORY = 10
#: Converged once the cost has stood still, to rounding, for so many steps.
STILL_STEPS = 5


def _first(objective: Objective) -> State:
    theta = objective.network.flat.astype(np.float64)
    cost, gradient = objective(theta)
    counters = {"steps": np.array(0), "still": np.array(0), "converged": np.array(False)}
    return {"theta": theta, "cost": np.array(cost), "gradient": gradient, **counters}


def _searched(objective: Objective, state: State, direction: Array, length: float) -> State:
    """The state after a line search along a direction."""

    def along(length: float) -> Trial:
        cost, gradient = objective(state["theta"] + length * direction)
        return Trial(length, cost, float(gradient @ direction), gradient)

    start = Trial(0.0, float(state["cost"]), float(state["gradient"] @ direction), state["gradient"])
    noise = float(np.finfo(objective.network.flat.dtype).eps) * start.value
    found = strong_wolfe(along, start, length, noise) if start.slope < 0 else None
    if found is None:
        return state | {"converged": np.array(True)}
    still = (state["still"] + 1) * (start.value - found.value <= max(noise, 1e-13))
    return state | {
        "theta": state["theta"] + found.length * direction,
        "cost": np.array(found.value),
        "gradient": found.gradient,
        "length": np.array(found.length),
        "steps": state["steps"] + 1,
        "still": still,
        "converged": still >= STILL_STEPS,
    }


class Lbfgs(Optimizer):
    """The last HISTORY moves s, and the changes y that they made in the gradient, stand for the curvature."""

    def init(self, objective: Objective) -> State:
        return _first(objective) | {"pairs": np.array(0)}

    def step(self, objective: Objective, state: State) -> State:
        count = int(state["pairs"])
        pairs = [
            (state[f"s{k % HISTORY}"], state[f"y{k % HISTORY}"])
            for k in range(max(0, count - HISTORY), count)
        ]
        length = 1.0 if pairs else 1 / max(float(np.linalg.norm(state["gradient"])), 1e-12)
        dtype = objective.network.flat.dtype
        new = _searched(
            objective, state, -_inverse_hessian_times(pairs, state["gradient"].astype(dtype)), length
        )
        s, y = (
            (new["theta"] - state["theta"]).astype(dtype),
            (new["gradient"] - state["gradient"]).astype(dtype),
        )
        if s @ y > 1e-30:
            new |= {f"s{count % HISTORY}": s, f"y{count % HISTORY}": y, "pairs": np.array(count + 1)}
        return new


def _inverse_hessian_times(pairs: list[tuple[Array, Array]], q: Array) -> Array:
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
class GradientDescent(Optimizer):
    """Θ ← Θ − α ∂J/∂Θ. With no `rate` α, a line search finds one for each step."""

    rate: float = 0.0

    def init(self, objective: Objective) -> State:
        return _first(objective) | {"length": np.array(0.5)}

    def step(self, objective: Objective, state: State) -> State:
        if not self.rate:
            return _searched(objective, state, -state["gradient"], 2 * float(state["length"]))
        theta = state["theta"] - self.rate * state["gradient"]
        cost, gradient = objective(theta)
        return state | {"theta": theta, "cost": np.array(cost), "gradient": gradient}
