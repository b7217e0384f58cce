"""Whether runs failed, and whether the schedules were kept."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from nncore.spec import Pipeline
from thetapipe.reports.phrases import Result, moment, when
from thetapipe.runs import STEPS, shortened, steps_of
from thetapipe.status.findings import Findings

#: A run may end so long after it was due: its schedule's own period, but within these bounds.
LEAST_GRACE, MOST_GRACE = timedelta(minutes=5), timedelta(hours=1)

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def next_tick(schedule: str, zone: str, after: datetime) -> datetime | None:
    """The latest time at which the next run is due. None for a cron expression that cannot be read here."""
    if interval := re.fullmatch(r"([1-9][0-9]*) ?([smhd])", schedule):
        return after + timedelta(seconds=int(interval[1]) * _SECONDS[interval[2]])
    # Prefect reads a sixth field as seconds, which do not matter here, and ? as *.
    fields = _NICKNAMES.get(schedule.lower(), schedule).replace("?", "*").split()[:5]
    with suppress(CronSimError, StopIteration, ValueError, ZoneInfoNotFoundError):
        return next(CronSim(" ".join(fields), after.astimezone(ZoneInfo(zone)))).astimezone(UTC)
    return None


def failures(runs: dict[str, Result], successes: dict[str, str], scoring: Result, found: Findings) -> None:
    """A failure stands until its step succeeds, which a command run by hand shows only through what it stores."""
    if scoring.get("failure") and not (scoring["held"] or scoring["bad"]):
        # The score folder also knows of runs that were killed, and of those without Prefect.
        own = {"time": scoring["last_run"]["time"], "failure": shortened(scoring["failure"]), "flow": "score"}
        runs = runs | {
            "score": max(own, runs.get("score", own), key=lambda run: (_has_failed(run), moment(run["time"])))
        }
        successes = {step: time for step, time in successes.items() if step != "score"}
    for step, run in runs.items():
        mended = step in successes and moment(successes[step]) > moment(run["time"])
        if _has_failed(run) and not mended:
            flow = run.get("flow", step)
            message = f"The last {flow} run failed, {when(run['time'], found.now)}."
            found.problem(
                "failed", message, f"Mend the cause, and start the {flow} flow again.", [run["failure"]]
            )


def _has_failed(run: Result) -> bool:
    """Held and bad inputs fail a run too, but they are reported for as long as they last, and no longer."""
    return bool(run.get("failure")) and not run.get("blames_inputs")


def overdue(
    job: Pipeline, last: dict[str, str], begun: str, training_seconds: float, found: Findings
) -> list[Result]:
    """Each schedule, with its last run and when the next is due. One that has never run counts from `begun`."""
    schedules = []
    for flow in (*STEPS, "pipeline"):
        if not (schedule := getattr(job.schedule, flow)):
            continue
        ran, zone, late = (
            last.get(steps_of(job)[0] if flow == "pipeline" else flow),
            job.schedule.timezone,
            False,
        )
        due = next_tick(schedule, zone, moment(ran or begun) if ran or begun else found.now)
        if due:
            grace = min(max((next_tick(schedule, zone, due) or due) - due, LEAST_GRACE), MOST_GRACE)
            work = timedelta(seconds=2 * training_seconds if flow in ("train", "pipeline") else 0)
            if late := found.now > due + grace + work:
                since = f"Its last run ended {when(ran, found.now)}." if ran else "No run of it is on record."
                found.problem(
                    "overdue",
                    f"The {flow} schedule is overdue: it was due {when(due.isoformat(), found.now)}.",
                    "Check that `thetapipe serve` or the worker is running. "
                    "If so, look in the Prefect UI for a run that crashed or is still going.",
                    [since],
                )
        else:
            found.notes.append(f"The {flow} schedule is not watched: {schedule!r} is not standard cron.")
        entry = {"flow": flow, "schedule": schedule, "timezone": zone, "last_run": ran}
        schedules.append(entry | {"due": due and due.isoformat(), "overdue": late})
    return schedules
