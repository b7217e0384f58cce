"""Knots and category codes, expanded into sparse inputs."""

from typing import NamedTuple

import numpy as np

from nncore.kernels.knots import interpolate, place_codes
from nncore.kernels.sparse import Sparse, side_by_side
from nncore.network.block import Block
from nncore.network.theta import Array


class Expansion(NamedTuple):
    """How the dense inputs that have knots, and the codes, become sparse inputs."""

    #: These three are as `interpolate` takes them.
    columns: Array
    knots: Array
    slopes: Array
    #: For each column of codes, the sparse input that code 0 stands for.
    bases: Array

    @property
    def each(self) -> int:
        """The non-zeros that a row gains: two for each column with knots, and one for each code."""
        return 2 * len(self.columns) + len(self.bases)

    def applied(self, block: Block) -> Block:
        index = np.empty((len(block), self.each), np.int32)
        value = np.empty(index.shape, block.dense.dtype)
        if len(self.columns):
            interpolate(block.dense, self.columns, self.knots, self.slopes, index, value)
        if block.codes is not None:
            place_codes(block.codes, self.bases, index, value)
        own = Sparse(np.arange(0, index.size + 1, self.each), index.reshape(-1), value.reshape(-1))
        sparse = own if block.sparse is None else side_by_side([own, block.sparse])
        return Block(block.dense, sparse, block.labels, block.weights)
