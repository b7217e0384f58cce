"""What the minibatch methods share: the batches of a block, one pass over each, and counts of the sparse inputs."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from nncore.kernels.compiler import compiled
from nncore.network.block import Block
from nncore.network.cost import loss_and_delta
from nncore.network.propagation import accumulate, backward, forward
from nncore.network.theta import Array, Network, aligned_zeros
from nncore.optimize.interface import Objective


def batches(block: Block, size: int, rng: np.random.Generator) -> Iterator[Block]:
    """Views of about `size` rows, in a random order. The rows of a block are shuffled already."""
    count = max(1, round(len(block) / size))
    edges = np.linspace(0, len(block), count + 1)
    edges[1:-1] += rng.uniform(-0.3, 0.3) * len(block) / count
    bounds = edges.astype(int).tolist()
    return (block[bounds[k] : bounds[k + 1]] for k in rng.permutation(count).tolist())


def propagate(network: Network, x: Block, head: int) -> tuple[float, list[Array], Array]:
    """A batch's loss; its Δ⁽ˡ⁾, of which the first covers only the `head` leading inputs; and δ⁽²⁾."""
    layers = forward(network, x)
    loss, delta = loss_and_delta(network, layers[-1], x)
    deltas = backward(network, layers, delta)
    sums = [aligned_zeros(w.shape, w.dtype) for w in heads(network, head)]
    accumulate(sums, x, layers, deltas)
    return loss, sums, deltas[0]


def heads(network: Network, head: int) -> list[Array]:
    """The weights that every step updates: all but those of the inputs after the `head` leading ones."""
    first, *later = network.weights
    return [first[: 1 + head], *later]


def occurrences(objective: Objective, width: int) -> Array:
    """For each of `width` sparse inputs, the number of rows that hold it, and the sum of its squares.

    An input's penalty is shared out among the rows that hold it. A step then touches only the inputs of
    its own rows, and an epoch still pays the whole penalty.
    """
    return objective.rows.total(partial(_occurrences, width))


def _occurrences(width: int, block: Block) -> Array:
    sums = np.zeros((width, 2))
    if (s := block.sparse) is not None:
        _add_occurrences(sums, s.index[s.span], s.value[s.span])
    return sums.T.astype(np.float32, order="C")


@compiled
def _add_occurrences(sums: Array, index: Array, value: Array) -> None:
    for k in range(len(index)):
        sums[index[k], 0] += 1
        sums[index[k], 1] += value[k] * value[k]
