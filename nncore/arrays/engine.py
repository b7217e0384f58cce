"""Where graphs are computed: on this machine's threads, or on a dask.distributed cluster."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import dask.local
from dask.task_spec import TaskRef

from nncore.arrays.graph import Graph
from nncore.arrays.machine import BASE_BYTES, THREAD_BYTES, budget_bytes, serial_blas, thread_count
from nncore.arrays.shelf import Room, Shelf

T = TypeVar("T")
R = TypeVar("R")
#: Called on the calling thread with a result's position, and the result, as each ends.
Done = Callable[[int, Any], None]


class Engine:
    """Local threads."""

    #: Whether a task may run twice, so that it must leave its arguments as they are.
    may_repeat = False

    def __init__(self, budget: int) -> None:
        self.budget, self.threads = budget, thread_count(budget)
        self.room = Room(budget - BASE_BYTES - self.threads * THREAD_BYTES)
        self._pool: ThreadPoolExecutor | None = None

    def run(
        self, graph: Graph, results: Sequence[TaskRef], kept: Sequence[TaskRef] = (), done: Done | None = None
    ) -> tuple[list[Any], list[Any]]:
        """The values of `results`; and for `kept`, handles that later graphs can take as arguments."""
        positions = {ref.key: k for k, ref in enumerate(results)}

        def after(key: Any, value: Any, *_: Any) -> None:
            if done and key in positions:
                done(positions[key], value)

        self._pool = self._pool or ThreadPoolExecutor(self.threads, "thetapipe")
        # Handing a lone task to another thread would only add to its time.
        pool = self._pool if len(graph.tasks) > 2 else dask.local.synchronous_executor
        keys = [ref.key for ref in (*results, *kept)]
        try:
            values = dask.local.get_async(
                pool.submit,
                self.threads,
                graph.tasks,
                keys,
                callbacks=[(None, None, None, after, None)],
                chunksize=1,
            )
        except BaseException:
            self._drain()
            raise
        return list(values[: len(results)]), list(values[len(results) :])

    def close(self) -> None:
        self._drain()

    def _drain(self) -> None:
        """Wait for the tasks under way, so that none writes anything afterwards."""
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None

    def shelf(self) -> Shelf:
        return Shelf(self.room)

    def map(
        self, function: Callable[[T], R], items: Sequence[T], done: Callable[[T, R], None] | None = None
    ) -> list[R]:
        """function(item) for each item, in order. `done` hears of each as it ends."""
        if not items:
            return []
        graph = Graph()
        results = graph.each("map", function, items)
        return self.run(graph, results, done=(lambda k, value: done(items[k], value)) if done else None)[0]

    def total(self, function: Callable[[Any], R], items: Sequence[Any]) -> R:
        """The sum of function(item) over at least one item."""
        graph = Graph()
        result: R = self.run(graph, [graph.total(graph.each("part", function, items))])[0][0]
        return result


@contextmanager
def engine_for(memory: str = "", scheduler: str = "") -> Iterator[Engine]:
    if scheduler:
        from nncore.arrays.cluster import Cluster

        engine: Engine = Cluster(budget_bytes(memory), scheduler)
    else:
        engine = Engine(budget_bytes(memory))
    try:
        with serial_blas():
            yield engine
    finally:
        engine.close()
