"""Forward and back propagation over one tile of rows. A row is an example, so Θa is written a Θᵀ."""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import TypeVar

import numpy as np

from nncore.kernels.compiler import compiled
from nncore.kernels.simd import prefetch_columns
from nncore.network import blanks, units
from nncore.network.block import Block, Finish, as_it_is
from nncore.network.product import NARROW_VALUES, STRIP, copy_columns, is_narrow, padded, product
from nncore.network.sparse import add_product, add_transposed_product
from nncore.network.theta import Array, Network, aligned_zeros

R = TypeVar("R")
TILE_VALUES, MOST_TILE_VALUES, OUTPUT_VALUES = 2**19, 2**21, 2**20


def tile_rows(network: Network) -> int:
    """So many rows that a layer's activations stay in cache, yet threads seldom meet at Python's lock."""
    widest = max(network.sizes[1:])
    return min(8192, max(512, TILE_VALUES // widest), max(1, MOST_TILE_VALUES // widest))


def output_rows(network: Network) -> int:
    """How many rows' outputs are worked on at once, so that many classes take bounded memory."""
    return max(1, OUTPUT_VALUES // network.sizes[-1])


def forward(network: Network, x: Block, *, hidden: bool = True) -> list[Array]:
    """a⁽²⁾ ... a⁽ᴸ⁻¹⁾, and last z⁽ᴸ⁾, where z⁽ˡ⁺¹⁾ = Θ⁽ˡ⁾ [1; a⁽ˡ⁾] and a⁽ˡ⁺¹⁾ = g(z⁽ˡ⁺¹⁾).

    Without `hidden`, only z⁽ᴸ⁾ is of use.
    """
    assert x.codes is None
    layers: list[Array] = []
    a, sparse = x.dense, None if x.sparse is None else (x.sparse.start, x.sparse.index, x.sparse.value)
    weights, last = network.weights, network.weights[-1]
    # A narrow output layer takes each strip of the layer before it straight from the cache.
    joined = len(weights) > 1 and last.size <= NARROW_VALUES
    for w in weights[: len(weights) - joined]:
        kind = units.LINEAR if w is last else units.KINDS[network.activation]
        then = joined and w is weights[-2]
        narrow = is_narrow(a, w.shape[1])
        rows = len(a) if hidden or not then else min(len(a), STRIP)
        out = np.empty((rows, w.shape[1]), w.dtype) if narrow else blanks.times(a, w[1 : 1 + a.shape[1]])
        z = np.empty((len(a) * then, last.shape[1]), w.dtype)
        _layer(out, a, w, narrow, sparse, kind, last[: len(last) * then], z)
        a, sparse = out, None
        layers += [out, z] if then else [out]
    return layers


@compiled
def _layer(
    out: Array,
    a: Array,
    w: Array,
    narrow: bool,
    sparse: tuple[Array, Array, Array] | None,
    kind: int,
    last: Array,
    z: Array,
) -> None:
    """out ← g(Θ [1; a; sparse]), and z ← last [1; out] unless `last` is empty.

    Unless the layer is narrow, `out` already holds the product with a. If it is one strip, each takes its place.
    """
    dense = 1 + a.shape[1]
    own, then = padded(w[: dense * narrow]), padded(last)
    spare = np.empty(STRIP * max(own.shape[1], then.shape[1]), w.dtype)
    for top in range(0, len(a), STRIP):
        rows = a[top : top + STRIP]
        strip = out[top : top + STRIP] if len(out) == len(a) else out[: len(rows)]
        if narrow:
            prefetch_columns(a[top + STRIP : top + 2 * STRIP])
            _affine(strip, rows, own, spare)
        else:
            for i in range(len(strip)):
                for j in range(w.shape[1]):
                    strip[i, j] += w[0, j]
        if sparse is not None:
            add_product(strip, sparse[0][top:], sparse[1], sparse[2], w[dense:])
        units.activate(strip, kind)
        if len(last):
            _affine(z[top : top + STRIP], strip, then, spare)


@compiled
def _affine(out: Array, a: Array, w: Array, spare: Array) -> None:
    """out ← [1, a] w, where w is padded."""
    if out.shape[1] == w.shape[1]:
        product(out, w[:1], a, w[1:])
    else:
        wider = spare[: len(a) * w.shape[1]].reshape(len(a), w.shape[1])
        product(wider, w[:1], a, w[1:])
        copy_columns(out, wider)


def logits(network: Network, x: Block, finish: Finish = as_it_is) -> Array:
    """z⁽ᴸ⁾ for any number of rows."""
    tiles = [forward(network, finish(tile), hidden=False)[-1] for tile in x.tiles(tile_rows(network))]
    return np.concatenate(tiles) if tiles else np.empty((0, network.sizes[-1]), network.flat.dtype)


def summed(network: Network, x: Block, function: Callable[[Block, Array], R], finish: Finish = as_it_is) -> R:
    """The sum of function(rows, their z⁽ᴸ⁾) over parts of x."""
    parts = list(x.tiles(output_rows(network))) or [x]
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
        narrow = is_narrow(delta, a.shape[1])
        before = np.empty_like(a) if narrow else delta @ w[1:].T
        _layer_back(before, delta, w, narrow, a, units.KINDS[network.activation])
        deltas.insert(0, delta := before)
    return deltas


@compiled
def _layer_back(out: Array, delta: Array, w: Array, narrow: bool, a: Array, kind: int) -> None:
    """out ← Θᵀ δ ∘ g′(z). Unless the layer is narrow, `out` already holds the product."""
    theta = np.zeros((1 + w.shape[1] * narrow, a.shape[1]), w.dtype)
    copy_columns(theta[1:], w[1:].T)
    theta = padded(theta)
    spare = np.empty(STRIP * theta.shape[1], w.dtype)
    for top in range(0, len(a), STRIP):
        rows = slice(top, top + STRIP)
        if narrow:
            _affine(out[rows], delta[rows], theta, spare)
        units.times_slope(out[rows], a[rows], kind)


def accumulate(sums: list[Array], x: Block, layers: list[Array], deltas: list[Array]) -> None:
    """Δ⁽ˡ⁾ += δ⁽ˡ⁺¹⁾ [1; a⁽ˡ⁾]ᵀ. `sums` is shaped like the weights; the first may stop short of some sparse inputs."""
    for total, a, delta in zip(sums, [x.dense, *layers[:-1]], deltas, strict=True):
        if is_narrow(a, delta.shape[1]):
            _add_outer(total, a, delta)
        else:
            total[0] += (bias := np.ones(len(x), delta.dtype) @ delta)
            total[1 : 1 + a.shape[1]] += blanks.transposed_times(a, delta, bias)
    if (s := x.sparse) is not None and len(rest := sums[0][1 + x.dense.shape[1] :]):
        # Many rows over few inputs are summed in their own precision first, which takes half the time.
        apart = rest.dtype != deltas[0].dtype and len(rest) <= len(x)
        part = aligned_zeros(rest.shape, deltas[0].dtype) if apart else rest
        add_transposed_product(part, s.start, s.index, s.value, deltas[0].astype(part.dtype, copy=False))
        if apart:
            rest += part


@compiled
def _add_outer(total: Array, a: Array, delta: Array) -> None:
    part = padded(np.zeros((1 + a.shape[1], delta.shape[1]), delta.dtype))
    for top in range(0, len(a), STRIP):
        rows, strip = a[top : top + STRIP], padded(delta[top : top + STRIP])
        for i in range(len(strip)):
            for j in range(strip.shape[1]):
                part[0, j] += strip[i, j]
        if strip.shape[1] == 1:
            column = part.reshape(-1)[1:]
            for i in range(len(strip)):
                factor = strip[i, 0]
                for k in range(len(column)):
                    column[k] += rows[i, k] * factor
        else:
            product(part[1:], part[1:], rows.T, strip)
    for i in range(len(part)):
        for j in range(delta.shape[1]):
            total[i, j] += part[i, j]
