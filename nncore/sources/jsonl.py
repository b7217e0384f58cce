"""JSON Lines, parsed by Arrow, and line by line where Arrow refuses a block."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json as arrow_json

from nncore.features.buffers import strings, to_numpy
from nncore.features.columns import ColumnSpec
from nncore.sources.batch import Batch
from nncore.sources.cells import QUOTED, BadCell, spread, whole
from nncore.sources.piece import Asked, Names, Piece
from nncore.sources.text import TextPiece, lines

#: Holds integers that int64 cannot, and that float64 would round.
_LONG = pa.decimal128(38, 0)


@dataclass(frozen=True, kw_only=True)
class JsonPiece(TextPiece):
    #: The keys of the whole file, each with the type that holds all its values.
    keys: pa.Schema | None = None

    def schema(self) -> pa.Schema:
        return _keys(self) if self.keys is None else self.keys

    def split(self) -> Sequence[Piece]:
        return TextPiece.split(replace(self, keys=self.schema()))

    def expecting(self, specs: Sequence[ColumnSpec]) -> Piece:
        """Writers leave out the keys of missing values, so a whole file may lack one. It cannot lack most."""
        own = self.schema()
        names = Names([*own.names, *dict(self.file.partitions)])
        features = [spec for spec in specs if spec.kind not in ("raw", "id")]
        present = sum(names.match(spec.name) is not None for spec in features)
        absent = {spec.name: pa.string() for spec in features if names.match(spec.name) is None}
        return replace(self, keys=pa.schema([*own, *absent.items()]) if present >= len(absent) else own)

    def parse(self, data: bytes, first_row: int, rows: int, asked: Asked) -> Batch:
        types = {name: self.schema().field(name).type for name in asked}
        with suppress(pa.ArrowException):
            if (table := _table(data, pa.schema(types))).num_rows == rows:
                table.validate(full=True)
                return Batch(first_row, rows, {name: whole(table[name]) for name in asked})
        records, bad = _records(data)
        columns = {name: _column([record.get(name) for record in records], types[name]) for name in asked}
        return Batch(first_row, rows, columns, bad)


@lru_cache(maxsize=8)
def _keys(piece: JsonPiece) -> pa.Schema:
    """Any line may bring a new key, or a wider type, so all of them are read."""
    types: dict[str, pa.DataType] = {}
    for data, _ in piece.read_blocks():
        for name, type in _types(data).items():
            try:
                both = [pa.schema({name: known}) for known in (type, types.get(name, type))]
                types[name] = pa.unify_schemas(both, promote_options="permissive")[0].type
            except pa.ArrowException:
                types[name] = pa.string()
    return pa.schema({name: pa.string() if type == pa.null() else type for name, type in types.items()})


def _types(data: bytes) -> dict[str, pa.DataType]:
    with suppress(pa.ArrowException):
        table = _table(data)
        floats = [to_numpy(whole(column), 0) for column in table.columns if column.type == pa.float64()]
        if not any((np.abs(values) >= 2**63).any() for values in floats):
            # Arrow takes some strings for times, but a kept column must come out as it went in.
            return {f.name: pa.string() if pa.types.is_timestamp(f.type) else f.type for f in table.schema}
    records, _ = _records(data)
    names = dict.fromkeys(name for record in records for name in record)
    return {name: _column([record.get(name) for record in records]).type for name in names}


def _table(data: bytes, schema: pa.Schema | None = None) -> pa.Table:
    return arrow_json.read_json(
        pa.BufferReader(data),
        arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1),
        arrow_json.ParseOptions(schema, unexpected_field_behavior="infer" if schema is None else "ignore"),
    )


def _records(data: bytes) -> tuple[list[dict[str, Any]], list[BadCell]]:
    records, bad = [], []
    for row, (start, end) in enumerate(zip(*lines(data), strict=True)):
        line, record = data[start:end].decode(), None
        with suppress(ValueError, RecursionError):
            record = json.loads(line)
            json.dumps(record, ensure_ascii=False).encode()  # Half of a surrogate pair is not text.
            if isinstance(record, dict):
                records.append(record)
                continue
        records.append({})
        bad.append(BadCell(row, "", line[:QUOTED], "is not a JSON object on one line"))
    return records, bad


def _column(values: list[Any], type: pa.DataType | None = None) -> pa.Array:
    """The values in the given type, or else in one of their own, or else as text."""
    given = [value for value in values if value is not None]
    long = (
        type is None and all(isinstance(v, int) for v in given) and max(map(abs, given), default=0) >= 2**63
    )
    long |= type == _LONG
    if not long and type != pa.string() and not any(isinstance(value, str) for value in given):
        text = "\n".join(json.dumps({"value": value}) for value in values).encode()
        with suppress(pa.ArrowException):
            return whole(_table(text, None if type is None else pa.schema({"value": type}))["value"])
    spelt = [value if isinstance(value, str) else json.dumps(value) for value in given]
    texts = spread(strings(spelt), np.array([value is not None for value in values]))
    return texts.cast(_LONG) if long and max(map(len, spelt), default=0) <= _LONG.precision else texts
