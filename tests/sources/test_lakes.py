"""Delta and Iceberg tables are read as their libraries read them."""

import json
import shutil
import struct
import uuid
import zlib
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from homes import iceberg_table
from nncore import sources
from nncore.errors import UserError

deltalake = pytest.importorskip("deltalake")


def rows(ids):
    return pa.table(
        {
            "id": pa.array(ids, pa.int64()),
            "fee": pa.array([n * 2 for n in ids], pa.int32()),
            "shop": [("a b", "c/d%", None)[n % 3] for n in ids],
            "day": [date(2026, 1, 1 + n % 2) for n in ids],
        }
    )


def by_id(table):
    return sorted(table.to_pylist(), key=lambda row: row["id"])


def same(result, table):
    return by_id(pa.table(result.values)) == by_id(table)


@pytest.fixture(params=["local", "s3"])
def root(request, tmp_path):
    return (
        f"{request.getfixturevalue('s3_server')}/{uuid.uuid4().hex}"
        if request.param == "s3"
        else str(tmp_path)
    )


def test_a_delta_table_through_its_changes(root, listed):
    url, options = f"{root}/t", {"storage_options": {"allow_http": "true"}}
    deltalake.write_deltalake(url, rows(range(12)), partition_by=["shop", "day"], **options)
    table, wider = deltalake.DeltaTable(url, **options), rows(range(12, 18)).append_column("new", [[1.5] * 6])
    for change in [
        lambda: deltalake.write_deltalake(table, wider, mode="append", schema_mode="merge"),
        lambda: table.update({"fee": "fee + 1"}, predicate="id < 4"),
        lambda: table.delete("id = 7"),
        lambda: table.optimize.compact(),
    ]:
        change()
        result = listed(url, raw=True)
        assert same(result, table.to_pyarrow_table(engine="datafusion")) and sources.snapshots(
            result.files
        ) == {url: str(table.version())}
    result = listed(url, where="shop = 'c/d%' AND day = '2026-01-01'")
    assert (sorted(result.values["id"]), result.left_out) == ([4, 10, 16], {"where": 14})
    table.delete()
    assert listed(url).values == {name: [] for name in wider.column_names}


def test_an_append_leaves_the_other_files_as_they_were(tmp_path):
    deltalake.write_deltalake(tmp_path, rows(range(3)))
    [first] = sources.find([str(tmp_path)])
    deltalake.write_deltalake(tmp_path, rows(range(3, 6)), mode="append")
    assert first in sources.find([str(tmp_path)]) and sources.refresh(first) == first


def test_delta_column_mapping(tmp_path, listed):
    mapping = {"delta.columnMapping.mode": "name"}
    deltalake.write_deltalake(tmp_path, rows(range(6)), partition_by=["shop"], configuration=mapping)
    assert same(listed(tmp_path, raw=True), rows(range(6)))
    assert listed(tmp_path, where="fee > 6").left_out == {"where": 4}


def commit(table, *actions):
    number = len([*table.glob("_delta_log/*.json")])
    (table / "_delta_log" / f"{number:020}.json").write_text("\n".join(map(json.dumps, actions)))


def test_delta_deletion_vectors(tmp_path, listed):
    """deltalake writes none, so one is written here as the protocol describes it."""
    from pyroaring import BitMap

    deltalake.write_deltalake(
        tmp_path, rows(range(20)), configuration={"delta.enableDeletionVectors": "true"}
    )
    [add] = [a["add"] for a in map(json.loads, next(tmp_path.glob("_delta_log/*.json")).open()) if "add" in a]
    bitmap = struct.pack("<IQI", 1681511377, 1, 0) + BitMap([1, 2, 11]).serialize()
    stored = b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    (path := tmp_path / "deleted.bin").write_bytes(stored)
    vector = {
        "storageType": "p",
        "pathOrInlineDv": path.as_uri(),
        "offset": 1,
        "sizeInBytes": len(bitmap),
        "cardinality": 3,
    }
    before = sources.find([str(tmp_path)])
    commit(
        tmp_path,
        {"remove": {"path": add["path"], "dataChange": True}},
        {"add": add | {"deletionVector": vector}},
    )
    result = listed(tmp_path)
    assert (
        result.values["id"] == result.numbers == sorted({*range(20)} - {1, 2, 11}) and result.files != before
    )


def test_a_delta_feature_that_cannot_be_read_is_named(tmp_path, listed):
    deltalake.write_deltalake(tmp_path, rows(range(3)))
    features = dict.fromkeys(["readerFeatures", "writerFeatures"], ("timeTravelInReverse",))
    commit(tmp_path, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    with pytest.raises(UserError, match="timeTravelInReverse"):
        listed(tmp_path)


def test_an_iceberg_table_through_its_changes(root, tmp_path, listed):
    from pyiceberg.types import DoubleType, LongType

    table = iceberg_table(tmp_path, rows([0]).schema, root if "://" in root else None)
    url = table.location().removeprefix("file://")
    assert listed(url).values == {name: [] for name in rows([0]).column_names}
    for change in [
        lambda: table.append(rows(range(6))),
        lambda: table.update_spec().add_identity("shop").add_identity("day").commit(),
        lambda: table.append(rows(range(6, 12))),
        lambda: table.delete("id = 2"),
        lambda: table.update_schema().update_column("fee", LongType()).commit(),
        lambda: table.update_schema().rename_column("fee", "charge").commit(),
        lambda: table.update_schema().add_column("fee", DoubleType()).commit(),
        lambda: table.overwrite(table.scan().to_arrow().slice(3)),
    ]:
        change()
        result = listed(url, raw=True)
        assert same(result, table.scan().to_arrow())
        assert sources.snapshots(result.files) == {url: str(table.current_snapshot().snapshot_id)}


def test_iceberg_position_deletes(tmp_path, listed, monkeypatch):
    """PyIceberg writes none, so its plan is given one."""
    from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
    from pyiceberg.table import DataScan

    (table := iceberg_table(tmp_path, rows([0]).schema)).append(rows(range(6)))
    [task] = table.scan().plan_files()
    path = str(tmp_path / "deletes.parquet")
    pq.write_table(pa.table({"file_path": [task.file.file_path] * 2 + ["other"], "pos": [1, 4, 0]}), path)
    kind = DataFileContent.POSITION_DELETES
    task.delete_files.add(DataFile.from_args(content=kind, file_path=path, file_format=FileFormat.PARQUET))
    monkeypatch.setattr(DataScan, "plan_files", lambda _: [task])
    assert listed(table.location()).values["id"] == table.scan().to_arrow()["id"].to_pylist() == [0, 2, 3, 5]


def test_iceberg_metadata_that_is_in_doubt_is_refused(tmp_path, listed):
    (table := iceberg_table(tmp_path, rows([0]).schema)).append(rows(range(3)))
    folder, current = (url.removeprefix("file://") for url in (table.location(), table.metadata_location))
    with pytest.raises(UserError, match="is a copy of the Iceberg table"):
        listed(shutil.copytree(folder, tmp_path / "copy"))
    shutil.copy(current, f"{folder}/metadata/00001-lost-the-race.metadata.json")
    with pytest.raises(UserError, match="that its catalog points to"):
        listed(folder)
    assert listed(current).values["id"] == [0, 1, 2]
