"""Row-chunked Dask arrays, made from the tasks of a graph and taken apart into them again."""

from collections.abc import Sequence
from itertools import pairwise, product
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
import scipy.sparse
from dask.task_spec import Alias, DataNode, TaskRef

from nncore.arrays.engine import Engine
from nncore.arrays.graph import Graph
from nncore.errors import UserError

#: A chunk is small enough to spill and to send, and large enough that its task's overhead does not count.
CHUNK_BYTES, CHUNK_ROWS = 32 * 2**20, 2**17
#: A job of middling size gets up to so many chunks, so that it can use several cores, if each is this large.
MIDDLING_CHUNKS, LEAST_BYTES, LEAST_ROWS = 4, 2**22, 8192

Chunked = da.Array


def chunk_count(rows: int, size: float) -> int:
    """The number of chunks for so many rows and bytes. It is even, so that two cores share them evenly."""
    middling = min(MIDDLING_CHUNKS, max(rows // LEAST_ROWS, int(size // LEAST_BYTES)))
    count = max(int(size // CHUNK_BYTES) + 1, rows // CHUNK_ROWS + 1, middling)
    return min(count + count % 2 if count > 1 else 1, max(rows, 1))


def from_tasks(
    graph: Graph, parts: Sequence[TaskRef], chunks: tuple[tuple[int, ...], ...], dtype: Any
) -> da.Array:
    """The array whose row chunks these tasks compute."""
    name, keys = _keys(chunks)
    aliases = {key: Alias(key, part.key) for key, part in zip(keys, parts, strict=True)}
    return da.Array(graph.tasks | aliases, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def from_handles(
    handles: Sequence[Any], rows: Sequence[int], row_shape: tuple[int, ...], dtype: Any
) -> da.Array:
    """The array whose row chunks an engine keeps: in memory, on disk or on a cluster."""
    name, keys = _keys(chunks := (tuple(rows), *((size,) for size in row_shape)))
    nodes = {
        key: h if isinstance(h, TaskRef) else DataNode(key, h) for key, h in zip(keys, handles, strict=True)
    }
    return da.Array(nodes, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def _keys(chunks: tuple[tuple[int, ...], ...]) -> tuple[str, list[tuple[Any, ...]]]:
    name = f"rows-{uuid4().hex}"
    return name, [(name, *place) for place in product(*(range(len(sizes)) for sizes in chunks))]


def computed(engine: Engine, *arrays: da.Array, parallel: bool = True) -> list[Any]:
    """The values of arrays of one chunk each, such as a cost and its gradient."""
    graph = Graph()
    return engine.run(graph, [_chunks_of(graph, array)[0] for array in arrays], parallel=parallel)[0]


def row_chunks(graph: Graph, x: Any, *others: Any) -> tuple[tuple[int, ...], list[tuple[Any, ...]]]:
    """The rows in each chunk of x; and for each, that chunk and the same rows of the others, as task arguments."""
    if isinstance(x, da.Array):
        rows = x.chunks[0]
    else:
        x = x.tocsr() if scipy.sparse.issparse(x) else np.asarray(x)
        size = x.data.nbytes * 2 if scipy.sparse.issparse(x) else x.nbytes
        rows = tuple(
            np.diff(np.linspace(0, x.shape[0], chunk_count(x.shape[0], size) + 1, dtype=int)).tolist()
        )
    return rows, list(zip(*(_in_rows(graph, array, rows) for array in (x, *others)), strict=True))


def _in_rows(graph: Graph, array: Any, rows: tuple[int, ...]) -> list[Any]:
    if array is None:
        return [None] * len(rows)
    if not isinstance(array, da.Array) and not scipy.sparse.issparse(array):
        array = np.asarray(array)
    if np.isnan(sum(rows) + array.shape[0]):  # Each task then checks that its chunks match.
        if getattr(array, "numblocks", ())[:1] != (len(rows),):
            raise UserError(
                "x, y and the weights are in different chunks, of unknown sizes. Call compute_chunk_sizes() on each."
            )
    elif array.shape[0] != sum(rows):
        raise UserError(f"x has {sum(rows)} rows, but y or the weights have {array.shape[0]}.")
    elif not isinstance(array, da.Array):
        return [array[start:stop] for start, stop in pairwise(np.cumsum([0, *rows]))]
    elif array.chunks[0] != rows:
        array = array.rechunk({0: rows})
    return _chunks_of(graph, array if array.numblocks[1:] in ((), (1,)) else array.rechunk({1: -1}))


def _chunks_of(graph: Graph, array: da.Array) -> list[Any]:
    """A reference to each row chunk. One that is kept already needs no task, and is passed as it is."""
    tasks = array.__dask_graph__()
    keys = [(array.name, *(k, 0)[: array.ndim]) for k in range(array.npartitions)]
    nodes = [tasks[key] for key in keys]
    if all(isinstance(node, DataNode | TaskRef) for node in nodes):
        return [node() if isinstance(node, DataNode) else node for node in nodes]
    graph.tasks.update(tasks)
    return [TaskRef(key) for key in keys]
