"""Scoring the planned files in parallel, into parts that wait out of sight."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from nncore.arrays.engine import Engine
from nncore.features.tally import Tally
from nncore.sources import File, Piece, pieces
from nncore.spec import Reading
from nncore.stages.labelled import refuse_rejects
from nncore.stages.run import Run
from nncore.stages.score_piece import Receipt, Scorer, Task
from nncore.stages.score_plan import Plan, if_whole, is_steady
from nncore.store.folder import digest
from nncore.store.scores import STAGED, Input, ScoreFolder


@dataclass(frozen=True)
class Staged:
    """The files that were scored whole."""

    inputs: dict[str, Input] = field(default_factory=dict)
    receipts: list[Receipt] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)
    #: A name for the staged files of each input.
    stems: list[str] = field(default_factory=list)

    @property
    def rejected(self) -> int:
        return sum(receipt.rejected for receipt in self.receipts)

    def check_rejects(self, allowed: float, run: Run) -> None:
        rows = self.rejected + sum(receipt.rows for receipt in self.receipts)
        first = next((receipt.refusal for receipt in self.receipts if receipt.refusal), "")
        refuse_rejects(self.rejected, rows, allowed, first, run)


def stage(plan: Plan, scorer: Scorer, reading: Reading, out: ScoreFolder, engine: Engine, run: Run) -> Staged:
    """Score every piece that an earlier run has not. A file that changes meanwhile is left for the next."""
    out.mark(complete=False)
    waiting, stems, tasks = out.staged(), [], {}
    for file, found in zip(plan.todo, engine.map(partial(_pieces, reading), plan.todo), strict=True):
        if found is not None:
            source = plan.sources[file.url]
            stems.append(
                f"{STAGED}/{digest(file.url, file.size, file.stamp, source, plan.recipe, len(found))}"
            )
            named = [(piece, f"{stems[-1]}-{piece.index}") for piece in found]
            tasks[file] = [Task(piece, source, stem, f"{stem}.receipt" in waiting) for piece, stem in named]
    out.discard_staged(but=stems)

    items: list[Task | File] = [file for file in tasks if file.url not in plan.fingerprints]
    items += [task for some in tasks.values() for task in some]
    fingerprints: dict[str, str | None] = {**plan.fingerprints}
    receipts: dict[str, Receipt | None] = {}
    tally, rows, total = Tally(), 0, sum(map(len, tasks.values()))

    def done(item: Task | File, result: Any) -> None:
        nonlocal tally, rows
        if isinstance(item, File):
            fingerprints[item.url] = result
            return
        receipts[item.stem] = result
        if result:  # A tally for each piece would grow with the input.
            tally, rows, result.tally = tally + result.tally, rows + result.rows, Tally()
        run.progress("Scoring", len(receipts), total, f"{rows:,} rows")

    engine.map(scorer, items, done)

    steady = dict(zip(tasks, engine.map(is_steady, list(tasks)), strict=True))
    staged = Staged(tally=tally, stems=stems)
    for file, some in tasks.items():
        own = [receipt for task in some if (receipt := receipts[task.stem])]
        fingerprint = fingerprints[file.url]
        if fingerprint and len(own) == len(some) and steady[file]:
            staged.receipts.extend(own)
            staged.inputs[file.url] = Input(
                file.url,
                file.size,
                file.stamp,
                fingerprint,
                scorer.partitions(file),
                plan.recipe,
                source="" if scorer.model.id else plan.sources[file.url],
                parts=[name for receipt in own for name in receipt.parts],
                rejects=[name for receipt in own for name in receipt.rejects],
            )
    return staged


def _pieces(reading: Reading, file: File) -> list[Piece] | None:
    return if_whole(file, lambda: pieces(file, reading))
