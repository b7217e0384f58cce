"""Whether a label is a class or an amount; and for an amount, its scale and the values that can only be errors."""

import math
from dataclasses import replace

import numpy as np

from nncore.errors import UserError
from nncore.features.amount import Amount
from nncore.features.buffers import to_numpy
from nncore.features.columns import ColumnSpec
from nncore.features.sketch import Sketch
from nncore.features.vocabulary import Frequencies
from nncore.sources import Batch
from nncore.sources.convert import convert
from nncore.spec import Train
from nncore.training.leaks import explained_by
from nncore.training.sample import Sample

#: Up to so many whole numbers are classes. So are up to the second number, if they count from 0 or 1 with no gap.
FEW_VALUES, MOST_CODES = 20, 50
#: From so many values on, fractions are amounts; and so are whole numbers if the second share of them occur once.
AMOUNT_VALUES, LONE_SHARE = 11, 0.25
#: Whole numbers are amounts if the rows of each value and of the next have this correlation, as with ages or counts.
SMOOTH = 0.7
#: A tail is judged on at least so many values, by these two quantiles of their distance from the median.
TAIL_VALUES, NEAR, FAR = 100, 0.9, 0.98
#: It is continued as a Pareto tail with at least this exponent, to where this share of a row is expected beyond.
LEAST_EXPONENT, EXPECTED_BEYOND = 0.3, 0.1
#: Values beyond that are real if one column removes this share of the log loss of guessing which rows have them.
PREDICTABLE = 0.15


def asked_task(settings: Train) -> str:
    """The task that the settings name or imply, if any."""
    for_classes = {
        "positive": settings.positive,
        "threshold": settings.threshold != 0.5,
        "class_weight": settings.class_weight != "none",
        "output": settings.output != "sigmoid",
    }
    given = [name for name, is_given in for_classes.items() if is_given]
    if given and settings.task == "regression":
        raise UserError(f"`{given[0]}` is for classes, but the task is regression. Leave it out.")
    return settings.task if settings.task != "auto" else "classification" if given else ""


def is_amount(label: ColumnSpec, frequencies: Frequencies, row_weight: float) -> bool:
    """Told from the values of a numeric label, which were counted as classes."""
    values = to_numpy(convert(frequencies.values, label._replace(kind="number", spelling=".")).array, np.nan)
    counts, values = frequencies.weights[values == values], values[values == values]
    if len(values) <= 2:
        return False
    whole, lone = not (values % 1).any(), np.mean(counts <= 1.5 * row_weight)
    if len(values) >= AMOUNT_VALUES and (
        not whole or (lone >= LONE_SHARE and np.ptp(values) > 1.5 * len(values))
    ):
        return True
    if whole and len(values) <= FEW_VALUES:
        return False
    if whole and _is_smooth(values, counts):
        return True
    if whole and len(values) <= MOST_CODES and values.min() in (0, 1) and np.ptp(values) + 1 == len(values):
        return False
    raise UserError(
        f"The label {label.name!r} has {len(values):,} values from {values.min():g} to {values.max():g}, which could be "
        "classes or amounts. Set `task` (--task) to classification or regression."
    )


def _is_smooth(values: np.ndarray, counts: np.ndarray) -> bool:
    """Codes have no order, so the share of one says nothing of the next one's."""
    ordered = np.log(counts[values.argsort()])
    return bool(ordered.std() > 0.3 and np.corrcoef(ordered[1:], ordered[:-1])[0, 1] > SMOOTH)


def plausible_range(sample: Sample, rows: int) -> tuple[float, float]:
    """Labels beyond this range are errors, such as a price in cents or 999999 for unknown. One would swamp the loss.

    A skewed label has a long tail of its own, which the range follows. Rare large values that a column predicts are real.
    """
    y = to_numpy(sample.batch.columns[sample.label]).astype(np.float64)
    median = float(np.median(y))
    distances = np.abs(y - median)
    if len(apart := distances[distances > 0]) < TAIL_VALUES:
        return -math.inf, math.inf
    near, far = np.quantile(apart, [NEAR, FAR])
    exponent = max(math.log(far / near) / math.log((1 - NEAR) / (1 - FAR)), LEAST_EXPONENT)
    reach = float(
        far * max(5, ((1 - FAR) * rows * len(apart) / len(y) / EXPECTED_BEYOND) ** min(exponent, 9))
    )
    beyond = (distances > reach).astype(np.intp)
    if beyond.sum() > 1 and any(explained_by(sample, spec, beyond) > PREDICTABLE for spec in sample.ranks):
        return -math.inf, math.inf
    return median - reach, median + reach


def deviation(label: ColumnSpec, sample: Batch) -> float:
    y = to_numpy(sample.columns[label]).astype(np.float64)
    return float(np.sqrt(np.cov(y, aweights=sample.weights, ddof=0)))


def fitted_amount(label: ColumnSpec, sketch: Sketch, spread: float, *, scaled: bool) -> Amount:
    """`spread` is the standard deviation in a sample, which may have missed every value but one."""
    low, high = float(sketch.low[0]), float(sketch.high[0])
    if low == high:
        raise UserError(f"The label {label.name!r} is {low:g} in every row, so there is nothing to learn.")
    if max(-low, high) > 1e100:
        raise UserError(
            f"The label {label.name!r} reaches {max(low, high, key=abs):g}. Give it in a larger unit."
        )
    amount = Amount(label.name, [], "double", spelling=label.spelling)
    mean, spread = float(sketch.mean[0]), spread or (high - low) / 100
    return (
        replace(amount, centre=mean, scale=spread) if scaled else replace(amount, mean=mean, deviation=spread)
    )
