"""The promotion gate. A challenger must have sound data, beat guessing, meet the floors, and be shown no worse."""

import json
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from nncore.errors import UserError, without_credentials
from nncore.evaluation import drift
from nncore.evaluation.labelled import Bundle, Reader
from nncore.features.columns import ColumnSpec
from nncore.features.known_rows import Sightings
from nncore.model import Model
from nncore.run import Run
from nncore.sources import Batch, Names
from nncore.spec import Gate, Train
from nncore.training import damage
from nncore.training.comparison import Comparison, compare
from nncore.training.fit import Fitted, Fitting, fit
from nncore.training.leaks import leaks
from nncore.training.sample import Sample, sample_of, sample_share
from nncore.training.standing import FEWEST_ROWS, MARGIN, Outcome, Standing, gain_of, outcome_of, scale_of

#: The log likelihood by which a challenger must beat guessing. On labels that are only noise, any model gains g
#: or more with a chance of at most e⁻ᵍ. It must also save this share of a guess's loss.
AHEAD, LEAST_SKILL = 4.0, 0.002
FIGURE_NAMES = {"accuracy": "accuracy", "auc": "AUC", "log_loss": "log loss", "rmse": "RMSE", "r2": "R²"}
WAITS = "It waits for `thetapipe models promote`."
NEEDS_ID = "Known rows have changed, so the champion may have learnt the rows that judged it. Set `id` to prevent that."
#: The settings that say what is learnt, and those that choose the rows.
TASK, ROWS = ("label", "weight"), ("query", "where", "window")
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
    #: Loads the champion that this one replaced, if the gate made that change and the version is still there.
    predecessor: Callable[[], Champion | None] = lambda: None

    @property
    def default_positive(self) -> str:
        """Its positive class, unless a setting chose it. Format 1 has none."""
        return "" if self.record.get("settings", {}).get("positive") else self.record.get("positive", "")

    @property
    def deficit(self) -> float:
        """The share of log loss that the promotions up to this one have lost and not won back. One by hand clears it."""
        verdict = self.record.get("gate") or {}
        return float(verdict.get("deficit", 0.0)) if verdict.get("passed") else 0.0


def judge(this: Fitting, fitted: Fitted, champion: Champion | None, floors: Gate) -> dict[str, Any]:
    """The verdict: `passed`, `reason` and `damage`; with a champion, also its metrics, the deficit and the drift."""
    metrics = fitted.record["metrics"]
    damaged = _lost(this, fitted, champion) if champion else []
    target = fitted.model.target
    figure, guess = metrics[target.key], metrics[f"guess_{target.key}"]
    figures = f"{target.title} is {target.shown(figure)}, against {target.shown(guess)} for {target.guessing}"
    faults, outcome = [*_below_floors(metrics, floors)], Outcome(True, f"Its {figures}.", "")
    if fitted.record["metrics_on"] == "training" or metrics["rows"] < FEWEST_ROWS:
        rows = f"{metrics['rows']:,} {fitted.record['metrics_on']} rows"
        outcome = Outcome(
            False, f"Too few rows were held out to judge it. On {rows} its {figures}. {WAITS}", ""
        )
    else:
        try:
            if champion:
                outcome, damaged = _against(this, fitted, champion)
        except UserError as error:
            outcome = Outcome(
                False, f"The champion cannot be scored on these rows. {error} Its {figures}. {WAITS}", ""
            )
        if not _beats_guess(fitted.model, target.loss(figure), target.loss(guess), metrics["rows"]):
            if outcome.is_ahead and _has_learnt_a_change(fitted):
                caveat = f"Earlier rows did not predict the later ones: {figures}."
                outcome = replace(outcome, sentence=f"{outcome.sentence} {caveat}")
            else:
                faults.append(f"It does not clearly beat a guess: {figures}.")
    if damaged:
        causes, remedy = "; ".join(damaged[:5]), "If that is meant, promote this version by hand."
        faults.insert(0, f"The data looks damaged beside the champion's: {causes}. {remedy}")
    reason = " ".join([*faults, outcome.figures if faults and outcome.passed else outcome.sentence])
    return outcome.kept | {
        "passed": outcome.passed and not faults,
        "reason": reason.strip(),
        "damage": damaged,
    }


def _beats_guess(model: Model, loss: float, guess: float, rows: int) -> bool:
    return guess - loss >= max(AHEAD * model.network.loss.dispersion(guess) / rows, LEAST_SKILL * guess)


def _has_learnt_a_change(fitted: Fitted) -> bool:
    """After a change of concept a backtest fails, though the saved Θ has learnt the new rows. Its folds show that."""
    record, target = fitted.record, fitted.model.target
    loss = target.loss(record[f"out_of_fold_{target.key}"])
    return record["metrics_on"] == "later" and _beats_guess(
        fitted.model, loss, target.entropy, record["rows_validation"]
    )


def _below_floors(metrics: dict[str, Any], floors: Gate) -> Iterator[str]:
    for setting, limit in floors:
        side, key = setting.split("_", 1)
        if limit and key not in metrics:
            yield f"`{setting}` is for another task, so it cannot be met."
        elif limit and ((metrics[key] or 0) < limit if side == "min" else metrics[key] > limit):
            yield f"Its {FIGURE_NAMES[key]} of {metrics[key] or 0:.4f} misses `{setting}`, {limit:g}."


def _has_same_settings(this: Fitting, champion: Champion, *names: str) -> bool:
    """A change that the user has asked for is no damage."""
    before = champion.record.get("settings", {})
    return all(
        before.get(name, "" if name in ROWS else now) == now
        for name, now in json.loads(
            without_credentials(this.settings.model_dump_json(include={*names}))
        ).items()
    )


