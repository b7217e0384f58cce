"""From ingested rows to each member's Examples: how the rows are split, then encoded and shuffled."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from nncore.arrays.chunks import chunk_count
from nncore.arrays.engine import Engine
from nncore.arrays.spill import fetched
from nncore.errors import UserError
from nncore.evaluation.labelled import encoded
from nncore.features.buffers import to_numpy
from nncore.features.columns import ColumnSpec
from nncore.features.drift_counts import DriftCounts
from nncore.features.encoder import Encoder
from nncore.features.hashing import row_hashes
from nncore.features.sketch import Sketch
from nncore.features.split import FOLDS, Split
from nncore.features.target import Target
from nncore.network.theta import Array
from nncore.run import Run
from nncore.sources import Batch
from nncore.spec import Train
from nncore.training.examples import Examples
from nncore.training.ingestion import Ingested
from nncore.training.problem import Fold
from nncore.training.roles import CROWD
from nncore.training.shuffle import Layout, Selected, shuffled

#: With fewer distinct rows, a single network needs each of them, and a share of them could judge nothing.
DISTINCT_ROWS = 500
#: An ensemble learns from every row and is judged on every row, so it needs far fewer.
ENSEMBLE_DISTINCT_ROWS = 60
#: A single network leaves out this share of the rows, within these numbers of them, and at most one fold.
SINGLE_SHARE, LEAST_HELD, MOST_HELD = 0.05, 3000, 100_000
#: A row with so many copies in the sample, which are at least this share of it, is not kept in one fold.
CROWDED_ROWS, CROWDED_SHARE = 20, 0.005
#: Nor is a value of a detected group that has that share, and so many times the rows of the median row's value.
CROWDED_FACTOR = 20
#: A backtest predicts this share of the rows, or else so many rows, but at most the last share.
LATER_SHARE, LATER_ROWS, MOST_LATER = 0.05, 1000, 0.2
#: Up to this size, all the members' rows are kept with their knots and codes already made into sparse inputs.
EXPANDED_BYTES = 2**28


class Backtest(NamedTuple):
    """Members are also trained on the rows up to a time, and judged on the later ones."""

    time: ColumnSpec
    cutoff: float
    members: int


@dataclass(frozen=True, eq=False)
class Sets:
    """The rows of one ensemble."""

    folds: list[Fold]
    #: For each member, the rows that judge it; and those that judge it together with the member before it.
    judged: list[Examples]
    overlaps: list[Examples]

    def with_one_hot(self, target: Target) -> Self:
        folds = [
            Fold(fold.training.with_one_hot(target), fold.validation.with_one_hot(target))
            for fold in self.folds
        ]
        return replace(self, folds=folds, judged=[rows.with_one_hot(target) for rows in self.judged])


def choose_split(data: Ingested, settings: Train, members: int, engine: Engine, run: Run) -> Split:
    """Rows are known by their id, or else by their features: by the same ones as before, where those remain."""
    roles, profile = data.roles, data.seen.profile
    key = (roles.id,) if roles.id else roles.earlier_key or roles.features
    if not settings.validation:
        return Split(key)
    # Where a row is little more than its category, holding it out would hold out the whole category.
    values = max((len(profile.columns[w].values) for w in roles.features if w.kind == "category"), default=0)
    enough = max(DISTINCT_ROWS, 0 if roles.id else min(2 * values, profile.rows // 3, 100_000))
    enough = min(enough, max(ENSEMBLE_DISTINCT_ROWS, profile.rows // 2)) if members > 1 else enough
    enough, distinct = FOLDS if roles.group else enough, set[int]()
    for handle, _ in data.held:
        distinct |= engine.total(partial(_distinct, roles.group or key, enough), [handle])
        if len(distinct) >= enough:
            break
    else:
        what = "groups" if roles.group else "ids" if roles.id else "rows"
        run.warn(
            f"There are only {len(distinct):,} distinct {what}, so none is held out: the metrics are those of training."
        )
        return Split(key)
    single = min(max(SINGLE_SHARE, LEAST_HELD / profile.rows), MOST_HELD / profile.rows, 1 / FOLDS)
    crowded = () if roles.id else data.sampled(partial(_crowded, key, CROWDED_SHARE), engine)
    if roles.group and not settings.group:
        crowded += data.sampled(partial(_crowded, roles.group, CROWD), engine)
    return Split(
        key, roles.group, members, single if members == 1 else 1 / max(FOLDS, members), crowded=crowded
    )


def _crowded(key: tuple[ColumnSpec, ...], share: float, sample: Batch) -> tuple[float, ...]:
    """The places of the values that have this share of the rows, or far more rows than a value usually has."""
    places, copies = np.unique(Split(key).places(sample.columns, sample.rows), return_counts=True)
    dwarfing = max(CROWDED_SHARE * sample.rows, CROWDED_FACTOR * np.median(np.repeat(copies, copies)))
    return tuple(places[copies >= max(CROWDED_ROWS, min(share * sample.rows, dwarfing))].tolist())


def _distinct(key: tuple[ColumnSpec, ...], enough: int, batches: list[Any]) -> set[int]:
    found: set[int] = set()
    for batch in map(fetched, batches):
        step = max(2 * enough, 1024)
        for start in range(0, batch.rows, step):
            rows = min(step, batch.rows - start)
            found.update(row_hashes({w: batch.columns[w].slice(start, rows) for w in key}, rows).tolist())
            if len(found) >= enough:
                return found
    return found


def choose_backtest(data: Ingested, split: Split, run: Run) -> Backtest | None:
    """Two members show what all would do. But to judge only on new entities, each fold's member is needed."""
    if not (time := data.roles.time) or not split.share:
        return None
    share = min(max(LATER_SHARE, LATER_ROWS / data.seen.profile.rows), MOST_LATER)
    if (cutoff := time_before_newest(data.seen.profile.columns[time], share)) is None:
        run.warn(
            f"Most rows have the newest value of {time.name!r}, so no later rows can be predicted from earlier ones."
        )
        return None
    return Backtest(time, cutoff, split.members if split.group else min(split.members, 2))


