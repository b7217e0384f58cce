"""Calibration, thresholds and metrics, from predictions for rows that the predicting member did not learn from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import product
from operator import add
from typing import Any

import numpy as np

from nncore.evaluation.metrics import Outcomes, Tally, summed_losses, tally, weighted_sum
from nncore.evaluation.ranking import from_top, log_odds, of_positive, probability
from nncore.evaluation.uncertainty import BatchMeans
from nncore.features.amount import Amount
from nncore.features.target import Target
from nncore.network.block import Block
from nncore.network.decision import Decision
from nncore.network.estimate import Estimate
from nncore.network.propagation import logits, summed
from nncore.network.theta import Array, Network
from nncore.spec import Threshold
from nncore.training.examples import Examples

#: Calibration must gain so much log likelihood, in all, for the gain to be more than chance.
EVIDENT = 2.0
#: The slopes among which calibration chooses, from 0.35 to 2.8; and the factors on the shift that undoes class weights.
SLOPES, TILTS = 2 ** (np.arange(-12, 13) / 8), (0, 0.25, 0.5, 0.75, 1, 1.25)
#: The standard deviation of a Gaussian prior on the log of the slope. Without it, a few rows that happen to be
#: all right would make the model far too sure.
SLOPE_SPREAD = 0.4
#: The gain from averaging is extrapolated from pairs of members. Its standard error is taken as this share of it.
GAIN_ERROR = 0.3
#: However much two members disagree, their average is not taken to save more than this share of their loss.
MOST_GAIN = 0.6
#: Nor is it taken to have less than this share of the variance of their scores.
LEAST_VARIANCE = 0.25


@dataclass(frozen=True, eq=False)
class OutOfFold:
    """Networks, each with rows that it did not learn from, that stand for an ensemble of so many members."""

    singles: Sequence[tuple[Network, Examples]]
    #: Two networks, and rows that neither learnt from.
    pairs: Sequence[tuple[Network, Network, Examples]] = ()
    members: int = 1

    @property
    def m(self) -> float:
        return sum(rows.m for _, rows in self.singles)

    @property
    def rows(self) -> int:
        return sum(rows.rows for _, rows in self.singles)

    def total[R](self, function: Callable[[Network, Block], R]) -> R:
        return self._summed(lambda network, rows: rows.total(partial(function, network)))

    def _summed[R](self, function: Callable[[Network, Examples], R]) -> R:
        singles = [single for single in self.singles if single[1].rows]
        engine = singles[0][1].engine
        return reduce(add, engine.side_by_side(lambda k: function(*singles[k]), len(singles)))

    def losses(self, decisions: list[Decision]) -> tuple[Array, Array]:
        """Under each decision, the mean loss of single members, and what averaging all of them saves of it.

        The loss of an average of M members falls as 1 / M, so M members save 2 (1 − 1/M) times what two do.
        """
        single = self.total(lambda network, block: summed_losses(network, decisions, block)) / self.m
        if not (pairs := [pair for pair in self.pairs if pair[2].rows]):
            return single, np.zeros_like(single)
        saved = sum(rows.total(partial(_saved_by_two, one, other, decisions)) for one, other, rows in pairs)
        gain = saved / sum(rows.m for _, _, rows in pairs) * 2 * (1 - 1 / self.members)
        return single, np.clip(gain, 0, MOST_GAIN * single)

    def narrowed(self, decision: Decision, target: Target) -> Decision:
        """The decision under which single members' scores are spread as the ensemble's will be.

        Averaging removes most of the variance by which members differ, so fewer rows pass a high threshold.
        """
        pairs = [pair for pair in self.pairs if pair[2].rows]
        if not (pairs and (target.is_binary or target.multilabel)):
            return decision
        mean, square = self.total(_moments) / self.m
        gaps = sum(rows.total(partial(_squared_gaps, one, other)) for one, other, rows in pairs)
        removed = gaps / sum(rows.m for _, _, rows in pairs) / 2 * (1 - 1 / self.members)
        factor = float(np.sqrt(max(1 - removed / max((square - mean**2).sum(), 1e-12), LEAST_VARIANCE)))
        shift = decision.shift + decision.slope * (1 - factor) * mean
        return replace(decision, slope=decision.slope * factor, shift=shift.tolist())

    def outcomes(self, decision: Decision, target: Target) -> Any:
        narrowed = self.narrowed(decision, target)
        return self.total(lambda network, block: tally(network, narrowed, block))

    def metrics(self, decision: Decision, lam: float, target: Target) -> tuple[dict[str, Any], float]:
        """The metrics, and the gain from averaging. Log loss, RMSE and R² are the ensemble's, the others its members'."""
        outcomes = self.outcomes(decision, target)
        single, gain = (float(each[0]) for each in self.losses([decision]))
        if isinstance(outcomes, Outcomes):  # The gain is reckoned from the members as they are.
            outcomes = replace(outcomes, log_loss=single * outcomes.m)
        error = self.total(partial(_batch_means, decision)).error * (1 - gain / max(single, 1e-300))
        # Each fold pays its share of the penalty.
        cost = self._summed(lambda network, rows: rows.m * rows.cost(network, lam * rows.m / self.m))
        return of_ensemble(outcomes, self.singles[0][0], target, error, gain) | {"cost": cost / self.m}, gain


def of_ensemble(
    outcomes: Tally, network: Network, target: Target, error: float, gain: float
) -> dict[str, Any]:
    """An ensemble's metrics with a 95% interval, from the outcomes of single members and their standard error."""
    loss, reach = outcomes.mean_loss - gain, 1.96 * float(np.hypot(error, GAIN_ERROR * gain))
    interval = [target.figure(max(loss - reach, 0)), target.figure(loss + reach)]
    metrics = outcomes.metrics(network, 0.0, target, gain)
    return metrics | {f"{target.key}_interval": interval} | outcomes.plotted(target)


