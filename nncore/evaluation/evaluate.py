"""A version's metrics on labelled rows, computed by chunk."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from nncore import sources
from nncore.arrays import memory
from nncore.arrays.connect import engine_for
from nncore.arrays.engine import Engine
from nncore.errors import UserError
from nncore.evaluation.labelled import Bundle, Reader, Skipped, bundled, encoded, pieces_of
from nncore.evaluation.metrics import Outcomes
from nncore.features.columns import ColumnSpec
from nncore.model import Model
from nncore.run import Noting, Run, task
from nncore.spec import Pipeline
from nncore.store.registry import Registry


@dataclass(frozen=True, eq=False)
class Evaluated:
    skipped: Skipped
    outcomes: Outcomes | None = None

    def __add__(self, other: Self) -> Self:
        both = (
            self.outcomes + other.outcomes
            if self.outcomes and other.outcomes
            else self.outcomes or other.outcomes
        )
        return type(self)(self.skipped + other.skipped, both)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What the steps of an evaluation share."""

    job: Pipeline
    run: Noting
    engine: Engine
    registry: Registry
    version: int
    model: Model
    trained_with: dict[str, Any]
    files: list[sources.File]
    reader: Reader


@contextmanager
def opened(job: Pipeline, run: Run) -> Iterator[Evaluation]:
    """Load the version and find the files, and hold an engine while the steps run."""
    settings, (registry, ref) = job.evaluate, Registry.parse(job.model)
    if not settings.data:
        raise UserError("Evaluation needs `data` under `evaluate`: the files of labelled rows.")
    version = registry.resolve(ref)
    model, trained_with = registry.load(version), registry.record(version).get("settings", {})
    if not (label := settings.label or model.target.label):
        raise UserError(f"Version {version} was imported, so it has no label column. Name one with `label`.")
    model, files = replace(model, target=replace(model.target, label=label)), sources.find(settings.data)
    weight = _weight(trained_with.get("weight", ""), files, job)
    reader = Reader(tuple(model.specs), model.target.spec, weight, settings.rejects > 0)
    with engine_for(job.memory, job.scheduler) as engine:
        need = memory.for_scoring(model.network.sizes, model.network.flat.itemsize, len(model.specs))
        engine.reserve(need, f"Evaluating version {version}", "use a smaller model")
        yield Evaluation(job, Noting(run), engine, registry, version, model, trained_with, files, reader)


@task
def ingest(this: Evaluation) -> list[Bundle]:
    return bundled(pieces_of(this.files, this.job.reading, this.engine))


@task
def evaluate_cost(this: Evaluation, pieces: list[Bundle]) -> dict[str, Any]:
    """J(Θ) and the metrics. The rows stream through, so their number does not bound the memory."""
    settings, model, run = this.job.evaluate, this.model, this.run
    found = this.engine.total(
        partial(_piece, model, this.reader), pieces, run.counter("Evaluating", len(pieces))
    )
    skipped, lam = found.skipped.report(settings.rejects, run), settings.lam[0] if settings.lam else model.lam
    if not found.outcomes:
        raise UserError(
            f"{this.files[0].url} has no row with a label in {model.target.label!r}, so there is nothing to evaluate."
        )
    result = found.outcomes.metrics(model.network, lam, model.target.names)
    if run.id:  # A flow run keeps its figures. The command alone leaves the registry as it is.
        figures = {key: result[key] for key in ("rows", "cost", "accuracy", "log_loss", "auc")}
        this.registry.note_evaluation(this.version, figures)
    return {
        "version": this.version,
        "lambda": lam,
        **result,
        **model.thresholds(),
        **skipped,
        "warnings": run.warnings,
    }


def _weight(name: str, files: list[sources.File], job: Pipeline) -> ColumnSpec | None:
    """The column that weighted the training rows weights these too, if they have it."""
    if name and sources.Names(list(sources.survey(files, job.reading).columns)).match(name):
        return ColumnSpec(name, "number")
    return None


def _piece(model: Model, reader: Reader, pieces: Bundle) -> Evaluated:
    total = Evaluated(Skipped())
    for batch, skipped in reader.read(pieces):
        total += Evaluated(skipped)
        if batch.rows:
            outcomes = Outcomes.of(
                model.network, model.decision, encoded(model.encoder, model.target, batch)[0]
            )
            total += Evaluated(Skipped(), outcomes)
    return total
