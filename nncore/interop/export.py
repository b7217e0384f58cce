"""A version as a file for other tools. An ONNX file is written only once it has matched native scores."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from nncore.errors import UserError
from nncore.extras import needing
from nncore.features.amount import Amount
from nncore.features.categories import Categories
from nncore.features.dates import Dates
from nncore.features.feature import Feature
from nncore.features.numbers import Numbers
from nncore.interop.predictor import Predictor, load
from nncore.interop.weights import weights_file
from nncore.model import Model
from nncore.network.theta import Array

#: The kinds that the graph can express, and how a message names some of the others.
EXPRESSIBLE = ("number", "vector", "category", "date")
DESCRIBED = {"text": "free text", "labels": "lists of categories", "sparse": "sparse rows"}
#: The made-up rows of the check lie far from the training data, where float32 rounds more than on real ones.
PROBE_ROWS, TOLERANCE = 256, 1e-4
#: Protocol Buffers hold 2 GB.
MOST_BYTES = 2 * 10**9


def export(path: str | Path, model: str) -> None:
    """Write the version that `model` names, such as models/churn@7, as .onnx, .npz or .mat."""
    path, suffix = Path(path), Path(path).suffix.lower()
    if suffix not in (".onnx", ".npz", ".mat"):
        raise UserError(f"{path}: the ending chooses the format, and must be .onnx, .npz or .mat.")
    loaded = load(model).model
    content = onnx_file(loaded) if suffix == ".onnx" else weights_file(loaded, suffix)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror}. Choose another place.") from None


def onnx_file(model: Model) -> bytes:
    others = [spec for spec in model.specs if spec.kind not in EXPRESSIBLE]
    refused = [f"{spec.name!r} ({DESCRIBED.get(spec.kind, spec.kind)})" for spec in others]
    refused += ["a Θ of more than 2 GB"] * (model.network.flat.nbytes > MOST_BYTES)
    if refused:
        raise UserError(
            f"ONNX cannot express {', '.join(refused)}. Train without that, or export to .npz or .mat."
        )
    with needing("onnx", "An ONNX export"):
        from onnxruntime import InferenceSession

        from nncore.interop.onnx_graph import build

    content: bytes = build(model).SerializeToString()
    rng = np.random.default_rng(0)
    probe = {feature.spec.name: _probe(feature, rng) for feature in model.encoder.features}
    feed = {name: x.view(np.int64) if x.dtype.kind == "M" else x for name, x in probe.items()}
    theirs = InferenceSession(content, providers=["CPUExecutionProvider"]).run(None, feed)
    table = pa.table({name: list(x) if x.ndim == 2 else x for name, x in probe.items()})
    native = Predictor(model)
    if isinstance(model.target, Amount):
        ours = np.column_stack([native.predict(table), native.predict_interval(table)])
        gap, spread = np.abs(np.column_stack(theirs) - ours).max(), max(model.target.scale, ours.std())
    else:
        gap, spread = np.abs(theirs[1] - native.predict_proba(table)).max(), 1.0
    if not gap <= TOLERANCE * spread:
        raise UserError(
            f"Under ONNX Runtime the scores differ from thetapipe's by {gap:.1e}, so nothing was "
            "written. Train with `precision: float64`, or export to .npz or .mat."
        )
    return content


def _probe(feature: Feature, rng: np.random.Generator) -> Array:
    """Values of one column: usual, unusual and missing."""
    if isinstance(feature, Categories):
        texts = np.array(["", "never seen", *feature.values], object)
        return np.asarray(texts[np.r_[0, 1, rng.integers(len(texts), size=PROBE_ROWS - 2)]])
    spread = rng.standard_normal((PROBE_ROWS, feature.dense_width))
    missing = rng.random(spread.shape) < 0.05
    if isinstance(feature, Dates):
        times: Array = (feature.first + (feature.last - feature.first) * spread).astype("datetime64[us]")
        times[missing] = np.datetime64("NaT", "us")
        return times[:, 0]
    assert isinstance(feature, Numbers)
    x = np.where(missing, np.nan, feature.centre + spread / np.where(feature.scale, feature.scale, 1))
    return x if feature.spec.width else x[:, 0]
