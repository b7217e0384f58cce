"""The promotion gate. A challenger must have sound data, beat guessing, meet the floors, and be shown no worse."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from nncore.errors import UserError
from nncore.evaluation import drift
from nncore.evaluation.labelled import Bundle, Reader
from nncore.features.columns import ColumnSpec
from nncore.model import Model
from nncore.run import Run
from nncore.sources import Batch, Names
from nncore.spec import Gate, Train
from nncore.training import damage
from nncore.training.calibrate import GAIN_ERROR
from nncore.training.comparison import Comparison, Paired, compare
from nncore.training.fit import Fitted, Fitting, fit
from nncore.training.leaks import leaks
from nncore.training.sample import Sample, sample_of, sample_share

#: With fewer rows to judge on, a standard error means little.
FEWEST_ROWS = 30
#: The log likelihood by which a challenger must beat guessing. On labels that are only noise, any model gains g
#: or more with a chance of at most e⁻ᵍ. It must also save this share of a guess's log loss.
AHEAD, LEAST_SKILL = 4.0, 0.002
#: A challenger must be shown to trail the champion by no more than this share of its log loss, which counts as at
#: least so much.
MARGIN, LEAST_LOSS = 0.02, 0.05
#: The standard errors of a one-sided test at 5%.
CONFIDENCE = 1.645
WAITS = "It waits for `thetapipe models promote`."
NEEDS_ID = "Known rows have changed, so the champion may have learnt the rows that judged it. Set `id` to prevent that."
#: The settings that say how a network is trained, and not on what.
METHOD = (
    "hidden", "lam", "members", "optimizer", "steps", "learning_rate", "activation", "output", "precision", "scaling",
    "early_stopping", "class_weight", "time_limit",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Champion:
    version: int
    model: Model
    record: dict[str, Any]

    @property
    def deficit(self) -> float:
        """The share of log loss that the promotions up to this one have lost and not won back. One by hand clears it."""
        verdict = self.record.get("gate") or {}
        return float(verdict.get("deficit", 0.0)) if verdict.get("passed") else 0.0


@dataclass(frozen=True)
class Standing:
    """On some rows: the challenger's log loss less the champion's, its standard error, and the champion's."""

    gap: float
    error: float
    champion: float
    rows: str

    @classmethod
    def of(cls, losses: Paired | None, new_gain: float, old_gain: float, rows: str) -> "Standing | None":
        """A side for which single members stood is credited with what its averaging gains."""
        if not losses or losses.gap.rows < FEWEST_ROWS:
            return None
        gap, error = losses.gap.mean - new_gain + old_gain, GAIN_ERROR * (new_gain - old_gain)
        champion = max(losses.champion.mean - old_gain, 0)
        return cls(gap, math.hypot(losses.gap.error, error), champion, f"{losses.gap.rows:,} {rows}")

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
        return f"log loss is {ours:.4f}, against the champion's {self.champion:.4f}, on {self.rows}"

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


def judge(this: Fitting, fitted: Fitted, champion: Champion | None, floors: Gate) -> dict[str, Any]:
    """The verdict: `passed`, `reason` and `damage`; with a champion, also its metrics, the deficit and the drift."""
    metrics, damaged = fitted.record["metrics"], _lost(this, fitted, champion) if champion else []
    loss, guess = metrics["log_loss"], metrics["guess_log_loss"]
    figures = f"log loss is {loss:.4f}, against {guess:.4f} for guessing the class prior"
    faults, outcome = [*_below_floors(metrics, floors)], Outcome(True, f"Its {figures}.", "")
    if fitted.record["metrics_on"] == "training" or metrics["rows"] < FEWEST_ROWS:
        rows = f"{metrics['rows']:,} {fitted.record['metrics_on']} rows"
        outcome = Outcome(
            False, f"Too few rows were held out to judge it. On {rows} its {figures}. {WAITS}", ""
        )
    else:
        if guess - loss < max(AHEAD / metrics["rows"], LEAST_SKILL * guess):
            faults.append(f"It does not clearly beat a guess: {figures}.")
        try:
            if champion:
                outcome, changes = _against(this, fitted, champion)
                damaged += changes
        except UserError as error:
            outcome = Outcome(
                False, f"The champion cannot be scored on these rows. {error} Its {figures}. {WAITS}", ""
            )
    if damaged:
        causes, remedy = "; ".join(damaged[:5]), "If that is meant, promote this version by hand."
        faults.insert(0, f"The data looks damaged beside the champion's: {causes}. {remedy}")
    reason = " ".join([*faults, outcome.figures if faults and outcome.passed else outcome.sentence])
    return outcome.kept | {
        "passed": outcome.passed and not faults,
        "reason": reason.strip(),
        "damage": damaged,
    }


