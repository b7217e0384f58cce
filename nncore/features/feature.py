"""What every kind of feature does for the encoder."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Self

import pyarrow as pa

from nncore.features.columns import ColumnSpec
from nncore.features.drift_counts import Counts
from nncore.kernels.sparse import Sparse
from nncore.network.theta import Array


class Encoded(NamedTuple):
    counts: Counts
    #: Any number of inputs for each row, numbered from 0 within the feature.
    rows: Sparse | None = None


@dataclass(frozen=True, eq=False)
class Feature(ABC):
    """How one source column becomes inputs of the network. Its fields are plain values, stored as JSON."""

    spec: ColumnSpec

    @property
    def dense_width(self) -> int:
        return 0

    @property
    def code_width(self) -> int:
        """How many codes a row has. Each is the number of a sparse input whose value is 1, or -1 for none."""
        return 0

    @property
    @abstractmethod
    def sparse_width(self) -> int: ...

    @abstractmethod
    def encode(self, column: pa.Array, dense: Array, codes: Array) -> Encoded:
        """Fill `dense` and `codes`, which have this feature's widths, and return the rest."""

    def grown(self, fresh: Self) -> Self:
        """This feature, with inputs added at its end for what only `fresh` has seen."""
        return self
