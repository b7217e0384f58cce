"""The two products of a layer. Its inputs are a matrix, or for the first layer a Block that is partly sparse."""

import numpy as np

from nncore.kernels.sparse import add_product, add_transposed_product
from nncore.kernels.units import add_bias
from nncore.network.block import Block
from nncore.network.theta import Array, aligned_zeros


def affine(theta: Array, a: Array | Block) -> Array:
    """z = Θ [1; a]."""
    dense, sparse = (a.dense, a.sparse) if isinstance(a, Block) else (a, None)
    w, end = theta.T, 1 + dense.shape[1]
    z: Array = np.dot(dense, w[1:end])
    if sparse is None:
        return add_bias(z, w[0])
    add_product(z, w[0], sparse, w[end:])
    return z


def add_outer(total: Array, delta: Array, a: Array | Block) -> None:
    """total += (δ [1; a]ᵀ)ᵀ, summed over the rows. Sparse inputs beyond the end of `total` are passed over."""
    dense, sparse = (a.dense, a.sparse) if isinstance(a, Block) else (a, None)
    end = 1 + dense.shape[1]
    total[0] += np.ones(len(delta), delta.dtype) @ delta
    total[1:end] += np.dot(dense.T, delta)
    if sparse is None or not len(rest := total[end:]):
        return
    if rest.dtype != delta.dtype and len(rest) <= len(delta):
        # Many rows over few inputs are summed in their own precision first, which takes half the time.
        rest += add_transposed_product(aligned_zeros(rest.shape, delta.dtype), sparse, delta)
    else:
        add_transposed_product(rest, sparse, delta.astype(rest.dtype, copy=False))
