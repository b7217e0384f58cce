"""What a worker does: one piece of an input, from its rows to a staged part and a receipt."""

import base64
import json
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import islice, starmap
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from nncore.errors import UserError
from nncore.features.buffers import from_numpy
from nncore.features.columns import Columns, ColumnSpec
from nncore.features.drift_counts import DriftCounts
from nncore.scoring.digests import Basis, basis_of, lacking, row_digests
from nncore.scoring.plan import Failure, attempt, fingerprint_of
from nncore.sources import Batch, File, Names, Piece, refusal
from nncore.sources.convert import convert, in_form
from nncore.spec import Score
from nncore.store import parts
from nncore.store.copying import Slice, copy
from nncore.store.folder import Damaged, Folder, digest

if TYPE_CHECKING:
    from nncore.model import Model, Scored

#: So many bad rows, drifted columns or failed files are shown, so that a message fits on a screen.
EXAMPLES = 10
#: The most scores that are held at once, which bounds the memory of a model with thousands of classes.
MAX_CELLS = 2**24
#: Row groups times classes in one part, as its writer keeps about 1 kB for each until the part is closed.
MAX_COLUMN_CHUNKS = 50_000


class Assignment(NamedTuple):
    """One piece to score."""

    piece: Piece
    #: The `source_file` of its rows.
    source: str
    #: The name of its staged files, less their endings.
    stem: str
    #: Whether an earlier run left a receipt.
    begun: bool


@dataclass
class Receipt:
    """The outcome of scoring a piece. It is written last, so the files that it lists are whole."""

    rows: int = 0
    parts: list[str] = field(default_factory=list)
    #: The checksum of each part, as a power cut may corrupt one that is not yet published.
    seals: list[str] = field(default_factory=list)
    schema: str = ""
    rejected: int = 0
    rejects: list[str] = field(default_factory=list)
    examples: list[dict[str, Any]] = field(default_factory=list)
    #: The message of the first bad row.
    refusal: str = ""
    #: As `pack_counts` writes them.
    counts: str = ""
    scored_at: int = 0
    reused: bool = False
    #: The rows that `where` left out, as `Batch.left_out` counts them.
    left_out: dict[str, int] = field(default_factory=dict)
    #: For a table with an id, the file of the rows' digests on each basis.
    digests: dict[str, str] = field(default_factory=dict)

    @property
    def sealed(self) -> list[str]:
        return [*self.parts, *self.digests.values()]


def pack_counts(counts: DriftCounts) -> str:
    """Counts in a small share of the memory, since a run keeps those of every piece."""
    return base64.b64encode(zlib.compress(json.dumps(counts.to_json()).encode(), 1)).decode()


def unpack_counts(text: str) -> DriftCounts:
    return DriftCounts.from_json(json.loads(zlib.decompress(base64.b64decode(text))))


def total_counts(receipts: Iterable[Receipt]) -> DriftCounts:
    return sum((unpack_counts(receipt.counts) for receipt in receipts), DriftCounts())


def good_mask(batch: Batch) -> Any:
    good = np.ones(batch.rows, bool)
    good[[cell.row for cell in batch.bad]] = False
    return good


