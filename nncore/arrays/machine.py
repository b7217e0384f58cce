"""The cores and memory that this process may use."""

import ctypes
import math
import os
import platform
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import dask.config
import psutil
from dask.utils import parse_bytes
from threadpoolctl import ThreadpoolController

from nncore.errors import UserError

#: The measured memory of the interpreter with its libraries, and of one thread's batch in all its forms.
BASE_BYTES, THREAD_BYTES = 300 * 10**6, 300 * 10**6
#: The mallopt numbers of two of glibc's settings, and the second one's default.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, MMAP_BYTES = -1, -3, 2**17
#: The highest mmap threshold that glibc accepts. As glibc itself would, twice that is kept from trimming.
MAX_MMAP_BYTES = 2**25


def _cgroup_folders(controller: str, root: Path) -> Iterator[Path]:
    """The folders of this process's cgroup and of its ancestors, in cgroup v1 and v2."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            # A container may mount its own group as the top, so that the folders on the path do not exist.
            mount, group = root / "sys/fs/cgroup" / (controllers and controller), Path(path.lstrip("/"))
            yield from (mount / folder for folder in (group, *group.parents))


def _text(file: Path) -> str:
    return file.read_text().strip() if os.access(file, os.R_OK) else ""


def cgroup_limits(root: Path = Path("/")) -> Iterator[int]:
    """The limits on this process's memory, in bytes."""
    names = ("memory.max", "memory.high", "memory.limit_in_bytes")
    limits = (_text(folder / name) for folder in _cgroup_folders("memory", root) for name in names)
    return map(int, filter(str.isdigit, limits))


def core_limits(root: Path = Path("/")) -> Iterator[int]:
    """The limits on this process's cores: its affinity, and each CPU quota, rounded up."""
    yield len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _cgroup_folders("cpu", root):
        words = " ".join(_text(folder / f"cpu.{name}") for name in ("max", "cfs_quota_us", "cfs_period_us"))
        if quota := re.fullmatch(r"(\d+) (\d+)", words.strip()):
            yield math.ceil(int(quota[1]) / int(quota[2]))


CPU_COUNT = min(core_limits())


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
    requested: int = dask.config.get("num_workers", None) or CPU_COUNT
    return max(1, min(requested, CPU_COUNT, (budget - BASE_BYTES) // (THREAD_BYTES + per_thread)))


@cache
def _blas() -> ThreadpoolController:
    import numpy  # noqa: F401  Importing it loads the BLAS.

    return ThreadpoolController().select(user_api="blas")


def _on_new_thread(function: Callable[[], Any]) -> Any:
    """threadpoolctl lets only the thread that set a process-wide limit lift it, unless that thread has ended."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@cache
def _mallopt() -> Any:
    return ctypes.CDLL(None).mallopt if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Tell glibc to reuse the pages of one tile for the next. Without it, training on millions of rows takes 16% longer.

    It cannot be undone, so only a program that owns its process calls this.
    """
    _set_malloc(2 * MAX_MMAP_BYTES, MAX_MMAP_BYTES)


def _set_malloc(trim_bytes: int, mmap_bytes: int) -> None:
    if mallopt := _mallopt():
        mallopt(M_TRIM_THRESHOLD, min(trim_bytes, 2**31 - 1))
        mallopt(M_MMAP_THRESHOLD, mmap_bytes)


_lock = threading.Lock()
_holders = 0
_limit: Any = None


@contextmanager
def computing() -> Iterator[None]:
    """Give BLAS one thread while any Dask task runs, and restore its count after the last.

    The chunks already fill the cores, and with one thread sums keep their order. Dask starts its workers with
    glibc told to hand all freed memory back, which doubles a task's time, so that is lifted meanwhile too.
    """
    global _holders, _limit
    trim_bytes = os.getenv("MALLOC_TRIM_THRESHOLD_", "")
    with _lock:
        if not _holders:
            _limit = _on_new_thread(partial(_blas().limit, limits=1))
            if trim_bytes.isdigit():
                keep_freed_memory()
        _holders += 1
    try:
        with _blas().limit(limits=1):  # Some builds of BLAS keep a limit for each thread.
            yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _on_new_thread(_limit.restore_original_limits)
                if trim_bytes.isdigit():
                    _set_malloc(int(trim_bytes), MMAP_BYTES)
