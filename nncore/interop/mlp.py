"""A fitted scikit-learn MLPClassifier as a version."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from nncore.errors import UserError
from nncore.features.columns import ColumnSpec
from nncore.features.encoder import Encoder
from nncore.features.numbers import Numbers
from nncore.features.target import Target
from nncore.interop.naming import with_classes, with_columns
from nncore.interop.weights import register
from nncore.model import Model
from nncore.network.decision import Decision
from nncore.network.theta import Activation, Network, Output

ACTIVATIONS: dict[str, Activation] = {"logistic": "sigmoid", "tanh": "tanh", "relu": "relu"}


def import_mlp(mlp: Any, model: str | os.PathLike[str], features: Sequence[str] = (), label: str = "") -> int:
    """Save the network in the registry `model`, and return its version.

    `features` names its inputs in order, or one list column. By default they are named as in its training.
    """
    if not all(hasattr(mlp, name) for name in ("coefs_", "classes_", "out_activation_")):
        raise UserError(
            f"Expected a fitted MLPClassifier, but this {type(mlp).__name__} is not one. Of a Pipeline, pass "
            "the last step, and score rows that the other steps have transformed."
        )
    thetas = [np.column_stack([bias, w.T]) for bias, w in zip(mlp.intercepts_, mlp.coefs_, strict=True)]
    while mlp.activation == "identity" and len(thetas) > 1:  # Two linear layers compose to one.
        last, before = thetas.pop(), thetas.pop()
        thetas.append(last @ np.vstack([np.eye(1, before.shape[1], dtype=before.dtype), before]))
    output: Output = "softmax" if mlp.out_activation_ == "softmax" else "sigmoid"
    network = Network.of(thetas, ACTIVATIONS.get(mlp.activation, "sigmoid"), output)
    multilabel = output == "sigmoid" and network.sizes[-1] > 1
    if len(mlp.classes_) < 2:
        raise UserError("This MLPClassifier knows only one class. Fit it on rows of at least two.")
    imported = Model(
        network,
        Encoder((Numbers.plain(ColumnSpec("x", "vector", network.sizes[0]), []),), str(network.flat.dtype)),
        with_classes(Target(label, [], multilabel=multilabel), np.asarray(mlp.classes_), label),
        Decision(multilabel),
    )
    if len(names := features if len(features) else getattr(mlp, "feature_names_in_", ())):
        imported = with_columns(imported, names)
    return int(register(imported, os.fspath(model), "a scikit-learn MLPClassifier")["version"])
