"""The kernels of the network and of the optimizers, against the NumPy expressions that they stand for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.special import expit, log_expit

from nncore.kernels import sparse, steps, units
from nncore.kernels.sparse import Sparse

ROWS, WIDTH = 19, 11
ACTIVATIONS = {
    "sigmoid": (expit, lambda a: a * (1 - a)),
    "tanh": (np.tanh, lambda a: 1 - a * a),
    "relu": (lambda z: np.maximum(z, 0), lambda a: a > 0),
}


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def compressed(x):
    x = csr_array(x)
    return Sparse(x.indptr.astype(np.int64), x.indices.astype(np.int32), x.data)


def dense(x):
    return csr_array((x.value, x.index, x.start), (len(x), WIDTH)).toarray()


X = normal(ROWS, WIDTH) * (normal(WIDTH, ROWS).T > 0.3)
X[3], X[:, 4] = 0, 0


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_and_their_slopes(name, dtype):
    (g, slope), z = ACTIVATIONS[name], 20 * normal(7, 11).astype(dtype)
    close(units.activate(z.copy(), name), g(z))
    close(units.times_slope(z.copy(), g(z), name), z * slope(g(z)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_bias_and_the_logistic_loss(dtype):
    z, y = 40 * normal(7, 11).astype(dtype), (normal(11, 7) > 0).reshape(7, 11).astype(dtype)
    assert_array_equal(units.add_bias(z.copy(), y[0]), z + y[0])
    close(units.log_sigmoid(z.copy()), log_expit(z))
    loss, error = units.logistic_loss(z.copy(), y.copy())
    close(loss, -y * log_expit(z) - (1 - y) * log_expit(-z))
    close(error, expit(z) - y)


@pytest.mark.parametrize("size", [1, 8, 107])
def test_sparse_products(size):
    z, bias, w = normal(ROWS, size), normal(size), normal(WIDTH, size)
    sparse.add_product(out := z.copy(), bias, compressed(X), w)
    close(out, z + bias + X @ w)
    close(sparse.add_transposed_product(w[:7].copy(), compressed(X), z), w[:7] + X.T[:7] @ z)
    close(sparse.gram_matrix(compressed(X), 7), X.T[:7] @ X[:, :7])


def test_sparse_rows_are_taken_and_put_side_by_side():
    rows = np.array([5, 3, 5, 18])
    assert_array_equal(dense(compressed(X)[rows]), X[rows])
    assert_array_equal(dense(sparse.side_by_side([compressed(X)[2:9], compressed(X)[:7]])), X[2:9] + X[:7])


def test_rmsprop():
    u, square, velocity, total, sums = normal(5, WIDTH, 9)
    square, (rates, decay) = square**2, normal(2, WIDTH)
    g = 0.5 * sums + decay[:, None] * u
    new_square = steps.MEMORY * square + (1 - steps.MEMORY) * g * g
    new_velocity = steps.MOMENTUM * velocity + g / np.sqrt(new_square + 0.01)
    new_u = u - rates[:, None] * new_velocity
    expected = [new_u, new_square, new_velocity, total + new_u]
    steps.rmsprop_step(u, square, velocity, total, sums, 0.5, rates, decay, 0.01)
    close([u, square, velocity, total], expected)


def test_adagrad():
    w, accumulators, delta = normal(WIDTH, 9), 1 + normal(WIDTH, 2) ** 2, normal(ROWS, 9)
    expected, sums = w.copy(), accumulators.copy()
    for i, a in zip(*np.nonzero(X * (np.arange(WIDTH) >= 2)), strict=True):
        size = delta[i] @ delta[i]
        x = X[i, a] * (size + 1e-3) ** -0.25
        sums[a, 0] += x * x * size
        step = 0.1 / np.sqrt(sums[a, 0])
        expected[a] = (expected[a] - step * x * delta[i]) / (1 + step * sums[a, 1])
    steps.adagrad_step(w, accumulators, 2, compressed(X), delta, 0.1, 0.25)
    close(w, expected)
    close(accumulators, sums)


def adam(w, mean, square, g):
    mean, square = 0.9 * mean + 0.1 * g, 0.999 * square + 0.001 * g * g
    return np.array([w - 0.01 * mean / (np.sqrt(square) + 1e-8), mean, square])


def test_adam():
    state, sums = np.abs(normal(3, WIDTH, 9)), normal(WIDTH, 9)
    expected = adam(*state, 0.5 * sums + 0.2 * state[0] * (np.arange(WIDTH) > 0)[:, None])
    steps.adam_step(*state, sums, 0.5, 0.2, 0.01)
    close(state, expected)


def test_sparse_adam_steps_only_the_inputs_that_it_is_shown():
    state, delta, penalties = np.abs(normal(3, WIDTH, 9)), normal(ROWS, 9), normal(WIDTH) ** 2
    held, slots = np.count_nonzero(X, axis=0)[:, None], np.full(WIDTH, -1, np.int32)
    g = 0.5 * (X.T @ delta + held * penalties[:, None] * state[0])
    expected = np.where(held > 0, adam(*state, g), state)
    steps.sparse_adam_step(*state, compressed(X), delta, penalties, slots, 0.5, 0.01)
    close(state, expected)
    assert (slots == -1).all()


S, W, D = compressed(X), normal(WIDTH, 9), normal(ROWS, 9)
MISFITS = [
    lambda: units.add_bias(D, W[0, 1:]),
    lambda: units.activate(D.T),
    lambda: units.log_sigmoid(D[:, ::2]),
    lambda: units.times_slope(D, W),
    lambda: units.logistic_loss(D, D.astype(np.float64)),
    lambda: sparse.add_product(D[1:], W[0], S, W),
    lambda: sparse.add_product(D, W[0], S, W[:5]),
    lambda: sparse.add_transposed_product(W, S, D[1:]),
    lambda: sparse.gram_matrix(Sparse(S.start + 1, S.index, S.value), 3),
    lambda: sparse.gram_matrix(Sparse(S.start, -S.index, S.value), 3),
    lambda: sparse.side_by_side([S, S[0:3]]),
    lambda: S[np.array([-1])],
    lambda: steps.rmsprop_step(W, W, W, W, D, 1, W[:, 0], W[:, 0], 1),
    lambda: steps.adagrad_step(W, W[:, :1], 0, S, D, 1, 1),
    lambda: steps.adam_step(W, W, W, D, 1, 1, 1),
    lambda: steps.sparse_adam_step(W, W, W, S, D, W[:, 0], np.full(3, -1), 1, 1),
]


@pytest.mark.parametrize("call", MISFITS)
def test_misfit_shapes_raise(call):
    with pytest.raises(ValueError, match="do not fit"):
        call()
