"""Each known entity's own effect on z⁽ᴸ⁾: a random intercept, fitted with the rest of the network frozen.

The network first learns without the entity's column, so it is sound for an entity that it has never seen. Each
entity then gets an effect that is shrunk towards 0, by as much as is best for its later rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from nncore.arrays.engine import Engine
from nncore.arrays.spill import SpillStore, fetched
from nncore.evaluation.labelled import Bundle, Reader, encoded
from nncore.evaluation.metrics import Tally, tally_of_logits
from nncore.evaluation.uncertainty import BatchMeans
from nncore.features.buffers import strings, to_numpy
from nncore.features.categories import Categories
from nncore.features.columns import ColumnSpec
from nncore.features.drift_counts import DriftCounts
from nncore.features.vocabulary import looked_up, positions
from nncore.model import Model
from nncore.network.block import Block
from nncore.network.decision import Decision
from nncore.network.ensemble import summed_networks
from nncore.network.propagation import logits
from nncore.network.theta import Array, Network
from nncore.spec import Threshold
from nncore.training.calibrate import of_ensemble, thresholded
from nncore.training.warm import with_absent_entities

#: The precisions of the Gaussian prior on an effect that are tried. The last leaves no effect at all.
PRECISIONS = (0.25, 0.5, 1, 2, 4, 8, 16, 64, np.inf)
#: Effects make Θ larger, so they must lower the loss by this share.
LEAST_GAIN = 0.005
#: Newton's method takes so many steps, none longer than this, as one from far away would overshoot.
NEWTON_STEPS, LONGEST_STEP = 5, 1.5
#: The shrinkage is chosen on the rows of a sample of the entities, of about this many rows.
TUNING_ROWS = 100_000
#: Effects are fitted on the rows before the first of these quantiles of time, and judged after the second. The gap
#: keeps out labels that look ahead into the same months. Without a time, a random fifth of the rows judges.
EARLIER, LATER = 0.6, 0.8
#: Its multiples spread the entities' numbers evenly over [0, 1).
GOLDEN_RATIO = 0.6180339887
#: For each activation: a z at which g is steepest, g there, its slope there, and its inverse.
_STEEPEST: dict[str, tuple[float, float, float, Callable[[Array], Array]]] = {
    "sigmoid": (0.0, 0.5, 0.25, lambda a: np.log(a / (1 - a))),
    "tanh": (0.0, 0.0, 1.0, np.arctanh),
    "relu": (1.0, 1.0, 1.0, lambda a: a),
}


@dataclass(frozen=True, eq=False)
class Residuals:
    """Some rows: their entity or −1, z⁽ᴸ⁾ without its effect, their labels, weights and times."""

    entity: Array
    z: Array
    labels: Array
    weights: Array
    time: Array

    def __getitem__(self, rows: Array) -> Residuals:
        return Residuals(*(part[rows] for part in vars(self).values()))

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in vars(self).values())


@dataclass(frozen=True, eq=False)
class Known:
    """How the model does on further rows of the entities that it knows."""

    precision: float
    outcomes: Tally | None = None
    error: float = 0.0
    #: Effects spread the scores, so a threshold that depends on their spread is chosen again.
    decision: Decision | None = None

    @property
    def has_effects(self) -> bool:
        return bool(np.isfinite(self.precision))

    def metrics(self, model: Model, of_new: dict[str, Any]) -> dict[str, Any] | None:
        """In the form of those for new entities."""
        if not self.outcomes:
            return None
        return of_new | of_ensemble(
            self.outcomes, model.network, model.target, self.error, model.ensemble.gain
        )


def with_effects(
    model: Model,
    entity: Categories,
    time: ColumnSpec | None,
    reader: Reader,
    bundles: Any,
    rows: int,
    engine: Engine,
    parent: Model | None,
    threshold: Threshold,
) -> tuple[Model, Known, DriftCounts]:
    """The model with one more feature, and one more unit in each hidden layer for each output unit.

    The drift counts are those of that feature alone.
    """
    read = partial(_residuals, model, entity, time, reader, TUNING_ROWS / rows, engine.spill())
    pieces, counts = engine.hold(read, bundles, lambda *_: None)
    held = [handle for handle, _ in pieces]
    known = engine.total_then(
        _tuning_rows, held, partial(_tuned, model, threshold, len(entity.values), bool(time))
    )
    effects = np.zeros((len(entity.values), model.target.units))
    for _ in range(NEWTON_STEPS if known.has_effects else 0):
        effects = _stepped(effects, engine.total(partial(_all_sums, model, effects), held), known.precision)
    if parent and parent.entity.casefold() == entity.spec.name.casefold():
        entity, effects = with_absent_entities(entity, effects, model.target, parent)
    network, inputs = model.network, model.network.sizes[0] + entity.sparse_width
    first = np.pad(network.thetas[0], ((0, 0), (0, entity.sparse_width)))
    wider = Network.of([first, *network.thetas[1:]], network.activation, network.output)
    both = summed_networks([wider, _carrying(np.pad(effects, ((inputs - len(effects), 0), (0, 0))), wider)])
    encoder = replace(model.encoder, features=(*model.encoder.features, entity))
    model = replace(model, decision=known.decision or model.decision)
    return replace(model, network=both, encoder=encoder, entity=entity.spec.name), known, counts


def _residuals(
    model: Model,
    entity: Categories,
    time: ColumnSpec | None,
    reader: Reader,
    share: float,
    spill: SpillStore,
    pieces: Bundle,
) -> tuple[list[Any], DriftCounts]:
    """For each batch, all its rows under the whole network; and a sample of them under the members that left them out."""
    held, vocabulary, counts = [], strings(entity.values), DriftCounts()
    for batch, _ in reader.read(pieces):
        column, (block, _) = batch.columns[entity.spec], encoded(model.encoder, model.target, batch)
        assert block.labels is not None
        times = (
            to_numpy(batch.columns[time], -np.inf)
            if time
            else np.random.default_rng(batch.rows).random(batch.rows)
        )
        codes = looked_up(column, positions(column.dictionary, vocabulary), -1)
        weights = np.ones(batch.rows) if batch.weights is None else batch.weights
        whole = Residuals(codes, logits(model.quickest, block), block.labels, weights, times)
        folds = model.split.folds(batch.columns, model.split.places(batch.columns, batch.rows))
        some = np.flatnonzero((folds >= 0) & (codes * GOLDEN_RATIO % 1 < share))
        sample = replace(whole[some], z=model.out_of_fold(block[some], folds[some]))
        held.append([spill.put(part, part.nbytes) for part in (whole, sample)])
        counts += replace(model.encoder, features=(entity,)).encode(batch.columns)[1]
    return held, counts


def _tuning_rows(held: list[Any]) -> list[Residuals]:
    return [fetched(sample) for _, sample in held]


def _all_sums(model: Model, effects: Array, held: list[Any]) -> Array:
    return sum((_sums(model, effects, fetched(whole)) for whole, _ in held), np.zeros((2, *effects.shape)))


def _with(effects: Array, rows: Residuals) -> Array:
    return np.asarray(rows.z + effects[rows.entity] * (rows.entity >= 0)[:, None], rows.z.dtype)


def _sums(model: Model, effects: Array, rows: Residuals) -> Array:
    """For each entity and output unit, the log likelihood's slope and curvature."""
    named = rows.entity >= 0
    terms = model.decision.newton_terms(model.network, _with(effects, rows), rows.labels)
    terms = (terms * rows.weights[:, None])[:, named]
    return np.array(
        [[np.bincount(rows.entity[named], unit, len(effects)) for unit in term.T] for term in terms]
    ).mT


