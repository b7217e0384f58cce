"""The served parts of a score folder, as an evaluation reads them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nncore import sources
from nncore.errors import UserError, nearest
from nncore.evaluation.evaluate import Evaluation
from nncore.evaluation.join import Join
from nncore.evaluation.overlap import trained_rows
from nncore.evaluation.segments import Segments, segment_spec, summary
from nncore.evaluation.served_figures import AnyJudge
from nncore.features.buffers import from_numpy, to_numpy
from nncore.features.columns import ColumnSpec
from nncore.features.target import Target
from nncore.features.trained_rows import Hashes, id_hashes
from nncore.sources import kinds
from nncore.sources.cells import is_text
from nncore.sources.convert import convert, plain
from nncore.spec import Reading
from nncore.store.folder import Folder
from nncore.store.parts import MODEL_VERSION

SCORED_AT = "scored_at"
#: So many ids are read at once, and so many probabilities.
ID_ROWS, CELLS = 2**18, 2**21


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

    def chosen(
        self, join: Join, judge: AnyJudge, more: list[str]
    ) -> Iterator[tuple[pa.RecordBatch, pa.RecordBatch]]:
        """Matches beside their scores. Both come in the order of their positions."""
        batches, end, scores = (
            self._batches(
                lambda names: judge.columns(names) + more,
                CELLS // (len(judge.target.names) or 1),
                "Judging scores",
            ),
            0,
            None,
        )
        for matches in join.matches():
            positions, done = to_numpy(matches["position"]), 0
            while done < len(positions):
                while end <= positions[done]:
                    end += len(scores := next(batches))
                assert scores is not None
                until = int(np.searchsorted(positions, end))
                yield matches[done:until], scores.take(from_numpy(positions[done:until] - end + len(scores)))
                done = until

    def segments(self, by: str) -> Segments:
        """By a column of the scores, such as one that `keep` copied there."""
        if not (name := sources.Names([*self.columns]).match(by)):
            raise UserError(
                f"`by` names {by!r}, which is a column of neither the outcomes nor the scores. "
                f"{nearest(by, [*self.this.names.all, *self.columns])} `keep` copies a column into the scores."
            )

        def column() -> Iterator[pa.Array]:
            batches = self._batches(lambda _: [name], ID_ROWS, "Reading segments")
            return (batch[name] for batch in batches if name in batch.schema.names)

        first = next((part for part in column() if part.null_count < len(part)), pa.nulls(1))
        spec = segment_spec(name, _found(plain(first), self.this.job.reading), self.this.model)
        return Segments.of(spec, summary(spec, (convert(part, spec).array for part in column())))

    def _batches(
        self, wanted: Callable[[list[str]], list[str]], rows: int, doing: str
    ) -> Iterator[pa.RecordBatch]:
        for number, name in enumerate(self.parts):
            self.this.run.progress(doing, number, len(self.parts))
            with self.folder.open(name) as file:
                part = pq.ParquetFile(file)
                names = part.schema_arrow.names
                columns = [name for name in dict.fromkeys(wanted(names)) if name in names]
                yield from part.iter_batches(min(ID_ROWS, max(1, rows)), columns=columns, use_threads=False)


def _found(column: pa.Array, reading: Reading) -> kinds.Found:
    """Scores keep the cells of a CSV as text, which may spell numbers or dates."""
    if pa.types.is_dictionary(column.type):
        return kinds.Found("category", pa.string())
    if not is_text(column.type):
        return kinds.of_type(column.type) or kinds.Found("raw", column.type)
    texts = convert(column, ColumnSpec("", "category")).array.dictionary_decode().drop_null()
    return kinds.of_text(texts, reading)
