"""Contributions add up, and reasons name the cause."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client
from scipy.sparse import random_array
from scipy.special import logit

import nncore
from business import regulars
from nncore.errors import UserError
from nncore.features.columns import ColumnSpec
from nncore.interop.predictor import Predictor
from nncore.model import Model
from nncore.sources import as_table, table_pieces
from samples import fitted, score_job, train_job, write

CAUSES = ["debt", "age", "plan", "income", "day", "note", "pixels", "tags"]


def accounts(seed, rows=4000):
    """Columns of every kind, and each row's cause: the one column that is unusual in it, or none."""
    rng = np.random.default_rng(seed)
    cause = np.where(rng.random(rows) < 0.5, rng.choice(CAUSES, rows), "")
    debt, age, plan, income, day, note, pixels, tags = (cause == name for name in CAUSES)
    mondays = np.datetime64("2025-01-06") + 7 * rng.integers(50, size=rows)
    words = rng.choice(["thanks", "for", "the", "invoice", "please", "call", "me", "today"], (rows, 6))
    words[note, 2] = "refund"
    columns = {
        "debt": rng.uniform(0, 1, rows) + 2 * debt,
        "age": np.where(age, rng.choice([20, 80], rows), 50) + rng.uniform(-8, 8, rows),
        "plan": np.where(plan, "trial", rng.choice(["basic", "gold", "team"], rows)),
        "income": np.where(income, np.nan, rng.normal(size=rows)),
        "day": mondays + np.where(day, 6, rng.integers(5, size=rows)),
        "note": [" ".join(row) for row in words],
        "pixels": pa.FixedSizeListArray.from_arrays(
            (rng.uniform(0, 1, (rows, 3)) + 1.5 * pixels[:, None]).ravel(), 3
        ),
        "tags": [["late" if late else "new", "ab"[k % 2]] for k, late in enumerate(tags)],
        "noise": rng.normal(size=rows),
    }
    return columns, cause


def labels(task, cause):
    rng = np.random.default_rng(1)
    first, second = (
        np.isin(cause, some) ^ (rng.random(len(cause)) < 0.02) for some in (CAUSES[::2], CAUSES[1::2])
    )
    return {
        "binary": np.where(first | second, "left", "stayed"),
        "multiclass": np.where(first, "a", np.where(second, "b", "c")),
        "multilabel": [
            ["a"] * int(one) + ["b"] * int(other) for one, other in zip(first, second, strict=True)
        ],
        "regression": 1e5 + 3e4 * (rng.normal(0, 0.2, len(cause)) + first - second.astype(int)),
    }[task]


def with_reasons(model, columns, count):
    (batch,) = table_pieces(as_table(columns))[0].read(model.specs)
    return pa.table(model.score(batch.columns, reasons=count).columns(model.target.names))


def assert_they_add_up(model, columns):
    """To 1% of each row's difference from the typical row, or to rounding where that difference is nearly 0."""
    loaded, target = Predictor(model), model.target
    sums = loaded.contributions(columns).sum(axis=1)
    if not target.names:
        wanted = loaded.predict(columns) - loaded.typical
        np.testing.assert_allclose(sums, wanted, rtol=0.01, atol=1e-4 * target.scale)
        return
    p, typical = loaded.predict_proba(columns).astype(float), loaded.typical.astype(float)
    chosen = (
        np.full(len(p), target.positive) if target.is_binary else (p * model.decision.gains).argmax(axis=1)
    )
    fair = ((p > 1e-30) & (p < 0.9995)).all(axis=1)  # Float32 cannot hold the odds of a surer row.
    assert fair.mean() > 0.3
    change = logit(p[fair]) - logit(typical)
    np.testing.assert_allclose(sums[fair], change[np.arange(fair.sum()), chosen[fair]], rtol=0.01, atol=1e-3)
    for code, name in enumerate(loaded.classes):
        sums = loaded.contributions(columns, towards=name).sum(axis=1)
        np.testing.assert_allclose(sums[fair], change[:, code], rtol=0.01, atol=1e-3)


@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel", "regression"])
def test_the_first_reason_is_the_known_cause_for_every_kind_of_column(task):
    columns, cause = accounts(0)
    settings = {"positive": "left"} if task == "binary" else {}  # That is the first class.
    result = fitted(columns | {"y": labels(task, cause)}, roles={"note": "text"}, **settings)
    columns, cause = accounts(1, 2000)
    scores = with_reasons(result.model, columns, 2)
    first = np.array(scores["reason_1"].to_pylist())
    assert min(np.mean(first[cause == name] == name) for name in CAUSES) >= 0.95
    assert_they_add_up(result.model, columns)
    plain = with_reasons(result.model, columns, 0)
    assert scores.select(plain.column_names).equals(plain)
    found = result.record["contributions"]
    assert found["columns"][-1]["column"] == "noise"
    assert len(json.dumps(found)) < 12_000


@pytest.mark.parametrize(
    "settings",
    [
        {"hidden": "6,4", "members": 2, "output": "softmax", "activation": "tanh"},
        {"hidden": "6,5,4", "activation": "relu", "precision": "float64", "class_weight": "balanced"},
        {"hidden": 0},
    ],
)
def test_they_add_up_for_any_network(settings):
    columns, cause = accounts(0, 600)
    assert_they_add_up(
        fitted(columns | {"y": labels("multiclass", cause)}, steps=3, **settings).model, columns
    )