@dataclass(frozen=True)
class Scorer:
    model: Model
    version: int
    settings: Score
    settings_digest: str
    folder: Folder
    #: Whether it runs on another machine than the one that publishes, which cannot wait for its disk.
    on_cluster: bool
    #: The run's time, in microseconds since 1970.
    scored_at: int
    #: Whether the folder has rows with no time, so that the column must allow nulls.
    undated: bool
    #: The bases of the digests that a table's rows are to be compared with, by name.
    earlier: dict[str, Basis] = field(default_factory=dict)

    def __post_init__(self) -> None:
        names = self.blank().schema.names
        if twice := [name for name in self._copied if names.count(name) > 1]:
            raise UserError(
                f"The scores have a column {twice[0]!r} of their own, so the input's cannot be copied. "
                "Leave it out of `keep`, or rename it in the input."
            )

    @property
    def _copied(self) -> list[str]:
        return [name for name in dict.fromkeys([self.model.id, *self.settings.keep]) if name]

    @property
    def _specs(self) -> list[ColumnSpec]:
        return [*self.model.specs, *(ColumnSpec(name, "raw") for name in self._copied)]

    @property
    def basis(self) -> Basis:
        return basis_of(self._specs)

    def bases(self, file: File) -> dict[str, Basis]:
        """The digests that a file's rows get. Without an id, a row is known only by its place."""
        return {digest(self.basis): self.basis} | self.earlier if file.snapshot and self.model.id else {}

    def partitions(self, file: File) -> dict[str, str | None]:
        """The Hive values in the file's path that its scores depend on."""
        values = dict(file.partitions)
        names = Names(list(values))
        return {key: values[key] for spec in self._specs if (key := names.match(spec.name))}

    def __call__(self, work: Assignment | File) -> Receipt | str | Failure | None:
        """Score a piece, or fingerprint a file: both go in one map, so neither waits for the other."""
        if isinstance(work, File):
            return fingerprint_of(work)
        return (work.begun and self._earlier(work)) or attempt(work.piece.file, lambda: self._score(work))

    def blank(self) -> pa.RecordBatch:
        """The output's columns, with no rows."""
        specs = {spec: convert(pa.nulls(0), in_form(spec)).array for spec in self.model.specs}
        copied = {ColumnSpec(name, "raw"): pa.nulls(0, pa.string()) for name in self._copied}
        return self._output("", np.empty(0, np.int64), copied, self._scores(specs))

    def _scores(self, columns: Columns) -> Scored:
        return self.model.score(columns, raw=self.settings.raw, reasons=self.settings.reasons)

    def _earlier(self, work: Assignment) -> Receipt | None:
        """What an interrupted run finished. This run serves those scores, so they get its time."""
        with suppress(Damaged, FileNotFoundError, TypeError):  # A power cut may corrupt a receipt.
            receipt = Receipt(**self.folder.read_json([f"{work.stem}.receipt"], counts=str)[0])
            present = all(map(self.folder.exists, receipt.sealed + receipt.rejects))
            if present and receipt.seals == [*map(self.folder.seal, receipt.sealed)]:
                if receipt.scored_at != self.scored_at:
                    for name in receipt.parts:
                        copy(self.folder, parts.unpack(receipt.schema), [Slice(name)], name, self.scored_at)
                    self._sign(work, receipt)
                receipt.reused = True
                return receipt
        return None

    def _score(self, work: Assignment) -> Receipt:
        receipt, name, counts = Receipt(), f"{work.stem}.part", DriftCounts()
        bases = self.bases(work.piece.file)
        digests = {basis: bytearray() for basis in bases}

        def scored(numbers: Any, columns: Columns) -> pa.RecordBatch:
            nonlocal counts
            some = self._scores(columns)
            receipt.rows += len(numbers)
            counts += some.drift_counts
            for key, basis in bases.items():
                digests[key].extend(row_digests(basis, columns, len(numbers)).data)
            return self._output(work.source, numbers, columns, some)

        batches = starmap(scored, self._good_rows(work, receipt))
        most = max(1, MAX_COLUMN_CHUNKS // (1 + self.model.target.units))
        while schema := parts.write(self.folder, name, islice(batches, most), durable=self.on_cluster):
            receipt.parts.append(name)
            receipt.schema, name = schema, f"{work.stem}-{len(receipt.parts)}.part"
        for key in bases if receipt.rows else ():
            receipt.digests[key] = f"{work.stem}.{key}.digests"
            with self.folder.draft() as draft:
                draft.write_bytes(digests[key])
                self.folder.place(draft, receipt.digests[key], durable=self.on_cluster)
        receipt.counts = pack_counts(counts)
        self._sign(work, receipt)
        return receipt

    def _sign(self, work: Assignment, receipt: Receipt) -> None:
        receipt.scored_at, receipt.seals = self.scored_at, [*map(self.folder.seal, receipt.sealed)]
        self.folder.write_json(f"{work.stem}.receipt", vars(receipt), durable=False)

    def _good_rows(self, work: Assignment, receipt: Receipt) -> Iterator[tuple[Any, Columns]]:
        """The numbers and columns of the rows to score. Bad rows go to the piece's rejects."""
        step = max(1, MAX_CELLS // ((1 + self.model.target.units) * (1 + self.settings.raw)))
        with ExitStack() as stack:
            draft = None
            more = lacking(self.bases(work.piece.file).values(), self._specs)
            for batch in work.piece.read([*self._specs, *more]):
                receipt.left_out = dict(Counter(receipt.left_out) + batch.left_out)
                numbers, columns = batch.row_numbers, batch.columns
                if batch.bad:
                    if not self.settings.rejects:
                        raise refusal(batch, batch.bad[0])
                    draft = draft or stack.enter_context(self.folder.draft())
                    with draft.open("a", encoding="ascii") as file:
                        file.writelines(
                            json.dumps(line) + "\n" for line in self._rejects(work, batch, receipt)
                        )
                    good = good_mask(batch)
                    receipt.rejected += batch.rows - int(good.sum())
                    numbers = numbers[good]
                    columns = {spec: array.filter(from_numpy(good)) for spec, array in columns.items()}
                for first in range(0, len(numbers), step):
                    rows = slice(first, first + step)
                    yield numbers[rows], {spec: array[rows] for spec, array in columns.items()}
            if draft:
                receipt.rejects = [f"{work.stem}.jsonl"]
                self.folder.place(draft, receipt.rejects[0])

    def _rejects(self, work: Assignment, batch: Batch, receipt: Receipt) -> Iterator[dict[str, Any]]:
        receipt.refusal = receipt.refusal or str(refusal(batch, batch.bad[0]))
        for cell in batch.bad:
            line = {"file": work.source, **cell._asdict(), "row": batch.row_number(cell.row) + 1}
            if self.model.id:
                value = batch.columns[ColumnSpec(self.model.id, "raw")][cell.row].as_py()
                line["id"] = None if value is None else str(value)
            if len(receipt.examples) < EXAMPLES:
                receipt.examples.append(line)
            yield line

    def _output(self, source: str, numbers: Any, columns: Columns, scored: Scored) -> pa.RecordBatch:
        place = [
            (parts.SOURCE_FILE, parts.repeated(source, len(numbers))),
            ("source_row", from_numpy(numbers)),
        ]
        copied = [(name, columns[ColumnSpec(name, "raw")]) for name in self._copied]
        scores = [*scored.columns(self.model.target.names).items()]
        scores += [(parts.MODEL_VERSION, from_numpy(np.full(len(numbers), self.version, np.int32)))]
        # A column that cannot be null is several times quicker to write. A row may have fewer reasons than asked.
        groups = [([] if self.model.id else place, False), (copied, True)]
        groups += [([score], score[0].startswith("reason_")) for score in scores]
        groups += [([(parts.SCORED_AT, parts.times(self.scored_at, len(numbers)))], self.undated)]
        fields = [pa.field(name, array.type, nullable) for group, nullable in groups for name, array in group]
        return pa.record_batch([array for group, _ in groups for _, array in group], schema=pa.schema(fields))
