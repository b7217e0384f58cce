"""Computing graphs on this machine's threads. A cluster does the same through its subclass."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched
from operator import itemgetter
from typing import Any

import dask.threaded
from dask.task_spec import TaskRef

from nncore.arrays.graph import Graph
from nncore.arrays.machine import BASE_BYTES, THREAD_BYTES, thread_count
from nncore.arrays.memory import Need
from nncore.arrays.spill import MemoryBudget, SpillStore
from nncore.errors import UserError

#: A task costs a third of a millisecond, so more items than this share tasks.
MOST_TASKS = 1000

#: Called on the calling thread with a result's position, and the result, as each ends.
Done = Callable[[int, Any], None]
#: The same, with the key of its task in place of the position.
Ended = Callable[[Any, Any], None]


class Engine:
    """Local threads."""

    #: Whether a task may run twice, so that it must leave its arguments as they are.
    may_repeat = False

    def __init__(self, budget: int) -> None:
        self.budget, self.threads = budget, thread_count(budget)
        #: The bytes of the budget that chunks may not use.
        self.reserved = BASE_BYTES + self.threads * THREAD_BYTES
        self.chunk_budget = MemoryBudget(budget - self.reserved)
        self._pool: ThreadPoolExecutor | None = None
        self._thread = threading.local()

    def run(
        self,
        graph: Graph,
        results: Sequence[TaskRef],
        kept: Sequence[TaskRef] = (),
        done: Done | None = None,
        *,
        parallel: bool = True,
    ) -> tuple[list[Any], list[Any]]:
        """The values of `results`; and for `kept`, handles that later graphs can take as arguments.

        A graph that is not `parallel` is one chain of work, which another thread would only delay.
        """
        if not (results or kept):
            return [], []
        positions = {ref.key: k for k, ref in enumerate(results)}

        def ended(key: Any, value: Any, *_: Any) -> None:
            if done and key in positions:
                done(positions[key], value)

        values = self._compute(graph, [ref.key for ref in (*results, *kept)], len(results), ended, parallel)
        return values[: len(results)], values[len(results) :]

    def _compute(self, graph: Graph, keys: list[Any], fetch: int, ended: Ended, parallel: bool) -> list[Any]:
        """The values of the first `fetch` keys, and handles to the others. On threads a value is its own handle."""
        self._pool = self._pool or ThreadPoolExecutor(self.threads, "thetapipe")
        parallel = parallel and not getattr(self._thread, "is_one_of_many", False)
        threaded = partial(dask.threaded.get, pool=self._pool, chunksize=1)
        get = threaded if parallel and len(graph.tasks) > 2 else dask.get  # type: ignore[attr-defined]
        try:
            return list(get(graph.tasks, keys, callbacks=[(None, None, None, ended, None)]))
        except BaseException:
            self._drain()
            raise

    def side_by_side[R](self, function: Callable[[int], R], count: int) -> list[R]:
        """function(k) for each k below `count`, on threads of this process. Each may run graphs of its own."""
        threads = count if self.may_repeat else min(count, self.threads)

        def call(k: int) -> R:
            self._thread.is_one_of_many = count >= self.threads  # Then the cores are busy already.
            return function(k)

        if threads == 1:
            return [*map(function, range(count))]
        with ThreadPoolExecutor(threads, "thetapipe-member") as pool:
            return list(pool.map(call, range(count)))

    def close(self) -> None:
        self._drain()

    def _drain(self) -> None:
        """Wait for the tasks under way, so that none writes anything afterwards."""
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None

    def least_bytes(self, need: Need) -> int:
        """With one thread. On a cluster, the threads work under the workers' own limits."""
        return BASE_BYTES + need.shared + (0 if self.may_repeat else need.per_thread)

    def reserve(self, need: Need, work: str, remedy: str) -> None:
        """Set memory aside for the next work, in place of the last, and use only the threads that then fit."""
        if (least := self.least_bytes(need)) > self.budget:
            raise UserError(
                f"{work} takes about {least / 1e6:,.0f} MB, but the memory budget is "
                f"{self.budget / 1e6:,.0f} MB. Raise `memory`, or {remedy}."
            )
        self._drain()
        self.threads = thread_count(self.budget - need.shared, need.per_thread)
        reserved = BASE_BYTES + need.shared + self.threads * (THREAD_BYTES + need.per_thread)
        self.chunk_budget.take(reserved - self.reserved, force=True)
        self.reserved = reserved

    def spill(self) -> SpillStore:
        return SpillStore(self.chunk_budget)

    def map[T, R](
        self, function: Callable[[T], R], items: Sequence[T], done: Callable[[T, R], None] | None = None
    ) -> list[R]:
        """function(item) for each item, in order. `done` is called with each as it ends."""
        graph, bundles = Graph(), list(batched(items, len(items) // MOST_TASKS + 1, strict=False))

        def ended(k: int, values: list[R]) -> None:
            if done:
                for item, value in zip(bundles[k], values, strict=True):
                    done(item, value)

        results = self.run(graph, graph.each("map", partial(_each, function), bundles), done=ended)[0]
        return [value for values in results for value in values]

    def total[R](self, function: Callable[[Any], R], items: Sequence[Any], done: Done | None = None) -> R:
        """The sum of function(item) over at least one item."""
        graph = Graph()
        parts = graph.each("part", function, items)
        ends = [graph.call("end", _nothing, part) for part in parts] if done else []
        result: R = self.run(graph, [*ends, graph.total(parts)], done=_first(len(ends), done))[0][-1]
        return result

    def total_then[T, R](
        self, function: Callable[[Any], T], items: Sequence[Any], then: Callable[[T], R]
    ) -> R:
        """then(total), for a total that holds rows and so should stay with the workers."""
        graph = Graph()
        total = graph.total(graph.each("part", function, items))
        result: R = self.run(graph, [graph.call("then", then, total)])[0][0]
        return result

    def hold[R](
        self, function: Callable[[Any], tuple[list[Any], R]], items: Sequence[Any], done: Done
    ) -> tuple[list[tuple[Any, int]], R]:
        """Keep the list that function(item) returns beside a summary. Returns (handle, length) pairs, and the total."""
        graph = Graph()
        both = graph.each("hold", function, items)
        lists = [graph.call("list", itemgetter(0), ref) for ref in both]
        lengths = [graph.call("length", len, ref) for ref in lists]
        total = graph.total([graph.call("summary", itemgetter(1), ref) for ref in both])
        (*sizes, summary), handles = self.run(graph, [*lengths, total], lists, _first(len(lengths), done))
        return list(zip(handles, sizes, strict=True)), summary


def _each[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    return [*map(function, items)]


def _nothing(_: Any) -> None:
    """Marks the end of a part, whose value stays where it is."""


def _first(count: int, done: Done | None) -> Done:
    return lambda k, value: done(k, value) if done and k < count else None
