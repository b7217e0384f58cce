"""Delta tables. deltalake reads the log; the live files are then read as Parquet."""

import json
import os
from functools import partial
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_hexdigest

from nncore.errors import UserError, listing, without_credentials
from nncore.extras import needing
from nncore.kernels.shapes import Array
from nncore.sources.files import File
from nncore.sources.snapshot import Column, Member, or_blank

#: The reader features that are honoured here, or that only concern the log.
FEATURES = {
    "columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview", "v2Checkpoint",
    "vacuumProtocolCheck", "variantType", "variantType-preview",
}  # fmt: skip


def live_files(url: str) -> list[File]:
    with needing("delta", "A Delta table"):
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    shown = without_credentials(url)
    # s3fs takes an endpoint without TLS as it is given, and deltalake must be told to.
    options = {"allow_http": "true"} if os.environ.get("AWS_ENDPOINT_URL", "").startswith("http:") else None
    try:
        table = DeltaTable(url, storage_options=options if "://" in url else None)
        features = set(table.protocol().reader_features or ())
        if unknown := sorted(features - FEATURES):
            raise UserError(f"{shown} uses the Delta feature {listing(unknown)}, which cannot be read.")
        # `pa.table` would import pandas, which takes longer than reading the log.
        actions, schema = pa.RecordBatchReader.from_stream(table.get_add_actions()).read_all(), table.schema()
        vectors = _deletion_vectors(table.deletion_vectors()) if "deletionVectors" in features else {}
    except DeltaError as error:
        raise UserError(
            f"{shown} cannot be read as a Delta table: {without_credentials(str(error))}"
        ) from None
    columns = [
        _column(field, described["metadata"], table.metadata().configuration.get("delta.columnMapping.mode"))
        for field, described in zip(
            pa.schema(schema.to_arrow()), json.loads(schema.to_json())["fields"], strict=True
        )
    ]
    member, files = partial(Member, shown, str(table.version())), []
    wanted = [name for name in ("path", "size_bytes", "partition") if name in actions.column_names]
    for action in actions.select(wanted).to_pylist():
        path, values = unquote(action["path"]), action.get("partition") or {}
        own = tuple(
            c._replace(stored=(), id=None, constant=values[c.name]) if c.name in values else c
            for c in columns
        )
        bits = next(
            (bits for end, bits in vectors.get(os.path.basename(path), ()) if end.endswith(path)), b""
        )
        place = path.removeprefix("file://") if "://" in path else f"{url}/{path}"
        deleted = partial(_positions, bits) if bits else None
        files.append(member(own, deleted).file(place, action["size_bytes"], xxh3_64_hexdigest(bits)))
    return or_blank(files, member(tuple(columns)))


def _column(field: pa.Field, metadata: dict[str, Any], mapping: str | None) -> Column:
    stored = (
        metadata.get("delta.columnMapping.physicalName", field.name)
        if mapping in ("name", "id")
        else field.name
    )
    return Column(
        field.name, field.type, (stored,), metadata["delta.columnMapping.id"] if mapping == "id" else None
    )


def _deletion_vectors(stream: Any) -> dict[str, list[tuple[str, bytes]]]:
    """By a file's last name: its URL, and one bit for each of its rows, which is set if the row is deleted."""
    vectors: dict[str, list[tuple[str, bytes]]] = {}
    for batch in pa.RecordBatchReader.from_stream(stream):
        for url, kept in zip(
            map(unquote, batch["filepath"].to_pylist()), batch["selection_vector"], strict=True
        ):
            bits = np.packbits(~kept.values.to_numpy(zero_copy_only=False)).tobytes()
            vectors.setdefault(os.path.basename(url), []).append((url, bits))
    return vectors


def _positions(bits: bytes) -> Array:
    return np.flatnonzero(np.unpackbits(np.frombuffer(bits, np.uint8)))
