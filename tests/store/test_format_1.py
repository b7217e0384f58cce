"""A registry and a score folder as format 1 wrote them, which every later release must open.

Running this file writes them again. Once a format is released, copy both for the next one instead.
"""

import shutil
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import nncore
from nncore.run import Run
from nncore.spec import Pipeline
from nncore.store.registry import Registry
from thetapipe.flows import scoring as score
from thetapipe.flows import training as train

FROZEN = Path(__file__).with_name("format_1")


def scoring(home, data, out):
    return score(Pipeline(model=str(home / "model"), score={"data": data, "out": str(home / out)}), Run())


def test_they_open_and_the_model_scores_as_it_did(tmp_path):
    home = shutil.copytree(FROZEN, tmp_path / "copy")
    registry, data = Registry(home / "model"), str(home / "rows.parquet")
    assert [summary["version"] for summary in registry.summaries()] == [1, 2]
    assert [move["version"] for move in registry.log()] == [1, 2]
    assert registry.record(2)["classes"] == ["high", "low", "mid"]
    assert scoring(home, data, "scores")["rows"] == 0
    assert scoring(home, data, "again")["rows"] == 120
    then, now = (pq.read_table(home / out) for out in ("scores", "again"))
    assert then.schema == now.drop_columns("scored_at").schema and then["id"] == now["id"]
    for name in ("probability_high", "probability_low", "probability_mid"):
        np.testing.assert_allclose(now[name], then[name], atol=1e-5)
    assert registry.rollback() == 1
    assert scoring(home, data, "scores")["rows"] == 120
    assert pq.read_table(home / "scores")["model_version"].to_pylist() == [1] * 120


def test_a_threshold_stays_with_the_second_class():
    """Format 1 had no positive class. This sample was trained with a threshold of 0.2, on 'fraud' and 'ok'."""
    home = FROZEN.with_name("format_1_threshold")
    rows, loaded = pq.read_table(home / "predictions.parquet"), nncore.load(home / "model")
    np.testing.assert_allclose(loaded.predict_proba(rows)[:, 1], rows["probability"], atol=1e-5)
    assert loaded.predict(rows).tolist() == rows["prediction"].to_pylist()
    assert loaded.model.thresholds() == {"positive": "ok", "threshold": 0.2}


def freeze():
    rng, count = np.random.default_rng(0), 120
    amount = rng.normal(size=count).round(2)
    columns = {
        "id": np.arange(count),
        "amount": pa.array(amount, mask=rng.random(count) < 0.1),
        "colour": rng.choice(["red", "green", "blue"], count),
        "day": np.datetime64("2026-01-01") + rng.integers(0, 300, count),
        "note": [" ".join(rng.choice(["late", "good", "très", "cheap"], 3)) for _ in range(count)],
        "point": rng.integers(0, 9, (count, 3)).astype(float).tolist(),
        "y": np.array(["low", "mid", "high"])[np.digitize(amount, [-0.5, 0.5])],
    }
    shutil.rmtree(FROZEN, ignore_errors=True)
    FROZEN.mkdir()
    pq.write_table(pa.table(columns), FROZEN / "rows.parquet")
    data = "memory://inbox/rows.parquet"  # So that no path of this machine is stored.
    fsspec.filesystem("memory").pipe_file(data, (FROZEN / "rows.parquet").read_bytes())
    for seed in (0, 1):
        settings = {
            "data": data,
            "label": "y",
            "id": "id",
            "text": "note",
            "hidden": 3,
            "steps": 5,
            "seed": seed,
        }
        train(Pipeline(model=str(FROZEN / "model"), train=settings), Run())
    Registry(FROZEN / "model").promote(2, "by hand")
    scoring(FROZEN, data, "scores")


if __name__ == "__main__":
    freeze()
