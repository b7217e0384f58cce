"""How well the served scores did, and whether that needs a person."""

from calendar import monthrange
from datetime import date, timedelta
from math import hypot, sqrt

from nncore.store.registry import Registry
from thetapipe.reports.figures import Task, task_of
from thetapipe.reports.phrases import Result, count
from thetapipe.status.findings import Findings

#: The newest periods are pooled until they have so many rows. Fewer say too little.
FEWEST_ROWS = 500
#: Skill is the share of a guess's loss that the scores save. Under this share of the reported skill is far below it.
LEAST_SHARE = 0.5
#: Scores are of no use if their skill is nil, and clearly under this.
USEFUL_SKILL = 0.02


def served(
    registry: Registry, evaluations: list[Result], log: list[Result], found: Findings
) -> Result | None:
    """The newest evaluation of served scores, with the periods before it from older ones."""
    if not (track := [each for each in evaluations if each.get("served")]):
        return None
    periods: list[Result] = []
    for evaluation in reversed(track):
        start = min((each["period"] for each in periods), default="9999")
        unit = evaluation.get("period", "day")
        periods += [
            each for each in evaluation.get("by_period", []) if _last_day(each["period"], unit) < start
        ]
    periods.sort(key=lambda each: (each["period"], each["version"]))
    stretches = _stretches(periods)
    for stretch in stretches:
        stretch |= _verdict(stretch, _record(registry, stretch["version"]).get("metrics") or {})
    if stretches and stretches[0]["verdict"]:
        backtested = _record(registry, stretches[0]["version"]).get("metrics_on") == "later"
        _tell(stretches, log, backtested, found)
    return track[-1] | {"by_period": periods, "recent": stretches[0] if stretches else None}


def _last_day(first: str, unit: str) -> str:
    """An older evaluation may have had other periods, and a week that runs into a month must not count twice."""
    day = date.fromisoformat(first)
    days = {"day": 1, "week": 7, "month": monthrange(day.year, day.month)[1]}[unit]
    return str(day + timedelta(days - 1))


def _stretches(periods: list[Result]) -> list[Result]:
    """The newest two runs of periods with enough rows to judge, newest first. A period's newer version comes first."""
    stretches: list[Result] = []
    pool: list[Result] = []
    task = task_of(*periods)
    keys = task.loss.key, task.loss.guess
    for cell in reversed(periods):
        pool += [cell] if None not in map(cell.get, keys) else []
        if (rows := sum(each["rows"] for each in pool)) >= FEWEST_ROWS:
            means = {key: task.pooled(pool, key) for key in keys} | _pooled_error(task, pool)
            versions = sorted({each["version"] for each in pool})
            main = max(versions, key=lambda v: sum(each["rows"] for each in pool if each["version"] == v))
            stretches.append(
                {"since": pool[-1]["period"], "rows": rows, "version": main, "versions": versions} | means
            )
            pool = []
        if len(stretches) == 2:
            break
    return stretches


def _pooled_error(task: Task, pool: list[Result]) -> Result:
    """Squared errors can have tails of any length, so their periods come with a measured interval."""
    key, power = task.loss.key, task.power
    if not all(each.get(f"{key}_interval") for each in pool):
        return {}
    reaches = [(each[f"{key}_interval"][1] ** power - each[key] ** power) * each["rows"] for each in pool]
    return {"standard_error": hypot(*reaches) / 1.96 / sum(each["rows"] for each in pool)}


def _record(registry: Registry, version: int) -> Result:
    """What a version's training said of it. A pruned or imported one says nothing."""
    return registry.record(version) if version in registry.versions() else {}


def _verdict(stretch: Result, reported: Result) -> Result:
    """Skills are compared and not losses, as a period with more of the rare class has a higher loss by itself."""
    task = task_of(stretch)
    keys = task.loss.key, task.loss.guess
    loss, guess = (stretch[key] ** task.power for key in keys)
    promised = 1 - (reported[keys[0]] / reported[keys[1]]) ** task.power if reported.get(keys[1]) else 0.0
    verdict = ""
    if guess > 0:  # With one class only, there is nothing to tell apart.
        skill = 1 - loss / guess
        if "standard_error" in stretch:
            error = stretch["standard_error"] / guess
        else:  # A log likelihood ratio's variance is about twice its mean.
            error = sqrt(2 * max(promised, abs(skill), USEFUL_SKILL) / (guess * stretch["rows"]))
        if skill <= 0 and skill + 2 * error < max(LEAST_SHARE * promised, USEFUL_SKILL):
            verdict = "no better than guessing"
        elif skill + 2 * error < LEAST_SHARE * promised:
            verdict = "far below what was reported"
    return {
        "verdict": verdict,
        "reported": {key: reported[key] for key in keys if key in reported},
    }


def _tell(stretches: list[Result], log: list[Result], backtested: bool, found: Findings) -> None:
    """One poor stretch needs nobody once its version has been replaced. Two in a row show that retraining is no cure."""
    recent, champion = stretches[0], log[-1]["version"]
    message = f"The served scores are {recent['verdict']}."
    loss = task_of(recent).loss
    details = [
        f"On {count(recent['rows'], 'row')} since {recent['since']}, "
        f"{loss.name} is {loss.of(recent)}, against {loss.of_guessing(recent)} for guessing."
    ]
    if loss.of_guessing(reported := recent["reported"]):
        details.append(
            f"Version {recent['version']} reported {loss.of(reported)}, against {loss.of_guessing(reported)}."
        )
    undone = any(move["action"] == "rollback" and move["previous"] == recent["version"] for move in log)
    persists = len(stretches) > 1 and stretches[1]["verdict"] and not undone
    if champion in recent["versions"] or persists:
        remedy = (
            "Look for a feed that has changed, or a column that is filled in only after the outcome. "
            "Then train on recent rows, or roll back if an earlier version did better."
        )
        if not backtested:
            remedy += " If the data changes over time, set `time` under `train` for a realistic figure."
        found.problem("served", message, remedy, details)
    else:
        found.notes.append(" ".join([message, *details, f"Version {champion} has taken over since."]))
