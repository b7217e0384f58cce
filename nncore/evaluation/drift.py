"""Drift: differences from the training rows that are both large and more than chance, and which of them matter."""

import math
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nncore.errors import UserError, nearest
from nncore.evaluation.feeds import FEWEST_ROWS, Change, Feed, rate
from nncore.evaluation.reliance import reliance_of
from nncore.evaluation.swaps import swaps
from nncore.features.drift_counts import DriftCounts
from nncore.model import Model
from nncore.sources import Names

#: The chance of any report at all on rows like the training rows, however many columns they have.
FALSE_ALARM = 0.001
#: Smaller differences are not worth a report, however many rows prove them.
LEAST_SHIFT, LEAST_RATE_CHANGE = 0.1, 0.05
#: At most so many columns are named as what moved the predictions, each with at least this share of the first's effect.
CAUSES, LEAST_EFFECT = 3, 0.3


def findings(
    model: Model, seen: DriftCounts, exempt: Collection[str] = (), path: str = ""
) -> list[dict[str, Any]]:
    """What has changed in some scored rows: broken feeds first, then the columns that the model leans on most.

    Beside the keys of a `Change`, a finding has the column's `reliance`, and says whether it is a `broken` feed and
    whether it is `strong`, as a broken feed always is. `path` is that of the input, which may name its partition.
    """
    exempted, reference = exempted_columns(model, exempt), model.reference
    if not reference or not reference.rows or seen.rows < FEWEST_ROWS:
        return []
    changes: dict[str, list[Change]] = {}
    *of_columns, of_predictions = _changes(reference, seen)
    for change in filter(None, of_columns):
        changes.setdefault(change.column, []).append(change)
    feeds = {
        name: Feed(feature, reference, seen, model.variations.get(name), name == model.entity, path)
        for feature in model.encoder.features
        if (name := feature.spec.name) not in exempted and name in reference.columns and name in seen.columns
    }
    swapped = {change.column: change for change in swaps([feeds[name] for name in changes if name in feeds])}
    found = []
    for name, feed in feeds.items():
        found += _judged(model, feed, swapped.get(name) or feed.fault(), changes.get(name, []))
    found.sort(key=lambda each: (not each["broken"], -each["reliance"], -each["value"]))
    # Predictions move with the seasons, so their shift holds nothing back by itself.
    if of_predictions and "prediction" not in exempted:
        message = of_predictions.message + _causes(model, found)
        found.append(
            of_predictions._asdict() | {"message": message, "reliance": 0.0, "broken": False, "strong": False}
        )
    return found


def exempted_columns(model: Model, exempt: Collection[str]) -> set[str]:
    """The names as the model spells them. A column of the training data need not be a feature of this version."""
    if not exempt:
        return set()
    names = Names([*(spec.name for spec in model.specs), *model.variations, "prediction"])
    if unknown := [name for name in exempt if not names.match(name)]:
        raise UserError(
            f"`drift_exempt` names {unknown[0]!r}, which is not a column of the model. {nearest(unknown[0], names.all)}"
        )
    return {names.match(name) or name for name in exempt}


def _judged(model: Model, feed: Feed, fault: Change | None, changes: list[Change]) -> list[dict[str, Any]]:
    if fault:
        changes = [fault]
    elif changes and feed.moves_by_nature():
        changes = [change for change in changes if change.measure == "missing"]
    if not changes:
        return []
    reliance = reliance_of(model)
    # Even a small weight moves the scores when a fault puts the values far out.
    leans = reliance.leans_on(feed.name, feed.reach(fault) if fault else 1)
    return [
        change._asdict()
        | {
            "reliance": round(reliance.of(feed.name), 3),
            "broken": leans and bool(fault),
            "strong": leans and (bool(fault) or feed.is_strong(change.measure)),
        }
        for change in changes
    ]


def _causes(model: Model, found: list[dict[str, Any]]) -> str:
    """A column's effect is the share of its rows that moved, times the model's reliance on it."""
    effects: dict[str, float] = {}
    for each in found:
        if reliance_of(model).leans_on(name := each["column"]):
            effects[name] = max(effects.get(name, 0), each["reliance"] * min(each["value"], 1))
    ranked = sorted(effects, key=lambda name: -effects[name])[:CAUSES]
    if not (named := [name for name in ranked if effects[name] >= LEAST_EFFECT * effects[ranked[0]]]):
        return ""
    return f" The likely {'causes are' if named[1:] else 'cause is'} {', '.join(named)}."


def compare(reference: DriftCounts, seen: DriftCounts) -> list[dict[str, Any]]:
    """Every `Change`, whether it matters or not, the furthest past its limit first."""
    if not (reference.rows and seen.rows):
        return []
    found = sorted(filter(None, _changes(reference, seen)), key=lambda each: each.limit - each.value)
    return [each._asdict() for each in found]


def _changes(reference: DriftCounts, seen: DriftCounts) -> Iterator[Change | None]:
    """Those of the columns, and last that of the predictions or None. Each value is a difference in shares of rows."""
    names = [name for name in reference.columns if name in seen.columns]
    surprise = math.log((3 * len(names) + 1) / FALSE_ALARM)
    for name in names:
        old, new = reference.columns[name], seen.columns[name]
        value, limit = _shift(old.bins, new.bins, surprise)
        if value > limit:
            yield Change(
                name, "distribution", value, limit, f"{name} has drifted: {value:.0%} of rows have moved."
            )
        for measure, then, now in (("missing", old.missing, new.missing), ("unseen", old.unseen, new.unseen)):
            p, q = then / reference.rows, now / seen.rows
            if p != q and abs(q - p) > (limit := _rate_limit(p, q, reference.rows, seen.rows, surprise)):
                yield Change(name, measure, abs(q - p), limit, rate(name, measure, p, q))
    value, limit = _shift(reference.predictions, seen.predictions, surprise)
    message = f"Predictions have drifted: {value:.0%} have moved."
    yield Change("prediction", "predictions", value, limit, message) if value > limit else None


def _shift(old: NDArray[Any], new: NDArray[Any], surprise: float) -> tuple[float, float]:
    """Kuiper's V, the most that any run of adjacent bins has gained or lost, and its limit.

    By chance V exceeds λ·√(1/m + 1/n) with a probability near 8λ²·exp(−2λ²), and 8λ² stays below 100 here.
    """
    m, n = old.sum(), new.sum()
    if not (m and n):
        return 0.0, 1.0
    gap = np.cumsum(new / n - old / m)
    chance = math.sqrt((surprise + math.log(100)) / 2 * (1 / m + 1 / n))
    return float(np.ptp(gap)), max(LEAST_SHIFT, chance)


def _rate_limit(p: float, q: float, m: int, n: int, surprise: float) -> float:
    """How far chance may carry a rate from p towards q. As an angle, a rate is equally noisy at any level."""
    angle = math.asin(math.sqrt(min(p, 1))) + math.copysign(math.sqrt(surprise * (1 / m + 1 / n)), q - p)
    if not 0 <= angle <= math.pi / 2:
        return 1.0
    return max(LEAST_RATE_CHANGE, abs(math.sin(angle) ** 2 - p))
