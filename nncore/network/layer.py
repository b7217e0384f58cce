"""The two products of a layer. Its inputs are a matrix, or for the first layer a Block that is partly sparse."""

import numpy as np

from nncore.kernels.sparse import add_product, add_transposed_product
from nncore.kernels.units import add_bias
from nncore.network.block import Block
from nncore.network.theta import Array, aligned_zeros


def affine(theta: Array, a: Array | Block) -> Array:
    """z = Θ [1; a], for each row of a. In w = Θᵀ, row 0 is the bias; the dense inputs follow, then the sparse."""
    dense, sparse = (a.dense, a.sparse) if isinstance(a, Block) else (a, None)
    w, end = theta.T, 1 + dense.shape[1]
    z: Array = np.dot(dense, w[1:end])
    if sparse is None:
        return add_bias(z, w[0])
    add_product(z, w[0], sparse, w[end:])  # This adds the bias and the sparse inputs' product in one pass.
    return z


def add_outer(total: Array, delta: Array, a: Array | Block) -> None:
    """Δ += δ [1; a]ᵀ, summed over the rows. `total` is Δ transposed, so its rows match those of w in `affine`.

    `total` may end before the sparse inputs do, where an optimizer updates the others by itself.
    """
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
