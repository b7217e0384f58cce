"""The Parquet parts of a score folder, and the one schema that they share."""

import base64
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nncore.features.buffers import from_numpy, strings
from nncore.store.folder import Folder

SOURCE_FILE, MODEL_VERSION, SCORED_AT = "source_file", "model_version", "scored_at"
TIME = pa.timestamp("us", "UTC")
#: The Parquet writer does its bookkeeping once for so many values, in place of its default of 1,024.
WRITE_BATCH_ROWS = 16_384


def pack(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def unpack(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))


def is_damage(error: Exception) -> bool:
    """Whether a read failed on a file's bytes. Arrow reports those as its own error, or an OSError with no number."""
    return not (
        isinstance(error, MemoryError | ConnectionError | TimeoutError) or getattr(error, "errno", None)
    )


def schema_of(folder: Folder, name: str) -> str:
    """The packed schema of a part, or nothing if its footer cannot be read."""
    with folder.open(name) as file:
        try:
            return pack(pq.read_schema(file))
        except (pa.ArrowException, OSError) as error:
            if not is_damage(error):
                raise
    return ""


def is_whole(folder: Folder, name: str) -> bool:
    return bool(schema_of(folder, name))


def version_and_rows(folder: Folder, name: str) -> tuple[int, int]:
    """The version of a part's first row, and its number of rows. A lost or damaged part has neither."""
    try:
        with folder.open(name) as file:
            part = pq.ParquetFile(file)
            first = next(part.iter_batches(1, columns=[MODEL_VERSION], use_threads=False), None)
            return first[0][0].as_py() if first else 0, part.metadata.num_rows
    except (pa.ArrowException, OSError) as error:
        if not (isinstance(error, FileNotFoundError) or is_damage(error)):
            raise
    return 0, 0


def repeated(text: str, rows: int) -> pa.Array:
    """One text in every row, stored once."""
    return pa.DictionaryArray.from_arrays(from_numpy(np.zeros(rows, np.int32)), strings([text]), safe=False)


def times(microseconds: int, rows: int) -> pa.Array:
    return from_numpy(np.full(rows, microseconds, np.int64)).view(TIME)


def current(schema: pa.Schema) -> pa.Schema:
    """A part's schema under today's names. Format 1 let a kept column be called `scored_at`, but not come last."""
    if (index := schema.get_field_index(SCORED_AT)) in (-1, len(schema) - 1):
        return schema
    return schema.set(index, schema.field(index).with_name(f"input_{SCORED_AT}"))


def plain(schema: pa.Schema) -> pa.Schema:
    """The schema that readers see: a dictionary is only a way to store a column."""
    return pa.schema(
        field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field
        for field in schema
    )


def write(folder: Folder, name: str, batches: Iterable[pa.RecordBatch], *, durable: bool = True) -> str:
    """Write batches of one schema as a part, and return its packed schema. With no batch there is neither."""
    batches = iter(batches)
    if (batch := next(batches, None)) is None:
        return ""
    schema = pack(plain(batch.schema))
    with folder.draft() as draft:
        with (
            pa.OSFile(os.fsencode(draft), "wb") as sink,
            pq.ParquetWriter(sink, batch.schema, **_options(batch.schema)) as writer,
        ):
            writer.add_key_value_metadata({"ARROW:schema": schema})
            while batch is not None:
                writer.write_batch(batch)
                batch = next(batches, None)
        folder.place(draft, name, durable=durable)
    return schema


def _options(schema: pa.Schema) -> dict[str, Any]:
    """The encodings that are quickest to write. Floats would not shrink, and ids go as differences."""
    integers = {field.name for field in schema if pa.types.is_integer(field.type)} - {MODEL_VERSION}
    integers |= {field.name for field in schema if (field.name, field.type) == (SCORED_AT, TIME)}
    floats = {field.name for field in schema if pa.types.is_floating(field.type)}
    paths = {field.name + ".list.element" * pa.types.is_nested(field.type) for field in schema}
    return {
        "use_dictionary": [
            field.name
            for field in schema
            if pa.types.is_dictionary(field.type) or (field.name, field.type) == (SOURCE_FILE, pa.string())
        ],
        "column_encoding": dict.fromkeys(integers, "DELTA_BINARY_PACKED"),
        "compression": dict.fromkeys(paths - integers - floats, "snappy"),
        "write_statistics": False,
        "write_batch_size": WRITE_BATCH_ROWS,
        "store_schema": False,
    }


def union(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """Every column of any schema, in a type that holds each of its types, or else as text."""
    schemas = [*map(current, schemas)]
    names = dict.fromkeys(name for schema in schemas for name in schema.names)
    fields = []
    for name in sorted(names, key=lambda name: (name == SCORED_AT, name == MODEL_VERSION)):
        found = [schema.field(name) for schema in schemas if name in schema.names]
        nullable = len(found) < len(schemas) or any(field.nullable for field in found)
        try:
            (widest,) = pa.unify_schemas(
                [pa.schema([field]) for field in found], promote_options="permissive"
            )
            kind = widest.type
        except pa.ArrowException:
            kind = pa.string()
        fields.append(pa.field(name, kind, nullable))
    return pa.schema(fields)
