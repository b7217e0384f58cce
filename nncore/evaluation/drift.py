"""Drift: differences from the training rows that are both large and more than chance.

Every measure is a difference between two shares of rows, from 0 to 1.
"""

import math
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nncore.features.drift_counts import DriftCounts
from nncore.model import Model

#: The chance of any report at all on rows like the training rows, however many columns they have.
FALSE_ALARM = 0.001
#: Smaller differences are not worth a report, however many rows prove them.
LEAST_SHIFT, LEAST_RATE_CHANGE = 0.1, 0.05


def findings(model: Model, seen: DriftCounts, exempt: Collection[str] = ()) -> list[dict[str, Any]]:
    """What has drifted in some scored rows. A finding says whether it is a `broken` feed, and whether it is `strong`."""
    found = compare(model.reference, seen) if model.reference else []
    return [each | {"broken": False, "strong": True} for each in found if each["column"] not in exempt]


def compare(reference: DriftCounts, seen: DriftCounts) -> list[dict[str, Any]]:
    """What has drifted, the furthest past its limit first: column, measure, value, limit and message."""
    if not (reference.rows and seen.rows):
        return []
    names = [name for name in reference.columns if name in seen.columns]
    surprise = math.log((3 * len(names) + 1) / FALSE_ALARM)

    def measures() -> Iterator[tuple[str, str, float, float, str]]:
        for name in names:
            old, new = reference.columns[name], seen.columns[name]
            value, limit = _shift(old.bins, new.bins, surprise)
            yield name, "distribution", value, limit, f"{name!r} has drifted: {value:.0%} of rows have moved"
            for measure, then, now in (
                ("missing", old.missing, new.missing),
                ("unseen", old.unseen, new.unseen),
            ):
                p, q = then / reference.rows, now / seen.rows
                text = f"{name!r} is {measure} in {q:.0%} of rows, against {p:.0%} in training"
                yield name, measure, abs(q - p), _rate_limit(p, q, reference.rows, seen.rows, surprise), text
        value, limit = _shift(reference.predictions, seen.predictions, surprise)
        yield "prediction", "predictions", value, limit, f"Predictions have drifted: {value:.0%} have moved"

    found = sorted((m for m in measures() if m[2] > m[3]), key=lambda m: m[3] - m[2])
    return [
        {
            "column": column,
            "measure": measure,
            "value": value,
            "limit": limit,
            "message": f"{text} (a change of up to {limit:.0%} is allowed).",
        }
        for column, measure, value, limit, text in found
    ]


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