def _below_floors(metrics: dict[str, Any], floors: Gate) -> Iterator[str]:
    for name, value, key, bad in [
        ("accuracy", metrics["accuracy"], "min_accuracy", metrics["accuracy"] < floors.min_accuracy),
        ("AUC", metrics["auc"] or 0, "min_auc", (metrics["auc"] or 0) < floors.min_auc),
        ("log loss", metrics["log_loss"], "max_log_loss", 0 < floors.max_log_loss < metrics["log_loss"]),
    ]:
        if bad:
            yield f"Its {name} of {value:.4f} misses `{key}`, {getattr(floors, key):g}."


def _has_same_task(this: Fitting, champion: Champion) -> bool:
    """With another `label` or `weight`, the user has asked for other classes and other rows."""
    before = champion.record.get("settings", {})
    return all(
        before.get(name, now) == now
        for name, now in this.settings.model_dump(include={"label", "weight"}).items()
    )


def _lost(this: Fitting, fitted: Fitted, champion: Champion) -> list[str]:
    """The damage that the two versions' records show."""
    rows = damage.lost_rows(
        champion.model, champion.record.get("rows", 0), fitted.model, fitted.record["rows"]
    )
    columns = damage.lost_columns(champion.model, fitted.model, fitted.record["columns"])
    return [*rows, *columns] if _has_same_task(this, champion) else [*columns]


def _against(this: Fitting, fitted: Fitted, champion: Champion) -> tuple[Outcome, list[str]]:
    """Score both on tonight's rows. Returns the outcome, and the damage that the rows show."""
    challenger, model, hidden = fitted.model, champion.model, _unfair_columns(this, fitted, champion.model)
    compared = partial(
        compare,
        challenger,
        reader=fitted.reader,
        source=this.source,
        engine=this.engine,
        newest=fitted.newest,
    )
    sums, damaged = compared(model, hidden=hidden), []
    findings = drift.compare(model.reference, sums.drift) if model.reference and sums.drift else []
    if _has_same_task(this, champion):
        misfit = not hidden and _no_longer_fits(champion, challenger, sums)
        rescaled = damage.rescaled(challenger, findings, this.settings.time)
        if seen := sums.sightings:
            damaged = [
                *damage.changed(model, challenger, seen, rescaled, misfit),
                *damage.thinned(model, challenger, seen),
            ]
        if misfit and not damaged:  # No known rows show it, as in format 1, which kept none.
            damaged = [*rescaled.values()]
    if not _has_seen_the_entities(challenger, champion):
        terms = f" The champion was judged without {', '.join(map(repr, hidden))}." if hidden else ""
        outcome = _outcome(challenger, model, sums, champion.deficit, terms)
    elif retrained := _retrained(this, champion):
        terms = " The champion's settings were trained again, with each entity's rows kept together."
        outcome = _outcome(challenger, retrained, compared(retrained, hidden=()), champion.deficit, terms)
    else:
        new, old = (record["metrics"]["log_loss"] for record in (fitted.record, champion.record))
        figures = f"Its log loss is {new:.4f}; the champion's {old:.4f} was measured on entities that it had learnt from."
        outcome = Outcome(
            True, f"It has the champion's settings, but keeps each entity's rows together. {figures}", figures
        )
    if not outcome.passed and sums.sightings and sums.sightings.have_moved:
        outcome = replace(outcome, sentence=f"{outcome.sentence} {NEEDS_ID}")
    messages = [finding["message"] for finding in findings if finding["column"] not in hidden]
    return replace(outcome, kept=outcome.kept | {"drift": messages}), damaged


