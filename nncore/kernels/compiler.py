"""The ways in which a loop is compiled. Each releases the GIL, and is cached on disk."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import event

from nncore.kernels import on_compile


class _Compiling(event.Listener):  # type: ignore[misc]
    def on_start(self, _: Any) -> None:
        for call in on_compile:
            call()

    def on_end(self, _: Any) -> None:
        pass


event.register("numba:compile", _Compiling())


@cache
def _stamp() -> str:
    """Numba misses a change to a loop that is called from another file, so each cache is named after that file."""
    return f"_{zlib.crc32(Path(__file__).with_name('simd.py').read_bytes()):08x}"


def _compile[F: Callable[..., Any]](function: F, **options: Any) -> F:
    """Numba caches beside the source, or in the user's cache folder when the installation is read-only."""
    options |= {"nogil": True, "error_model": "numpy"}
    function.__qualname__ += _stamp()
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # In some containers neither place can be written. NUMBA_CACHE_DIR names a third.
        return cast(F, numba.njit(**options)(function))


def compiled[F: Callable[..., Any]](function: F) -> F:
    """Compile with IEEE arithmetic, in the order written."""
    return _compile(function)


def vectorised[F: Callable[..., Any]](function: F) -> F:
    """Compile, letting sums be reordered into SIMD lanes. NaN and infinity keep their meaning."""
    return _compile(function, fastmath={"contract", "reassoc", "nsz"})


def always_inline[F: Callable[..., Any]](function: F) -> F:
    """Copy into each caller before types are known, so that a constant argument can set a number of lanes."""
    return _compile(function, inline="always")
