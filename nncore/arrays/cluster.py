"""A dask.distributed cluster. Its workers read the rows and keep them; a lost chunk is worked out again."""

from collections.abc import Sequence
from typing import Any

import dask.config
from dask.task_spec import TaskRef
from distributed import Client, as_completed

from nncore.arrays.engine import Done, Engine
from nncore.arrays.graph import Graph


class Cluster(Engine):
    may_repeat = True

    def __init__(self, budget: int, scheduler: str) -> None:
        super().__init__(budget)
        try:
            self._client = Client(scheduler, set_as_default=False, timeout=20)
        except OSError as error:
            raise OSError(
                f"No Dask scheduler answers at {scheduler}. Start one, or leave `scheduler` out."
            ) from error

    def run(
        self,
        graph: Graph,
        results: Sequence[TaskRef],
        kept: Sequence[TaskRef] = (),
        done: Done | None = None,
        *,
        parallel: bool = True,
    ) -> tuple[list[Any], list[Any]]:
        # Θ is in the graph on purpose: unlike scattered data, it outlives any worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            futures = self._client.get(graph.tasks, [ref.key for ref in (*results, *kept)], sync=False)
        positions = {ref.key: k for k, ref in enumerate(results)}
        values: list[Any] = [None] * len(results)
        try:
            for future in as_completed(futures, loop=self._client.loop):
                if future.key in positions:
                    values[k := positions[future.key]] = future.result()
                    if done:
                        done(k, values[k])
                elif future.status == "error":
                    future.result()
        except BaseException:
            self._client.cancel(futures)
            raise
        return values, list(futures[len(results) :])

    def close(self) -> None:
        self._client.close()
