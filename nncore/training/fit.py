"""The steps from a source to a Model. The training flow and the estimator both take them."""

import time
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from nncore.arrays import memory
from nncore.arrays.engine import Engine
from nncore.errors import UserError
from nncore.evaluation.labelled import Source
from nncore.evaluation.metrics import Outcomes
from nncore.features.categories import Categories
from nncore.features.encoder import Encoder
from nncore.features.split import Split
from nncore.features.target import Target
from nncore.model import Model
from nncore.network.block import Block
from nncore.network.decision import Decision
from nncore.network.propagation import summed
from nncore.network.theta import Array, Network
from nncore.run import Run, task
from nncore.spec import Train
from nncore.store.checkpoint import Checkpoint
from nncore.training import calibrate, warm
from nncore.training.defaults import Problem, default_hidden, head_groups, optimizer_name
from nncore.training.drift_reference import for_new_rows
from nncore.training.prepare import (
    Ingested,
    Prepared,
    choose_split,
    class_weights,
    profiled_rows,
    shuffled_rows,
)
from nncore.training.roles import Roles, assign
from nncore.training.search import Search

#: The metrics are those of the first of these that has rows.
SIDES = ("holdout", "validation", "training")


@dataclass(frozen=True, eq=False)
class Design:
    """What the profile and the settings decide, before any step is taken."""

    encoder: Encoder
    target: Target
    shapes: list[list[int]]
    warm: Network | None
    need: memory.Need

    def reserve(self, engine: Engine) -> None:
        layers = "-".join(map(str, [self.encoder.width, *max(self.shapes, key=sum), self.target.units]))
        remedy = "choose fewer hidden units, columns or classes"
        engine.reserve(self.need, f"Training a network with the layers {layers}", remedy)


@dataclass(eq=False)
class Fitting:
    """What the steps share."""

    source: Source
    settings: Train
    engine: Engine
    run: Run
    #: Whether some rows are kept from training and tuning alike, for the gate.
    holdout: bool = True
    #: The model that a warm start goes on from.
    parent: Model | None = None
    #: How the champion's rows were split.
    earlier: Split | None = None
    checkpoint: Checkpoint | None = None
    started: float = field(default_factory=time.monotonic)


@dataclass(frozen=True, eq=False)
class Encoded:
    table: Ingested
    #: The rows that were left out, as the record gives them.
    skipped: dict[str, Any]
    plan: Design
    split: Split
    decision: Decision
    rows: Prepared


@dataclass(frozen=True, eq=False)
class Fitted:
    model: Model
    record: dict[str, Any]
    rows: Prepared


def design(data: Ingested, settings: Train, parent: Model | None = None) -> Design:
    roles, profile = data.roles, data.seen.profile
    # The logistic unit is asked for by those who want a linear model, so it gets no knots.
    knots = any(settings.hidden or [[1]])
    encoder = Encoder.fitted(
        profile, roles.features, settings.precision, scaling=settings.scaling, knots=knots
    )
    target = Target.fitted(roles.label, roles.label_type, profile.columns[roles.label], profile.m)
    shapes, network = settings.hidden or [default_hidden(encoder, target, profile.m)], None
    if parent:
        encoder, target, network = warm.grown(parent, encoder, target)
        shapes = [list(network.sizes[1:-1])]
        if settings.hidden not in ([], shapes):
            raise UserError(
                f"A warm start keeps the hidden layers of its version, {shapes[0]}. Leave `hidden` out."
            )
    if settings.threshold != 0.5 and target.units > 1 and not target.multilabel:
        raise UserError(
            f"`threshold` is for two classes or multilabel, but {target.label!r} has {target.units} classes."
        )
    head, itemsize = sum(group.size for group in head_groups(encoder)), np.dtype(encoder.dtype).itemsize
    needs = [
        memory.for_training(
            [encoder.width, *hidden, target.units],
            itemsize,
            optimizer_name(settings, encoder, hidden),
            head,
            profile.rows,
        )
        for hidden in shapes
    ]
    return Design(encoder, target, shapes, network, memory.in_turn(needs * max(len(settings.lam), 1)))


def reserve_reading(roles: Roles, engine: Engine) -> Roles:
    """The roles, once the budget is known to have room for their columns."""
    work = f"Reading {len(roles.features):,} feature columns"
    engine.reserve(memory.for_reading(roles.features), work, "ignore some columns")
    return roles


@task
def ingest(this: Fitting) -> Ingested:
    """Parse and profile the rows, and give each column its role."""
    roles = reserve_reading(assign(this.source, this.settings, this.earlier), this.engine)
    return profiled_rows(this.source, roles, this.settings, this.engine, this.run)


