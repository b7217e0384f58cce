"""The scikit-learn classifier."""

from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
from sklearn.base import ClassifierMixin
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from nncore.errors import UserError
from nncore.features.columns import Columns
from nncore.features.target import default_positive
from nncore.interop import naming, partitions
from nncore.interop.base_estimator import NetworkEstimator
from nncore.interop.inputs import is_lazy
from nncore.interop.predictor import Predictor
from nncore.network.theta import Array


class NetworkClassifier(ClassifierMixin, NetworkEstimator):  # type: ignore[misc]
    """A feed-forward network, with the encoding of its columns. It needs no scaler, imputer or one-hot step.

    The parameters are the settings of `train`, where None lets thetapipe choose. `lam` is λ, `random_state`
    is the seed, and `hidden=()` is the logistic unit. With `precision="auto"`, Θ is float64 if X holds float64.

    Once fitted it has `classes_`, `n_features_in_`, for a table `feature_names_in_`, `model_` (as from
    `nncore.load`) and `record_` (the history and the metrics).
    """

    def __init__(
        self,
        hidden: Any = None,
        *,
        lam: Any = None,
        members: int | None = None,
        optimizer: str = "auto",
        steps: int | None = None,
        learning_rate: float | None = None,
        activation: str = "sigmoid",
        output: str = "sigmoid",
        precision: str = "auto",
        scaling: bool = True,
        validation: bool = True,
        early_stopping: bool = True,
        class_weight: Any = None,
        threshold: float | str = 0.5,
        positive: Any = None,
        roles: dict[str, str] | None = None,
        time_limit: float | None = None,
        memory: str = "",
        random_state: Any = 0,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """y holds a class for each row, or is a matrix of 0 and 1. Rows with one value in `groups` stay together.

        Dask input trains on the active cluster.
        """
        tags = getattr(y, "columns", ())
        X, y, label = self._training_rows(X, y)
        y, classes, multilabel = _labels(y)
        settings = self._class_settings(y, classes)
        self._train(
            X,
            y,
            partial(_codes, classes, multilabel),
            sample_weight,
            groups,
            task="classification",
            **settings,
        )
        # Training saw the classes' numbers, and only of those that some row has.
        self._learnt = np.array(self.model_.model.target.names, np.intp)
        self.classes_ = classes if multilabel else classes[self._learnt]
        names = np.array(list(tags), object) if multilabel and len(tags) else classes
        target = naming.with_classes(self.model_.model.target, names[self._learnt], label)
        self._name_target(label=label, names=target.names, type=target.type)
        self.record_ |= {"classes": target.names} | self.model_.model.thresholds()
        self.record_["metrics"]["classes"] = target.names
        return self

    def predict(self, X: Any) -> Any:
        """The class of each row; for multilabel, a matrix of 0 and 1."""
        X, multilabel = self._rows(X), self.model_.model.target.multilabel
        empty = np.empty((0, len(self.classes_)), np.int64) if multilabel else self.classes_[:0]
        return self.model_.apply(partial(_prediction, self.classes_, self._learnt), X, empty)

    def predict_proba(self, X: Any) -> Any:
        """rows × `classes_`."""
        X = self._rows(X)
        empty = np.empty((0, len(self.classes_)), self.model_.thetas[0].dtype)
        return self.model_.apply(partial(_probabilities, self.classes_, self._learnt), X, empty)

    def _class_settings(self, y: Any, classes: Array) -> dict[str, Any]:
        """Training sees each class as its number, so the settings that name classes are put in those terms."""
        given: dict[str, Any] = {}
        codes = {value: str(code) for code, value in enumerate(classes.tolist())}
        named = {"class_weight": self.class_weight if isinstance(self.class_weight, dict) else {}}
        for setting, names in (named | {"positive": {self.positive} - {None}}).items():
            if unknown := [name for name in names if name not in codes]:
                raise UserError(f"`{setting}` names {unknown[0]!r}, which is not one of the classes in y.")
        if named["class_weight"]:
            given["class_weight"] = {codes[name]: weight for name, weight in self.class_weight.items()}
        given["positive"] = codes.get(self.positive, "")
        if self.positive is None and len(classes) == 2 and y.ndim == 1:
            second = float(
                np.asarray((y == classes[1]).mean().compute() if is_lazy(y) else np.mean(y == classes[1]))
            )
            given["positive"] = default_positive([*map(str, classes.tolist())], [1 - second, second])
        return given


def _labels(y: Any) -> tuple[Any, Array, bool]:
    """y, its sorted classes, and whether a row may have several."""
    if not is_lazy(y):
        y = y.toarray() if hasattr(y, "toarray") else np.asarray(y)
    if y.ndim == 2 and y.shape[1] > 1:
        return y, np.arange(y.shape[1]), True
    values = partitions.distinct(y) if is_lazy(y) else (y := column_or_1d(y, warn=True))
    if values.dtype == object:
        if len(kinds := set(map(type, values))) > 1 or type(None) in kinds:
            raise UserError("y holds missing labels, or labels of several types. Drop or correct those rows.")
    else:
        check_classification_targets(check_array(values, dtype=None, ensure_2d=False, input_name="y"))
    if len(classes := np.unique(values)) < 2:
        raise UserError("y has only one class. A classifier needs rows of at least two.")
    if classes.dtype == object and not isinstance(classes[0], str):
        check_classification_targets(classes)
    return y, classes, False


def _codes(classes: Array, multilabel: bool, y: Array) -> pa.Array:
    """The numbers of the rows' classes. As numbers, no label is taken for missing."""
    if not multilabel:
        return pa.array(np.searchsorted(classes, y.ravel()))
    if not np.isin(y, (0, 1)).all():
        raise UserError("A y of several columns is multilabel, and must hold only 0 and 1.")
    return pa.ListArray.from_arrays(np.r_[0, y.sum(axis=1).cumsum()].astype(np.int32), np.nonzero(y)[1])


def _widened(classes: Array, learnt: Array, values: Array) -> Array:
    """With 0 for each label that no training row had."""
    if len(learnt) == len(classes):
        return values
    wide = np.zeros((len(values), len(classes)), values.dtype)
    wide[:, learnt] = values
    return wide


def _probabilities(classes: Array, learnt: Array, fitted: Predictor, columns: Columns) -> Array:
    return _widened(classes, learnt, fitted.model.score(columns).probabilities)


def _prediction(classes: Array, learnt: Array, fitted: Predictor, columns: Columns) -> Array:
    chosen = fitted.model.decision.choose(fitted.model.score(columns).probabilities)
    return _widened(classes, learnt, chosen.astype(np.int64)) if chosen.ndim == 2 else classes[chosen]
