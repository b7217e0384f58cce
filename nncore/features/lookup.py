"""Scoring without sparse inputs: a number and its knots together are one piecewise-linear function for each unit."""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from nncore.features.assemble import Expansion
from nncore.kernels.lookup import Tables, first_layer
from nncore.network.block import Block
from nncore.network.propagation import onwards, tile_rows
from nncore.network.theta import Array, Network, aligned

#: With more dense inputs than this that have no knots, a matrix product is quicker.
MOST_PLAIN = 32


class Lookup:
    """Gives what `propagation.logits` does, for rows that have only dense inputs and codes."""

    def __init__(self, networks: Sequence[Network], expansion: Expansion, dense_width: int) -> None:
        self._arguments, groups = (networks, expansion, dense_width), [n.summands or (n,) for n in networks]
        self._tile_rows = tile_rows(groups[0][0])
        self._summands = [
            [(n, _tables(n.transposed[0], expansion, dense_width)) for n in own] for own in groups
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker makes its own tables, as pickling would copy Θ⁽¹⁾ and lose their alignment.
        return Lookup, self._arguments

    def logits(self, x: Block) -> Array:
        """z⁽ᴸ⁾ of each network, side by side."""
        return np.vstack([self._of_tile(tile) for tile in list(x.tiles(self._tile_rows)) or [x]])

    def _of_tile(self, x: Block) -> Array:
        return np.hstack([reduce(add, (_z(*summand, x) for summand in own)) for own in self._summands])


def _z(network: Network, tables: Tables, x: Block) -> Array:
    z = first_layer(tables, x.dense, np.empty((len(x), 0), np.int32) if x.codes is None else x.codes)
    return onwards(network, 1, z)


def _tables(w: Array, expansion: Expansion, dense_width: int) -> Tables:
    lines, anchors, knotted = [np.empty((0, 2, w.shape[1]))], list[float](), []
    for column, start, stop, first in expansion.columns.tolist():
        knots, linear = expansion.knots[start:stop], w[1 + column].astype(np.float64)
        at_knots = w[1 + dense_width + first :][: len(knots)].astype(np.float64)
        heights = at_knots + knots[:, None] * linear
        # Beyond the outer knots only the linear part goes on.
        slopes = linear + np.pad(
            np.diff(at_knots, axis=0) * expansion.slopes[start : stop - 1, None], ((1, 1), (0, 0))
        )
        lines.append(np.stack([np.vstack([heights[0], heights]), slopes], axis=1))
        knotted.append((column, len(anchors), len(anchors) + len(knots) + 1))
        anchors += [knots[0], *knots]
    return Tables(
        w,
        aligned(np.concatenate(lines), w.dtype),
        np.array(anchors, w.dtype),
        np.array(knotted, np.int32).reshape(-1, 3),
        np.setdiff1d(np.arange(dense_width, dtype=np.int32), expansion.columns[:, 0]),
        1 + dense_width + expansion.bases,
    )
