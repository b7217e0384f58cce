"""One version as one Parquet file: a row for each row of each Θ, and the rest as JSON in the footer."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from nncore.errors import UserError
from nncore.features.buffers import from_numpy, to_numpy
from nncore.store.folder import Folder, check_format

FORMAT = 2
#: A row group holds about so many entries of Θ, which bounds the copy that writing or reading one makes.
GROUP_ENTRIES = 2**21


def write(path: Path, thetas: Sequence[NDArray[Any]], document: dict[str, Any]) -> str:
    """Write Θ a few rows at a time, so that it is never copied whole. Returns the version's checksum."""
    entries = hashlib.sha256()
    row = pa.list_(pa.field("element", pa.from_numpy_dtype(thetas[0].dtype), nullable=False))
    schema = pa.schema([("layer", pa.int32()), ("unit", pa.int32()), ("theta", row)])
    options = {"compression": "none", "use_dictionary": False, "write_statistics": ["layer"]}
    with (
        pa.OSFile(os.fsencode(path), "wb") as sink,
        pq.ParquetWriter(sink, schema, store_schema=False, **options) as writer,
    ):
        for layer, theta in enumerate(thetas, 1):
            units, width = theta.shape
            step = max(1, GROUP_ENTRIES // width)
            for first in range(0, units, step):
                rows = np.ascontiguousarray(theta[first : first + step])
                if not np.isfinite(rows).all():
                    raise UserError(
                        f"Θ{layer} holds a value that is not finite, so it was not saved. "
                        "If training diverged, lower the learning rate or raise lambda."
                    )
                entries.update(rows.data)
                counter = np.arange(len(rows) + 1, dtype=np.int32)
                columns = [
                    from_numpy(np.full(len(rows), layer, np.int32)),
                    from_numpy(counter[1:] + first),
                    pa.ListArray.from_arrays(from_numpy(counter * width), from_numpy(rows.ravel()), row),
                ]
                writer.write_batch(pa.record_batch(columns, schema=schema))
        layout = {"shapes": [theta.shape for theta in thetas], "dtype": thetas[0].dtype.name}
        text = json.dumps(document | layout | {"theta_sha256": entries.hexdigest()})
        checksum = hashlib.sha256(text.encode()).hexdigest()
        writer.add_key_value_metadata(
            {"thetapipe.format": str(FORMAT), "thetapipe.checksum": checksum, "thetapipe": text}
        )
    return checksum


def read_document(folder: Folder, name: str) -> dict[str, Any]:
    """Everything but Θ, from the footer alone."""
    with _opened(folder, name) as (_, document):
        return document


def read(folder: Folder, name: str) -> tuple[list[NDArray[Any]], dict[str, Any]]:
    with _opened(folder, name) as (file, document):
        flat = np.empty(sum(units * width for units, width in document["shapes"]), document["dtype"])
        filled = 0
        for group in range(file.num_row_groups):
            for rows in file.read_row_group(group, ["theta"], use_threads=False)["theta"].chunks:
                entries = to_numpy(rows.values)
                flat[filled : filled + len(entries)] = entries
                filled += len(entries)
        if hashlib.sha256(flat.data).hexdigest() != document["theta_sha256"]:
            raise ValueError("Θ does not match its checksum")
    ends = np.cumsum([units * width for units, width in document["shapes"]])
    layers = zip(np.split(flat, ends[:-1]), document["shapes"], strict=True)
    return [entries.reshape(shape) for entries, shape in layers], document


@contextmanager
def _opened(folder: Folder, name: str) -> Iterator[tuple[pq.ParquetFile, dict[str, Any]]]:
    with folder.open(name) as source:
        try:
            file = pq.ParquetFile(source, thrift_string_size_limit=2**31 - 1)
            footer = file.metadata.metadata or {}
            check_format(int(footer[b"thetapipe.format"]), FORMAT, folder.shown(name))
            checksum = hashlib.sha256(footer[b"thetapipe"]).hexdigest()
            if checksum.encode() != footer[b"thetapipe.checksum"]:
                raise ValueError("the footer does not match its checksum")
            yield file, json.loads(footer[b"thetapipe"]) | {"checksum": checksum}
        except (pa.ArrowException, OSError, KeyError, ValueError) as error:
            # Arrow reports bad bytes as an OSError with no number. One with a number is a failed read.
            if isinstance(error, UserError | MemoryError | ConnectionError) or getattr(error, "errno", None):
                raise
            raise UserError(
                f"{folder.shown(name)} is damaged: {ascii(str(error))[1:-1]}. "
                "Restore it from a backup, or use another version."
            ) from error
