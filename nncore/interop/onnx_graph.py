"""A model as an ONNX graph, from raw columns to predictions. No one-hot input is ever built."""

import json
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nncore.features.amount import Amount
from nncore.features.buffers import strings
from nncore.features.categories import MISSING, UNSEEN, Categories
from nncore.features.dates import DAY, HOUR, PARTS, Dates
from nncore.features.encoder import STEEPEST
from nncore.features.numbers import Numbers
from nncore.model import Model
from nncore.network.estimate import Estimate
from nncore.network.theta import Array
from nncore.sources.convert import convert
from nncore.sources.spelling import NO_NUMBER

#: The calendar repeats itself, weekdays too, every 400 years.
CYCLE_DAYS = 146_097
#: ONNX can neither trim text nor fold its case, so the commonest categories are listed in several spellings.
RESPELT = 1000


class Graph:
    """Nodes in order. An argument is the name of a value, or an array, which becomes a constant."""

    def __init__(self, model: Model) -> None:
        self.dtype = model.network.flat.dtype
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._taken = {spec.name for spec in model.specs}

    def __call__(self, op: str, *arguments: str | Array, out: str = "", **attributes: Any) -> str:
        inputs = [self._constant(a) if isinstance(a, np.ndarray) else a for a in arguments]
        self.nodes.append(helper.make_node(op, inputs, [name := self._name(out)], **attributes))
        return name

    def real(self, values: Any) -> Array:
        return np.asarray(values, self.dtype)

    def cast(self, x: str) -> str:
        return self("Cast", x, to=helper.np_dtype_to_tensor_dtype(self.dtype))

    def _constant(self, values: Array) -> str:
        self.constants.append(numpy_helper.from_array(values, name := self._name("")))
        return name

    def _name(self, name: str) -> str:
        name = name or f"t{len(self._taken)}"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def build(model: Model) -> onnx.ModelProto:
    g, target = Graph(model), model.target
    outputs = _amount_outputs(g, model) if isinstance(target, Amount) else _class_outputs(g, model)
    forms = {"category": np.object_, "date": np.int64}
    inputs = [_port(spec.name, forms.get(spec.kind, np.float64), spec.width) for spec in model.specs]
    proto = helper.make_model(
        helper.make_graph(g.nodes, "thetapipe", inputs, outputs, g.constants),
        producer_name="thetapipe",
        ir_version=8,
        opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 2)],
    )
    helper.set_model_props(proto, {"label": target.label, "classes": json.dumps(target.names)})
    return proto


def _class_outputs(g: Graph, model: Model) -> list[onnx.ValueInfoProto]:
    z = _later_layers(g, model, _first_layer(g, model, model.quickest.transposed[0].astype(np.float64)))
    probabilities, classes = _probabilities(g, model, z), len(model.target.names)
    prediction, kind = _prediction(g, model, probabilities)
    return [
        _port(prediction, kind, classes * model.target.multilabel),
        _port(probabilities, g.dtype, classes),
    ]


def _amount_outputs(g: Graph, model: Model) -> list[onnx.ValueInfoProto]:
    """The prediction and the ends of its interval, as `Estimate` and `Amount` compute them."""
    estimate, target, first = model.decision, model.target, model.quickest.transposed[0]
    assert isinstance(estimate, Estimate) and isinstance(target, Amount)

    def double(value: Any) -> Array:
        return np.asarray(value, np.float64)

    def last_column(x: str) -> str:
        return g("Cast", g("Gather", x, np.array(-1), axis=1), to=onnx.TensorProto.DOUBLE)

    def floored(x: str) -> str:
        return x if estimate.floor is None else g("Max", x, double(estimate.floor))

    def unscaled(x: str, name: str) -> onnx.ValueInfoProto:
        x = g("Add", g("Mul", x, double(target.scale)), double(target.centre))
        is_zero = g("Less", g("Abs", x), double(1e-7 * abs(target.centre)))
        return _port(g("Where", is_zero, double(0), x, out=name), np.float64, 0)

    # The interval's linear function is computed as one more unit of the first layer.
    linear = np.pad(double(estimate.error_theta), (0, len(first) - len(estimate.error_theta)))
    both = _first_layer(g, model, np.column_stack([first, linear]))
    z = _later_layers(g, model, g("Slice", both, np.array([0]), np.array([-1]), np.array([1])))
    means, knots = floored(last_column(z)), double(estimate.knots)
    log_size = g("Add", last_column(both), double(estimate.levels[0]))
    if len(knots) > 1:  # A piecewise-linear function is a sum of ramps.
        ramps = g("Div", g("Sub", g("Unsqueeze", means, np.array([1])), knots[:-1]), np.diff(knots))
        rises = g("MatMul", g("Clip", ramps, double(0), double(1)), np.diff(double(estimate.levels))[:, None])
        log_size = g("Add", log_size, last_column(rises))
    size = g("Exp", g("Clip", log_size, *map(double, estimate.log_range)))
    low, high = (g("Add", means, g("Mul", size, double(end))) for end in (estimate.low, estimate.high))
    ends = {"prediction": means, "prediction_low": floored(low), "prediction_high": high}
    return [unscaled(x, name) for name, x in ends.items()]


