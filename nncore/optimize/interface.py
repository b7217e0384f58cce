"""What an optimizer is, and what it may know of the rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol, Self, TypeVar

import numpy as np

from nncore.network.block import Block
from nncore.network.cost import cost, gradient, totals
from nncore.network.theta import Array, Network, aligned

R = TypeVar("R")

State = dict[str, Array]
"""All that an optimizer remembers, so that it can be saved. Every state has these entries:

theta      the flat Θ to validate and to keep
cost       J(Θ); for a minibatch method, its mean over the last leg
converged  whether further steps would change nothing
"""

Update = Callable[[State, Block, np.random.Generator, tuple[float, float]], None]
"""Changes its own copy of a state by one block, given where the block starts in the leg, and its share of it."""


class Rows(Protocol):
    """Training rows, wherever they are."""

    @property
    def rows(self) -> int: ...
    @property
    def m(self) -> float: ...
    @property
    def legs(self) -> int: ...
    @property
    def lanes(self) -> int: ...
    def total(self, function: Callable[[Block], R]) -> R: ...
    def first(self, function: Callable[[Block], R]) -> R: ...
    def map(self, function: Callable[[Block], Block]) -> Self: ...
    def sweep(self, update: Update, state: State, leg: int, seed: int) -> State: ...


@dataclass(frozen=True, eq=False)
class Objective:
    """J(Θ) over some rows, for networks shaped like `network`, which is also the first Θ."""

    network: Network
    rows: Rows
    lam: float

    def __call__(self, flat: Array) -> tuple[float, Array]:
        """The cost and its gradient, from one pass."""
        network = self.network.at(aligned(flat, self.network.flat.dtype))
        sums = self.rows.total(partial(totals, network))
        return cost(network, sums, self.lam), gradient(network, sums, self.lam)


class Optimizer(Protocol):
    def init(self, objective: Objective) -> State: ...

    def step(self, objective: Objective, state: State) -> State:
        """One full-batch iteration, or one leg of a minibatch epoch. The state that is given stays as it is."""
        ...

    def epochs_at(self, objective: Objective, steps: int) -> float:
        """So many steps, in iterations or epochs."""
        return steps
