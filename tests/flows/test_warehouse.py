"""One pipeline file is the whole job: from a warehouse and a lake table, to scores in the warehouse."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import postgres as pg

PIPELINE = """
model: models/churn
train:
  data: ${WAREHOUSE}
  query: SELECT * FROM customer_months WHERE churned IS NOT NULL
  label: churned
  id: row_id
  time: month
  window: 365d
score:
  data: lake/customers
  where: status = 'active'
  out: scores/
  to: ${WAREHOUSE}
  table: churn_scores
"""


@pytest.fixture
def job(tmp_path, postgres):
    deltalake, rng = pytest.importorskip("deltalake"), np.random.default_rng(0)
    usage = rng.normal(size=1200)
    months = (np.datetime64("2025-01") + np.arange(1200) // 50).astype("datetime64[D]")
    status = np.where(np.arange(1200) % 4, "active", "closed")
    rows = pa.table({"row_id": range(1200), "month": months, "usage": usage, "status": status})
    pg.ingest(postgres, "customer_months", rows.append_column("churned", [usage + rng.normal(size=1200) > 0]))
    deltalake.write_deltalake(tmp_path / "lake/customers", rows[1000:])
    (tmp_path / "churn.yaml").write_text(PIPELINE)
    return tmp_path / "churn.yaml"


def test_the_file_runs_under_serve_and_its_password_is_nowhere(job, postgres, serve):
    with serve(job, WAREHOUSE=postgres) as served:
        deployment = served.deployment("pipeline/churn")
        run = served.post(f"/deployments/{deployment['id']}/create_flow_run")["id"]
        assert served.finished(run) == "COMPLETED", served.log.read_text()
        stored = [
            served.post(f"/{things}/filter") for things in ("flow_runs", "deployments", "artifacts", "logs")
        ]
    assert "Delivered to churn_scores" in json.dumps(stored)
    assert pg.PASSWORD not in json.dumps(stored)
    assert not [f for f in job.parent.rglob("*") if f.is_file() and pg.PASSWORD.encode() in f.read_bytes()]
    scores = pq.read_table(job.parent / "scores", columns=["row_id", "probability_true"]).sort_by("row_id")
    assert scores["row_id"].to_pylist() == [k for k in range(1000, 1200) if k % 4]
    delivered = pg.execute(postgres, "SELECT row_id, probability_true FROM churn_scores ORDER BY row_id")
    assert delivered == [tuple(row.values()) for row in scores.to_pylist()]


def test_check_writes_nothing_and_names_a_table_that_is_taken(job, postgres, cli, monkeypatch):
    monkeypatch.setenv("WAREHOUSE", postgres)
    assert cli("check churn.yaml --json").json["problems"] == []
    assert not (job.parent / "scores").exists()
    pg.execute(postgres, "CREATE TABLE churn_scores (mine int)")
    [problem] = cli("check churn.yaml --json").json["problems"]
    assert "not created by thetapipe" in problem
