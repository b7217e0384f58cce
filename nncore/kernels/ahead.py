"""Compile the loops of training, and so fill Numba's cache.

Numba compiles one loop at a time in a process. On a first run, a command runs this module as a second process while it
is itself compiling the loops that read and encode the rows. The slowest to compile come first.
"""

import numpy as np

from nncore.kernels import attribution, sparse, steps, units


def main() -> None:
    def matrix() -> np.ndarray:
        return np.ones((1, 1), np.float32)

    x, vector = (
        sparse.Sparse(np.arange(2), np.zeros(1, np.int32), np.ones(1, np.float32)),
        np.ones(1, np.float32),
    )
    sparse.add_transposed_product(matrix(), x, matrix())
    units.activate(matrix())
    sparse.add_product(matrix(), vector, x, matrix())
    steps.rmsprop_step(matrix(), matrix(), matrix(), matrix(), matrix(), 1, vector, vector, 1)
    units.times_slope(matrix(), matrix())
    units.logistic_loss(matrix(), matrix())
    units.log_sigmoid(matrix())
    attribution.times_secant(matrix(), matrix(), matrix(), vector, vector, "sigmoid")
    attribution.add_sparse_sums(matrix(), x, matrix(), matrix(), x.index)
    attribution.add_dense_sums(matrix(), matrix(), matrix(), np.arange(2))


if __name__ == "__main__":
    main()
