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
    theta = model.network.thetas[0]
    first = np.zeros((len(theta), 1 + max(width, feature.base + feature.width)), theta.dtype)
    first[:, np.r_[0, 1 + feature.base + np.arange(feature.width)]] = theta
    whole = replace(feature, base=0, width=width, scaled=[k + feature.base for k in feature.scaled])
    return _rebuilt(model, [whole], first[:, : 1 + width])


def with_columns(model: Model, names: Sequence[str]) -> Model:
    """A model of a matrix, for files that hold it as one list column, or as one column for each of its own."""
    feature, *others = model.encoder.features
    theta, names = model.network.thetas[0], [names] if isinstance(names, str) else list(map(str, names))
    if others or feature.spec.kind not in ("vector", "sparse"):
        raise UserError("This model was trained on a table, whose columns have their names already.")
    if len(names) == 1 and feature.dense_width != 1:
        return _rebuilt(model, [replace(feature, spec=feature.spec._replace(name=names[0]))], theta)
    if not isinstance(feature, Numbers) or not len(names) == len(set(names)) == feature.dense_width:
        each = f", or {feature.dense_width:,} distinct columns in order" * bool(feature.dense_width)
        raise UserError(f"`features` has {len(names):,} names. Name one column that holds whole rows{each}.")
    knots = feature.knots or [[]] * len(names)
    features, order = [], list(range(1 + len(names)))
    at, flag = len(order), theta.shape[1] - len(feature.gaps)
    for j, name in enumerate(names):
        gaps = [0] * (j in feature.gaps)
        centre, scale = [feature.centre[j]], [feature.scale[j]]
        features.append(Numbers(ColumnSpec(name, "number"), centre, scale, feature.limit, gaps, [knots[j]]))
        order += [*range(at, at := at + len(knots[j])), *range(flag, flag := flag + len(gaps))]
    return _rebuilt(model, features, theta[:, order])


def _rebuilt(model: Model, features: Sequence[Feature], first: Array) -> Model:
    network = model.network
    same = [spec.name for spec in model.specs] == [feature.spec.name for feature in features]
    return replace(
        model,
        network=Network.of([first, *network.thetas[1:]], network.activation, network.output),
        encoder=replace(model.encoder, features=tuple(features)),
        reference=model.reference if same else None,
        known_rows=model.known_rows if same else None,
    )
