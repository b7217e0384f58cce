"""Forward and back propagation. Each row of a matrix is one example, so the formulas' Θ · a is computed as a · Θᵀ."""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from nncore.network.block import Block
from nncore.network.layer import add_outer, affine
from nncore.network.theta import Array, Network

#: A tile holds about so many activations of the widest layer: few enough for the cache, and enough to hide each call.
TILE_VALUES = 2**19
#: With fewer rows than the least, threads would queue for the GIL. The two maxima bound a tile's memory.
LEAST_TILE_ROWS, MOST_TILE_ROWS, MOST_TILE_VALUES = 512, 8192, 2**21
#: So many outputs are worked on at once, so that many classes take bounded memory.
OUTPUT_VALUES = 2**20


def forward(network: Network, x: Block) -> tuple[list[Any], Array]:
    """The activations a⁽¹⁾ ... a⁽ᴸ⁻¹⁾, and z⁽ᴸ⁾.

    a⁽¹⁾ = x,   z⁽ˡ⁺¹⁾ = Θ⁽ˡ⁾ [1; a⁽ˡ⁾],   a⁽ˡ⁺¹⁾ = g(z⁽ˡ⁺¹⁾)

    The output units' g is left to the loss, which is exact only if it is computed from z. a[0] is a⁽¹⁾.
    """
    *hidden, output = network.thetas
    a: list[Any] = [x]
    for theta in hidden:
        a.append(network.g(affine(theta, a[-1])))
    return a, affine(output, a[-1])


def onwards(network: Network, layer: int, z: Array) -> Array:
    """z⁽ᴸ⁾, from the z of an earlier layer, which it overwrites. Layer 1 is the first after the inputs."""
    for theta in network.thetas[layer:]:
        z = affine(theta, network.g(z))
    return z


def backward(network: Network, a: list[Any], output_delta: Array) -> list[Array]:
    """The errors δ⁽²⁾ ... δ⁽ᴸ⁾, in that order, computed backwards from δ⁽ᴸ⁾ and the activations of `forward`.

    δ⁽ˡ⁾ = (Θ⁽ˡ⁾)ᵀ δ⁽ˡ⁺¹⁾ ∘ g′(z⁽ˡ⁾), where Θ⁽ˡ⁾ is taken without its bias column

    g′(z) is computed from a = g(z); for the sigmoid it is a (1 − a). cost.backpropagate joins the two passes.
    """
    deltas = [output_delta]
    for theta, activations in zip(reversed(network.thetas[1:]), reversed(a[1:]), strict=True):
        deltas.insert(0, network.times_slope(np.dot(deltas[0], theta[:, 1:]), activations))
    return deltas


def accumulate(sums: list[Array], a: list[Any], deltas: list[Array]) -> None:
    """Δ⁽ˡ⁾ += δ⁽ˡ⁺¹⁾ [1; a⁽ˡ⁾]ᵀ, summed over the rows. `sums` holds each Δ⁽ˡ⁾ transposed."""
    for total, activations, delta in zip(sums, a, deltas, strict=True):
        add_outer(total, delta, activations)


def tile_rows(network: Network) -> int:
    """How many rows are propagated at once."""
    widest = max(network.sizes[1:])
    return min(
        max(LEAST_TILE_ROWS, TILE_VALUES // widest), MOST_TILE_ROWS, max(1, MOST_TILE_VALUES // widest)
    )


def output_rows(network: Network) -> int:
    """How many rows' outputs are held at once."""
    return max(1, OUTPUT_VALUES // network.sizes[-1])


def logits(
    network: Network, x: Block, *beside: Network, through: Callable[[Block], Array] | None = None
) -> Array:
    """z⁽ᴸ⁾ for any number of rows. That of each network `beside` it follows in further columns.

    `through` gives the network's z⁽ᴸ⁾ for one expanded tile, for a caller that wants more from the same pass.
    """
    summands = network.summands or [network]

    def of(tile: Block) -> Array:
        z: Array = through(tile) if through else reduce(add, (forward(each, tile)[1] for each in summands))
        return np.hstack([z, *(forward(other, tile)[1] for other in beside)]) if beside else z

    tiles = [of(tile.expanded()) for tile in x.tiles(tile_rows(summands[0]))]
    width = sum(each.sizes[-1] for each in (network, *beside))
    return np.concatenate(tiles) if tiles else np.empty((0, width), network.flat.dtype)


def summed[R](network: Network, x: Block, function: Callable[[Block, Array], R]) -> R:
    """The sum of function(rows, their z⁽ᴸ⁾) over parts of x."""
    parts = list(x.tiles(output_rows(network))) or [x]
    return reduce(add, (function(part, logits(network, part)) for part in parts))
