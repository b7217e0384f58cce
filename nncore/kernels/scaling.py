"""clip((x − centre) · scale, ±limit), or 0 where x is NaN, in one pass. NumPy takes 6 to 14 times as long."""

import numpy as np

from nncore.kernels.compiler import vectorised
from nncore.kernels.shapes import Array, require

#: The bins of a drift histogram. Stored references have this many.
BINS = 32
#: A prime, so that a sample visits every element of a vector.
ELEMENT_STRIDE = 7919


@vectorised
def _scaled(x: float, centre: float, scale: float, limit: float) -> float:
    value: float = (np.float64(x) - centre) * scale
    value = limit if value > limit else value
    value = -limit if value < -limit else value
    return value if value == value else 0.0


def scale_columns(x: Array, out: Array, places: Array, rules: Array, step: int) -> tuple[Array, Array]:
    """Scale x[j] into out[places[j]] by rules[j]: a centre, a scale and a limit.

    For each j, return the histogram of every `step`-th scaled value, and the number of NaNs.
    """
    fitting = x.shape[1:] == out.shape[1:] and rules.shape == (len(x), 3) and places.shape == (len(x),)
    require(fitting and step > 0 and bool(((places >= 0) & (places < len(out))).all()), x, out, places, rules)
    return _scale_columns(x, out, places, rules, step)


@vectorised
def _scale_columns(x: Array, out: Array, places: Array, rules: Array, step: int) -> tuple[Array, Array]:
    bins, missing = np.zeros((len(x), BINS), np.int64), np.empty(len(x), np.int64)
    for j in range(len(x)):
        values, scaled, count = x[j], out[places[j]], 0
        centre, scale, limit = rules[j]
        for i in range(len(values)):
            scaled[i] = _scaled(values[i], centre, scale, limit)
            count += values[i] != values[i]
        missing[j] = count
        _count(scaled[::step], bins[j])
    return bins, missing


def scale_rows(
    x: Array, out: Array, centre: Array, scale: Array, limit: float, step: int
) -> tuple[Array, int]:
    """Scale each row of x. Return the histogram of a sample, and the number of rows that hold a NaN."""
    require(x.shape == out.shape and centre.shape == scale.shape == x.shape[1:], x, out, centre, scale)
    incomplete, bins = _scale_rows(x, out, centre, scale, limit), np.zeros(BINS, np.int64)
    # Each sampled row gives one element, so that the counts are independent.
    sampled = np.arange(0, len(x), step)
    _count(out[sampled, np.arange(len(sampled)) * ELEMENT_STRIDE % x.shape[1]], bins)
    return bins, incomplete


@vectorised
def _scale_rows(x: Array, out: Array, centre: Array, scale: Array, limit: float) -> int:
    rows = 0
    for i in range(len(x)):
        missing = 0
        for j in range(x.shape[1]):
            out[i, j] = _scaled(x[i, j], centre[j], scale[j], limit)
            missing += x[i, j] != x[i, j]
        rows += missing > 0
    return rows


@vectorised
def _count(scaled: Array, bins: Array) -> None:
    """Counts in bins a quarter wide."""
    for value in scaled:
        bins[int(min(max(value * 4 + BINS / 2, 0), BINS - 1))] += 1
