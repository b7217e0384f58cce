"""The non-inferiority test: whether a comparison shows the challenger to be no worse than the champion."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from nncore.errors import UserError
from nncore.model import Model
from nncore.training.calibrate import GAIN_ERROR
from nncore.training.comparison import Comparison, Paired

#: With fewer rows to judge on, a standard error means little.
FEWEST_ROWS = 30
#: A small ensemble or a single network was also stopped and calibrated on the rows that judge it. If those are fewer
#: than this, it needs twice the evidence to replace a larger ensemble.
FEW_ROWS = 500
#: A challenger must be shown to trail the champion by no more than this share of its log loss, which counts as at
#: least so much.
MARGIN, LEAST_LOSS = 0.02, 0.05
#: The standard errors of a one-sided test at 5%.
CONFIDENCE = 1.645


@dataclass(frozen=True)
class Standing:
    """On some rows: the challenger's log loss less the champion's, its standard error, and the champion's."""

    gap: float
    error: float
    champion: float
    rows: int
    noun: str

    @classmethod
    def of(
        cls, losses: Paired | None, new_gain: float, old_gain: float, noun: str = "rows"
    ) -> "Standing | None":
        """A side for which single members stood is credited with what its averaging gains."""
        if not losses or losses.gap.rows < FEWEST_ROWS:
            return None
        gap, error = losses.gap.mean - new_gain + old_gain, GAIN_ERROR * (new_gain - old_gain)
        champion = max(losses.champion.mean - old_gain, 0)
        return cls(gap, math.hypot(losses.gap.error, error), champion, losses.gap.rows, noun)

    @property
    def scale(self) -> float:
        """The log loss of which margins and deficits are shares."""
        return max(self.champion, LEAST_LOSS)

    @property
    def least(self) -> float:
        """The lower confidence bound of the gap, as `most` is the upper."""
        return self.gap - CONFIDENCE * self.error

    @property
    def most(self) -> float:
        return self.gap + CONFIDENCE * self.error

    @property
    def is_better(self) -> bool:
        return self.most < -1e-4  # Less would not show in the figures.

    def passes(self, deficit: float) -> bool:
        return self.most <= max(MARGIN - deficit, 0) * self.scale + 1e-6

    def figures(self) -> str:
        ours = max(self.champion + self.gap, 0)
        return f"log loss is {ours:.4f}, against the champion's {self.champion:.4f}, on {self.rows:,} {self.noun}"

    def sentence(self, deficit: float) -> str:
        if self.is_better:
            return f"It is better than the champion: {self.figures()}."
        if self.passes(deficit):
            return f"It is no worse than the champion, within {MARGIN * self.scale:.4f}: {self.figures()}."
        earlier = f" Earlier promotions have already given up {deficit:.1%}." * (deficit >= 0.001)
        if self.least > 0:
            return f"It is worse than the champion: {self.figures()}.{earlier}"
        doubt = f"and the difference may be off by {self.most - self.gap:.4f}"
        return f"The gate could not tell them apart: {self.figures()}, {doubt}.{earlier}"


@dataclass(frozen=True)
class Outcome:
    """What came of holding a challenger against the champion."""

    passed: bool
    sentence: str
    #: The two log losses alone, for a challenger that passes here but fails another check.
    figures: str
    #: What the version's record keeps of it.
    kept: dict[str, Any] = field(default_factory=dict)
    #: Whether it passed with a lower log loss than the champion's.
    is_ahead: bool = False


def outcome_of(challenger: Model, champion: Model, sums: Comparison, deficit: float, terms: str) -> Outcome:
    new_gain, old_gain = challenger.ensemble.gain, champion.ensemble.gain
    held_out = Standing.of(sums.held_out, new_gain, old_gain)
    flattered = Standing.of(sums.flattered, new_gain, 0)
    appended = Standing.of(sums.appended, new_gain, 0, "new rows")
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
        metrics = sums.outcomes.metrics(champion.network, 0.0, champion.target.names)
        kept["champion_metrics"] = metrics | {"log_loss": metrics["log_loss"] - old_gain, "cost": None}
    figures = f"On this data its {standing.figures()}.{terms}"
    passed = standing.passes(deficit)
    return Outcome(passed, standing.sentence(deficit) + terms, figures, kept, passed and standing.gap < 0)
