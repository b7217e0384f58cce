"""Scoring, exactly once: find what is new, score it into staged parts, check it, and publish it."""

import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import starmap
from typing import Any

from nncore import sources
from nncore.arrays import memory
from nncore.arrays.connect import engine_for
from nncore.arrays.engine import Engine
from nncore.errors import Unfinished, UserError, listing
from nncore.evaluation import drift
from nncore.features.columns import ColumnSpec
from nncore.features.drift_counts import DriftCounts
from nncore.run import Noting, Run, task
from nncore.scoring import outputs, owner, tables
from nncore.scoring.carry import carry, unserved
from nncore.scoring.changes import narrowed
from nncore.scoring.hold import Finding, Held, Holds
from nncore.scoring.judge import Judge
from nncore.scoring.outcome import Scored
from nncore.scoring.piece import EXAMPLES, Scorer, total_counts
from nncore.scoring.plan import Plan, plan
from nncore.scoring.pools import Sample
from nncore.scoring.publish import commit
from nncore.scoring.stage import Staged, stage
from nncore.sources.files import File, skipped
from nncore.spec import Pipeline
from nncore.store import parts, runs, scores
from nncore.store.folder import digest
from nncore.store.registry import Registry
from nncore.store.scores import ScoreFolder
from nncore.store.served import Problem, folder_of
from nncore.store.state import DAMAGED, Input, State, with_versions

WAITING = "It is still being written, or was cut short."


@dataclass(frozen=True, eq=False)
class Scoring:
    """What the steps of a scoring flow share. The run holds the lock on the score folder throughout."""

    job: Pipeline
    run: Noting
    engine: Engine
    out: ScoreFolder
    files: list[File]
    version: int
    registry: Registry
    recipe: str
    #: The versions whose scores may stay, and whether even theirs are to be replaced.
    approved: set[int]
    rescore: bool
    #: The folder's state as it was stored, the parts of it that were found damaged, and its state without them.
    stored: State
    damaged: list[str]
    before: State

    @cached_property
    def scorer(self) -> Scorer:
        """It is made when first needed, so a run with nothing to do never loads the model."""
        last = parts.unpack(self.stored.schema)[-1] if self.stored.schema else None
        return Scorer(
            self.registry.load(self.version).at_threshold(self.job.score.threshold),
            self.version,
            self.job.score,
            self.before.settings,
            self.out.folder,
            on_cluster=bool(self.job.scheduler),
            scored_at=time.time_ns() // 1000,
            undated=last is not None and (last.name != parts.SCORED_AT or last.nullable),
        )


@contextmanager
def opened(job: Pipeline, run: Run) -> Iterator[Scoring]:
    """Lock the score folder, finish what a crash left undone, and fix the version to score with."""
    settings, run = job.score, Noting(run)
    if not (settings.data and settings.out):
        raise UserError(
            "Scoring needs `data` and `out` under `score`: the rows, and a place for their scores."
        )
    (registry, ref), folder = Registry.parse(job.model), folder_of(settings.out)
    choose = partial(registry.resolve, ref)
    choose()
    with runs.noting_failure(folder, None):
        outputs.check_settings(settings, run.scheduled)
    files: list[File] | None = None
    with ExitStack() as stack:

        def listed() -> list[File]:
            found = stack.enter_context(sources.listed(settings, job.reading, run.warn, allow_empty=True))
            return [*map(tables.stamped, found)]

        def waiting() -> None:
            nonlocal files
            run.warn(f"Another run is writing to {folder.shown()}. This one waits for it.")
            files = None  # The listing will be old.

        with runs.noting_failure(folder, None):  # A query runs only once, so it waits for the lock.
            files = None if settings.query else listed()
        out = stack.enter_context(scores.opened(folder, waiting))
        owner.refuse_other_registry(out.stored(), registry, job, folder)
        stored = with_versions(folder, out.stored())
        version = out.fix_version(digest(run.id, registry.url, ref), choose) if run.id else choose()
        if version not in (approved := registry.approved()):
            if ref != "champion":
                owner.refuse_unapproved(stored, registry, version, folder)
            else:  # It was rolled back since this run's first attempt.
                version = choose()
        runs.note_start(folder, version)
        with runs.noting_failure(folder, version), engine_for(job.memory, job.scheduler) as engine:
            outputs.check(settings, folder, stored, run.warn)
            files = listed() if files is None else files
            if not files:
                run.warn(" ".join(["There is no file to score.", *filter(None, map(skipped, settings.data))]))
            checksum, damaged = registry.summary(version)["checksum"], out.set_aside_damaged(stored)
            before = replace(
                out.recover(stored),
                registry=registry.checksums([1]) | {version: checksum},
                follows_champion=stored.follows_champion or ref == "champion",
                settings=owner.settings_of(job, files),
                identity=stored.identity or uuid.uuid4().hex,
            )
            recipe, rescore = (
                owner.recipe_of(job, files, version, checksum),
                settings.rescore or ref != "champion",
            )
            yield Scoring(
                job,
                run,
                engine,
                out,
                files,
                version,
                registry,
                recipe,
                approved,
                rescore,
                stored,
                damaged,
                before,
            )


