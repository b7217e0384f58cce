"""A challenger and the champion on the same rows: each row is predicted by members that did not learn from it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa

from nncore.arrays.engine import Engine
from nncore.errors import UserError
from nncore.evaluation.labelled import Bundle, Reader, Source
from nncore.evaluation.metrics import Tally, tally_of_logits
from nncore.evaluation.uncertainty import BatchMeans
from nncore.features.buffers import strings, to_numpy
from nncore.features.columns import ColumnSpec
from nncore.features.drift_counts import DriftCounts
from nncore.features.known_rows import Sightings
from nncore.features.vocabulary import positions
from nncore.model import Model
from nncore.network.block import Block
from nncore.network.propagation import logits, output_rows
from nncore.network.theta import Array
from nncore.sources import Batch, Names
from nncore.sources.convert import convert

#: A row's loss is at most that of this probability, so that one hopeless row cannot hide all the others.
LEAST_PROBABILITY = 1e-4


@dataclass(frozen=True, eq=False)
class Paired:
    """On some rows: the challenger's loss less the champion's, and the champion's."""

    gap: BatchMeans
    champion: BatchMeans

    def __add__(self, other: Self) -> Self:
        return type(self)(self.gap + other.gap, self.champion + other.champion)


@dataclass(frozen=True, eq=False)
class Comparison:
    """Sums over rows, which must be added in the order of the files. A sum is None until a row adds to it."""

    #: Member against member, on the rows that both left out; and the champion's other metrics there.
    held_out: Paired | None = None
    outcomes: Tally | None = None
    #: Member against the whole champion, on all the rows that the challenger left out, which flatters the champion.
    flattered: Paired | None = None
    #: The same on those that come after the champion's last known row, and so are new to it.
    appended: Paired | None = None
    has_known_row: bool = False
    #: The champion's loss on all the rows that it left out, to hold against its record.
    own: BatchMeans | None = None
    drift: DriftCounts | None = None
    sightings: Sightings | None = None

    def __add__(self, later: Self) -> Self:
        earlier = replace(self, appended=None) if later.has_known_row else self
        pairs = {f.name: (getattr(earlier, f.name), getattr(later, f.name)) for f in fields(self)}
        return type(self)(**{name: a + b if a and b else a or b for name, (a, b) in pairs.items()})


@dataclass(frozen=True, eq=False)
class Terms:
    """How the two are compared."""

    challenger: Model
    champion: Model
    reader: Reader
    #: For each of the challenger's classes, its code among the champion's, or −1.
    classes: Array
    #: Columns that the champion is not shown.
    hidden: Collection[str]
    #: With a time column, only the rows after this time count.
    newest: tuple[ColumnSpec, float] | None


def compare(
    challenger: Model,
    champion: Model,
    reader: Reader,
    source: Source,
    engine: Engine,
    hidden: Collection[str],
    newest: tuple[ColumnSpec, float] | None,
) -> Comparison:
    """Compare over the classes that both know, in one pass over the source."""
    classes, multilabel = (
        positions(strings(challenger.target.names), strings(champion.target.names)),
        challenger.target.multilabel,
    )
    if multilabel != champion.target.multilabel or np.count_nonzero(classes >= 0) < min(
        2 - multilabel, len(classes)
    ):
        raise UserError("It predicts other classes.")
    known, match = champion.known_rows, Names(list(source.survey.columns)).match
    if not all(match(spec.name) for spec in champion.split.specs):
        # Without the columns that placed its rows, those that it left out cannot be told.
        champion = replace(champion, split=replace(champion.split, key=(), group=(), time=None, share=0.0))
    specs = [
        *champion.specs,
        *champion.split.specs,
        *(spec for key in (known.keys if known else []) for spec in key),
    ]
    # A column that is gone is missing to the champion, as it would be if it went on scoring.
    extra = tuple(spec if match(spec.name) else spec._replace(optional=True) for spec in specs)
    reader = replace(reader, extra=(*reader.extra, *extra), lenient=True)
    terms = Terms(challenger, champion, reader, classes, hidden, newest)
    return engine.total(partial(_of_pieces, terms, dict(zip(specs, extra, strict=True))), source.bundles)


def _of_pieces(terms: Terms, read_as: dict[ColumnSpec, ColumnSpec], pieces: Bundle) -> Comparison:
    total = Comparison()
    for batch, _ in terms.reader.read(pieces):
        batch = replace(
            batch, columns=batch.columns | {spec: batch.columns[own] for spec, own in read_as.items()}
        )
        total += _of_batch(terms, batch) if batch.rows else Comparison()
    return total


