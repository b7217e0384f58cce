"""The steps from a source to a Model. The training flow and the estimator both take them."""

import math
import time
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pyarrow as pa

from nncore.arrays.engine import Engine
from nncore.arrays.spill import fetched
from nncore.evaluation.labelled import Reader, Source
from nncore.features.categories import Categories
from nncore.features.columns import ColumnSpec
from nncore.features.drift_counts import DriftCounts
from nncore.features.known_rows import KnownRows
from nncore.features.partitions import Variation
from nncore.features.split import Split
from nncore.features.target import Target
from nncore.features.trained_rows import Hashed, TrainedRows
from nncore.model import Model
from nncore.network.block import Block
from nncore.network.decision import Decision
from nncore.network.ensemble import averaged
from nncore.network.estimate import Estimate
from nncore.network.propagation import summed
from nncore.network.theta import Array, Network
from nncore.run import Run, task
from nncore.sources import Batch
from nncore.spec import Train
from nncore.store.checkpoint import Checkpoint
from nncore.training import calibrate, effects
from nncore.training.calibrate import OutOfFold
from nncore.training.defaults import head_groups, optimizer_name
from nncore.training.design import Design, design, design_within_budget
from nncore.training.drift_reference import for_new_rows, with_entity_reference
from nncore.training.explanation import explained, few_rows
from nncore.training.folds import (
    Backtest,
    Sets,
    choose_backtest,
    choose_split,
    shuffled_sets,
    time_before_newest,
)
from nncore.training.ingestion import Ingested, ingested
from nncore.training.intervals import with_interval
from nncore.training.merging import merged
from nncore.training.problem import Problem
from nncore.training.roles import Roles
from nncore.training.search import Search
from nncore.training.variations import variations_of

#: With a time column, the gate compares on this share of the newest rows, or on so many if that is more.
NEWEST_SHARE, NEWEST_ROWS = 0.25, 5000


@dataclass(eq=False)
class Fitting:
    """What the steps share."""

    source: Source
    settings: Train
    engine: Engine
    run: Run
    #: The model that a warm start goes on from.
    parent: Model | None = None
    #: How the champion's rows were split.
    earlier: Split | None = None
    #: The champion's positive class, if no setting chose it. It stays so when the rarer class becomes the commoner.
    positive: str = ""
    checkpoint: Checkpoint | None = None
    started: float = field(default_factory=time.monotonic)


@dataclass(frozen=True, eq=False)
class Encoded:
    table: Ingested
    #: The rows that were left out, as the record gives them.
    skipped: dict[str, Any]
    plan: Design
    split: Split
    known_rows: KnownRows
    variations: dict[str, Variation]
    trained_rows: TrainedRows
    drift_counts: DriftCounts
    #: The rows of the ensemble that is saved, and of the one that predicts later rows from earlier ones.
    rows: Sets
    backtest: Backtest | None
    earlier_rows: Sets | None
    #: A few rows as they were read, on which the model is explained.
    sample: Batch


@dataclass(frozen=True, eq=False)
class Fitted:
    model: Model
    record: dict[str, Any]
    rows: Sets
    reader: Reader
    #: The time column, and the time after which the gate compares.
    newest: tuple[ColumnSpec, float] | None


@task
def ingest(this: Fitting) -> Ingested:
    """Parse and profile the rows, and give each column its role."""
    return ingested(
        this.source, this.settings, this.parent.split if this.parent else this.earlier, this.engine, this.run
    )