def _no_longer_fits(champion: Champion, challenger: Model, sums: Comparison) -> bool:
    """Whether the champion's log loss is clearly above its record; or has moved, and the challenger's is lower."""
    record, gain = champion.record, champion.model.ensemble.gain
    before = record.get("out_of_fold_log_loss") or (record.get("metrics") or {}).get("log_loss")
    if before is None or not sums.own or sums.own.rows < FEWEST_ROWS:
        return False
    rise, margin = sums.own.mean - gain - before, MARGIN * max(before, LEAST_LOSS)
    standing = Standing.of(sums.held_out, challenger.ensemble.gain, gain, "rows")
    return bool(
        rise > margin + 2 * sums.own.error or (abs(rise) > margin and standing and standing.is_better)
    )


def _outcome(challenger: Model, champion: Model, sums: Comparison, deficit: float, terms: str) -> Outcome:
    new_gain, old_gain = challenger.ensemble.gain, champion.ensemble.gain
    held_out = Standing.of(sums.held_out, new_gain, old_gain, "rows")
    flattered = Standing.of(sums.flattered, new_gain, 0, "rows")
    appended = Standing.of(sums.appended, new_gain, 0, "new rows")
    if not (overall := held_out or flattered):
        raise UserError("It can read too few of the rows that were held out.")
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
    figures = f"Its {standing.figures()}.{terms}"
    return Outcome(standing.passes(deficit), standing.sentence(deficit) + terms, figures, kept)


def _unfair_columns(this: Fitting, fitted: Fitted, champion: Model) -> list[str]:
    """The champion's features that the challenger does without because they give the label away or name the rows."""
    roles = {column["name"]: column["role"] for column in fitted.record["columns"]}
    role_of = {spec: roles.get(Names(list(roles)).match(spec.name) or "") for spec in champion.specs}
    unfair = [spec.name for spec, role in role_of.items() if role in ("identifier", "id")]
    if ignored := tuple(spec for spec, role in role_of.items() if role == "ignore"):
        reader = replace(fitted.reader, specs=(), extra=ignored, lenient=True)
        sample = partial(_sampled, reader, sample_share(fitted.record["rows"], len(ignored)))
        unfair += this.engine.total_then(sample, this.source.bundles, partial(_leaks, reader.label, ignored))
    return unfair


def _sampled(reader: Reader, share: float, pieces: Bundle) -> list[Batch]:
    return [sample_of(batch, share) for batch, _ in reader.read(pieces)]


def _leaks(label: ColumnSpec, specs: tuple[ColumnSpec, ...], batches: list[Batch]) -> list[str]:
    return leaks(Sample.of(Batch.join(batches), label, specs))


def _has_seen_the_entities(challenger: Model, champion: Champion) -> bool:
    """Whether the challenger keeps rows together that the champion's folds did not."""
    ours, split = {spec.name.casefold() for spec in challenger.split.group}, champion.model.split
    return bool(ours and "settings" in champion.record) and ours != {
        s.name.casefold() for s in split.group or split.key
    }


def _retrained(this: Fitting, champion: Champion) -> Model | None:
    """A model of tonight's rows and folds with the champion's method; or None if the challenger is just that."""
    theirs = Train.model_validate(champion.record["settings"])
    changes = {name: getattr(theirs, name) for name in METHOD}
    changes["ignore"] = [
        name for name in this.settings.ignore if name in (*theirs.ignore, this.settings.group)
    ]
    if (settings := this.settings.model_copy(update=changes)) == this.settings:
        return None
    return fit(Fitting(this.source, settings, this.engine, Run(), earlier=this.earlier)).model
