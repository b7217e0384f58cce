"""The whole process stays within 1.3 times its memory budget, whatever the shape of the data or the network."""

import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nncore import sources
from nncore.arrays import machine
from nncore.arrays.engine import Engine
from nncore.arrays.memory import Need
from nncore.errors import UserError
from nncore.features.columns import ColumnSpec
from nncore.features.profile import Profile
from nncore.features.vocabulary import VOCABULARY_BYTES
from nncore.model import Model
from nncore.sources.piece import BATCH_BYTES
from nncore.spec import Reading
from nncore.store.registry import Registry
from samples import blobs, fitted, random_network, scored, write

linux = pytest.mark.skipif(sys.platform != "linux", reason="The peak is read from /proc.")

# VmHWM starts afresh in a new program, whereas ru_maxrss inherits the peak of the parent process.
SCRIPT = """
import json, pathlib, re, sys
from nncore.errors import UserError
from nncore.spec import Pipeline
from nncore.run import Run
from nncore.arrays.machine import keep_freed_memory
from thetapipe.jobs import FLOWS
keep_freed_memory()
flow = FLOWS[sys.argv[1]]
try:
    outcome = flow(Pipeline(**json.loads(sys.argv[2])), Run())["rows"]
except UserError as error:
    outcome = str(error)
peak = re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())
print(json.dumps([outcome, 1024 * int(peak[1])]))
"""


def within(megabytes, folder, flow, **settings):
    """Run a flow in a process of its own, check its peak, and return its number of rows or its refusal."""
    job = {"model": str(folder / "model"), "memory": f"{megabytes}MB", flow: settings}
    outcome, peak = json.loads(subprocess.check_output([sys.executable, "-c", SCRIPT, flow, json.dumps(job)]))
    assert peak <= 1.3e6 * megabytes
    return outcome


def champion(folder, classes=2):
    thetas = random_network((4, 8, classes if classes > 2 else 1), dtype=np.float32).thetas
    model = Model.from_weights(thetas, ["f0", "f1", "f2", "f3"], [*map(str, range(classes))], "y")
    registry = Registry(str(folder / "model"))
    registry.promote(registry.commit(model, {}), "test")
    return model


def repeated(value, rows, empty=0):
    """One long value in all but the first rows. It takes no memory until it is read back."""
    codes = (np.arange(rows) >= empty).astype(np.int32)
    return pa.DictionaryArray.from_arrays(codes, pa.array([value[:0], value]))


def with_notes(folder, notes):
    return write(folder / "in.parquet", blobs(len(notes)) | {"note": notes}, store_schema=False)


@linux
@pytest.mark.parametrize(("length", "rows", "empty"), [(100_000, 5_000, 0), (10_000, 50_000, 300)])
def test_scoring_keeps_long_repeated_notes(tmp_path, length, rows, empty):
    champion(tmp_path)
    data = with_notes(tmp_path, repeated("n" * length, rows, empty))
    assert within(600, tmp_path, "score", data=data, out=str(tmp_path / "out"), keep=["note"]) == rows


@linux
@pytest.mark.parametrize(
    "role", [{"id": "note"}, {"text": ["note"]}, {"roles": {"note": "category"}}], ids=str
)
def test_training_reads_long_repeated_notes(tmp_path, role):
    data = with_notes(tmp_path, repeated("a long note. " * 4000, 8_000, 300))
    assert within(600, tmp_path, "train", data=data, label="y", steps=1, members=2, **role) == 8_000


@linux
def test_training_eight_members(tmp_path):
    columns = blobs(30_000) | {"c": np.char.add("c", (np.arange(30_000) % 400).astype(str))}
    data = write(tmp_path / "in.parquet", columns)
    assert within(750, tmp_path, "train", data=data, label="y", steps=1, members=8) == 30_000


@linux
def test_scoring_and_evaluating_ten_thousand_classes(tmp_path):
    champion(tmp_path, 10_000)
    data = write(tmp_path / "in.parquet", blobs(24_000))
    assert within(600, tmp_path, "score", data=data, out=str(tmp_path / "out")) == 24_000
    assert within(600, tmp_path, "evaluate", data=write(tmp_path / "few.parquet", blobs(600))) == 600


@linux
def test_training_on_many_columns(tmp_path):
    x = np.random.default_rng(0).normal(size=(20_000, 20)).astype(np.float32)
    data = write(tmp_path / "in.parquet", {f"f{j}": x[j] for j in range(len(x))} | {"y": x[0] > 0})
    assert within(800, tmp_path, "train", data=data, label="y", steps=1) == 20
    with pytest.raises(UserError, match="Reading 20,000 feature columns takes about"):
        fitted(pq.read_table(data), memory="600MB")


@linux
@pytest.mark.parametrize(("classes", "hidden"), [(10_000, []), (2, "8000")])
def test_a_network_that_cannot_fit_is_refused(tmp_path, classes, hidden):
    data = write(tmp_path / "in.parquet", blobs(30_000) | {"y": np.arange(30_000) % classes})
    assert "Raise `memory`" in within(
        600, tmp_path, "train", data=data, label="y", hidden=hidden, task="classification"
    )


def test_larger_needs_get_fewer_threads_and_leave_less_for_chunks():
    engine = Engine(1000 * 10**6)
    engine.reserve(Need(100 * 10**6, 200 * 10**6), "It", "")
    assert (engine.threads, engine.chunk_budget.free) == (1, 100 * 10**6)
    engine.reserve(Need(), "It", "")
    assert (engine.threads, engine.chunk_budget.free) == (
        (fresh := Engine(engine.budget)).threads,
        fresh.chunk_budget.free,
    )


