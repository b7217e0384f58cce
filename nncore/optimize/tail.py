"""The inputs after the head: words, indices and large vocabularies. A row touches only its own."""

import numpy as np

from nncore.kernels.compiler import vectorised
from nncore.kernels.simd import load, prefetch, store
from nncore.network.sparse import AHEAD
from nncore.network.theta import Array

RATE = 0.5
#: Where the penalty is learnt, δ is divided by this power of its square. Rows that are right already then
#: keep a say, which spreads the weight over more of their words.
BOOST = 0.25


def first_ledger(counts: Array, squares: Array, lam: float | None) -> Array:
    """For each input, the squared gradients so far, and its penalty for each row that holds it.

    A category has a row to itself and soon overfits it, where a word is one small voice among many. So an
    input is held back by its mean square: in its first steps, and without a given λ in its penalty too.
    """
    counts = np.maximum(counts, 1)
    loudness = (squares / counts) ** 2
    return np.stack([0.01 + 10 * loudness, (2 * loudness if lam is None else lam) / counts], axis=1)


@vectorised
def adagrad(
    w: Array,
    ledger: Array,
    first: int,
    start: Array,
    index: Array,
    value: Array,
    delta: Array,
    rate: np.floating,
    power: np.floating,
) -> None:
    """A step for each non-zero from sparse input `first` on, with one Adagrad scale for each input."""
    one, units = np.float32(1), delta.shape[1]
    whole = units - units % 32
    for i in range(len(delta)):
        size = np.float32(0)
        for j in range(delta.shape[1]):
            size += delta[i, j] * delta[i, j]
        boost = (size + np.float32(1e-3)) ** -power
        for k in range(start[i], start[i + 1]):
            a, x = np.uint32(index[k]), value[k] * boost
            ahead = index[min(k + AHEAD, len(index) - 1)]
            prefetch(ledger, 2 * ahead, 1)
            prefetch(w, ahead * units, units)
            if a >= first:
                ledger[a, 0] += x * x * size
                step = rate / np.sqrt(ledger[a, 0])
                kept, x = one / (one + step * ledger[a, 1]), step * x
                for j in range(0, whole, 32):
                    at = a * units + j
                    store(w, at, (load(w, at, 32) - x * load(delta, i * units + j, 32)) * kept)
                for j in range(whole, units):
                    w[a, j] = (w[a, j] - x * delta[i, j]) * kept
