"""How the scores that were served did, once their outcomes are known: in all, by version and by period."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, lru_cache, reduce
from operator import add
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nncore import sources
from nncore.arrays.machine import BASE_BYTES, THREAD_BYTES
from nncore.errors import UserError, listing
from nncore.evaluation.evaluate import Evaluation, note
from nncore.evaluation.join import Join, joining
from nncore.evaluation.labelled import Bundle, Reader, Skipped
from nncore.evaluation.overlap import trained_rows
from nncore.evaluation.served_figures import Figures, Judge
from nncore.features.buffers import from_numpy, to_numpy
from nncore.features.columns import ColumnSpec
from nncore.features.dates import DAY
from nncore.features.target import Target
from nncore.features.trained_rows import Hashes, id_hashes
from nncore.network.theta import Array
from nncore.run import task
from nncore.sources.convert import convert
from nncore.store.folder import Folder
from nncore.store.parts import MODEL_VERSION
from nncore.store.served import served_parts
from nncore.store.state import read_state

SCORED_AT, KNOWN_AT = "scored_at", "known_at"
#: Scores that span up to so many days are reported by day, and by week; longer spans by month.
DAILY_DAYS, WEEKLY_DAYS = 31, 183
#: So many ids are read at once, and so many probabilities.
ID_ROWS, CELLS = 2**18, 2**21
#: A scoring run may move a part while it is read. The evaluation then begins again, at most so many times.
ATTEMPTS = 4
NOTED = ("served", "rows", "log_loss", "auc", "accuracy", "guess_log_loss", "by_version", "by_period")


@task
def join_outcomes(this: Evaluation, pieces: list[Bundle]) -> dict[str, Any] | None:
    """The figures of the served scores. None if nobody asked for them, there are none, and the version can be run."""
    settings, folder = this.job.evaluate, Folder.at(this.scores)
    _check(this, folder)
    result = _attempted(this, folder, pieces)
    if "rows" in result:
        _warn(this, result)
        if not this.is_pinned:
            note(this, {key: result[key] for key in NOTED})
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


@dataclass(eq=False)
class Scores:
    """The served parts. They are read twice: their ids for the join, and then the scores that it chose."""

    this: Evaluation
    folder: Folder
    parts: list[str]

    def __post_init__(self) -> None:
        #: The rows of each part, the columns of any, and the classes of each version, once the ids are read.
        self.rows: list[int] = []
        self.columns: dict[str, None] = {}
        self.targets: dict[int, Target] = {}
        #: Whether every version is still in the registry.
        self.are_known = True
        self._trained = lru_cache(maxsize=8)(self._load)

    def ids(self) -> Iterator[pa.Table]:
        spec, position = ColumnSpec(self.this.model.id, "id"), 0
        for name in self.parts:
            self.this.run.progress("Reading scores", len(self.rows), len(self.parts))
            with self.folder.open(name) as file:
                part = pq.ParquetFile(file)
                names = part.schema_arrow.names
                self.rows.append(part.metadata.num_rows)
                self.columns |= dict.fromkeys(names)
                if id_ := sources.Names(names).match(spec.name):
                    first, wanted = position, [id_, MODEL_VERSION, *[SCORED_AT] * (SCORED_AT in names)]
                    for batch in part.iter_batches(ID_ROWS, columns=wanted, use_threads=False):
                        yield self._keyed(batch, convert(batch[id_], spec)[0], first)
                        first += len(batch)
            position += self.rows[-1]

    def _keyed(self, batch: pa.RecordBatch, ids: pa.Array, first: int) -> pa.Table:
        versions, trained = to_numpy(batch[MODEL_VERSION]), np.zeros(len(batch), bool)
        times = np.zeros(len(batch), np.int64)
        # In format 1, a kept column may have this name.
        if SCORED_AT in batch.schema.names and pa.types.is_timestamp(batch[SCORED_AT].type):
            times[:] = to_numpy(batch[SCORED_AT].cast(pa.timestamp("us", "UTC"), safe=False), 0)
        hashes = id_hashes(ids)
        for version in np.unique(versions).tolist():
            own = versions == version
            trained[own] = self._trained(version).recognised(hashes[own]).rows
            if (
                untimed := own & (times == 0)
            ).any():  # Format 1 has no times. A score is no older than its version.
                times[untimed] = self._created[version]
        columns = np.arange(first, first + len(batch)), times, versions, trained
        names = ["id", "position", "time", "version", "trained"]
        table = pa.table([ids.view(pa.large_binary()), *map(from_numpy, columns)], names)
        return table.filter(from_numpy(versions == self.this.version)) if self.this.is_pinned else table

    @cached_property
    def _created(self) -> dict[int, int]:
        summaries = self.this.registry.summaries(list(self.this.registry.checksums()))
        return {s["version"]: int(datetime.fromisoformat(s["created"]).timestamp() * 1e6) for s in summaries}

    def _load(self, version: int) -> Hashes:
        """The ids that a version was trained on. For one that was pruned, they are no longer known."""
        this, registry = self.this, self.this.registry
        if version not in self._created:
            raise UserError(
                f"{self.folder.shown()} holds scores of version {version}, which {registry.url} never had. "
                "Name the registry that made them with `model`."
            )
        if version not in registry.versions():
            self.are_known = False
            return Hashes()
        model = this.model if version == this.version else registry.load(version)
        self.targets[version] = model.target
        return trained_rows(model, registry.record(version), this.job.reading, this.engine).ids

    def chosen(self, join: Join, judge: Judge) -> Iterator[tuple[pa.RecordBatch, pa.RecordBatch]]:
        """Matches beside their scores. Both come in the order of their positions."""
        batches, end, scores = self._batches(judge), 0, None
        for matches in join.matches():
            positions, done = to_numpy(matches["position"]), 0
            while done < len(positions):
                while end <= positions[done]:
                    end += len(scores := next(batches))
                assert scores is not None
                until = int(np.searchsorted(positions, end))
                yield matches[done:until], scores.take(from_numpy(positions[done:until] - end + len(scores)))
                done = until

    def _batches(self, judge: Judge) -> Iterator[pa.RecordBatch]:
        for number, name in enumerate(self.parts):
            self.this.run.progress("Judging scores", number, len(self.parts))
            with self.folder.open(name) as file:
                part = pq.ParquetFile(file)
                columns = judge.columns(part.schema_arrow.names)
                rows = min(ID_ROWS, max(1, CELLS // len(judge.target.names)))
                yield from part.iter_batches(rows, columns=columns, use_threads=False)


def _judged(scores: Scores, pieces: list[Bundle]) -> dict[str, Any]:
    """With no `rows` if no outcome has a score that can be judged."""
    this, skipped, cells = scores.this, list[Skipped](), dict[tuple[str, int], Figures]()
    with joining(this.engine.budget - BASE_BYTES - THREAD_BYTES, this.engine.threads) as join:
        join.add("scores", scores.ids())
        judge = Judge.of(
            this.model.target, [*scores.targets.values()], [] if scores.are_known else [*scores.columns]
        )
        join.add("outcomes", _outcomes(this, judge, pieces, skipped))
        counts = join.match()
        if (span := join.span()) is None:
            return counts
        unit = "day" if span <= DAILY_DAYS * DAY else "week" if span <= WEEKLY_DAYS * DAY else "month"
        for matches, served in scores.chosen(join, judge):
            # One number for each pair of period and version.
            keys = _periods(to_numpy(matches["time"]), unit) << 32 | to_numpy(matches["version"])
            for key in np.unique(keys).tolist():
                cell, own = (str(np.datetime64(key >> 32, "D")), key & 0xFFFFFFFF), from_numpy(keys == key)
                labels, weights = matches["label"].filter(own), to_numpy(matches["weight"].filter(own))
                guess = scores.targets.get(cell[1], this.model.target)
                figures = judge.figures(served.filter(own), labels, weights, guess)
                cells[cell] = cells[cell] + figures if cell in cells else figures
    by_version = {
        version: reduce(add, (figures for (_, own), figures in cells.items() if own == version))
        for version in sorted({version for _, version in cells})
    }
    return {
        "served": True,
        "version": this.version,
        "scores": scores.folder.shown(),
        **reduce(add, by_version.values()).metrics(),
        "by_version": [{"version": version} | figures.metrics() for version, figures in by_version.items()],
        "period": unit,
        "by_period": [{"period": day, "version": v} | cells[day, v].metrics() for day, v in sorted(cells)],
        **counts,
        **reduce(add, skipped).report(this.job.evaluate.rejects, this.run),
    }


def _outcomes(
    this: Evaluation, judge: Judge, pieces: list[Bundle], skipped: list[Skipped]
) -> Iterator[pa.Table]:
    id_, known = ColumnSpec(this.model.id, "id"), ColumnSpec(KNOWN_AT, "date", optional=True)
    reader, position = Reader((id_, known), this.reader.label, this.reader.weight, this.reader.lenient), 0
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
                ]
                yield pa.table(columns, ["id", "position", "known", "label", "weight"])


def _periods(times: Array, unit: str) -> Array:
    """The first day of each time's period, in days since 1970 and in UTC. A week begins on Monday."""
    days = times // DAY
    if unit == "month":
        return days.astype("datetime64[D]").astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
    return np.asarray(days - (days + 3) % 7 if unit == "week" else days)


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
