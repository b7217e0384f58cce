"""Rows of a table that did not change keep the score that they were served, in whichever file they now lie.

A table's new files are scored whole. Each row whose digest is that of a row in a file that has left then gives up its
new score, and the old one is carried over to the new file's parts.
"""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa

from nncore.features.buffers import from_numpy, to_numpy
from nncore.kernels.shapes import Array
from nncore.scoring.matching import Digests, pairs
from nncore.scoring.stage import Staged
from nncore.store import copying, parts
from nncore.store.copying import Slice
from nncore.store.folder import Folder
from nncore.store.state import STAGED, Input, State

#: The `recipe` and the `settings` of an input whose rows do not all have the same.
MIXED = "mixed"


@dataclass(frozen=True)
class Carried:
    rows: int = 0
    #: Which rows of an old input were not carried over, as packed bits, by URL. Only those are superseded.
    left: dict[str, Array] = field(default_factory=dict)


def carry(
    folder: Folder, before: State, leaving: list[Input], staged: Staged, versions: Collection[int]
) -> tuple[Staged, Carried]:
    """The staged inputs with the old scores in them. Only scores of these `versions` are carried over."""
    with _matched(folder, before, leaving, staged, versions) as move:
        return move.made(staged) if move else (staged, Carried())


def unserved(folder: Folder, before: State, leaving: list[Input], staged: Staged) -> dict[str, Array]:
    """Which rows of each staged input no version has served as they are, as packed bits, by URL."""
    with _matched(folder, before, leaving, staged, before.rows_by_version()) as move:
        if move is None:
            return {}
        shares = np.split(move.taken, move.new_starts[1:-1])
        return {one.url: np.packbits(~taken) for one, taken in zip(move.new, shares, strict=True)}


@contextmanager
def _matched(
    folder: Folder, before: State, leaving: list[Input], staged: Staged, versions: Collection[int]
) -> Iterator[_Move | None]:
    old = [one for one in leaving if _has_digests(folder, one)]
    old.sort(key=lambda one: (one.parts, one.start))  # A part that several share is then read once.
    new = [one for one in staged.inputs.values() if one.digests]
    if not (old and new):
        yield None
        return
    with tempfile.TemporaryDirectory(prefix="thetapipe-") as scratch:
        move = _Move(folder, before, old, new, Path(scratch))
        for basis in dict.fromkeys(one.basis for one in old):
            move.match(basis, staged, versions)
        yield move


def _has_digests(folder: Folder, one: Input) -> bool:
    """Digests that were deleted or cut short no longer line up with the rows."""
    return bool(one.digests) and sum(map(folder.size, one.digests)) == 8 * one.rows


def slices_of(one: Input, folder: Folder, kept: Array | None = None) -> list[Slice]:
    """Where an input's rows are, in the order of its digests. `kept` chooses among them."""
    start, rows = (one.start, [one.rows])
    if len(one.parts) != 1:
        start, rows = 0, [parts.version_and_rows(folder, name)[1] for name in one.parts]
    masks = [None] * len(rows) if kept is None else np.split(kept, np.cumsum(rows)[:-1])
    return [
        Slice(name, start, start + count, kept=None if mask is None else np.packbits(mask))
        for name, count, mask in zip(one.parts, rows, masks, strict=False)
    ]


