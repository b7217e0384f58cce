"""Dask arrays and data frames, one partition of rows at a time. The rows stay where they are."""

from collections import UserList
from collections.abc import Callable, Sequence
from functools import partial
from operator import call
from typing import Any

import dask.array as da
import numpy as np
import pyarrow as pa
from dask.delayed import delayed
from dask.task_spec import TaskRef

from nncore.arrays.engine import Engine
from nncore.arrays.graph import Graph
from nncore.arrays.spill import SpillStore
from nncore.errors import UserError
from nncore.evaluation.labelled import Source
from nncore.interop.inputs import is_lazy
from nncore.network.theta import Array
from nncore.sources.sampling import SAMPLE_FILES, Survey, survey_pieces
from nncore.sources.table import whole_table


def _by_rows(x: Any) -> Any:
    """The collection with whole rows in each partition, and a graph that holds its keys."""
    if not isinstance(x, da.Array):
        return x.optimize()
    return x.rechunk({1: -1}) if x.ndim == 2 and x.numblocks[1] > 1 else x


def mapped(function: Callable[[Any], Array], x: Any, empty: Array) -> da.Array:
    """function(partition) for each, as one lazy array of the same type and width as `empty`."""
    x, shared = _by_rows(x), delayed(function, pure=False, traverse=False)
    parts = _flat(x)
    rows = x.chunks[0] if isinstance(x, da.Array) else [np.nan] * len(parts)
    blocks = [
        da.from_delayed(delayed(call)(shared, part), (count, *empty.shape[1:]), meta=empty)
        for part, count in zip(parts, rows, strict=True)
    ]
    joined: da.Array = da.concatenate(blocks)
    return joined


def distinct(y: Any) -> Array:
    """The labels of a Dask array or series, perhaps several times each."""
    return np.concatenate(delayed(list)([delayed(_distinct)(part) for part in _flat(y)]).compute())


def _flat(y: Any) -> list[Any]:
    return list(np.ravel(y.to_delayed()) if isinstance(y, da.Array) else y.to_delayed())


def _distinct(y: Any) -> Array:
    y = np.asarray(y).ravel()
    return np.array(list(set(y.tolist())), object) if y.dtype == object else np.unique(y)


def with_types(table: Any) -> Any:
    """A table in memory that has the columns and types of this one."""
    if not is_lazy(table):
        return table
    from dask.dataframe.utils import make_meta  # type: ignore[attr-defined]

    return make_meta(table)


def active_scheduler() -> str:
    """The address of the cluster on which Dask would compute, if there is one."""
    from distributed import get_client

    try:
        return str(getattr(get_client().scheduler, "address", ""))
    except ValueError:
        return ""


def source(make: Callable[..., pa.Table], x: Any, others: Sequence[Any], engine: Engine) -> Source:
    """The tables make(partition of x, the same rows of each of `others`), kept by the engine."""
    x, graph = _by_rows(x), Graph()
    columns = []
    for part in (x, *(_aligned(other, x) for other in others)):
        graph.tasks.update(part.__dask_graph__())
        # The keys of a matrix are nested, in a list of one for each partition.
        columns.append([TaskRef(key[0] if isinstance(key, list) else key) for key in part.__dask_keys__()])
    piece = graph.shared(partial(_piece, make, engine.spill()))
    pieces = [graph.call("piece", piece, *parts) for parts in zip(*columns, strict=True)]
    survey = graph.call("survey", _survey, *pieces[:: len(pieces) // SAMPLE_FILES + 1])
    results, handles = engine.run(graph, [survey], pieces)
    return Source(handles, results[0], "The table")


def _aligned(y: Any, x: Any) -> Any:
    """y in the partitions of x. Where lengths are unknown they are counted only if the partitions differ."""
    y = _by_rows(y) if is_lazy(y) else da.from_array(np.asarray(y), -1, name=False)
    sized = isinstance(x, da.Array) and isinstance(y, da.Array) and not np.isnan(x.shape[0] + y.shape[0])
    if x.npartitions == y.npartitions and not sized:
        return y
    rows = _lengths(x)
    y = y.compute_chunk_sizes() if isinstance(y, da.Array) and np.isnan(y.shape[0]) else y
    y = y if isinstance(y, da.Array) else y.to_dask_array(lengths=True)
    if sum(rows) != len(y):
        raise UserError(f"X has {sum(rows):,} rows, but y or the weights have {len(y):,}.")
    return y.rechunk({0: rows})


def _lengths(x: Any) -> tuple[int, ...]:
    if not isinstance(x, da.Array):
        return tuple(x.map_partitions(len).compute())
    return tuple((x.compute_chunk_sizes() if np.isnan(x.shape[0]) else x).chunks[0])


def _piece(make: Callable[..., pa.Table], spill: SpillStore, *parts: Any) -> Any:
    table = make(*parts)
    return spill.put(UserList([whole_table(table)]), table.nbytes)


def _survey(*bundles: Any) -> Survey:
    return survey_pieces([piece for (piece,) in bundles])
