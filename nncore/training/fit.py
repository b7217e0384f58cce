"""From a source to a Model: the stages of training, in their order."""

import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from nncore.arrays import memory
from nncore.arrays.dataset import Dataset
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
from nncore.run import Run
from nncore.spec import Train
from nncore.store.checkpoint import Checkpoint
from nncore.training import calibrate, warm
from nncore.training.defaults import Problem, default_hidden, head_groups, optimizer_name
from nncore.training.drift_reference import for_new_rows
from nncore.training.prepare import Ingested, Prepared, choose_split, class_weights, encode, ingest
from nncore.training.roles import Roles, assign
from nncore.training.search import Search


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


def fit(
    source: Source,
    settings: Train,
    engine: Engine,
    run: Run,
    *,
    holdout: bool = True,
    parent: Model | None = None,
    earlier: Split | None = None,
    checkpoint: Checkpoint | None = None,
) -> Fitted:
    """Train from scratch or from a `parent`. With a `holdout`, some rows are kept from training and tuning alike."""
    started = time.monotonic()

    def read() -> Ingested:
        return ingest(
            source, reserve_reading(assign(source, settings, earlier), engine), settings, engine, run
        )

    data = run.stage("ingest", read)
    skipped = data.seen.skipped.report(settings.rejects, run)
    plan = design(data, settings, parent)
    encoder, target, gains = plan.encoder, plan.target, class_weights(settings, plan.target)
    for feature in encoder.features:
        if isinstance(feature, Categories) and not feature.values:
            run.warn(
                f"No value of {feature.spec.name!r} is common enough to learn from. If it is prose, name it as `text`."
            )
    plan.reserve(engine)
    split = choose_split(data, settings, engine, run, holdout=holdout)
    rows = run.stage(
        "build targets", partial(encode, data, encoder, target, split, gains, settings.seed, engine, run)
    )

    decision = calibrate.uncalibrated(target, gains)
    problem = Problem(
        settings, encoder, target, decision, rows.training, rows.validation, plan.warm
    ).projected(plan.shapes)
    search = Search(problem, plan.shapes, started, run)
    best = search.finish(checkpoint)
    network, lam = problem.folded(best.descent.network), float(best.descent.best["lambda"])

    def evaluate() -> tuple[Model, dict[str, Any]]:
        tuning = rows.validation if rows.validation.rows else rows.training
        final = calibrate.calibrated(tuning, decision, network, target) if rows.validation.rows else decision
        final = calibrate.with_threshold(tuning, final, network, settings.threshold)
        reference = for_new_rows(rows.drift_counts, encoder, data.seen.profile)
        if rows.validation.rows:  # on its own training rows a network is surer than it will ever be again
            reference = replace(reference, predictions=tuning.total(partial(_spread, network, final)))
        model = Model(
            network,
            encoder,
            target,
            final,
            data.roles.id.name if data.roles.id else "",
            lam,
            split,
            reference,
        )
        sides: dict[str, Dataset] = {
            "holdout": rows.holdout,
            "validation": rows.validation,
            "training": rows.training,
        }
        name = next(name for name, side in sides.items() if side.rows)
        metrics = sides[name].total(partial(Outcomes.of, network, final)).metrics(network, lam, target.names)
        return model, {"metrics": metrics, "metrics_on": name}

    model, judged = run.stage("evaluate cost", evaluate)
    record = {
        "rows": data.seen.profile.rows,
        "rows_training": rows.training.rows,
        "rows_validation": rows.validation.rows,
        "rows_holdout": rows.holdout.rows,
        "layers": list(network.sizes),
        "optimizer": optimizer_name(settings, encoder, best.hidden),
        "lambda": lam,
        "classes": target.names,
        "columns": data.roles.report(encoder),
        "history": best.descent.history,
        "candidates": search.report(),
        "seconds": time.monotonic() - started,
    }
    return Fitted(model, record | skipped | judged, rows)


def _spread(network: Network, decision: Decision, block: Block) -> Array:
    def counts(_: Block, z: Array) -> Array:
        probabilities = decision.probabilities(network, z)
        return decision.spread(probabilities, decision.choose(probabilities))

    return summed(network, block, counts)
