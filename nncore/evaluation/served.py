"""How the scores that were served did, once their outcomes are known: in all, by version and by period."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import pyarrow as pa

from nncore.arrays.machine import BASE_BYTES, THREAD_BYTES
from nncore.errors import UserError, listing
from nncore.evaluation.by_segment import BySegment
from nncore.evaluation.evaluate import Evaluation, note
from nncore.evaluation.join import joining
from nncore.evaluation.labelled import Bundle, Skipped
from nncore.evaluation.segments import Segments, grouped, period_for, period_starts
from nncore.evaluation.served_figures import AnyJudge, judge_for
from nncore.evaluation.served_scores import Scores
from nncore.features.buffers import from_numpy, to_numpy
from nncore.features.columns import ColumnSpec
from nncore.features.dates import DAY
from nncore.network.theta import Array
from nncore.run import task
from nncore.sources.convert import convert
from nncore.store.folder import Folder
from nncore.store.served import folder_of, served_parts
from nncore.store.state import read_state

KNOWN_AT = "known_at"
#: A scoring run may move a part while it is read. The evaluation then begins again, at most so many times.
ATTEMPTS = 4
#: What the registry's track keeps: the figures in all, and of each version and period.
NOTED = ("served", "by_version", "period", "by_period")


@task
def join_outcomes(this: Evaluation, pieces: list[Bundle]) -> dict[str, Any] | None:
    """The figures of the served scores. None if nobody asked for them, there are none, and the version can be run."""
    settings, folder = this.job.evaluate, folder_of(this.scores)
    _check(this, folder)
    result = _attempted(this, folder, pieces)
    if "rows" in result:
        _warn(this, result)
        if not this.is_pinned:
            note(this, {key: result[key] for key in (*NOTED, *result["by_version"][0]) if key != "version"})
        return result | {"warnings": this.run.warnings}
    if not settings.scores and this.has_features:
        return None
    reason = _why_none(result, folder)
    if settings.scores and not this.run.scheduled:
        raise UserError(reason)
    return {"skipped": reason}


def _check(this: Evaluation, folder: Folder) -> None:
    settings = this.job.evaluate
    if settings.importance or settings.learning_curve or settings.lam:
        raise UserError(
            "`importance`, `learning_curve` and `lambda` need a version to be run on whole rows, but `scores` "
            "judges what was served. Leave out one or the other."
        )
    if not this.model.id:
        raise UserError(
            f"Version {this.version} has no id column, so its scores cannot be joined to outcomes. Train with `id`."
        )
    theirs = read_state(folder).registry
    if any(theirs[version] != ours for version, ours in this.registry.checksums(list(theirs)).items()):
        raise UserError(
            f"The scores in {folder.shown()} were not made by the versions of {this.registry.url}. "
            "Name the registry that made them with `model`."
        )


def _attempted(
    this: Evaluation, folder: Folder, pieces: list[Bundle], left: int = ATTEMPTS
) -> dict[str, Any]:
    parts = served_parts(folder)
    try:
        return _judged(Scores(this, folder, parts), pieces) if parts else {}
    except FileNotFoundError:
        if left == 1:
            raise
        return _attempted(this, folder, pieces, left - 1)


def _judged(scores: Scores, pieces: list[Bundle]) -> dict[str, Any]:
    """With no `rows` if no outcome has a score that can be judged."""
    this, skipped, cells, by_segment = scores.this, list[Skipped](), dict[tuple[str, int], Any](), BySegment()
    by = this.job.evaluate.by
    of_outcomes = this.segments(pieces) if this.names.match(by) else None
    with joining(this.engine.budget - BASE_BYTES - THREAD_BYTES, this.engine.threads) as join:
        join.add("scores", scores.ids())
        of_scores = scores.segments(by) if by and not of_outcomes else None
        judge = judge_for(
            this.model.target, [*scores.targets.values()], [] if scores.are_known else [*scores.columns]
        )
        join.add("outcomes", _outcomes(this, judge, of_outcomes, pieces, skipped))
        counts = join.match()
        if (span := join.span()) is None:
            return counts
        unit = period_for(span / DAY).replace("year", "month")
        for matches, served in scores.chosen(join, judge, [of_scores.spec.name] if of_scores else []):
            codes = _codes(of_scores, served) if of_scores else to_numpy(matches["segment"])
            served = served.select(judge.columns(served.schema.names))
            # One number for each pair of period and version.
            keys = period_starts(to_numpy(matches["time"]), unit) << 32 | to_numpy(matches["version"])
            for key, rows in grouped(keys):
                cell, own = (str(np.datetime64(key >> 32, "D")), key & 0xFFFFFFFF), from_numpy(rows)
                guess, weights = (
                    scores.targets.get(cell[1], this.model.target),
                    to_numpy(matches["weight"])[rows],
                )
                judged = served.take(own), matches["label"].take(own), weights, guess
                figures = judge.figures(*judged)
                cells[cell] = cells[cell] + figures if cell in cells else figures
                if by:
                    by_segment += BySegment.of_scores(judge, *judged, codes[rows])
    by_version = {
        version: reduce(add, (figures for (_, own), figures in cells.items() if own == version))
        for version in sorted({version for _, version in cells})
    }
    target, whole = judge.target, reduce(add, by_version.values())
    return {
        "served": True,
        "version": this.version,
        "scores": scores.folder.shown(),
        **({"positive": target.names[target.positive]} if target.is_binary else {}),
        **whole.metrics(target),
        "by_version": [{"version": v} | figures.metrics(target) for v, figures in by_version.items()],
        "period": unit,
        "by_period": [
            {"period": day, "version": v} | cells[day, v].metrics(target) for day, v in sorted(cells)
        ],
        **by_segment.report(of_outcomes or of_scores, target),
        **whole.plotted(target),
        **counts,
        **reduce(add, skipped).report(this.job.evaluate.rejects, this.run),
    }


def _codes(segments: Segments, scores: pa.RecordBatch) -> Array:
    """Parts from before a column was kept lack it."""
    spec = segments.spec
    column = scores[spec.name] if spec.name in scores.schema.names else pa.nulls(len(scores))
    return segments.codes(convert(column, spec).array)


def _outcomes(
    this: Evaluation, judge: AnyJudge, segments: Segments | None, pieces: list[Bundle], skipped: list[Skipped]
) -> Iterator[pa.Table]:
    id_, known = ColumnSpec(this.model.id, "id"), ColumnSpec(KNOWN_AT, "date", optional=True)
    reader, position = replace(this.reader, specs=(id_, known), extra=(segments.spec,) if segments else ()), 0
    for bundle in pieces:
        for batch, left_out in reader.read(bundle):
            skipped.append(left_out)
            if batch.rows:
                columns = [
                    batch.columns[id_].view(pa.large_binary()),
                    from_numpy(np.arange(position, position := position + batch.rows)),
                    batch.columns[known].view(pa.int64()),
                    judge.packed(batch.columns[reader.label], batch.url),
                    from_numpy(np.ones(batch.rows) if batch.weights is None else batch.weights),
                    from_numpy(
                        segments.codes(batch.columns[segments.spec])
                        if segments
                        else np.zeros(batch.rows, np.int32)
                    ),
                ]
                yield pa.table(columns, ["id", "position", "known", "label", "weight", "segment"])


def _warn(this: Evaluation, result: dict[str, Any]) -> None:
    if conflicting := result["conflicting"]:
        this.run.warn(
            f"Ids with outcomes that disagree: {conflicting:,}. The last of each was taken. If an id has a new "
            f"outcome from time to time, give the outcomes a column {KNOWN_AT!r}."
        )
    present = set(this.registry.versions())
    if pruned := [each["version"] for each in result["by_version"] if each["version"] not in present]:
        this.run.warn(
            f"Any scores of their own training rows cannot be left out for pruned versions: {listing(pruned)}."
        )


def _why_none(counts: dict[str, int], folder: Folder) -> str:
    if not counts:
        return f"Nothing to evaluate: {folder.shown()} holds no scores."
    if trained := counts["trained_on"]:
        return (
            f"Nothing to evaluate: all {trained:,} outcomes with a score in {folder.shown()} are of ids that the "
            f"scoring version was trained on. If these are new outcomes of the same ids, give them a column "
            f"{KNOWN_AT!r} with the time at which each became known."
        )
    if unmatched := counts["unmatched"]:
        return (
            f"Nothing to evaluate: none of the {unmatched:,} outcomes has a score in {folder.shown()}. "
            f"Check that the ids are the same, and that any {KNOWN_AT!r} is later than the scores."
        )
    return "Nothing to evaluate: no outcome has a label."
