"""The store under the real training stage."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from nncore.run import Run
from nncore.spec import Pipeline
from thetapipe.flows import training as train


def customers(seed, count, shift=0.0):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, count))
    columns = {
        "id": np.arange(count) + seed * 10**6,
        "a": a + shift,
        "b": pa.array(b, mask=rng.random(count) < 0.1),
        "colour": rng.choice(["red", "blue"], count),
        "town": [f"town {k}" for k in rng.integers(0, 1000, count)],
        "y": np.where(a + b + rng.normal(size=count) > 0, "yes", "no"),
    }
    return pa.table(columns)


def trained(site, table, **settings):
    site.put("_train/rows.parquet", table)
    return lambda: train(
        Pipeline(
            model=site.registry.url,
            train={"data": f"{site.root}/in/_train", "label": "y", "id": "id"} | settings,
        ),
        Run(),
    )


def test_two_trainings_at_once_then_two_scorings_at_once(site):
    training = trained(site, customers(0, 600), steps=3)
    site.put("a.parquet", customers(1, 50))
    with ThreadPoolExecutor(2) as pool:
        assert sorted(result["version"] for result in pool.map(lambda _: training(), range(2))) == [1, 2]
        assert sorted(result["rows"] for result in pool.map(lambda _: site.score(), range(2))) == [0, 50]
    assert [site.registry.load(version).target.names for version in (1, 2)] == [["no", "yes"]] * 2
    assert site.column("model_version") == [site.registry.champion()] * 50


def test_a_shifted_feature_is_drift_and_unshifted_rows_are_not(local):
    trained(local, customers(0, 3000))()
    for seed, count in enumerate([50, 50, 1000, 20_000], 1):
        local.put(f"{seed}.parquet", customers(seed, count))
        assert local.score()["drift"] == []
    local.put("shifted.parquet", customers(9, 1000, shift=1))
    assert {finding["column"] for finding in local.score()["drift"]} - {"prediction"} == {"a"}


def test_unseen_and_missing_values_are_scored_and_counted(local):
    trained(local, customers(0, 300), ignore=["town"], steps=2)()
    local.put("a.csv", "id,a,b,colour\n1,0,0,green\n2,0,0,\n3,0,0,red\n")
    result = local.score()
    assert (result["rows"], result["unseen"], result["missing"]) == (3, {"colour": 1}, {"colour": 1})


def test_multilabel_predictions_are_lists(local):
    table = customers(0, 300)
    tags = [["high"] * (a > 0) + ["far"] * (abs(a) > 1) for a in table["a"].to_pylist()]
    trained(local, table.select(["id", "a"]).append_column("y", pa.array(tags)), steps=2)()
    local.score()
    empty = local.read().schema
    local.put("a.parquet", customers(1, 5))
    local.score(raw=True)
    assert local.read()["prediction"].type == empty.field("prediction").type == pa.list_(pa.string())
    assert local.read().column_names[2:-2] == ["probability_far", "probability_high", "h_far", "h_high"]


@pytest.mark.skipif(sys.platform != "linux", reason="it forks a process that has used BLAS")
def test_a_short_fault_run():
    command = [sys.executable, Path(__file__).with_name("fault_run.py"), "--kills", "6", "--fills", "3"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert all(f"{name}, killed 6 times, all made good" in ended.stdout for name in ("scoring", "joining"))
