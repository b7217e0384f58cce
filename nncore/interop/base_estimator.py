"""What the scikit-learn estimators share: its conventions, around the same training as the command's."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from nncore import sources
from nncore.arrays.connect import engine_for
from nncore.errors import UserError
from nncore.evaluation.labelled import Source
from nncore.features.columns import ColumnSpec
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


class NetworkEstimator(BaseEstimator):  # type: ignore[misc]
    """A subclass lists its parameters, and turns its y into a label column."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def save(self, model: str | os.PathLike[str], features: Sequence[str] = ()) -> int:
        """Add a version to the registry `model`, and return its number. `features` names a matrix's columns."""
        check_is_fitted(self)
        fitted = naming.with_columns(self.model_.model, features) if len(features) else self.model_.model
        return int(register(fitted, os.fspath(model), f"nncore.{type(self).__name__}")["version"])

    def _training_rows(self, X: Any, y: Any) -> tuple[Any, Any, str]:
        """X, checked; y, which is lazy only if X is; and the name of y."""
        if y is None:
            raise UserError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        self.__dict__.pop("feature_names_in_", None)
        if not is_lazy(X):
            X = sources.as_table(X) if is_table(X) else validate_data(self, X, **MATRIX)
        if is_table(X):
            self.feature_names_in_ = np.array(_head(X).column_names, object)
        self.n_features_in_ = len(self.feature_names_in_) if is_table(X) else X.shape[1]
        label = getattr(y, "name", None) if not hasattr(y, "chunks") else ""
        return X, y.compute() if is_lazy(y) and not is_lazy(X) else y, label if isinstance(label, str) else ""

    def _train(
        self,
        X: Any,
        y: Any,
        as_label: Callable[[Array], pa.Array],
        weights: Any,
        groups: Any,
        **settings: Any,
    ) -> None:
        """Set `model_` and `record_`. `settings` add to the parameters, or stand in for them."""
        given = {name: values for name, values in ((WEIGHT, weights), (GROUP, groups)) if values is not None}
        others, make = [y, *given.values()], partial(_labelled, as_label, list(given))
        weight, group = (name * (name in given) for name in (WEIGHT, GROUP))
        roles = {"label": LABEL, "weight": weight, "group": group, "ignore": [group] if group else []}
        train = Train(**self._settings(X) | settings | roles)
        with engine_for(self.memory, partitions.active_scheduler() if is_lazy(X) else "") as engine:
            if is_lazy(X):
                source = partitions.source(make, X, others, engine)
            else:
                source = Source.of_table(make(X, *others))
                if weights is not None and not np.asarray(weights).any():
                    raise UserError("Every sample weight is zero. Give some rows a weight above zero.")
            fitted = fit(Fitting(source, train, engine, Run()))
        model = fitted.model
        if model.specs[0].kind == "sparse" and not is_table(X):
            model = naming.with_all_indices(model, self.n_features_in_)
        layout = tuple(ColumnSpec(name, "number") for name in getattr(self, "feature_names_in_", ()))
        self.model_: Predictor = Predictor(model, layout=layout)
        self.record_: dict[str, Any] = fitted.record

    def _name_target(self, **names: Any) -> None:
        """Training knew the label and its classes by other names."""
        model = self.model_.model
        self.model_ = replace(self.model_, model=replace(model, target=replace(model.target, **names)))

    def _rows(self, X: Any) -> Any:
        check_is_fitted(self)
        if is_lazy(X) or is_table(X) or hasattr(self, "feature_names_in_"):
            return X
        return validate_data(self, X, reset=False, **MATRIX)

    def _settings(self, X: Any) -> dict[str, Any]:
        given = {
            k: v.tolist() if isinstance(v, np.ndarray | np.generic) else v
            for k, v in self.get_params().items()
        }
        seed, hidden, _ = given.pop("random_state"), given["hidden"], given.pop("memory")
        given["seed"] = seed if isinstance(seed, int) else int(check_random_state(seed).randint(2**31 - 1))
        given["hidden"] = 0 if hidden in ((), []) else hidden
        single = self.members == 1 or (not self.members and (hidden is not None or self.lam is not None))
        # Rows too few for folds are no cause for a warning here, where cross-validation cuts them small.
        if not is_lazy(X) and X.shape[0] < (DISTINCT_ROWS if single else ENSEMBLE_DISTINCT_ROWS):
            given["validation"] = False
        if self.precision == "auto":
            types = [getattr(kind, "value_type", kind) for kind in _head(X).schema.types]
            given["precision"] = "float64" if pa.float64() in types else "float32"
        return given


def _head(X: Any) -> pa.Table:
    """A table in memory that has the types of X."""
    return sources.as_table(partitions.with_types(X) if is_table(X) else np.empty((0, 1), X.dtype))


def _labelled(
    as_label: Callable[[Array], pa.Array], names: list[str], x: Any, y: Any, *columns: Any
) -> pa.Table:
    """The rows with the named columns and their label."""
    table, y = sources.as_table(x), np.asarray(y)
    if len(y) != len(table) or any(np.asarray(column).shape != (len(y),) for column in columns):
        raise UserError(
            f"X has {len(table):,} rows. y, `sample_weight` and `groups` need one value for each."
        )
    for name, column in zip(names, columns, strict=True):
        table = table.append_column(
            name, pa.array(np.asarray(column, np.float64 if name == WEIGHT else None), from_pandas=True)
        )
    return table.append_column(LABEL, as_label(y))
