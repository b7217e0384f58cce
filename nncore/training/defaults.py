"""The defaults of training: the layers, the optimizer and its limits, from the shape of the data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from nncore.features.encoder import Encoder
from nncore.features.numbers import Numbers
from nncore.features.target import Target
from nncore.network.decision import Decision
from nncore.network.theta import Array, Network, randomised
from nncore.optimize import projection
from nncore.optimize.adam import Adam
from nncore.optimize.descent import Descent, Stopping
from nncore.optimize.evidence import Group
from nncore.optimize.full_batch import GradientDescent, Lbfgs
from nncore.optimize.interface import Objective, Optimizer
from nncore.optimize.whitened import BATCH_ROWS, ROUND_STEPS, Whitened
from nncore.spec import Train
from nncore.training.calibrate import validation_loss
from nncore.training.examples import Examples

#: The whitened method follows so many inputs, and at most so many dense ones.
HEAD, DENSE = 700, 2500
#: The λ of the methods that cannot learn one.
PLAIN_LAMBDA = 0.1


def default_hidden(encoder: Encoder, target: Target, m: float) -> list[int]:
    """Wider for more classes, more rows and more dense inputs; narrower where each unit costs much memory."""
    if encoder.width - encoder.dense_width > 20_000:
        return [int(np.clip(4 * target.units, 32, 256 if encoder.width < 200_000 else 32)) // 32 * 32]
    width = 32 * np.sqrt(target.units) * max(1, m / 100_000) ** 0.2 * (1.25 if target.units > 1 else 1)
    width *= max(1, min(encoder.dense_width / 128, m / 8000, 6))
    return [int(min(-(-width // 32) * 32, 1024))]


def head_groups(encoder: Encoder) -> list[Group]:
    """Each dense input, then the sparse inputs of as many whole features as fit."""
    groups, size = [Group(1)] * encoder.dense_width, min(encoder.dense_width, projection.WIDE)
    for feature in encoder.features:
        size += feature.sparse_width
        if size > HEAD or feature.spec.kind == "text":
            break
        if isinstance(feature, Numbers):
            groups += [Group(len(knots), ordered=True) for knots in feature.knots if knots]
            groups += [Group(1)] * len(feature.gaps)
        elif feature.spec.kind == "sparse":
            groups += [Group(1)] * feature.sparse_width
        else:
            groups.append(Group(feature.sparse_width))
    return groups


def optimizer_name(settings: Train, encoder: Encoder, hidden: list[int]) -> str:
    if settings.optimizer != "auto":
        return settings.optimizer
    if not hidden and settings.lam:
        return "lbfgs"  # a convex problem with one answer, which it finds exactly
    return "whitened" if encoder.dense_width <= DENSE else "adam"


@dataclass(frozen=True, eq=False)
class Problem:
    """What the candidates of a search share."""

    settings: Train
    encoder: Encoder
    target: Target
    decision: Decision
    training: Examples
    validation: Examples
    #: The network to go on from.
    warm: Network | None = None
    #: What the dense inputs of the Examples were multiplied by.
    matrix: Array | None = None

    def projected(self, hidden: list[list[int]]) -> Self:
        """The problem in better dense inputs, if there are any and the method is free to choose its penalty."""
        names = {optimizer_name(self.settings, self.encoder, layers) for layers in hidden}
        if names != {"whitened"} or self.settings.lam or self.warm:
            return self
        if (matrix := self.training.first(partial(projection.find, self.target.units))) is None:
            return self
        apply, width = partial(projection.apply, matrix), self.encoder.width - len(matrix) + matrix.shape[1]
        return replace(
            self,
            training=self.training.map(apply, width),
            validation=self.validation.map(apply, width),
            matrix=matrix,
        )

    def folded(self, network: Network) -> Network:
        return network if self.matrix is None else projection.fold(self.matrix, network)

    def descent(self, hidden: list[int], lam: float | None) -> Descent:
        settings, rows = self.settings, self.training
        dense = self.encoder.dense_width if self.matrix is None else self.matrix.shape[1]
        name = optimizer_name(settings, self.encoder, hidden)
        optimizer: Optimizer[Any]
        most: float
        if name == "whitened":
            groups = head_groups(self.encoder)
            tail = self.encoder.width - sum(group.size for group in groups)
            own = [Group(dense)] if dense < self.encoder.dense_width else [Group(1)] * dense
            # Few rows are gone over several times in a round, so that each round has some thirty steps.
            passes = (
                1
                if settings.steps or (tail and rows.rows > 1000)
                else min(max(round(ROUND_STEPS * BATCH_ROWS / rows.rows), 1), ROUND_STEPS)
            )
            dtype = np.dtype(self.encoder.dtype)
            optimizer = Whitened(
                [*own, *groups[self.encoder.dense_width :]],
                dense,
                dtype,
                lam is None,
                bool(self.warm),
                passes,
                settings.seed,
            )
            rounds = 100 if self.validation.rows and settings.early_stopping else 20
            # A tail shows its worth only once each of its inputs has been seen some times.
            most, patience = (
                max(rounds * passes / rows.rounds, 2),
                max(3, round(rows.rounds * min(2, 30 * tail / rows.rows))),
            )
        elif name == "adam":
            most, patience = int(np.clip(3e6 / rows.rows, 3, 100)), 12 * rows.rounds
            optimizer = Adam(
                settings.steps or int(most), dense, settings.learning_rate or 0.01, settings.seed
            )
        else:
            optimizer = Lbfgs() if name == "lbfgs" else GradientDescent(settings.learning_rate)
            most, patience = 500 if name == "lbfgs" else 2000, 40
        network = self.warm or self._first(hidden, dense, name)
        validate: Callable[[Network], float] | None = None
        if self.validation.rows:
            validate = partial(validation_loss, self.validation, self.decision)
        gain = min(0.01, 0.4 / np.sqrt(self.validation.rows or 1))  # more rows can tell a smaller one
        stopping = Stopping(
            settings.steps or most, patience * settings.early_stopping, self.target.entropy, gain
        )
        return Descent(
            optimizer, Objective(network, rows, PLAIN_LAMBDA if lam is None else lam), stopping, validate
        )

    def _first(self, hidden: list[int], dense: int, name: str) -> Network:
        settings, encoder, target = self.settings, self.encoder, self.target
        inputs = dense + encoder.width - encoder.dense_width
        output = settings.output if target.units > 1 and not target.multilabel else "sigmoid"
        network = Network.zeros([inputs, *hidden, target.units], encoder.dtype, settings.activation, output)
        if not hidden:
            return network
        spread = np.zeros(0) if name == "whitened" else encoder.first_spread()
        network = randomised(network, np.random.default_rng([settings.seed, 1]), spread)
        if encoder.width > sum(g.size for g in head_groups(encoder)):
            network.transposed[-1][:] *= 3  # the tail starts at 0, and needs a firm δ to get going
        prior = np.clip(target.prior[-target.units :], 1e-4, 1 - 1e-4)
        network.transposed[-1][0] += np.log(prior / (1 - prior))
        return network
