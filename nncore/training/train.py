"""Training as a job: fit a model, judge it, save it as a version, and promote it if it passed."""

import json
from functools import partial
from typing import Any

from nncore import sources
from nncore.arrays.engine import engine_for
from nncore.errors import UserError, without_credentials
from nncore.evaluation.labelled import Source
from nncore.run import Noting, Run
from nncore.spec import Pipeline
from nncore.store.folder import digest
from nncore.store.registry import Conflict, Registry
from nncore.training.fit import fit
from nncore.training.gate import WAITS, judge
from nncore.training.roles import named_columns


def train(job: Pipeline, run: Run) -> dict[str, Any]:
    settings, run = job.train, Noting(run)
    if not settings.data:
        raise UserError("Training needs `data` under `train`: the files of labelled rows.")
    registry, _ = Registry.parse(job.model)
    files = sources.find(settings.data)
    with engine_for(job.memory, job.scheduler) as engine:
        prints = engine.map(sources.fingerprint, files)
        recipe = settings.model_dump(exclude={"data"}), job.reading.model_dump(), job.gate.model_dump()
        signature = digest(recipe, sorted(prints))
        if done := _already_done(registry, signature, run):
            return done
        registry.folder.require_create()
        reigning = registry.champion()
        champion = registry.load(reigning) if reigning else None
        origin = registry.resolve(settings.warm_start) if settings.warm_start and reigning else None
        checkpoint = registry.checkpoint(digest(signature, prints, origin, reigning))
        source = Source.of_files(files, job.reading, named_columns(settings), engine)
        parent, earlier = registry.load(origin) if origin else None, champion.split if champion else None
        fitted = fit(source, settings, engine, run, parent=parent, earlier=earlier, checkpoint=checkpoint)
        verdict = run.stage("gate", partial(judge, fitted, champion, job.gate, source, engine))
    if not champion and not verdict["passed"]:
        verdict["reason"] = verdict["reason"].removesuffix(WAITS).strip()
        run.warn(
            f"A first version always becomes champion, but this one would not pass the gate. {verdict['reason']}"
        )
    record = fitted.record | {
        "settings": json.loads(without_credentials(json.dumps(settings.model_dump()))),
        "signature": signature,
        "run": run.id,
        "parent": origin,
        "inputs": [
            {"url": f.url, "size": f.size, "fingerprint": p} for f, p in zip(files, prints, strict=True)
        ],
        "drift": verdict.pop("drift", []),
        "gate": {"champion": reigning, "champion_metrics": None} | verdict,
        "warnings": run.warnings,
    }
    version = run.stage("save version", partial(registry.commit, fitted.model, record))
    checkpoint.clear()
    return record | {
        "version": version,
        "promoted": _promote(registry, version, record, run),
        "unchanged": False,
    }


def _already_done(registry: Registry, signature: str, run: Run) -> dict[str, Any] | None:
    """The newest version, if it is what this scheduled run would make, or what this run made before a crash."""
    if not (run.scheduled or run.id) or not (versions := registry.versions()):
        return None
    record = registry.record(versions[-1])
    ours = bool(run.id) and record.get("run") == run.id
    if record.get("signature") != signature or not (run.scheduled or ours):
        return None
    # A crash may have come between saving it and promoting it. One that was rolled back stays so.
    crowned = any(entry["version"] == versions[-1] for entry in registry.log())
    pending = not crowned and registry.champion() == record["gate"]["champion"]
    promoted = _promote(registry, versions[-1], record, run) if pending else ours and crowned
    return record | {"promoted": promoted, "unchanged": not (ours or promoted)}


def _promote(registry: Registry, version: int, record: dict[str, Any], run: Run) -> bool:
    gate = record["gate"]
    if gate["passed"]:
        try:
            registry.promote(version, gate["reason"], replacing=gate["champion"])
        except Conflict as conflict:
            run.warn(f"{conflict} Version {version} was not judged against it. {WAITS}")
    return registry.champion() == version