def _stepped(effects: Array, sums: Array, precision: float) -> Array:
    slope, curvature = sums
    return np.asarray(
        effects
        + np.clip((slope - precision * effects) / (curvature + precision), -LONGEST_STEP, LONGEST_STEP)
    )


def _tuned(model: Model, threshold: Threshold, entities: int, timed: bool, parts: list[Residuals]) -> Known:
    rows = Residuals(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))
    if not len(rows.time):
        return Known(np.inf)
    start, end = np.quantile(rows.time, [EARLIER if timed else LATER, LATER], method="lower")
    judging = rows.time > end if (rows.time > end).any() else rows.time == end
    earlier, later = rows[(rows.time <= start) & ~judging], rows[judging]
    tried = []
    for precision in PRECISIONS:
        effects = np.zeros((entities, model.target.units))
        for _ in range(NEWTON_STEPS if np.isfinite(precision) else 0):
            effects = _stepped(effects, _sums(model, effects, earlier), precision)
        z = _with(effects, later)
        losses = model.decision.row_losses(model.network, z, later.labels)
        tried.append(
            (BatchMeans.of_places(losses, later.weights, later.entity * GOLDEN_RATIO % 1), precision, z)
        )
    loss, precision, z = min(tried, key=lambda each: each[0].mean * (1 + LEAST_GAIN * np.isfinite(each[1])))
    block = Block(z).labelled(later.labels, later.weights)
    decision, tallied = model.decision, partial(tally_of_logits, model.network, block=block, z=z)
    if np.isfinite(precision):
        decision = thresholded(decision, threshold, model.target, lambda: tallied(model.decision).ranks)
    return Known(precision, tallied(decision), loss.error, decision)


def _carrying(effects: Array, like: Network) -> Network:
    """A network as deep as `like` whose z⁽ᴸ⁾ is row k of `effects` when input k is 1, and 0 when none is.

    Each output has one unit in each hidden layer. It works where g is nearly linear, and its first weight is
    chosen through the inverse of g, so that the effect comes out exactly.
    """
    units, depth = effects.shape[1], len(like.sizes) - 2
    middle, level, slope, inverse = _STEEPEST[like.activation]
    network = Network.zeros(
        [like.sizes[0], *[units] * (depth + 1)], like.flat.dtype, like.activation, like.output
    )
    first, *later = network.thetas
    # Each later layer is z = offset + factor · (a − level), and `wanted` is what z − offset must be.
    wanted, offset, factor = effects, 0.0, 8 * np.abs(effects).max(initial=1)
    for theta in reversed(later):
        theta[:, 0], theta[:, 1:] = offset - factor * level, factor * np.eye(units)
        wanted, offset, factor = inverse(level + wanted / factor) - middle, middle, 1 / slope
    first[:, 0], first[:, 1:] = offset, wanted.T
    return network
