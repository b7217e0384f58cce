"""A version's metrics on labelled rows, computed by chunk."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from itertools import groupby
from operator import add
from typing import Any, Self

import numpy as np

from nncore import sources
from nncore.arrays import memory
from nncore.arrays.connect import engine_for
from nncore.arrays.engine import Engine
from nncore.errors import UserError, nearest
from nncore.evaluation.by_segment import BySegment
from nncore.evaluation.labelled import Bundle, Reader, Skipped, bundled, encoded, pieces_of
from nncore.evaluation.metrics import Tally, tally
from nncore.evaluation.overlap import Overlap, trained_rows, training_files
from nncore.evaluation.segments import Segments, segment_spec, summary
from nncore.features.columns import ColumnSpec
from nncore.features.trained_rows import Hashes, feature_hashes
from nncore.model import Model
from nncore.run import Noting, Run, task
from nncore.spec import Pipeline
from nncore.store.registry import Registry

TRACKED = ("rows", "cost", "accuracy", "log_loss", "auc", "average_precision", "flagged", "rmse", "mae", "r2")


@dataclass(frozen=True, eq=False)
class Evaluated:
    skipped: Skipped = field(default_factory=Skipped)
    #: Of the rows of the "training" files, those that "resemble" training rows, and the "new" ones.
    outcomes: dict[str, Any] = field(default_factory=dict)
    overlap: Overlap = field(default_factory=Overlap)
    by_segment: BySegment = field(default_factory=BySegment)

    def __add__(self, other: Self) -> Self:
        both = {
            kind: self.outcomes[kind] + own for kind, own in other.outcomes.items() if kind in self.outcomes
        }
        return type(self)(
            self.skipped + other.skipped,
            self.outcomes | other.outcomes | both,
            self.overlap + other.overlap,
            self.by_segment + other.by_segment,
        )

    def of(self, *kinds: str) -> Tally | None:
        found = [self.outcomes[kind] for kind in kinds if kind in self.outcomes]
        return reduce(add, found) if found else None


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What the steps of an evaluation share."""

    job: Pipeline
    run: Noting
    engine: Engine
    registry: Registry
    version: int
    model: Model
    record: dict[str, Any]
    files: list[sources.File]
    #: Whether a version was named.
    is_pinned: bool

    @property
    def trained_with(self) -> dict[str, Any]:
        return dict(self.record.get("settings", {}))

    @cached_property
    def survey(self) -> sources.Survey:
        named = [self.model.id, self.model.target.label, self.job.evaluate.by]
        return sources.survey(self.files, self.job.reading, named)

    @cached_property
    def names(self) -> sources.Names:
        """The columns of the labelled rows."""
        return sources.Names(list(self.survey.columns))

    def segments(self, pieces: list[Bundle]) -> Segments | None:
        """Those that `by` asks for. Choosing them takes a pass over that one column."""
        if not (by := self.job.evaluate.by) or not self.names.all:
            return None
        if not (name := self.names.match(by)):
            raise UserError(
                f"`by` names {by!r}, which is no column of the rows. {nearest(by, self.names.all)}"
            )
        spec = segment_spec(name, self.survey.columns[name], self.model)
        seen = self.engine.total(partial(_summarised, spec), pieces)
        return Segments.of(spec, seen)

    @property
    def has_features(self) -> bool:
        return all(spec.optional or self.names.match(spec.name) for spec in self.model.specs)

    @cached_property
    def scores(self) -> str:
        """The score folder to judge, if any. `score.out` serves a scheduled run, and rows that cannot be scored."""
        settings, out = self.job.evaluate, self.job.score.out
        if settings.scores:
            return settings.scores
        if not (out and self.model.id) or settings.importance or settings.learning_curve or settings.lam:
            return ""
        is_wanted = (self.run.scheduled and not self.is_pinned) or not self.has_features
        return out if is_wanted and self.names.match(self.model.id) else ""

    @cached_property
    def reader(self) -> Reader:
        """The column that weighted the training rows weights these too, if they have it."""
        name = self.trained_with.get("weight", "")
        weight = ColumnSpec(name, "number") if name and self.names.match(name) else None
        return Reader(tuple(self.model.specs), self.model.target.spec, weight, self.job.evaluate.rejects > 0)

    @cached_property
    def training_files(self) -> frozenset[sources.File]:
        return frozenset(training_files(self.files, self.record, self.engine))


@contextmanager
def opened(job: Pipeline, run: Run) -> Iterator[Evaluation]:
    """Load the version and find the files, and hold an engine while the steps run."""
    settings, (registry, ref) = job.evaluate, Registry.parse(job.model)
    if not settings.data:
        raise UserError("Evaluation needs `data` under `evaluate`: the files of labelled rows.")
    version = registry.resolve(ref)
    model, record = registry.load(version), registry.record(version)
    if not (label := settings.label or model.target.label):
        raise UserError(f"Version {version} was imported, so it has no label column. Name one with `label`.")
    model = model.at_threshold(
        job.score.threshold
    )  # The figures are those of the scores that the job serves.
    model, run = replace(model, target=replace(model.target, label=label)), Noting(run)
    with (
        sources.listed(settings, job.reading, run.warn) as files,
        engine_for(job.memory, job.scheduler) as engine,
    ):
        need = memory.for_scoring(model.network.sizes, model.network.flat.itemsize, len(model.specs))
        engine.reserve(need, f"Evaluating version {version}", "use a smaller model")
        yield Evaluation(job, run, engine, registry, version, model, record, files, ref != "champion")


