import json

import numpy as np
import onnx
import pandas as pd
import pyarrow.parquet as pq
import pytest
from onnxruntime import InferenceSession
from scipy.io import loadmat

import nncore
from business import regulars
from nncore.errors import UserError
from nncore.interop import onnx_graph
from nncore.interop.export import export
from nncore.interop.weights import import_weights
from nncore.run import Run
from nncore.spec import Pipeline
from thetapipe.flows import training as train


def raw(column, port):
    if port.type == "tensor(string)":
        return column.to_numpy(object, na_value=None)
    if port.type == "tensor(int64)":
        return column.to_numpy("datetime64[us]").view(np.int64)
    return np.stack(column).astype(float) if len(port.shape) == 2 else column.to_numpy(float)


def assert_onnx_matches(registry, frame, folder):
    export(folder / "model.onnx", str(registry))
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    session, model = InferenceSession(folder / "model.onnx"), nncore.load(registry)
    prediction, probabilities = session.run(
        None, {p.name: raw(frame[p.name], p) for p in session.get_inputs()}
    )
    np.testing.assert_allclose(probabilities, model.predict_proba(frame), atol=1e-5, rtol=0)
    assert np.mean(prediction == model.predict(frame)) > 0.999
    return probabilities


def test_large_numbers_and_first_unseen_and_null_categories(churn, customers, tmp_path):
    first = next(f for f in nncore.load(churn).model.encoder.features if f.spec.name == "plan").values[0]
    plans = [first, "Platinum", None, "", "GOLD", " Gold", "?", "Gold ", "Gold     "]
    frame = customers[0].iloc[[0] * 27].assign(large=1e9 + np.arange(27) % 3, plan=np.repeat(plans, 3))
    probabilities = assert_onnx_matches(churn, frame, tmp_path)
    assert len(set(probabilities[:9, 1])) == 9


@pytest.mark.parametrize(
    ("classes", "settings"),
    [
        (2, {"class_weight": "balanced", "threshold": "f1"}),
        (2, {"hidden": (), "lam": 1.0, "precision": "float64"}),
        (4, {"hidden": (8, 5), "class_weight": {0: 3}, "activation": "tanh", "precision": "float64"}),
        (4, {"output": "softmax", "activation": "relu"}),
        ("multilabel", {"threshold": 0.3}),
        (2, {"members": 3}),
        (4, {"members": 3, "hidden": (8, 5)}),
    ],
)
def test_onnx_matches_each_kind_of_model(customers, classes, settings, tmp_path):
    frame, score = customers
    frame = frame.assign(embedding=list(np.c_[score, frame.age, np.ones(len(frame))]))
    y = (
        score[:, None] > [0, 1, 2]
        if classes == "multilabel"
        else np.digitize(score, [1, 1.5, 2][: classes - 1])
    )
    settings = {"hidden": 8, "steps": 3, "precision": "float32"} | settings
    nncore.NetworkClassifier(**settings).fit(frame, y).save(tmp_path / "m")
    assert_onnx_matches(tmp_path / "m", frame.assign(age=frame.age * ([1, 1e6, -1] * 400)), tmp_path)


@pytest.mark.parametrize(
    ("hidden", "classes", "activation"),
    [(6, 2, "sigmoid"), ((6, 5), 2, "sigmoid"), ((6, 5), 3, "tanh"), ((6, 5), 2, "relu")],
)
def test_an_ensemble_with_entity_effects_goes_into_every_format(hidden, classes, activation, tmp_path):
    frame, registry = pd.DataFrame(regulars(0, classes=classes)), tmp_path / "m"
    estimator = nncore.NetworkClassifier(
        hidden, members=3, steps=2, activation=activation, precision="float32"
    )
    estimator.fit(frame[["shop", "x"]], frame["y"]).save(registry)
    frame.loc[:9, "shop"] = ["never seen", None] * 5
    probabilities = assert_onnx_matches(registry, frame, tmp_path)
    for suffix in (".npz", ".mat"):
        export(tmp_path / f"model{suffix}", str(registry))
        version = import_weights(tmp_path / f"model{suffix}", str(registry))["version"]
        again = nncore.load(f"{registry}@{version}")
        assert (again.model.entity, len(again.model.members)) == ("shop", 3)
        np.testing.assert_allclose(again.predict_proba(frame), probabilities, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["adult", "telco", "mnist"])
def test_onnx_matches_on_public_data(public_data, name, tmp_path):
    if name == "adult":
        path, label = next((public_data / name).glob("adult.data*")), "column_15"
        frame = pd.read_csv(path, names=[f"column_{k}" for k in range(1, 16)])
    elif name == "telco":
        path, label = next((public_data / name).glob("*.csv*")), "Churn"
        frame = pd.read_csv(path, na_values=" ")
    else:
        path, label = next((public_data / name).glob("*test*.parquet")), "digit"
        frame = pq.read_table(path).to_pandas()
    train(
        Pipeline(
            model=str(tmp_path / "m"), train={"data": str(path), "label": label, "steps": 3, "members": 2}
        ),
        Run(),
    )
    assert_onnx_matches(tmp_path / "m", frame, tmp_path)


