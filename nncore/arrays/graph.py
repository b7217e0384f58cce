"""Building Dask graphs in which every task is one call on some chunks."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import count
from typing import Any
from uuid import uuid4

from dask.task_spec import DataNode, Task, TaskRef

from nncore.arrays.machine import computing
from nncore.arrays.spill import fetched

#: Each task of a sum adds so many parts. More would hold more gradients in memory at once; fewer adds tasks.
FAN_IN = 4


class Graph:
    """Tasks by key. An argument is a plain value, or a reference to a task or to a chunk on a cluster."""

    def __init__(self) -> None:
        self.tasks: dict[Any, Any] = {}
        # Of tasks that are otherwise alike, Dask begins with the highest key.
        self._token, self._numbers = uuid4().hex, count(10**9 - 1, -1)

    def _key(self, name: str) -> tuple[str, int]:
        return f"{name}-{self._token}", next(self._numbers)

    def shared(self, value: Any) -> TaskRef:
        """A value that many tasks use. It travels to each worker once."""
        key = self._key("shared")
        self.tasks[key] = DataNode(key, value)
        return TaskRef(key)

    def call(self, name: str, function: Callable[..., Any] | TaskRef, *arguments: Any) -> TaskRef:
        key = self._key(name)
        self.tasks[key] = Task(key, _call, function, *arguments)
        return TaskRef(key)

    def each(self, name: str, function: Callable[[Any], Any], items: Iterable[Any]) -> list[TaskRef]:
        shared = self.shared(function)
        return [self.call(name, shared, item) for item in items]

    def total(self, parts: Sequence[TaskRef]) -> TaskRef:
        """A sum along a fixed tree, so that its rounding depends on neither threads nor workers."""
        while len(parts) > 1:
            parts = [self.call("sum", _add, *parts[k : k + FAN_IN]) for k in range(0, len(parts), FAN_IN)]
        return parts[0]


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    with computing():
        return function(*map(fetched, arguments))


def _add(*parts: Any) -> Any:
    return reduce(operator.add, parts)
