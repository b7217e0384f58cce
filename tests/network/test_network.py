"""The maths: forward propagation, the cost and its gradient."""

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import nncore
from nncore.errors import UserError
from nncore.kernels import units
from nncore.network.block import Block
from nncore.network.cost import cost, gradient, numerical_gradient, totals
from nncore.network.decision import Decision
from nncore.network.propagation import logits
from nncore.network.targets import one_hot
from nncore.network.theta import Network, aligned
from samples import random_network

shapes = st.tuples(st.lists(st.integers(1, 5), min_size=1, max_size=4), st.sampled_from([1, 3, 4])).map(
    lambda parts: (*parts[0], parts[1])
)


def rows_for(network, m=11, seed=1):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(m, network.sizes[0])), rng.integers(max(network.sizes[-1], 2), size=m)


def flat(arrays):
    return np.concatenate([np.ravel(array) for array in dask.compute(*arrays, scheduler="sync")])


def everything(network, x, y, lam=0.7, weights=None):
    value, slopes = nncore.cost_and_gradient(network, x, y, lam, weights)
    return flat([value, *slopes])


@given(shapes)
def test_cost_is_the_formula_of_the_course(sizes):
    network = random_network(sizes)
    x, codes = rows_for(network)
    a = x.T
    for theta in network.thetas:
        a = expit(theta @ np.vstack([np.ones(len(x)), a]))
    y = codes[None] if sizes[-1] == 1 else np.eye(sizes[-1])[codes].T
    penalty = sum((theta[:, 1:] ** 2).sum() for theta in network.thetas)
    expected = -(y * np.log(a) + (1 - y) * np.log(1 - a)).sum() / len(x) + 3 / (2 * len(x)) * penalty
    assert [theta.shape for theta in network.thetas] == [(t, s + 1) for s, t in zip(sizes, sizes[1:])]  # noqa: B905, RUF007
    np.testing.assert_allclose(nncore.forward(network.thetas, x).compute(), a.T, rtol=1e-12)
    assert nncore.cost(network.thetas, x, codes, 3).compute() == pytest.approx(expected, rel=1e-11)


@given(shapes, st.sampled_from(["sigmoid", "tanh", "relu"]), st.booleans(), st.sampled_from([0, 1.5]))
def test_gradient_matches_finite_differences(sizes, activation, softmax, lam):
    network = random_network(
        sizes, activation=activation, output="softmax" if softmax and sizes[-1] > 1 else "sigmoid"
    )
    x, y = rows_for(network)
    block = Block(x).labelled(y, np.linspace(0.5, 2, len(y)))
    numerical = numerical_gradient(
        lambda f: cost(network.at(f), totals(network.at(f), block), lam), network.flat
    )
    np.testing.assert_allclose(gradient(network, totals(network, block), lam), numerical, atol=1e-8, rtol=0)


@given(shapes, st.lists(st.integers(0, 9), min_size=1, max_size=7).filter(sum))
def test_chunking_changes_nothing(sizes, chunks):
    network = random_network(sizes)
    x, y = rows_for(network, sum(chunks))
    chunked = everything(network, da.from_array(x, (tuple(chunks), 2)), da.from_array(y, 3))
    np.testing.assert_allclose(chunked, everything(network, x, y), atol=1e-12, rtol=0)


def test_chunks_of_five_none_and_one_row():
    network = random_network((3, 4, 3))
    x, y = rows_for(network, 6)
    targets = nncore.one_hot(da.from_array(y, ((5, 0, 1),)), 3)
    chunked = everything(network, da.from_array(x, ((5, 0, 1), 3)), targets)
    np.testing.assert_allclose(chunked, everything(network, x, y), atol=1e-12, rtol=0)


def test_sums_do_not_depend_on_the_threads():
    network = random_network((20, 16, 3), dtype=np.float32)
    x, y = rows_for(network, 5000)
    slopes = nncore.gradient(network, da.from_array(x, (130, 20)), y)
    one, eight = (dask.compute(*slopes, scheduler="threads", num_workers=n) for n in (1, 8))
    assert all(np.array_equal(a, b) for a, b in zip(one, eight, strict=True))


