"""The promotion gate. A challenger must have sound data, beat guessing, meet the floors, and be shown no worse."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from nncore.errors import UserError
from nncore.evaluation import drift
from nncore.evaluation.labelled import Bundle, Reader
from nncore.evaluation.uncertainty import BatchMeans
from nncore.features.columns import ColumnSpec
from nncore.model import Model
from nncore.run import Run
from nncore.sources import Batch, Names
from nncore.spec import Gate, Train
from nncore.training import damage
from nncore.training.calibrate import GAIN_ERROR
from nncore.training.comparison import compare
from nncore.training.fit import Fitted, Fitting, fit
from nncore.training.leaks import leaks
from nncore.training.sample import Sample, sample_of, sample_share

#: With fewer rows to judge on, a standard error means little.
FEWEST_ROWS = 30
#: The log likelihood by which a challenger must beat guessing. On labels that are only noise, any model gains g
#: or more with a chance of at most e⁻ᵍ. It must also save this share of a guess's log loss.
AHEAD, LEAST_SKILL = 4.0, 0.002
#: A challenger must be shown to trail the champion by no more than this share of its log loss, or this little.
MARGIN, LEAST_MARGIN = 0.01, 0.001
#: The standard errors of a one-sided test at 5%.
CONFIDENCE = 1.645
WAITS = "It waits for `thetapipe models promote`."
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
    """The challenger's estimated log loss less the champion's, with its standard error, and the champion's."""

    gap: float
    error: float
    champion: float
    rows: int

    @classmethod
    def of(cls, gap: BatchMeans, champion: BatchMeans, new_gain: float, old_gain: float) -> "Standing":
        """Single members were compared, so each side is credited with what its averaging gains."""
        error = math.hypot(gap.error, GAIN_ERROR * (new_gain - old_gain))
        return cls(gap.mean - new_gain + old_gain, error, champion.mean - old_gain, gap.rows)

    def margin(self, deficit: float) -> float:
        return max(MARGIN * self.champion, LEAST_MARGIN) - deficit * self.champion

    def passes(self, deficit: float) -> bool:
        return self.gap + CONFIDENCE * self.error <= max(self.margin(deficit), 0) + 1e-6

    def sentence(self, deficit: float) -> str:
        figures = f"log loss is {self.champion + self.gap:.4f}, against the champion's {self.champion:.4f}"
        figures += f", on {self.rows:,} rows"
        if self.gap + CONFIDENCE * self.error < 0:
            return f"It is better than the champion: {figures}."
        if self.passes(deficit):
            return f"It is no worse than the champion, within {MARGIN:.0%}: {figures}."
        if self.gap - CONFIDENCE * self.error > 0:
            earlier = f" Earlier promotions have already given up {deficit:.1%}." * (deficit >= 0.001)
            return f"It is worse than the champion: {figures}.{earlier}"
        return f"The gate could not tell them apart, so the champion stays: {figures}, give or take {2 * self.error:.4f}."


def judge(this: Fitting, fitted: Fitted, champion: Champion | None, floors: Gate) -> dict[str, Any]:
    """The verdict, `passed` and `reason`; with a champion, also its metrics and the drift since its training."""
    metrics = fitted.record["metrics"]
    damaged = [*damage.lost(champion.model, champion.record, fitted.model, fitted.record)] if champion else []
    if fitted.record["metrics_on"] == "training" or metrics["rows"] < FEWEST_ROWS:
        return {
            "passed": False,
            "reason": f"{_damaged(damaged)}Too few rows were held out to judge it on. {WAITS}",
        }
    guess = metrics["guess_log_loss"]
    figures = f"log loss is {metrics['log_loss']:.4f}, against {guess:.4f} for guessing the class prior"
    faults, said, verdict = [*_below_floors(metrics, floors)], f"Its {figures}.", {}
    if guess - metrics["log_loss"] < max(AHEAD / metrics["rows"], LEAST_SKILL * guess):
        faults.append(f"It does not clearly beat a guess: {figures}.")
    if champion:
        try:
            verdict = _against(this, fitted, champion)
        except UserError as error:
            faults.append(f"The champion cannot be scored on these rows. {error} {WAITS}")
        else:
            said, damaged = verdict.pop("reason"), damaged + verdict.pop("damage")
            faults += [said] * (not verdict.pop("passed"))
    reason = _damaged(damaged) + " ".join(faults) if damaged or faults else said
    return verdict | {"passed": not (damaged or faults), "reason": reason.strip(), "damage": damaged}


