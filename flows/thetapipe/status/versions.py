"""The champion, the last training, and how to undo the last promotion."""

import shlex

from nncore.spec import Pipeline
from nncore.store.registry import Registry
from thetapipe.reports.figures import task_of
from thetapipe.reports.phrases import Result, moment
from thetapipe.reports.training import without_advice
from thetapipe.status.findings import Findings

#: The search for the pipeline's last training looks back over so many trials and imports.
MAX_TRIALS = 10


def champion(registry: Registry, log: list[Result]) -> Result:
    record, move = registry.record(log[-1]["version"]), log[-1]
    metrics = record.get("metrics") or {}
    task = task_of(metrics)
    keys = [key for f in (task.figures[0], task.loss, task.quality) for key in (f.key, f.guess)] + ["flagged"]
    return {
        "version": move["version"],
        "created": record["created"],
        "since": move["time"] or record["created"],
        "action": move["action"],
        "reason": move["reason"],
        "reported": {key: metrics[key] for key in keys if key in metrics},
    }


def undo(registry: Registry) -> Result | None:
    if not (version := registry.rollback_target()):
        return None
    return {"version": version, "command": f"thetapipe models rollback --model {shlex.quote(registry.url)}"}


def history(registry: Registry) -> list[Result]:
    """Each version's own figures, and its present status."""
    standings = registry.standings()
    return [each | {"standing": standings[each["version"]]} for each in registry.summaries([*standings])]


def last_training(job: Pipeline, registry: Registry, log: list[Result], found: Findings) -> Result | None:
    """The verdict on the newest version that the pipeline trained. A trial must not hide it."""
    for version in reversed(registry.versions()[-MAX_TRIALS:]):
        record = registry.record(version)
        trial = not record.get("settings", {}).get("promote", True)
        if "gate" in record and not (trial and job.train.promote and record["gate"]["champion"]):
            break
    else:
        return None
    gate, standing = record["gate"], registry.standings([version])[version]
    # Whoever has moved the champion since has seen to it.
    is_open = standing in ("rejected", "not promoted") and moment(
        log[-1]["time"] or record["created"]
    ) <= moment(record["created"])
    promote = f"thetapipe models promote --model {shlex.quote(f'{registry.url}@{version}')}"
    stays = f"Version {log[-1]['version']} stays champion."
    if is_open and gate.get("damage"):
        found.problem(
            "damage",
            f"The training data of version {version} looks damaged. {stays}",
            "Mend the data and train again. If the change is meant, promote the version.",
            [f"Against the champion's data: {cause}." for cause in gate["damage"][:5]],
            promote,
        )
    elif is_open and (gate["passed"] or "`thetapipe models promote`" in gate["reason"]):
        message, reason = f"Version {version} waits for promotion. {stays}", without_advice(gate["reason"])
        found.problem("promotion", message, "If it should serve, promote it.", [reason], promote)
    return {
        "version": version,
        "time": record["created"],
        "seconds": record.get("seconds", 0),
        "passed": gate["passed"],
        "standing": standing,
        "reason": without_advice(gate["reason"]),
        "damage": gate.get("damage", []),
    }
