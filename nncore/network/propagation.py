"""Forward and back propagation over one tile of rows. A row is an example, so Θa is written a Θᵀ."""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import TypeVar

import numpy as np

from nncore.compiled import compiled
from nncore.network import units
from nncore.network.block import Block, Finish, as_it_is
from nncore.network.product import STRIP, add_matrix_product, is_narrow
from nncore.network.sparse import add_product, add_transposed_product
from nncore.network.theta import Array, Network, aligned_zeros

R = TypeVar("R")
TILE_VALUES, OUTPUT_VALUES = 2**19, 2**20


def tile_rows(network: Network) -> int:
    """So many rows that a layer's activations stay in cache, yet threads seldom meet at Python's lock."""
    return min(8192, max(512, TILE_VALUES // max(network.sizes[1:])))


def forward(network: Network, x: Block) -> list[Array]:
    """a⁽²⁾ ... a⁽ᴸ⁻¹⁾, and last z⁽ᴸ⁾, where z⁽ˡ⁺¹⁾ = Θ⁽ˡ⁾ [1; a⁽ˡ⁾] and a⁽ˡ⁺¹⁾ = g(z⁽ˡ⁺¹⁾)."""
    layers: list[Array] = []
    a, sparse = x.dense, None if x.sparse is None else (x.sparse.start, x.sparse.index, x.sparse.value)
    for w in network.weights:
        kind = units.LINEAR if w is network.weights[-1] else units.KINDS[network.activation]
        narrow = is_narrow(a.shape[1], w.shape[1])
        z = np.empty((len(a), w.shape[1]), w.dtype) if narrow else a @ w[1 : 1 + a.shape[1]]
        _layer(z, a, w, narrow, sparse, kind)
        a, sparse = z, None
        layers.append(a)
    return layers


@compiled
def _layer(
    out: Array, a: Array, w: Array, narrow: bool, sparse: tuple[Array, Array, Array] | None, kind: int
) -> None:
    """out ← g(Θ [1; a; sparse]). Unless the layer is narrow, `out` already holds the product with a."""
    bias, dense = np.empty((min(STRIP, len(a)), w.shape[1]), w.dtype), 1 + a.shape[1]
    for i in range(len(bias)):
        for j in range(w.shape[1]):
            bias[i, j] = w[0, j]
    for top in range(0, len(a), STRIP):
        z = out[top : top + STRIP]
        sums, biases = z.reshape(-1), bias.reshape(-1)
        for j in range(len(sums)):
            sums[j] = biases[j] if narrow else biases[j] + sums[j]
        if narrow:
            add_matrix_product(z, a[top : top + STRIP], w[1:dense])
        if sparse is not None:
            add_product(z, sparse[0][top:], sparse[1], sparse[2], w[dense:])
        units.activate(z, kind)


def logits(network: Network, x: Block, finish: Finish = as_it_is) -> Array:
    """z⁽ᴸ⁾ for any number of rows."""
    tiles = [forward(network, finish(tile))[-1] for tile in x.tiles(tile_rows(network))]
    return np.concatenate(tiles) if tiles else np.empty((0, network.sizes[-1]), network.flat.dtype)


def summed(network: Network, x: Block, function: Callable[[Block, Array], R], finish: Finish = as_it_is) -> R:
    """The sum of function(rows, their z⁽ᴸ⁾) over parts of x, so that many classes take bounded memory."""
    parts = list(x.tiles(max(512, OUTPUT_VALUES // network.sizes[-1]))) or [x]
    return reduce(add, (function(part, logits(network, part, finish)) for part in parts))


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
        narrow = is_narrow(w.shape[1], a.shape[1])
        before = np.empty_like(a) if narrow else delta @ w[1:].T
        _layer_back(
            before,
            delta,
            np.ascontiguousarray(w[1:].T) if narrow else None,
            a,
            units.KINDS[network.activation],
        )
        deltas.insert(0, delta := before)
    return deltas


@compiled
def _layer_back(out: Array, delta: Array, theta: Array | None, a: Array, kind: int) -> None:
    """out ← Θᵀ δ ∘ g′(z). Without Θ, `out` already holds the product."""
    for top in range(0, len(a), STRIP):
        rows = slice(top, top + STRIP)
        if theta is not None:
            out[rows].reshape(-1)[:] = 0
            add_matrix_product(out[rows], delta[rows], theta)
        units.times_slope(out[rows], a[rows], kind)


def accumulate(sums: list[Array], x: Block, layers: list[Array], deltas: list[Array]) -> None:
    """Δ⁽ˡ⁾ += δ⁽ˡ⁺¹⁾ [1; a⁽ˡ⁾]ᵀ. `sums` is shaped like the weights; the first may stop short of some sparse inputs."""
    for total, a, delta in zip(sums, [x.dense, *layers[:-1]], deltas, strict=True):
        if is_narrow(a.shape[1], delta.shape[1]):
            _add_outer(total, a, delta)
        else:
            total[0] += np.ones(len(x), delta.dtype) @ delta
            total[1 : 1 + a.shape[1]] += a.T @ delta
    if (s := x.sparse) is not None and len(rest := sums[0][1 + x.dense.shape[1] :]):
        # Many rows over few inputs are summed in their own precision first, which takes half the time.
        apart = rest.dtype != deltas[0].dtype and len(rest) <= len(x)
        part = aligned_zeros(rest.shape, deltas[0].dtype) if apart else rest
        add_transposed_product(part, s.start, s.index, s.value, deltas[0].astype(part.dtype, copy=False))
        if apart:
            rest += part


@compiled
def _add_outer(total: Array, a: Array, delta: Array) -> None:
    part = np.zeros((1 + a.shape[1], delta.shape[1]), delta.dtype)
    for top in range(0, len(a), STRIP):
        strip = delta[top : top + STRIP]
        for i in range(len(strip)):
            for j in range(delta.shape[1]):
                part[0, j] += strip[i, j]
        add_matrix_product(part[1:], a[top : top + STRIP].T, strip)
    for i in range(len(part)):
        for j in range(delta.shape[1]):
            total[i, j] += part[i, j]
