"""Scoring the planned files in parallel, into staged parts: files that readers cannot see until they are published."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from nncore.arrays.engine import Engine
from nncore.run import Run
from nncore.scoring.owner import relative_path
from nncore.scoring.piece import Assignment, Receipt, Scorer
from nncore.scoring.plan import Failure, Plan, attempt, is_steady
from nncore.sources import File, Piece, pieces
from nncore.spec import Reading
from nncore.store.folder import digest
from nncore.store.scores import ScoreFolder
from nncore.store.state import STAGED, Input


@dataclass(frozen=True)
class Staged:
    """The input files that were scored completely, and those that failed."""

    inputs: dict[str, Input] = field(default_factory=dict)
    #: Those of each input's pieces, by URL.
    by_input: dict[str, list[Receipt]] = field(default_factory=dict)
    #: Why each of the bad files was not scored, by URL.
    failures: dict[str, str] = field(default_factory=dict)
    #: The packed schema of each part that was made anew, to take in scores that are carried over.
    rebuilt: dict[str, str] = field(default_factory=dict)

    @property
    def receipts(self) -> list[Receipt]:
        return [receipt for own in self.by_input.values() for receipt in own]

    @cached_property
    def schemas(self) -> dict[str, str]:
        """The packed schema of each staged part."""
        return {name: receipt.schema for receipt in self.receipts for name in receipt.parts} | self.rebuilt

    def without(self, urls: Collection[str]) -> Staged:
        inputs = {url: one for url, one in self.inputs.items() if url not in urls}
        return replace(self, inputs=inputs, by_input={url: self.by_input[url] for url in inputs})

    def failing(self, failures: dict[str, str]) -> Staged:
        """The same, with these inputs counted among the bad files."""
        return replace(self.without(failures), failures=self.failures | failures)


def stage(plan: Plan, scorer: Scorer, reading: Reading, out: ScoreFolder, engine: Engine, run: Run) -> Staged:
    """Score every piece that an earlier run has not. A file that is bad or changes is left for the next."""
    out.folder.require_move()
    out.mark(complete=False)
    waiting, stems, assigned, failures = out.staged(), {}, {}, {}
    for file, found in zip(plan.todo, engine.map(partial(_pieces, reading), plan.todo), strict=True):
        if isinstance(found, Failure):
            failures[file.url] = found.message
        elif found is not None:
            source = plan.sources[file.url]
            key = digest(
                file.url, file.size, file.stamp, source, plan.recipe, len(found), *scorer.bases(file)
            )
            stems[file] = f"{STAGED}/{key}"
            named = [(piece, f"{stems[file]}-{piece.index}") for piece in found]
            assigned[file] = [
                Assignment(piece, source, stem, f"{stem}.receipt" in waiting) for piece, stem in named
            ]
    out.discard_staged(but=list(stems.values()))

    items: list[Assignment | File] = [file for file in assigned if file.url not in plan.fingerprints]
    items += [work for some in assigned.values() for work in some]
    fingerprints: dict[str, str | Failure | None] = {**plan.fingerprints}
    receipts: dict[str, Receipt | Failure | None] = {}
    rows, total = 0, sum(map(len, assigned.values()))

    def done(item: Assignment | File, result: Any) -> None:
        nonlocal rows
        if isinstance(item, File):
            fingerprints[item.url] = result
            return
        receipts[item.stem] = result
        rows += result.rows if isinstance(result, Receipt) else 0
        run.progress("Scoring", len(receipts), total, f"{rows:,} rows")

    engine.map(scorer, items, done)

    steady = dict(zip(assigned, engine.map(is_steady, list(assigned)), strict=True))
    whole: dict[File, list[Receipt]] = {}
    for file in filter(steady.get, assigned):
        results = [fingerprints[file.url], *(receipts[work.stem] for work in assigned[file])]
        if failure := next((result for result in results if isinstance(result, Failure)), None):
            failures[file.url] = failure.message
        elif None not in results:
            whole[file] = [result for result in results if isinstance(result, Receipt)]
    failures |= _too_many_rejects(whole, scorer.settings.rejects)

    staged = Staged(failures=dict(sorted(failures.items())))
    for file in (file for file in whole if file.url not in failures):
        staged.by_input[file.url] = whole[file]
        basis = next(iter(scorer.bases(file)), "")
        staged.inputs[file.url] = Input(
            file.url,
            file.size,
            file.stamp,
            str(fingerprints[file.url]),
            scorer.partitions(file),
            plan.recipe,
            source="" if scorer.model.id else plan.sources[file.url],
            parts=[name for receipt in whole[file] for name in receipt.parts],
            rejects=[name for receipt in whole[file] for name in receipt.rejects],
            relative=relative_path(file.url, out.folder),
            version=scorer.version,
            rows=sum(receipt.rows for receipt in whole[file]),
            settings=scorer.settings_digest,
            scored_at=scorer.scored_at,
            table=file.snapshot.table if file.snapshot else "",
            digests=[receipt.digests[basis] for receipt in whole[file] if receipt.digests],
            basis=basis,
        )
    rejected, total = count_rejects(staged.receipts)
    if rejected:
        run.warn(f"{rejected:,} of {total:,} rows are bad and were set aside.")
    return staged


def _too_many_rejects(whole: dict[File, list[Receipt]], allowed: float) -> dict[str, str]:
    """A message for each file with too many bad rows, but only if the run as a whole has too many."""
    if _rejected_share([receipt for own in whole.values() for receipt in own]) <= allowed:
        return {}
    return {
        file.url: "{:,} of {:,} rows are bad, ".format(*count_rejects(own))
        + f"more than the share of {allowed:g} that `rejects` allows. The first: "
        + next(receipt.refusal for receipt in own if receipt.refusal)
        for file, own in whole.items()
        if _rejected_share(own) > allowed
    }


def count_rejects(receipts: list[Receipt]) -> tuple[int, int]:
    """The number of bad rows, and of all rows."""
    rejected = sum(receipt.rejected for receipt in receipts)
    return rejected, rejected + sum(receipt.rows for receipt in receipts)


def _rejected_share(receipts: list[Receipt]) -> float:
    rejected, rows = count_rejects(receipts)
    return rejected / max(rows, 1)


def _pieces(reading: Reading, file: File) -> list[Piece] | Failure | None:
    return attempt(file, lambda: pieces(file, reading))