def test_an_entitys_effect_is_its_columns_contribution():
    columns = regulars(0, rows=2000, shops=50)
    model = fitted(columns, group="shop", hidden="4,3", members=2).model
    assert model.entity == "shop"
    assert_they_add_up(model, columns)
    rows = {"shop": [f"shop{k}" for k in range(50)], "x": np.zeros(50)}
    odds = logit(Predictor(model).predict_proba(rows)[:, 1])
    np.testing.assert_allclose(np.diff(Predictor(model).contributions(rows)[:, -1]), np.diff(odds), atol=2e-3)


def test_they_add_up_to_a_prediction_that_is_held_at_zero():
    x = np.random.default_rng(0).normal(size=(2, 1500))
    columns = {"u": x[0], "v": x[1], "y": np.maximum(x[0] + x[1], 0)}
    model = fitted(columns, hidden=4).model
    assert (Predictor(model).predict(columns) == 0).any()
    assert_they_add_up(model, columns)


def test_a_sparse_matrix_is_one_column():
    x = random_array((400, 3000), density=0.01, rng=0, format="csr")
    loaded = nncore.NetworkClassifier(4, steps=2).fit(x, x[:, :300].sum(axis=1) > 1.4).model_
    assert loaded.contributions(x).shape == (400, 1)
    assert_they_add_up(loaded.model, x)


def test_a_linear_models_reasons_are_its_terms_that_push_the_right_way():
    model = Model.from_weights([np.array([[0.5, 1.0, -2.0, 3.0]])], ["a", "b", "c"], ["no", "yes"])
    rows = {"a": [1.0, -1.0], "b": [1.0, 1.0], "c": [2.0, 0.0]}
    np.testing.assert_allclose(Predictor(model).contributions(rows), [[1, -2, 6], [-1, -2, 0]])
    scores = with_reasons(model, rows, 4).to_pydict()
    assert [scores[f"reason_{k}"] for k in (1, 2, 3, 4)] == [["c", None], ["a", None], [None] * 2, [None] * 2]
    assert [scores[f"reason_{k}_effect"] for k in (1, 2, 3)] == [[6, None], [1, None], [None] * 2]
    other = replace(model, target=replace(model.target, positive=0))
    assert with_reasons(other, rows, 1)["reason_1"].to_pylist() == ["b", "b"]
    none = {ColumnSpec(name, "number"): pa.array([], pa.float64()) for name in rows}
    assert (
        pa.table(model.score(none, reasons=4).columns(["no", "yes"])).schema
        == with_reasons(model, rows, 4).schema
    )
    with pytest.raises(UserError, match="'ys', which is not a class"):
        Predictor(model).contributions(rows, towards="ys")


def test_the_typical_row_is_the_weighted_mean_and_the_profile_stands_in_for_it():
    rng = np.random.default_rng(0)
    x, plan = rng.normal(size=1500), rng.choice(["a", "b"], 1500, p=[0.8, 0.2])
    columns = {
        "x": x,
        "plan": plan,
        "w": 1 + 3.0 * (x > 0),
        "y": 2 * x + (plan == "b") + rng.normal(size=1500),
    }
    loaded = Predictor(fitted(columns, hidden=0, weight="w").model)
    np.testing.assert_allclose(np.average(loaded.contributions(columns), 0, columns["w"]), 0, atol=1e-4)
    model = fitted(columns, hidden=0, ignore="w").model
    estimated = Predictor(replace(model, typical=None)).contributions(columns)
    np.testing.assert_allclose(estimated, Predictor(model).contributions(columns), atol=0.05)


def test_a_version_in_format_1_gives_reasons():
    frozen = Path(__file__).parents[1] / "store" / "format_1"
    model = nncore.load(frozen / "model").model
    assert model.typical is None
    assert_they_add_up(model, pq.read_table(frozen / "rows.parquet"))


def test_the_scores_hold_the_largest_contributions(tmp_path):
    columns, cause = accounts(0, 600)
    data = write(tmp_path / "rows.parquet", columns | {"y": labels("regression", cause)})
    train_job(tmp_path, data, hidden=4, steps=3)
    _, scores = score_job(tmp_path, data, reasons=2)
    loaded = nncore.load(tmp_path / "model")
    contributions = loaded.contributions(columns)
    for k, places in enumerate(np.argsort(-np.abs(contributions), axis=1).T[:2], 1):
        assert scores[f"reason_{k}"].to_pylist() == [loaded.columns[place] for place in places]
        np.testing.assert_allclose(
            scores[f"reason_{k}_effect"], contributions[np.arange(600), places], rtol=1e-4
        )


def test_a_cluster_records_the_same_contributions_and_gives_the_same_reasons(tmp_path):
    for seed in range(3):
        columns, cause = accounts(seed, 900)
        write(tmp_path / "in" / f"{seed}.parquet", columns | {"y": labels("binary", cause)})
    data, records, scores = str(tmp_path / "in"), [], []
    with Client(
        n_workers=2,
        threads_per_worker=1,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address=None,
    ) as client:
        for name, job in (("near", {}), ("far", {"scheduler": client.scheduler.address})):
            records.append(train_job(tmp_path / name, data, job=job, hidden=4, steps=2)["contributions"])
            scores.append(score_job(tmp_path / name, data, job=job, reasons=2)[1].drop_columns("scored_at"))
    assert records[0] == records[1] and records[0]["rows"] == 2000
    assert scores[0].to_pydict() == scores[1].to_pydict()
