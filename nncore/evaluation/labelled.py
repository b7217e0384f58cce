"""Labelled rows: a source's batches, less the rows that are bad, unlabelled or weightless."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from nncore import sources
from nncore.arrays.engine import Engine
from nncore.errors import UserError
from nncore.features.buffers import from_numpy, to_numpy, valid
from nncore.features.columns import ColumnSpec
from nncore.features.drift_counts import DriftCounts
from nncore.features.encoder import Encoder
from nncore.features.target import Target
from nncore.network.block import Block
from nncore.network.theta import Array
from nncore.run import Run
from nncore.spec import Reading

EXAMPLES = 20
JOINED_ROWS, JOINED_BYTES = 2**15, 2**22
Bundle = Sequence[sources.Piece]


@dataclass(frozen=True)
class Source:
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


@dataclass(frozen=True, eq=False)
class Labelled:
    url: str
    rows: int
    columns: dict[ColumnSpec, pa.Array]
    weights: Array | None

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self.columns.values())

    def __sizeof__(self) -> int:
        return self.nbytes

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        """The rows of all, with numbers of different types widened and ids as they are hashed, as text."""
        if len(batches) == 1:
            return batches[0]
        columns = {}
        for spec in batches[0].columns:
            parts = [batch.columns[spec] for batch in batches]
            if len({part.type for part in parts}) > 1:
                parts = [part.cast(_widest(spec), safe=False) for part in parts]
            columns[spec] = pa.concat_arrays(parts)
        weights = [batch.weights for batch in batches if batch.weights is not None]
        rows, urls = sum(batch.rows for batch in batches), dict.fromkeys(batch.url for batch in batches)
        url = batches[0].url + (f" or one of the {len(urls) - 1:,} files after it" if len(urls) > 1 else "")
        return cls(url, rows, columns, np.concatenate(weights) if weights else None)

    def where(self, kept: Array) -> Self:
        if kept.all():
            return self
        mask, weights = from_numpy(kept), None if self.weights is None else self.weights[kept]
        columns = {spec: column.filter(mask) for spec, column in self.columns.items()}
        return type(self)(self.url, int(kept.sum()), columns, weights)


def _widest(spec: ColumnSpec) -> pa.DataType:
    """A type for the kinds that do not have just one."""
    if spec.kind == "sparse":
        return pa.struct({"index": pa.list_(pa.int32()), "value": pa.list_(pa.float64())})
    return {"number": pa.float64(), "vector": pa.list_(pa.float64(), spec.width)}.get(
        spec.kind, pa.large_string()
    )


@dataclass(frozen=True)
class Skipped:
    """How many rows were read, and how many of them were left out."""

    read: int = 0
    unlabelled: int = 0
    rejected: int = 0
    examples: tuple[dict[str, Any], ...] = ()
    #: What the first rejected row would have said.
    refusal: str = ""

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.read + other.read,
            self.unlabelled + other.unlabelled,
            self.rejected + other.rejected,
            (self.examples + other.examples)[:EXAMPLES],
            self.refusal or other.refusal,
        )

    def report(self, allowed: float, run: Run) -> dict[str, Any]:
        """Warn of what was left out, or refuse if it was too much."""
        refuse_rejects(self.rejected, self.read, allowed, self.refusal, run)
        if self.unlabelled:
            run.warn(f"{self.unlabelled:,} of {self.read:,} rows have no label and were left out.")
        return {
            "unlabelled": self.unlabelled,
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

    def _read(self, piece: sources.Piece) -> Iterator[tuple[Labelled, Skipped]]:
        specs = [*self.specs, self.label, *([self.weight] if self.weight else [])]
        excused = {w.name for w in self.extra} - {
            w.name for w in specs if w.kind not in ("category", "text", "raw")
        }
        for batch in piece.read(list(dict.fromkeys([*specs, *self.extra]))):
            weights = to_numpy(batch.columns[self.weight], np.nan).astype(np.float64) if self.weight else None
            faults = [cell for cell in batch.bad if cell.column not in excused] + self._bad_weights(weights)
            bad = {cell.row: cell for cell in reversed(faults)}
            cells = [bad[row] for row in sorted(bad)[:EXAMPLES]]
            if cells and not self.lenient:
                raise sources.refusal(batch, cells[0])
            good = np.ones(batch.rows, bool)
            good[list(bad)] = False
            kept = good & valid(batch.columns[self.label])
            url, first = batch.file.url, batch.first_row + 1
            examples = tuple(cell._asdict() | {"file": url, "row": first + cell.row} for cell in cells)
            refusal = str(sources.refusal(batch, cells[0])) if cells else ""
            skipped = Skipped(batch.rows, int(good.sum() - kept.sum()), len(bad), examples, refusal)
            rows = Labelled(url, batch.rows, batch.columns, weights)
            yield rows.where(kept if weights is None else kept & (weights > 0)), skipped

    def read(self, pieces: Bundle) -> Iterator[tuple[Labelled, Skipped]]:
        """Small batches are joined, as what is done to a batch has a fixed cost."""
        waiting, skipped, rows, size = list[Labelled](), Skipped(), 0, 0
        for batch, left_out in (pair for piece in pieces for pair in self._read(piece)):
            waiting.append(batch)
            skipped, rows, size = skipped + left_out, rows + batch.rows, size + batch.nbytes
            if rows >= JOINED_ROWS or size >= JOINED_BYTES:
                yield Labelled.join(waiting), skipped
                waiting, skipped, rows, size = [], Skipped(), 0, 0
        if waiting:
            yield Labelled.join(waiting), skipped

    def _bad_weights(self, weights: Array | None) -> list[sources.BadCell]:
        if weights is None or self.weight is None:
            return []
        return [
            sources.BadCell(
                row, self.weight.name, f"{weights[row]:g}".replace("nan", ""), "is not a weight of 0 or more"
            )
            for row in np.flatnonzero(~(weights >= 0)).tolist()
        ]


def encoded(encoder: Encoder, target: Target, batch: Labelled) -> tuple[Block, DriftCounts]:
    """The rows as the network takes them, with their class codes and weights."""
    block, drift_counts = encoder.encode(batch.columns)
    return block.labelled(target.codes(batch.columns[target.spec], batch.url), batch.weights), drift_counts
