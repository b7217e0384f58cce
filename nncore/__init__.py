"""The engine of thetapipe: a plain library that never imports Prefect.

Each name is imported when it is first used, so that a command loads only what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nncore.arrays.lazy import cost, cost_and_gradient, forward, gradient, one_hot

__all__ = ["cost", "cost_and_gradient", "forward", "gradient", "one_hot"]
_HOMES = dict.fromkeys(("cost", "cost_and_gradient", "forward", "gradient", "one_hot"), "arrays.lazy")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nncore' has no attribute {name!r}")
    return getattr(import_module(f"nncore.{_HOMES[name]}"), name)