@task
def encode(this: Fitting, table: Ingested) -> Encoded:
    """Make the rows into the network's inputs, and shuffle them into chunks."""
    settings, engine, run = this.settings, this.engine, this.run
    skipped, plan = table.seen.skipped.report(settings.rejects, run), design(table, settings, this.parent)
    for feature in plan.encoder.features:
        if isinstance(feature, Categories) and not feature.values:
            run.warn(
                f"No value of {feature.spec.name!r} is common enough to learn from. If it is prose, name it as `text`."
            )
    plan.reserve(engine)
    gains, split = (
        class_weights(settings, plan.target),
        choose_split(table, settings, engine, run, holdout=this.holdout),
    )
    rows = shuffled_rows(table, plan.encoder, plan.target, split, gains, settings.seed, engine, run)
    return Encoded(table, skipped, plan, split, calibrate.uncalibrated(plan.target, gains), rows)


@task
def one_hot_targets(this: Fitting, data: Encoded) -> Encoded:
    """Make the class codes into the targets y. They stay lazy, and are built a few rows at a time."""
    sides = {side: getattr(data.rows, side).with_one_hot(data.plan.target) for side in SIDES}
    return replace(data, rows=replace(data.rows, **sides))


@task
def initialise(this: Fitting, data: Encoded) -> Search:
    """Choose each candidate's optimizer and first Θ, or take them from a checkpoint."""
    plan, rows = data.plan, data.rows
    problem = Problem(
        this.settings, plan.encoder, plan.target, data.decision, rows.training, rows.validation, plan.warm
    )
    search = Search(problem.projected(plan.shapes), plan.shapes, this.started, this.run)
    search.resume(this.checkpoint)
    return search


@task
def optimize(this: Fitting, search: Search) -> Search:
    """Take a run of optimization steps, up to the next checkpoint."""
    search.advance(this.checkpoint)
    return search


@task
def evaluate_cost(this: Fitting, search: Search, data: Encoded) -> Fitted:
    """Calibrate the best network, and measure its cost and metrics on rows that it did not learn from."""
    best, rows, table, decision = search.leader, data.rows, data.table, data.decision
    assert best.descent.best
    if not best.descent.finished:
        this.run.warn("The time limit was reached. The best model so far is kept.")
    encoder, target = data.plan.encoder, data.plan.target
    network, lam = search.problem.folded(best.descent.network), best.descent.best.lam
    tuning = rows.validation if rows.validation.rows else rows.training
    decision = calibrate.calibrated(tuning, decision, network, target) if rows.validation.rows else decision
    decision = calibrate.with_threshold(tuning, decision, network, this.settings.threshold)
    reference = for_new_rows(rows.drift_counts, encoder, table.seen.profile)
    if rows.validation.rows:  # On its own training rows a network is surer than it will ever be again.
        reference = replace(reference, predictions=tuning.total(partial(_spread, network, decision)))
    name, judged = next((side, getattr(rows, side)) for side in SIDES if getattr(rows, side).rows)
    metrics = judged.total(partial(Outcomes.of, network, decision)).metrics(network, lam, target.names)
    record = {
        "rows": table.seen.profile.rows,
        **{f"rows_{side}": getattr(rows, side).rows for side in SIDES},
        "layers": list(network.sizes),
        "optimizer": optimizer_name(this.settings, encoder, best.hidden),
        "lambda": lam,
        "classes": target.names,
        "columns": table.roles.report(encoder),
        "history": best.descent.history,
        "candidates": search.report(),
        "metrics": metrics | {"cost": judged.cost(network, lam)},
        "metrics_on": name,
        "seconds": time.monotonic() - this.started,
    }
    id_ = table.roles.id.name if table.roles.id else ""
    return Fitted(
        Model(network, encoder, target, decision, id_, lam, data.split, reference),
        record | data.skipped,
        rows,
    )


def fit(this: Fitting) -> Fitted:
    """All the steps, for a model that goes into no registry."""
    data = one_hot_targets(this, encode(this, ingest(this)))
    search = initialise(this, data)
    while not search.done:
        optimize(this, search)
    return evaluate_cost(this, search, data)


def _spread(network: Network, decision: Decision, block: Block) -> Array:
    def counts(_: Block, z: Array) -> Array:
        probabilities = decision.probabilities(network, z)
        return decision.spread(probabilities, decision.choose(probabilities))

    return summed(network, block, counts)
