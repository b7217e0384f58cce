"""Forward and back propagation over one tile of rows. A row is an example, so Θa is written a Θᵀ."""

import numpy as np

from nncore.network import units
from nncore.network.block import Block
from nncore.network.product import product
from nncore.network.sparse import add_product, add_transposed_product
from nncore.network.theta import Array, Network

TILE_VALUES = 2**16


def tile_rows(network: Network) -> int:
    """So many rows that a layer's activations stay in cache, yet a matrix product runs at full speed."""
    return min(4096, max(512, TILE_VALUES // max(network.sizes[1:])))


def forward(network: Network, x: Block) -> list[Array]:
    """a⁽²⁾ ... a⁽ᴸ⁻¹⁾, and last z⁽ᴸ⁾, where z⁽ˡ⁺¹⁾ = Θ⁽ˡ⁾ [1; a⁽ˡ⁾] and a⁽ˡ⁺¹⁾ = g(z⁽ˡ⁺¹⁾)."""
    layers: list[Array] = []
    a = x.dense
    for w in network.weights:
        z = product(a, w[1 : 1 + a.shape[1]])
        if not layers and x.sparse is not None:
            add_product(z, x.sparse.start, x.sparse.index, x.sparse.value, w[1 + a.shape[1] :])
        units.activate(z, w[0], units.LINEAR if w is network.weights[-1] else units.KINDS[network.activation])
        layers.append(a := z)
    return layers


def logits(network: Network, x: Block) -> Array:
    """z⁽ᴸ⁾ for any number of rows."""
    tiles = [forward(network, tile)[-1] for tile in x.tiles(tile_rows(network))]
    return np.concatenate(tiles) if tiles else np.empty((0, network.sizes[-1]), network.flat.dtype)


def log_hypothesis(network: Network, z: Array) -> Array:
    """log h_Θ(x), from z⁽ᴸ⁾."""
    if network.output == "softmax":
        return log_normalised(z)
    log_h = z.copy()
    units.log_sigmoid(log_h)
    return log_h


def log_normalised(log_h: Array) -> Array:
    """log(h_k / Σ h), computed in logs. Column-major, as NumPy is slow along short rows."""
    shifted = np.array(log_h, order="F")
    shifted -= shifted.max(axis=1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return shifted


def backward(network: Network, layers: list[Array], delta: Array) -> list[Array]:
    """δ⁽²⁾ ... δ⁽ᴸ⁾ from δ⁽ᴸ⁾, where δ⁽ˡ⁾ = (Θ⁽ˡ⁾)ᵀ δ⁽ˡ⁺¹⁾ ∘ g′(z⁽ˡ⁾), the bias unit left out."""
    deltas = [delta]
    for w, a in zip(network.weights[:0:-1], layers[-2::-1], strict=True):
        delta = product(delta, w[1:].T)
        units.times_slope(delta, a, units.KINDS[network.activation])
        deltas.insert(0, delta)
    return deltas


def accumulate(sums: list[Array], x: Block, layers: list[Array], deltas: list[Array]) -> None:
    """Δ⁽ˡ⁾ += δ⁽ˡ⁺¹⁾ [1; a⁽ˡ⁾]ᵀ. `sums` is shaped like the weights; the first may stop short of some sparse inputs."""
    bias_unit = np.ones(len(x), deltas[0].dtype)
    for total, a, delta in zip(sums, [x.dense, *layers[:-1]], deltas, strict=True):
        total[0] += bias_unit @ delta
        total[1 : 1 + a.shape[1]] += product(a.T, delta)
    if (s := x.sparse) is not None and len(rest := sums[0][1 + x.dense.shape[1] :]):
        add_transposed_product(rest, s.start, s.index, s.value, deltas[0].astype(rest.dtype, copy=False))
