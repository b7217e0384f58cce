import numpy as np
import pytest
from scipy.sparse import random_array
from scipy.special import expit

from nncore.kernels.attribution import add_dense_sums, add_sparse_sums, largest, times_secant
from nncore.kernels.sparse import Sparse

G = {"sigmoid": expit, "tanh": np.tanh, "relu": lambda z: np.maximum(z, 0)}


@pytest.mark.parametrize("activation", G)
@pytest.mark.parametrize("shared", [False, True])
def test_a_secant_is_sound_in_float32_however_short_the_step(activation, shared):
    rng, g = np.random.default_rng(0), G[activation]
    z0 = rng.normal(0, 2, 37).astype(np.float32)
    z = z0 + (rng.normal(size=(50, 37)) * 10.0 ** rng.integers(-9, 2, (50, 37))).astype(np.float32)
    m = rng.normal(size=(1 if shared else 50, 37)).astype(np.float32)
    step = np.where(z == z0, 1e-7, z.astype(float) - z0)
    wanted = m * (g(z0 + step) - g(z0.astype(float))) / step
    np.testing.assert_allclose(times_secant(m, z.copy(), g(z), z0, g(z0), activation), wanted, atol=1e-4)


def test_each_input_is_summed_into_its_column():
    rng, ends = np.random.default_rng(0), np.array([0, 1, 1, 5, 40])
    owners = np.repeat(np.arange(4, dtype=np.int32), np.diff(ends))
    x = random_array((30, 40), density=0.1, rng=0, format="csr", dtype=np.float32)
    w, m = (rng.normal(size=(rows, 35)).astype(np.float32) for rows in (40, 30))
    wanted = 1 + (x.toarray() * (m @ w.T)) @ np.eye(4)[owners]
    dense, sparse = np.ones((2, 30, 4), np.float32)
    rows = Sparse(x.indptr.astype(np.int64), x.indices, x.data)
    add_dense_sums(dense, x.toarray(), m @ w.T, ends)
    add_sparse_sums(sparse, rows, w, m, owners)
    np.testing.assert_allclose([dense, sparse], [wanted, wanted], atol=1e-4)
    with pytest.raises(ValueError, match="do not fit"):
        add_sparse_sums(sparse, rows, w[:5], m, owners[:5])
    with pytest.raises(ValueError, match="do not fit"):
        add_dense_sums(dense, x.toarray(), m @ w.T, ends + 1)


def test_the_largest_come_in_order_and_the_first_wins_a_tie():
    values = np.array([[1, -5, 3, 3, 2], [0.01, -1, 0, np.nan, 4]], np.float32)
    places, kept = largest(values, 3, 0.1, either_sign=False)
    assert (places.T.tolist(), kept.T.tolist()) == ([[2, 3, 4], [4, -1, -1]], [[3, 3, 2], [4, 0, 0]])
    places, kept = largest(values, 3, 0.1, either_sign=True)
    assert (places.T.tolist(), kept.T.tolist()) == ([[1, 2, 3], [4, 1, -1]], [[-5, 3, 3], [4, -1, 0]])
    values = np.random.default_rng(0).uniform(1, 2, (300, 7))
    np.testing.assert_array_equal(largest(values, 4, 0, either_sign=False)[0].T, np.argsort(-values)[:, :4])
