"""The inputs after the head: words, indices and large vocabularies. A row touches only its own."""

import numpy as np

from nncore.compiled import vectorised
from nncore.network.theta import Array
from nncore.optimize.knobs import K


def ledger(counts: Array, squares: Array, lam: float | None) -> Array:
    """For each input, the squared gradients so far, and its penalty for each row that holds it.

    A category has a row to itself and soon overfits it, where a word is one small voice among many. So
    without a given λ, an input is held back in proportion to its mean square.
    """
    counts = np.maximum(counts, 1)
    loudness = squares / counts
    return np.stack(
        [K.te0 + K.te1 * loudness**2, (K.tpen * loudness**2 if lam is None else lam) / counts], axis=1
    )


@vectorised
def adagrad(
    w: Array,
    ledger: Array,
    first: int,
    start: Array,
    index: Array,
    value: Array,
    delta: Array,
    rate: float,
    dp: float,
    d0: float,
) -> None:
    """A step for each non-zero from sparse input `first` on, with one Adagrad scale for each input."""
    for i in range(len(delta)):
        size = np.float32(0)
        for j in range(delta.shape[1]):
            size += delta[i, j] * delta[i, j]
        boost = np.float32((size + d0) ** -dp)
        for k in range(start[i], start[i + 1]):
            a, x = index[k], value[k] * boost
            if a >= first:
                ledger[a, 0] += x * x * size
                step = rate / np.sqrt(ledger[a, 0])
                kept, x = np.float32(1) / (np.float32(1) + step * ledger[a, 1]), step * x
                for j in range(delta.shape[1]):
                    w[a, j] = (w[a, j] - x * delta[i, j]) * kept
