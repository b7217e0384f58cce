"""The Parquet parts of a score folder, and the one schema that they share."""

import base64
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nncore.features.buffers import from_numpy, strings
from nncore.store.folder import Folder

SOURCE_FILE, MODEL_VERSION = "source_file", "model_version"
#: The Parquet writer does its bookkeeping once for so many values, in place of its default of 1,024.
WRITE_BATCH_ROWS = 16_384


def pack(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def unpack(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))


def is_whole(folder: Folder, name: str) -> bool:
    """Whether a part still has a footer that can be read."""
    with folder.open(name) as file:
        try:
            pq.read_metadata(file)
        except (pa.ArrowException, OSError) as error:
            if isinstance(error, ConnectionError | TimeoutError) or getattr(error, "errno", None):
                raise
            return False
    return True


def repeated(text: str, rows: int) -> pa.Array:
    """One text in every row, stored once."""
    return pa.DictionaryArray.from_arrays(from_numpy(np.zeros(rows, np.int32)), strings([text]), safe=False)


def plain(schema: pa.Schema) -> pa.Schema:
    """The schema that readers see: a dictionary is only a way to store a column."""
    return pa.schema(
        field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field
        for field in schema
    )


class PartWriter(AbstractContextManager["PartWriter"]):
    """Batches of one schema to one file, which appears if the block ends without an error and wrote a batch."""

    def __init__(self, folder: Folder, name: str, *, durable: bool = True) -> None:
        self._folder, self._name, self._durable, self._open = folder, name, durable, ExitStack()
        self._writer: Any = None
        self.schema: pa.Schema | None = None

    def write(self, batch: pa.RecordBatch) -> None:
        if self._writer is None:
            self.schema = plain(batch.schema)
            self._draft = self._open.enter_context(self._folder.draft())
            self._sink = self._open.enter_context(pa.OSFile(os.fsencode(self._draft), "wb"))
            self._writer = pq.ParquetWriter(self._sink, batch.schema, **_options(batch.schema))
            self._open.enter_context(self._writer)
            self._writer.add_key_value_metadata({"ARROW:schema": pack(self.schema)})
        self._writer.write_batch(batch)

    def __exit__(self, *error: Any) -> None:
        if error[0] or self._writer is None:
            self._open.__exit__(*error)
            return
        with self._open:
            self._writer.close()
            self._sink.close()
            self._folder.place(self._draft, self._name, durable=self._durable)


def _options(schema: pa.Schema) -> dict[str, Any]:
    """The encodings that are quickest to write. Floats would not shrink, and ids go as differences."""
    integers = {field.name for field in schema if pa.types.is_integer(field.type)} - {MODEL_VERSION}
    floats = {field.name for field in schema if pa.types.is_floating(field.type)}
    paths = {field.name + ".list.element" * pa.types.is_nested(field.type) for field in schema}
    return {
        "use_dictionary": [field.name for field in schema if pa.types.is_dictionary(field.type)],
        "column_encoding": dict.fromkeys(integers, "DELTA_BINARY_PACKED"),
        "compression": dict.fromkeys(paths - integers - floats, "snappy"),
        "write_statistics": False,
        "write_batch_size": WRITE_BATCH_ROWS,
        "store_schema": False,
    }


def union(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """Every column of any schema, in a type that holds each of its types, or else as text."""
    names = dict.fromkeys(name for schema in schemas for name in schema.names)
    fields = []
    for name in sorted(names, key=lambda name: name == MODEL_VERSION):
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


class Unfit(Exception):
    """The column that it names has a value that the wider type would change, as a float does a 19-digit integer."""


def rewrite(folder: Folder, name: str, target: str, schema: pa.Schema, source: str) -> None:
    """Copy a part into another schema, under its input's present name if `source` gives one."""

    def column(batch: pa.RecordBatch, field: pa.Field) -> pa.Array:
        if source and field.name == SOURCE_FILE:
            return repeated(source, len(batch)).cast(field.type)
        if field.name not in batch.schema.names:
            return pa.nulls(len(batch), field.type)
        try:
            return batch[field.name].cast(field.type)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
            raise Unfit(field.name) from error

    with folder.open(name) as file, PartWriter(folder, target) as writer:
        part = pq.ParquetFile(file)
        for group in range(part.num_row_groups):
            for batch in part.read_row_group(group, use_threads=False).to_batches():
                writer.write(pa.record_batch([column(batch, field) for field in schema], schema=schema))
