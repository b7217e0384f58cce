"""Two columns of numbers that have changed places: each now has the values that the other had in training."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from nncore.evaluation.feeds import FEWEST_CONSTANT_ROWS, Change, Feed
from nncore.features.drift_counts import Counts
from nncore.kernels.shapes import Array

#: A column has another's values if their summaries differ by no more than chance, plus this share of their spread.
SLACK = 0.15
#: Its own training values must be so many times as far from it as the other's.
CLOSER = 4


def swaps(drifted: Sequence[Feed]) -> Iterator[Change]:
    """Among columns whose distribution has changed. Each of a pair gets a `Change`."""
    # A flag has no spread of magnitudes, and two flags may trade their rates in an unusual batch.
    feeds = [
        feed
        for feed in drifted
        if feed.feature.spec.kind == "number"
        and min(feed.old.values.nonzero, feed.new.values.nonzero) >= FEWEST_CONSTANT_ROWS
        and feed.old.values.log_spread > 1e-3
    ]
    if len(feeds) < 2:
        return
    old = np.array([_summary(feed.old, feed.reference.rows) for feed in feeds])
    new = np.array([_summary(feed.new, feed.seen.rows) for feed in feeds])
    counts = np.array([(feed.new.values.nonzero, feed.old.values.nonzero) for feed in feeds])
    spreads, moved = old[:, 1] + np.sqrt(old[:, 2] * (1 - old[:, 2])), np.linalg.norm(new - old, axis=1)

    def has_values_of(i: int | slice, j: int | slice) -> Array:
        """Whether the new values of column i are the training values of column j."""
        limit = spreads[j] * (SLACK + 4 * np.sqrt(1 / counts[i, 0] + 1 / counts[j, 1]))
        return np.asarray(np.linalg.norm(new[i] - old[j], axis=1) < np.minimum(limit, moved[i] / CLOSER))

    for k, feed in enumerate(feeds):
        if (partners := has_values_of(k, slice(None)) & has_values_of(slice(None), k)).any():
            other = feeds[partners.argmax()].name
            first, second = sorted([feed.name, other])
            message = (
                f"{first} and {second} seem swapped: each has the values that the other had in training."
            )
            yield Change(feed.name, "swapped", 1.0, 0.0, message)


def _summary(counts: Counts, rows: int) -> tuple[float, float, float]:
    """The mean and the spread of log |x|, and the share of values that are not 0. Bins depend on the column."""
    present = math.ceil(counts.bins.sum() * (1 - counts.missing / rows))
    return counts.values.log_mean, counts.values.log_spread, min(counts.values.nonzero / max(present, 1), 1)
