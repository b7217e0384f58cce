"""The non-inferiority test: whether a comparison shows the challenger to be no worse than the champion."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from nncore.errors import UserError
from nncore.features.target import Target
from nncore.model import Model
from nncore.training.calibrate import GAIN_ERROR
from nncore.training.comparison import Comparison, Paired

#: With fewer rows to judge on, a standard error means little.
FEWEST_ROWS = 30
#: A small ensemble or a single network was also stopped and calibrated on the rows that judge it. If those are fewer
#: than this, it needs twice the evidence to replace a larger ensemble.
FEW_ROWS = 500
#: A challenger must be shown to trail the champion by no more than this share of its log loss or its RMSE.
MARGIN = 0.02
#: The standard errors of a one-sided test at 5%.
CONFIDENCE = 1.645


def scale_of(loss: float, target: Target) -> float:
    return max(loss, target.least_loss) * target.loss_power


def gain_of(champion: Model, target: Target) -> float:
    """What averaging gains for the champion, in the scale of the challenger's target."""
    return target.loss(champion.target.figure(champion.ensemble.gain))


@dataclass(frozen=True)
class Standing:
    """On some rows: the challenger's mean loss less the champion's, its standard error, and the champion's."""

    gap: float
    error: float
    champion: float
    rows: int
    noun: str
    #: The challenger's, in whose scale the losses are.
    target: Target

    @classmethod
    def of(
        cls, losses: Paired | None, target: Target, new_gain: float, old_gain: float, noun: str = "rows"
    ) -> Standing | None:
        """A side for which single members stood is credited with what its averaging gains."""
        if not losses or losses.gap.rows < FEWEST_ROWS:
            return None
        gap, error = losses.gap.mean - new_gain + old_gain, GAIN_ERROR * (new_gain - old_gain)
        champion = max(losses.champion.mean - old_gain, 0)
        return cls(gap, math.hypot(losses.gap.error, error), champion, losses.gap.rows, noun, target)

    @property
    def scale(self) -> float:
        """A share of the champion's figure, times this, is about the loss that it comes to."""
        return scale_of(self.champion, self.target)

    @property
    def least(self) -> float:
        """The lower confidence bound of the gap, as `most` is the upper."""
        return self.gap - CONFIDENCE * self.error

    @property
    def most(self) -> float:
        return self.gap + CONFIDENCE * self.error

    @property
    def is_better(self) -> bool:
        return self.most < -0.002 * self.target.least_loss  # Less would not show in the figures.

    def passes(self, deficit: float) -> bool:
        return self.most <= max(MARGIN - deficit, 0) * self.scale + 2e-5 * self.target.least_loss

    def figures(self) -> str:
        ours, theirs = (self.target.shown(self._figure(gap)) for gap in (self.gap, 0))
        return f"{self.target.title} is {ours}, against the champion's {theirs}, on {self.rows:,} {self.noun}"

    def _figure(self, gap: float) -> float:
        return self.target.figure(max(self.champion + gap, 0))

    def _between(self, one: float, other: float) -> str:
        return self.target.shown(self._figure(other) - self._figure(one))

    def sentence(self, deficit: float) -> str:
        if self.is_better:
            return f"It is better than the champion: {self.figures()}."
        if self.passes(deficit):
            return f"It is no worse than the champion, within {self._between(0, MARGIN * self.scale)}: {self.figures()}."
        earlier = f" Earlier promotions have already given up {deficit:.1%}." * (deficit >= 0.001)
        if self.least > 0:
            return f"It is worse than the champion: {self.figures()}.{earlier}"
        doubt = f"and the difference may be off by {self._between(self.gap, self.most)}"
        return f"The gate could not tell them apart: {self.figures()}, {doubt}.{earlier}"


@dataclass(frozen=True)
class Outcome:
    """What came of holding a challenger against the champion."""

    passed: bool
    sentence: str
    #: The two figures alone, for a challenger that passes here but fails another check.
    figures: str
    #: What the version's record keeps of it.
    kept: dict[str, Any] = field(default_factory=dict)
    #: Whether it passed with a lower loss than the champion's.
    is_ahead: bool = False


def outcome_of(challenger: Model, champion: Model, sums: Comparison, deficit: float, terms: str) -> Outcome:
    target, new_gain = challenger.target, challenger.ensemble.gain
    old_gain = gain_of(champion, target)
    held_out = Standing.of(sums.held_out, target, new_gain, old_gain)
    flattered = Standing.of(sums.flattered, target, new_gain, 0)
    appended = Standing.of(sums.appended, target, new_gain, 0, "new rows")
    if not (overall := held_out or flattered):
        raise UserError("It can read too few of the rows that were held out.")
    if challenger.split.members < champion.split.members and overall.rows < FEW_ROWS:
        overall, flattered, appended = replace(overall, error=2 * overall.error), None, None
    standing, lost = overall, overall.gap
    if not overall.passes(deficit) and overall.least <= MARGIN * overall.scale:
        # A champion may have left out few rows; and a change of concept shows only in the newest.
        for other in (flattered, appended):
            if other and other.passes(deficit):
                standing, lost = other, other.most  # A second try wins back only what it proves.
    kept: dict[str, Any] = {"deficit": max(0.0, deficit + lost / standing.scale)}
    if sums.outcomes and sums.outcomes.rows:
        metrics = sums.outcomes.metrics(champion.network, 0.0, champion.target, champion.ensemble.gain)
        kept["champion_metrics"] = {key: value for key, value in metrics.items() if key != "sample"} | {
            "cost": None
        }
    figures = f"On this data its {standing.figures()}.{terms}"
    passed = standing.passes(deficit)
    return Outcome(passed, standing.sentence(deficit) + terms, figures, kept, passed and standing.gap < 0)
