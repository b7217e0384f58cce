"""The engine that a job asks for: local threads, or a cluster."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from nncore.arrays.engine import Engine
from nncore.arrays.machine import budget_bytes, computing


@contextmanager
def engine_for(memory: str = "", scheduler: str = "") -> Iterator[Engine]:
    if scheduler:
        from nncore.arrays.cluster import Cluster

        engine: Engine = Cluster(budget_bytes(memory), scheduler)
    else:
        engine = Engine(budget_bytes(memory))
    with closing(engine), computing():
        yield engine
