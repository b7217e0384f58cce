"""Rows of one entity stay together: a new entity gets a sound prediction, and a known one keeps its effect."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from business import drawn, loss, regulars, snapshots, taken, without
from nncore import NetworkClassifier
from nncore.errors import UserError
from samples import fitted, score_job, scored, train_job, write

QUICK = {"members": 2}


def roles(record):
    return {column["name"]: column["role"] for column in record["columns"]}


@cache
def by_age(task="binary"):
    """The log loss on new customers of a model that has only the column that matters, and one row for each."""
    rows = snapshots(0, months=1, task=task)
    return loss(fitted({"age": rows["age"], "y": rows["y"]}, **QUICK).model, newcomers(task))


def newcomers(task="binary"):
    return snapshots(1, 2000, 2, task)


def numbered(columns, step):
    """With whole numbers for the customers' names, and other numbers under each seed."""
    parts = np.array([name[1:].split("-") for name in columns["customer"]], int)
    return columns | {"customer": 10**6 * parts[:, 0] + step * parts[:, 1]}


FORMS = {
    "by month": lambda rows: rows,
    "by customer": lambda rows: taken(rows, np.argsort(rows["customer"], kind="stable")),
    "shuffled": lambda rows: taken(rows, np.random.default_rng(0).permutation(len(rows["y"]))),
    "numbered": lambda rows: numbered(rows, 1),
    "numbered with gaps": lambda rows: numbered(rows, 37),
    "no customer": lambda rows: without(rows, "customer"),
    "no customer, shuffled": lambda rows: without(FORMS["shuffled"](rows), "customer"),
}


def test_snapshots_at_the_defaults_report_the_loss_on_new_customers():
    result = fitted(snapshots(0))
    record, new = result.record, loss(result.model, newcomers())
    assert new < by_age() + 0.04
    assert record["entities"]["group"] == ["customer"] and record["entities"]["detected"]
    assert record["metrics"]["log_loss"] == record["entities"]["new_log_loss"] == pytest.approx(new, abs=0.06)
    assert record["entities"]["known_log_loss"] < new - 0.1
    assert loss(result.model, snapshots(0)) < new - 0.1


@pytest.mark.parametrize("form", list(FORMS)[1:])
def test_snapshots_in_other_forms(form):
    result = fitted(FORMS[form](snapshots(0)), **QUICK)
    new = loss(result.model, FORMS[form](newcomers()))
    assert new < by_age() + 0.05
    assert result.record["metrics"]["log_loss"] == pytest.approx(new, abs=0.12)


@pytest.mark.parametrize(
    "settings",
    [{"ignore": "customer"}, {"group": "customer"}, {"id": "customer"}, {"weight": "w"}, {"time": "month"}],
    ids=str,
)
def test_snapshots_under_other_settings(settings):
    weights = {"w": np.random.default_rng(0).uniform(0.5, 30, 4000)} if "weight" in settings else {}
    result = fitted(snapshots(0) | weights, **settings, **QUICK)
    new = loss(result.model, newcomers())
    assert new < by_age() + 0.05
    assert result.record["entities"]["new_log_loss"] == pytest.approx(new, abs=0.12)
    assert result.record["entities"]["detected"] == ("group" not in settings)


@pytest.mark.parametrize("task", ["multiclass", "multilabel"])
def test_snapshots_with_other_labels(task):
    result = fitted(snapshots(0, task=task), **QUICK)
    new = loss(result.model, newcomers(task))
    assert new < 1.1 * by_age(task)
    assert loss(result.model, snapshots(0, task=task)) < 0.8 * new


@pytest.mark.parametrize("given", ["the column", "groups", "neither"])
def test_snapshots_through_the_estimator(given):
    train, test = pd.DataFrame(snapshots(0)), pd.DataFrame(newcomers())
    features = [name for name in train if name != "y" and (name != "customer" or given == "the column")]
    groups = train["customer"] if given == "groups" else None
    estimator = NetworkClassifier(**QUICK).fit(train[features], train["y"], groups=groups)
    assert log_loss(test["y"], estimator.predict_proba(test[features])) < by_age() + 0.05
    assert estimator.record_["entities"]["detected"] == (groups is None)


def test_groups_go_with_a_matrix():
    train, test = (pd.DataFrame(rows) for rows in (snapshots(0), newcomers()))
    x, new = (frame[["age", "rent", "visits"]].to_numpy() for frame in (train, test))
    estimator = NetworkClassifier(**QUICK).fit(x, train["y"], groups=np.arange(4000) % 500)
    assert log_loss(test["y"], estimator.predict_proba(new)) < by_age() + 0.05


def test_the_rows_of_a_group_are_in_one_fold():
    rows = snapshots(0)
    result = fitted(rows, group="customer", members=8, steps=1)
    assert sum(fold.validation.rows for fold in result.rows.folds) == 4000
    assert all(part.rows % 8 == 0 for fold in result.rows.folds for part in (fold.training, fold.validation))


