"""Estimates of the memory that a job needs, from the width of its rows and the sizes of its layers.

The factors are measured peaks, rounded up. They set the number of threads, or else refuse a job or thin
the default ensemble. They never size a batch, because Θ must be the same at any budget that holds its members.
"""

from collections.abc import Sequence
from typing import NamedTuple

from nncore.features.columns import ColumnSpec
from nncore.network.theta import count_parameters

#: How many copies of Θ each optimizer keeps, and how many more each thread works on.
COPIES = {"whitened": (6, 2), "adam": (6, 3), "gd": (16, 6), "lbfgs": (40, 6)}
#: The bytes of the reader and the profile of one column, of one text column, and of one element of a vector.
COLUMN_BYTES, TEXT_BYTES, ELEMENT_BYTES = 24_000, 16 * 10**6, 12_000
#: The bytes of each class's histograms of log odds, or of the writer of its column of scores.
CLASS_BYTES = 20_000
#: Upper bounds on the rows of a minibatch: for most optimizers, and for the whitened one on small and large data.
BATCH_ROWS, SMALL_DATA_BATCH_ROWS, LARGE_DATA_BATCH_ROWS = 512, 1024, 5300


class Need(NamedTuple):
    """Bytes beyond the interpreter and an ordinary batch."""

    shared: int = 0
    per_thread: int = 0


def for_reading(specs: Sequence[ColumnSpec]) -> Need:
    """To read and profile these columns."""
    sizes = (TEXT_BYTES if spec.kind == "text" else COLUMN_BYTES for spec in specs)
    return Need(0, sum(sizes) + ELEMENT_BYTES * sum(spec.width for spec in specs if spec.kind == "vector"))


def for_scoring(sizes: Sequence[int], itemsize: int, columns: int) -> Need:
    """To score or evaluate rows of so many columns with a network of these layer sizes."""
    return Need(2 * count_parameters(sizes) * itemsize, columns * COLUMN_BYTES + sizes[-1] * CLASS_BYTES)


def for_training(
    sizes: Sequence[int], itemsize: int, optimizer: str, head: int, rows: int, *, covariance: bool
) -> Need:
    """To train one network, whose `head` leading inputs are updated at every step."""
    parameters, (kept, working) = count_parameters(sizes), COPIES[optimizer]
    shared, batch_rows = kept * parameters, BATCH_ROWS
    if optimizer == "whitened":
        # It keeps several more arrays for each weight that it updates at every step, and decomposes the
        # covariance of each layer's inputs and of each layer's δ.
        shared += 6 * count_parameters([head, *sizes[1:]])
        shared += 16 * head**2 * covariance + 8 * sum(units**2 for units in sizes[1:-1]) + 2 * sizes[-1] ** 2
        batch_rows = min(max(rows // 300, SMALL_DATA_BATCH_ROWS), LARGE_DATA_BATCH_ROWS)
    activations = 3 * min(batch_rows, rows) * sum(sizes[1:])
    per_thread = max((working * parameters + activations) * itemsize, sizes[-1] * CLASS_BYTES)
    return Need(shared * itemsize, per_thread)


def in_turn(needs: Sequence[Need]) -> Need:
    """For networks that are all kept, and take turns on the threads."""
    return Need(sum(need.shared for need in needs), max(need.per_thread for need in needs))
