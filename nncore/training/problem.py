"""From the members' rows and the settings to a descent: each member's first Θ, its optimizer and when to stop."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from nncore.features.encoder import Encoder
from nncore.features.split import FOLDS
from nncore.features.target import Target
from nncore.network.decision import Decision
from nncore.network.theta import Array, Network, randomised
from nncore.optimize import projection
from nncore.optimize.adam import Adam
from nncore.optimize.descent import Descent, Member, Stopping
from nncore.optimize.evidence import Group
from nncore.optimize.full_batch import GradientDescent, Lbfgs
from nncore.optimize.interface import Objective, Optimizer
from nncore.optimize.whitened import BATCH_ROWS, RATE, ROUND_STEPS, Whitened
from nncore.spec import Train
from nncore.training.calibrate import validation_loss
from nncore.training.defaults import head_groups, optimizer_name
from nncore.training.examples import Examples

#: The λ of the methods that cannot learn one.
PLAIN_LAMBDA = 0.1
#: The most rounds of the whitened method, with early stopping and without.
MOST_ROUNDS, UNSTOPPED_ROUNDS = 100, 20
#: It stops after so many rounds without a gain. The members' mean loss is steadier than a single network's.
PATIENCE, ENSEMBLE_PATIENCE = 3, 2
#: For each full-batch method, the most iterations. Both stop after so many without a gain.
MOST_ITERATIONS, FULL_BATCH_PATIENCE = {"lbfgs": 500, "gd": 2000}, 40


@dataclass(frozen=True, eq=False)
class Fold:
    """The rows that one member learns from, and those that it leaves out."""

    training: Examples
    validation: Examples
    #: What the dense inputs of both were multiplied by, if they were.
    projection: Array | None = None


@dataclass(frozen=True, eq=False)
class Problem:
    """What the candidates of a search share."""

    settings: Train
    encoder: Encoder
    target: Target
    decision: Decision
    folds: Sequence[Fold]
    #: For each member, the network to go on from.
    warm: Sequence[Network] = ()

    @property
    def validation_rows(self) -> int:
        return sum(fold.validation.rows for fold in self.folds)

    def projected(self, shapes: list[list[int]]) -> Self:
        """The problem in better dense inputs, if there are any and the method is free to choose its penalty."""
        names = {optimizer_name(self.settings, hidden) for hidden in shapes}
        if names != {"whitened"} or self.settings.lam or self.warm:
            return self
        return replace(self, folds=[self._projected(fold) for fold in self.folds])

    def _projected(self, fold: Fold) -> Fold:
        if (matrix := fold.training.first(partial(projection.find, self.target.units))) is None:
            return fold
        apply, width = partial(projection.apply, matrix), self.encoder.width - len(matrix) + matrix.shape[1]
        return Fold(fold.training.map(apply, width), fold.validation.map(apply, width), matrix)

    def networks(self, descent: Descent) -> list[Network]:
        """Each member's best network, over the encoder's own inputs."""
        pairs = zip(self.folds, descent.networks, strict=True)
        return [n if fold.projection is None else projection.fold_in(fold.projection, n) for fold, n in pairs]

    def descent(self, hidden: list[int], lam: float | None, count: int | None = None) -> Descent:
        """Of the first `count` members, or of all."""
        settings, folds, members = self.settings, self.folds[:count], []
        rows = sum(fold.validation.rows for fold in folds)
        for number, fold in enumerate(folds):
            seed = (
                int(np.random.default_rng([settings.seed, 2, number]).integers(2**62))
                if number
                else settings.seed
            )
            dense = self.encoder.dense_width if fold.projection is None else fold.projection.shape[1]
            optimizer, most, patience = self._optimizer(hidden, lam, fold.training, dense, seed)
            network = self.warm[number] if self.warm else self._first(hidden, dense, seed)
            objective = Objective(network, fold.training, PLAIN_LAMBDA if lam is None else lam)
            validate = partial(validation_loss, fold.validation, self.decision) if rows else None
            members.append(Member(optimizer, objective, validate, fold.validation.m if rows else 1))
        gain = min(0.01, 0.4 / np.sqrt(rows or 1))  # More rows can tell a smaller gain from chance.
        stopping = Stopping(
            settings.steps or most,
            patience * settings.early_stopping,
            self.target.entropy,
            gain,
            self.target.least_loss,
        )
        return Descent(members, stopping, folds[0].training.engine.side_by_side)

    def _optimizer(
        self, hidden: list[int], lam: float | None, rows: Examples, dense: int, seed: int
    ) -> tuple[Optimizer[Any], float, int]:
        """An optimizer, its most iterations or epochs, and its patience."""
        settings, name = self.settings, optimizer_name(self.settings, hidden)
        if name in MOST_ITERATIONS:
            optimizer = Lbfgs() if name == "lbfgs" else GradientDescent(settings.learning_rate)
            return optimizer, MOST_ITERATIONS[name], FULL_BATCH_PATIENCE
        if name == "adam":
            epochs = int(np.clip(3e6 / rows.rows, 3, 100))
            return (
                Adam(settings.steps or epochs, dense, settings.learning_rate or 0.01, seed),
                epochs,
                12 * rows.rounds,
            )
        groups = head_groups(self.encoder)
        tail = self.encoder.width - sum(group.size for group in groups)
        own = [Group(dense)] if dense < self.encoder.dense_width else [Group(1)] * dense
        # Few rows are gone over several times in a round, so that each round has some thirty steps.
        passes = min(max(round(ROUND_STEPS * BATCH_ROWS / rows.rows), 1), ROUND_STEPS)
        passes = 1 if settings.steps or (tail and rows.rows > 1000) else passes
        groups, dtype = [*own, *groups[self.encoder.dense_width :]], np.dtype(self.encoder.dtype)
        # Averaging the members removes the noise of longer steps, and gains from how much they then differ.
        rate = RATE * min(len(self.folds), FOLDS) ** 0.25
        whitened = Whitened(groups, dense, dtype, lam is None, bool(self.warm), passes, seed, rate)
        rounds = MOST_ROUNDS if self.validation_rows and settings.early_stopping else UNSTOPPED_ROUNDS
        # A tail shows its worth only once each of its inputs has been seen some times.
        return (
            whitened,
            max(rounds * passes / rows.rounds, 2),
            max(
                ENSEMBLE_PATIENCE if len(self.folds) > 1 else PATIENCE,
                round(rows.rounds * min(2, 30 * tail / rows.rows)),
            ),
        )

    def _first(self, hidden: list[int], dense: int, seed: int) -> Network:
        settings, encoder, target = self.settings, self.encoder, self.target
        inputs = dense + encoder.width - encoder.dense_width
        network = Network.zeros(
            [inputs, *hidden, target.units],
            encoder.dtype,
            settings.activation,
            target.output(settings.output),
        )
        if not hidden:
            return network
        spread = np.zeros(0) if optimizer_name(settings, hidden) == "whitened" else encoder.first_spread()
        network = randomised(network, np.random.default_rng([seed, 1]), spread)
        last = network.thetas[-1]
        if encoder.width > sum(group.size for group in head_groups(encoder)):
            last *= 3  # The tail starts at 0, and needs a large δ to get going.
        if target.positive == 0:
            last *= -1  # The model is then the mirror image of the one that labels of 1 and 0 would give.
        last[:, 0] += target.first_bias
        return network
