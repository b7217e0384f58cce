"""A thetapipe model written out for the peers: as hand-built ONNX graphs, scikit-learn objects and arrays."""

import json
import warnings

import joblib
import numpy as np
import onnx
import pandas as pd
from onnx import helper, numpy_helper
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from nncore.features.categories import FIRST_VALUE
from nncore.store.registry import Registry


def load(path):
    return Registry(str(path)).load(1)


def _parts(model, kinds):
    """The features of some kinds by name, each with the rows of Θ⁽¹⁾ᵀ that its inputs select."""
    first, encoder = model.network.transposed[0].astype(np.float64), model.encoder
    return {
        feature.spec.name: (feature, first[1 + encoder.inputs_of(k)])
        for k, feature in sorted(enumerate(encoder.features), key=lambda pair: pair[1].spec.name)
        if feature.spec.kind in kinds
    }


def _dense(model):
    """The weights and bias of the numbers, with their scaling folded in. None is far enough out to clip."""
    parts = _parts(model, ("number", "vector")).values()
    w = np.concatenate([np.array(f.scale)[:, None] * rows[: f.dense_width] for f, rows in parts])
    return w, model.network.transposed[0][0] - np.concatenate([f.centre for f, _ in parts]) @ w


def _last(model):
    """The output layer with its calibration folded in, which is exact for one unit and for softmax."""
    w = model.network.transposed[1] * model.decision.slope
    return w[1:], w[0] + model.decision.shift


def _hinges(numbers):
    """Knots as one matrix product: a piecewise-linear f(x) is a constant plus Σ c_k max(x, knot_k)."""
    most, units = max(len(f.knots[0]) for f, _ in numbers), numbers[0][1].shape[1]
    places, weights, constant = np.zeros((len(numbers), most, 1)), np.zeros((len(numbers), most, units)), 0
    for j, (feature, rows) in enumerate(numbers):
        knots = np.array(feature.knots[0]) / feature.scale[0] + feature.centre[0]
        values = rows[1 : 1 + len(knots)]
        bends = np.diff(np.diff(values, axis=0) / np.diff(knots)[:, None], axis=0, prepend=0, append=0)
        places[j, : len(knots), 0], weights[j, : len(knots)] = knots, bends
        constant += values[0] - knots @ bends
    return places, weights.reshape(-1, units), constant


def _save_graph(path, inputs, nodes, constants):
    """Nodes are (operator, inputs, output, attributes). The graph's output is `p`."""
    tensors = [
        numpy_helper.from_array(value.astype(np.float32) if value.dtype.kind == "f" else value, name)
        for name, value in constants.items()
    ]
    graph = helper.make_graph(
        [helper.make_node(operator, given.split(), [out], **more) for operator, given, out, more in nodes],
        "twin",
        [helper.make_tensor_value_info(name, *typed) for name, typed in inputs.items()],
        [helper.make_tensor_value_info("p", onnx.TensorProto.FLOAT, None)],
        tensors,
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9), path)


def _mlp(layers, classes):
    """A fitted MLPClassifier with these (weights, bias)."""
    mlp = MLPClassifier([len(layers[0][1])], "logistic")
    mlp.partial_fit(np.zeros((1, len(layers[0][0])), np.float32), [0], classes=range(classes))
    mlp.coefs_, mlp.intercepts_ = (
        [np.array(a, np.float32, order="C") for a in part] for part in zip(*layers, strict=True)
    )
    return _lean(mlp)


def _lean(mlp):
    """Drop what only training needs, so that the peer loads less."""
    for name in ("_optimizer", "_best_coefs"):
        vars(mlp).pop(name, None)
    return mlp


