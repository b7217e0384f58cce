"""Some encoded rows: the x that the network takes, with their labels and row weights."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nncore.kernels.sparse import Sparse
from nncore.network.targets import one_hot
from nncore.network.theta import Array


@dataclass(frozen=True, eq=False)
class Block:
    """Rows of x, with their targets. The inputs of the network are the dense features, then the sparse."""

    #: rows × dense features, in either memory order.
    dense: Array
    sparse: Sparse | None = None
    #: A class code or a scaled amount for each row, or the rows × K matrix y itself.
    labels: Array | None = None
    #: The weight of each row in the loss. None counts every row once.
    weights: Array | None = None
    #: rows × categorical columns: the code of each row's category, in either memory order. The codes take far
    #: less memory than the one-hot inputs that they stand for, so they may be expanded only a tile at a time.
    codes: Array | None = None
    #: Adds the sparse inputs that are still missing: one-hot categories and the piecewise-linear encoding of numbers.
    expansion: Callable[[Block], Block] | None = None
    #: Each row's place in the split, only while the rows are being sorted by it.
    places: Array | None = None

    def __len__(self) -> int:
        return len(self.dense)

    @property
    def m(self) -> float:
        """The number of rows, or with weights their sum."""
        return float(len(self) if self.weights is None else self.weights.sum(dtype=np.float64))

    @property
    def nbytes(self) -> int:
        parts = (self.dense, self.sparse, self.labels, self.weights, self.codes)
        return sum(part.nbytes for part in parts if part is not None)

    def __sizeof__(self) -> int:
        # A Dask cluster reads this size, and moves the smaller of a task's arguments to the larger.
        return self.nbytes

    def __getitem__(self, rows: slice | Array) -> Self:
        """A view of a range of rows, or a copy of the rows with these numbers."""
        dense, labels, weights, codes = (
            part if part is None else part[rows] if isinstance(rows, slice) else part.take(rows, axis=0)
            for part in (self.dense, self.labels, self.weights, self.codes)
        )
        assert dense is not None
        return type(self)(
            dense, None if self.sparse is None else self.sparse[rows], labels, weights, codes, self.expansion
        )

    def expanded(self) -> Block:
        """The rows with all their inputs, as the network takes them."""
        return self.expansion(self) if self.expansion else self

    def targets(self, z: Array) -> Array:
        """A new matrix y for these rows, of the same shape and type as their z⁽ᴸ⁾."""
        assert self.labels is not None
        return one_hot(self.labels, z.shape[1], z.dtype)

    def tiles(self, rows: int) -> Iterator[Self]:
        """Views of so many rows each. A tile is what is propagated at once, small enough to stay in cache."""
        return (self[start : start + rows] for start in range(0, len(self), rows))

    def labelled(self, labels: Array, weights: Array | None = None) -> Self:
        return replace(
            self,
            labels=labels,
            weights=None if weights is None else weights.astype(self.dense.dtype, copy=False),
        )

    @classmethod
    def join(cls, blocks: Sequence[Self]) -> Self:
        """The rows of all these blocks, in order."""
        sparse = [block.sparse for block in blocks if block.sparse is not None]
        labels = [block.labels for block in blocks if block.labels is not None]
        weights = [block.weights for block in blocks if block.weights is not None]
        codes = [block.codes for block in blocks if block.codes is not None]
        return cls(
            np.concatenate([block.dense for block in blocks]),
            Sparse.join(sparse) if sparse else None,
            np.concatenate(labels) if labels else None,
            np.concatenate(weights) if weights else None,
            np.concatenate(codes) if codes else None,
            blocks[0].expansion,
        )
