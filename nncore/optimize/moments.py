"""The mean and covariance of a layer's inputs, and of its δ, on a sample of rows: the factors of the curvature."""

from typing import NamedTuple

import numpy as np

# np.linalg.eigh would widen float32, and take twice as long. SciPy's takes 0.1 s to import.
from numpy.linalg._umath_linalg import eigh_lo, eigvalsh_lo

from nncore.kernels.compiler import compiled
from nncore.network.block import Block
from nncore.network.cost import loss_and_delta
from nncore.network.propagation import backward, forward
from nncore.network.sparse import add_transposed_product
from nncore.network.theta import Array, Network

INPUT_ROWS, LAYER_ROWS = 16384, 1024


class Moments(NamedTuple):
    mean: Array
    covariance: Array


def of_inputs(head: int, block: Block) -> Moments:
    """Of the `head` leading inputs."""
    x = block[0:INPUT_ROWS]
    a, dense = np.hstack([np.ones((len(x), 1), x.dense.dtype), x.dense]), 1 + x.dense.shape[1]
    products = np.zeros((1 + head, 1 + head), a.dtype)
    products[:dense, :dense] = a.T @ a
    if (s := x.sparse) is not None and len(products) > dense:
        mixed, among = (np.zeros((len(products) - dense, n), a.dtype) for n in (dense, len(products) - dense))
        add_transposed_product(mixed, s.start, s.index, s.value, np.ascontiguousarray(a))
        _add_pairs(among, s.start, s.index, s.value)
        products[dense:, :dense], products[:dense, dense:] = mixed, mixed.T
        products[dense:, dense:] = among + among.T
    products /= max(len(x), 1)
    mean = products[0, 1:]
    return Moments(mean, products[1:, 1:] - np.outer(mean, mean))


@compiled
def _add_pairs(out: Array, start: Array, index: Array, value: Array) -> None:
    """out + outᵀ gains xᵀx, for sparse rows x."""
    for i in range(len(start) - 1):
        for p in range(start[i], start[i + 1]):
            if index[p] < len(out):
                out[index[p], index[p]] += value[p] * value[p] / 2
                for q in range(start[i], p):
                    if index[q] < len(out):
                        out[index[p], np.uint32(index[q])] += value[p] * value[q]


def of_layers(network: Network, turn: int, block: Block) -> tuple[list[Moments], list[Array]]:
    """The moments of each hidden layer's activations, and the mean δᵀδ of each layer after the input."""
    start = turn * LAYER_ROWS % max(len(block) - LAYER_ROWS, 1)
    x = block[start : start + LAYER_ROWS]
    layers = forward(network, x)
    deltas = backward(network, layers, loss_and_delta(network, layers[-1], x)[1])
    if x.weights is not None:  # each δ carries its row's weight, which should count once and not twice
        deltas = [delta / np.sqrt(x.weights[:, None]) for delta in deltas]
    means = [a.mean(axis=0) for a in layers[:-1]]
    centred = [a - mean for a, mean in zip(layers, means, strict=False)]
    activations = [Moments(mean, a.T @ a / len(x)) for a, mean in zip(centred, means, strict=True)]
    return activations, [delta.T @ delta / x.m for delta in deltas]


def spectrum(symmetric: Array) -> tuple[Array, Array]:
    """Eigenvalues, ascending and not negative, and eigenvectors."""
    values, vectors = np.zeros(len(symmetric), symmetric.dtype), np.zeros_like(symmetric)
    # An input that never varies is an axis already, and the work grows with the cube of the others.
    constant, varied = np.flatnonzero(np.diag(symmetric) == 0), np.flatnonzero(np.diag(symmetric))
    vectors[constant, np.arange(len(constant))] = 1
    if len(varied):
        values[len(constant) :], vectors[varied, len(constant) :] = eigh_lo(symmetric[varied][:, varied])
    return np.maximum(values, 0), vectors


def eigenvalues(symmetric: Array) -> Array:
    return np.asarray(np.maximum(eigvalsh_lo(symmetric), 0))