def _of_batch(terms: Terms, batch: Batch) -> Comparison:
    challenger, champion, columns = terms.challenger, terms.champion, batch.columns
    labels = challenger.target.codes(columns[terms.reader.label], batch.url)
    theirs = champion.target.digests(columns[terms.reader.label])
    sightings, last = champion.known_rows.sought(columns, theirs) if champion.known_rows else (None, -1)
    total = Comparison(sightings=sightings, has_known_row=last >= 0)
    # For each row, the member of the challenger and of the champion that left it out, or −1.
    places = challenger.split.places(columns, batch.rows)
    new, old = challenger.split.folds(columns, places), np.full(batch.rows, -1)
    if champion.split.share or champion.split.time:
        same = (champion.split.key, champion.split.group) == (challenger.split.key, challenger.split.group)
        old = champion.split.folds(columns, places if same else champion.split.places(columns, batch.rows))
    if terms.newest:
        time, cutoff = terms.newest
        new[to_numpy(columns[time], -np.inf) <= cutoff] = -1
    rows = np.flatnonzero(((new >= 0) | (old >= 0)) & (theirs >= 0))
    step = min(output_rows(challenger.network), output_rows(champion.network))
    for some in (rows[start : start + step] for start in range(0, len(rows), step)):
        part = batch.where(np.isin(np.arange(batch.rows), some))
        total += _of_rows(terms, part, labels[some], places[some], new[some], old[some], some > last)
    return total


def _of_rows(
    terms: Terms, batch: Batch, labels: Array, places: Array, new: Array, old: Array, appended: Array
) -> Comparison:
    challenger, champion = terms.challenger, terms.champion

    def encoded(model: Model, hidden: Collection[str]) -> tuple[Block, DriftCounts]:
        # An entity's effect was fitted on all its rows, so neither model may use it here.
        unseen = [spec for spec in model.specs if spec.name in (*hidden, model.entity)]
        return model.encoder.encode(
            batch.columns | {s: convert(pa.nulls(batch.rows), s).array for s in unseen}
        )

    def mean(values: Array, rows: Array) -> BatchMeans:
        weights = None if batch.weights is None else batch.weights[rows]
        return BatchMeans.of_places(values[rows], weights, places[rows])

    def paired(losses: Array, rows: Array) -> Paired:
        return Paired(mean(ours - losses, rows), mean(losses, rows))

    losses, theirs = _on_equal_terms(terms, batch, labels)
    ours = losses(challenger, challenger.out_of_fold(encoded(challenger, ())[0], new))
    block, drift_counts = encoded(champion, terms.hidden)
    z, both = champion.out_of_fold(block, old), (new >= 0) & (old >= 0)
    member, whole = losses(champion, z), losses(champion, logits(champion.quickest, block))
    judged = block.labelled(theirs, batch.weights)[np.flatnonzero(both)]
    return Comparison(
        held_out=paired(member, both),
        outcomes=tally_of_logits(champion.network, champion.decision, judged, z[both]),
        flattered=paired(whole, new >= 0),
        appended=paired(whole, (new >= 0) & appended),
        own=mean(member, old >= 0),
        drift=drift_counts,
    )


def _on_equal_terms(
    terms: Terms, batch: Batch, labels: Array
) -> tuple[Callable[[Model, Array], Array], Array]:
    """A function that gives either model's loss on each row from its z⁽ᴸ⁾; and the labels as the champion has them."""
    challenger, champion, shared = terms.challenger, terms.champion, np.flatnonzero(terms.classes >= 0)
    if not challenger.target.names:
        theirs = champion.target.codes(batch.columns[terms.reader.label], batch.url)
        return partial(_squared_errors, challenger, batch.columns[terms.reader.label]), theirs
    if challenger.target.multilabel:
        y, theirs = labels[:, shared], np.zeros((batch.rows, len(champion.target.names)), np.uint8)
        theirs[:, terms.classes[shared]] = y
    else:
        y, theirs = np.searchsorted(shared, labels), terms.classes[labels]
    return lambda model, z: _log_losses(
        model, z, shared if model is challenger else terms.classes[shared], y
    ), theirs


def _squared_errors(challenger: Model, amounts: pa.Array, model: Model, z: Array) -> Array:
    """In the challenger's scale."""
    own = model.decision.row_losses(model.network, z, model.target.codes(amounts, ""))
    return own * challenger.target.loss(model.target.figure(1.0))


def _log_losses(model: Model, z: Array, classes: Array, y: Array) -> Array:
    """Each row's log loss, as if the model knew only these classes."""
    p = model.decision.probabilities(model.network, z)[:, classes].astype(np.float64) + 1e-30
    chance = np.where(y, p, 1 - p) if y.ndim == 2 else (p[np.arange(len(y)), y] / p.sum(axis=1))[:, None]
    return np.asarray(-np.log(np.maximum(chance, LEAST_PROBABILITY)).mean(axis=1))
