"""What a new model leans on, from a sample of its rows: its most important columns, and the effect of the top few."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from nncore.features.buffers import to_numpy
from nncore.features.categories import FIRST_VALUE, MISSING, Categories
from nncore.features.dates import PARTS, Dates, is_real_date
from nncore.features.feature import Feature
from nncore.features.reasons import default_class
from nncore.features.target import Target
from nncore.features.typical import mean_inputs
from nncore.model import Model
from nncore.network.theta import Array
from nncore.sources import Batch

#: The sample has at most so many rows, and about so many bytes.
ROWS, BYTES = 2000, 2**22
#: The record names so many columns, and holds the curves of so many, for at most so many classes.
COLUMNS, CURVES, CLASSES = 15, 6, 4
#: A curve has at most so many points for numbers, and so many for categories, whose names are cut to this length.
POINTS, CATEGORIES, NAME_LENGTH = 12, 8, 40
#: A category is a point of its own only with so many rows.
POINT_ROWS = 5
#: The parts of a date's calendar, in the order of its inputs.
CALENDAR = ("month", "day of the month", "weekday", "hour")

Groups = list[tuple[Any, Array]]
"""The points of a curve: a value, and the rows that it stands for."""


def few_rows(sample: Batch, target: Target) -> Batch:
    """Half as many for several output units, as each plotted class then takes a pass of its own."""
    most = min(ROWS // min(target.units, 2), max(BYTES * sample.rows // max(sample.nbytes, 1), 1))
    return sample.where(np.random.default_rng(0).permutation(sample.rows) < most)


def explained(model: Model, sample: Batch) -> tuple[Model, dict[str, Any]]:
    """The model with its typical row, and the record's `contributions`."""
    block, target = model.encoder.encode(sample.columns)[0].expanded(), model.target
    weights = np.ones(sample.rows) if sample.weights is None else sample.weights
    model = replace(model, typical=mean_inputs(block, model.encoder.width, weights))
    # A copy does the work, so that what it caches is not sent to workers along with the model.
    contributions = replace(model).contributions
    own = contributions(block)
    sizes = np.average(np.abs(own), axis=0, weights=weights)
    order = np.argsort(-sizes, kind="stable")[:COLUMNS].tolist()
    columns = {k: {"column": model.specs[k].name, "mean": _rounded(sizes[k])} for k in order}
    plotted = [k for k in order if sizes[k] and model.specs[k].kind in ("number", "category", "date")][
        :CURVES
    ]
    classes, effects = [default_class(target)], [own]
    if plotted and target.names and not target.is_binary:
        classes = sorted(np.argsort(-np.array(target.prior), kind="stable")[:CLASSES].tolist())
        effects = [contributions(block, code) for code in classes]
    for k in plotted:
        feature, lines = model.encoder.features[k], np.column_stack([each[:, k] for each in effects])
        columns[k]["curve"] = _curve(feature, sample.columns[feature.spec], lines.astype(np.float64), weights)
    return model, {
        "rows": sample.rows,
        "multilabel": target.multilabel,
        "classes": [code for code in classes if code is not None],
        "total": _rounded(sizes.sum()),
        "columns": list(columns.values()),
    }


def _curve(feature: Feature, column: pa.Array, effects: Array, weights: Array) -> dict[str, Any]:
    """The mean contribution at each value, with its 10% and 90% points. `effects` is rows × classes."""
    if isinstance(feature, Categories):
        by, (groups, apart) = "category", _by_category(feature, column, effects)
    elif isinstance(feature, Dates):
        by, groups, apart = _by_date(feature, column, effects)
    else:
        values = to_numpy(column, np.nan).astype(np.float64)
        by, groups, apart = "number", _by_quantile(values), [("missing", np.flatnonzero(np.isnan(values)))]

    def points(some: Groups) -> list[dict[str, Any]]:
        return [
            {"value": value, "rows": len(rows)} | _summary(effects[rows], weights[rows])
            for value, rows in some
            if len(rows)
        ]

    return {"by": by, "points": points(groups), "apart": points(apart)}


