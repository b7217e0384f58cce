"""The maths as lazy functions of row-chunked Dask arrays. They also take NumPy arrays and SciPy sparse matrices.

Users and training call the same functions. In training, each chunk of x is a Block, because the encoded inputs
are partly dense and partly sparse.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import scipy.sparse
from dask.task_spec import TaskRef

from nncore.arrays.chunks import from_tasks, row_chunks
from nncore.arrays.graph import Graph
from nncore.errors import UserError
from nncore.kernels.sparse import Sparse
from nncore.network import cost as formulas
from nncore.network import targets
from nncore.network.block import Block
from nncore.network.propagation import logits
from nncore.network.theta import Array, Network, Output

Thetas = Network | Sequence[Array]


class OneHot(da.Array):
    """Targets that remember their class codes, so that the cost can build them a few rows at a time."""

    #: The codes, and the name that this array had then. Assigning to a Dask array changes its name.
    origin: tuple[da.Array, str]


def one_hot(y: Any, classes: int | Sequence[Any]) -> da.Array:
    """The targets of labels y: m × K, or m × 1 for two classes.

    `classes` lists the labels in the order of the output units, or is K for the labels 0 ... K − 1.
    """
    counted, labels = isinstance(classes, int | np.integer), da.asarray(y)
    known = np.arange(classes) if isinstance(classes, int | np.integer) else np.asarray(classes)
    if labels.ndim != 1:
        raise UserError(f"y must be a vector of labels, but its shape is {labels.shape}.")
    codes = labels.map_blocks(partial(_codes, known), meta=np.empty(0, np.intp))
    units = targets.output_units(len(known))
    chunks, meta = (labels.chunks[0], (units,)), np.empty((0, units), np.float32)
    plain = codes.map_blocks(partial(targets.one_hot, units=units), new_axis=1, chunks=chunks, meta=meta)
    result = OneHot(plain.__dask_graph__(), plain.name, chunks, meta=meta)  # type: ignore[no-untyped-call]
    result.origin = labels if counted and labels.dtype.kind == "i" else codes, result.name
    return result


def forward(thetas: Thetas, x: Any) -> da.Array:
    """h_Θ(x) for each row of x: m × output units."""
    network, graph = _network(thetas, x), Graph()
    rows, chunks = row_chunks(graph, x)
    parts = _each_block(graph, "forward", partial(_hypothesis, network), chunks, network)
    return from_tasks(graph, parts, (rows, network.sizes[-1:]), network.flat.dtype)


def cost(thetas: Thetas, x: Any, y: Any, lam: float = 0.0, weights: Any = None) -> da.Array:
    """J(Θ). y holds the class codes 0 ... K − 1, or is the matrix that `one_hot` gives.

    For a Network with a linear output, y holds the amounts.
    """
    network, graph = _network(thetas, x), Graph()
    sums = _totals(graph, network, x, y, weights, gradient=False)
    return from_tasks(graph, [graph.call("cost", _cost, network, sums, lam)], (), np.float64)


def gradient(thetas: Thetas, x: Any, y: Any, lam: float = 0.0, weights: Any = None) -> list[da.Array]:
    """∂J/∂Θ⁽ˡ⁾ for each layer, in the shape of Θ⁽ˡ⁾."""
    return cost_and_gradient(thetas, x, y, lam, weights)[1]


def cost_and_gradient(
    thetas: Thetas, x: Any, y: Any, lam: float = 0.0, weights: Any = None
) -> tuple[da.Array, list[da.Array]]:
    """Both; computed together, they take one pass over the rows."""
    network, graph = _network(thetas, x), Graph()
    sums, shared = _totals(graph, network, x, y, weights, gradient=True), graph.shared(network)
    value = graph.call("cost", _cost, shared, sums, lam)
    flat = graph.call("gradient", formulas.gradient, shared, sums, lam)
    layers = [graph.call("layer", _layer, shared, flat, k) for k in range(len(network.thetas))]
    return from_tasks(graph, [value], (), np.float64), [
        from_tasks(graph, [layer], tuple((n,) for n in theta.shape), np.float64)
        for layer, theta in zip(layers, network.thetas, strict=True)
    ]


def labelled_chunks(graph: Graph, x: Any, y: Any, weights: Any) -> list[tuple[Any, ...]]:
    """The same rows of x, y and the weights, for each chunk of x."""
    lazy = isinstance(y, OneHot) and y.origin[1] == y.name
    return row_chunks(graph, x, y.origin[0] if lazy else y, weights)[1]


def _each_block(
    graph: Graph, name: str, function: Callable[[Block], Any], chunks: list[tuple[Any, ...]], network: Network
) -> list[TaskRef]:
    """A task for each chunk, which checks its rows against the network and gives them to the function."""
    shared = graph.shared(partial(_on_block, function, network.flat.dtype, network.sizes[-1], network.output))
    return [graph.call(name, shared, *chunk) for chunk in chunks]


def _network(thetas: Thetas, x: Any) -> Network:
    network, shape = thetas if isinstance(thetas, Network) else Network.of(thetas), np.shape(x)
    if len(shape) != 2 or shape[1] != network.sizes[0]:
        raise UserError(
            f"x must have {network.sizes[0]} columns, as Theta1 has after its bias, but its shape is {shape}."
        )
    return network


def _totals(graph: Graph, network: Network, x: Any, y: Any, weights: Any, *, gradient: bool) -> TaskRef:
    totals = partial(formulas.totals, network, gradient=gradient)
    return graph.total(_each_block(graph, "totals", totals, labelled_chunks(graph, x, y, weights), network))


def _on_block[R](
    function: Callable[[Block], R],
    dtype: Any,
    units: int,
    output: Output,
    x: Any,
    y: Any = None,
    weights: Any = None,
) -> R:
    if scipy.sparse.issparse(x):
        x = x.tocsr()
        sparse = Sparse(x.indptr.astype(np.int64), x.indices.astype(np.int32), x.data.astype(dtype))
        x = Block(np.empty((x.shape[0], 0), dtype), sparse)
    block = x if isinstance(x, Block) else Block(np.asarray(x, dtype))
    if y is None:
        return function(block)
    y = np.asarray(y)
    if y.shape[:1] != (len(block),) or (weights is not None and np.shape(weights) != (len(block),)):
        raise UserError(
            f"A chunk of x has {len(block)} rows, but that of y or of the weights does not. "
            "Call compute_chunk_sizes() on each array whose chunk sizes are unknown."
        )
    if y.ndim == units == 1 and output == "linear":
        return function(block.labelled(y, weights))
    whole = y.dtype.kind in "biu" or (y.dtype.kind == "f" and (y % 1 == 0).all())
    if y.ndim == 1 and whole and 0 <= y.min(initial=0) <= y.max(initial=0) < max(units, 2):
        return function(block.labelled(y if y.dtype.kind == "i" else y.astype(np.intp), weights))
    if y.shape[1:] != (units,):
        raise UserError(
            f"y must hold the codes 0 to {max(units, 2) - 1}, or have {units} columns. Use one_hot(y, classes)."
        )
    return function(block.labelled(y, weights))


def _codes(classes: Array, labels: Array) -> Array:
    order = classes.argsort()
    codes = order[np.searchsorted(classes[order], labels).clip(max=len(classes) - 1)]
    if (unknown := labels[classes[codes] != labels]).size:
        raise UserError(f"The label {unknown.tolist()[0]!r} is not one of the classes {classes.tolist()}.")
    return np.asarray(codes)


def _hypothesis(network: Network, block: Block) -> Array:
    return network.loss.hypothesis(logits(network, block))


def _cost(network: Network, sums: formulas.Totals, lam: float) -> Array:
    return np.array(formulas.cost(network, sums, lam))


def _layer(network: Network, flat: Array, layer: int) -> Array:
    return network.at(flat).thetas[layer]