@given(shapes)
def test_sparse_rows_give_what_dense_ones_do(sizes):
    network = random_network((9, *sizes))
    x, y = rows_for(network)
    x[x < 0] = 0
    np.testing.assert_allclose(
        everything(network, scipy.sparse.csr_array(x), y), everything(network, x, y), atol=1e-12
    )


def by_the_book(network, x, codes):
    """z⁽ᴸ⁾ and the summed gradient, in plain NumPy."""
    layers = [x]
    for w in network.transposed:
        layers.append(expit(z := w[0] + layers[-1] @ w[1:]))
    delta, slopes = layers.pop() - one_hot(codes, z.shape[1], z.dtype), []
    for w, a in zip(network.transposed[::-1], layers[::-1], strict=True):
        slopes = [delta.sum(axis=0), a.T @ delta, *slopes]
        delta = delta @ w[1:].T * a * (1 - a)
    return z, flat(slopes)


def assert_by_the_book(network, x, codes):
    z, slopes = by_the_book(network, x, codes)
    np.testing.assert_allclose(logits(network, Block(x)), z, atol=1e-10)
    np.testing.assert_allclose(totals(network, Block(x, labels=codes)).gradient, slopes, atol=1e-9)


@given(
    st.integers(1, 200),
    st.lists(st.sampled_from([1, 3, 8, 10, 16, 25, 96, 200]), min_size=2, max_size=4),
    st.sampled_from("CF"),
)
def test_layers_of_any_width_and_any_number_of_rows(rows, sizes, order):
    network = random_network(sizes)
    x, y = rows_for(network, rows)
    assert_by_the_book(network, np.asarray(x, order=order), y)


@pytest.mark.parametrize("hidden", [32, 75, 107])
def test_wide_layers_over_sparse_rows(hidden):
    network = random_network((9, hidden, 3))
    x, y = rows_for(network)
    x[x < 0] = 0
    np.testing.assert_allclose(
        everything(network, scipy.sparse.csr_array(x), y), everything(network, x, y), atol=1e-12
    )


