"""How the scoring stands: what was published, and which inputs wait, are held or are bad."""

from contextlib import suppress
from dataclasses import asdict
from datetime import timedelta

from nncore.errors import UserError
from nncore.spec import Pipeline
from nncore.store import served
from nncore.store.folder import Folder
from nncore.store.registry import Registry
from thetapipe.reports.phrases import Result, count, moment, span
from thetapipe.runs import shortened
from thetapipe.status.findings import Findings

#: A file that is not whole and has not changed for so long is no longer being written.
STALLED = timedelta(hours=1)
#: With no schedule, new inputs need a person once nothing has been scored for so long.
NEGLECTED = timedelta(days=1)
#: So many inputs of each kind get a line of their own, and so many waiting ones are asked for their age.
MAX_NAMED, MAX_AGED = 5, 20
#: So many findings of drift are noted. Those of the columns that matter most come first.
MAX_DRIFTED = 3


def scoring(job: Pipeline, found: Findings) -> Result:
    folder = Folder.at(job.score.out)
    result: Result = {"out": folder.shown(), "last_run": None, "last_success": None, "failure": ""}
    result |= {
        "rows_by_version": {},
        "waiting": [],
        "held": [],
        "bad": [],
        "unscored": 0,
        "running": False,
        "drift": [],
    }
    if condition := served.condition(folder):
        result |= asdict(condition) | {"running": bool(condition.running)}
        for key in ("last_run", "last_success"):
            result[key] = result[key] and result[key] | {"time": result[key]["time"].isoformat()}
    _each(
        "held",
        "held back",
        result["held"],
        "Mend the input. To publish its scores as they are, score once with `drift: warn`, "
        "or name the column in `drift_exempt`.",
        found,
    )
    _each("bad", "not scored", result["bad"], "Mend or remove the file. The next run tries it again.", found)
    _each("waiting", "not whole", _stalled(result["waiting"]), "Copy the file again, or remove it.", found)
    held = {each["reason"] for each in result["held"]}
    found.notes += [f"In the last inputs: {each}" for each in result["drift"] if each not in held][
        :MAX_DRIFTED
    ]
    if not job.score.data or job.score.query:
        return result
    try:
        known = sum(len(result[key]) for key in ("waiting", "held", "bad"))
        result["unscored"] = max(0, served.count_unscored(folder, job.score.data) - known)
    except UserError as error:
        found.problem("inbox", f"The inputs cannot be listed. {error}", "Check `data` under `score`.")
    return result


def withdrawn(job: Pipeline, result: Result, found: Findings) -> None:
    """Scores that are still served although their version was rolled back."""
    registry, ref = Registry.parse(job.model)
    rolled_back = registry.rolled_back() if ref == "champion" else set()
    if not (
        rows := sum(rows for version, rows in result["rows_by_version"].items() if version in rolled_back)
    ):
        return
    message = f"Scores of a version that was rolled back are still served: {count(rows, 'row')}."
    if job.schedule.score or job.schedule.pipeline or result["running"]:
        found.notes.append(f"{message} The next scoring replaces them.")
    else:
        found.problem("withdrawn", message, "Score again: `thetapipe run` on this file, with `--only score`.")


def neglected(job: Pipeline, result: Result, last_run: str, found: Findings) -> None:
    """New inputs that no schedule will take. Those of a schedule are covered by its being overdue."""
    idle = found.now - moment(last_run)
    if (
        result["unscored"]
        and not (job.schedule.score or job.schedule.pipeline or result["running"])
        and idle > NEGLECTED
    ):
        found.problem(
            "waiting",
            f"Waiting to be scored: {count(result['unscored'], 'file')}. "
            f"No scoring has run for {span(idle.total_seconds())}.",
            "Start `score`, or add `score` under `schedule`.",
        )


def _stalled(waiting: list[Result]) -> list[Result]:
    stalled = []
    for each in waiting[:MAX_AGED]:
        parent, _, name = each["file"].rpartition("/")
        with suppress(OSError, NotImplementedError):  # It has gone since, or its store keeps no times.
            if (age := Folder.at(parent).age(name)) > STALLED.total_seconds():
                stalled.append(each | {"reason": f"It stops short, and has not changed for {span(age)}."})
    return stalled


def _each(kind: str, fate: str, inputs: list[Result], remedy: str, found: Findings) -> None:
    """One problem for all the inputs of a kind."""
    if not inputs:
        return
    lines = [
        shortened(each["reason"] if each["file"] in each["reason"] else f"{each['file']}: {each['reason']}")
        for each in inputs[:MAX_NAMED]
    ]
    lines += [f"And {len(inputs) - MAX_NAMED:,} more."] if len(inputs) > MAX_NAMED else []
    found.problem(
        kind, f"{count(len(inputs), 'input')} {'is' if len(inputs) == 1 else 'are'} {fate}.", remedy, lines
    )
