"""The one way in which a loop is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

# Numba caches beside the source, or in the user's cache folder when the installation is read-only.
_OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy"}


def compiled(function: F) -> F:
    """Compile with IEEE arithmetic, in the order written."""
    return cast(F, numba.njit(**_OPTIONS)(function))


def vectorised(function: F) -> F:
    """Compile, letting sums be reordered into SIMD lanes. NaN and infinity keep their meaning."""
    return cast(F, numba.njit(fastmath={"contract", "reassoc", "nsz"}, **_OPTIONS)(function))


def inlined(function: F) -> F:
    """Compile into each caller, which spares a hot loop the passing of arrays."""
    return cast(F, numba.njit(forceinline=True, **_OPTIONS)(function))