def test_what_onnx_cannot_express_is_refused_by_name(tmp_path):
    frame = pd.DataFrame({"review": ["good film", "bad film"] * 20, "tags": [["a"], ["a", "b"]] * 20})
    nncore.NetworkClassifier(2, steps=1, roles={"review": "text"}).fit(frame, [0, 1] * 20).save(
        tmp_path / "m"
    )
    with pytest.raises(UserError, match=r"'review' \(free text\)") as refusal:
        export(tmp_path / "model.onnx", str(tmp_path / "m"))
    assert "'tags'" in str(refusal.value)
    with pytest.raises(UserError, match=r"\.onnx, \.npz or \.mat"):
        export(tmp_path / "model.pkl", str(tmp_path / "m"))
    assert [path.name for path in tmp_path.iterdir()] == ["m"]


def test_a_graph_that_differs_is_not_written(churn, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_graph, "UNSEEN", 2)
    with pytest.raises(UserError, match="nothing was written"):
        export(tmp_path / "model.onnx", churn)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".npz", ".mat"])
def test_weights_travel_with_their_encoding(churn, customers, suffix, tmp_path):
    path, copy, model = tmp_path / f"model{suffix}", str(tmp_path / "copy"), nncore.load(churn)
    export(path, churn)
    held = dict(loadmat(path) if suffix == ".mat" else np.load(path))
    ranges = json.loads(held["description"].item())["inputs"].values()
    filled = sorted(k for parts in ranges for part in parts for k in range(*part))
    assert filled == list(range(1, held["Theta1"].shape[1]))
    import_weights(path, copy)
    np.testing.assert_array_equal(
        nncore.load(copy).predict_proba(customers[0]), model.predict_proba(customers[0])
    )
    with pytest.raises(UserError, match="its own encoding"):
        import_weights(path, copy, ["x"], ["no", "yes"])
    np.savez(tmp_path / "cut.npz", **{k: held[k] for k in ("Theta1", "note", "description")})
    with pytest.raises(UserError, match="does not fit"):
        import_weights(tmp_path / "cut.npz", copy)


@pytest.mark.parametrize("suffix", [".npz", ".mat"])
def test_a_plain_model_goes_round_under_any_names(suffix, tmp_path):
    rng, registry = np.random.default_rng(0), str(tmp_path / "m")
    thetas = [rng.normal(size=(4, 3)), rng.normal(size=(1, 5))]
    np.savez(tmp_path / "bare.npz", Theta1=thetas[0], Theta2=thetas[1])
    import_weights(tmp_path / "bare.npz", registry, ["a", "b"], ["0", "1"])
    export(tmp_path / f"out{suffix}", registry)
    import_weights(tmp_path / f"out{suffix}", registry, ["é", "d"], ["no", "yes"])
    again = nncore.load(f"{registry}@2")
    assert again.columns == ["é", "d"]
    assert all(map(np.array_equal, again.thetas, thetas, strict=True))


def answers(model, x):
    return np.column_stack([model.predict(x), model.predict_interval(x)])


@pytest.mark.parametrize(
    ("skewed", "settings"),
    [
        (True, {"hidden": None}),
        (True, {"hidden": (8, 5), "activation": "relu", "precision": "float64"}),
        (False, {"hidden": (), "lam": 1.0}),
        (False, {"members": 3, "activation": "tanh"}),
    ],
)
def test_every_format_gives_the_prediction_and_its_interval(customers, skewed, settings, tmp_path):
    frame, score = customers
    y = 1e3 * np.maximum(np.exp(score) - 1, 0) if skewed else 1e9 + score
    fitted = nncore.NetworkRegressor(**{"hidden": 8, "steps": 10, "precision": "float32"} | settings).fit(
        frame, y
    )
    assert_exports_match(fitted, frame, y.std(), tmp_path)


def test_a_regressions_entity_effects_go_into_every_format(tmp_path):
    frame = pd.DataFrame(regulars(0))
    y = frame.pop("y") + frame.x / 10
    fitted = nncore.NetworkRegressor((6, 5), members=2, steps=3, precision="float32").fit(frame, y)
    assert fitted.model_.model.entity == "shop"
    assert_exports_match(fitted, frame, y.std(), tmp_path)


def assert_exports_match(fitted, frame, spread, folder):
    registry, native = str(folder / "m"), answers(fitted, frame)
    fitted.save(registry)
    export(folder / "model.onnx", registry)
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    session = InferenceSession(folder / "model.onnx")
    assert [port.name.rstrip("_") for port in session.get_outputs()] == [
        "prediction",
        "prediction_low",
        "prediction_high",
    ]
    theirs = np.column_stack(session.run(None, {p.name: raw(frame[p.name], p) for p in session.get_inputs()}))
    np.testing.assert_allclose(theirs[:, 0], native[:, 0], atol=1e-5 * spread, rtol=0)
    # Just above a floor, an interval can widen so steeply that it magnifies the rounding of the prediction.
    np.testing.assert_allclose(theirs, native, atol=1e-4 * spread, rtol=0)
    assert np.mean(np.abs(theirs - native) <= 1e-5 * spread) > 0.99
    assert (theirs.min() >= 0) == (native.min() >= 0)
    for suffix in (".npz", ".mat"):
        export(folder / f"model{suffix}", registry)
        again = nncore.load(f"{registry}@{import_weights(folder / f'model{suffix}', registry)['version']}")
        np.testing.assert_array_equal(answers(again, frame), native)
        np.testing.assert_array_equal(again.contributions(frame), fitted.model_.contributions(frame))
    with pytest.raises(UserError, match="and no classes"):
        import_weights(folder / "model.npz", registry, classes=["a", "b"])
