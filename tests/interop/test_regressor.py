import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.utils import estimator_checks

import nncore
from nncore import NetworkClassifier, NetworkRegressor
from nncore.errors import UserError

EQUIVALENCE = [f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")]


def answers(model, x):
    return np.column_stack([model.predict(x), model.predict_interval(x)])


def test_scikit_learns_checks_pass():
    reason = "Minibatch steps depend on the count of rows, as MLPRegressor's do when rows outnumber a batch."
    estimator_checks.check_estimator(
        NetworkRegressor(), expected_failed_checks=dict.fromkeys(EQUIVALENCE, reason), on_skip=None
    )


@pytest.mark.parametrize("check", EQUIVALENCE)
def test_weights_equal_repeats_under_lbfgs(check):
    getattr(estimator_checks, check)("NetworkRegressor", NetworkRegressor(optimizer="lbfgs", steps=30))


def test_each_estimator_keeps_its_task_whatever_y_looks_like(blobs):
    x, y = blobs
    assert NetworkRegressor(4, steps=1).fit(x, y).record_["task"] == "regression"
    assert len(NetworkClassifier(4, steps=1).fit(x, np.arange(600) % 120).classes_) == 120


def test_a_table_in_memory_or_in_dask_is_fitted_saved_and_loaded(customers, tmp_path):
    frame, y = customers[0], pd.Series(1e5 + 1e4 * customers[1], name="price")
    lazy = dd.from_pandas(frame, npartitions=2)
    fitted = NetworkRegressor(8).fit(lazy, dd.from_pandas(y, npartitions=2))
    assert fitted.score(frame, y) > 0.8
    fitted.save(tmp_path)
    loaded = nncore.load(tmp_path)
    assert loaded.model.target.label == "price"
    np.testing.assert_array_equal(answers(loaded, frame), answers(fitted, frame))
    low, high = loaded.predict_interval(lazy).compute().T
    assert 0.85 < np.mean((low <= y) & (y <= high)) < 0.98
    np.testing.assert_allclose(loaded.contributions(lazy).compute(), loaded.contributions(frame), atol=1e-3)
    assert answers(loaded, frame[:0]).shape == (0, 3)


@pytest.mark.parametrize("sparse", [False, True])
def test_naming_a_matrixs_columns_keeps_intervals_and_contributions(blobs, sparse, tmp_path):
    x = np.c_[np.zeros(600), blobs[0], np.zeros(600)]
    y = x[:, 1] + np.exp(x[:, 2] / 2) * np.random.default_rng(0).normal(size=600)
    if not sparse:
        x[::7, 3] = np.nan
    x, names = (csr_array(x), ["features"]) if sparse else (x, list("abcdef"))
    fitted = NetworkRegressor(4, steps=3).fit(x, y)
    fitted.save(tmp_path, features=names)
    loaded = nncore.load(tmp_path)
    np.testing.assert_allclose(answers(loaded, x), answers(fitted, x), atol=1e-9)
    assert np.corrcoef(np.diff(loaded.predict_interval(x))[:, 0], blobs[0][:, 1])[0, 1] > 0.3
    np.testing.assert_allclose(
        loaded.contributions(x).sum(axis=1), fitted.model_.contributions(x)[:, 0], atol=1e-6
    )


def test_what_a_task_lacks_is_refused(blobs, churn, customers):
    x, y = blobs
    with pytest.raises(UserError, match="no probabilities"):
        NetworkRegressor(4, steps=1).fit(x, y).model_.predict_proba(x)
    with pytest.raises(UserError, match="no interval"):
        nncore.load(churn).predict_interval(customers[0])
    for bad, message in ((np.where(y, y, np.nan), "NaN"), (np.c_[y, y], "1d array"), (["a"] * 600, "float")):
        with pytest.raises(ValueError, match=message):
            NetworkRegressor().fit(x, bad)
