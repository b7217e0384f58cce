"""How a pipeline stands, read from what its runs have stored. It needs no server, and changes nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from nncore.errors import UserError, without_credentials
from nncore.spec import Pipeline
from nncore.store.registry import Registry
from thetapipe.reports.phrases import Result, moment
from thetapipe.runs import STEPS, Records, shortened
from thetapipe.settings import job_name
from thetapipe.status import inputs, performance, schedules, versions
from thetapipe.status.findings import Findings

_PARTS = ("model", "champion", "undo", "training", "scoring", "served", "evaluated")


def status_of(job: Pipeline, now: datetime | None = None) -> Result:
    """What `status --json` prints of one pipeline. A part that cannot be read is a problem, and hides no other."""
    found = Findings(now or datetime.now(UTC))
    status = _blank(job_name(job))
    with _reading("The registry", found):
        _read_registry(job, status, found)
    if job.score.out:
        with _reading("The score folder", found):
            status["scoring"] = inputs.scoring(job, found)
            if status["champion"]:
                inputs.withdrawn(job, status["scoring"], found)
    with _reading("The record of runs", found):
        _read_runs(job, status, found)
    return _finished(status, found)


def unreadable(name: str, cause: str) -> Result:
    """The status of a pipeline whose file cannot be read."""
    found = Findings(datetime.now(UTC))
    found.problem("unreadable", "The pipeline file cannot be read.", "Mend the file.", cause.splitlines())
    return _finished(_blank(name), found)


def _blank(name: str) -> Result:
    return {"name": name, "ok": False} | dict.fromkeys(_PARTS) | {"versions": [], "schedules": [], "runs": {}}


def _finished(status: Result, found: Findings) -> Result:
    verdict = {"ok": not found.problems, "time": found.now.isoformat()}
    return dict(_public(status | verdict | {"problems": found.problems, "notes": found.notes}))


def _public(value: Any) -> Any:
    """A status goes into Prefect's database and onto pages, so no text in it may hold a secret."""
    if isinstance(value, dict):
        return {key: _public(each) for key, each in value.items()}
    if isinstance(value, list):
        return [*map(_public, value)]
    return without_credentials(value) if isinstance(value, str) else value


@contextmanager
def _reading(part: str, found: Findings) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each object store has errors of its own.
        cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        remedy = "Check the path, and your access to it."
        found.problem("unreadable", f"{part} cannot be read.", remedy, [shortened(cause)])


def _read_registry(job: Pipeline, status: Result, found: Findings) -> None:
    registry, ref = Registry.parse(job.model)
    status["model"] = registry.url
    if not (log := registry.log()):
        remedy = "Train one with `thetapipe run`, or check `model` in the pipeline file."
        return found.problem("no_model", f"{registry.url} holds no version.", remedy)
    status |= {"champion": versions.champion(registry, log), "undo": versions.undo(registry)}
    if ref != "champion":
        pinned = registry.resolve(ref)
        found.notes.append(f"`model` names version {pinned}, which scores whatever the champion is.")
    status["versions"] = versions.history(registry)
    status["training"] = versions.last_training(job, registry, log, found)
    with _reading("The track of evaluations", found):
        evaluations = registry.evaluations()
        status["evaluated"] = evaluations[-1]["time"] if evaluations else None
        status["served"] = performance.served(registry, evaluations, log, found)
    return None


def _read_runs(job: Pipeline, status: Result, found: Findings) -> None:
    """Commands that run without Prefect leave no record, so what they stored counts as a run too."""
    records, training, scoring = Records(job), status["training"] or {}, status["scoring"] or {}
    runs = status["runs"] = {step: run for step in STEPS if (run := records.read(step))}
    stored = {
        "train": training.get("time"),
        "score": (scoring.get("last_success") or {}).get("time"),
        "evaluate": status["evaluated"],
    }
    successes: dict[str, str] = {step: time for step, time in stored.items() if time}
    last = dict(successes)
    for step, ended in [*runs.items(), ("score", scoring.get("last_run") or {})]:
        if ended:
            last[step] = max(ended["time"], last.get(step, ended["time"]), key=moment)
    schedules.failures(runs, successes, scoring, found)
    begun = status["versions"][0]["created"] if status["versions"] else ""
    status["schedules"] = schedules.overdue(job, last, begun, training.get("seconds", 0), found)
    if scoring and begun:
        inputs.neglected(job, scoring, last.get("score", begun), found)
