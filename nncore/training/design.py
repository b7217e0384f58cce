"""What the profile and the settings decide before any step is taken: the encoder, the classes, the members and layers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nncore.arrays import memory
from nncore.arrays.engine import Engine
from nncore.errors import UserError, nearest
from nncore.features.buffers import strings
from nncore.features.categories import MOST_KEPT, Categories
from nncore.features.encoder import Encoder
from nncore.features.target import Target
from nncore.features.vocabulary import positions
from nncore.model import Model
from nncore.network.theta import Array, Network, count_parameters
from nncore.optimize.evidence import WIDEST_COVARIANCE
from nncore.run import Run
from nncore.spec import Train
from nncore.training import warm
from nncore.training.defaults import default_members, default_shapes, head_groups, optimizer_name
from nncore.training.ingestion import Ingested
from nncore.training.task import fitted_amount

#: The effects of entities take at most so many weights of Θ⁽¹⁾. The entities with the fewest rows go without.
ENTITY_PARAMETERS = 20_000_000


@dataclass(frozen=True, eq=False)
class Design:
    encoder: Encoder
    target: Target
    members: int
    #: The hidden layers of each candidate's members.
    shapes: list[list[int]]
    #: Each member's first network, in a warm start.
    warm: Sequence[Network]
    #: The entities that get effects of their own.
    entity: Categories | None
    class_weights: Array
    need: memory.Need

    @property
    def layers(self) -> list[int]:
        """Of the one network that the first candidate's members make."""
        return [self.encoder.width, *(units * self.members for units in self.shapes[0]), self.target.units]

    def reserve(self, engine: Engine) -> None:
        layers = "-".join(map(str, [self.encoder.width, *max(self.shapes, key=sum), self.target.units]))
        what = "a network" if self.members == 1 else f"{self.members} members"
        engine.reserve(
            self.need,
            f"Training {what} with the layers {layers}",
            "choose fewer members, hidden units, columns or classes",
        )


def design_within_budget(
    data: Ingested, settings: Train, engine: Engine, run: Run, parent: Model | None = None
) -> Design:
    """Where the memory budget would refuse the default ensemble, one with fewer members."""
    plan = wanted = design(data, settings, parent)
    while (
        plan.members > 1
        and not (settings.members or parent)
        and engine.least_bytes(plan.need) > engine.budget
    ):
        plan = design(data, settings, members=plan.members // 2)
    if plan is not wanted and engine.least_bytes(plan.need) <= engine.budget:
        run.warn(
            f"The memory budget of {engine.budget / 1e6:,.0f} MB holds only {plan.members} of the "
            f"{wanted.members} members. Raise `memory` above {engine.least_bytes(wanted.need) / 1e6:,.0f} MB "
            "to train them all."
        )
    return plan


def design(data: Ingested, settings: Train, parent: Model | None = None, members: int = 0) -> Design:
    """`members` overrules the settings, where the rows turn out too few for folds or the memory too small."""
    roles, profile = data.roles, data.seen.profile
    # The logistic unit is asked for by those who want a linear model, so it gets no knots.
    encoder = Encoder.fitted(
        profile,
        roles.features,
        settings.precision,
        scaling=settings.scaling,
        knots=any(settings.hidden or [[1]]),
    )
    target = _target(data, settings)
    members, networks = members or default_members(settings, encoder, target, profile.rows), list[Network]()
    shapes = settings.hidden or default_shapes(encoder, target, profile.rows, profile.m, members)
    if parent:
        encoder, target, networks = warm.grown(parent, encoder, target)
        members, shapes = len(networks), [list(networks[0].sizes[1:-1])]
        if settings.hidden not in (
            [],
            shapes,
            [list(parent.network.sizes[1:-1])],
        ) or settings.members not in (0, members):
            raise UserError(
                f"A warm start keeps the hidden layers of its version, {shapes[0]}, and its {members} members. "
                "Leave `hidden` and `members` out."
            )
    if members > 1 and not all(shapes):
        raise UserError(
            "The logistic unit has one best Θ, so members would gain nothing. Leave `members` out."
        )
    if (settings.threshold != 0.5 and target.units > 1 and not target.multilabel) or (
        settings.positive and len(target.names) != 2
    ):
        name = "positive" if settings.positive else "threshold"
        raise UserError(f"`{name}` is for two classes, but {target.label!r} has {len(target.names)} classes.")
    target, entity = target.with_positive(settings.positive), None
    # A network that the user describes keeps its size, so the units that carry the effects are among its own.
    own_units = target.units if settings.hidden and members == 1 and not parent else 0
    if roles.entity and all(units > own_units for hidden in shapes for units in hidden):
        most = min(
            MOST_KEPT,
            ENTITY_PARAMETERS // max(members * sum(hidden[:1]) + 2 * target.units for hidden in shapes),
        )
        entity = Categories(roles.entity, profile.columns[roles.entity].settled().values[:most].to_pylist())
        shapes = [[units - own_units for units in hidden] for hidden in shapes]
    head, itemsize = sum(group.size for group in head_groups(encoder)), np.dtype(encoder.dtype).itemsize
    needs = [
        memory.for_training(
            [encoder.width, *hidden, target.units],
            itemsize,
            optimizer_name(settings, hidden),
            head,
            profile.rows,
            covariance=head <= WIDEST_COVARIANCE,
        )
        for hidden in shapes
    ]
    need = memory.in_turn(needs * max(len(settings.lam), 1))
    # Every member keeps its Θ and its state, and a deep ensemble's merged network is mostly zeros.
    merged = (
        count_parameters([encoder.width, *(units * members for units in shapes[-1]), target.units]) * itemsize
    )
    backtests = bool(roles.time) * (members if roles.group else min(members, 2))
    need = need._replace(shared=need.shared * (members + backtests) + merged * (members > 1))
    return Design(encoder, target, members, shapes, networks, entity, _class_weights(settings, target), need)


def _target(data: Ingested, settings: Train) -> Target:
    label, profile = data.roles.label, data.seen.profile
    if label.kind != "number":
        return Target.fitted(label, data.roles.label_type, profile.columns[label], profile.m)
    # Without scaling, a linear model's Θ is in the label's own units. Hidden units always need it scaled.
    scaled = settings.scaling or any(settings.hidden or [[1]])
    return fitted_amount(label, profile.columns[label], data.label_deviation, scaled=scaled)


def _class_weights(settings: Train, target: Target) -> Array:
    """A weight for each class, scaled so that the rows' total weight stays as it is."""
    prior, weights = np.array(target.prior), np.ones(len(target.names))
    if settings.class_weight == "none":
        return weights
    if target.multilabel:
        raise UserError(
            "`class_weight` needs one class for each row. With a list of labels, choose a `threshold`."
        )
    if settings.class_weight == "balanced":
        weights = 1 / np.where(prior > 0, prior, prior.max())
    else:
        named = list(settings.class_weight)
        for name, code in zip(named, positions(strings(named), strings(target.names)), strict=True):
            if code < 0:
                raise UserError(
                    f"`class_weight` names {name!r}, which is not a class. {nearest(name, target.names)}"
                )
            weights[code] = settings.class_weight[name]
    return np.asarray(weights / (weights @ prior))
