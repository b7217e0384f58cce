"""What a histogram of scores tells: AUC, average precision, lift, and the curves of precision and of calibration.

The histogram is `ranks`: output unit × (no, yes) × bin of the log odds.
"""

from typing import Any

import numpy as np

from nncore.features.target import Target
from nncore.network.theta import Array

#: Log odds are counted in bins that are narrowest near 0, and reach to ± this.
REACH = 100.0
#: A curve has a point where each of these shares of the rows is flagged, and at each of so many steps of recall.
SHARES, RECALL_STEPS = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1), 20
#: Calibration is measured in at most so many groups of rows.
GROUPS = 10


def log_odds(places: Array, bins: int) -> Array:
    """The log odds at some places along the bins. Bin k begins at place k."""
    return np.asarray(np.sinh((places / bins * 2 - 1) * np.arcsinh(REACH)))


def probability(odds: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-odds)))


def rank_bins(output_units: int) -> int:
    return min(2**14, max(256, 2**17 // output_units))


def rank_places(odds: Array, y: Array) -> Array:
    """Where each row's log odds fall in the flattened histogram."""
    bins = rank_bins(odds.shape[1])
    places = ((np.arcsinh(odds) / np.arcsinh(REACH) + 1) * (bins / 2)).clip(0, bins - 1).astype(np.intp)
    places += (2 * np.arange(odds.shape[1]) + y) * bins
    return np.asarray(places)


def of_positive(ranks: Array, target: Target) -> Array:
    """The one output unit of two classes stands for the second, so the histogram is mirrored if the first is positive."""
    return ranks[:, ::-1, ::-1] if target.is_binary and target.positive == 0 else ranks


def from_top(ranks: Array) -> Array:
    """The false and the true positives of flagging the highest bin, the highest two, and so on."""
    return np.moveaxis(ranks[..., ::-1].cumsum(axis=-1, dtype=np.float64), -2, 0)


def ranking(ranks: Array, target: Target) -> dict[str, float | None]:
    """Means over the output units that saw rows of both kinds. A guess's average precision is the share of yes."""
    ranks = of_positive(ranks, target)[ranks.max(axis=2).min(axis=1) > 0]
    if not len(ranks):
        return dict.fromkeys(("auc", "average_precision", "guess_average_precision"))
    (false, true), gained = from_top(ranks), ranks[:, 1, ::-1]
    no, yes = false[:, -1], true[:, -1]
    outranked = no[:, None] - false + ranks[:, 0, ::-1] / 2
    figures = {
        "auc": (gained * outranked).sum(axis=1) / (no * yes),
        "average_precision": (gained * true / np.maximum(true + false, 1e-300)).sum(axis=1) / yes,
        "guess_average_precision": yes / (no + yes),
    }
    if target.is_binary:
        flagged = np.append(0, true + false) / (no + yes)
        figures["top_decile_lift"] = 10 * np.interp(0.1, flagged, np.append(0, true)) / yes
    return {key: float(values.mean()) for key, values in figures.items()}


def curves(ranks: Array, target: Target) -> dict[str, Any]:
    """A few points of each curve. With several output units, each pair of a row and a class counts as one row."""
    pooled = of_positive(ranks, target).sum(axis=0, dtype=np.float64)
    if not pooled.any(axis=1).all():
        return {}
    return {"curve": _by_threshold(pooled), "calibration": _calibration(pooled)}


def _by_threshold(pooled: Array) -> dict[str, list[float]]:
    (false, true), bins = from_top(pooled), pooled.shape[1]
    flagged, recall = (true + false) / (true + false)[-1], true / true[-1]
    steps = np.arange(1, RECALL_STEPS + 1) / RECALL_STEPS
    points = np.union1d(flagged.searchsorted(np.array(SHARES) - 1e-9), recall.searchsorted(steps - 1e-9))
    return {
        "threshold": rounded(probability(log_odds(bins - 1 - points, bins)), 6),
        "flagged": rounded(flagged[points]),
        "precision": rounded(true[points] / (true + false)[points]),
        "recall": rounded(recall[points]),
    }


def _calibration(pooled: Array) -> dict[str, list[float]]:
    """Groups of equal size would lump the few high scores of a rare class, so the expected positives count too."""
    rows, bins = pooled.sum(axis=0), pooled.shape[1]
    expected = rows * probability(log_odds(np.arange(bins) + 0.5, bins))
    mass = (rows / rows.sum() + expected / expected.sum()) / 2
    groups = np.minimum((mass.cumsum() - mass / 2) * GROUPS, GROUPS - 1).astype(np.intp)
    sums = np.array([np.bincount(groups, each) for each in (rows, expected, pooled[1])])
    sizes, predicted, actual = sums[:, sums[0] > 0]
    return {
        "share": rounded(sizes / sizes.sum()),
        "predicted": rounded(predicted / sizes),
        "actual": rounded(actual / sizes),
    }


def rounded(values: Array, digits: int = 4) -> list[float]:
    return [float(f"{value:.{digits}g}") for value in values.tolist()]
