"""The steps that tie a training to its registry: judge the model, save it as a version, and promote it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from nncore import sources
from nncore.arrays.connect import engine_for
from nncore.errors import UserError, without_credentials
from nncore.evaluation.labelled import Source
from nncore.run import Noting, Run, task
from nncore.spec import Pipeline, Train
from nncore.store.folder import digest
from nncore.store.registry import Conflict, Registry
from nncore.training.fit import Fitted, Fitting
from nncore.training.gate import WAITS, Champion, judge
from nncore.training.roles import named_columns


@dataclass(eq=False, kw_only=True)
class Training(Fitting):
    run: Noting
    job: Pipeline
    registry: Registry
    champion: Champion | None
    #: What the version will record of its settings and inputs.
    provenance: dict[str, Any]

    def already_done(self) -> dict[str, Any] | None:
        """The newest version, if it is what this scheduled run would make, or what this run made before a crash."""
        registry, run = self.registry, self.run
        if not (run.scheduled or run.id) or not (versions := registry.versions()):
            return None
        record = registry.record(versions[-1])
        ours = bool(run.id) and record.get("run") == run.id
        if record.get("signature") != self.provenance["signature"] or not (run.scheduled or ours):
            return None
        # A crash may have come between saving it and promoting it. One that was rolled back stays so.
        was_champion = any(entry["version"] == versions[-1] for entry in registry.log())
        pending = not was_champion and registry.champion() == record["gate"]["champion"]
        promoted = _promote(registry, versions[-1], record, run) if pending else ours and was_champion
        return record | {"promoted": promoted, "unchanged": not (ours or promoted)}


@contextmanager
def training_files(job: Pipeline, run: Run) -> Iterator[list[sources.File]]:
    settings = job.train
    if not settings.data:
        raise UserError("Training needs `data` under `train`: the files of labelled rows.")
    with sources.listed(settings, job.reading, run.warn) as files:
        yield sources.windowed(files, settings.time, settings.window, job.reading)


def _fingerprint(file: sources.File) -> str:
    """Of the rows that are read, which a condition may make fewer than the file's."""
    whole = sources.fingerprint(file)
    return digest(whole, [condition.sql for condition in file.conditions]) if file.conditions else whole


@contextmanager
def opened(job: Pipeline, run: Run) -> Iterator[Training]:
    """Find the files and the champion, and hold an engine while the steps run."""
    settings, (registry, _) = job.train, Registry.parse(job.model)
    run = Noting(run)
    with training_files(job, run) as files, engine_for(job.memory, job.scheduler) as engine:
        prints, version = engine.map(_fingerprint, files), registry.champion()
        recipe = settings.model_dump(exclude={"data"}), job.reading.model_dump(), job.gate.model_dump()
        champion = _champion(registry, version) if version else None
        origin = registry.resolve(settings.warm_start) if settings.warm_start and version else None
        fitted_with = _keeping_task(settings, champion)
        provenance = {
            "settings": json.loads(without_credentials(json.dumps(settings.model_dump()))),
            "signature": digest(recipe, sorted(prints)),
            "run": run.id,
            "parent": origin,
            "snapshots": sources.snapshots(files),
            "inputs": [
                {"url": f.url, "size": f.size, "fingerprint": p} for f, p in zip(files, prints, strict=True)
            ],
        }
        registry.folder.require_create()
        yield Training(
            Source.of_files(files, job.reading, named_columns(settings), engine),
            fitted_with,
            engine,
            run=run,
            parent=registry.load(origin) if origin else None,
            earlier=champion.model.split if champion else None,
            positive=champion.default_positive if champion else "",
            checkpoint=registry.checkpoint(digest(provenance["signature"], prints, origin, version)),
            job=job,
            registry=registry,
            champion=champion,
            provenance=provenance,
        )


def _keeping_task(settings: Train, champion: Champion | None) -> Train:
    """Those who read a registry's scores expect its columns, so a registry keeps its task."""
    if not champion:
        return settings
    if settings.task not in ("auto", kept := champion.model.target.task):
        raise UserError(
            f"The task is {settings.task}, but this registry's champion is for {kept}. "
            "Give the new task a registry of its own."
        )
    return settings.model_copy(update={"task": kept})


def _champion(registry: Registry, version: int) -> Champion:
    record = registry.record(version)
    verdict = record.get("gate") or {}

    def predecessor() -> Champion | None:
        earlier = verdict.get("passed") and verdict.get("champion")
        return _champion(registry, earlier) if earlier and earlier in registry.versions() else None

    return Champion(version, registry.load(version), record, predecessor)


def _rolled_back_twin(this: Training) -> int | None:
    """Training is repeatable, so to promote a version with the same signature would undo the rollback."""
    registry, signature = this.registry, this.provenance["signature"]
    versions = sorted(registry.rolled_back().intersection(registry.versions()), reverse=True)
    return next(
        (version for version in versions if registry.record(version).get("signature") == signature), None
    )


@task
def gate(this: Training, fitted: Fitted) -> dict[str, Any]:
    """Whether the model may replace the champion, and why."""
    verdict = judge(this, fitted, this.champion, this.job.gate)
    if verdict["passed"] and (twin := _rolled_back_twin(this)):
        refusal = f"Version {twin} had the same data and settings, and was rolled back."
        verdict |= {
            "passed": False,
            "reason": f"{refusal} Otherwise this one would pass. {verdict['reason']}",
        }
    if not this.champion and not verdict["passed"]:
        verdict["reason"] = verdict["reason"].removesuffix(WAITS).strip()
        this.run.warn(
            f"A first version always becomes champion, but this one would not pass the gate. {verdict['reason']}"
        )
    if not this.champion and not this.settings.promote:
        this.run.warn(
            "A registry always has a champion, so its first version is promoted in spite of `promote`."
        )
    return {"champion": this.champion and this.champion.version, "champion_metrics": None} | verdict


@task
def save_version(this: Training, fitted: Fitted, verdict: dict[str, Any]) -> dict[str, Any]:
    """Every model is saved, whatever the verdict. Returns the version's record."""
    record = fitted.record | this.provenance
    record |= {"drift": verdict.pop("drift", []), "gate": verdict, "warnings": this.run.warnings}
    version = this.registry.commit(fitted.model, record)
    if this.checkpoint:
        this.checkpoint.clear()
    return record | {"version": version}


@task
def promote(this: Training, record: dict[str, Any]) -> dict[str, Any]:
    return record | {
        "promoted": _promote(this.registry, record["version"], record, this.run),
        "unchanged": False,
    }


def _promote(registry: Registry, version: int, record: dict[str, Any], run: Run) -> bool:
    gate = record["gate"]
    if gate["passed"] and record["settings"].get("promote", True):
        try:
            registry.promote(version, gate["reason"], replacing=gate["champion"])
        except Conflict as conflict:
            run.warn(f"{conflict} Version {version} was not judged against it. {WAITS}")
    return registry.champion() == version
