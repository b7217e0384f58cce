"""The cores and memory that this process may use."""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import dask.config
import psutil
from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from threadpoolctl import ThreadpoolController

from nncore.errors import UserError

#: The interpreter with its libraries, and a thread's batch in its several forms.
BASE_BYTES, THREAD_BYTES = 300 * 10**6, 300 * 10**6
#: The numbers of two of glibc's settings, and the second one's default.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, MMAP_BYTES = -1, -3, 2**17


def cgroup_limits(root: Path = Path("/")) -> Iterator[int]:
    """The memory limits of this process's cgroup and of its ancestors, in cgroup v1 and v2."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, path = line.split(":", 2)
        if not controllers:
            mount, names = root / "sys/fs/cgroup", ["memory.max", "memory.high"]
        elif "memory" in controllers.split(","):
            mount, names = root / "sys/fs/cgroup/memory", ["memory.limit_in_bytes"]
        else:
            continue
        # A container may mount its own group as the top, so that the folders on the path do not exist.
        group = Path(path.lstrip("/"))
        for file in (mount / folder / name for folder in (group, *group.parents) for name in names):
            if os.access(file, os.R_OK) and (limit := file.read_text().strip()).isdigit():
                yield int(limit)


def budget_bytes(memory: str) -> int:
    """The budget as given, or else half of the memory that the machine and the process's cgroup allow."""
    if not memory:
        return min([psutil.virtual_memory().total, *cgroup_limits()]) // 2
    try:
        budget = parse_bytes(memory)
    except ValueError:
        raise UserError(f"The memory budget {memory!r} is not a size. Write it like 4GB or 800MB.") from None
    if budget < BASE_BYTES:
        raise UserError(
            f"The memory budget {memory!r} is less than thetapipe itself needs. Give at least 300MB."
        )
    return budget


def thread_count(budget: int, per_thread: int = 0) -> int:
    """Dask's `num_workers` if it is set, but never more than the cores or the budget can carry."""
    wanted: int = dask.config.get("num_workers", None) or CPU_COUNT
    return max(1, min(wanted, CPU_COUNT, (budget - BASE_BYTES) // (THREAD_BYTES + per_thread)))


@cache
def _libraries() -> list[Any]:
    import numpy  # noqa: F401  It brings the BLAS.

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _set_threads(counts: list[int]) -> None:
    for library, count in zip(_libraries(), counts, strict=True):
        # threadpoolctl 3.8 ignores every thread but the first that set a limit, until that one lets go.
        let_go = getattr(library, "clear_controlling_thread", lambda force: None)
        let_go(force=True)
        library.set_num_threads(count)
        let_go(force=True)


@cache
def _mallopt() -> Any:
    return ctypes.CDLL(None).mallopt if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Tell glibc to reuse the pages of one tile for the next. Without it, training on millions of rows takes 16% longer.

    It cannot be undone, so only a program that owns its process calls this.
    """
    _set_malloc(2**26, 2**25)


def _set_malloc(trim_bytes: int, mmap_bytes: int) -> None:
    if mallopt := _mallopt():
        mallopt(M_TRIM_THRESHOLD, min(trim_bytes, 2**31 - 1))
        mallopt(M_MMAP_THRESHOLD, mmap_bytes)


_lock = threading.Lock()
_holders = 0
_before: list[int] = []


@contextmanager
def computing() -> Iterator[None]:
    """The process as it should be while any task runs.

    BLAS gets one thread: the chunks fill the cores, and sums keep their order. Dask starts its workers with
    glibc told to hand all freed memory back, which doubles a task's time, so that is lifted meanwhile.
    """
    global _holders, _before
    trim_bytes = os.getenv("MALLOC_TRIM_THRESHOLD_", "")
    with _lock:
        if not _holders:
            _before = [library.num_threads for library in _libraries()]
            if trim_bytes.isdigit():
                keep_freed_memory()
        _holders += 1
        _set_threads([1] * len(_before))  # by every holder, as some builds keep a limit for each thread
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _set_threads(_before)
                if trim_bytes.isdigit():
                    _set_malloc(int(trim_bytes), MMAP_BYTES)