@task
def ingest(this: Scoring) -> Plan:
    """Find which of the listed files are new or changed, or have scores that may not stay."""

    def stands(one: Input) -> bool:
        if this.rescore:
            return one.recipe == this.recipe
        return this.approved.issuperset(one.rows_by_version()) or not one.parts

    return plan(this.files, this.before.inputs, this.out.folder, this.recipe, stands, this.engine)


@task
def score(this: Scoring, work: Plan) -> Scored:
    """Score the planned files into staged parts, and judge the drift of each."""
    settings = this.job.score
    holds = Holds.read(this.out.folder, digest(this.recipe, settings.drift, sorted(settings.drift_exempt)))
    held, staged, counts, findings = holds.standing(work.todo), Staged(), DriftCounts(), list[Finding]()
    carriers = [one for one in tables.leaving(work) if one.digests and one.recipe]
    carriers = [one for one in carriers if one.recipe == this.recipe or not this.rescore]
    if todo := [file for file in work.todo if file.url not in held]:
        model = this.scorer.model
        judge = Judge(model, settings.drift_exempt, settings.drift == "block", holds)
        columns = len(model.specs) + len(settings.keep)
        need = memory.for_scoring(model.network.sizes, model.network.flat.itemsize, columns)
        this.engine.reserve(need, f"Scoring with version {this.version}", "use a smaller model")
        earlier = {one.basis: [*starmap(ColumnSpec, this.before.bases[one.basis])] for one in carriers}
        scorer = replace(this.scorer, earlier=dict(sorted(earlier.items())))
        staged = stage(replace(work, todo=todo), scorer, this.job.reading, this.out, this.engine, this.run)
        counts = total_counts(staged.receipts)
        overall = drift.findings(model, counts, settings.drift_exempt, todo[-1].url)
        changed, samples = unserved(this.out.folder, this.before, carriers, staged), []
        for file in (file for file in todo if file.url in staged.inputs):
            sample = Sample(staged.inputs[file.url], staged.by_input[file.url], tables.fixed_columns(file))
            if file.url in changed:
                sample = narrowed(sample, file, changed[file.url], model, this.job.reading, this.engine)
            samples.append(sample)
        holds = judge.judge(samples, overall)
        if judge.against:  # Mixed with the others' rows, a broken feed would be told a second time, as drift.
            others = total_counts(staged.without(judge.against).receipts)
            overall = drift.findings(model, others, settings.drift_exempt, todo[-1].url)
        findings = [finding for finding, _ in judge.against.values()]
        findings += [finding for finding in overall if not finding["broken"]]
        for url, (finding, fault) in judge.against.items() if settings.drift != "warn" else ():
            one = staged.inputs[url]
            held[url] = Held(
                one.size, one.stamp, one.fingerprint, holds.terms, fault, finding["message"], one.table
            )
    findings[:0] = [holds.faults[one.fault].finding for one in held.values() if one.fault in holds.faults]
    first: dict[tuple[str, str], Finding] = {}
    for finding in findings:
        first.setdefault((finding["column"], finding["measure"]), finding)
    scored = Scored(staged.without(held), dict(sorted(held.items())), holds, counts, list(first.values()))
    if withheld := tables.withheld(this.files, work, scored, may_empty=settings.drift == "warn"):
        return withheld
    old = [one for one in carriers if one.url in scored.staged.inputs or one.url in work.gone]
    staged, carried = carry(
        this.out.folder, this.before, old, scored.staged, {this.version} if this.rescore else this.approved
    )
    return replace(scored, staged=staged, gone=work.gone, carried=carried)


