"""A registry as Θ format 2 wrote it, which every later release must open.

Its version is an ensemble of two hidden layers, with entity effects, hashes of its rows and a typical row. A second
registry predicts an amount, and a third is pruned. Running this file writes them again, which must not be done once
the format is released.
"""

import shutil
import tempfile
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import nncore
from business import plain, regulars
from nncore.store.registry import Registry
from samples import evaluate_job, train_job

FROZEN = Path(__file__).with_name("format_2")
SETTINGS = {"group": "shop", "positive": "no", "threshold": 0.4}


def test_it_opens_and_predicts_as_it_did():
    rows, loaded = pq.read_table(FROZEN / "predictions.parquet"), nncore.load(FROZEN / "model")
    np.testing.assert_allclose(loaded.predict_proba(rows)[:, 1], rows["probability"], atol=1e-5)
    assert loaded.predict(rows).tolist() == rows["prediction"].to_pylist()
    np.testing.assert_allclose(loaded.contributions(rows), rows["contributions"].to_pylist(), atol=1e-4)
    model = loaded.model
    assert model.typical is not None
    assert [member.sizes[1:] for member in model.members] == [(3, 2, 1)] * 2
    assert (model.entity, model.thresholds()) == ("shop", {"positive": "no", "threshold": 0.4})


def test_it_knows_its_rows_and_can_be_gone_on_from(tmp_path):
    shutil.copytree(FROZEN / "model", tmp_path / "model")
    rows = pq.read_table(FROZEN / "rows.parquet").to_pandas()
    rows[::-1].to_csv(tmp_path / "reordered.csv", index=False)
    assert evaluate_job(tmp_path, str(tmp_path / "reordered.csv"))["trained_on"] == 1000
    assert set(Registry(tmp_path / "model").load(1).variations) == set(rows)
    record = train_job(tmp_path, str(FROZEN / "rows.parquet"), warm_start="champion", steps=1, **SETTINGS)
    assert (record["parent"], record["members"], record["gate"]["damage"]) == (1, 2, [])
    assert Registry(tmp_path / "model").load(2).split == Registry(FROZEN / "model").load(1).split
    rows["y"] = np.random.default_rng(0).permutation(rows["y"])
    rows.to_parquet(tmp_path / "relabelled.parquet")
    Registry(tmp_path / "model").promote(1, "by hand")
    assert train_job(tmp_path, str(tmp_path / "relabelled.parquet"), members=2, **SETTINGS)["gate"]["damage"]


def test_an_amount_and_its_interval_are_as_they_were():
    rows, loaded = pq.read_table(FROZEN / "amounts.parquet"), nncore.load(FROZEN / "amount")
    np.testing.assert_allclose(loaded.predict(rows), rows["prediction"], rtol=1e-5)
    np.testing.assert_allclose(loaded.predict_interval(rows), rows["interval"].to_pylist(), rtol=1e-4)


def test_a_pruned_ensemble_predicts_and_comes_apart_as_it_did():
    rows, loaded = pq.read_table(FROZEN / "pruned.parquet"), nncore.load(FROZEN / "pruned")
    np.testing.assert_allclose(loaded.predict_proba(rows)[:, 1], rows["probability"], atol=1e-5)
    assert (loaded.model.network.sizes[1], loaded.model.quickest.sizes[1]) == (64, 32)
    np.testing.assert_allclose(loaded.model.members[1].thetas[1][0, :20], rows["weight"])


def freeze_pruned():
    data, home = "memory://inbox/plain.parquet", Path(tempfile.mkdtemp())
    with fsspec.open(data, "wb") as file:
        pq.write_table(pa.table(plain(0, 600)), file)
    train_job(home, data, hidden="32", members=2)
    shutil.rmtree(FROZEN / "pruned", ignore_errors=True)
    shutil.copytree(home / "model" / "versions", FROZEN / "pruned" / "versions")
    rows, loaded = plain(1, 20), nncore.load(FROZEN / "pruned")
    rows["probability"] = loaded.predict_proba(pa.table(rows))[:, 1]
    rows["weight"] = loaded.model.members[1].thetas[1][0, :20]
    pq.write_table(pa.table(rows), FROZEN / "pruned.parquet")


def freeze_amount():
    x, noise = np.random.default_rng(0).normal(size=(2, 600)).round(3)
    data, home = "memory://inbox/prices.csv", Path(tempfile.mkdtemp())
    lines = "".join(f"{a},{y:.2f}\n" for a, y in zip(x, 50 * np.exp(0.5 * x + 0.2 * noise), strict=True))
    fsspec.filesystem("memory").pipe_file(data, f"x,y\n{lines}".encode())
    train_job(home, data, hidden="3", members=2)
    shutil.rmtree(FROZEN / "amount", ignore_errors=True)
    shutil.copytree(home / "model" / "versions", FROZEN / "amount" / "versions")
    rows, loaded = pa.table({"x": np.linspace(-3, 3, 20)}), nncore.load(FROZEN / "amount")
    answers = {"prediction": loaded.predict(rows), "interval": loaded.predict_interval(rows).tolist()}
    pq.write_table(pa.table(rows.to_pydict() | answers), FROZEN / "amounts.parquet")


def freeze():
    columns = regulars(0, rows=1000, shops=40)
    columns |= {"x": columns["x"].round(3), "y": np.array(["no", "yes"])[columns["y"]]}
    shutil.rmtree(FROZEN / "model", ignore_errors=True)
    pq.write_table(pa.table(columns), FROZEN / "rows.parquet")
    data = "memory://inbox/rows.parquet"  # So that no path of this machine is stored.
    fsspec.filesystem("memory").pipe_file(data, (FROZEN / "rows.parquet").read_bytes())
    train_job(FROZEN, data, hidden="3,2", members=2, **SETTINGS)
    shops = [*(f"shop{k}" for k in range(38)), "never seen", None]
    rows, loaded = pa.table({"shop": shops, "x": np.linspace(-2, 2, 40)}), nncore.load(FROZEN / "model")
    answers = {"probability": loaded.predict_proba(rows)[:, 1], "prediction": loaded.predict(rows)}
    answers["contributions"] = loaded.contributions(rows).tolist()
    pq.write_table(pa.table(rows.to_pydict() | answers), FROZEN / "predictions.parquet")


if __name__ == "__main__":
    freeze()
    freeze_amount()
    freeze_pruned()
