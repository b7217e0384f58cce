"""A warm start: an earlier network, grown to take new columns, categories and classes."""

from dataclasses import replace

import numpy as np

from nncore.errors import UserError
from nncore.features.buffers import strings
from nncore.features.categories import MOST_KEPT, Categories
from nncore.features.encoder import Encoder
from nncore.features.target import Target
from nncore.features.vocabulary import positions
from nncore.model import Model
from nncore.network.block import Block
from nncore.network.propagation import logits
from nncore.network.theta import Array, Network

#: The bias of a new class's unit, at which it takes almost nothing from the others.
NEWCOMER = -5.0


def grown(old: Model, fresh: Encoder, target: Target) -> tuple[Encoder, Target, list[Network]]:
    """Each member, grown. Known columns keep their scaling, and known inputs and classes their weights."""
    if target.multilabel != old.target.multilabel:
        raise UserError(
            "A warm start cannot change between one label a row and several. Leave `warm_start` out."
        )
    before = {
        (f.spec.name.casefold(), f.spec.kind, f.spec.width): k for k, f in enumerate(old.encoder.features)
    }
    origins = [before.get((f.spec.name.casefold(), f.spec.kind, f.spec.width)) for f in fresh.features]
    features = [
        f if k is None else replace(old.encoder.features[k].grown(f), spec=f.spec)
        for f, k in zip(fresh.features, origins, strict=True)
    ]
    encoder, target = replace(fresh, features=tuple(features)), _with_absent_classes(target, old.target)
    return encoder, target, [_grown(member, old, origins, encoder, target) for member in old.members]


def _grown(
    member: Network, old: Model, origins: list[int | None], encoder: Encoder, target: Target
) -> Network:
    """`origins` says which of the old features each new one was."""
    sizes = [encoder.width, *member.sizes[1:-1], target.units]
    network = Network.zeros(sizes, encoder.dtype, old.network.activation, target.output(old.network.output))

    weights = list(member.transposed)
    first = np.zeros((1 + encoder.width, weights[0].shape[1]))
    first[0] = weights[0][0]
    for position, origin in enumerate(origins):
        if origin is not None:
            known = old.encoder.inputs_of(origin)
            first[1 + encoder.inputs_of(position)[: len(known)]] = weights[0][1 + known]
    weights[0] = first
    if target.names:
        weights[-1] = _by_class(weights[-1], old.target, target)
    for view, w in zip(network.transposed, weights, strict=True):
        view[:] = w
    return network


def _by_class(weights: Array, old: Target, target: Target) -> Array:
    """The last layer's weights, in the order of the new classes."""
    by_class = weights if old.units == len(old.names) else np.hstack([-weights, weights])
    newcomer = np.eye(len(by_class), 1) * NEWCOMER
    places = positions(strings(target.names), strings(old.names))
    return np.hstack([by_class, newcomer])[:, places[-target.units :]]


def with_absent_entities(
    entity: Categories, effects: Array, target: Target, old: Model
) -> tuple[Categories, Array]:
    """Entities that the new rows lack keep their effects, unless the classes have changed."""
    before = old.encoder.features[-1]
    assert isinstance(before, Categories)
    if target.names != old.target.names:
        return entity, effects
    absent = np.flatnonzero(positions(strings(before.values), strings(entity.values)) < 0)
    absent = absent[: MOST_KEPT - len(entity.values)]
    values = [*entity.values, *(before.values[place] for place in absent)]
    return replace(entity, values=values), np.vstack([effects, _effects(old, len(before.values))[absent]])


def _effects(model: Model, entities: int) -> Array:
    """What each entity adds to z⁽ᴸ⁾. The entities are the last inputs, and each layer's last units carry them."""
    (first, *later), units = (
        (theta[-model.target.units :] for theta in model.network.thetas),
        model.target.units,
    )
    thetas = [np.c_[first[:, 0], np.eye(units)], *(np.c_[theta[:, 0], theta[:, -units:]] for theta in later)]
    carriers = Network.of([theta.astype(np.float64) for theta in thetas], model.network.activation)
    z = logits(carriers, Block(np.vstack([np.zeros(units), first[:, -entities:].T])))
    return np.asarray(z[1:] - z[0])


def _with_absent_classes(target: Target, old: Target) -> Target:
    """Classes that the new rows happen to lack stay, after the others. An amount keeps its scale."""
    if not old.names:
        return replace(old, label=target.label, spelling=target.spelling)
    found = positions(strings(old.names), strings(target.names))
    absent = [name for name, place in zip(old.names, found, strict=True) if place < 0]
    kind = target.type if not absent or old.type == target.type else "string"
    return replace(
        target, names=target.names + absent, prior=(*target.prior, *[0.0] * len(absent)), type=kind
    )