@task
def publish(this: Scoring, work: Plan, scored: Scored) -> dict[str, Any]:
    """Make the staged parts visible. `Unfinished` names the bad and the held files once the others are published."""
    staged, held, run, folder = scored.staged, scored.held, this.run, this.out.folder
    gone = [work.inputs[url] for url in scored.gone]
    replaced = sum(
        one.rows for one in [*gone, *filter(None, map(work.inputs.get, staged.inputs))] if one.table
    )
    work = replace(work, inputs=work.inputs.copy())
    for one in gone:
        del work.inputs[one.url]
    if files := sum(not one.table for one in gone):
        run.warn(f"The table takes the place of the files that were scored before. Superseded: {files:,}.")
    lost = _lost(this.damaged, this.stored, work, run)
    unsettled = {file.url: file for file in work.todo if file.url not in staged.inputs}
    explained = {*held, *staged.failures, *scored.deferred}
    if waiting := [file for url, file in unsettled.items() if url not in explained]:
        names = listing(file.name for file in waiting)
        run.warn(f"Still being written, or cut short: {names}. Each is scored once it is whole.")
    for finding in scored.drift[:EXAMPLES]:
        if all(finding["message"] != one.reason for one in held.values()):  # The failure tells those.
            run.warn(finding["message"])
    if scored.holds.inputs or work.todo or held:
        scored.holds.only(held, {file.url for file in this.files}.difference(unsettled)).write(folder)
    if staged.inputs or this.before.inputs or not (staged.failures or held):
        staged = commit(this.out, this.before, work, staged, scored.carried, lambda: this.scorer, this.engine)
        this.out.mark(complete=not (waiting or lost or held or staged.failures))
    elif held:
        this.out.discard_staged()
    state, listed = this.out.stored(), {file.url for file in this.files}
    if this.stored.settings not in ("", this.before.settings) and not this.rescore and work.inputs:
        run.warn(
            "`threshold`, `reasons`, `keep`, `raw`, `where` or `reading` has changed. Rows that were scored before "
            "stay as they were served. To score them again, run once with `rescore`."
        )
    settings = {one.settings for one in state.inputs if one.url in listed} - {"", this.before.settings}

    scored, rows = replace(scored, staged=staged), state.rows_by_version()
    others, failure = rows.keys() - {this.version}, scored.failure(lost, len(this.files))
    result = {
        "version": this.version,
        **(this.scorer.model.thresholds() if staged.inputs else {}),
        **scored.result(folder),
        **outputs.deliver(this.job.score, this.out, run.warn),
        "of_table": bool(this.files) and all(file.snapshot for file in this.files),
        "snapshots": sources.snapshots(this.files),
        "rows_live": sum(rows.values()),
        "rows_superseded": replaced - scored.carried.rows,
        "other_settings": bool(settings),
        "files_skipped": len(this.files) - len(work.todo),
        "files_waiting": len(waiting),
        "rows_of_older_versions": sum(rows[version] for version in others),
        "rows_of_withdrawn_versions": sum(rows[version] for version in others - this.approved),
        "warnings": run.warnings,
    }
    runs.note_end(
        folder,
        this.version,
        failure,
        waiting=[Problem(file.url, WAITING) for file in waiting],
        held=[Problem(url, one.reason) for url, one in held.items()],
        bad=[*starmap(Problem, staged.failures.items())],
        rows_by_version=rows,
        **({"drift": [finding["message"] for finding in scored.drift[:EXAMPLES]]} if work.todo else {}),
    )
    if failure:
        raise Unfinished(failure, result)
    return result


def _lost(damaged: list[str], stored: State, work: Plan, run: Run) -> list[str]:
    """Warn of the damaged parts. Returns a message for each input whose scores cannot be made again."""
    if not damaged:
        return []
    run.warn(f"Damaged parts were moved to {DAMAGED}: {listing(damaged)}. Their inputs are scored again.")
    hit = {one.url for one in stored.inputs if not set(damaged).isdisjoint(one.parts)}
    gone = hit.intersection(work.inputs).difference(file.url for file in work.todo)
    return [
        f"Scores of {url} were in a damaged part, and that file is not among the inputs. Score it again."
        for url in sorted(gone)
    ]
