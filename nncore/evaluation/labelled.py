"""Labelled rows: a source's batches, less the rows that are bad, unlabelled or weightless."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from nncore import sources
from nncore.arrays.engine import Engine
from nncore.errors import UserError
from nncore.features.buffers import to_numpy, valid
from nncore.features.columns import ColumnSpec
from nncore.features.drift_counts import DriftCounts
from nncore.features.encoder import Encoder
from nncore.features.target import Target
from nncore.network.block import Block
from nncore.network.theta import Array
from nncore.run import Run
from nncore.sources import Batch
from nncore.spec import Reading

#: So many rejected rows are quoted in a record: enough to show a pattern.
EXAMPLES = 20
#: Smaller batches and files are joined up to this size, as the work on each has a fixed cost.
JOINED_ROWS, JOINED_BYTES = 2**15, 2**22
Bundle = Sequence[sources.Piece]


@dataclass(frozen=True)
class Source:
    """Rows to learn from or to judge on. Anything that can be cut into `sources.Piece`s can be one."""

    #: Units of work: each is some pieces, or a handle to them.
    bundles: Sequence[Bundle]
    survey: sources.Survey
    #: What to call it in a message.
    name: str

    @classmethod
    def of_files(
        cls, files: Sequence[sources.File], reading: Reading, named: Sequence[str], engine: Engine
    ) -> Self:
        name = files[0].url + (f" and {len(files) - 1:,} more files" if len(files) > 1 else "")
        return cls(bundled(pieces_of(files, reading, engine)), sources.survey(files, reading, named), name)

    @classmethod
    def of_table(cls, table: pa.Table) -> Self:
        return cls(
            [(piece,) for piece in sources.table_pieces(table)], sources.table_survey(table), "The table"
        )


def pieces_of(files: Sequence[sources.File], reading: Reading, engine: Engine) -> list[sources.Piece]:
    return [
        piece for pieces in engine.map(partial(sources.pieces, reading=reading), files) for piece in pieces
    ]


def bundled(pieces: Sequence[sources.Piece]) -> list[Bundle]:
    """Units of work, in which neighbouring small files go together."""
    bundles: list[list[sources.Piece]] = []
    room = 0
    for piece in pieces:
        if piece.file.size >= room:
            bundles.append([])
            room = JOINED_BYTES
        bundles[-1].append(piece)
        room -= piece.file.size
    return [tuple(bundle) for bundle in bundles]


@dataclass(frozen=True)
class Skipped:
    """How many rows were read, and how many of them were left out."""

    read: int = 0
    unlabelled: int = 0
    rejected: int = 0
    examples: tuple[dict[str, Any], ...] = ()
    #: The error that the first rejected row would have raised.
    refusal: str = ""
    #: The rows that `where` and `window` left out, which are not among those read.
    left_out: Counter[str] = field(default_factory=Counter)
    outlying: int = 0

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.read + other.read,
            self.unlabelled + other.unlabelled,
            self.rejected + other.rejected,
            (self.examples + other.examples)[:EXAMPLES],
            self.refusal or other.refusal,
            self.left_out + other.left_out,
            self.outlying + other.outlying,
        )

    def report(self, allowed: float, run: Run) -> dict[str, Any]:
        """Warn of what was left out, or refuse if it was too much."""
        refuse_rejects(self.rejected, self.read, allowed, self.refusal, run)
        if self.unlabelled:
            run.warn(f"{self.unlabelled:,} of {self.read:,} rows have no label and were left out.")
        if self.outlying:
            run.warn(
                f"{self.outlying:,} of {self.read:,} labels lie so far from all others that they were taken for errors. "
                "Their rows were left out of the training and its figures."
            )
        return {
            "unlabelled": self.unlabelled,
            "left_out": dict(self.left_out),
            "rejects": {"count": self.rejected, "examples": list(self.examples)},
        }


def refuse_rejects(rejected: int, rows: int, allowed: float, first: str, run: Run) -> None:
    if not rejected:
        return
    if rejected / rows > allowed:
        raise UserError(
            f"{rejected:,} of {rows:,} rows are bad, more than the share of {allowed:g} that `rejects` "
            f"allows. The first: {first}"
        )
    run.warn(f"{rejected:,} of {rows:,} rows are bad and were set aside.")


@dataclass(frozen=True)
class Reader:
    """Which columns to read, and whether a bad row is set aside or stops the run."""

    specs: tuple[ColumnSpec, ...]
    label: ColumnSpec
    weight: ColumnSpec | None = None
    lenient: bool = False
    #: Columns in which a bad cell is only missing, as they are no features of the model being trained.
    extra: tuple[ColumnSpec, ...] = ()
    #: A row whose amount lies outside this range is left out, as an error.
    plausible: tuple[float, float] | None = None

    def _read(self, piece: sources.Piece) -> Iterator[tuple[Batch, Skipped]]:
        specs = [*self.specs, self.label, *([self.weight] if self.weight else [])]
        strict = {spec.name for spec in specs if spec.kind not in ("category", "text", "raw")}
        excused = {spec.name for spec in self.extra} - strict
        for batch in piece.read(list(dict.fromkeys([*specs, *self.extra]))):
            weights = to_numpy(batch.columns[self.weight], np.nan).astype(np.float64) if self.weight else None
            faults = [cell for cell in batch.bad if cell.column not in excused] + self._bad_weights(weights)
            bad = {cell.row: cell for cell in reversed(faults)}
            cells = [bad[row] for row in sorted(bad)[:EXAMPLES]]
            if cells and not self.lenient:
                raise sources.refusal(batch, cells[0])
            good = np.ones(batch.rows, bool)
            good[list(bad)] = False
            labelled, outlying = self._labels(batch.columns[self.label])
            kept = good & labelled
            examples = tuple(
                c._asdict() | {"file": batch.url, "row": batch.row_number(c.row) + 1} for c in cells
            )
            refusal = str(sources.refusal(batch, cells[0])) if cells else ""
            skipped = Skipped(
                batch.rows,
                int(good.sum() - kept.sum()),
                len(bad),
                examples,
                refusal,
                batch.left_out,
                int((kept & outlying).sum()),
            )
            kept &= ~outlying
            rows = replace(batch, bad=(), weights=weights)
            yield rows.where(kept if weights is None else kept & (weights > 0)), skipped

    def read(self, pieces: Bundle) -> Iterator[tuple[Batch, Skipped]]:
        """Small batches are joined, as what is done to a batch has a fixed cost."""
        waiting, skipped, rows, size = list[Batch](), Skipped(), 0, 0
        for batch, left_out in (pair for piece in pieces for pair in self._read(piece)):
            if (
                waiting and not waiting[0].rows
            ):  # A batch without rows may have other types, so it joins no other.
                waiting.clear()
            waiting += [batch] if batch.rows or not waiting else []
            skipped, rows, size = skipped + left_out, rows + batch.rows, size + batch.nbytes
            if rows >= JOINED_ROWS or size >= JOINED_BYTES:
                yield Batch.join(waiting), skipped
                waiting, skipped, rows, size = [], Skipped(), 0, 0
        if waiting:
            yield Batch.join(waiting), skipped

    def _labels(self, column: pa.Array) -> tuple[Array, Array]:
        """Which rows have a label, and which have one that is not plausible."""
        if self.label.kind != "number":
            return valid(column), np.zeros(len(column), bool)
        amounts, (low, high) = to_numpy(column, np.nan), self.plausible or (-np.inf, np.inf)
        return amounts == amounts, (amounts < low) | (amounts > high)

    def _bad_weights(self, weights: Array | None) -> list[sources.BadCell]:
        if weights is None or self.weight is None:
            return []
        return [
            sources.BadCell(
                row, self.weight.name, f"{weights[row]:g}".replace("nan", ""), "is not a weight of 0 or more"
            )
            for row in np.flatnonzero(~(weights >= 0)).tolist()
        ]


def encoded(encoder: Encoder, target: Target, batch: Batch) -> tuple[Block, DriftCounts]:
    """The rows as the network takes them, with their class codes and weights."""
    block, drift_counts = encoder.encode(batch.columns)
    return block.labelled(target.codes(batch.columns[target.spec], batch.url), batch.weights), drift_counts
