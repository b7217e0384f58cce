"""The scikit-learn estimator: its conventions, around the same training as the command's."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_array, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from nncore import sources
from nncore.arrays.connect import engine_for
from nncore.errors import UserError
from nncore.evaluation.labelled import Source
from nncore.features.columns import Columns, ColumnSpec
from nncore.features.target import default_positive
from nncore.interop import naming, partitions
from nncore.interop.inputs import is_lazy, is_table
from nncore.interop.predictor import Predictor
from nncore.interop.weights import register
from nncore.network.theta import Array
from nncore.run import Run
from nncore.spec import Train
from nncore.training.fit import Fitting, fit
from nncore.training.folds import DISTINCT_ROWS, ENSEMBLE_DISTINCT_ROWS

#: The names of the columns that y, the weights and the groups take beside X.
LABEL, WEIGHT, GROUP = "(y)", "(sample_weight)", "(groups)"
#: How scikit-learn checks an X that is a matrix.
MATRIX = {"accept_sparse": "csr", "dtype": "numeric", "ensure_all_finite": "allow-nan"}


class NetworkClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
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
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """y holds a class for each row, or is a matrix of 0 and 1. Rows with one value in `groups` stay together.

        Dask input trains on the active cluster.
        """
        if y is None:
            raise UserError("NetworkClassifier requires y to be passed, but the target y is None.")
        label, tags = getattr(y, "name", None) if not hasattr(y, "chunks") else "", getattr(y, "columns", ())
        X, head = self._training_rows(X)
        y, classes, multilabel = _labels(y if is_lazy(X) or not is_lazy(y) else y.compute())
        given = {
            name: values for name, values in ((WEIGHT, sample_weight), (GROUP, groups)) if values is not None
        }
        others, make = [y, *given.values()], partial(_labelled, classes, multilabel, list(given))
        with engine_for(self.memory, partitions.active_scheduler() if is_lazy(X) else "") as engine:
            if is_lazy(X):
                source = partitions.source(make, X, others, engine)
            else:
                source = Source.of_table(make(X, *others))
                if sample_weight is not None and not np.asarray(sample_weight).any():
                    raise UserError("Every sample weight is zero. Give some rows a weight above zero.")
            # Rows too few for folds are no cause for a warning here, where cross-validation cuts them small.
            few = not is_lazy(X) and X.shape[0] < (
                DISTINCT_ROWS if self._is_single else ENSEMBLE_DISTINCT_ROWS
            )
            settings = self._settings(head, y, classes, given, few=few)
            fitted = fit(Fitting(source, settings, engine, Run()))
        model = fitted.model
        if model.specs[0].kind == "sparse" and not is_table(X):
            model = naming.with_all_indices(model, self.n_features_in_)
        # Training saw the classes' numbers, and only of those that some row has.
        self._learnt = np.array(model.target.names, np.intp)
        self.classes_ = classes if multilabel else classes[self._learnt]
        names = np.array(list(tags), object) if multilabel and len(tags) else classes
        target = naming.with_classes(
            model.target, names[self._learnt], label if isinstance(label, str) else ""
        )
        layout = tuple(ColumnSpec(name, "number") for name in getattr(self, "feature_names_in_", ()))
        self.model_ = Predictor(replace(model, target=target), layout=layout)
        self.record_: dict[str, Any] = fitted.record | {"classes": target.names}
        self.record_ |= self.model_.model.thresholds()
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

    def save(self, model: str | os.PathLike[str], features: Sequence[str] = ()) -> int:
        """Add a version to the registry `model`, and return its number. `features` names a matrix's columns."""
        check_is_fitted(self)
        fitted = naming.with_columns(self.model_.model, features) if len(features) else self.model_.model
        return int(register(fitted, os.fspath(model), "nncore.NetworkClassifier")["version"])

    def _training_rows(self, X: Any) -> tuple[Any, pa.Table]:
        """X, checked, and a table that has its types."""
        self.__dict__.pop("feature_names_in_", None)
        if not is_lazy(X):
            X = sources.as_table(X) if is_table(X) else validate_data(self, X, **MATRIX)
        head = sources.as_table(partitions.with_types(X) if is_table(X) else np.empty((0, 1), X.dtype))
        self.n_features_in_ = head.num_columns if is_table(X) else X.shape[1]
        if is_table(X):
            self.feature_names_in_ = np.array(head.column_names, object)
        return X, head

    def _rows(self, X: Any) -> Any:
        check_is_fitted(self)
        if is_lazy(X) or is_table(X) or hasattr(self, "feature_names_in_"):
            return X
        return validate_data(self, X, reset=False, **MATRIX)

    @property
    def _is_single(self) -> bool:
        return self.members == 1 or (not self.members and (self.hidden is not None or self.lam is not None))

    def _settings(
        self, head: pa.Table, y: Any, classes: Array, columns: Collection[str], *, few: bool
    ) -> Train:
        """Training sees each class as its number, so the settings that name classes are put in those terms."""
        given = {
            k: v.tolist() if isinstance(v, np.ndarray | np.generic) else v
            for k, v in self.get_params().items()
        }
        seed, hidden, _ = given.pop("random_state"), given["hidden"], given.pop("memory")
        given["seed"] = seed if isinstance(seed, int) else int(check_random_state(seed).randint(2**31 - 1))
        given["hidden"] = 0 if hidden in ((), []) else hidden
        given["validation"] = self.validation and not few
        if self.precision == "auto":
            types = [getattr(kind, "value_type", kind) for kind in head.schema.types]
            given["precision"] = "float64" if pa.float64() in types else "float32"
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
        weight, group = (name * (name in columns) for name in (WEIGHT, GROUP))
        return Train(**given, label=LABEL, weight=weight, group=group, ignore=[group] if group else [])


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


def _labelled(classes: Array, multilabel: bool, names: list[str], x: Any, y: Any, *columns: Any) -> pa.Table:
    """The rows with the numbers of their classes, and the named columns. As numbers, no label is taken for missing."""
    table, y = sources.as_table(x), np.asarray(y)
    if len(y) != len(table) or any(np.asarray(column).shape != (len(y),) for column in columns):
        raise UserError(
            f"X has {len(table):,} rows. y, `sample_weight` and `groups` need one value for each."
        )
    if multilabel and not np.isin(y, (0, 1)).all():
        raise UserError("A y of several columns is multilabel, and must hold only 0 and 1.")
    if multilabel:
        codes = pa.ListArray.from_arrays(np.r_[0, y.sum(axis=1).cumsum()].astype(np.int32), np.nonzero(y)[1])
    else:
        codes = pa.array(np.searchsorted(classes, y.ravel()))
    for name, column in zip(names, columns, strict=True):
        table = table.append_column(
            name, pa.array(np.asarray(column, np.float64 if name == WEIGHT else None), from_pandas=True)
        )
    return table.append_column(LABEL, codes)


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
