"""A dask.distributed cluster. Its workers read the rows and keep them; a lost chunk is computed again."""

from contextlib import ExitStack
from typing import Any

import dask.config
from distributed import Client, as_completed

from nncore.arrays.engine import Ended, Engine
from nncore.arrays.graph import Graph

#: Long enough for a scheduler that is starting, and short enough that a wrong address soon shows.
CONNECT_SECONDS = 20


class Cluster(Engine):
    may_repeat = True

    def __init__(self, budget: int, scheduler: str) -> None:
        super().__init__(budget)
        try:
            self._client = Client(scheduler, set_as_default=False, timeout=CONNECT_SECONDS)
        except OSError as error:
            raise OSError(
                f"No Dask scheduler answers at {scheduler}. Start one, or leave `scheduler` out."
            ) from error
        # Θ is in each graph on purpose: unlike scattered data, it outlives any worker.
        self._settings = ExitStack()
        self._settings.enter_context(
            dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"})
        )

    def _compute(self, graph: Graph, keys: list[Any], fetch: int, ended: Ended, parallel: bool) -> list[Any]:
        futures = self._client.get(graph.tasks, keys, sync=False)
        values = dict.fromkeys(keys[:fetch])
        try:
            for future in as_completed(futures, loop=self._client.loop):
                if future.key in values:
                    values[future.key] = future.result()
                    ended(future.key, values[future.key])
                elif future.status == "error":
                    future.result()
        except BaseException:
            self._client.cancel(futures)
            raise
        return [*map(values.get, keys[:fetch]), *futures[fetch:]]

    def close(self) -> None:
        self._client.close()
        self._settings.close()
