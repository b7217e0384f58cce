"""The engine of thetapipe: a plain library that never imports Prefect.

Each name is imported when it is first used, so that a command loads only what it needs.
"""

from contextlib import nullcontext
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nncore.arrays.lazy import cost, cost_and_gradient, forward, gradient, one_hot
    from nncore.interop.estimator import NetworkClassifier as NetworkClassifier
    from nncore.interop.mlp import import_mlp
    from nncore.interop.predictor import load
    from nncore.interop.regressor import NetworkRegressor as NetworkRegressor

# The estimators are left out, so that `import *` works without scikit-learn.
__all__ = ["cost", "cost_and_gradient", "forward", "gradient", "import_mlp", "load", "one_hot"]
_HOMES = dict.fromkeys(__all__, "arrays.lazy") | {
    "NetworkClassifier": "interop.estimator",
    "NetworkRegressor": "interop.regressor",
    "import_mlp": "interop.mlp",
    "load": "interop.predictor",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nncore' has no attribute {name!r}")
    from nncore.extras import needing

    with nullcontext() if name in __all__ else needing("sklearn", name, ImportError):
        return getattr(import_module(f"nncore.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
