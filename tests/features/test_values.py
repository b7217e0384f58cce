"""An id, a label and a category are the same whatever type a file gives them."""

import uuid
from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import log_loss

from nncore.errors import UserError
from nncore.features.columns import ColumnSpec
from nncore.features.hashing import row_hashes
from nncore.sources.convert import convert
from samples import blobs, evaluate_job, fitted, score_job, scored, train_job, write


def save_csv(path, columns):
    path.parent.mkdir(exist_ok=True)
    pa.table(columns).to_pandas().to_csv(path, index=False)
    return str(path)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("first", "second"),
    [([False, True], [0, 1]), (["N", "Y"], ["n", "y"]), (["No", "Yes"], [0, 1]), (["F", "M"], ["f", "m"])],
)
def test_two_spellings_of_a_label_are_two_classes(tmp_path, first, second, suffix):
    save = save_csv if suffix == "csv" else write
    files = [
        save(tmp_path / f"in/{k}.{suffix}", blobs(300, names, k)) for k, names in enumerate([first, second])
    ]
    assert len(train_job(tmp_path, files)["classes"]) == 2
    assert all(evaluate_job(tmp_path, file)["accuracy"] > 0.95 for file in files)


@pytest.mark.parametrize("classes", [["0", "1", "N"], ["a", "A", "b", "B", "c"]])
def test_values_that_only_resemble_each_other_stay_apart(classes):
    assert sorted(fitted(blobs(300, classes), steps=1).model.target.names) == sorted(classes)


def test_a_decimal_zero_is_zero(tmp_path):
    columns = blobs(200)
    zeros_and_ones = pa.array([Decimal(int(y)) for y in columns["y"]], pa.decimal128(38, 10))
    data = write(tmp_path / "rows.parquet", columns | {"y": zeros_and_ones})
    train_job(tmp_path, data)
    assert "probability_0" in score_job(tmp_path, data)[1].column_names
    model = fitted({"code": zeros_and_ones, "y": columns["y"]}, roles={"code": "category"}).model
    assert scored(model, {"code": [0, 1]}).prediction.to_pylist() == [0, 1]


def hashed(ids, kind="id"):
    spec = ColumnSpec("id", kind)
    return row_hashes({spec: convert(ids, spec).array}, len(ids)).tolist()


def test_an_id_has_one_hash_in_every_type():
    ids = [0, 7, 10**10, 123 * 10**12, 10**18]
    others = [
        pa.array(ids).cast(pa.float64(), safe=False),
        pa.array(ids).cast(pa.decimal128(38, 10)),
        pa.array([f"{id}.0" for id in ids]),
        pa.array([f" {float(id)}" for id in ids]),
        pa.array([str(id).encode() for id in ids]),
        pa.array(ids).dictionary_encode(),
    ]
    assert all(hashed(other) == hashed(pa.array(ids)) == hashed(pa.array(ids), "raw") for other in others)
    uuids = [uuid.UUID(int=k) for k in range(3)]
    assert hashed(pa.array([u.bytes for u in uuids], pa.uuid())) == hashed(pa.array([*map(str, uuids)]))


@pytest.mark.parametrize("type", [pa.uuid(), pa.binary(), pa.large_binary()], ids=str)
def test_an_id_of_bytes(tmp_path, type):
    ids = pa.array([np.random.default_rng(k).bytes(16) for k in range(1200)], type)
    data = write(tmp_path / "rows.parquet", blobs() | {"id": ids})
    train_job(tmp_path, data, id="id", steps=2)
    train_job(tmp_path, data, id="id", steps=2, seed=1)
    assert score_job(tmp_path, data)[1]["id"].to_pylist() == ids.to_pylist()


@pytest.mark.parametrize(("placeholder", "share"), [(date(9999, 12, 31), 0.03), (date(2099, 1, 1), 0.6)])
def test_a_placeholder_date_does_not_flatten_the_others(placeholder, share):
    def rows(seed, stand_in):
        rng = np.random.default_rng(seed)
        days, absent = rng.integers(3650, size=5000), rng.random(5000) < share
        ends = [
            stand_in if gone else date(2016, 1, 1) + timedelta(int(d))
            for d, gone in zip(days, absent, strict=True)
        ]
        return {"ends": ends, "y": rng.random(5000) < 1 / (1 + np.exp(3.65 - days / 500))}

    def loss(stand_in):
        test = rows(1, stand_in)
        return log_loss(test["y"], scored(fitted(rows(0, stand_in), members=2).model, test).probabilities)

    assert loss(placeholder) < loss(None) + 0.015


def test_a_folder_of_days_is_a_date(tmp_path):
    for day in (21, 22):
        write(tmp_path / f"in/dt=2026-12-{day}/part.parquet", blobs(seed=day))
    assert train_job(tmp_path, str(tmp_path / "in"), steps=2)["columns"][-1]["role"] == "date"
    assert not score_job(tmp_path, write(tmp_path / "new/dt=2026-12-23/part.parquet", blobs()))[0]["drift"]


def test_columns_that_the_model_does_not_use_are_not_required(tmp_path):
    useless = {"empty": pa.nulls(1200, pa.string()), "one": [1] * 1200, "same": ["a"] * 1200}
    useless |= {"token": [f"t{k}" for k in range(1200)], "name": [f"Ann No{k}" for k in range(1200)]}
    train_job(tmp_path, write(tmp_path / "rows.parquet", blobs() | useless), steps=2)
    assert score_job(tmp_path, write(tmp_path / "new.parquet", blobs()))[0]["rows"] == 1200


def test_a_file_without_the_label_is_named(tmp_path):
    write(tmp_path / "inbox/new.parquet", {k: v for k, v in blobs(50).items() if k != "y"})
    with pytest.raises(UserError, match=r"new\.parquet has no column 'y'"):
        train_job(tmp_path, [str(tmp_path / "inbox"), save_csv(tmp_path / "labels.csv", blobs())])