@task
def encode(this: Fitting, table: Ingested) -> Encoded:
    """Make the rows into the network's inputs, and shuffle them into each member's chunks."""
    settings, engine, run = this.settings, this.engine, this.run
    skipped = table.seen.skipped.report(settings.rejects, run)
    plan = design_within_budget(table, settings, engine, run, this.parent)
    for feature in plan.encoder.features:
        if isinstance(feature, Categories) and not feature.values:
            run.warn(
                f"No value of {feature.spec.name!r} is common enough to learn from. If it is prose, name it as `text`."
            )
    split = choose_split(table, settings, plan.members, engine, run)
    if this.parent:  # Each member has learnt the rows outside its fold already, so its fold must not grow.
        split = replace(split, members=plan.members, share=min(split.share, this.parent.split.share or 1))
    elif not split.share:
        split = replace(split, members=max(settings.members, 1))
        plan = design(table, settings, members=split.members) if plan.members != split.members else plan
        # With no rows to choose by, the default shapes cannot race.
        plan = plan if settings.hidden else replace(plan, shapes=plan.shapes[:1])
    if not settings.positive and this.positive in plan.target.names:
        plan = replace(plan, target=plan.target.with_positive(this.positive))
    plan.reserve(engine)
    backtest = choose_backtest(table, split, run)
    known, variations, sample = table.sampled(
        partial(_of_sample, table.roles, plan.target, table.seen.profile.rows), engine
    )
    hashed = engine.total(
        partial(_hashed, plan.encoder.specs, table.roles.id), [held for held, _ in table.held]
    )
    rows, earlier, counts = shuffled_sets(
        table, plan.encoder, plan.target, split, backtest, plan.class_weights, settings.seed, engine, run
    )
    return Encoded(
        table,
        skipped,
        plan,
        split,
        known,
        variations,
        TrainedRows.of(hashed),
        counts,
        rows,
        backtest,
        earlier,
        sample,
    )


@task
def one_hot_targets(this: Fitting, data: Encoded) -> Encoded:
    """Make the class codes into the targets y. They stay lazy, and are built a few rows at a time."""
    target, earlier = data.plan.target, data.earlier_rows
    return replace(
        data, rows=data.rows.with_one_hot(target), earlier_rows=earlier and earlier.with_one_hot(target)
    )


@task
def initialise(this: Fitting, data: Encoded) -> Search:
    """Choose each candidate's optimizer and first Θ, or take them from a checkpoint."""
    plan = data.plan
    decision = calibrate.uncalibrated(plan.target, plan.class_weights)
    problem = Problem(this.settings, plan.encoder, plan.target, decision, data.rows.folds, plan.warm)
    # A backtest starts afresh, because a warm start's Θ may have learnt the later rows.
    earlier = (
        replace(problem, folds=data.earlier_rows.folds, warm=()).projected(plan.shapes)
        if data.earlier_rows
        else None
    )
    search = Search(problem.projected(plan.shapes), earlier, plan.shapes, this.started, this.run)
    search.resume(this.checkpoint)
    return search


@task
def optimize(this: Fitting, search: Search) -> Search:
    """Take a run of optimization steps, up to the next checkpoint."""
    search.advance(this.checkpoint)
    return search


@task
def evaluate_cost(this: Fitting, search: Search, data: Encoded) -> Fitted:
    """Merge the members into one network. Calibrate it, and measure its cost and metrics, on out-of-fold rows."""
    (descent, *backtests), table, plan, hidden = search.chosen, data.table, data.plan, search.leader.hidden
    assert descent.best
    if not descent.finished:
        this.run.warn("The time limit was reached. The best model so far is kept.")
    members, lam = search.problem.networks(descent), descent.best.lam
    target, decision = plan.target, search.problem.decision
    held = _out_of_fold(members, data.rows, len(members))
    reference = for_new_rows(data.drift_counts, plan.encoder, table.seen.profile)
    if not (validated := bool(held.rows)):
        held = OutOfFold([(averaged(members), data.rows.folds[0].training)])
    if not isinstance(decision, Estimate):
        decision = calibrate.calibrated(held, decision, target) if validated else decision
        decision = calibrate.with_threshold(held, decision, this.settings.threshold, target)
    elif hidden and table.seen.profile.columns[table.roles.label].low[0] >= 0:
        decision = replace(decision, floor=float(target.codes(pa.array([0.0]), "")[0]))
    if validated:  # On its own training rows a network is surer than it will ever be again.
        reference = replace(reference, predictions=held.total(partial(_histogram, decision)))
    metrics, gain = held.metrics(decision, lam, target)
    judged, later = {"metrics": metrics, "metrics_on": "out-of-fold" if validated else "training"}, None
    if search.earlier and data.earlier_rows:
        later = _out_of_fold(search.earlier.networks(backtests[0]), data.earlier_rows, len(members))
        if later.rows:
            judged = {"metrics": later.metrics(decision, lam, target)[0], "metrics_on": "later"}
    loss = target.loss(metrics[target.key])
    if isinstance(decision, Estimate):
        head = sum(group.size for group in head_groups(plan.encoder))
        decision = with_interval(decision, held, later, head, math.sqrt(loss / (loss + gain + 1e-300)))
    network, ensemble = merged(members, data.rows.folds[0].training, loss, gain)
    id_ = table.roles.id.name if table.roles.id else ""
    model = Model(
        network,
        plan.encoder,
        target,
        decision,
        id_,
        lam,
        data.split,
        reference,
        ensemble,
        known_rows=data.known_rows,
        variations=data.variations,
        trained_rows=data.trained_rows,
    )
    if data.split.group:
        model, judged = _with_entities(this, data, model, judged)
    model, contributions = explained(model, data.sample)
    record = {
        "rows": table.seen.profile.rows,
        "rows_training": table.seen.profile.rows if len(members) > 1 else data.rows.folds[0].training.rows,
        "rows_validation": held.rows * validated,
        "rows_holdout": judged["metrics"]["rows"] * validated,  # type: ignore[index]
        "layers": list(model.network.sizes),
        "layers_scored": model.ensemble.sizes_in_use(model.network),
        "members": len(members),
        "optimizer": optimizer_name(this.settings, hidden),
        "lambda": lam,
        "task": target.task,
        "classes": target.names,
        "columns": table.roles.report(model.encoder),
        **table.findings(),
        **model.thresholds(),
        "contributions": contributions,
        "history": descent.history,
        "candidates": search.report(),
        f"out_of_fold_{target.key}": metrics[target.key] if validated else None,
        "seconds": time.monotonic() - this.started,
    }
    return Fitted(model, record | data.skipped | judged, data.rows, table.reader, _newest(table))


