"""The interface of a kind of feature. A new kind is one subclass of `Feature`, and one line in nncore/kinds.py."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa

from nncore.errors import UserError, listing
from nncore.features.columns import ColumnSpec, Form
from nncore.features.digests import spelt_hashes
from nncore.features.drift_counts import Counts, Values
from nncore.kernels.sparse import Sparse
from nncore.kinds import FEATURES
from nncore.network.theta import Array

#: The many sparse inputs of a feature wider than this are each seen rarely, so their parameters start at 0.
WIDE_FEATURE = 1000


class Fitting(NamedTuple):
    """The settings that a feature is fitted under."""

    scaling: bool
    #: The most knots that one dense input may have.
    knots: int


class Encoded(NamedTuple):
    counts: Counts
    #: Any number of inputs for each row, numbered from 0 within the feature.
    rows: Sparse | None = None


@dataclass(frozen=True, eq=False)
class Feature(ABC):
    """How one source column becomes inputs of the network. Its fields are plain values, stored as JSON."""

    spec: ColumnSpec

    #: The form in which the column is read, for a kind that is not itself the name of a form.
    form: ClassVar[Form] = "text"

    @classmethod
    @abstractmethod
    def summary(cls, column: pa.Array, weights: Array | None, points: int, /) -> Any:
        """What `fitted` needs to know of one batch. Summaries are merged with +. `points` sizes a Sketch."""

    @classmethod
    @abstractmethod
    def fitted(cls, spec: ColumnSpec, summary: Any, fitting: Fitting, /) -> Self:
        """The feature for a column with this summary of all its rows."""

    @classmethod
    def hashes(cls, column: pa.Array) -> Array:
        """A uint64 for each cell. They decide which rows are held out, so they must never change."""
        return spelt_hashes(column)

    @classmethod
    def knotted(cls, summary: Any, /) -> int:
        """How many dense inputs can use knots, of which all features share a fixed number."""
        return 0

    @property
    def dense_width(self) -> int:
        return 0

    @property
    def code_width(self) -> int:
        """How many codes a row has. Each is the number of a sparse input whose value is 1, or -1 for none."""
        return 0

    @property
    def sparse_width(self) -> int:
        return 0

    @abstractmethod
    def encode(self, column: pa.Array, dense: Array, codes: Array) -> Encoded:
        """Fill `dense` and `codes`, which have this feature's widths, and return the rest."""

    def present_bins(self, counts: Counts, missing: float) -> Array:
        """The histogram without the missing cells, which are this share of the rows."""
        return counts.bins

    def reach(self, counts: Counts) -> float:
        """How many times as far from the centre these values lie as the training rows', if they lie further."""
        return 1.0

    def training_values(self, counts: Counts, missing: float) -> Values:
        """Those of the training profile."""
        return counts.values

    def drawn(
        self, counts: Counts, missing: float, rows: int, rng: np.random.Generator
    ) -> pa.Array | Sparse | None:
        """Random rows like those that were counted: a column, or as many sparse inputs in each row as in the next."""
        return None

    def knot_lists(self) -> list[list[float]]:
        """The knots of each dense input. They are the first of the feature's sparse inputs."""
        return []

    def starts_random(self) -> Array:
        """For each input, whether its parameters start at random, and not at 0."""
        return np.full(self.dense_width + self.sparse_width, self.sparse_width <= WIDE_FEATURE)

    def grown(self, fresh: Self) -> Self:
        """This feature, with inputs added at its end for what only `fresh` has seen."""
        return self


_resolved = cache(resolve_name)


def feature_class(kind: str) -> type[Feature]:
    if kind not in FEATURES:
        raise UserError(f"{kind!r} is no kind of feature in this release. The kinds are {listing(FEATURES)}.")
    found: type[Feature] = _resolved(FEATURES[kind])
    return found
