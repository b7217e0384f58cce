import os
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client
from scipy.sparse import csr_array
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import nncore
from nncore import NetworkClassifier
from nncore.errors import UserError
from nncore.run import Run
from nncore.spec import Pipeline
from thetapipe.flows import scoring as score

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
EQUIVALENCE = [f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")]


def test_scikit_learns_checks_pass():
    reason = "Minibatch steps depend on the count of rows, as MLPClassifier's do when rows outnumber a batch."
    estimator_checks.check_estimator(
        NetworkClassifier(), expected_failed_checks=dict.fromkeys(EQUIVALENCE, reason), on_skip=None
    )


@pytest.mark.parametrize("check", EQUIVALENCE)
def test_weights_equal_repeats_under_lbfgs_but_not_in_the_minibatches_of_an_mlp(check):
    """Rounding differs with the order of the rows, and grows with each step; hence the limit on steps."""
    run = getattr(estimator_checks, check)
    run("NetworkClassifier", NetworkClassifier(optimizer="lbfgs", steps=30))
    with pytest.raises(AssertionError, match="not equivalent"):
        run("MLPClassifier", MLPClassifier(batch_size=8, max_iter=30))


def test_it_is_searched_in_a_pipeline_and_pickled(blobs):
    grid = {"networkclassifier__hidden": [(), np.int64(4)], "networkclassifier__lam": np.array([0.1])}
    pipeline = make_pipeline(StandardScaler(), NetworkClassifier(steps=20))
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(*blobs)
    assert search.best_score_ > 0.8
    copy = pickle.loads(pickle.dumps(search))
    np.testing.assert_array_equal(copy.predict_proba(blobs[0]), search.predict_proba(blobs[0]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("form", [np.asarray, csr_array, pd.DataFrame, pl.DataFrame, da.from_array])
def test_precision_follows_the_input(blobs, form, dtype):
    x = form(blobs[0].astype(dtype))
    fitted = NetworkClassifier(4, steps=1).fit(x, blobs[1])
    assert np.asarray(fitted.predict_proba(x)).dtype == fitted.model_.thetas[0].dtype == dtype
    assert fitted.n_features_in_ == 4
    assert fitted.record_["rows_training"] + fitted.record_["rows_validation"] == 600


@pytest.mark.parametrize("names", [["NA", "", "na"], [-1.0, 5.0, 30.0], [True, False, False]])
def test_labels_come_back_as_they_were(blobs, names, tmp_path):
    x, y = blobs[0], np.array(names)[blobs[1]]
    fitted = NetworkClassifier(4).fit(x, y)
    assert fitted.predict(x).dtype == y.dtype
    assert fitted.score(x, y) > 0.8
    fitted.save(tmp_path)
    assert nncore.load(tmp_path).predict(x).tolist() == fitted.predict(x).tolist()


def test_a_label_that_no_row_has_keeps_its_column(blobs):
    x, y = blobs[0], np.c_[blobs[1] == 0, np.zeros(600), blobs[1] < 2].astype(int)
    fitted = NetworkClassifier(4).fit(x, y)
    assert np.mean(fitted.predict(x) == y) > 0.85
    assert not fitted.predict_proba(x)[:, 1].any()


def test_rows_of_no_weight_have_no_say(blobs):
    x, y = blobs
    fitted = NetworkClassifier(4).fit(np.r_[x, x], np.r_[y, y + 1], np.repeat([1, 0], 600))
    assert fitted.classes_.tolist() == [0, 1, 2]
    assert fitted.score(x, y) > 0.8


def test_a_matrix_has_the_columns_of_the_training_table_even_its_identifier(blobs):
    table = pa.table({"id": np.arange(600), **dict(zip("abcd", blobs[0].T, strict=True))})
    fitted = NetworkClassifier(4, steps=1).fit(table, pa.array(blobs[1]))
    assert fitted.model_.columns == list("abcd")
    np.testing.assert_allclose(
        fitted.predict_proba(np.c_[np.arange(600), blobs[0]]), fitted.predict_proba(table)
    )


def test_empty_columns_of_a_sparse_matrix_keep_their_place(blobs):
    x = csr_array(np.pad(blobs[0], ((0, 0), (1, 2))))
    assert NetworkClassifier(4, steps=20).fit(x, blobs[1]).score(x, blobs[1]) > 0.8


def test_a_saved_model_scores_files(blobs, tmp_path):
    x, y = np.where(np.random.default_rng(0).random((600, 4)) < [0.1, 0, 0.1, 0], np.nan, blobs[0]), blobs[1]
    fitted = NetworkClassifier(4, steps=3).fit(x, y)
    assert fitted.save(tmp_path / "m", features=list("abcd")) == 1
    pd.DataFrame(x, columns=list("abcd")).to_csv(tmp_path / "new.csv", index=False)
    files = {"data": str(tmp_path / "new.csv"), "out": str(tmp_path / "out")}
    score(Pipeline(model=str(tmp_path / "m"), score=files), Run())
    scores = pq.read_table(tmp_path / "out").sort_by("source_row")
    np.testing.assert_allclose(scores["probability_2"], fitted.predict_proba(x)[:, 2], atol=1e-6)
    assert scores["prediction"].to_pylist() == fitted.predict(x).tolist()
    with pytest.raises(UserError, match="4 distinct columns"):
        fitted.save(tmp_path / "m", features=["a", "b"])


def test_dask_labels_are_aligned_with_the_rows(blobs):
    x, y = blobs
    frame = dd.from_pandas(pd.DataFrame(x).assign(y=np.array(list("abc"))[y]), npartitions=3)
    kept = frame[frame[3] > -1]
    for rows, labels, weights in [
        (da.from_array(x, (170, 2)), da.from_array(y, 250), np.ones(600)),
        (kept[[0, 1, 2]], kept["y"], kept[3] + 1),
        (frame[[0, 1, 2]], y, None),
    ]:
        fitted = NetworkClassifier(4).fit(rows, labels, weights)
        assert np.mean(fitted.predict(rows).compute() == np.asarray(labels)) > 0.8
    with pytest.raises(UserError, match="600 rows"):
        NetworkClassifier().fit(da.from_array(x, 200), y[:-1])


def test_a_cluster_keeps_its_rows(blobs, monkeypatch):
    x, y, here = *blobs, os.getpid()

    def only_on_workers(block):
        assert os.getpid() != here
        return block

    with Client(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        monkeypatch.setattr("nncore.sources.table.TablePiece.decode", None)
        rows = da.from_array(x, 200).persist().map_blocks(only_on_workers, meta=x[:0])
        fitted = NetworkClassifier(4, steps=10).fit(rows, da.from_array(y, 200).persist())
        assert np.mean(fitted.predict(rows).compute() == y) > 0.8


@pytest.mark.parametrize("activation", ["relu", "logistic", "tanh", "identity"])
@pytest.mark.parametrize("task", ["binary", "words", "multilabel"])
def test_an_imported_mlp_matches_itself(blobs, activation, task, tmp_path):
    x, y = blobs
    x = pd.DataFrame(x.astype(np.float32), columns=list("abcd")) if task == "words" else x
    y = {"binary": y > 0, "words": np.array(["x", "NA", "b"])[y], "multilabel": y[:, None] > [0, 1]}[task]
    mlp = MLPClassifier((6, 5), activation, max_iter=10, random_state=0).fit(x, y)
    model = nncore.load(f"{tmp_path}@{nncore.import_mlp(mlp, tmp_path)}")
    np.testing.assert_allclose(model.predict_proba(x), mlp.predict_proba(x), atol=1e-5, rtol=0)
    np.testing.assert_array_equal(model.predict(x), mlp.predict(x))
    assert model.columns == (list("abcd") if task == "words" else ["x"])


def test_only_a_fitted_mlp_is_imported(blobs, tmp_path):
    for other in (MLPClassifier(), make_pipeline(StandardScaler(), MLPClassifier(max_iter=1)).fit(*blobs)):
        with pytest.raises(UserError, match="fitted MLPClassifier"):
            nncore.import_mlp(other, tmp_path)
