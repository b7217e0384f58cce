"""A challenger and the champion on the same rows: each row is predicted by members that did not learn from it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from nncore.arrays.engine import Engine
from nncore.errors import UserError
from nncore.evaluation.labelled import Bundle, Reader, Source
from nncore.evaluation.metrics import Outcomes
from nncore.evaluation.uncertainty import BatchMeans
from nncore.features.buffers import strings, to_numpy
from nncore.features.columns import ColumnSpec
from nncore.features.vocabulary import positions
from nncore.model import Model
from nncore.network.propagation import logits, output_rows
from nncore.network.theta import Array
from nncore.sources import Batch, Names
from nncore.sources.convert import convert

#: A row's loss is at most that of this probability, so that one hopeless row cannot hide all the others.
LEAST_PROBABILITY = 1e-4


@dataclass(frozen=True, eq=False)
class Comparison:
    """Sums over rows, by name. A name is absent if no row added to it.

    gap        the challenger's log loss less the champion's, on the rows that neither learnt from
    champion   the champion's log loss on those rows; `outcomes` has its other metrics
    wide_gap, wide_champion   the same on all the rows that the challenger left out, known to the champion or not
    own        the champion's log loss on all the rows that it left out
    drift      the drift counts of the champion's features
    sightings  the champion's known rows
    """

    sums: dict[str, Any] = field(default_factory=dict)

    def __add__(self, other: Self) -> Self:
        both = {name: value + other.sums[name] for name, value in self.sums.items() if name in other.sums}
        return type(self)(self.sums | other.sums | both)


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
) -> dict[str, Any]:
    """The sums of a `Comparison`, over the classes that both know. It takes one pass over the source."""
    classes, multilabel = (
        positions(strings(challenger.target.names), strings(champion.target.names)),
        challenger.target.multilabel,
    )
    if multilabel != champion.target.multilabel or np.count_nonzero(classes >= 0) < 2 - multilabel:
        raise UserError("It predicts other classes.")
    known, match = champion.known_rows, Names(list(source.survey.columns)).match
    if not all(
        match(spec.name) for spec in champion.split.specs
    ):  # The rows that it left out cannot be told.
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
    return engine.total(partial(_of_pieces, terms, dict(zip(specs, extra, strict=True))), source.bundles).sums


def _of_pieces(terms: Terms, read_as: dict[ColumnSpec, ColumnSpec], pieces: Bundle) -> Comparison:
    total = Comparison()
    for batch, _ in terms.reader.read(pieces):
        batch = replace(
            batch, columns=batch.columns | {spec: batch.columns[own] for spec, own in read_as.items()}
        )
        for sums in _of_batch(terms, batch) if batch.rows else ():
            total += Comparison(sums)
    return total


def _of_batch(terms: Terms, batch: Batch) -> Iterator[dict[str, Any]]:
    challenger, champion = terms.challenger, terms.champion
    labels = challenger.target.codes(batch.columns[terms.reader.label], batch.url)
    theirs = np.zeros(batch.rows, int) if challenger.target.multilabel else terms.classes[labels]
    if champion.known_rows:
        yield {"sightings": champion.known_rows.sought(batch.columns, theirs)}
    places = challenger.split.places(batch.columns, batch.rows)
    new, old = challenger.split.folds(batch.columns, places), np.full(batch.rows, -1)
    if champion.split.share or champion.split.time:
        same = (champion.split.key, champion.split.group) == (challenger.split.key, challenger.split.group)
        old = champion.split.folds(
            batch.columns, places if same else champion.split.places(batch.columns, batch.rows)
        )
    if terms.newest:
        new[~(to_numpy(batch.columns[terms.newest[0]], -np.inf) > terms.newest[1])] = -1
    rows, step = (
        np.flatnonzero(((new >= 0) | (old >= 0)) & (theirs >= 0)),
        min(map(output_rows, (challenger.network, champion.network))),
    )
    for some in (rows[start : start + step] for start in range(0, len(rows), step)):
        part = batch.where(np.isin(np.arange(batch.rows), some))
        yield from _of_rows(terms, part, labels[some], places[some], new[some], old[some])


def _of_rows(
    terms: Terms, batch: Batch, labels: Array, places: Array, new: Array, old: Array
) -> Iterator[dict[str, Any]]:
    challenger, champion, shared = terms.challenger, terms.champion, np.flatnonzero(terms.classes >= 0)

    def encoded(model: Model, hidden: Collection[str]) -> Any:
        # An entity's effect was fitted on all its rows, so neither model may use it here.
        blank = {
            s: convert(pa.nulls(batch.rows), s).array
            for s in model.specs
            if s.name in (*hidden, model.entity)
        }
        return model.encoder.encode(batch.columns | blank)

    def mean(values: Array, rows: Array) -> BatchMeans:
        return BatchMeans.of_places(
            values[rows], None if batch.weights is None else batch.weights[rows], places[rows]
        )

    if challenger.target.multilabel:
        y, theirs = labels[:, shared], np.zeros((batch.rows, len(champion.target.names)), np.uint8)
        theirs[:, terms.classes[shared]] = y
    else:
        y, theirs = np.searchsorted(shared, labels), terms.classes[labels]
    block, drift_counts = encoded(champion, terms.hidden)
    ours = _losses(challenger, challenger.out_of_fold(encoded(challenger, ())[0], new), shared, y)
    z, fair = champion.out_of_fold(block, old), (new >= 0) & (old >= 0)
    held = _losses(champion, z, terms.classes[shared], y)
    judged = block.labelled(theirs, batch.weights)[np.flatnonzero(fair)]
    yield {
        "drift": drift_counts,
        "own": mean(held, old >= 0),
        "gap": mean(ours - held, fair),
        "champion": mean(held, fair),
    }
    yield {"outcomes": Outcomes.of_logits(champion.network, champion.decision, judged, z[fair])}
    if champion.split.members == 1:
        wide = _losses(champion, logits(champion.network, block), terms.classes[shared], y)
        yield {"wide_gap": mean(ours - wide, new >= 0), "wide_champion": mean(wide, new >= 0)}


def _losses(model: Model, z: Array, classes: Array, y: Array) -> Array:
    """Each row's log loss, as if the model knew only these classes."""
    p = model.decision.probabilities(model.network, z)[:, classes].astype(np.float64) + 1e-30
    chance = np.where(y, p, 1 - p) if y.ndim == 2 else (p[np.arange(len(y)), y] / p.sum(axis=1))[:, None]
    return np.asarray(-np.log(np.maximum(chance, LEAST_PROBABILITY)).mean(axis=1))
