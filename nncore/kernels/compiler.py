"""The one way in which a loop is compiled."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

F = TypeVar("F", bound=Callable[..., Any])
#: The files whose loops are compiled into those of other files.
CALLED = ("network/*.py", "kernels/*.py")


@cache
def _stamp() -> str:
    files = [file for pattern in CALLED for file in sorted(Path(__file__).parents[1].glob(pattern))]
    return f"_{zlib.crc32(b''.join(file.read_bytes() for file in files)):08x}"


class _Cache(FunctionCache):  # type: ignore[misc]
    """Loads machine code without first loading the compiler and SciPy, which take a quarter of a second."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def _compile(function: F, **options: Any) -> F:
    """Numba caches beside the source, or in the user's cache folder when the installation is read-only."""
    options |= {"nogil": True, "error_model": "numpy"}
    # Numba misses a change to a loop that is called from another file, so the cache's name follows those.
    function.__qualname__ += _stamp()
    loop = numba.njit(**options)(function)
    loop._compilation_chain_init_hook = lambda: None  # Other packages' extensions load if it must compile.
    # In some containers neither place can be written. NUMBA_CACHE_DIR names a third.
    with suppress(RuntimeError):
        loop._cache = _Cache(function)
    return cast(F, loop)


def compiled(function: F) -> F:
    """Compile with IEEE arithmetic, in the order written."""
    return _compile(function)


def vectorised(function: F) -> F:
    """Compile, letting sums be reordered into SIMD lanes. NaN and infinity keep their meaning."""
    return _compile(function, fastmath={"contract", "reassoc", "nsz"})


def inlined(function: F) -> F:
    """Compile into each caller, and count no references to the arrays that pass. It cannot make arrays."""
    return _compile(function, forceinline=True, _nrt=False)


def always_inline(function: F) -> F:
    """Copy into each caller before types are known, so that a constant argument can set a number of lanes."""
    return _compile(function, inline="always")