def batches(path, name):
    (file,) = sources.find([path])
    spec = ColumnSpec(name, "raw")
    return [
        (b.first_row, b.columns[spec])
        for piece in sources.pieces(file, Reading())
        for b in piece.read([spec])
    ]


LONG = "n" * 20_000
SHAPES = {
    "binary": lambda: (repeated(LONG.encode(), 5000, 300), {}),
    "in a later row group": lambda: (repeated(LONG, 10_000, 5000), {"row_group_size": 5000}),
    "after nulls": lambda: (pa.array([None] * 300 + [LONG] * 5000), {}),
    "lists": lambda: (pa.array([[]] * 300 + [[LONG]] * 5000), {}),
    "fixed size": lambda: (pa.array([LONG.encode()] * 5000, pa.binary(len(LONG))), {}),
    "bunched": lambda: (
        pa.array([""] * 100_000 + [f"{k}{LONG}" for k in range(5000)]),
        {"use_dictionary": False},
    ),
    "prefixes": lambda: (
        pa.array([LONG] * 5000),
        {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"},
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_batches_are_sized_by_decoded_bytes(tmp_path, shape):
    column, options = SHAPES[shape]()
    read = batches(write(tmp_path / "in.parquet", {"c": column}, store_schema=False, **options), "c")
    assert max(array.nbytes for _, array in read) <= BATCH_BYTES
    assert all(array.equals(column.slice(first, len(array)).cast(array.type)) for first, array in read)
    assert sum(len(array) for _, array in read) == len(column)


def test_long_strings_beside_categories_that_differ_between_row_groups(tmp_path):
    schema = pa.schema({"c": pa.dictionary(pa.int8(), pa.string()), "note": pa.string()})
    with pq.ParquetWriter(tmp_path / "in.parquet", schema) as writer:
        for group in range(3):
            values = pa.array([f"{group}-{k}" for k in range(100)]).dictionary_encode()
            writer.write_table(pa.table({"c": values, "note": [LONG] * 100}).cast(schema))
    (file,) = sources.find([str(tmp_path / "in.parquet")])
    (piece,) = sources.pieces(file, Reading())
    assert (
        sum(batch.rows for batch in piece.read([ColumnSpec("c", "category"), ColumnSpec("note", "raw")]))
        == 300
    )


def test_short_strings_come_in_whole_batches(tmp_path):
    path = write(tmp_path / "in.parquet", {"id": [f"customer-{k}" for k in range(200_000)]})
    assert [len(array) for _, array in batches(path, "id")] == [200_000]


def test_a_page_that_fails_its_checksum_is_a_damaged_file(tmp_path):
    path, values = tmp_path / "in.parquet", np.arange(1000.0)
    write(path, {"c": values}, write_page_checksum=True, compression="none", use_dictionary=False)
    assert batches(str(path), "c")[0][1].to_pylist() == values.tolist()
    path.write_bytes(path.read_bytes().replace(values[500].tobytes(), values[7].tobytes()))
    with pytest.raises(UserError, match=r"in.parquet cannot be read as Parquet .*checksum"):
        batches(str(path), "c")


def test_the_profile_of_long_categories_keeps_the_commonest():
    spec, total = ColumnSpec("c", "category"), Profile()
    for batch in range(4):
        column = pa.array([f"{batch}-{k}{LONG}" for k in range(500)] + ["common"] * 2).dictionary_encode()
        total += Profile.of({spec: column}, [spec], len(column), None)
    kept = total.columns[spec]
    assert kept.values.nbytes < 1.01 * VOCABULARY_BYTES
    assert (kept.values[0].as_py(), kept.weights[0]) == ("common", 8)


def test_scores_do_not_depend_on_how_many_rows_are_worked_on_at_once(tmp_path, monkeypatch):
    model, columns = champion(tmp_path, 5), blobs(100)
    whole = scored(model, columns)
    monkeypatch.setattr("nncore.network.propagation.OUTPUT_VALUES", 35)
    parts = scored(model, columns)
    assert parts.prediction == whole.prediction and np.allclose(parts.probabilities, whole.probabilities)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a.slice/b.service", {"a.slice/b.service/memory.max": "800000000", "a.slice/memory.max": "max"}),
        ("0::/job/step/task", {"job/step/task/memory.max": "900000000", "job/memory.max": "800000000"}),
        ("0::/", {"memory.max": "800000000", "other/memory.max": "1"}),
        ("5:cpu:/x\n4:memory:/slurm/job/step\n0::/", {"memory/slurm/job/memory.limit_in_bytes": "800000000"}),
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "800000000"}),
    ],
)
def test_the_default_budget_follows_the_cgroup_and_its_ancestors(tmp_path, monkeypatch, membership, files):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": membership}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    limits = machine.cgroup_limits(tmp_path)
    monkeypatch.setattr(machine, "cgroup_limits", lambda: limits)
    assert machine.budget_bytes("") == 400 * 10**6


def test_the_profile_of_very_many_columns_is_small():
    columns = {ColumnSpec(f"f{j}", "number"): pa.array(np.arange(600.0)) for j in range(2100)}
    profile = Profile.of(columns, list(columns), 600, None)
    sketches = (profile + profile).columns.values()
    assert all(s.points.nbytes + s.mass.nbytes < 1000 and abs(s.quantile(0.5) - 300) < 40 for s in sketches)
