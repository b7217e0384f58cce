"""The one way in which a loop is compiled."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])
#: The files whose loops are compiled into those of other files.
CALLED = ("network/*.py", "sources/digits.py", "sources/scanning.py")


@cache
def _stamp() -> str:
    files = [file for pattern in CALLED for file in sorted(Path(__file__).parent.glob(pattern))]
    return f"_{zlib.crc32(b''.join(file.read_bytes() for file in files)):08x}"


def _compile(function: F, **options: Any) -> F:
    """Numba caches beside the source, or in the user's cache folder when the installation is read-only."""
    options |= {"nogil": True, "error_model": "numpy"}
    # Numba misses a change to a loop that is called from another file, so the cache's name follows those.
    function.__qualname__ += _stamp()
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:
        # Neither can be written, as in some containers. NUMBA_CACHE_DIR names a third place.
        return cast(F, numba.njit(**options)(function))


def compiled(function: F) -> F:
    """Compile with IEEE arithmetic, in the order written."""
    return _compile(function)


def vectorised(function: F) -> F:
    """Compile, letting sums be reordered into SIMD lanes. NaN and infinity keep their meaning."""
    return _compile(function, fastmath={"contract", "reassoc", "nsz"})


def inlined(function: F) -> F:
    """Compile into each caller, and count no references to the arrays that pass. It cannot make arrays."""
    return _compile(function, forceinline=True, _nrt=False)


def pasted(function: F) -> F:
    """Copy into each caller before types are known, so that a constant argument can set a number of lanes."""
    return _compile(function, inline="always")