class _Move:
    """A row's position counts through the old inputs, or through the new ones."""

    def __init__(self, folder: Folder, before: State, old: list[Input], new: list[Input], scratch: Path):
        self.folder, self.before, self.old, self.new, self.scratch = folder, before, old, new, scratch
        self.old_starts, self.new_starts = (
            np.cumsum([0, *(one.rows for one in side)]) for side in (old, new)
        )
        #: For each old row, one more than the position of the new row that it equals, or else 0.
        self.targets = np.memmap(scratch / "targets", np.int64, "w+", shape=int(self.old_starts[-1]))
        self.taken = np.memmap(scratch / "taken", bool, "w+", shape=int(self.new_starts[-1]))

    def _digests(self, names: list[str], start: int) -> Digests:
        for name in names:
            with self.folder.open(name) as file:
                while len(digests := np.frombuffer(file.read(2**22), np.uint64)):
                    yield digests, np.arange(start, start := start + len(digests))

    def match(self, basis: str, staged: Staged, versions: Collection[int]) -> None:
        def old() -> Digests:
            for one, start in zip(self.old, self.old_starts, strict=False):
                if one.basis == basis:
                    stays = self._stays(one, versions)
                    for digests, positions in self._digests(one.digests, start):
                        chosen = stays[positions - start]
                        yield digests[chosen], positions[chosen]

        def new() -> Digests:
            for one, start in zip(self.new, self.new_starts, strict=False):
                names = [each.digests[basis] for each in staged.by_input[one.url] if each.digests]
                for digests, positions in self._digests(names, start):
                    free = ~self.taken[positions]
                    yield digests[free], positions[free]

        for was, now in pairs(old(), new(), max(len(self.targets), len(self.taken)), self.scratch):
            self.targets[was], self.taken[now] = now + 1, True

    def _stays(self, one: Input, versions: Collection[int]) -> Array:
        if all(version in versions for version in one.rows_by_version()):
            return np.broadcast_to(True, one.rows)
        batches = copying.read(self.folder, slices_of(one, self.folder))
        return np.concatenate([np.isin(to_numpy(b[parts.MODEL_VERSION]), list(versions)) for b in batches])

    def made(self, staged: Staged) -> tuple[Staged, Carried]:
        inputs, schemas, left = dict(staged.inputs), dict(staged.rebuilt), {}
        for one, start in zip(self.old, self.old_starts, strict=False):
            if not (unmatched := self.targets[start : start + one.rows] == 0).all():
                left[one.url] = np.packbits(unmatched)
        path = self.scratch / "rows"
        dealt = self._dealt(path, left)
        for number, shares in dealt.items():
            one = self._rebuilt(number, shares, path, schemas, staged)
            inputs[one.url] = one
        return replace(staged, inputs=inputs, rebuilt=schemas), Carried(int(self.taken.sum()), left)

    def _dealt(self, path: Path, concerned: Collection[str]) -> dict[int, list[tuple[int, Input]]]:
        """Deal the carried rows out to the new inputs, reading each once however the files were shuffled.

        They wait in a file of batches. Returns for each new input its batches, and the old input of each.
        """
        schema, shares, count = parts.current(parts.unpack(self.before.schema)), defaultdict(list), 0
        placed = schema.append(pa.field("", pa.int64()))
        with pa.ipc.new_file(str(path), placed, options=pa.ipc.IpcWriteOptions(use_threads=False)) as writer:
            for one, start, batch in self._old_rows(concerned, schema):
                targets = np.asarray(self.targets[start : start + len(batch)]) - 1
                owners = np.searchsorted(self.new_starts, targets, "right") - 1
                order = np.argsort(owners, kind="stable")
                batch = pa.record_batch([*batch.columns, from_numpy(targets)], schema=placed)
                for rows in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
                    if (owner := int(owners[rows[0]])) >= 0:
                        writer.write_batch(batch.take(from_numpy(rows)))
                        shares[owner].append((count, one))
                        count += 1
        return shares

    def _old_rows(
        self, urls: Collection[str], schema: pa.Schema
    ) -> Iterator[tuple[Input, int, pa.RecordBatch]]:
        """Each batch of these inputs, after its input and the position of its first row."""
        chosen = [
            (one, start) for one, start in zip(self.old, self.old_starts, strict=False) if one.url in urls
        ]
        slices = [rows for one, _ in chosen for rows in slices_of(one, self.folder)]
        batches = copying.read(self.folder, slices, schema)
        for one, start in chosen:
            end = start + one.rows
            while start < end:
                yield one, start, (batch := next(batches))
                start += len(batch)

    def _rebuilt(
        self,
        number: int,
        shares: list[tuple[int, Input]],
        path: Path,
        schemas: dict[str, str],
        staged: Staged,
    ) -> Input:
        """A new input, as a part of carried rows and a part of the others."""
        one, start, folder = self.new[number], self.new_starts[number], self.folder
        fresh = ~np.asarray(self.taken[start : start + one.rows])
        digests = np.concatenate([some for some, _ in self._digests(one.digests, 0)])
        stem, versions = f"{STAGED}/{self.before.numbered}.{number}", Counter({one.version: int(fresh.sum())})
        with pa.OSFile(str(path)) as source, folder.draft() as draft:
            waiting = pa.ipc.open_file(source)
            with draft.open("wb") as file:

                def batches() -> Iterator[pa.RecordBatch]:
                    for index, _ in shares:
                        batch = waiting.get_batch(index)
                        file.write(digests[to_numpy(batch.columns[-1]) - start].data)
                        found = np.unique(to_numpy(batch[parts.MODEL_VERSION]), return_counts=True)
                        versions.update(dict(zip(*(each.tolist() for each in found), strict=True)))
                        yield batch.remove_column(batch.num_columns - 1)

                names = [f"{stem}.carried.part"]
                schemas[names[0]] = parts.write(folder, names[0], copying.gathered(batches()))
                file.write(digests[fresh].data)
            folder.place(draft, f"{stem}.digests")
        origins = [old for old, _ in groupby(old for _, old in shares)]
        if fresh.any():
            names.append(f"{stem}.fresh.part")
            schemas[names[1]] = staged.schemas[one.parts[0]]
            copying.copy(folder, parts.unpack(schemas[names[1]]), slices_of(one, folder, fresh), names[1])
            origins.append(one)
        return replace(
            one,
            parts=names,
            digests=[f"{stem}.digests"],
            versions=dict(+versions),
            recipe=_common({each.recipe for each in origins}),
            settings=_common({each.settings for each in origins}),
        )


def _common(values: set[str]) -> str:
    return values.pop() if len(values) == 1 else MIXED