def _damaged(causes: list[str]) -> str:
    remedy = "If that is meant, promote this version by hand. "
    return (
        f"The data looks damaged beside the champion's: {'; '.join(causes[:5])}. {remedy}" if causes else ""
    )


def _below_floors(metrics: dict[str, Any], floors: Gate) -> Iterator[str]:
    for name, value, key, bad in [
        ("accuracy", metrics["accuracy"], "min_accuracy", metrics["accuracy"] < floors.min_accuracy),
        ("AUC", metrics["auc"] or 0, "min_auc", (metrics["auc"] or 0) < floors.min_auc),
        ("log loss", metrics["log_loss"], "max_log_loss", 0 < floors.max_log_loss < metrics["log_loss"]),
    ]:
        if bad:
            yield f"Its {name} of {value:.4f} misses `{key}`, {getattr(floors, key):g}."


def _against(this: Fitting, fitted: Fitted, champion: Champion) -> dict[str, Any]:
    challenger, model, hidden = fitted.model, champion.model, _unfair_columns(this, fitted, champion.model)
    compared = partial(
        compare,
        challenger,
        reader=fitted.reader,
        source=this.source,
        engine=this.engine,
        newest=fitted.newest,
    )
    sums = compared(model, hidden=hidden)
    findings = drift.compare(model.reference, sums["drift"]) if model.reference and "drift" in sums else []
    verdict: dict[str, Any] = {
        "drift": [f["message"] for f in findings if f["column"] not in hidden],
        "damage": [],
    }
    if "sightings" in sums:
        own, before = sums.get("own"), champion.record["out_of_fold_log_loss"]
        is_worse = bool(
            own and own.rows and before and own.mean - model.ensemble.gain > (1 + MARGIN) * before + own.error
        )
        verdict["damage"] = [*damage.changed(model, challenger, sums["sightings"], is_worse and not hidden)]
    terms = f" The champion was judged without {', '.join(map(repr, hidden))}." if hidden else ""
    if _has_seen_the_entities(challenger, champion):
        if not (retrained := _retrained(this, champion)):
            new, old = (record["metrics"]["log_loss"] for record in (fitted.record, champion.record))
            reason = (
                f"It has the champion's settings, but keeps each entity's rows together. Its log loss is {new:.4f}; "
                f"the champion's {old:.4f} was measured on entities that it had learnt from."
            )
            return verdict | {"passed": True, "reason": reason}
        model, terms = (
            retrained,
            " The champion's settings were trained again, with each entity's rows kept together.",
        )
        sums = compared(model, hidden=())
    gains = challenger.ensemble.gain, model.ensemble.gain
    # A single network left few rows out. On the others it is flattered, so a challenger that wins there has won.
    kinds = [("gap", "champion"), ("wide_gap", "wide_champion")]
    standings = [
        Standing.of(sums[gap], sums[own], *gains)
        for gap, own in kinds
        if gap in sums and sums[gap].rows >= FEWEST_ROWS
    ]
    if not standings:
        raise UserError("Too few of the rows that were held out are readable by it.")
    deficit = champion.deficit
    standing = next((each for each in standings if each.passes(deficit)), standings[0])
    if sums["outcomes"].rows:
        metrics = sums["outcomes"].metrics(model.network, 0.0, model.target.names)
        verdict["champion_metrics"] = metrics | {"log_loss": metrics["log_loss"] - gains[1], "cost": None}
    return verdict | {
        "passed": standing.passes(deficit),
        "reason": standing.sentence(deficit) + terms,
        "deficit": max(0.0, deficit + standing.gap / max(standing.champion, LEAST_MARGIN / MARGIN)),
    }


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
