"""What the minibatch methods share: the minibatches of a chunk, their gradient, and counts of the sparse inputs.

The inputs of the network fall into a head and a tail. The head is the dense inputs and perhaps some leading
sparse ones, whose columns of Θ⁽¹⁾ change at every step. A column of the tail changes only when a row holds its input.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from nncore.network.block import Block
from nncore.network.cost import backpropagate
from nncore.network.theta import Array, Network, aligned_zeros
from nncore.optimize.interface import Objective

#: The edges between minibatches move by up to this share of one, so that each epoch groups the rows anew.
EDGE_JITTER = 0.3


def minibatches(block: Block, size: int, rng: np.random.Generator) -> Iterator[Block]:
    """Views of about `size` rows, in a random order. The rows of a chunk are shuffled already."""
    count = max(1, round(len(block) / size))
    edges = np.linspace(0, len(block), count + 1)
    edges[1:-1] += rng.uniform(-EDGE_JITTER, EDGE_JITTER) * len(block) / count
    bounds = edges.astype(int).tolist()
    return (block[bounds[k] : bounds[k + 1]] for k in rng.permutation(count).tolist())


def head_gradient(network: Network, x: Block, head: int) -> tuple[float, list[Array], Array]:
    """A minibatch's summed loss; each Δ⁽ˡ⁾ in the shape of `heads`; and δ⁽²⁾, from which the tail learns."""
    sums = [aligned_zeros(w.shape, w.dtype) for w in heads(network, head)]
    loss, deltas = backpropagate(network, x, sums)
    return loss, sums, deltas[0]


def heads(network: Network, head: int) -> list[Array]:
    """Each Θ⁽ˡ⁾ transposed, less the inputs after the `head` leading ones."""
    first, *later = network.transposed
    return [first[: 1 + head], *later]


def input_counts(objective: Objective, width: int) -> Array:
    """For each of `width` sparse inputs, the number of rows that hold it, and the sum of its squares.

    An input's penalty is shared out among the rows that hold it. A step then touches only the inputs of
    its own rows, and an epoch still pays the whole penalty.
    """
    return objective.rows.total(partial(_input_counts, width))


def _input_counts(width: int, block: Block) -> Array:
    if (x := block.sparse) is None:
        return np.zeros((2, width), np.float32)
    index, value = x.index[x.span].astype(np.intp), x.value[x.span]
    return np.array(
        [np.bincount(index, minlength=width), np.bincount(index, value * value, width)], np.float32
    )
