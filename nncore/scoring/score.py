"""Scoring, exactly once: find what is new, score it out of sight, check it, and publish it."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

from nncore.arrays import memory
from nncore.arrays.engine import engine_for
from nncore.errors import Unfinished, UserError, listing
from nncore.evaluation import drift
from nncore.run import Noting, Run
from nncore.scoring.owner import recipe_of, refuse_other_registry
from nncore.scoring.piece import EXAMPLES, Scorer
from nncore.scoring.plan import Plan, list_inputs, plan
from nncore.scoring.publish import publish
from nncore.scoring.stage import Staged, stage
from nncore.sources.files import skipped
from nncore.spec import Pipeline
from nncore.store.folder import Folder, digest
from nncore.store.registry import Registry
from nncore.store.scores import REJECTS, SUPERSEDED, State, opened


def score(job: Pipeline, run: Run, version: int | None = None) -> dict[str, Any]:
    """Bring the scores in `job.score.out` up to date with the inputs and the model.

    If some files are bad, the others are published, and then `Unfinished` names the bad ones.
    """
    settings, run = job.score, Noting(run)
    if not (settings.data and settings.out):
        raise UserError(
            "Scoring needs `data` and `out` under `score`: the rows, and a place for their scores."
        )
    registry, ref = Registry.parse(job.model)
    registry.resolve(ref if version is None else version)
    folder = Folder.at(settings.out)
    files = list_inputs(settings.data, folder, run.scheduled)

    waiting = partial(run.warn, f"Another run is writing to {folder.shown()}. This one waits for it.")
    with opened(folder, waiting) as out, engine_for(job.memory, job.scheduler) as engine:
        stored = out.stored()
        refuse_other_registry(stored, registry, job, folder)
        if run.warnings:  # It waited, so the listing is old.
            files = list_inputs(settings.data, folder, run.scheduled)
        if not files:
            run.warn(" ".join(["There is no file to score.", *filter(None, map(skipped, settings.data))]))
        if version is None:
            choose = partial(registry.resolve, ref)
            version = out.fix_version(digest(run.id, registry.url, ref), choose) if run.id else choose()
        # A run with nothing to do never loads the model.
        scorer = cache(lambda: Scorer(registry.load(version), version, settings, folder, bool(job.scheduler)))
        checksum = registry.summary(version)["checksum"]
        recipe = recipe_of(job, version, checksum)

        damaged = out.set_aside_damaged(stored)
        before = replace(out.recover(), registry=registry.checksums([1]) | {version: checksum})
        work = run.stage(
            "ingest", partial(plan, files, before.inputs, folder, recipe, settings.rescore, engine)
        )
        lost = _lost(damaged, stored, work, run)
        staged, drifted = Staged(), []
        if work.todo:
            network, columns = scorer().model.network, len(scorer().model.specs) + len(settings.keep)
            need = memory.for_scoring(network.sizes, network.flat.itemsize, columns)
            engine.reserve(need, f"Scoring with version {version}", "use a smaller model")
            scoring = partial(stage, work, scorer(), job.reading, out, engine, run)
            staged = run.stage("score", scoring, f"with version {version}")
            if reference := scorer().model.reference:
                drifted = drift.compare(reference, staged.drift_counts)
            if settings.drift == "block":
                drifted = out.hold(staged.stems, drifted)
        settled = staged.inputs.keys() | staged.failures.keys()
        if unfinished := [file.name for file in work.todo if file.url not in settled]:
            run.warn(
                f"Still being written, or cut short: {listing(unfinished)}. Each is scored once it is whole."
            )
        for finding in drifted[:EXAMPLES]:
            run.warn(finding["message"])

        if blocked := bool(drifted) and settings.drift == "block":
            run.warn("The new scores are held back for drift. To publish them, run again with `drift: warn`.")
        elif staged.inputs or before.inputs or not staged.failures:
            staged = run.stage("publish", partial(publish, out, before, work, staged, scorer, engine))
            out.mark(complete=not (unfinished or lost or staged.failures))

    counts = staged.drift_counts.columns
    result = {
        "version": version,
        "rows": sum(receipt.rows for receipt in staged.receipts if not receipt.reused),
        "files_scored": len(staged.inputs),
        "files_skipped": len(files) - len(work.todo),
        "files_waiting": len(unfinished),
        "files_failed": len(staged.failures),
        "failures": [{"file": url, "reason": reason} for url, reason in staged.failures.items()],
        "out": folder.shown(),
        "rejects": {
            "count": staged.rejected,
            "examples": [line for receipt in staged.receipts for line in receipt.examples][:EXAMPLES],
            "folder": folder.shown(REJECTS) if staged.rejected and not blocked else "",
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
    """Tell of the damaged parts. Returns a message for each input whose scores cannot be made again."""
    if not damaged:
        return []
    run.warn(f"Damaged parts were moved to {SUPERSEDED}: {listing(damaged)}. Their inputs are scored again.")
    hit = {one.url for one in stored.inputs if not set(damaged).isdisjoint(one.parts)}
    gone = hit.intersection(work.inputs).difference(file.url for file in work.todo)
    return [
        f"Scores of {url} were in a damaged part, and that file is not among the inputs. Score it again."
        for url in sorted(gone)
    ]
