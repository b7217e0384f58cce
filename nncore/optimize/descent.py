"""An optimizer under way: its steps so far, the best Θ among them, and when to stop."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nncore.errors import UserError
from nncore.network.theta import Array, Network
from nncore.optimize.interface import Objective, Optimizer


@dataclass(frozen=True)
class Stopping:
    #: The most iterations or epochs.
    most: float
    #: Steps without a gain after which to stop, or a quarter of the run if that is more. With 0, never.
    patience: int = 0
    #: The validation loss of a guess. Until a run has beaten it, it is only slow to start.
    guess: float = math.inf
    #: The share by which the validation loss must fall for a step to count as a gain.
    gain: float = 0.01

    def stalled(self, losses: list[float]) -> bool:
        if not self.patience or not losses:
            return False
        best, since = math.inf, 0
        for loss in losses:
            best, since = (loss, 0) if loss < best - max(self.gain * loss, 3e-4) else (best, since + 1)
        return since >= max(self.patience, len(losses) // 4) * (1 if best < 0.97 * self.guess else 8)


class Best(NamedTuple):
    """The Θ to keep, with its validation loss and its λ."""

    theta: Array
    loss: float
    lam: float


@dataclass(eq=False)
class Descent:
    optimizer: Optimizer[Any]
    objective: Objective
    stopping: Stopping
    #: The loss of a network on the validation rows, if there are any.
    validate: Callable[[Network], float] | None = None
    #: The optimizer's, or None before the first step.
    state: Any = None
    best: Best | None = None
    history: list[dict[str, Any]] = field(default_factory=list)

    @property
    def losses(self) -> list[float]:
        return [entry["validation"] for entry in self.history] if self.validate else []

    @property
    def progress(self) -> float:
        """Iterations or epochs so far."""
        return float(self.history[-1]["step"]) if self.history else 0.0

    @property
    def finished(self) -> bool:
        spent = self.progress >= self.stopping.most - 1e-9
        return bool(self.state) and (spent or self.state.converged or self.stopping.stalled(self.losses))

    @property
    def loss(self) -> float:
        """The validation loss of the Θ that is kept."""
        return self.best.loss if self.best else math.inf

    @property
    def network(self) -> Network:
        assert self.best
        return self._at(self.best.theta)

    def _at(self, flat: Array) -> Network:
        return self.objective.network.at(flat.astype(self.objective.network.flat.dtype, copy=False))

    def advance(self) -> None:
        if not self.state:
            self.state = self.optimizer.init(self.objective)
            self._note(0)
        self.state = self.optimizer.step(self.objective, self.state)
        if not math.isfinite(self.state.cost):
            raise UserError(
                f"The cost is no longer finite after step {self.progress:g}, so nothing was saved. "
                "Choose a lower `learning_rate`, or leave it out; and leave `scaling` on."
            )
        self._note(
            self.optimizer.epochs_at(self.objective, sum(entry["step"] > 0 for entry in self.history) + 1)
        )

    def _note(self, step: float) -> None:
        theta, cost = self.state.theta, self.state.cost
        loss = self.validate(self._at(theta)) if self.validate else math.inf
        if not (self.best and self.stopping.patience and self.validate) or loss <= self.loss:
            self.best = Best(theta, loss, getattr(self.state, "lam", self.objective.lam))
        if math.isfinite(cost):
            self.history.append(
                {"step": round(step, 3), "cost": cost, "validation": loss if self.validate else None}
            )