def _lost(this: Fitting, fitted: Fitted, champion: Champion, seen: Sightings | None = None) -> list[str]:
    """The rows, classes and columns that tonight's data has lost."""
    columns, rows = (
        damage.lost_columns(champion.model, fitted.model, fitted.record["columns"]),
        fitted.record["rows"],
    )
    if not _has_same_settings(this, champion, *TASK, *ROWS):
        return [*columns]
    lost = damage.lost_rows(champion.record.get("rows", 0), rows, seen)
    return [*lost, *damage.lost_classes(champion.model, fitted.model, rows), *columns]


def _compared(this: Fitting, fitted: Fitted, model: Model, hidden: Collection[str]) -> Comparison:
    return compare(fitted.model, model, fitted.reader, this.source, this.engine, hidden, fitted.newest)


def _drift(model: Model, sums: Comparison) -> list[dict[str, Any]]:
    return drift.compare(model.reference, sums.drift) if model.reference and sums.drift else []


def _changed(
    this: Fitting, fitted: Fitted, champion: Champion, sums: Comparison, hidden: Collection[str]
) -> list[str]:
    """Where the rows that the champion knew now say something else."""
    if not _has_same_settings(this, champion, *TASK):
        return []
    challenger, model, changed = fitted.model, champion.model, []
    misfit = not hidden and _no_longer_fits(champion, challenger, sums)
    rescaled = damage.rescaled(challenger, _drift(model, sums), this.settings.time)
    if seen := sums.sightings:
        changed = damage.changed(model, challenger, seen, rescaled, misfit)
        changed += (
            damage.thinned(model, challenger, seen) if _has_same_settings(this, champion, *ROWS) else []
        )
    if misfit and not changed:  # No known rows show it, as in format 1, which kept none.
        return [*rescaled.values()]
    return changed


def _is_repaired(
    this: Fitting, fitted: Fitted, champion: Champion, revised: list[str], hidden: Collection[str]
) -> bool:
    """Whether tonight's rows are again as the champion's predecessor knew them, so the champion's were the odd ones.

    Mild damage can pass the gate. It must not become a standard by which sound data is then refused.
    """
    # The predecessor never knew the champion's newest rows, so it vouches only for what the champion had changed.
    if not revised or not {*revised} <= {*(champion.record.get("gate") or {}).get("revised", ())}:
        return False
    if not ((earlier := champion.predecessor()) and _has_same_settings(this, earlier, *TASK)):
        return False
    sums = _compared(this, fitted, earlier.model, hidden)
    seen = sums.sightings
    return bool(seen and seen.are_unchanged and not _changed(this, fitted, earlier, sums, hidden))


def _against(this: Fitting, fitted: Fitted, champion: Champion) -> tuple[Outcome, list[str]]:
    """Score both on tonight's rows. Returns the outcome, and the damage."""
    challenger, model, hidden = fitted.model, champion.model, _unfair_columns(this, fitted, champion.model)
    sums = _compared(this, fitted, model, hidden)
    damaged, changed = (
        _lost(this, fitted, champion, sums.sightings),
        _changed(this, fitted, champion, sums, hidden),
    )
    revised = damage.revised(model, sums.sightings)
    if changed and (damaged or not _is_repaired(this, fitted, champion, revised, hidden)):
        damaged += changed
    if not _has_seen_the_entities(challenger, champion):
        terms = f" The champion was judged without {', '.join(map(repr, hidden))}." if hidden else ""
        outcome = outcome_of(challenger, model, sums, champion.deficit, terms)
    elif retrained := _retrained(this, champion):
        terms = " The champion's settings were trained again, with each entity's rows kept together."
        outcome = outcome_of(
            challenger, retrained, _compared(this, fitted, retrained, ()), champion.deficit, terms
        )
    else:
        target = challenger.target
        new, old = (
            target.shown(record["metrics"][target.key]) for record in (fitted.record, champion.record)
        )
        figures = f"Its {target.title} is {new}; the champion's {old} was measured on entities that it had learnt from."
        outcome = Outcome(
            True, f"It has the champion's settings, but keeps each entity's rows together. {figures}", figures
        )
    is_whole = not damaged and {*model.specs} <= {*challenger.specs}
    if is_whole and not outcome.passed and sums.sightings and sums.sightings.have_moved:
        outcome = replace(outcome, sentence=f"{outcome.sentence} {NEEDS_ID}")
    messages = [finding["message"] for finding in _drift(model, sums) if finding["column"] not in hidden]
    return replace(outcome, kept=outcome.kept | {"drift": messages, "revised": revised}), damaged


def _no_longer_fits(champion: Champion, challenger: Model, sums: Comparison) -> bool:
    """Whether the champion's loss is clearly above its record; or has moved, and the challenger's is lower."""
    record, target = champion.record, challenger.target
    figure = record.get(f"out_of_fold_{target.key}") or (record.get("metrics") or {}).get(target.key)
    if figure is None or not sums.own or sums.own.rows < FEWEST_ROWS:
        return False
    before, gain = target.loss(figure), gain_of(champion.model, target)
    rise, margin = sums.own.mean - gain - before, MARGIN * scale_of(before, target)
    standing = Standing.of(sums.held_out, target, challenger.ensemble.gain, gain)
    return bool(
        rise > margin + 2 * sums.own.error or (abs(rise) > margin and standing and standing.is_better)
    )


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
