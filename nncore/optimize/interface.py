"""What an optimizer is, and what it may know of the rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from nncore.network.block import Block
from nncore.network.theta import Array, Network, aligned

type Update[S] = Callable[[S, Block, np.random.Generator, tuple[float, float]], None]
"""Takes the minibatch steps of one chunk, in place. It is told where in the round the chunk starts, and its share."""


class Rows(Protocol):
    """Training rows in chunks, wherever they are."""

    @property
    def rows(self) -> int: ...
    @property
    def m(self) -> float:
        """The number of rows, or the sum of their weights."""

    @property
    def rounds(self) -> int:
        """The rounds that make an epoch. After each, a training can validate, save its state or stop."""

    @property
    def replicas(self) -> int:
        """The copies of the state that take steps side by side, and are averaged after each round (local SGD)."""

    def cost_and_gradient(self, network: Network, lam: float) -> tuple[float, Array]: ...

    def total[R](self, function: Callable[[Block], R]) -> R:
        """The sum of function(chunk) over all the chunks."""

    def first[R](self, function: Callable[[Block], R]) -> R:
        """function(chunk) for one chunk, which is a fair sample of the rows."""

    def sweep[S](self, update: Update[S], state: S, round_number: int, seed: int) -> S:
        """A copy of the state, updated by each chunk of one round in turn."""


@dataclass(frozen=True, eq=False)
class Objective:
    """J(Θ) over some rows, for networks shaped like `network`, which is also the first Θ."""

    network: Network
    rows: Rows
    lam: float

    def __call__(self, flat: Array) -> tuple[float, Array]:
        """The cost and its gradient, from one pass."""
        return self.rows.cost_and_gradient(self.network.at(aligned(flat, self.network.flat.dtype)), self.lam)


class Optimizer[S](Protocol):
    """Its state is a NamedTuple of arrays, numbers and lists of them, so that a checkpoint can save it.

    Every state has `theta`, the flat Θ to validate and to keep; `cost`, which is J(Θ) or for a minibatch method
    its mean over the last round; and `converged`, which says that further steps would change nothing.
    """

    def init(self, objective: Objective) -> S: ...

    def step(self, objective: Objective, state: S) -> S:
        """One full-batch iteration, or one round of minibatch steps. The state that is given stays as it is."""

    def epochs_at(self, objective: Objective, steps: int) -> float:
        """So many steps, in iterations or epochs."""
        return steps


def map_leaves(function: Callable[..., Any], state: Any, *others: Any) -> Any:
    """A state like these, which holds function(leaf, the same leaf of each other) for each array or number."""
    if not isinstance(state, tuple | list):
        return function(state, *others)
    mapped = [map_leaves(function, *parts) for parts in zip(state, *others, strict=True)]
    return mapped if isinstance(state, list) else type(state)(*mapped)


def leaves(state: Any) -> list[Array]:
    """The arrays and numbers of a state, in order."""
    found: list[Array] = []
    map_leaves(lambda leaf: found.append(np.asarray(leaf)), state)
    return found


def refilled[S](state: S, saved: list[Array]) -> S:
    """A state like this one, with the saved leaves in place of its own."""
    rest = iter(saved)
    result: S = map_leaves(
        lambda leaf: next(rest) if isinstance(leaf, np.ndarray) else next(rest).item(), state
    )
    return result
