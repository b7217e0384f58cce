"""Some rows, encoded."""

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
    #: A class code for each row, or the rows × K matrix y itself.
    labels: Array | None = None
    #: None counts every row once.
    weights: Array | None = None
    #: rows × categories, in either memory order. As sparse inputs, they and the knots take several times the room.
    codes: Array | None = None
    #: Makes the codes and the knots into sparse inputs, if that is still to be done.
    expansion: Callable[["Block"], "Block"] | None = None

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
        # A cluster moves the smaller of a task's arguments.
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

    def expanded(self) -> "Block":
        """The rows with all their inputs, as the network takes them."""
        return self.expansion(self) if self.expansion else self

    def targets(self, z: Array) -> Array:
        """A new matrix y for these rows, of the same shape and type as their z⁽ᴸ⁾."""
        assert self.labels is not None
        return one_hot(self.labels, z.shape[1], z.dtype)

    def tiles(self, rows: int) -> Iterator[Self]:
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