def table(model, folder, sample):
    numbers, categories = _parts(model, ["number"]), _parts(model, ["category"])
    vocabularies = {name: sorted(feature.values) for name, (feature, _) in categories.items()}
    tables = [
        rows[
            [FIRST_VALUE + feature.values.index(value) for value in vocabularies[name]] + [0]
        ]  # last: unseen
        for name, (feature, rows) in categories.items()
    ]
    (folder / "columns.json").write_text(json.dumps({"numbers": list(numbers), "categories": vocabularies}))
    (w, b), (w2, b2) = _dense(model), _last(model)
    constants = {"w": w, "b": b, "w2": w2, "b2": b2} | {f"t{k}": rows for k, rows in enumerate(tables)}
    # x comes as inputs × rows, which is how Polars holds it.
    inputs = {"x": (onnx.TensorProto.FLOAT, [len(w), "rows"])}
    inputs |= {name: (onnx.TensorProto.INT32, ["rows"]) for name in categories}
    nodes = [("Gather", f"t{k} {name}", f"e{k}", {}) for k, name in enumerate(categories)]
    nodes += [("Sum", " ".join(f"e{k}" for k in range(len(tables))), "e", {})]
    nodes += [("Gemm", "x w e", "z", {"transA": 1})]
    if knotted := any(feature.knots for feature, _ in numbers.values()):
        places, bends, constant = _hinges(list(numbers.values()))
        constants |= {"places": places, "bends": bends, "b": b + constant}
        constants |= {"axis": np.array([1]), "shape": np.array([len(bends), -1])}
        nodes += [("Unsqueeze", "x axis", "x3", {}), ("Max", "x3 places", "m3", {})]
        nodes += [("Reshape", "m3 shape", "m", {}), ("Gemm", "m bends z", "zk", {"transA": 1})]
    constants["t0"] = constants["t0"] + constants.pop("b")
    nodes += [("Sigmoid", nodes[-1][2], "a", {}), ("Gemm", "a w2 b2", "z2", {}), ("Sigmoid", "z2", "p", {})]
    _save_graph(folder / "model.onnx", inputs, nodes, constants)
    if knotted:
        return
    first = np.concatenate([w, *(rows[:-1] for rows in tables)])
    frame = pd.read_parquet(sample)
    coded = frame.assign(**{name: pd.Categorical(frame[name], v).codes for name, v in vocabularies.items()})
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False, dtype=np.float32)
    encoder = make_column_transformer(("passthrough", list(numbers)), (one_hot, list(categories)))
    joblib.dump(make_pipeline(encoder.fit(coded), _mlp([(first, b), (w2, b2)], 2)), folder / "codes.joblib")


def pixels(model, folder, sample):
    (w, b), last, decision = _dense(model), model.network.transposed[1], model.decision
    as_list = len(model.specs) == 1
    constants = {"w": w, "b": b, "w2": last[1:], "b2": last[0]}
    constants |= {"slope": np.array([decision.slope], float), "shift": np.array(decision.shift, float)}
    nodes = [
        ("Cast", "x", "f", {"to": onnx.TensorProto.FLOAT}),
        ("Gemm", "f w b", "z", {"transA": int(not as_list)}),
        ("Sigmoid", "z", "a", {}),
        ("Gemm", "a w2 b2", "z2", {}),
        ("Sigmoid", "z2", "h", {}),
        ("Log", "h", "log", {}),
        ("Mul", "log slope", "sloped", {}),
        ("Add", "sloped shift", "score", {}),
        ("Softmax", "score", "p", {}),
    ]
    shape = ["rows", 784] if as_list else [784, "rows"]
    _save_graph(folder / "model.onnx", {"x": (onnx.TensorProto.UINT8, shape)}, nodes, constants)


def libsvm(model, folder, sample):
    first = model.network.transposed[0]
    joblib.dump(_mlp([(first[1:], first[0]), _last(model)], model.target.units), folder / "mlp.joblib")


def text(model, folder, sample):
    """scikit-learn hashes words otherwise, so it cannot share the weights. It fits as many of its own."""
    frame, (inputs, hidden, _) = pd.read_parquet(sample), model.network.sizes
    words = HashingVectorizer(
        n_features=inputs, ngram_range=(1, 2), binary=True, alternate_sign=False, dtype=np.float32
    )
    mlp = MLPClassifier([hidden], "logistic", learning_rate_init=0.03, max_iter=4, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # Four epochs are enough.
        mlp.fit(words.transform(frame.text), frame.y)
    joblib.dump(make_pipeline(words, _lean(mlp)), folder / "pipeline.joblib")
