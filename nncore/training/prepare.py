"""From a source to Examples. Ingestion parses and profiles the rows, once; then they are encoded and shuffled."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from nncore.arrays.chunks import chunk_count
from nncore.arrays.engine import Engine
from nncore.arrays.spill import SpillStore, fetched
from nncore.errors import UserError, nearest
from nncore.evaluation.labelled import Reader, Skipped, Source, encoded
from nncore.features.buffers import strings
from nncore.features.columns import ColumnSpec
from nncore.features.drift_counts import DriftCounts
from nncore.features.encoder import Encoder
from nncore.features.hashing import row_hashes
from nncore.features.profile import Profile
from nncore.features.sketch import Sketch
from nncore.features.split import HOLDOUT, TRAINING, VALIDATION, Split
from nncore.features.target import Target, refuse_many_classes
from nncore.features.vocabulary import positions
from nncore.network.block import Block
from nncore.network.theta import Array
from nncore.run import Run
from nncore.sources import Piece
from nncore.spec import Train
from nncore.training.examples import Examples
from nncore.training.roles import Roles
from nncore.training.shuffle import shuffled

HOLDOUT_SHARE = 0.05
#: With fewer distinct rows, each is needed for training, and a share of them could judge nothing.
DISTINCT_ROWS = 500
#: Up to this size, the rows are kept with their knots and codes already made into sparse inputs.
HELD_BYTES = 2**27


@dataclass(frozen=True, eq=False)
class Seen:
    """All that comes back from reading the rows."""

    profile: Profile
    skipped: Skipped
    #: About how large the lists of words, tags and indices are once encoded.
    list_bytes: int = 0

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.profile + other.profile, self.skipped + other.skipped, self.list_bytes + other.list_bytes
        )


@dataclass(frozen=True, eq=False)
class Ingested:
    roles: Roles
    reader: Reader
    seen: Seen
    #: For each piece, a handle to its batches, and their number. Encoding empties it.
    held: list[tuple[Any, int]]

    def encoded_bytes(self, encoder: Encoder) -> int:
        return self.seen.profile.rows * (encoder.row_bytes + 16) + self.seen.list_bytes


@dataclass(frozen=True, eq=False)
class Prepared:
    training: Examples
    validation: Examples
    holdout: Examples
    drift_counts: DriftCounts
    reader: Reader


def profiled_rows(
    source: Source, roles: Roles, settings: Train, engine: Engine, run: Run, *, keep: bool = True
) -> Ingested:
    """Read and profile the rows, and `keep` them for encoding."""
    profiled = [*roles.features, *([roles.time] if roles.time else [])]
    reader = Reader(
        (*profiled, *([roles.id] if roles.id else [])), roles.label, roles.weight, settings.rejects > 0
    )
    reader = replace(reader, extra=() if roles.id else roles.earlier_key)
    read = partial(_read, reader, [*profiled, roles.label], engine.spill() if keep else None)
    held, seen = engine.hold(read, source.bundles, run.counter("Reading", len(source.bundles)))
    if not seen.profile.rows:
        cause = (
            seen.skipped.refusal
            or f"None has a label in {roles.label.name!r}" + " and a weight above zero" * bool(roles.weight)
        )
        raise UserError(
            f"{source.name} has no rows to learn from. {cause if seen.skipped.read else 'It is empty'}."
        )
    roles = roles.without_useless(seen.profile)
    for name, (role, note) in roles.given.items():
        if role in ("identifier", "unusable"):
            run.warn(
                f"The column {name!r} is left out{' as an identifier' * (role == 'identifier')}: {note}."
            )
    return Ingested(roles, reader, seen, [piece for piece in held if piece[1]])


def _read(
    reader: Reader, profiled: list[ColumnSpec], spill: SpillStore | None, pieces: Sequence[Piece]
) -> tuple[list[Any], Seen]:
    held, seen = [], Seen(Profile(), Skipped())
    for batch, skipped in reader.read(pieces):
        lists = sum(
            column.nbytes * {"text": 3, "sparse": 1, "labels": 2}.get(w.kind, 0)
            for w, column in batch.columns.items()
        )
        seen += Seen(Profile.of(batch.columns, profiled, batch.rows, batch.weights), skipped, lists)
        if batch.rows:
            refuse_many_classes(reader.label.name, len(seen.profile.columns[reader.label].values))
            held += [spill.put(batch, batch.nbytes)] if spill else []
    return held, seen


def choose_split(data: Ingested, settings: Train, engine: Engine, run: Run, *, holdout: bool) -> Split:
    """Rows are known by their id, or else by their features: by the same ones as before, where those remain."""
    roles, profile = data.roles, data.seen.profile
    if not settings.validation:
        return Split()
    key = (roles.id,) if roles.id else roles.earlier_key or roles.features
    # Where a row is little more than its category, holding it out would hold out the whole category.
    values = max((len(profile.columns[w].values) for w in roles.features if w.kind == "category"), default=0)
    enough = max(DISTINCT_ROWS, 0 if roles.id else min(2 * values, profile.rows // 3, 100_000))
    distinct: set[int] = set()
    for handle, _ in data.held:
        distinct |= engine.total(partial(_distinct, key, enough), [handle])
        if len(distinct) >= enough:
            break
    else:
        what = "ids" if roles.id else "rows"
        run.warn(
            f"There are only {len(distinct):,} distinct {what}, so none is held out: the metrics are those of training."
        )
        return Split()
    # Enough rows to tell two steps apart, and no more.
    validation = min(0.15, max(600 / profile.m, 0.05), 50_000 / profile.m)
    if holdout and roles.time:
        times = profile.columns[roles.time]
        cutoff = _before(times, times.quantile(1), HOLDOUT_SHARE)
        earlier = _before(times, cutoff, validation)
        return Split(key, validation * (earlier == cutoff), 0.0, roles.time, cutoff, earlier)
    return Split(key, validation, HOLDOUT_SHARE * holdout)


def _before(times: Sketch, end: float, share: float) -> float:
    """The time after which lie about this share of the rows, up to `end`.

    Rows of one time stay together, so that may be a whole day more; but never most of what is left.
    """
    left = times.mass[0][times.points[0] <= end].sum() / max(times.mass[0].sum(), 1e-300)
    cutoffs = (times.quantile(left - part) for part in (share, 0.1, 0.2, 0.35) if share <= part < left / 2)
    return next((cutoff for cutoff in cutoffs if cutoff < end), end)


def _distinct(key: tuple[ColumnSpec, ...], enough: int, batches: list[Any]) -> set[int]:
    found: set[int] = set()
    for batch in map(fetched, batches):
        for start in range(0, batch.rows, 2 * enough):
            rows = min(2 * enough, batch.rows - start)
            found.update(row_hashes({w: batch.columns[w].slice(start, rows) for w in key}, rows).tolist())
            if len(found) >= enough:
                return found
    return found


def class_weights(settings: Train, target: Target) -> Array:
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


def shuffled_rows(
    data: Ingested,
    encoder: Encoder,
    target: Target,
    split: Split,
    gains: Array,
    seed: int,
    engine: Engine,
    run: Run,
) -> Prepared:
    """Build the features and the targets of every row, and deal the rows into shuffled chunks."""
    chunks = chunk_count(data.seen.profile.rows, data.encoded_bytes(encoder))
    work = partial(_encode, encoder, target, split, gains)
    sides, drift_counts = shuffled(
        engine, work, data.held, chunks, encoder.width, seed, run.counter("Encoding", len(data.held))
    )
    data.held.clear()
    if not sides[TRAINING].rows:
        raise UserError("No rows are left to train on once some are held out. Turn `validation` off.")
    # As sparse inputs, knots and codes take several times the room, so many rows get theirs on each pass.
    if encoder.expansion.each:
        row_bytes = data.encoded_bytes(encoder) / data.seen.profile.rows
        sides = [side.map(Block.expanded) if side.rows * row_bytes <= HELD_BYTES else side for side in sides]
    return Prepared(sides[TRAINING], sides[VALIDATION], sides[HOLDOUT], drift_counts, data.reader)


def _encode(
    encoder: Encoder, target: Target, split: Split, gains: Array, batches: list[Any]
) -> Iterator[tuple[Block, Array, DriftCounts]]:
    for batch in map(fetched, batches):
        sides = split.sides(batch.columns, batch.rows)
        block, drift_counts = encoded(encoder, target, batch)
        if (gains != 1).any():
            assert block.labels is not None
            # Class weights steer training alone. The other rows judge the model on the data as it is.
            weights = np.where(sides == TRAINING, gains[block.labels], 1)
            block = block.labelled(block.labels, weights * (1 if batch.weights is None else batch.weights))
        yield block, sides, drift_counts
