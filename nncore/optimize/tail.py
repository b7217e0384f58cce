"""Adagrad (Duchi, Hazan and Singer, 2011) for the tail: words, indices and large vocabularies."""

import numpy as np

from nncore.network.theta import Array

RATE = 0.5
#: Where the penalty is learnt, δ is divided by this power of its squared length. Rows that are already
#: predicted well then still count, which spreads the weights over more of their words.
BOOST = 0.25
#: An input's accumulator starts at the first of these, plus the second times its squared mean square.
FIRST_ACCUMULATOR = 0.01, 10
#: Without a given λ, an input's is this times its squared mean square.
LEARNT_LAMBDA = 2


def first_accumulators(counts: Array, squares: Array, lam: float | None) -> Array:
    """For each input, the sum of its squared gradients so far, and its penalty for each row that holds it.

    A category is a whole input of size 1, and soon overfits its rows, whereas a word is one of many small
    inputs. So an input is held back by its mean square: in its first steps, and without a given λ in its penalty.
    """
    counts = np.maximum(counts, 1)
    size, (least, factor) = (squares / counts) ** 2, FIRST_ACCUMULATOR
    return np.stack([least + factor * size, (LEARNT_LAMBDA * size if lam is None else lam) / counts], axis=1)
