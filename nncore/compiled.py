"""The one way in which a loop is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def _compile(function: F, **options: Any) -> F:
    """Numba caches beside the source, or in the user's cache folder when the installation is read-only."""
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # Neither can be written, as in some containers. NUMBA_CACHE_DIR names a third place.
        return cast(F, numba.njit(**options)(function))


def compiled(function: F) -> F:
    """Compile with IEEE arithmetic, in the order written."""
    return _compile(function)


def vectorised(function: F) -> F:
    """Compile, letting sums be reordered into SIMD lanes. NaN and infinity keep their meaning."""
    return _compile(function, fastmath={"contract", "reassoc", "nsz"})


def inlined(function: F) -> F:
    """Compile into each caller, which spares a hot loop the passing of arrays."""
    return _compile(function, forceinline=True)
