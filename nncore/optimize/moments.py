"""The covariance of each layer's inputs and of its δ, on a sample of rows: the two K-FAC factors of the curvature."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from nncore.kernels.sparse import add_transposed_product, gram_matrix
from nncore.network.block import Block
from nncore.network.propagation import backward, forward
from nncore.network.theta import Array, Network

#: The rows in the sample of the network's inputs, which is taken once, and in that of its layers, taken each round.
INPUT_ROWS, LAYER_ROWS = 16384, 1024


class Moments(NamedTuple):
    mean: Array
    #: A matrix, or a vector if only the variances are tracked.
    covariance: Array

    @property
    def variances(self) -> Array:
        return self.covariance if self.covariance.ndim == 1 else np.diag(self.covariance)

    def scaled(self, factors: Array) -> Moments:
        """With the covariance that the inputs would have, each multiplied by its factor."""
        return self._replace(
            covariance=self.covariance
            * factors
            * (factors if self.covariance.ndim == 1 else factors[:, None])
        )


class Spectrum(NamedTuple):
    """The eigenvalues of a covariance, none of them negative, and its eigenvectors."""

    variances: Array
    vectors: Any


def of_inputs(head: int, block: Block) -> Moments:
    """Of the `head` leading inputs."""
    x = block[0:INPUT_ROWS]
    a, dense = np.hstack([np.ones((len(x), 1), x.dense.dtype), x.dense]), 1 + x.dense.shape[1]
    products = np.zeros((1 + head, 1 + head), a.dtype)
    products[:dense, :dense] = a.T @ a
    if x.sparse is not None and len(products) > dense:
        mixed = np.zeros((len(products) - dense, dense), a.dtype)
        add_transposed_product(mixed, x.sparse, np.ascontiguousarray(a))
        products[dense:, :dense], products[:dense, dense:] = mixed, mixed.T
        products[dense:, dense:] = gram_matrix(x.sparse, len(mixed))
    products /= max(len(x), 1)
    mean = products[0, 1:]
    return Moments(mean, products[1:, 1:] - np.outer(mean, mean))


def variances_of_inputs(head: int, block: Block) -> Moments:
    """The same with a diagonal covariance, which is given as a vector."""
    x = block[0:LAYER_ROWS]
    mean, variances = np.zeros((2, head), x.dense.dtype)
    mean[: x.dense.shape[1]], variances[: x.dense.shape[1]] = x.dense.mean(axis=0), x.dense.var(axis=0)
    return Moments(mean, variances)


def of_layers(network: Network, round_number: int, block: Block) -> tuple[list[Moments], list[Array]]:
    """The moments of each hidden layer's activations, and the mean δᵀδ of each layer after the input."""
    start = round_number * LAYER_ROWS % max(len(block) - LAYER_ROWS, 1)
    x = block[start : start + LAYER_ROWS]
    a, z = forward(network, x)
    deltas = backward(network, a, network.loss.losses_and_delta(z, x.targets(z))[1])
    if x.weights is not None:
        deltas = [delta * np.sqrt(x.weights[:, None]) for delta in deltas]
    means = [layer.mean(axis=0) for layer in a[1:]]
    centred = [layer - mean for layer, mean in zip(a[1:], means, strict=True)]
    hidden = [Moments(mean, layer.T @ layer / len(x)) for layer, mean in zip(centred, means, strict=True)]
    return hidden, [delta.T @ delta / x.m for delta in deltas]


def spectrum(symmetric: Array) -> Spectrum:
    """Of a covariance, or of the vector on a diagonal one's diagonal."""
    if symmetric.ndim == 1:
        return Spectrum(
            symmetric, scipy.sparse.eye_array(len(symmetric), dtype=symmetric.dtype, format="csr")
        )
    values, vectors = np.zeros(len(symmetric), symmetric.dtype), np.zeros_like(symmetric)
    # An input that never varies is an eigenvector already, and the work grows with the cube of the others.
    constant, varied = np.flatnonzero(np.diag(symmetric) == 0), np.flatnonzero(np.diag(symmetric))
    vectors[constant, np.arange(len(constant))] = 1
    if len(varied):
        # SciPy's eigh is quicker in float32, but it holds the GIL.
        values[len(constant) :], vectors[varied, len(constant) :] = np.linalg.eigh(
            symmetric[varied][:, varied]
        )
    return Spectrum(np.maximum(values, 0), vectors)


def eigenvalues(symmetric: Array) -> Array:
    return np.asarray(np.maximum(np.linalg.eigvalsh(symmetric), 0))
