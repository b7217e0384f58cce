"""A row's reasons: the source columns with the largest contributions to its score."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from nncore.features.amount import Amount
from nncore.features.buffers import from_numpy
from nncore.features.target import Target
from nncore.kernels.attribution import largest
from nncore.network.attribution import Attribution
from nncore.network.block import Block
from nncore.network.theta import Array

#: A smaller contribution, in log odds or in standard deviations of an amount, may be mere rounding.
LEAST_EFFECT = 1e-4


def default_class(target: Target) -> int | None:
    """The class that contributions push towards, where that is the same in every row."""
    return target.positive if target.is_binary else None


def in_own_unit(target: Target, contributions: Array) -> Array:
    """Log odds as they are, and an amount in the unit of its label."""
    return contributions.astype(np.float64) * target.scale if isinstance(target, Amount) else contributions


@dataclass(frozen=True, eq=False)
class Reasons:
    """Gathers the reasons of one tile of rows after another, so that all contributions are never held at once."""

    attribution: Attribution
    target: Target
    #: The names of the source columns.
    names: pa.Array
    count: int
    _tiles: list[tuple[Array, Array]] = field(default_factory=list)

    def logits(self, tile: Block) -> Array:
        """z⁽ᴸ⁾ of these rows. An amount is pushed up or down, but only a push towards a class is a reason for it."""
        z, contributions = self.attribution.of(tile, default_class(self.target))
        self._tiles.append(
            largest(contributions, self.count, LEAST_EFFECT, either_sign=not self.target.names)
        )
        return z

    def columns(self) -> dict[str, pa.Array]:
        """Of all the rows so far, as the scores name them. A row that has fewer reasons has nulls."""
        none = largest(self.attribution.typical_z[:0], self.count, LEAST_EFFECT, either_sign=False)
        places, effects = map(np.hstack, zip(none, *self._tiles, strict=True))
        columns = {}
        for k, (place, effect) in enumerate(zip(places, effects, strict=True), 1):
            found = place >= 0
            codes = from_numpy(np.maximum(place, 0), found)
            columns[f"reason_{k}"] = pa.DictionaryArray.from_arrays(codes, self.names, safe=False)
            columns[f"reason_{k}_effect"] = from_numpy(in_own_unit(self.target, effect), found)
        return columns
