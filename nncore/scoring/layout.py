"""Which rows go in which part. Small parts are joined, and a shared part is split when an input leaves it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from nncore.store import parts
from nncore.store.copying import END, Slice
from nncore.store.folder import Folder
from nncore.store.state import SUPERSEDED, Input

#: Small parts are joined once there are more than so many, so that most runs copy nothing.
PILE = 32
#: A part is small below this size, and a joined one has at most twice as many bytes. One is copied within a second.
SMALL_BYTES = 8 * 2**20


class Copy(NamedTuple):
    """A part to be written from the rows of others."""

    schema: pa.Schema
    slices: list[Slice]


def by_part(inputs: Iterable[Input]) -> dict[str, list[Input]]:
    """The inputs that have rows in each part."""
    members = defaultdict(list)
    for one in inputs:
        for name in one.parts:
            members[name].append(one)
    return dict(members)


def live_groups(
    members: dict[str, list[Input]], sizes: dict[str, int], changing: set[str]
) -> list[list[str]]:
    """The parts that go into each new live part. Those that are `changing` need one even if they are not joined."""
    small = [name for name, own in members.items() if sizes[name] < SMALL_BYTES and len(own[0].parts) == 1]
    groups = [group for group in _packed(small, sizes) if len(group) > 1] if len(small) > PILE else []
    alone = changing.difference(name for group in groups for name in group)
    return groups + [[name] for name in members if name in alone]


def regrouped(
    group: list[str], members: dict[str, list[Input]], sources: dict[str, str], target: str
) -> tuple[list[Slice], dict[str, Input]]:
    """The rows that stay of these parts, and their inputs as they will lie in `target`, by URL."""
    slices: list[Slice] = []
    moved, start = {}, 0
    for name in group:
        for one in sorted(members[name], key=lambda one: one.start):
            own = Slice(name, one.start, one.start + one.rows, sources.get(one.url, ""))
            if slices and (slices[-1].part, slices[-1].stop, slices[-1].source) == (
                name,
                own.start,
                own.source,
            ):
                own = own._replace(start=slices.pop().start)
            slices.append(own)
            moved[one.url] = replace(one, parts=[target], start=start)
            start += one.rows
    return slices, moved


def leaving(name: str, staying: list[Input]) -> list[Slice]:
    """The rows of a shared part that belong to none of the inputs that stay in it."""
    bounds = sorted((one.start, one.start + one.rows) for one in staying)
    gaps = zip([0, *(stop for _, stop in bounds)], [*(start for start, _ in bounds), END], strict=True)
    return [Slice(name, start, stop) for start, stop in gaps if start < stop]


def superseded_copies(
    folder: Folder, schema: str, split: dict[str, list[Slice]], whole: list[str], sizes: dict[str, int]
) -> list[Copy]:
    """The new superseded parts, given the rows that leave the parts that are `split`, and the parts that leave whole.

    A part that leaves whole is only moved, unless small superseded parts have piled up. Those of one schema are
    then joined.
    """
    old = {
        f"{SUPERSEDED}/{n}": size
        for n, size in folder.sizes(SUPERSEDED).items()
        if n.endswith(".parquet.old")
    }
    sizes = sizes | old
    small = [name for name in [*sorted(old), *whole] if sizes[name] < SMALL_BYTES]
    by_schema = defaultdict(list)
    for name in [*(small if len(small) + len(split) > PILE else []), *split]:
        if own := parts.schema_of(folder, name) if name in old else schema:
            by_schema[own].append(name)
    return [
        Copy(
            parts.current(parts.unpack(own)),
            [one for name in group for one in split.get(name, [Slice(name)])],
        )
        for own, names in by_schema.items()
        for group in _packed(names, sizes)
        if len(group) > 1 or group[0] in split
    ]


def _packed(names: list[str], sizes: dict[str, int]) -> list[list[str]]:
    """The parts in their order, in groups that are each just too large to be small, but for the last."""
    groups: list[list[str]] = []
    size = SMALL_BYTES
    for name in names:
        if size >= SMALL_BYTES:
            groups.append([])
            size = 0
        groups[-1].append(name)
        size += sizes[name]
    return groups
