"""The range and the order of magnitude of a sample of numbers, in one pass.

NumPy needs seven calls, whose fixed cost a table of many columns pays for each column of each batch.
"""

import numpy as np

from nncore.kernels.compiler import vectorised
from nncore.kernels.scaling import ELEMENT_STRIDE
from nncore.kernels.shapes import Array, require


def magnitudes(x: Array, step: int) -> tuple[float, float, int, float, float, int, int]:
    """Summarise every `step`-th row.

    Returns the lowest and highest value; Σ 1, Σ log |x| and Σ log² |x| where x is not 0; and how many values equal
    the lowest and the highest.
    """
    require(x.ndim == 2 and x.shape[1] > 0 and step > 0, x)
    return _magnitudes(x, step)


@vectorised
def _magnitudes(x: Array, step: int) -> tuple[float, float, int, float, float, int, int]:
    low, high, count, total, squares, at_low, at_high = np.inf, -np.inf, 0, 0.0, 0.0, 0, 0
    for k, i in enumerate(range(0, len(x), step)):
        value = np.float64(x[i, k * ELEMENT_STRIDE % x.shape[1] if x.shape[1] > 1 else 0])
        if value == value:
            at_low = 1 if value < low else at_low + (value == low)
            at_high = 1 if value > high else at_high + (value == high)
            low, high = min(low, value), max(high, value)
            if value != 0:
                size = np.log(abs(value))
                count, total, squares = count + 1, total + size, squares + size * size
    return low, high, count, total, squares, at_low, at_high