def _saved_by_two(one: Network, other: Network, decisions: list[Decision], block: Block) -> Array:
    def each(rows: Block, z: Array) -> Array:
        assert rows.labels is not None
        second = logits(other, rows)
        losses = [
            [d.row_losses(one, v, rows.labels) for v in (z, second, (z + second) / 2)] for d in decisions
        ]
        return np.array([weighted_sum((a + b) / 2 - both, rows) for a, b, both in losses])

    return summed(one, block, each)


def _moments(network: Network, block: Block) -> Array:
    """The sums of z⁽ᴸ⁾ and of its square, for each output unit."""

    def each(rows: Block, z: Array) -> Array:
        weights = np.ones(len(rows)) if rows.weights is None else rows.weights
        return np.array([weights @ z.astype(np.float64) ** power for power in (1, 2)])

    return summed(network, block, each)


def _squared_gaps(one: Network, other: Network, block: Block) -> float:
    return summed(
        one, block, lambda rows, z: weighted_sum(np.square(z - logits(other, rows)).sum(axis=1), rows)
    )


def _batch_means(decision: Decision, network: Network, block: Block) -> BatchMeans:
    def each(rows: Block, z: Array) -> BatchMeans:
        assert rows.labels is not None
        return BatchMeans.of_runs(decision.row_losses(network, z, rows.labels), rows.weights)

    return summed(network, block, each)


def uncalibrated(target: Target, class_weights: Array) -> Decision:
    """Class weights tilt the outputs. The probabilities are tilted back, and the choice of class keeps the tilt."""
    if isinstance(target, Amount):
        return Estimate()
    if (class_weights == 1).all():
        return Decision(target.multilabel)
    if target.units == 1:
        no, yes = class_weights.tolist()
        return Decision(shift=[float(np.log(no / yes))], thresholds=[no / (no + yes)])
    return Decision(shift=(-np.log(class_weights)).tolist(), gains=class_weights.tolist())


def _tempered(decision: Decision, slope: float, tilt: float = 1.0) -> Decision:
    return replace(decision, slope=float(slope), shift=[tilt * shift for shift in decision.shift])