def test_a_weight_of_two_repeats_a_row_and_zero_drops_it():
    network = random_network((3, 4, 3))
    x, y = rows_for(network, 4)
    weighted = everything(network, da.from_array(x, (2, 3)), y, weights=[1, 0, 2, 1])
    np.testing.assert_allclose(weighted, everything(network, x[[0, 2, 2, 3]], y[[0, 2, 2, 3]]), atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_cost_is_exact_far_out(dtype):
    thetas = [np.array([[0, 1]], dtype)]
    assert nncore.cost(thetas, [[1000]], [1]).compute() == pytest.approx(0, abs=1e-30)
    assert nncore.cost(thetas, [[1000]], [0]).compute() == 1000


def test_float32_units_keep_their_tails():
    z = np.linspace(-80, 80, 4001, dtype=np.float32)[:, None]
    h, log_h = z.copy(), z.copy()
    units.activate(h)
    units.log_sigmoid(log_h)
    np.testing.assert_allclose(h, expit(z.astype(float)), rtol=1e-6)
    np.testing.assert_allclose(log_h, -np.logaddexp(0, -z.astype(float)), rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_units_saturate_and_keep_nan_in_any_lane(dtype):
    z = np.tile(np.array([-np.inf, -1e30, -800, np.nan, 800, 1e30, np.inf], dtype), 10)
    units.activate(z)
    np.testing.assert_array_equal(z, np.tile([0, 0, 0, np.nan, 1, 1, 1], 10))


@pytest.mark.parametrize("sizes", [(9, 20, 3), (130, 140, 150, 3), (5, 1, 4)])
def test_narrow_and_wide_layers_follow_the_formulas_over_many_strips(sizes):
    network = random_network(sizes)
    x, y = rows_for(network, 301)
    layers = [x]
    for theta in network.thetas:
        layers.append(expit(np.c_[np.ones(len(x)), layers[-1]] @ theta.T))
    delta = layers[-1] - np.eye(sizes[-1])[y]
    found = dask.compute(*nncore.gradient(network.thetas, x, y))
    for theta, a, own in zip(network.thetas[::-1], layers[-2::-1], found[::-1], strict=True):
        np.testing.assert_allclose(own, delta.T @ np.c_[np.ones(len(x)), a] / len(x), atol=1e-12)
        delta = delta @ theta[:, 1:] * a * (1 - a)


@given(st.integers(0, 40), st.sampled_from([bool, np.float32, np.float64]))
def test_an_aligned_copy_is_equal_and_starts_on_a_cache_line(rows, dtype):
    values = np.arange(3 * rows + 3).reshape(-1, 3).astype(dtype)
    assert np.array_equal(copy := aligned(values), values) and copy.ctypes.data % 64 == 0


def test_probabilities_are_normalised_in_logs():
    z = np.array([[-900, -901, -902]], np.float32)
    expected = np.exp([0, -1, -2]) / np.exp([0, -1, -2]).sum()
    np.testing.assert_allclose(
        Decision().probabilities(Network.zeros((1, 3), "f"), z)[0], expected, rtol=1e-6
    )


@pytest.mark.filterwarnings("ignore")
def test_two_classes_agree_with_scikit_learn():
    from sklearn.neural_network import MLPClassifier

    x, y = rows_for(random_network((4, 1)), 60)
    peer = MLPClassifier(
        (5, 3), activation="logistic", solver="lbfgs", alpha=0.4, max_iter=5, random_state=0
    ).fit(x, y)
    thetas = [np.vstack([b, w]).T for w, b in zip(peer.coefs_, peer.intercepts_, strict=True)]
    np.testing.assert_allclose(
        nncore.forward(thetas, x).compute()[:, 0], peer.predict_proba(x)[:, 1], atol=1e-12
    )
    assert nncore.cost(thetas, x, y, 0.4).compute() == pytest.approx(peer.loss_, abs=1e-12)


def test_the_functions_are_lazy():
    def explode(block):
        raise AssertionError("computed")

    x = da.zeros((10, 2), chunks=5).map_blocks(explode, meta=np.empty((0, 2)))
    y = nncore.one_hot(x[:, 0], [7, 8, 9])
    thetas = random_network((2, 3)).thetas
    assert y.shape == nncore.forward(thetas, x).shape == (10, 3)
    assert nncore.cost(thetas, x, y).shape == ()
    assert [slope.shape for slope in nncore.gradient(thetas, x, y)] == [(3, 3)]


def test_one_hot_follows_the_order_of_the_classes():
    assert nncore.one_hot(["b", "c", "a"], ["c", "a", "b"]).compute().tolist() == [
        [0, 0, 1],
        [1, 0, 0],
        [0, 1, 0],
    ]
    assert nncore.one_hot([-1, 1], [-1, 1]).compute().tolist() == [[0], [1]]
    with pytest.raises(UserError, match="10 is not one of"):
        nncore.one_hot([10], 10).compute()


def test_wrong_shapes_are_named():
    thetas = random_network((2, 3)).thetas
    with pytest.raises(UserError, match="must have 2 columns"):
        nncore.forward(thetas, np.ones((4, 5)))
    with pytest.raises(UserError, match="codes 0 to 2"):
        nncore.cost(thetas, np.ones((1, 2)), [3]).compute()
    with pytest.raises(UserError, match="transposed"):
        Network.of([np.ones((3, 3)), np.ones((4, 1))])


@pytest.mark.parametrize("chunks", [40, 25, 100])
def test_chunks_of_unknown_sizes_give_the_right_cost_or_an_error(chunks):
    network = random_network((3, 4, 1))
    x, y = rows_for(network, 100)
    lazy, kept = da.from_array(x, (25, 3)), x[:, 0] > 0
    masked = lazy[lazy[:, 0] > 0]
    with pytest.raises(UserError, match="compute_chunk_sizes"):
        nncore.cost(network, masked, da.from_array(y[kept], -(-kept.sum() * chunks // 100))).compute()
    matching = da.from_array(y, 25)[lazy[:, 0] > 0]
    assert nncore.cost(network, masked, matching).compute() == pytest.approx(
        nncore.cost(network, x[kept], y[kept]).compute()
    )


def test_targets_that_were_assigned_to_are_taken_as_they_now_are():
    network = random_network((3, 3))
    x, codes = rows_for(network)
    y = nncore.one_hot(codes, 3)
    y[:] = np.eye(3)[0]
    assert nncore.cost(network, x, y).compute() == pytest.approx(nncore.cost(network, x, codes * 0).compute())
