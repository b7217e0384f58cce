"""Class codes as the targets y of the output units."""

import numpy as np
from numpy.typing import DTypeLike

from nncore.network.theta import Array


def output_units(classes: int) -> int:
    """Two classes need one output unit; K ≥ 3 need K."""
    return 1 if classes == 2 else classes


def one_hot(codes: Array, units: int, dtype: DTypeLike = np.float32) -> Array:
    """A new rows × units matrix y: the code or amount itself for one unit, or else 1 at the code's unit.

    Targets that are a matrix already, as in a multilabel problem, are copied.
    """
    if codes.ndim == 2 or units == 1:
        return codes.astype(dtype, order="C").reshape(len(codes), units)
    y = np.zeros((len(codes), units), dtype)
    y.reshape(-1)[np.arange(0, y.size, units) + codes] = 1
    return y