def validation_loss(rows: Examples, decision: Decision, network: Network) -> float:
    """The mean loss of these rows, allowing for the calibration to come.

    A network that is only too sure is not a worse one, so a parabola through three slopes gives the best slope's loss.
    """
    if isinstance(decision, Estimate):
        return float(rows.total(partial(summed_losses, network, [decision]))[0] / (rows.m or 1))
    options = [_tempered(decision, slope) for slope in (0.8, 1.0, 1.25)]
    low, middle, high = rows.total(partial(summed_losses, network, options)) / (rows.m or 1)
    bend = low + high - 2 * middle
    at = np.clip((low - high) / (2 * bend), -2, 2) if bend > 0 else 0.0
    return float(max(middle + at * (high - low) / 2 + at * at * bend / 2, min(low, middle, high) * 0.8))


def calibrated(held: OutOfFold, decision: Decision, target: Target) -> Decision:
    """Temperature scaling, for the ensemble and not for its members, whose average is less sure than they are."""
    tilts = TILTS if any(decision.shift) else (1,)
    options = [decision, *(_tempered(decision, slope, tilt) for slope, tilt in product(SLOPES, tilts))]
    prior = np.log([option.slope for option in options]) ** 2 / (2 * SLOPE_SPREAD**2)
    losses = np.subtract(*held.losses(options)) * held.rows + prior
    chosen = options[int(losses.argmin())] if losses[0] - losses.min() > EVIDENT else decision
    return _levelled(held, chosen, np.array(target.prior)) if any(decision.shift) else chosen


def _levelled(held: OutOfFold, decision: Decision, prior: Array) -> Decision:
    """Shifted until each class's mean probability is its share: a rare class has too few labels here to go by."""
    for _ in range(5):
        lacking = np.log((prior + 1e-9) / (held.total(partial(_expected, decision)) / held.m + 1e-9))
        change = np.diff(lacking) if len(decision.shift) == 1 else lacking
        decision = replace(decision, shift=(change + decision.shift).tolist())
    return decision


def _expected(decision: Decision, network: Network, block: Block) -> Array:
    def each(rows: Block, z: Array) -> Array:
        return np.array([weighted_sum(column, rows) for column in decision.probabilities(network, z).T])

    return summed(network, block, each)


def with_threshold(held: OutOfFold, decision: Decision, threshold: Threshold, target: Target) -> Decision:
    return thresholded(decision, threshold, target, lambda: held.outcomes(decision, target).ranks)


def thresholded(
    decision: Decision, threshold: Threshold, target: Target, ranks: Callable[[], Array]
) -> Decision:
    """For the positive class or each label. A metric or a share is sought in `ranks`, the histogram of some scores."""
    if threshold == 0.5:
        return decision
    if isinstance(threshold, float):
        chosen = [threshold]
    elif isinstance(threshold, dict) and "miss" in threshold:
        # This has the least expected cost, as the probabilities are calibrated.
        chosen = [threshold["false_alarm"] / (threshold["false_alarm"] + threshold["miss"])]
    else:
        chosen = _best_thresholds(of_positive(ranks(), target), threshold)
    # A decision's threshold is that of the output unit, which stands for the second of two classes.
    return replace(decision, thresholds=[1 - value if target.positive == 0 else value for value in chosen])


def _best_thresholds(ranks: Array, aim: str | dict[str, float]) -> list[float]:
    # The false and the true positives of saying yes from each bin on.
    false, true = from_top(ranks)[..., ::-1]
    no, yes = false[:, :1] + 1e-12, true[:, :1] + 1e-12
    if isinstance(aim, dict):
        merits = -np.abs((true + false) / (yes + no) - aim["share"])
    else:
        merits = {
            "f1": true / (true + false + yes),
            "accuracy": true - false,
            "balanced_accuracy": true / yes - false / no,
        }[aim]
    chosen = []
    for unit, values in enumerate(merits):
        ties = np.flatnonzero(values >= values.max() - 1e-12)
        best = probability(log_odds(ties[len(ties) // 2], ranks.shape[2]))
        chosen.append(float(best) if ranks[unit, 1].any() else 0.5)
    return chosen
