"""Names for what scikit-learn knows by position: the classes, and the columns of a matrix."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from nncore.errors import UserError
from nncore.features.columns import ColumnSpec
from nncore.features.feature import Feature
from nncore.features.indexed import Indexed
from nncore.features.numbers import Numbers
from nncore.features.target import Target
from nncore.model import Model
from nncore.network.estimate import Estimate
from nncore.network.theta import Array, Network


def with_classes(target: Target, classes: Array, label: str) -> Target:
    """The target with these classes, in their own type if they are numbers or booleans."""
    values = np.array(classes.tolist()) if classes.dtype == object else classes
    if values.dtype.kind not in "biuf":
        return replace(target, label=label, names=[str(value) for value in classes], type="string")
    array = pa.array(values)
    return replace(target, label=label, names=array.cast(pa.string()).to_pylist(), type=str(array.type))


def with_all_indices(model: Model, width: int) -> Model:
    """A model of a sparse matrix that takes each of its columns, also those at either end that were empty."""
    feature = model.encoder.features[0]
    assert isinstance(feature, Indexed)
    inputs = np.arange(width) - feature.base
    whole = replace(feature, base=0, width=width, scaled=[k + feature.base for k in feature.scaled])
    return _rebuilt(model, [whole], np.where((inputs >= 0) & (inputs < feature.width), inputs, -1))


def with_columns(model: Model, names: Sequence[str]) -> Model:
    """A model of a matrix, for files that hold it as one list column, or as one column for each of its own."""
    feature, *others = model.encoder.features
    width, names = model.encoder.width, [names] if isinstance(names, str) else list(map(str, names))
    if others or feature.spec.kind not in ("vector", "sparse"):
        raise UserError("This model was trained on a table, whose columns have their names already.")
    if len(names) == 1 and feature.dense_width != 1:
        return _rebuilt(
            model, [replace(feature, spec=feature.spec._replace(name=names[0]))], np.arange(width)
        )
    if not isinstance(feature, Numbers) or not len(names) == len(set(names)) == feature.dense_width:
        each = f", or {feature.dense_width:,} distinct columns in order" * bool(feature.dense_width)
        raise UserError(f"`features` has {len(names):,} names. Name one column that holds whole rows{each}.")
    knots = feature.knots or [[]] * len(names)
    features, order = [], list(range(len(names)))
    at, flag = len(order), width - len(feature.gaps)
    for j, name in enumerate(names):
        gaps = [0] * (j in feature.gaps)
        centre, scale = [feature.centre[j]], [feature.scale[j]]
        features.append(Numbers(ColumnSpec(name, "number"), centre, scale, feature.limit, gaps, [knots[j]]))
        order += [*range(at, at := at + len(knots[j])), *range(flag, flag := flag + len(gaps))]
    return _rebuilt(model, features, np.array(order))


def _rebuilt(model: Model, features: Sequence[Feature], inputs: Array) -> Model:
    """`inputs` says which of the model's inputs each new one was, or −1 for none."""
    network, decision, columns = model.network, model.decision, np.append(0, 1 + inputs)
    kept = np.append(True, inputs >= 0)
    first = network.thetas[0][:, columns] * kept
    if isinstance(decision, Estimate):
        theta = np.pad(decision.error_theta, (0, 1 + network.sizes[0] - len(decision.error_theta)))
        decision = replace(decision, error_theta=np.trim_zeros(theta[columns] * kept, "b").tolist() or [0.0])
    same = [spec.name for spec in model.specs] == [feature.spec.name for feature in features]
    return replace(
        model,
        network=Network.of([first, *network.thetas[1:]], network.activation, network.output),
        encoder=replace(model.encoder, features=tuple(features)),
        decision=decision,
        typical=None if model.typical is None else model.typical[inputs] * kept[1:],
        reference=model.reference if same else None,
        known_rows=model.known_rows if same else None,
    )