def _summary(effects: Array, weights: Array) -> dict[str, list[float]]:
    tenth, ordered = len(effects) // 10, np.sort(effects, axis=0)
    figures = {"mean": weights @ effects / weights.sum(), "low": ordered[tenth], "high": ordered[-1 - tenth]}
    return {name: [*map(_rounded, values)] for name, values in figures.items()}


def _by_quantile(values: Array) -> Groups:
    """Each value, if they are few; or else ranges between quantiles, under their medians."""
    rows = np.argsort(values, kind="stable")[: np.count_nonzero(values == values)]
    ordered = values[rows]
    _, starts, counts = np.unique(ordered, return_index=True, return_counts=True)
    if len(starts) > POINTS:
        # The rows of one value count only so far, so that a crowd at 0 leaves points for the rest.
        capped = counts.astype(np.float64)
        for _ in range(8):
            capped = np.minimum(counts, capped.sum() / POINTS)
        # Ranges are narrower towards the ends, where effects tend to be strongest and values furthest apart.
        angles = np.arccos(1 - 2 * (capped.cumsum() - capped / 2) / capped.sum()) / np.pi
        ranges = np.floor(angles * min(POINTS, int(np.sqrt(len(rows) / 2))))
        starts = starts[np.unique(ranges, return_index=True)[1]]
    return [(float(values[own[len(own) // 2]]), own) for own in np.split(rows, starts[1:]) if len(own)]


def _codes(feature: Feature, column: pa.Array) -> Array:
    codes = np.empty((len(column), feature.code_width), np.int32)
    feature.encode(column, np.empty((len(column), feature.dense_width)), codes)
    return codes


def _by_category(feature: Categories, column: pa.Array, effects: Array) -> tuple[Groups, Groups]:
    """The categories that contribute most in all, so that a strong one is not lost among the others."""
    codes = _codes(feature, column)[:, 0]
    counts, sizes = (np.bincount(codes, w)[FIRST_VALUE:] for w in (None, np.abs(effects).sum(axis=1)))
    ranked = np.argsort(-sizes, kind="stable")
    shown = ranked[counts[ranked] >= POINT_ROWS][:CATEGORIES]
    others = ~np.isin(codes, [MISSING, *(shown + FIRST_VALUE)])
    return (
        [(feature.values[k][:NAME_LENGTH], np.flatnonzero(codes == k + FIRST_VALUE)) for k in shown],
        [("others", np.flatnonzero(others)), ("missing", np.flatnonzero(codes == MISSING))],
    )


def _by_date(feature: Dates, column: pa.Array, effects: Array) -> tuple[str, Groups, Groups]:
    """By the date in microseconds, or by a part of the calendar counted from 0: whichever says most of the effect."""
    times = to_numpy(column, np.nan).astype(np.float64)
    distinct, real = np.unique(times[times == times]), np.zeros(len(times), bool)
    if len(distinct):
        real = np.isin(times, distinct[is_real_date(distinct)])
    views = {"date": _by_quantile(np.where(real, times, np.nan))}
    parts = _codes(feature, column) - np.cumsum([0, *PARTS[:-1]])
    for name, part in zip(CALENDAR, parts.T, strict=True):
        views[name] = [(k, np.flatnonzero(real & (part == k))) for k in np.unique(part[real]).tolist()]
    by = min(views, key=lambda name: _unexplained([effects[rows] for _, rows in views[name]]))
    apart = [
        ("others", np.flatnonzero(~real & (times == times))),
        ("missing", np.flatnonzero(times != times)),
    ]
    return by, views[by], apart


def _unexplained(groups: Sequence[Array]) -> float:
    """The variance within the groups."""
    freedom = sum(len(group) - 1 for group in groups)
    return sum(float(np.square(g - g.mean(axis=0)).sum()) for g in groups) / freedom if freedom else np.inf


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")
