"""What every mirror of the score folder needs: its rows, a name for its content, and any value as text."""

import json
from collections.abc import Iterable, Iterator

import pyarrow as pa

from nncore.features.columns import ColumnSpec
from nncore.scoring import layout
from nncore.sources.convert import convert, plain
from nncore.store import copying, parts
from nncore.store.copying import Slice
from nncore.store.folder import Folder, digest
from nncore.store.state import State


def live_parts(state: State, start: int = 0, stop: int = copying.END) -> list[str]:
    """The parts with scores whose numbers lie in a range. Later commits have higher numbers."""
    return [
        name
        for name in layout.by_part(state.inputs)
        if start <= int(name.removeprefix("part-").removesuffix(".parquet")) < stop
    ]


def content(state: State, stop: int = copying.END) -> str:
    """A digest of the parts below a number. A folder that was restored uses numbers again, but not times."""
    members = layout.by_part(state.inputs)
    times = {name: max(one.scored_at for one in members[name]) for name in live_parts(state, 0, stop)}
    return digest(state.identity, state.schema, times)


def schema_of(state: State) -> pa.Schema:
    return parts.current(parts.unpack(state.schema))


def rows(folder: Folder, state: State, names: Iterable[str]) -> Iterator[pa.RecordBatch]:
    return copying.gathered(copying.read(folder, [*map(Slice, names)], schema_of(state)))


def as_text(array: pa.Array) -> pa.Array:
    """A UUID in its usual form, other bytes in hexadecimal, and a list or a record as JSON."""
    if array.type in (pa.uuid(), pa.binary(16)):
        return convert(array, ColumnSpec("", "id")).array.cast(pa.string())
    array = plain(array)
    if pa.types.is_nested(array.type):
        texts = (
            v if v is None else json.dumps(v, default=str, ensure_ascii=False) for v in array.to_pylist()
        )
        return pa.array(texts, pa.string())
    if "binary" in str(array.type):
        return pa.array([v if v is None else v.hex() for v in array.to_pylist()], pa.string())
    return array.cast(pa.string())
