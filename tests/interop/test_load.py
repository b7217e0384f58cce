import subprocess
import sys

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.sparse import coo_array, csr_matrix
from scipy.special import expit
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import nncore
from nncore.errors import UserError
from nncore.interop.predictor import Predictor
from nncore.model import Model
from nncore.run import Run
from nncore.spec import Pipeline
from thetapipe.flows import training as train

THETAS = [np.random.default_rng(0).normal(size=shape) for shape in [(5, 5), (3, 6)]]
TABLES = {
    "pandas": lambda frame: frame.iloc[:, ::-1].assign(junk=[1, "a"] * (len(frame) // 2)),
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "dict": lambda frame: pa.Table.from_pandas(frame).to_pydict(),
    "dask": lambda frame: dd.from_pandas(frame, npartitions=3),
}
MATRICES = {
    "numpy": np.asfortranarray,
    "list": np.ndarray.tolist,
    "csr": csr_matrix,
    "coo": coo_array,
    "dask": lambda x: da.from_array(x, (250, 3)),
    "dask sparse": lambda x: da.from_array(x, (250, -1)).map_blocks(csr_matrix),
    "table": lambda x: pd.DataFrame(x, columns=list("abcd")),
}


def plain(features="abcd"):
    return Predictor(Model.from_weights(THETAS, list(features), ["1", "2", "3"]))


def by_formula(x):
    hidden = expit(x @ THETAS[0][:, 1:].T + THETAS[0][:, 0])
    return hidden, expit(hidden @ THETAS[1][:, 1:].T + THETAS[1][:, 0])


@pytest.mark.parametrize("form", TABLES)
def test_every_table_gives_the_same(churn, customers, form):
    model, frame = nncore.load(f"{churn}@champion"), customers[0]
    expected, table = model.predict_proba(frame), TABLES[form](frame)
    np.testing.assert_allclose(np.asarray(model.predict_proba(table)), expected, atol=1e-6)
    assert np.asarray(model.predict(table)).tolist() == model.classes[expected.argmax(axis=1)].tolist()


@pytest.mark.parametrize("features", ["abcd", "x"])
@pytest.mark.parametrize("form", MATRICES)
def test_every_matrix_follows_the_formula(blobs, form, features):
    model, x, (hidden, h) = plain(features), MATRICES[form](blobs[0]), by_formula(blobs[0])
    for ours, theirs in zip(model.activations(x), (hidden, h), strict=True):
        np.testing.assert_allclose(np.asarray(ours), theirs)
    np.testing.assert_allclose(np.asarray(model.predict_proba(x)), h / h.sum(axis=1, keepdims=True))
    np.testing.assert_array_equal(model.predict(x), 1 + h.argmax(axis=1))


def test_many_rows_keep_their_order_and_a_bad_one_is_named():
    x = np.random.default_rng(0).normal(size=(200_000, 4))
    np.testing.assert_allclose(plain().activations(x)[1], by_formula(x)[1])
    x[150_000, 2] = np.inf
    with pytest.raises(UserError, match=r"Row 150000 .* column 'c'"):
        plain().predict(x)


def test_dask_input_is_not_computed_until_asked():
    lazy = plain().predict_proba(da.full((10, 4), np.inf, chunks=5))
    assert lazy.chunks == ((5, 5), (3,))
    with pytest.raises(UserError, match="not a finite number"):
        lazy.compute()


def test_no_rows_give_no_answers(churn, customers):
    assert nncore.load(churn).predict_proba(customers[0][:0]).shape == (0, 2)
    assert [a.shape for a in plain("x").activations(np.empty((0, 4)))] == [(0, 5), (0, 3)]


def test_input_that_does_not_fit_says_why(churn, customers):
    frame = customers[0]
    for model, x, message in [
        (nncore.load(churn), np.zeros((2, 5)), "cannot hold 'joined', 'plan'"),
        (nncore.load(churn), frame.rename(columns={"age": "ages"}), "Did you mean 'ages'"),
        (nncore.load(churn), frame.assign(age="old"), "'old'"),
        (plain(), np.zeros((2, 3)), "has 3 columns, but the model takes 4"),
        (plain(), np.zeros(4), "shape"),
        (plain(), [["a"] * 4], "must hold numbers"),
    ]:
        with pytest.raises(UserError, match=message):
            model.predict(x)


@pytest.mark.parametrize("zero_based", [True, False])
def test_a_libsvm_model_takes_what_scikit_learn_reads_from_the_file(blobs, zero_based, tmp_path):
    path, (x, y) = str(tmp_path / "rows.libsvm"), blobs
    dump_svmlight_file(x, y, path, zero_based=zero_based)
    train(Pipeline(model=str(tmp_path / "m"), train={"data": path, "steps": 20}), Run())
    model, sparse = nncore.load(tmp_path / "m"), load_svmlight_file(path)[0]
    assert np.mean(model.predict(sparse) == y) > 0.8
    np.testing.assert_allclose(model.predict_proba(x), model.predict_proba(sparse), atol=1e-6)
    with pytest.raises(UserError, match="has 5 columns"):
        model.predict(np.c_[y, x])


def test_the_summary_shows_names_as_text():
    model = plain(["<script>", "\x1b[2J", "c", "d"])
    assert "4-5-3" in repr(model)
    assert "\x1b" not in repr(model)
    assert "&lt;script&gt;" in model._repr_html_()
    assert "<script>" not in model._repr_html_()


def test_neither_prefect_nor_scikit_learn_is_needed(churn, tmp_path):
    code = f"""
import sys, pytest, nncore
from nncore.interop.export import export
nncore.load({churn!r})
assert not {{"prefect", "sklearn"}} & set(sys.modules)
sys.modules["sklearn"] = sys.modules["onnx"] = None
pytest.raises(ImportError, lambda: nncore.NetworkClassifier).match(r"thetapipe.sklearn")
pytest.raises(ValueError, export, "model.onnx", {churn!r}).match(r"thetapipe.onnx")
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)