@task
def ingest(this: Evaluation) -> list[Bundle]:
    return bundled(pieces_of(this.files, this.job.reading, this.engine))


@task
def evaluate_cost(this: Evaluation, pieces: list[Bundle]) -> dict[str, Any]:
    """J(Θ) and the metrics. The rows stream through, so their number does not bound the memory."""
    settings, model, run = this.job.evaluate, this.model, this.run
    are_all_training = len(this.training_files) == len(this.files)
    trained = (
        Hashes() if are_all_training else trained_rows(model, this.record, this.job.reading, this.engine).rows
    )
    segments = this.segments(pieces)
    reader = replace(this.reader, extra=(segments.spec,) if segments else ())
    each = partial(_pieces, model, reader, segments, trained, this.training_files)
    try:
        found = this.engine.total(each, pieces, run.counter("Evaluating", len(pieces)))
    except UserError as error:
        if (
            "has no column" in str(error)
            and model.id
            and this.names.match(model.id)
            and not this.has_features
        ):
            raise UserError(
                f"{error} To judge served scores by id and label, name their folder with `scores`."
            ) from None
        raise
    skipped, lam = found.skipped.report(settings.rejects, run), settings.lam[0] if settings.lam else model.lam
    if not (outcomes := found.of("training", "resemble", "new")):
        raise UserError(
            f"{this.files[0].url} has no row with a label in {model.target.label!r}, so there is nothing to evaluate."
        )
    copied = found.overlap.among_others(trained.chance)
    new = found.of("new") if copied else found.of("resemble", "new")
    metrics = new and new.metrics(model.network, lam, model.target)
    later = metrics and {key: metrics[key] for key in TRACKED if key in metrics}
    if later and run.id:  # A flow run keeps its figures. The command alone leaves the registry as it is.
        note(this, later)
    trained_on = found.overlap.in_training_files + copied
    return {
        "version": this.version,
        "lambda": lam,
        **outcomes.metrics(model.network, lam, model.target),
        **_coverage(found.by_segment, model),
        **found.by_segment.report(segments, model.target),
        **outcomes.plotted(model.target),
        "trained_on": trained_on,
        "not_trained_on": later if trained_on else None,
        **model.thresholds(),
        **skipped,
        "warnings": run.warnings,
    }


def _coverage(scored: BySegment, model: Model) -> dict[str, float]:
    """For an amount, the share of the rows that lie within their prediction interval."""
    if model.target.names:
        return {}
    return {"coverage": reduce(add, scored.figures.values()).metrics(model.target)["coverage"]}


def note(this: Evaluation, figures: dict[str, Any]) -> None:
    """Add figures to the registry's track, unless it has them. Of served figures, only the newest are read."""
    track = [each for each in this.registry.evaluations() if each.get("served") == figures.get("served")]
    rivals = track[-1:] if figures.get("served") else [e for e in track if e["version"] == this.version]
    if not any(each | figures == each for each in rivals):
        this.registry.note_evaluation(this.version, figures)


def _summarised(spec: ColumnSpec, pieces: Bundle) -> Any:
    return summary(spec, (batch.columns[spec] for piece in pieces for batch in piece.read([spec])))


def _pieces(
    model: Model,
    reader: Reader,
    segments: Segments | None,
    trained: Hashes,
    training: frozenset[sources.File],
    pieces: Bundle,
) -> Evaluated:
    total, features = Evaluated(), [spec for spec in model.specs if spec.name != model.entity]
    for is_training, some in groupby(pieces, lambda piece: piece.file in training):
        for batch, skipped in reader.read(list(some)):
            total += Evaluated(skipped)
            if not batch.rows:
                continue
            block = encoded(model.encoder, model.target, batch)[0]
            if is_training:
                kinds, overlap = {"training": block}, Overlap(in_training_files=batch.rows)
            else:
                known, asked, found = trained.recognised(feature_hashes(batch.columns, features))
                overlap = Overlap(0, batch.rows, asked, found)
                sides = {"resemble": np.flatnonzero(known), "new": np.flatnonzero(~known)}
                kinds = (
                    {kind: block[rows] for kind, rows in sides.items() if len(rows)}
                    if found
                    else {"new": block}
                )
            outcomes = {kind: tally(model.quickest, model.decision, rows) for kind, rows in kinds.items()}
            total += Evaluated(outcomes=outcomes, overlap=overlap)
            if segments or not model.target.names:
                total += Evaluated(by_segment=BySegment.of_rows(model, batch, segments))
    return total
