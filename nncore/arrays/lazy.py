"""The maths as lazy functions of row-chunked Dask arrays. NumPy arrays and SciPy sparse matrices do too.

They build the same tasks, over the same Blocks, as training does.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import dask.array as da
import numpy as np
import scipy.sparse
from dask.task_spec import Alias, TaskRef

from nncore.arrays.graph import Graph
from nncore.errors import UserError
from nncore.network import cost as formulas
from nncore.network import targets
from nncore.network.block import Block
from nncore.network.propagation import log_hypothesis, logits
from nncore.network.sparse import Sparse
from nncore.network.theta import Array, Network
from nncore.training.shuffle import chunk_count

Thetas = Network | Sequence[Array]


def one_hot(y: Any, classes: int | Sequence[Any]) -> da.Array:
    """The targets of labels y: m × K, or m × 1 for two classes.

    `classes` lists the labels in the order of the output units, or is K for the labels 0 ... K − 1.
    """
    known = np.arange(classes) if isinstance(classes, int | np.integer) else np.asarray(classes)
    labels, units = da.asarray(y), targets.output_units(len(known))
    if labels.ndim != 1:
        raise UserError(f"y must be a vector of labels, but its shape is {labels.shape}.")
    meta = np.empty((0, units), np.float32)
    result: da.Array = labels.map_blocks(
        partial(_one_hot, known), new_axis=1, chunks=(labels.chunks[0], (units,)), meta=meta, dtype=meta.dtype
    )
    return result


def forward(thetas: Thetas, x: Any) -> da.Array:
    """h_Θ(x) for each row of x: m × output units."""
    network = _network(thetas)
    graph, blocks, rows = _blocks(network, x)
    parts = graph.each("forward", partial(_hypothesis, network), blocks)
    return _array(graph, parts, (rows, network.sizes[-1:]), network.flat.dtype)


def cost(thetas: Thetas, x: Any, y: Any, lam: float = 0.0, weights: Any = None) -> da.Array:
    """J(Θ). y holds the class codes 0 ... K − 1, or is the matrix that `one_hot` gives."""
    network = _network(thetas)
    graph, blocks, _ = _blocks(network, x, y, weights)
    sums = graph.total(graph.each("totals", partial(formulas.totals, network, gradient=False), blocks))
    return _array(graph, [graph.call("cost", _cost, network, sums, lam)], (), np.float64)


def gradient(thetas: Thetas, x: Any, y: Any, lam: float = 0.0, weights: Any = None) -> list[da.Array]:
    """∂J/∂Θ⁽ˡ⁾ for each layer, in the shape of Θ⁽ˡ⁾."""
    return cost_and_gradient(thetas, x, y, lam, weights)[1]


def cost_and_gradient(
    thetas: Thetas, x: Any, y: Any, lam: float = 0.0, weights: Any = None
) -> tuple[da.Array, list[da.Array]]:
    """Both; computed together, they take one pass over the rows."""
    network = _network(thetas)
    graph, blocks, _ = _blocks(network, x, y, weights)
    sums = graph.total(graph.each("totals", partial(formulas.totals, network), blocks))
    value = graph.call("cost", _cost, network, sums, lam)
    flat = graph.call("gradient", formulas.gradient, network, sums, lam)
    layers = [graph.call("layer", _layer, network, flat, k) for k in range(len(network.thetas))]
    return _array(graph, [value], (), np.float64), [
        _array(graph, [layer], tuple((n,) for n in theta.shape), np.float64)
        for layer, theta in zip(layers, network.thetas, strict=True)
    ]


def _network(thetas: Thetas) -> Network:
    return thetas if isinstance(thetas, Network) else Network.of(thetas)


def _blocks(
    network: Network, x: Any, y: Any = None, weights: Any = None
) -> tuple[Graph, list[TaskRef], tuple[int, ...]]:
    """A task for each row chunk of x that makes it a Block, and the rows of each."""
    if not isinstance(x, da.Array):
        x = x.tocsr() if scipy.sparse.issparse(x) else np.asarray(x)
    if x.ndim != 2 or x.shape[1] != network.sizes[0]:
        raise UserError(
            f"x must have {network.sizes[0]} columns, as Theta1 has after its bias, but its shape is {x.shape}."
        )
    if isinstance(x, da.Array):
        rows = x.chunks[0]
    else:
        size = x.data.nbytes * 2 if scipy.sparse.issparse(x) else x.nbytes
        rows = tuple(
            np.diff(np.linspace(0, x.shape[0], chunk_count(x.shape[0], size) + 1, dtype=int)).tolist()
        )
    graph = Graph()
    columns = [_row_chunks(graph, part, rows) for part in (x, y, weights)]
    return graph, [graph.call("block", _block, network, *parts) for parts in zip(*columns, strict=True)], rows


def _row_chunks(graph: Graph, array: Any, rows: tuple[int, ...]) -> list[Any]:
    if array is None:
        return [None] * len(rows)
    if not isinstance(array, da.Array) and not scipy.sparse.issparse(array):
        array = np.asarray(array)
    if abs(array.shape[0] - sum(rows)) > 0:  # false where a Dask array does not know its length
        raise UserError(f"x has {sum(rows)} rows, but y or the weights have {array.shape[0]}.")
    if not isinstance(array, da.Array):
        return [array[start:stop] for start, stop in pairwise(np.cumsum([0, *rows]))]
    if array.numblocks[1:] not in ((), (1,)) or (array.chunks[0] != rows and not np.isnan(sum(rows))):
        array = array.rechunk((rows, *array.shape[1:]))
    graph.tasks.update(array.__dask_graph__())
    return [TaskRef((array.name, k, *[0] * (array.ndim - 1))) for k in range(len(rows))]


def _array(graph: Graph, parts: list[TaskRef], chunks: tuple[tuple[int, ...], ...], dtype: Any) -> da.Array:
    name = "{}-{}".format(*parts[0].key)  # type: ignore[misc]
    keys = [(name, k, 0) if chunks else (name,) for k in range(len(parts))]
    tasks = graph.tasks | {key: Alias(key, part.key) for key, part in zip(keys, parts, strict=True)}
    return da.Array(tasks, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def _block(network: Network, x: Any, y: Any, weights: Any) -> Block:
    dtype, units = network.flat.dtype, network.sizes[-1]
    if scipy.sparse.issparse(x):
        x = x.tocsr()
        sparse = Sparse(x.indptr.astype(np.int64), x.indices.astype(np.int32), x.data.astype(dtype))
        block = Block(np.empty((x.shape[0], 0), dtype), sparse)
    else:
        block = Block(np.asarray(x, dtype))
    if y is None:
        return block
    y = np.asarray(y)
    whole = y.dtype.kind in "biu" or (y.dtype.kind == "f" and (y % 1 == 0).all())
    if y.ndim == 1 and whole and 0 <= y.min(initial=0) <= y.max(initial=0) < max(units, 2):
        return block.labelled(y.astype(np.intp, copy=False), weights)
    if y.shape[1:] != (units,):
        raise UserError(
            f"y must hold the codes 0 to {max(units, 2) - 1}, or have {units} columns. Use one_hot(y, classes)."
        )
    return block.labelled(y, weights)


def _one_hot(classes: Array, labels: Array) -> Array:
    order = classes.argsort()
    codes = order[np.searchsorted(classes[order], labels).clip(max=len(classes) - 1)]
    if (unknown := labels[classes[codes] != labels]).size:
        raise UserError(f"The label {unknown.tolist()[0]!r} is not one of the classes {classes.tolist()}.")
    return targets.one_hot(codes, targets.output_units(len(classes)))


def _hypothesis(network: Network, block: Block) -> Array:
    return np.asarray(np.exp(log_hypothesis(network, logits(network, block))))


def _cost(network: Network, sums: formulas.Totals, lam: float) -> Array:
    return np.array(formulas.cost(network, sums, lam))


def _layer(network: Network, flat: Array, layer: int) -> Array:
    return network.at(flat).thetas[layer]
