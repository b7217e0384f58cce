"""The scikit-learn regressor."""

from typing import Any, Self

import numpy as np
import pyarrow as pa
from sklearn.base import RegressorMixin
from sklearn.utils import check_array, column_or_1d

from nncore.errors import UserError
from nncore.interop.base_estimator import NetworkEstimator
from nncore.interop.inputs import is_lazy
from nncore.network.theta import Array


class NetworkRegressor(RegressorMixin, NetworkEstimator):  # type: ignore[misc]
    """A feed-forward network with a linear output unit. Neither its columns nor y need scaling or encoding.

    The parameters are the settings of `train`, where None lets thetapipe choose. `lam` is λ, `random_state`
    is the seed, and `hidden=()` is linear regression. With `precision="auto"`, Θ is float64 if X holds float64.

    Once fitted it has `n_features_in_`, for a table `feature_names_in_`, `model_` (as from `nncore.load`) and
    `record_` (the history and the metrics).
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
        precision: str = "auto",
        scaling: bool = True,
        validation: bool = True,
        early_stopping: bool = True,
        roles: dict[str, str] | None = None,
        time_limit: float | None = None,
        memory: str = "",
        random_state: Any = 0,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """y holds a number for each row. Rows with one value in `groups` stay together.

        Dask input trains on the active cluster.
        """
        X, y, label = self._training_rows(X.to_numpy() if _is_unnamed_matrix(X) else X, y)
        if not is_lazy(y) and len(y := column_or_1d(y, warn=True)) == 1:
            raise UserError("y has only one sample. A regression needs at least two.")
        self._train(X, y, _amounts, sample_weight, groups, task="regression")
        self._name_target(label=label)
        return self

    def predict(self, X: Any) -> Any:
        """The estimated mean of y for each row."""
        X = self._rows(X)
        return self.model_.predict(X)

    def predict_interval(self, X: Any) -> Any:
        """rows × 2: the low and the high end of the 90% prediction interval."""
        X = self._rows(X)
        return self.model_.predict_interval(X)


def _is_unnamed_matrix(X: Any) -> bool:
    """scikit-learn expects the same fit from a matrix as from pandas.DataFrame(matrix)."""
    if is_lazy(X) or not hasattr(X, "iloc") or list(X.columns) != list(range(X.shape[1])):
        return False
    return all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in X.dtypes)


def _amounts(y: Array) -> pa.Array:
    numbers = check_array(y, dtype=np.float64, ensure_2d=False, ensure_min_samples=0, input_name="y")
    return pa.array(column_or_1d(numbers))
