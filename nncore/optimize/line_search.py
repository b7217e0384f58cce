"""A step length that meets the strong Wolfe conditions (Nocedal and Wright, Numerical Optimization, 3.5)."""

import math
from collections.abc import Callable
from typing import NamedTuple

from nncore.network.theta import Array

DECREASE, CURVATURE, MOST_TRIALS = 1e-4, 0.9, 25


class Trial(NamedTuple):
    """The objective at one length of step: its value, its slope along the line, and its gradient."""

    length: float
    value: float
    slope: float
    gradient: Array


def strong_wolfe(along: Callable[[float], Trial], start: Trial, length: float, noise: float) -> Trial | None:
    """A good step, the best one found, or None if none goes down.

    Values within `noise` of each other count as equal; the slopes, which are more exact, then decide.
    """
    low, high = start, None
    for _ in range(MOST_TRIALS):
        trial = along(length)
        enough = trial.value <= start.value + DECREASE * length * start.slope + noise
        if not enough or trial.value > low.value + noise:
            high = trial
        elif abs(trial.slope) <= -CURVATURE * start.slope:
            return trial
        else:
            if trial.slope * (length - low.length) >= 0:
                high = low
            low = trial
        length = 4 * length if high is None else _between(low, high)
    return low if low.value < start.value else None


def _between(a: Trial, b: Trial) -> float:
    """The minimum of the cubic through two trials, kept away from both."""
    width = b.length - a.length
    try:
        d1 = a.slope + b.slope - 3 * (b.value - a.value) / width
        d2 = math.copysign(math.sqrt(d1 * d1 - a.slope * b.slope), width)
        share = 1 - (b.slope + d2 - d1) / (b.slope - a.slope + 2 * d2)
    except ValueError, ZeroDivisionError:
        share = 0.5
    return a.length + width * (min(max(share, 0.1), 0.9) if math.isfinite(share) else 0.1)
