"""The members, their folds, and the one network that they make."""

import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn import datasets
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from business import loss, plain, regulars, taken
from nncore import NetworkClassifier
from nncore.errors import UserError
from nncore.network.block import Block
from nncore.network.ensemble import Ensemble, averaged
from nncore.network.propagation import logits
from nncore.store.registry import Registry
from samples import blobs, fitted, random_network, scored, train_job


@pytest.mark.parametrize("sizes", [(5, 4, 1), (5, 4, 3, 1), (5, 2, 3, 4, 6)], ids=str)
def test_the_merged_network_is_the_mean_of_its_members_and_comes_apart_again(sizes):
    members, block = [random_network(sizes, seed) for seed in range(3)], Block(np.eye(5) - 0.3)
    ensemble = Ensemble(sizes[1:-1], [member.thetas[-1][:, 0].tolist() for member in members])
    merged, mean = averaged(members), np.mean([logits(member, block) for member in members], axis=0)
    np.testing.assert_allclose(logits(merged, block), mean, atol=1e-12)
    np.testing.assert_allclose(logits(ensemble.skipping_zeros(merged), block), mean, atol=1e-12)
    for member, again in zip(members, ensemble.members(merged), strict=True):
        np.testing.assert_allclose(again.flat, member.flat, atol=1e-12)


def test_by_default_every_row_is_judged_by_a_member_that_left_it_out():
    result = fitted(plain(0))
    record, (low, high) = result.record, result.record["metrics"]["log_loss_interval"]
    assert record["members"] == len(result.model.members) > 1
    assert (record["metrics_on"], record["metrics"]["rows"]) == ("out-of-fold", 2000)
    assert all(fold.training.rows + fold.validation.rows <= 2000 for fold in result.rows.folds)
    assert low < loss(result.model, plain(1, 20_000)) < high < low + 0.08


def test_a_row_with_very_many_copies_is_dealt_among_the_folds():
    """In one fold, its member would have to guess at a third of the rows, and that would decide when all stop."""
    train, test = plain(0, 3000), plain(1, 3000)
    for rows in (train, test):
        rows["u"][:1000] = rows["v"][:1000] = np.nan
        rows["y"][:1000] = 1
    result = fitted(train, members=8, hidden=8)
    assert max(fold.validation.rows for fold in result.rows.folds) < 500
    assert result.record["metrics"]["log_loss"] == pytest.approx(loss(result.model, test), abs=0.03)
    assert loss(result.model, test) < 0.34


def test_a_rows_fold_does_not_depend_on_the_order_of_the_rows():
    rows = plain(0)
    results = (fitted(each, members=4, steps=1) for each in (rows, taken(rows, np.arange(2000)[::-1])))
    one, other = ([fold.validation.rows for fold in result.rows.folds] for result in results)
    assert one == other


@pytest.mark.parametrize(
    ("settings", "members", "hidden"),
    [
        ({"hidden": 7}, 1, (7,)),
        ({"hidden": "7,3", "lambda": 0.5}, 1, (7, 3)),
        ({"hidden": 0}, 1, ()),
        ({"lambda": 0.5}, 1, (32,)),
        ({"hidden": 7, "members": 3}, 3, (21,)),
        ({"hidden": "3,2", "members": 12}, 12, (36, 24)),
    ],
    ids=str,
)
def test_a_given_hidden_or_lambda_is_exactly_that_network(settings, members, hidden):
    result = fitted(plain(0), steps=2, **settings)
    assert (result.record["members"], result.model.network.sizes[1:-1]) == (members, hidden)
    assert result.model.lam == settings.get("lambda", result.model.lam)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::sklearn.exceptions.ConvergenceWarning")
def test_small_real_tables_are_no_worse_on_average_than_logistic_regression():
    losses, sizes = [], {"iris": 110, "wine": 130, "breast_cancer": 250, "diabetes": 300}
    for (name, rows), seed in product(sizes.items(), range(2)):
        x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        y = y > np.median(y) if name == "diabetes" else y
        x, new, y, truth = train_test_split(x, y, train_size=rows, stratify=y, random_state=seed)
        peer = make_pipeline(StandardScaler(), LogisticRegressionCV(scoring="accuracy"))
        with threadpool_limits(1):
            ours, theirs = (
                log_loss(truth, m.fit(x, y).predict_proba(new)) for m in (NetworkClassifier(), peer)
            )
        assert ours < 0.85 * np.log(len(set(y)))
        losses.append([ours, theirs])
    ours, theirs = np.mean(losses, axis=0)
    assert ours < theirs


@pytest.mark.parametrize("hidden", ["6", "6,4"])
def test_a_warm_start_goes_on_from_each_member(hidden):
    first = fitted(plain(0), hidden=hidden, members=3).model
    second = fitted(plain(0), parent=first, steps=1).model
    assert second.network.sizes == first.network.sizes and second.split == first.split
    likeness = np.corrcoef([member.thetas[0].ravel() for member in (*first.members, *second.members)])
    assert likeness[:3, 3:].argmax(axis=1).tolist() == [0, 1, 2]
    with pytest.raises(UserError, match="its 3 members"):
        fitted(plain(0), parent=first, members=2)


@pytest.mark.parametrize(
    "settings", [{"members": 2}, {"hidden": "6,4", "members": 2}, {"hidden": 6}], ids=str
)
def test_a_warm_start_from_a_model_with_entity_effects(settings):
    first, test = fitted(regulars(0), **settings).model, regulars(2)
    second = fitted(regulars(1), parent=first, steps=2, **settings).model
    assert second.entity == "shop" and second.network.sizes[1:] == first.network.sizes[1:]
    assert loss(second, test) < loss(first, test) + 0.02


@pytest.mark.parametrize(("hidden", "members", "classes"), [("6,4", 2, 2), (8, 1, 3), (0, 1, 2)])
def test_a_warm_start_keeps_the_effects_of_entities_that_the_new_rows_lack(hidden, members, classes):
    settings, rows = {"hidden": hidden, "members": members, "steps": 3}, regulars(1, classes=classes)
    first = fitted(regulars(0, classes=classes), **settings).model
    gone = np.isin(rows["shop"], [f"shop{k}" for k in range(40)])
    second = fitted(taken(rows, np.flatnonzero(~gone)), parent=first, **settings).model
    test = taken(rows, np.flatnonzero(gone))
    assert loss(second, test) == pytest.approx(loss(first, test), abs=0.03)
    assert loss(second, test) < loss(second, test | {"shop": np.char.add(test["shop"], "b")}) - 0.08


def test_a_warm_start_from_a_version_in_format_1(tmp_path):
    home = shutil.copytree(Path(__file__).parents[1] / "store/format_1", tmp_path / "copy")
    record = train_job(home, str(home / "rows.parquet"), id="id", text="note", warm_start="champion")
    assert (record["parent"], record["members"], record["layers"][1:]) == (2, 1, [3, 3])
    rows = pq.read_table(home / "rows.parquet").to_pydict()
    before, after = (loss(Registry(home / "model").load(version), rows) for version in (2, 3))
    assert after < before


@pytest.mark.parametrize("hidden", [4, []])
def test_without_validation_several_members_still_differ_and_merge(hidden):
    result = fitted(rows := blobs(), members=3, hidden=hidden, validation=False, steps=3)
    assert (result.record["metrics_on"], result.record["members"]) == ("training", 3)
    assert len({member.flat.tobytes() for member in result.model.members}) == 3
    assert np.mean(np.array(scored(result.model, rows).prediction) == rows["y"]) > 0.95