def fit(this: Fitting) -> Fitted:
    """All the steps, for a model that goes into no registry."""
    data = one_hot_targets(this, encode(this, ingest(this)))
    search = initialise(this, data)
    while not search.done:
        optimize(this, search)
    return evaluate_cost(this, search, data)


def _of_sample(
    roles: Roles, target: Target, rows: int, sample: Batch
) -> tuple[KnownRows, dict[str, Variation], Batch]:
    codes = target.digests(sample.columns[target.spec])
    known = KnownRows.of(sample.columns, codes, roles.id, roles.features)
    return known, variations_of(sample, roles, codes * bool(target.names), rows), few_rows(sample, target)


def _hashed(features: list[ColumnSpec], id_: ColumnSpec | None, batches: list[Any]) -> Hashed:
    return Hashed.of((fetched(batch).columns for batch in batches), features, id_)


def _out_of_fold(networks: list[Network], sets: Sets, members: int) -> OutOfFold:
    pairs = [(networks[j - 1], networks[j], rows) for j, rows in enumerate(sets.overlaps)]
    return OutOfFold(list(zip(networks, sets.judged, strict=True)), pairs, members)


def _with_entities(
    this: Fitting, data: Encoded, model: Model, judged: dict[str, Any]
) -> tuple[Model, dict[str, Any]]:
    """The model with each known entity's effect, and the figures for new and for known entities."""
    table, metrics, known = data.table, judged["metrics"], None
    if data.plan.entity:
        time, rows = table.roles.time or table.roles.entity_date, table.seen.profile.rows
        own, known, counts = effects.with_effects(
            model,
            data.plan.entity,
            time,
            table.reader,
            this.source.bundles,
            rows,
            this.engine,
            this.parent,
            this.settings.threshold,
        )
        if known.has_effects or (this.settings.hidden and data.plan.members == 1):
            model = with_entity_reference(own, counts, table.seen.profile, panel=table.roles.panel)
    figures = known.metrics(model, metrics) if known else None
    entities = {
        "group": [spec.name for spec in data.split.group],
        "detected": not this.settings.group,
        f"new_{model.target.key}": metrics[model.target.key],
        f"known_{model.target.key}": figures and figures[model.target.key],
    }
    # Values that merely recur, such as shops, will mostly recur again. The entities of a panel may all be new.
    if figures and not (table.roles.panel or data.backtest):
        judged = {"metrics": figures, "metrics_on": "known entities'"}
    return model, judged | {"entities": entities}


def _newest(table: Ingested) -> tuple[ColumnSpec, float] | None:
    time, share = table.roles.time, max(NEWEST_SHARE, NEWEST_ROWS / table.seen.profile.rows)
    if not time or share > 0.5:
        return None
    cutoff = time_before_newest(table.seen.profile.columns[time], share)
    return None if cutoff is None else (time, cutoff)


def _histogram(decision: Decision, network: Network, block: Block) -> Array:
    return summed(network, block, lambda _, z: decision.histogram(network, z))
