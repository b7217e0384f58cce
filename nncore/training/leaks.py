"""Columns that give the label away by themselves, as one does that is filled in after the outcome."""

import numpy as np

from nncore.features.columns import ColumnSpec
from nncore.network.theta import Array
from nncore.training.sample import Sample

#: A column gives the label away if it alone removes this share of the log loss of guessing.
EXPLAINED = 0.85
#: So it does if it is filled in, or empty, in so many rows, all but this share of them of one class, which
#: they are at least this share of.
LEAST_ROWS, EXCEPTIONS, COVERED = 30, 0.01, 0.25
#: A number is judged by so many ranges of its values.
BINS = 32
MOST_CLASSES = 100


def leaks(sample: Sample) -> list[str]:
    y = sample.classes
    if len(y) < 2 * LEAST_ROWS or not 0 < y.max() < MOST_CLASSES:
        return []
    return [
        spec.name
        for spec, ranks in sample.ranks.items()
        if spec.kind != "id" and (_marks_a_class(ranks < 0, y) or explained_by(sample, spec, y) > EXPLAINED)
    ]


def _marks_a_class(missing: Array, y: Array) -> bool:
    totals = np.bincount(y)
    for counts in (np.bincount(y[rows], minlength=len(totals)) for rows in (missing, ~missing)):
        top = counts.argmax()
        pure = counts[top] >= max(LEAST_ROWS, (1 - EXCEPTIONS) * counts.sum(), COVERED * totals[top])
        if pure and totals[top] < 0.8 * len(y):  # Rows of a very common class would be that pure by chance.
            return True
    return False


def explained_by(sample: Sample, spec: ColumnSpec, y: Array) -> float:
    """The share of a guess's log loss that the classes y of the other rows in each row's bin of a column remove."""
    ranks = sample.ranks[spec]
    bins = 1 + (
        ranks
        if spec.kind == "category"
        else np.where(ranks < 0, -1, ranks * BINS // max(ranks.max() + 1, BINS))
    )
    prior = np.bincount(y)[y] / len(y)
    _, cell, alike = np.unique(bins * (y.max() + 1) + y, return_inverse=True, return_counts=True)
    chance = (alike[cell] - 1 + prior) / np.bincount(bins)[bins]
    return float(1 - np.log(chance).sum() / np.log(prior).sum())