@pytest.mark.parametrize(("classes", "numbers"), [(2, False), (2, True), (3, False)])
def test_regulars_keep_their_effects(classes, numbers):
    train, test = (regulars(seed, classes=classes) for seed in (0, 1))
    for rows in (train, test) if numbers else ():
        rows["shop"] = np.char.lstrip(rows["shop"], "shop").astype(int) * 7
    result = fitted(train, **QUICK)
    blind, known = loss(fitted(without(train, "shop"), **QUICK).model, test), loss(result.model, test)
    assert roles(result.record)["shop"] == "entity"
    assert known < blind - 0.12
    low, high = result.record["metrics"]["log_loss_interval"]
    assert result.record["metrics"]["log_loss"] == result.record["entities"]["known_log_loss"]
    assert low - 0.03 < known < high + 0.03
    strangers = test | {"shop": test["shop"] + (1 if numbers else "b")}
    assert loss(result.model, strangers) == pytest.approx(blind, abs=0.02)


@pytest.mark.parametrize("activation", ["sigmoid", "tanh", "relu"])
def test_an_effect_comes_through_two_hidden_layers_as_a_constant_in_the_log_odds(activation):
    model = fitted(regulars(0), hidden="6,5", members=2, steps=3, activation=activation).model
    shops = np.repeat(["shop1", "shop2", "never seen"], 5)
    p = scored(model, {"shop": shops, "x": np.tile(np.linspace(-2, 2, 5), 3)}).probabilities.astype(float)
    z = np.log(p[:, 1] / p[:, 0]).reshape(3, 5)
    effects = z[:2] - z[2]
    assert np.ptp(effects, axis=1).max() < 1e-3 < np.abs(effects).min()


def test_a_given_network_keeps_its_size_with_entities():
    result = fitted(regulars(0), hidden="6,5", steps=3)
    assert result.model.entity == "shop" and result.model.network.sizes[1:] == (6, 5, 1)


def test_a_network_too_narrow_for_effects_learns_regulars_as_a_category_and_no_customer_by_heart():
    result = fitted(regulars(0, classes=3), hidden=3)
    assert roles(result.record)["shop"] == "category" and loss(result.model, regulars(1, classes=3)) < 0.9
    result = fitted(snapshots(0), hidden=1)
    assert roles(result.record)["customer"] == "ignore" and loss(result.model, newcomers()) < by_age() + 0.1


@pytest.mark.parametrize("generator", [regulars, snapshots])
def test_effects_are_no_drift_and_new_entities_are_drift_only_among_regulars(tmp_path, generator):
    def drifted(rows, name):
        found = score_job(tmp_path, write(tmp_path / f"{name}.parquet", rows), name)[0]["drift"]
        return {each["column"] for each in found} & {"shop", "customer", "prediction"}

    rows, column = generator(0), "shop" if generator is regulars else "customer"
    train_job(tmp_path, write(tmp_path / "rows.parquet", rows), **QUICK)
    assert not drifted(rows, "known")
    assert drifted(rows | {column: np.char.add(rows[column], "b")}, "new") == {column} - {"customer"}


def test_a_value_that_stands_for_all_guests_is_no_entity():
    def with_guests(rows, column, seed):
        guest = np.random.default_rng(seed).random(len(rows["y"])) < 0.3
        y = np.where(guest, drawn(np.full(len(guest), 2.5), np.random.default_rng(seed + 5)), rows["y"])
        return rows | {column: np.where(guest, "guest", rows[column]), "y": y}

    train, test = (with_guests(regulars(seed), "shop", seed + 10) for seed in (0, 1))
    result = fitted(train, **QUICK)
    assert roles(result.record)["shop"] == "category"
    assert loss(result.model, test) < loss(fitted(train, hidden=0, validation=False).model, test) + 0.03
    result = fitted(with_guests(snapshots(0), "customer", 10), members=8, hidden=8, steps=1)
    assert result.record["entities"]["group"] == ["customer"]
    assert max(fold.validation.rows for fold in result.rows.folds) < 800


def test_a_value_with_few_rows_that_dwarfs_the_others_is_no_entity():
    rows = snapshots(0)
    walk_in = np.random.default_rng(0).random(len(rows["y"])) < 0.04
    rows["customer"] = np.where(walk_in, "walk-in", rows["customer"])
    result = fitted(rows, members=8, hidden=8, steps=1)
    assert result.record["entities"]["group"] == ["customer"]
    assert len(result.model.split.crowded) == 1


def test_the_label_cannot_be_the_group():
    with pytest.raises(UserError, match="cannot be the `group` as well as the label"):
        fitted(regulars(0), group="y")
