"""Iceberg tables. PyIceberg reads the metadata; the live files are then read as Parquet."""

import re
from functools import partial
from os.path import realpath
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nncore.errors import UserError, listing, without_credentials
from nncore.extras import needing
from nncore.kernels.shapes import Array
from nncore.sources.files import File, described
from nncore.sources.snapshot import Column, Member, or_blank

if TYPE_CHECKING:
    from pyiceberg.table import FileScanTask, Table

ENDING = ".metadata.json"


def live_files(url: str, names: list[str]) -> list[File]:
    """`url` is the table's folder, with the `names` in its metadata folder; or it is one metadata file."""
    with needing("iceberg", "An Iceberg table"):
        from pyiceberg.io.pyarrow import schema_to_pyarrow
        from pyiceberg.table import StaticTable
    root = url.rsplit("/", 2)[0] if url.endswith(ENDING) else url
    shown = without_credentials(root)
    try:
        current = url if url.endswith(ENDING) else f"{url}/metadata/{_current(url, names)}"
        # Through fsspec, the store's settings are those that every other file is read with.
        table = StaticTable.from_metadata(current, {"py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO"})
        if not _is_at(table.location(), root):
            raise UserError(
                f"{shown} is a copy of the Iceberg table {without_credentials(table.location())}, and its metadata "
                "still points there. Name that table, or have its catalog rewrite the paths."
            )
        tasks = list(table.scan().plan_files())
    except UserError:
        raise
    except (ValueError, NotImplementedError, FileNotFoundError) as error:
        cause = without_credentials(str(error)).partition(": http")[0]
        raise UserError(f"{shown} cannot be read as an Iceberg table: {cause}") from None
    former = {each.field_id: tuple(each.names) for each in table.name_mapping() or ()}
    types = schema_to_pyarrow(table.schema(), include_field_ids=False).types
    columns = [
        Column(f.name, type, former.get(f.field_id, (f.name,)), f.field_id, f.initial_default)
        for f, type in zip(table.schema().fields, types, strict=True)
    ]
    snapshot = table.current_snapshot()
    member = Member(shown, str(snapshot.snapshot_id if snapshot else ""), tuple(columns))
    return or_blank([_file(table, task, member) for task in tasks], member)


def _is_at(location: str, root: str) -> bool:

    place = _plain(location).rstrip("/")
    return place == without_credentials(root) if "://" in root else realpath(place) == realpath(root)


def _plain(url: str) -> str:
    """Hadoop has spellings of its own for local files and for S3."""
    return re.sub(r"^s3[an]:", "s3:", re.sub(r"^file:(//)?", "", url))


def _current(url: str, names: list[str]) -> str:
    """Only a catalog knows the current metadata for sure. Without one, it is that with the highest number."""
    numbers = {
        name: int(found[1])
        for name in (name.rpartition("/")[2] for name in names)
        if name.endswith(ENDING) and (found := re.match(r"v?(\d+)[-.]", name))
    }
    newest = sorted(name for name, number in numbers.items() if number == max(numbers.values()))
    if len(newest) != 1:
        raise UserError(
            f"The current metadata of {without_credentials(url)} cannot be told from {listing(newest or names, 3)}. "
            f"Name the {ENDING} file that its catalog points to."
        )
    return newest[0]


def _file(table: Table, task: FileScanTask, member: Member) -> File:
    from pyiceberg.transforms import IdentityTransform

    data, deletes = task.file, sorted(task.delete_files, key=lambda each: each.file_path)
    formats = {each.file_format.name for each in (data, *deletes)}
    if others := formats - {"PARQUET", "PUFFIN"}:
        raise UserError(
            f"{member.table} has files in {listing(sorted(others))} format, but only Parquet can be read."
        )
    # Files that were added from a Hive layout do not store their partition's value.
    values: dict[int | None, Any] = {
        field.source_id: data.partition[place]
        for place, field in enumerate(table.specs()[data.spec_id].fields)
        if isinstance(field.transform, IdentityTransform)
    }
    columns = tuple(
        c._replace(constant=_value(values[c.id], c.type)) if c.id in values else c for c in member.columns
    )
    places = [(_plain(each.file_path), each.file_format.name) for each in deletes]
    own = Member(
        member.table, member.version, columns, partial(_deleted, data.file_path, places) if places else None
    )
    return own.file(_plain(data.file_path), data.file_size_in_bytes, places)


def _value(stored: Any, type: pa.DataType) -> Any:
    """A manifest holds dates and times as counts."""
    return pa.scalar(stored, type).as_py() if pa.types.is_temporal(type) else stored


def _deleted(data_file: str, places: list[tuple[str, str]]) -> Array:
    """The positions that these position delete files and deletion vectors name in one data file."""
    positions = [np.empty(0, np.int64)]
    for url, format in places:
        with described(url, "", 0, "unchanging").open() as source:
            if format == "PUFFIN":
                from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
                from pyiceberg.table.puffin import PuffinFile

                vectors = deletion_vectors_from_puffin_file(PuffinFile(source.read()))
                positions += [
                    v.to_vector().to_numpy() for v in vectors if v.referenced_data_file == data_file
                ]
            else:
                found = pq.read_table(source, columns=["pos"], filters=[("file_path", "=", data_file)])
                positions.append(found["pos"].to_numpy())
    return np.concatenate(positions).astype(np.int64)
