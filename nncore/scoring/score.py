"""Scoring, exactly once: find what is new, score it into staged parts, check it, and publish it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

from nncore.arrays import memory
from nncore.arrays.connect import engine_for
from nncore.arrays.engine import Engine
from nncore.errors import Unfinished, UserError, listing
from nncore.evaluation import drift
from nncore.run import Noting, Run, task
from nncore.scoring.owner import recipe_of, refuse_other_registry
from nncore.scoring.piece import EXAMPLES, Scorer
from nncore.scoring.plan import Plan, list_inputs, plan
from nncore.scoring.publish import commit
from nncore.scoring.stage import Staged, count_rejects, stage
from nncore.sources.files import File, skipped
from nncore.spec import Pipeline
from nncore.store import scores
from nncore.store.folder import Folder, digest
from nncore.store.registry import Registry
from nncore.store.scores import ScoreFolder
from nncore.store.state import REJECTS, SUPERSEDED, State


@dataclass(frozen=True, eq=False)
class Scoring:
    """What the steps of a scoring flow share. The run holds the lock on the score folder throughout."""

    job: Pipeline
    run: Noting
    engine: Engine
    out: ScoreFolder
    files: list[File]
    version: int
    #: It loads the model when first called, so a run with nothing to do never loads it.
    scorer: Callable[[], Scorer]
    recipe: str
    #: The folder's state as it was stored, the parts of it that were found damaged, and its state without them.
    stored: State
    damaged: list[str]
    before: State


class Scored(NamedTuple):
    staged: Staged
    drift: list[dict[str, Any]]


@contextmanager
def opened(job: Pipeline, run: Run) -> Iterator[Scoring]:
    """Lock the score folder, finish what a crash left undone, and fix the version to score with."""
    settings, run = job.score, Noting(run)
    if not (settings.data and settings.out):
        raise UserError(
            "Scoring needs `data` and `out` under `score`: the rows, and a place for their scores."
        )
    (registry, ref), folder = Registry.parse(job.model), Folder.at(settings.out)
    choose = partial(registry.resolve, ref)
    choose()
    files = list_inputs(settings.data, folder, run.scheduled)
    waiting = partial(run.warn, f"Another run is writing to {folder.shown()}. This one waits for it.")
    with scores.opened(folder, waiting) as out, engine_for(job.memory, job.scheduler) as engine:
        stored = out.stored()
        refuse_other_registry(stored, registry, job, folder)
        if run.warnings:  # It waited, so the listing is old.
            files = list_inputs(settings.data, folder, run.scheduled)
        if not files:
            run.warn(" ".join(["There is no file to score.", *filter(None, map(skipped, settings.data))]))
        version = out.fix_version(digest(run.id, registry.url, ref), choose) if run.id else choose()
        scorer = cache(lambda: Scorer(registry.load(version), version, settings, folder, bool(job.scheduler)))
        checksum, damaged = registry.summary(version)["checksum"], out.set_aside_damaged(stored)
        before = replace(out.recover(), registry=registry.checksums([1]) | {version: checksum})
        recipe = recipe_of(job, version, checksum)
        yield Scoring(job, run, engine, out, files, version, scorer, recipe, stored, damaged, before)


@task
def ingest(this: Scoring) -> Plan:
    """Find which of the listed files are new or changed."""
    return plan(
        this.files, this.before.inputs, this.out.folder, this.recipe, this.job.score.rescore, this.engine
    )


@task
def score(this: Scoring, work: Plan) -> Scored:
    """Score the planned files into staged parts, and measure their drift."""
    if not work.todo:
        return Scored(Staged(), [])
    settings, model = this.job.score, this.scorer().model
    need = memory.for_scoring(
        model.network.sizes, model.network.flat.itemsize, len(model.specs) + len(settings.keep)
    )
    this.engine.reserve(need, f"Scoring with version {this.version}", "use a smaller model")
    staged = stage(work, this.scorer(), this.job.reading, this.out, this.engine, this.run)
    drifted = drift.compare(model.reference, staged.drift_counts) if model.reference else []
    return Scored(staged, this.out.hold(staged.stems, drifted) if settings.drift == "block" else drifted)


@task
def publish(this: Scoring, work: Plan, scored: Scored) -> dict[str, Any]:
    """Make the staged parts visible. If some files are bad, `Unfinished` names them once the others are published."""
    (staged, drifted), run, files, folder = scored, this.run, this.files, this.out.folder
    lost, settled = _lost(this.damaged, this.stored, work, run), staged.inputs.keys() | staged.failures.keys()
    if unfinished := [file.name for file in work.todo if file.url not in settled]:
        run.warn(
            f"Still being written, or cut short: {listing(unfinished)}. Each is scored once it is whole."
        )
    for finding in drifted[:EXAMPLES]:
        run.warn(finding["message"])
    if blocked := bool(drifted) and this.job.score.drift == "block":
        run.warn("The new scores are held back for drift. To publish them, run again with `drift: warn`.")
    elif staged.inputs or this.before.inputs or not staged.failures:
        staged = commit(this.out, this.before, work, staged, this.scorer, this.engine)
        this.out.mark(complete=not (unfinished or lost or staged.failures))

    counts, rejected = staged.drift_counts.columns, count_rejects(staged.receipts)[0]
    result = {
        "version": this.version,
        **(this.scorer().model.thresholds() if work.todo else {}),
        "rows": sum(receipt.rows for receipt in staged.receipts if not receipt.reused),
        "files_scored": len(staged.inputs),
        "files_skipped": len(files) - len(work.todo),
        "files_waiting": len(unfinished),
        "files_failed": len(staged.failures),
        "failures": [{"file": url, "reason": reason} for url, reason in staged.failures.items()],
        "out": folder.shown(),
        "rejects": {
            "count": rejected,
            "examples": [line for receipt in staged.receipts for line in receipt.examples][:EXAMPLES],
            "folder": folder.shown(REJECTS) if rejected and not blocked else "",
        },
        "unseen": {name: int(count.unseen) for name, count in counts.items() if count.unseen},
        "missing": {name: int(count.missing) for name, count in counts.items() if count.missing},
        "drift": drifted,
        "published": not blocked,
        "warnings": run.warnings,
    }
    if not (problems := [*lost, *staged.failures.values()]):
        return result
    lines = problems[:EXAMPLES]
    if staged.failures:
        lines.append(
            f"Files not scored: {len(staged.failures):,} of {len(files):,}. Mend or remove them. "
            "The next run tries them again."
        )
    raise Unfinished("\n".join(lines), result)


def _lost(damaged: list[str], stored: State, work: Plan, run: Run) -> list[str]:
    """Warn of the damaged parts. Returns a message for each input whose scores cannot be made again."""
    if not damaged:
        return []
    run.warn(f"Damaged parts were moved to {SUPERSEDED}: {listing(damaged)}. Their inputs are scored again.")
    hit = {one.url for one in stored.inputs if not set(damaged).isdisjoint(one.parts)}
    gone = hit.intersection(work.inputs).difference(file.url for file in work.todo)
    return [
        f"Scores of {url} were in a damaged part, and that file is not among the inputs. Score it again."
        for url in sorted(gone)
    ]
