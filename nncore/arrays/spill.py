"""Where chunks wait between passes: in memory while the budget lasts, and then on disk."""

import pickle
import tempfile
import threading
import weakref
from dataclasses import dataclass
from typing import IO, Any

import numpy as np


class MemoryBudget:
    """The bytes of memory that are still free for chunks."""

    def __init__(self, free: int) -> None:
        self.free = free
        self._lock = threading.RLock()  # A finaliser may return bytes while this thread holds the lock.

    def take(self, size: int, *, force: bool = False) -> bool:
        with self._lock:
            fits = force or size <= self.free
            self.free -= size * fits
            return fits


class SpillStore:
    """Holds values that are dropped together. Its file has no name, so the system frees it even after a crash."""

    def __init__(self, budget: MemoryBudget | None) -> None:
        self._budget = budget
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # A cluster's workers keep their own chunks, and spill them under their own limits.
        return SpillStore, (None,)

    def put(self, value: Any, size: int) -> Any:
        """The value itself if it may stay in memory, or else what `fetched` turns back into it."""
        if self._budget is None:
            return value
        if self._budget.take(size):
            weakref.finalize(value, self._budget.take, -size, force=True)
            return value
        buffers: list[pickle.PickleBuffer] = []
        frames = [
            memoryview(pickle.dumps(value, 5, buffer_callback=buffers.append)),
            *(b.raw() for b in buffers),
        ]
        with self._lock:
            if self._file is None:
                self._file = tempfile.TemporaryFile(prefix="thetapipe-")  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            offset = self._file.seek(0, 2)
            self._file.writelines(frames)
        return Spilled(self, offset, [frame.nbytes for frame in frames])

    def read(self, offset: int, sizes: list[int]) -> Any:
        assert self._file is not None
        frames = [np.empty(size, np.uint8).data for size in sizes]
        with self._lock:
            self._file.seek(offset)
            for frame in frames:
                self._file.readinto(frame)  # type: ignore[attr-defined]
        return pickle.loads(frames[0], buffers=frames[1:])


@dataclass(frozen=True)
class Spilled:
    spill: SpillStore
    offset: int
    sizes: list[int]


def fetched(held: Any) -> Any:
    return held.spill.read(held.offset, held.sizes) if isinstance(held, Spilled) else held
