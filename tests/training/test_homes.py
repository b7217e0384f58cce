"""Training and evaluating on rows wherever they live."""

import json
from datetime import date

import numpy as np
import pyarrow as pa
import pytest

from homes import housed
from nncore.run import Run
from nncore.spec import Pipeline
from nncore.store.registry import Registry
from postgres import PASSWORD
from thetapipe import flows
from thetapipe.reports.report import sentences

QUICK = {"label": "churned", "id": "id", "hidden": [[8]], "members": 8, "steps": 4}


def customers(rows=1200):
    rng = np.random.default_rng(0)
    fee, plan = rng.gamma(4, 10, rows).round(2), rng.choice(["basic", "plus", "pro"], rows)
    churned = (fee - 40) / 10 + (plan == "pro") + rng.logistic(size=rows) > 0
    months = [date(2025, 1 + n * 12 // rows, 1) for n in range(rows)]
    columns = {
        "id": range(rows),
        "month": months,
        "fee": pa.array(fee, mask=rng.random(rows) < 0.05),
        "plan": plan,
    }
    return pa.table(columns | {"calls": rng.poisson(2, rows), "churned": churned.astype(int)})


def trained(folder, **settings):
    return flows.training(Pipeline(model=str(folder / "model"), train=QUICK | settings), Run())


@pytest.fixture(scope="module")
def from_parquet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parquet")
    return trained(folder, **housed("parquet", customers(), folder)), Registry(str(folder / "model")).load(1)


def test_the_same_rows_give_the_same_model(house, from_parquet, tmp_path):
    (expected, model), place = from_parquet, house(customers())
    result, registry = trained(tmp_path, **place), Registry(str(tmp_path / "model"))
    assert result["columns"] == expected["columns"] and np.array_equal(
        registry.load(1).network.flat, model.network.flat
    )
    assert PASSWORD not in json.dumps(registry.record(1))
    job = Pipeline(model=str(tmp_path / "model"), evaluate=place | {"where": "plan = 'pro'"})
    evaluated = flows.evaluation(job, Run())
    assert evaluated["rows"] == evaluated["trained_on"] == 1200 - evaluated["left_out"]["where"] < 500


def test_a_narrower_window_or_condition_is_no_damage_and_is_reported(tmp_path):
    place = housed("delta", customers(3600), tmp_path) | {"time": "month"}
    assert trained(tmp_path, **place)["snapshots"] == {place["data"]: "0"}
    result = trained(tmp_path, **place, window="4mo", where="id % 2 = 0", promote=False)
    assert (result["rows"], result["gate"]["damage"]) == (600, [])
    assert sentences("train", result)[-2:] == [
        "`where` left out 1,800 rows.",
        "`window` left out 1,200 rows.",
    ]
