"""Training on other dense inputs than the encoder's. They are linear in those, so they fold back into Θ⁽¹⁾."""

from dataclasses import replace

import numpy as np

from nncore.network.block import Block
from nncore.network.targets import one_hot
from nncore.network.theta import Array, Network
from nncore.optimize.moments import spectrum

#: Inputs may shrink from the first of these widths on. Beyond the second, finding their components takes too long.
WIDE, WIDEST = 200, 3072
SAMPLE_ROWS = 4096
#: A component is kept if it has this share of a column's mean variance, as any independent column has.
STRONG = 0.8
#: A weak direction is added if it explains this share of the variance of y.
TELLING = 0.05


def find(units: int, block: Block) -> Array | None:
    """A matrix P for which x P is a better input than x, or None.

    Wide inputs that are much alike, such as pixels, shrink to their principal components. And where the
    directions of little variance tell the classes apart, those that do are added at full strength:
    dropped or not, the penalty would keep the network from using them.
    """
    rows = block[0 : max(SAMPLE_ROWS, 4 * block.dense.shape[1])]
    assert rows.labels is not None
    n, width = rows.dense.shape
    if not 2 <= width <= min(n / 3, WIDEST):
        return None
    x = rows.dense - rows.dense[0]  # which leaves a constant column at exactly 0
    x -= x.mean(axis=0)
    variances, axes = spectrum(x.T @ x / n)
    strong = variances >= STRONG * variances.mean()
    shrinks = width >= WIDE and 2 * strong.sum() <= width
    # Below this a direction is rounding, as between the columns of a one-hot code.
    weak = (variances < (STRONG if shrinks else 0.01) * variances.mean()) & (variances > 2e-7 * variances[-1])
    y = one_hot(rows.labels, units, x.dtype)
    y -= y.mean(axis=0)
    white = axes[:, weak] / np.sqrt(variances[weak])
    combinations, correlations, _ = np.linalg.svd(
        white.T @ (x.T @ y) / n / (y.std(axis=0) + 1e-6), full_matrices=False
    )
    by_chance = (np.sqrt(weak.sum()) + np.sqrt(units) + 3) ** 2 / n
    telling = white @ combinations[:, correlations**2 > by_chance + TELLING]
    if not shrinks and not telling.size:
        return None
    return np.hstack([axes[:, strong] if shrinks else np.eye(width, dtype=x.dtype), telling])


def apply(matrix: Array, block: Block) -> Block:
    return replace(block, dense=block.dense @ matrix)


def fold_in(matrix: Array, network: Network) -> Network:
    """The network that does with x what this one does with x P."""
    first, *later = network.transposed
    bias, dense, sparse = np.split(first, [1, 1 + matrix.shape[1]])
    flat = np.concatenate([part.ravel() for part in (bias, matrix @ dense, sparse, *later)])
    return replace(network, sizes=(len(matrix) + len(sparse), *network.sizes[1:]), flat=flat)
