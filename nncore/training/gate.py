"""The promotion gate: a challenger against the class prior, the floors and the champion, on the holdout."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from nncore import sources
from nncore.arrays.engine import Engine
from nncore.errors import UserError
from nncore.evaluation import drift
from nncore.evaluation.labelled import Reader, Source
from nncore.evaluation.metrics import Outcomes, row_losses
from nncore.features.buffers import strings
from nncore.features.drift_counts import DriftCounts
from nncore.features.split import HOLDOUT, Split
from nncore.features.vocabulary import positions
from nncore.model import Model
from nncore.network.block import Block
from nncore.network.propagation import output_rows, summed
from nncore.network.theta import Array
from nncore.sources import Batch
from nncore.spec import Gate
from nncore.training.fit import Fitted

FEWEST_ROWS = 10
#: The log likelihood by which a challenger must beat the prior. On labels that are only noise, any model
#: gains g or more with a chance of at most e⁻ᵍ.
AHEAD = 4.0
#: The standard errors by which it may trail the champion.
BEHIND = 2.0
WAITS = "It waits for `thetapipe models promote`."


@dataclass(frozen=True)
class Gap:
    """Weighted sums of the challenger's log loss less another's, row by row."""

    rows: int = 0
    m: float = 0.0
    total: float = 0.0
    squares: float = 0.0
    squared_weights: float = 0.0

    @classmethod
    def of(cls, gaps: Array, weights: Array | None) -> Self:
        w = np.ones(len(gaps)) if weights is None else weights.astype(np.float64)
        return cls(len(gaps), float(w.sum()), float(w @ gaps), float(w @ (gaps * gaps)), float(w @ w))

    def __add__(self, other: Self) -> Self:
        return type(self)(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def mean(self) -> float:
        return self.total / self.m

    @property
    def error(self) -> float:
        return math.sqrt(max(self.squares / self.m - self.mean**2, 0) * self.squared_weights) / self.m


@dataclass(frozen=True, eq=False)
class Duel:
    gap: Gap
    #: The champion's.
    outcomes: Outcomes | None
    drift_counts: DriftCounts

    def __add__(self, other: Self) -> Self:
        both = (
            self.outcomes + other.outcomes
            if self.outcomes and other.outcomes
            else self.outcomes or other.outcomes
        )
        return type(self)(self.gap + other.gap, both, self.drift_counts + other.drift_counts)


def judge(
    fitted: Fitted, champion: Model | None, floors: Gate, source: Source, engine: Engine
) -> dict[str, Any]:
    """The verdict, `passed` and `reason`; with a champion, also its metrics and the drift since its training."""
    challenger, holdout = fitted.model, fitted.rows.holdout
    if holdout.rows < FEWEST_ROWS:
        return {"passed": False, "reason": f"There is no holdout to judge it on. {WAITS}"}
    faults = _below_floors(fitted.record["metrics"], floors)
    prior = holdout.total(partial(_against_prior, challenger))
    if -prior.mean < max(AHEAD * prior.squared_weights / prior.m**2, 0.002 * challenger.target.entropy):
        faults.append(f"It does not clearly beat the class prior: {_against(prior, 'a guess')}.")
    said, verdict = f"It beats the class prior: {_against(prior, 'a guess')}.", {}
    if champion:
        try:
            duel = _duel(challenger, champion, fitted, source, engine)
        except UserError as error:
            faults.append(f"The champion cannot be scored on these rows. {error} {WAITS}")
        else:
            assert duel.outcomes
            said = f"It is as good as the champion or better: {_against(duel.gap, 'the champion')}."
            if duel.gap.mean > BEHIND * duel.gap.error + 1e-6:
                faults.append(f"It is worse than the champion: {_against(duel.gap, 'the champion')}.")
            findings = drift.compare(champion.reference, duel.drift_counts) if champion.reference else []
            verdict = {
                "champion_metrics": duel.outcomes.metrics(
                    champion.network, champion.lam, champion.target.names
                ),
                "drift": [finding["message"] for finding in findings],
            }
    return verdict | {"passed": not faults, "reason": " ".join(faults) or said}


def _against(gap: Gap, other: str) -> str:
    return f"its log loss against {other} is {gap.mean:+.4f} ± {gap.error:.4f} on {gap.rows:,} holdout rows"


def _below_floors(metrics: dict[str, Any], floors: Gate) -> list[str]:
    checks = [
        ("accuracy", metrics["accuracy"], "min_accuracy", metrics["accuracy"] < floors.min_accuracy),
        ("AUC", metrics["auc"] or 0, "min_auc", (metrics["auc"] or 0) < floors.min_auc),
        ("log loss", metrics["log_loss"], "max_log_loss", 0 < floors.max_log_loss < metrics["log_loss"]),
    ]
    return [
        f"Its {name} of {value:.4f} misses `{key}`, {getattr(floors, key):g}."
        for name, value, key, bad in checks
        if bad
    ]


def _against_prior(model: Model, block: Block) -> Gap:
    def gap(rows: Block, z: Array) -> Gap:
        assert rows.labels is not None
        losses = row_losses(model.decision, model.decision.scores(model.network, z), rows.labels)
        return Gap.of(losses - model.target.guess_losses(rows.labels), rows.weights)

    return summed(model.network, block, gap)


def _duel(challenger: Model, champion: Model, fitted: Fitted, source: Source, engine: Engine) -> Duel:
    """Score both on the challenger's holdout, on the classes that both know.

    Neither has trained on those rows. If the user has changed the split, the rows that both held out
    serve where they are many. Otherwise the champion may know some, which only makes a promotion harder.
    """
    places = positions(strings(challenger.target.names), strings(champion.target.names))
    multilabel = challenger.target.multilabel
    if multilabel != champion.target.multilabel or np.count_nonzero(places >= 0) < 2 - multilabel:
        raise UserError("It predicts other classes.")
    splits, theirs = [challenger.split], champion.split
    if (theirs.time and challenger.split.time) or theirs.holdout * fitted.rows.holdout.rows >= 200:
        splits += [theirs] * all(
            sources.Names(list(source.survey.columns)).match(w.name) for w in theirs.specs
        )
    # A column that is gone is missing to the champion, as it would be if it went on scoring.
    features = [replace(f, spec=f.spec._replace(optional=True)) for f in champion.encoder.features]
    champion = replace(champion, encoder=replace(champion.encoder, features=tuple(features)))
    extra = (*champion.specs, *(spec for split in splits for spec in split.specs))
    reader = replace(fitted.rows.reader, specs=tuple(challenger.specs), extra=extra, lenient=True)
    duel = engine.total(partial(_duel_piece, challenger, champion, places, splits, reader), source.bundles)
    if duel.gap.rows < FEWEST_ROWS:
        raise UserError("Too few holdout rows are new to it and readable by it.")
    return duel


def _duel_piece(
    challenger: Model,
    champion: Model,
    places: Array,
    splits: list[Split],
    reader: Reader,
    pieces: Sequence[sources.Piece],
) -> Duel:
    duel, shared = Duel(Gap(), None, DriftCounts()), np.flatnonzero(places >= 0)
    for batch in _held_out(
        reader, pieces, splits, min(output_rows(m.network) for m in (challenger, champion))
    ):
        labels = challenger.target.codes(batch.columns[reader.label], batch.url)
        if not challenger.target.multilabel:
            batch, labels = batch.where(places[labels] >= 0), labels[places[labels] >= 0]
        if not batch.rows:
            continue
        new, old = challenger.score(batch.columns), champion.score(batch.columns)
        if challenger.target.multilabel:
            y, theirs = labels[:, shared], np.zeros((batch.rows, len(champion.target.names)), np.uint8)
            theirs[:, places[shared]] = y
        else:
            y, theirs = np.searchsorted(shared, labels), places[labels]
        gaps = _losses(new.probabilities[:, shared], y) - _losses(old.probabilities[:, places[shared]], y)
        block = champion.encoder.encode(batch.columns)[0].labelled(theirs, batch.weights)
        duel += Duel(
            Gap.of(gaps, batch.weights),
            Outcomes.of(champion.network, champion.decision, block),
            old.drift_counts,
        )
    return duel


def _held_out(
    reader: Reader, pieces: Sequence[sources.Piece], splits: list[Split], most: int
) -> Iterator[Batch]:
    """The rows that every split holds out, at most so many at a time."""
    for batch, _ in reader.read(pieces):
        held = batch.where(
            np.logical_and.reduce([s.sides(batch.columns, batch.rows) == HOLDOUT for s in splits])
        )
        for start in range(0, held.rows, most):
            yield held.where(np.arange(held.rows) // most == start // most)


def _losses(probabilities: Array, y: Array) -> Array:
    """Bounded, so that one hopeless row cannot widen the noise until it hides every other."""
    p = probabilities.astype(np.float64) + 1e-30
    chance = np.where(y, p, 1 - p) if y.ndim == 2 else (p[np.arange(len(y)), y] / p.sum(axis=1))[:, None]
    return np.asarray(-np.log(np.maximum(chance, 1e-4)).mean(axis=1))