def _later_layers(g: Graph, model: Model, z: str) -> str:
    """z⁽ᴸ⁾ from z⁽²⁾."""
    for w in model.quickest.transposed[1:]:
        z = g("Gemm", g(model.network.activation.title(), z), g.real(w[1:]), g.real(w[0]))
    return z


def _port(name: str, dtype: Any, width: int) -> onnx.ValueInfoProto:
    shape: list[str | int] = ["rows", width] if width else ["rows"]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def _first_layer(g: Graph, model: Model, first: Array) -> str:
    """z⁽²⁾: each feature's inputs times their parameters, summed."""
    z: Any = g.real(first[0])
    scalars, selected = [], []
    for position, feature in enumerate(model.encoder.features):
        w = first[1 + model.encoder.inputs_of(position)]
        if isinstance(feature, Categories):
            selected.append(g("Gather", g.real(w), _codes(g, feature)))
        elif isinstance(feature, Dates):
            selected += _dates(g, feature, w)
        elif isinstance(feature, Numbers) and not feature.spec.width:
            scalars.append((feature, w))
        elif isinstance(feature, Numbers) and any(feature.knots):
            z = _numbers(g, g("Transpose", feature.spec.name), 0, [(feature, w)], z)
        elif isinstance(feature, Numbers):
            z = _numbers(g, feature.spec.name, 1, [(feature, w)], z)
    if scalars:  # Stacked as features × rows, each step runs along whole columns.
        columns = [g("Unsqueeze", feature.spec.name, np.array([0])) for feature, _ in scalars]
        z = _numbers(g, g("Concat", *columns, axis=0), 0, scalars, z)
    return g("Sum", *selected, z) if selected else z


def _numbers(g: Graph, x: str, axis: int, features: list[tuple[Numbers, Array]], z: str | Array) -> str:
    """z plus the part of the numbers in x, which lie along `axis`.

    Between its knots a number's part is linear, so it is a sum of ramps, and they take one matrix product.
    """
    centre, scale = (np.concatenate([getattr(f, name) for f, _ in features]) for name in ("centre", "scale"))
    ramps, flags, bias, at = [], [], np.zeros(features[0][1].shape[1]), 0
    for feature, w in features:
        start = feature.dense_width
        for element, knots in enumerate(map(g.real, feature.knots), at):
            heights, start = w[start : start + len(knots)], start + len(knots)
            bias += heights[:1].sum(axis=0)
            slopes, rises = (
                np.minimum(1 / np.diff(knots.astype(np.float64)), STEEPEST),
                np.diff(heights, axis=0),
            )
            ramps += [(element, *ramp) for ramp in zip(knots[:-1], slopes, rises, strict=True)]
        flags += [(at + element, row) for element, row in zip(feature.gaps, w[start:], strict=True)]
        at += feature.dense_width

    def along(values: Any) -> Array:
        return np.expand_dims(values, 1 - axis)

    def added(inputs: str, weights: Any, z: str | Array) -> str:
        return g("Gemm", inputs, g.real(weights), z, transA=1 - axis)

    if centre.any() or (scale != 1).any():
        x = g("Mul", g("Sub", x, along(centre)), along(scale))
    x, limit = g.cast(x), max(feature.limit for feature, _ in features)
    missing = g("IsNaN", x)
    x = g("Clip", g("Where", missing, g.real(0), x), g.real(-limit), g.real(limit))
    z = g.real(z + bias) if isinstance(z, np.ndarray) else g("Add", z, g.real(bias))
    z = added(x, np.concatenate([w[: feature.dense_width] for feature, w in features]), z)
    if ramps:
        elements, knots, slopes, rises = map(np.array, zip(*ramps, strict=True))
        shares = g("Mul", g("Sub", g("Gather", x, elements, axis=axis), along(knots)), along(g.real(slopes)))
        z = added(g("Clip", shares, g.real(0), g.real(1)), rises, z)
    if flags:
        elements, rows = map(np.array, zip(*flags, strict=True))
        z = added(g.cast(g("Gather", missing, elements, axis=axis)), rows, z)
    return z


