"""Predicting amounts: the task, the maths, the intervals, awkward labels and the gate."""

import numpy as np
import pyarrow as pa
import pytest

from nncore.errors import UserError
from nncore.network import cost
from nncore.network.block import Block
from nncore.network.theta import Network
from nncore.sources import table_pieces
from nncore.store.registry import Registry
from samples import evaluate_job, score_job, train_job, write

QUICK = {"hidden": [[16]], "members": 8}


def rows(count=2000, seed=0):
    """Some features, and the mean of a label that they explain."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, count)).round(4)
    kind = rng.integers(3, size=count)
    return {"a": a, "b": b, "c": c, "kind": np.array([*"xyz"])[kind]}, a + 0.5 * b * b + kind * 0.4, rng


def prices(count=2000, seed=0):
    x, mean, rng = rows(count, seed)
    return x | {
        "id": seed * 10**6 + np.arange(count),
        "y": (100 + 20 * mean + rng.normal(0, 8, count)).round(2),
    }


def fitted(folder, columns, **settings):
    result = train_job(folder, write(folder / "rows.parquet", columns), **settings)
    return Registry(str(folder / "model")).load(result["version"]), result


def scored(model, columns):
    """The prediction, and the ends of its interval."""
    [batch] = (batch for piece in table_pieces(pa.table(columns)) for batch in piece.read(model.specs))
    return np.array([column.to_numpy() for column in model.score(batch.columns).columns([]).values()])


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


RNG = np.random.default_rng(0)
LABELS = {
    "prices": ("regression", RNG.lognormal(4, 1, 1500).round(2)),
    "whole prices": ("regression", RNG.lognormal(8, 1, 1500).round()),
    "minutes of delay": ("regression", (RNG.gamma(1, 40, 1500) - 20).astype(int)),
    "ages": ("regression", RNG.normal(45, 9, 1500).astype(int)),
    "mostly zero": ("regression", np.where(RNG.random(1500) < 0.9, 0, RNG.gamma(2, 300, 1500)).round()),
    "prices as text": ("regression", np.char.mod("$%.2f", RNG.lognormal(4, 1, 1500))),
    "two numbers": ("classification", RNG.choice([0.5, 2.5], 1500)),
    "stars": ("classification", RNG.integers(1, 6, 1500).astype(float)),
    "letters by number": ("classification", RNG.integers(26, size=1500)),
    "half stars": (None, RNG.integers(2, 11, 1500) / 2),
    "codes": (None, RNG.choice(RNG.integers(1000, 9999, 80), 1500)),
}


@pytest.mark.parametrize("name", LABELS)
def test_the_task_is_told_from_the_label_or_asked_for(tmp_path, name):
    (task, y), settings = LABELS[name], {"hidden": [[2]], "steps": 1}
    if not task:
        with pytest.raises(UserError, match="--task"):
            fitted(tmp_path, rows(1500)[0] | {"y": y}, **settings)
        task = settings["task"] = "regression"
    assert fitted(tmp_path, rows(1500)[0] | {"y": y}, **settings)[1]["task"] == task


def test_a_registry_keeps_its_task(tmp_path):
    table, settings = prices(300), {"hidden": [[2]], "steps": 1, "id": "id"}
    fitted(tmp_path, table, **settings)
    assert fitted(tmp_path, table | {"y": table["y"] // 50}, **settings)[1]["task"] == "regression"
    for change, message in [
        ({"task": "classification"}, "registry of its own"),
        ({"threshold": 0.3}, "for classes"),
    ]:
        with pytest.raises(UserError, match=message):
            fitted(tmp_path, table, **settings, **change)
    with pytest.raises(UserError, match="does not hold numbers"):
        fitted(tmp_path, table | {"y": table["kind"]}, **settings)


@pytest.mark.parametrize("sizes", [(3, 1), (3, 4, 1), (3, 4, 2, 1)])
def test_the_gradient_matches_finite_differences(sizes):
    rng = np.random.default_rng(0)
    network = Network.zeros(sizes, np.float64, output="linear")
    network.flat[:] = rng.normal(size=len(network.flat))
    block = Block(rng.normal(size=(30, 3))).labelled(rng.normal(size=30), rng.random(30))
    numerical = cost.numerical_gradient(
        lambda flat: cost.cost(n := network.at(flat), cost.totals(n, block), 0.7), network.flat
    )
    assert cost.gradient(network, cost.totals(network, block), 0.7) == pytest.approx(numerical, abs=1e-7)


def test_without_a_hidden_layer_theta_is_that_of_ridge_regression(tmp_path):
    table = {name: values for name, values in prices(400).items() if name in "abcy"}
    settings = {"hidden": 0, "lambda": 30, "scaling": False, "validation": False, "precision": "float64"}
    x = np.column_stack([np.ones(400), *(table[name] for name in "abc")])
    ridge = np.linalg.solve(x.T @ x + np.diag([0, 30, 30, 30]), x.T @ table["y"])
    assert fitted(tmp_path, table, **settings)[0].network.thetas[0][0] == pytest.approx(ridge, abs=1e-3)


def test_without_scaling_a_guess_is_still_the_mean(tmp_path):
    table = prices()
    result = fitted(tmp_path, table, id="id", hidden=0, scaling=False)[1]
    assert result["metrics"]["guess_rmse"] == pytest.approx(table["y"].std(), rel=0.05)


@pytest.mark.parametrize("optimizer", ["whitened", "lbfgs", "adam", "gd"])
def test_every_optimizer_learns_an_amount(tmp_path, optimizer):
    model, test = fitted(tmp_path, prices(), id="id", hidden=[[8]], optimizer=optimizer)[0], prices(seed=1)
    assert rmse(scored(model, test)[0], test["y"]) < 9.5


def test_scores_have_an_interval_that_is_wider_where_the_noise_is(tmp_path):
    def noisy(count, seed):
        x, mean, rng = rows(count, seed)
        return x | {"y": mean + rng.normal(size=count) * np.where(x["c"] > 0, 1.5, 0.3)}

    result, test = fitted(tmp_path, noisy(4000, 0), **QUICK)[1], noisy(8000, 1)
    scores = score_job(tmp_path, write(tmp_path / "new.parquet", test))[1]
    mean, low, high = (scores[f"prediction{end}"].to_numpy() for end in ("", "_low", "_high"))
    covered, loud = (low <= test["y"]) & (test["y"] <= high), test["c"] > 0
    assert 0.88 < covered.mean() < 0.92 and min(covered[loud].mean(), covered[~loud].mean()) > 0.85
    assert (high - low)[loud].mean() > 3 * (high - low)[~loud].mean() and ((low < mean) & (mean < high)).all()
    assert result["metrics"]["rmse"] == pytest.approx(rmse(mean, test["y"]), rel=0.05)
    assert evaluate_job(tmp_path, str(tmp_path / "new.parquet"))["rmse"] == pytest.approx(
        rmse(mean, test["y"]), rel=1e-4
    )


@pytest.mark.parametrize("zeros", [0, 0.8])
def test_a_skewed_label_is_predicted_by_its_mean_and_never_below_zero(tmp_path, zeros):
    def skewed(count, seed):
        x, mean, rng = rows(count, seed)
        expected = 200 * np.exp(np.tanh(mean / 2) * 1.5)
        y = expected * rng.lognormal(-0.32, 0.8, count) * (rng.random(count) >= zeros) / (1 - zeros)
        return x | {"y": y}, expected

    (model, result), (test, expected) = fitted(tmp_path, skewed(8000, 0)[0], **QUICK), skewed(8000, 1)
    mean, low, high = scored(model, test)
    assert (
        result["rows"] == 8000 and low.min() >= 0 and mean.mean() == pytest.approx(expected.mean(), rel=0.07)
    )
    assert (
        rmse(mean, expected) < 0.5 * expected.std()
        and 0.87 < np.mean((low <= test["y"]) & (test["y"] <= high)) < 0.93
    )


def test_gross_errors_in_the_label_are_left_out_and_named(tmp_path):
    table, test = prices(), prices(seed=1)
    table["y"][:12] = [*table["y"][:10] * 100, 999_999, -9999]
    model, result = fitted(tmp_path, table, id="id", **QUICK)
    assert "12 of 2,000 labels" in result["warnings"][0] and rmse(scored(model, test)[0], test["y"]) < 8.6


def test_rare_large_amounts_that_a_column_predicts_are_learnt(tmp_path):
    table = prices()
    table["kind"][:20], table["y"][:20] = "w", table["y"][:20] + 5000
    model, result = fitted(tmp_path, table, id="id", **QUICK)
    assert result["rows"] == 2000 and scored(model, table)[0][:20].mean() == pytest.approx(5100, rel=0.05)


def test_entities_keep_their_effects_and_later_rows_judge(tmp_path):
    table, rng = prices(3000), np.random.default_rng(5)
    shop, effects = np.arange(3000) % 300, rng.normal(0, 15, 300)
    table |= {
        "shop": np.char.mod("s%d", shop),
        "month": np.arange(3000) // 300,
        "y": table["y"] + effects[shop],
    }
    model, result = fitted(tmp_path, table, id="id", time="month", **QUICK)
    entities = result["entities"]
    assert entities["group"] == ["shop"] and entities["known_rmse"] < 11 < 15 < entities["new_rmse"]
    assert result["metrics_on"] == "later" and rmse(scored(model, table)[0], table["y"]) < 9


def test_the_gate_for_amounts(tmp_path):
    table, more = prices(), prices(200, 1)
    fitted(tmp_path, table, id="id", **QUICK)
    grown = {name: np.concatenate([table[name], more[name]]) for name in table}
    for columns, settings, reason in [
        (table, {"ignore": "b"}, "It is worse than the champion: RMSE is"),
        (table | {"y": table["y"] * 100}, {}, "now have another label"),
        (
            table | {"y": np.random.default_rng(0).permutation(table["y"])},
            {},
            "does not clearly beat a guess",
        ),
        (table, {"job": {"gate": {"max_rmse": 5, "min_r2": 0.5}}}, "misses `max_rmse`, 5"),
    ]:
        result = fitted(tmp_path, columns, id="id", **QUICK, **settings)[1]
        assert not result["promoted"] and reason in result["gate"]["reason"]
    assert fitted(tmp_path, grown, id="id", **QUICK)[1]["promoted"]
    warm = fitted(tmp_path, grown | {"y": grown["y"] + 1}, id="id", warm_start="champion")[1]
    assert warm["metrics"]["rmse"] < 8.6
