"""Ingestion: the rows are parsed, profiled and kept, and a sample of them settles each column's role."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from nncore.arrays import memory
from nncore.arrays.engine import Engine
from nncore.arrays.spill import SpillStore, fetched
from nncore.errors import UserError
from nncore.evaluation.labelled import Reader, Skipped, Source
from nncore.features.columns import ColumnSpec
from nncore.features.encoder import Encoder
from nncore.features.profile import Profile
from nncore.features.split import Split
from nncore.features.target import TooManyClasses, refuse_many_classes
from nncore.run import Run
from nncore.sources import Batch, Piece
from nncore.spec import Train
from nncore.training import task
from nncore.training.patterns import Patterns, find_patterns
from nncore.training.roles import Roles, assign
from nncore.training.sample import SCALAR, Sample, sample_of, sample_share

#: A sample is drawn from at most so many pieces and has about so many bytes, and patterns are sought in so many columns.
SAMPLED_PIECES, SAMPLE_BYTES, SOUGHT_COLUMNS = 24, 2**24, 300


@dataclass(frozen=True, eq=False)
class Seen:
    """All that comes back from reading the rows."""

    profile: Profile
    skipped: Skipped
    #: About how large the lists of words, tags and indices are once encoded.
    list_bytes: int = 0
    #: How large the rows are as they were read.
    read_bytes: int = 0

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.profile + other.profile,
            self.skipped + other.skipped,
            self.list_bytes + other.list_bytes,
            self.read_bytes + other.read_bytes,
        )


@dataclass(frozen=True, eq=False)
class Ingested:
    roles: Roles
    reader: Reader
    seen: Seen
    #: For each piece, a handle to its batches, and their number. Encoding empties it.
    held: list[tuple[Any, int]]
    patterns: Patterns = field(default_factory=Patterns)
    #: The standard deviation of a label that is an amount.
    label_deviation: float = 0.0

    def encoded_bytes(self, encoder: Encoder) -> int:
        return self.seen.profile.rows * (encoder.row_bytes + 16) + self.seen.list_bytes

    def sampled[R](self, function: Callable[[Batch], R], engine: Engine) -> R:
        """function(a sample of the rows, in their order). On a cluster, the rows stay with the workers."""
        pieces = [handle for handle, _ in self.held[:: -(-len(self.held) // SAMPLED_PIECES)]]
        share = min(
            sample_share(self.seen.profile.rows, len(self.reader.specs)),
            SAMPLE_BYTES / max(self.seen.read_bytes, 1),
        )
        return engine.total_then(
            partial(_sample, share * len(self.held) / len(pieces)), pieces, partial(_joined, function)
        )

    def findings(self) -> dict[str, Any]:
        """What the owner should know of the columns, as a record or a plan gives it."""
        features = {spec.name for spec in self.roles.features}
        leaks = [name for name in self.patterns.leaks if name in features]
        return {"leaks": leaks, "suggested_time": "" if self.roles.time else self.patterns.time}


def _sample(share: float, batches: list[Any]) -> list[Batch]:
    return [sample_of(fetched(batch), share) for batch in batches]


def _joined[R](function: Callable[[Batch], R], batches: list[Batch]) -> R:
    return function(Batch.join(batches))


def ingested(source: Source, settings: Train, earlier: Split | None, engine: Engine, run: Run) -> Ingested:
    """The rows are read again only if a column turns out to be of another kind than its type suggests."""
    roles = assign(source, settings, earlier)
    engine.reserve(
        memory.for_reading(roles.features),
        f"Reading {len(roles.features):,} feature columns",
        "ignore some columns",
    )
    table = _for_its_task(source, roles, settings, engine, run)
    roles, plausible = table.roles, table.reader.plausible
    # With nothing held out, there are no folds to keep an entity's rows in.
    group = tuple(spec.name for spec in roles.group) if roles.group or not settings.validation else None
    patterns = table.sampled(partial(_patterns, roles, table.seen.profile.rows, group), engine)
    if not set((roles := roles.revised(patterns)).specs) <= set(table.reader.specs):
        table.held.clear()
        table = _profiled(source, roles, settings, engine, run, plausible)
    roles = roles.without_useless(table.seen.profile).with_entities(
        patterns.entities, table.seen.profile, settings
    )
    for name, (role, note) in roles.given.items():
        if role in ("identifier", "unusable"):
            run.warn(
                f"The column {name!r} is left out{' as an identifier' * (role == 'identifier')}: {note}."
            )
    spread = (
        table.sampled(partial(task.deviation, roles.label), engine) if roles.label.kind == "number" else 0.0
    )
    return replace(table, roles=roles, patterns=patterns, label_deviation=spread)


def _for_its_task(source: Source, roles: Roles, settings: Train, engine: Engine, run: Run) -> Ingested:
    """A numeric label is first counted as classes, unless the task is known. That shows whether it is an amount."""
    read, wanted = (
        partial(_profiled, source, settings=settings, engine=engine, run=run),
        task.asked_task(settings),
    )
    if wanted == "regression" and source.survey.columns[roles.label.name].kind != "number":
        raise UserError(f"The task is regression, but the label {roles.label.name!r} does not hold numbers.")
    if wanted == "classification" or not (wanted or roles.may_be_amount):
        return read(roles)
    if not wanted:
        with suppress(TooManyClasses):
            profile = (table := read(roles)).seen.profile
            if not task.is_amount(roles.label, profile.columns[roles.label], profile.m / profile.rows):
                return table
            table.held.clear()
    table = read(roles := roles.as_amount())
    low, high = table.sampled(partial(_plausible_range, roles, table.seen.profile.rows), engine)
    labels = table.seen.profile.columns[roles.label]
    if low <= labels.low[0] and labels.high[0] <= high:
        return table
    table.held.clear()
    return read(roles, plausible=(low, high))


def _plausible_range(roles: Roles, rows: int, batch: Batch) -> tuple[float, float]:
    return task.plausible_range(_sample_for(roles, batch), rows)


def _patterns(roles: Roles, rows: int, group: tuple[str, ...] | None, batch: Batch) -> Patterns:
    return find_patterns(_sample_for(roles, batch), roles.detected, roles.integers, rows, group)


def _sample_for(roles: Roles, batch: Batch) -> Sample:
    features = [spec for spec in roles.features if spec.kind in SCALAR][:SOUGHT_COLUMNS]
    specs = {spec.name: spec for spec in (*([roles.id] if roles.id else []), *roles.group, *features)}
    others = [spec for spec in roles.features if spec.kind not in SCALAR] if specs else []
    return Sample.of(batch, roles.label, [*specs.values(), *others])


def _profiled(
    source: Source,
    roles: Roles,
    settings: Train,
    engine: Engine,
    run: Run,
    plausible: tuple[float, float] | None = None,
) -> Ingested:
    reader = Reader(
        roles.specs,
        roles.label,
        roles.weight,
        settings.rejects > 0,
        () if roles.id else roles.earlier_key,
        plausible,
    )
    read = partial(
        _read, reader, [*roles.features, *([roles.time] if roles.time else []), roles.label], engine.spill()
    )
    held, seen = engine.hold(read, source.bundles, run.counter("Reading", len(source.bundles)))
    if not seen.profile.rows:
        cause = (
            seen.skipped.refusal
            or f"None has a label in {roles.label.name!r}" + " and a weight above zero" * bool(roles.weight)
        )
        nothing = "No row meets `where`" if seen.skipped.left_out else "It is empty"
        raise UserError(
            f"{source.name} has no rows to learn from. {cause if seen.skipped.read else nothing}."
        )
    return Ingested(roles, reader, seen, [piece for piece in held if piece[1]])


def _read(
    reader: Reader, profiled: list[ColumnSpec], spill: SpillStore, pieces: Sequence[Piece]
) -> tuple[list[Any], Seen]:
    held, seen = [], Seen(Profile(), Skipped())
    for batch, skipped in reader.read(pieces):
        lists = sum(
            column.nbytes * {"text": 3, "sparse": 1, "labels": 2}.get(w.kind, 0)
            for w, column in batch.columns.items()
        )
        seen += Seen(
            Profile.of(batch.columns, profiled, batch.rows, batch.weights), skipped, lists, batch.nbytes
        )
        if batch.rows:
            if reader.label.kind != "number":
                refuse_many_classes(reader.label.name, len(seen.profile.columns[reader.label].values))
            held.append(spill.put(batch, batch.nbytes))
    return held, seen