def _codes(g: Graph, feature: Categories) -> str:
    """The input that each text selects. The encoder itself is asked what each spelling means."""
    cases = (str, str.lower, str.upper, str.title, str.capitalize, lambda v: v + ".0" * v.isdecimal())
    common = [*(case(value) for value in feature.values[:RESPELT] for case in cases), *NO_NUMBER]
    widest = max(map(len, feature.values[:RESPELT]), default=0)
    padded = (each for text in common for each in (f" {text}", f"{text} ", text.ljust(widest)))
    texts = list(dict.fromkeys([*feature.values, *common, *padded]))
    selected = np.empty((len(texts), 1), np.int32)
    feature.encode(convert(strings(texts), feature.spec).array, np.empty(0), selected)
    codes = selected[:, 0].tolist()
    # ONNX Runtime turns Python's None into the text "None".
    known = {"None": MISSING} | {t: code for t, code in zip(texts, codes, strict=True) if code != UNSEEN}
    table = {"keys_strings": list(known), "values_int64s": list(known.values()), "default_int64": UNSEEN}
    return g("LabelEncoder", feature.spec.name, out="", domain="ai.onnx.ml", **table)


def _dates(g: Graph, feature: Dates, w: Array) -> list[str]:
    """The parts of the trend, of the day of the year and of the hour of the week. NaT is the lowest int64."""
    trend, month, day, weekday, hour, absent = np.split(w, np.cumsum([1, *PARTS]))
    time, days = feature.spec.name, np.arange(CYCLE_DAYS).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    calendar = (months.astype(np.int64) % 12 * 31 + (days - months).astype(np.int64)).astype(np.int16)
    missing = g("Equal", time, np.array(np.iinfo(np.int64).min))
    within = g("Mod", time, np.array(CYCLE_DAYS * DAY))
    of_year = g("Cast", g("Gather", calendar, g("Div", within, np.array(DAY))), to=onnx.TensorProto.INT64)
    of_week = g("Mod", g("Div", within, np.array(HOUR)), np.array(7 * 24))

    def select(slow: Array, fast: Array, otherwise: Array, code: str) -> str:
        rows = np.concatenate([(slow[:, None] + fast).reshape(-1, w.shape[1]), otherwise])
        return g("Gather", g.real(rows), g("Where", missing, np.array(len(rows) - 1), code))

    x = g("Sub", g("Cast", time, to=onnx.TensorProto.DOUBLE), np.array((feature.first + feature.last) / 2))
    x = g("Clip", g.cast(g("Mul", x, np.array(2 / (feature.last - feature.first)))), g.real(-1), g.real(1))
    return [
        g("Mul", g("Unsqueeze", g("Where", missing, g.real(0), x), np.array([1])), g.real(trend)),
        select(month, day, absent, of_year),
        select(np.roll(weekday, -3, axis=0), hour, 0 * absent, of_week),  # 1970 began on a Thursday
    ]


def _probabilities(g: Graph, model: Model, z: str) -> str:
    decision, units = model.decision, model.target.units
    independent = decision.independent(units)
    if not independent and model.network.output == "sigmoid":  # log g(z), exact in both tails
        z = g("Sub", g("Min", z, g.real(0)), g("Log", g("Add", g("Exp", g("Neg", g("Abs", z))), g.real(1))))
    if decision.slope != 1 or any(decision.shift):
        z = g("Add", g("Mul", z, g.real(decision.slope)), g.real(decision.shift))
    if independent and not decision.multilabel:
        z = g("MatMul", z, g.real([[-1, 1]]))
    return g("Sigmoid" if independent else "Softmax", z, out="probabilities")


def _prediction(g: Graph, model: Model, probabilities: str) -> tuple[str, Any]:
    """The name of the output, and its type."""
    decision, values = model.decision, model.target.classes.to_numpy(zero_copy_only=False)
    if decision.multilabel:
        return g("GreaterOrEqual", probabilities, g.real(decision.thresholds), out="prediction"), np.bool_
    if len(values) == 2:
        yes = g("Gather", probabilities, np.array(1), axis=1)
        code = g("Cast", g("GreaterOrEqual", yes, g.real(decision.thresholds[0])), to=onnx.TensorProto.INT64)
    else:
        code = g("ArgMax", g("Mul", probabilities, g.real(decision.gains)), axis=1, keepdims=0)
    classes = values if values.dtype.kind in "biuf" else np.array(model.target.names, object)
    return g("Gather", classes, code, out="prediction"), classes.dtype
