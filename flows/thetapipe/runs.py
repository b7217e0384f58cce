"""The last run of each flow, kept beside the registry so that `status` and `notify` need no server.

A pipeline has a few small files, and each run overwrites its own. Where the registry cannot take them, because it
is read-only, out of reach or not there yet, they are kept on this machine.
"""

import os
from contextlib import suppress

from nncore.errors import without_credentials
from nncore.spec import Pipeline
from nncore.store.folder import Folder, digest, now, parsed
from nncore.store.registry import Registry
from thetapipe.reports.phrases import Result
from thetapipe.settings import job_name

#: The flows that a pipeline run performs, in their order.
STEPS = ("train", "score", "evaluate")
#: A stored or sent message is cut to this length.
MAX_CHARACTERS = 1000


class Records:
    """One pipeline's records. Pipelines that share a registry are told apart by their names."""

    def __init__(self, job: Pipeline) -> None:
        self._registry = Registry.parse(job.model)[0]
        home = os.getenv("PREFECT_HOME") or "~/.prefect"
        self._local = Folder.at(f"{home}/thetapipe/registries/{digest(self._registry.url)}")
        self._prefix = f"_thetapipe/runs/{digest(job_name(job))}"

    def read(self, name: str) -> Result:
        """The newer of the two copies. A record is only a hint, so one that cannot be read counts as none."""
        copies = []
        for folder in (self._registry.folder, self._local):
            with suppress(Exception):  # Each object store has errors of its own.
                copies.append(parsed(folder.read([f"{self._prefix}-{name}.json"])[0], time=str))
        return max(filter(None, copies), key=lambda copy: copy["time"], default={})

    def write(self, name: str, record: Result) -> None:
        file, record = f"{self._prefix}-{name}.json", record | {"time": now()}
        with suppress(Exception):
            if self._registry.versions():  # A run with a misspelt registry must not create that folder.
                self._registry.folder.write_json(file, record)
                return self._local.delete([file])
        return self._local.write_json(file, record)


def steps_of(job: Pipeline) -> list[str]:
    return [step for step in STEPS if getattr(job, step).data] or ["train"]


def failed_step(job: Pipeline, results: dict[str, Result], flow: str) -> str:
    """The part of a run that its failure belongs to."""
    if flow != "pipeline":
        return flow
    if blames_inputs(results.get("score", {})):
        return "score"
    return next((step for step in steps_of(job) if step not in results), steps_of(job)[-1])


def blames_inputs(result: Result) -> bool:
    """Whether a scoring run failed for the sake of held or bad inputs, which are reported one by one."""
    return bool(result.get("held") or result.get("failures"))


def note_run(job: Pipeline, results: dict[str, Result], failure: str, flow: str) -> None:
    """Record that each step of this run took place, also if it had nothing to do, and how it ended."""
    records, failed = Records(job), failure and failed_step(job, results, flow)
    for step in STEPS:
        if step in results or step == failed:
            cause = shortened(failure) if step == failed else ""
            result = results.get(step, {})
            idle = bool(result.get("skipped") or result.get("unchanged"))
            records.write(
                step, {"flow": flow, "failure": cause, "idle": idle, "blames_inputs": blames_inputs(result)}
            )


def shortened(message: str) -> str:
    """A message on one line, without credentials, and of bounded length."""
    text = " ".join(without_credentials(message).removeprefix("The run failed: ").split())
    return text if len(text) <= MAX_CHARACTERS else text[: MAX_CHARACTERS - 1] + "…"
