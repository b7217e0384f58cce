"""An optimizer under way: its steps so far, the best Θ among them, and when to stop.

The members of an ensemble step together and stop together, by their loss over all the folds. Choosing one step
for all of them flatters that loss less than choosing one for each.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nncore.errors import UserError
from nncore.network.theta import Array, Network
from nncore.optimize.interface import Objective, Optimizer

#: A fall in the validation loss below this share of a negligible loss is never a gain.
LEAST_GAIN = 0.006
#: Until the validation loss is below this share of a guess's, the patience is so many times longer.
STARTED, SLOW_START = 0.99, 8


@dataclass(frozen=True)
class Stopping:
    #: The most iterations or epochs.
    most: float
    #: Steps without a gain after which to stop, or a quarter of the run if that is more. With 0, never.
    patience: int = 0
    #: The validation loss of a guess. Until a run has beaten it, it may only be slow to start.
    guess: float = math.inf
    #: The share by which the validation loss must fall for a step to count as a gain.
    gain: float = 0.01
    negligible: float = 0.05

    def stalled(self, losses: list[float]) -> bool:
        if not self.patience or not losses:
            return False
        best, since = math.inf, 0
        for loss in losses:
            best, since = (
                (loss, 0)
                if loss < best - max(self.gain * loss, LEAST_GAIN * self.negligible)
                else (best, since + 1)
            )
        return since >= max(self.patience, len(losses) // 4) * (
            1 if best < STARTED * self.guess else SLOW_START
        )


@dataclass(frozen=True, eq=False)
class Member:
    optimizer: Optimizer[Any]
    objective: Objective
    #: A network's mean loss on the rows that this member leaves out, and the weight of those rows.
    validate: Callable[[Network], float] | None = None
    weight: float = 1.0

    def at(self, flat: Array) -> Network:
        return self.objective.network.at(flat.astype(self.objective.network.flat.dtype, copy=False))

    def advanced(self, state: Any) -> tuple[Any, float]:
        """The next state, or the first after None, and its validation loss."""
        if state is None:
            state = self.optimizer.init(self.objective)
        elif not state.converged:
            state = self.optimizer.step(self.objective, state)
        return state, self.validate(self.at(state.theta)) if self.validate else math.inf


class Best(NamedTuple):
    """The validation loss and the mean λ of the step to keep, and each member's Θ at that step."""

    loss: float
    lam: float
    thetas: list[Array]


@dataclass(eq=False)
class Descent:
    members: Sequence[Member]
    stopping: Stopping
    #: Calls a function on each number below a count, perhaps on several threads.
    side_by_side: Callable[[Callable[[int], Any], int], list[Any]] = lambda call, count: [
        *map(call, range(count))
    ]
    #: The optimizer's state for each member. Empty before the first step.
    states: list[Any] = field(default_factory=list)
    best: Best | None = None
    history: list[dict[str, Any]] = field(default_factory=list)
    #: A pilot keeps what its members gave at each step. The whole ensemble then replays that for the same members.
    trail: list[list[tuple[Any, float]]] | None = None
    replay: list[list[tuple[Any, float]]] = field(default_factory=list)

    @property
    def validated(self) -> bool:
        return self.members[0].validate is not None

    @property
    def progress(self) -> float:
        """Iterations or epochs so far."""
        return float(self.history[-1]["step"]) if self.history else 0.0

    @property
    def finished(self) -> bool:
        losses = [entry["validation"] for entry in self.history if self.validated]
        spent, converged = self.progress >= self.stopping.most - 1e-9, all(s.converged for s in self.states)
        return bool(self.states) and (spent or converged or self.stopping.stalled(losses))

    @property
    def loss(self) -> float:
        """The validation loss of the step that is kept."""
        return self.best.loss if self.best else math.inf

    @property
    def networks(self) -> list[Network]:
        assert self.best
        return [member.at(theta) for member, theta in zip(self.members, self.best.thetas, strict=True)]

    def advance(self) -> None:
        if not self.states:
            self._take([None] * len(self.members), 0)
        first, steps = self.members[0], sum(entry["step"] > 0 for entry in self.history) + 1
        self._take(self.states, first.optimizer.epochs_at(first.objective, steps))

    def _take(self, before: list[Any], step: float) -> None:
        taken = self.replay.pop(0) if self.replay else []
        members, before = self.members[len(taken) :], before[len(taken) :]
        taken += self.side_by_side(lambda k: members[k].advanced(before[k]), len(members))
        if self.trail is not None:
            self.trail.append(taken)
        states, losses = zip(*taken, strict=True)
        cost = float(np.mean([state.cost for state in states]))
        loss = float(np.average(losses, weights=[member.weight for member in self.members]))
        if step and not math.isfinite(cost):
            raise UserError(
                f"The cost is no longer finite after step {self.progress:g}, so nothing was saved. "
                "Choose a lower `learning_rate`, or leave it out; and leave `scaling` on."
            )
        self.states = list(states)
        if not self.stopping.patience or loss <= self.loss:
            lam = float(np.mean([getattr(state, "lam", self.members[0].objective.lam) for state in states]))
            self.best = Best(loss, lam, [state.theta for state in states])
        if math.isfinite(cost):
            self.history.append(
                {"step": round(step, 3), "cost": cost, "validation": loss if self.validated else None}
            )
