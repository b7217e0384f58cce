"""Calibration and thresholds, chosen on the validation rows."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from nncore.evaluation.metrics import Outcomes, bin_edges, log_losses, weighted_sum
from nncore.features.target import Target
from nncore.network.block import Block
from nncore.network.decision import Decision
from nncore.network.propagation import summed
from nncore.network.theta import Array, Network
from nncore.training.examples import Examples

#: Calibration must gain so much log likelihood, in all, for the gain to be more than chance.
EVIDENT = 2.0


def uncalibrated(target: Target, gains: Array) -> Decision:
    """Class weights tilt the outputs. The probabilities are tilted back, and the choice of class keeps the tilt."""
    if (gains == 1).all():
        return Decision(target.multilabel)
    if target.units == 1:
        return Decision(
            shift=[float(np.log(gains[0] / gains[1]))], thresholds=[float(gains[0] / gains.sum())]
        )
    return Decision(shift=(-np.log(gains)).tolist(), gains=gains.tolist())


def _tempered(decision: Decision, slope: float, tilt: float = 1.0) -> Decision:
    return replace(decision, slope=slope, shift=[tilt * shift for shift in decision.shift])


def validation_loss(rows: Examples, decision: Decision, network: Network) -> float:
    """The log loss, allowing for the calibration to come: a network that is only too sure is not a worse one."""
    options = [_tempered(decision, slope) for slope in (0.8, 1.0, 1.25)]
    low, middle, high = rows.total(partial(log_losses, network, options)) / rows.m
    bend = low + high - 2 * middle
    at = np.clip((low - high) / (2 * bend), -2, 2) if bend > 0 else 0.0
    return float(max(middle + at * (high - low) / 2 + at * at * bend / 2, min(low, middle, high) * 0.8))


def calibrated(rows: Examples, decision: Decision, network: Network, target: Target) -> Decision:
    tilts = (0, 0.25, 0.5, 0.75, 1, 1.25) if any(decision.shift) else (1,)
    options = [
        decision,
        *(_tempered(decision, 2 ** (k / 8), tilt) for k, tilt in product(range(-12, 13), tilts)),
    ]
    totals = rows.total(partial(log_losses, network, options))
    best = int(totals.argmin())
    chosen = options[best] if (totals[0] - totals[best]) * rows.rows / rows.m > EVIDENT else decision
    return _levelled(rows, chosen, network, np.array(target.prior)) if any(decision.shift) else chosen


def _levelled(rows: Examples, decision: Decision, network: Network, prior: Array) -> Decision:
    """Shifted until each class's mean probability is its share: a rare class has too few labels here to go by."""
    for _ in range(5):
        lacking = np.log((prior + 1e-9) / (rows.total(partial(_expected, network, decision)) / rows.m + 1e-9))
        change = np.diff(lacking) if len(decision.shift) == 1 else lacking
        decision = replace(decision, shift=(change + decision.shift).tolist())
    return decision


def _expected(network: Network, decision: Decision, block: Block) -> Array:
    def each(rows: Block, z: Array) -> Array:
        return np.array([weighted_sum(column, rows) for column in decision.probabilities(network, z).T])

    return summed(network, block, each)


def with_threshold(rows: Examples, decision: Decision, network: Network, threshold: float | str) -> Decision:
    """The threshold as given, or for each unit the one that is best by a metric."""
    if not isinstance(threshold, str):
        return decision if threshold == 0.5 else replace(decision, thresholds=[threshold])
    ranks = rows.total(partial(Outcomes.of, network, decision)).ranks
    # Saying yes from each bin on.
    false, true = np.moveaxis(ranks[:, :, ::-1].cumsum(axis=2)[:, :, ::-1], 1, 0)
    no, yes = false[:, :1] + 1e-12, true[:, :1] + 1e-12
    merit = {
        "f1": true / (true + false + yes),
        "accuracy": true - false,
        "balanced_accuracy": true / yes - false / no,
    }[threshold]
    edges, chosen = bin_edges(ranks.shape[2]), []
    for unit, values in enumerate(merit):
        ties = np.flatnonzero(values >= values.max() - 1e-12)
        chosen.append(float(1 / (1 + np.exp(-edges[ties[len(ties) // 2]]))) if ranks[unit, 1].any() else 0.5)
    return replace(decision, thresholds=chosen)
