"""Adding a column of numbers to the digests of rows, in one pass. Digests are stored, so this never changes."""

import numpy as np

from nncore.kernels.compiler import compiled
from nncore.kernels.shapes import Array, require

_FIRST, _SECOND = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def add_numbers(digests: Array, values: Array, salt: np.uint64) -> None:
    """Add the SplitMix64 hash of each value as a float64, so that its type does not count. NaN adds nothing."""
    require(digests.shape == values.shape, digests, values)
    _add_numbers(digests, values, salt)


@compiled
def _add_numbers(digests: Array, values: Array, salt: np.uint64) -> None:
    for i in range(len(digests)):
        value = np.float64(np.float64(values[i]) + 0.0)  # Adding 0 turns −0 into 0.
        z = value.view(np.uint64) + salt
        z = (z ^ z >> np.uint64(30)) * _FIRST
        z = (z ^ z >> np.uint64(27)) * _SECOND
        digests[i] += z ^ z >> np.uint64(31) if value == value else np.uint64(0)