def time_before_newest(times: Sketch, share: float) -> float | None:
    """The time after which lie about this share of the rows.

    Rows of one time stay together, so that may be a whole month more; but never most of the rows.
    """
    cutoffs = (times.quantile(1 - part) for part in (share, 0.1, 0.2, 0.35, 0.51) if share <= part)
    return next((cutoff for cutoff in cutoffs if cutoff < times.quantile(1)), None)


def _memberships(split: Split, backtest: Backtest | None, places: Array, later: Array) -> list[list[Array]]:
    """For each member, masks of its training, validation and overlap rows; in a backtest, also of its judged rows."""
    sets = [
        [split.trains(places, j), split.in_fold(places, j), split.in_overlap(places, j)]
        for j in range(split.members)
    ]
    for j in range(backtest.members if backtest else 0):
        training, fold, overlap = sets[j]
        # No member of a backtest has seen any later row, so two of them share those, unless entities must be new.
        judged = fold if split.group else (places * min(split.members, 2)).astype(int) == j
        sets.append(
            [training & ~later, fold & ~later, (overlap if split.group else j == 1) & later, judged & later]
        )
    return sets


def shuffled_sets(
    data: Ingested,
    encoder: Encoder,
    target: Target,
    split: Split,
    backtest: Backtest | None,
    class_weights: Array,
    seed: int,
    engine: Engine,
    run: Run,
) -> tuple[Sets, Sets | None, DriftCounts]:
    """Encode every row, and deal the rows into the chunks of the ensemble's sets and of its backtest's."""
    size, shapes = data.encoded_bytes(encoder), _memberships(split, backtest, np.zeros(0), np.zeros(0, bool))
    layout = Layout(
        [k == 0 for member in shapes for k in range(len(member))],
        chunk_count(data.seen.profile.rows, size),
        class_weights,
        size * len(shapes) <= EXPANDED_BYTES,
        encoder.width,
        seed,
    )
    encode = partial(_selected, encoder, target, split, backtest)
    sets, drift_counts = shuffled(engine, encode, data.held, layout, run.counter("Encoding", len(data.held)))
    data.held.clear()
    rest = iter(sets)
    members = [[next(rest) for _ in member] for member in shapes]
    if not all(training.rows for training, *_ in members):
        raise UserError("No rows are left to train on once some are held out. Turn `validation` off.")
    return (
        _sets(members[: split.members]),
        _sets(members[split.members :]) if backtest else None,
        drift_counts,
    )


def _sets(members: Sequence[list[Examples]]) -> Sets:
    judged = [own[3] if len(own) > 3 else own[1] for own in members]
    return Sets([Fold(own[0], own[1]) for own in members], judged, [own[2] for own in members])


def _selected(
    encoder: Encoder, target: Target, split: Split, backtest: Backtest | None, batches: list[Any]
) -> Iterator[Selected]:
    for batch in map(fetched, batches):
        places = split.places(batch.columns, batch.rows) if split.share else np.zeros(batch.rows)
        later = (
            to_numpy(batch.columns[backtest.time], -np.inf) > backtest.cutoff
            if backtest
            else np.zeros(0, bool)
        )
        block, drift_counts = encoded(encoder, target, batch)
        sets = [belongs for member in _memberships(split, backtest, places, later) for belongs in member]
        yield Selected(block, places, sets, drift_counts)
