"""A version's metrics on labelled rows, computed by chunk."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from nncore import sources
from nncore.arrays import memory
from nncore.arrays.engine import Engine, engine_for
from nncore.errors import UserError
from nncore.evaluation.labelled import Bundle, Reader, Skipped, bundled, pieces_of
from nncore.evaluation.metrics import Outcomes
from nncore.features.columns import ColumnSpec
from nncore.model import Model
from nncore.run import Noting, Run
from nncore.spec import Pipeline
from nncore.store.registry import Registry
from nncore.training.prepare import labelled_rows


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


def evaluate(job: Pipeline, run: Run) -> dict[str, Any]:
    settings, run = job.evaluate, Noting(run)
    if not settings.data:
        raise UserError("Evaluation needs `data` under `evaluate`: the files of labelled rows.")
    registry, ref = Registry.parse(job.model)
    version = registry.resolve(ref)
    model, trained_with = registry.load(version), registry.record(version).get("settings", {})
    if not (label := settings.label or model.target.label):
        raise UserError(f"Version {version} was imported, so it has no label column. Name one with `label`.")
    model = replace(model, target=replace(model.target, label=label))
    lam = settings.lam[0] if settings.lam else model.lam
    files = sources.find(settings.data)
    with engine_for(job.memory, job.scheduler) as engine:
        need = memory.for_scoring(model.network.sizes, model.network.flat.itemsize, len(model.specs))
        engine.reserve(need, f"Evaluating version {version}", "use a smaller model")
        pieces = bundled(run.stage("ingest", partial(pieces_of, files, job.reading, engine)))
        weight = _weight(trained_with.get("weight", ""), files, job)
        reader = Reader(tuple(model.specs), model.target.spec, weight, settings.rejects > 0)
        found = run.stage(
            "evaluate cost", partial(_evaluated, model, reader, pieces, engine, run), f"of version {version}"
        )
        skipped = found.skipped.report(settings.rejects, run)
        if not found.outcomes:
            raise UserError(
                f"{files[0].url} has no row with a label in {label!r}, so there is nothing to evaluate."
            )
        result = found.outcomes.metrics(model.network, lam, model.target.names)
        if run.id:  # a flow run; the command alone leaves the registry as it is
            registry.note_evaluation(
                version, {key: result[key] for key in ("rows", "cost", "accuracy", "log_loss", "auc")}
            )
        if settings.importance or settings.learning_curve:
            from nncore.evaluation import explain

            sampling = reader, pieces, result["rows"], engine
            if settings.importance:
                result["importance"] = run.stage("importance", partial(explain.importance, model, *sampling))
            if settings.learning_curve:
                curve = partial(explain.learning_curve, model, trained_with, *sampling)
                result["learning_curve"] = run.stage("learning curve", curve)
    return {"version": version, "lambda": lam, **result, **skipped, "warnings": run.warnings}


def _weight(name: str, files: list[sources.File], job: Pipeline) -> ColumnSpec | None:
    """The column that weighted the training rows weights these too, if they have it."""
    if name and sources.Names(list(sources.survey(files, job.reading).columns)).match(name):
        return ColumnSpec(name, "number")
    return None


def _evaluated(model: Model, reader: Reader, pieces: list[Bundle], engine: Engine, run: Run) -> Evaluated:
    return engine.total(partial(_piece, model, reader), pieces, run.counter("Evaluating", len(pieces)))


def _piece(model: Model, reader: Reader, pieces: Bundle) -> Evaluated:
    total = Evaluated(Skipped())
    for batch, skipped in reader.read(pieces):
        total += Evaluated(skipped)
        if batch.rows:
            rows = labelled_rows(model.encoder, model.target, batch)
            outcomes = Outcomes.of(model.network, model.decision, rows.compact, rows.expansion.applied)
            total += Evaluated(Skipped(), outcomes)
    return total
