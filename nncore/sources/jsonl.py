"""JSON Lines, parsed by Arrow, and line by line where Arrow refuses a block."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json as arrow_json

from nncore.features.buffers import strings
from nncore.features.columns import Want
from nncore.sources.cells import BadCell, spread, whole
from nncore.sources.piece import Asked, Chunk, Names, Piece
from nncore.sources.rows import Scan, Syntax
from nncore.sources.text import TextPiece


@dataclass(frozen=True, kw_only=True)
class JsonPiece(TextPiece):
    #: The keys and types of the first lines.
    keys: pa.Schema

    def schema(self) -> pa.Schema:
        """A key that has shown only nulls is taken as text, which holds whatever may come."""
        return pa.schema({key.name: pa.string() if key.type == pa.null() else key.type for key in self.keys})

    def expecting(self, wants: Sequence[Want]) -> Piece:
        """A key that the first lines lack may still come."""
        names = Names([*self.keys.names, *dict(self.file.partitions)])
        later = {want.name: pa.null() for want in wants if want.optional and names.match(want.name) is None}
        return replace(self, keys=pa.schema([*self.keys, *later.items()]))

    def parse(self, data: bytes, first_row: int, rows: int, asked: Asked) -> Chunk:
        own = self.schema()
        types = {name: own.field(name).type for name in asked}
        for name, wants in asked.items():
            if self.keys.field(name).type in (pa.int64(), pa.null()) and {want.kind for want in wants} == {
                "number"
            }:
                types[name] = pa.float64()
        with suppress(pa.ArrowException):
            if (table := _table(data, pa.schema(types))).num_rows == rows:
                table.validate(full=True)
                return Chunk(first_row, rows, {name: whole(table[name]) for name in asked})
        records, bad = _records(data)
        columns = {}
        for name, wants in asked.items():
            values = [record.get(name) for record in records]
            columns[name] = _column(values, types[name])
            if columns[name].type != types[name] and any(want.kind == "raw" for want in wants):
                # A column that is copied to the output must have one type from its first row to its last.
                for row, value in enumerate(values):
                    if value is not None and _column([value], types[name]).type != types[name]:
                        values[row] = None
                        bad.append(
                            BadCell(
                                row, name, str(value)[:200], f"is not {types[name]} as the first rows are"
                            )
                        )
                columns[name] = _column(values, types[name])
        return Chunk(first_row, rows, columns, bad)


def keys(sample: bytes) -> pa.Schema:
    """The keys of some lines, each with the type that holds all its values."""
    with suppress(pa.ArrowException):
        return _as_written(_table(sample).schema)
    records, _ = _records(sample)
    names = dict.fromkeys(name for record in records for name in record)
    return pa.schema({name: _column([record.get(name) for record in records]).type for name in names})


def _as_written(schema: pa.Schema) -> pa.Schema:
    """Arrow takes some strings for times, but a kept column must come out as it went in."""
    return pa.schema(
        {field.name: pa.string() if pa.types.is_timestamp(field.type) else field.type for field in schema}
    )


def _table(data: bytes, schema: pa.Schema | None = None) -> pa.Table:
    return arrow_json.read_json(
        pa.BufferReader(data),
        arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1),
        arrow_json.ParseOptions(schema, unexpected_field_behavior="infer" if schema is None else "ignore"),
    )


def _records(data: bytes) -> tuple[list[dict[str, Any]], list[BadCell]]:
    records, bad = [], []
    for row, (start, end) in enumerate(zip(*Scan(data, Syntax()).rows, strict=True)):
        line, record = data[start:end].decode(), None
        with suppress(ValueError, RecursionError):
            record = json.loads(line)
        if not isinstance(record, dict):
            record = {}
            bad.append(BadCell(row, "", line[:200], "is not a JSON object on one line"))
        records.append(record)
    return records, bad


def _column(values: list[Any], type: pa.DataType | None = None) -> pa.Array:
    """The values in the given type, or else in one of their own, or else as text."""
    if type != pa.string() and not any(isinstance(value, str) for value in values):
        lines = "\n".join(json.dumps({"value": value}) for value in values).encode()
        for schema in [None] if type is None else [pa.schema({"value": type}), None]:
            with suppress(pa.ArrowException):
                return whole(_table(lines, schema)["value"])
    texts = [value if isinstance(value, str) else json.dumps(value) for value in values if value is not None]
    return spread(strings(texts), np.array([value is not None for value in values]))
