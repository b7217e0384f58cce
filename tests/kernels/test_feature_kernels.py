"""The kernels that read and encode rows, against NumPy or plain Python."""

import re
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nncore.features.drift_counts import histogram
from nncore.kernels import knots, libsvm, scaling, summaries, text

X = np.random.default_rng(0).normal(0, 3, (301, 5))
GAPPY = np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.nan, X)
TEXTS = ["", "a", "The cat, the CAT", "x1 y2 x1 y2 é", "a b c d e", "...", "“a”東京b", "東"]
DATA = np.frombuffer("".join(TEXTS).encode(), np.uint8)
BOUNDS = np.cumsum([0, *(len(t.encode()) for t in TEXTS)])


def fnv(word):
    state = 0xCBF29CE484222325
    for byte in word.encode():
        state = (state ^ byte) * 0x100000001B3 % 2**64
    return state


def test_knots_interpolate_as_numpy_does():
    places = np.array([-2, 0, 0.5, 4, -1, 1, 2])
    columns = np.array([[3, 0, 4, 0], [1, 4, 7, 4]], np.int32)
    index, value = np.zeros((len(X), 4), np.int32), np.zeros((len(X), 4))
    knots.interpolate(X, columns, places, 1 / np.diff(places, append=9), index, value)
    shares = np.zeros((len(X), 7))
    np.put_along_axis(shares, index, value, 1)
    hats = [np.interp(X[:, c], places[a:b], hat) for c, a, b, _ in columns for hat in np.eye(b - a)]
    assert_allclose(shares.T, hats, atol=1e-12)


def test_scaling():
    centre, scale, missing = X[0], X[1], np.isnan(GAPPY)
    expected, out = np.nan_to_num(np.clip((GAPPY - centre) * scale, -5, 5)), np.empty_like(X)
    bins, incomplete = scaling.scale_rows(GAPPY, out, centre, scale, 5.0, 3)
    assert_array_equal(out, expected)
    sample = [row[k * scaling.ELEMENT_STRIDE % 5] for k, row in enumerate(expected[::3])]
    assert_array_equal(bins, histogram(4 * np.array(sample) + 16))
    assert incomplete == missing.any(axis=1).sum()

    column = np.empty((len(X), 1))
    bins, incomplete = scaling.scale_rows(GAPPY[:, :1].copy(), column, centre[:1], scale[:1], 5.0, 3)
    assert_array_equal(column, expected[:, :1])
    assert_array_equal(bins, histogram(4 * expected[::3, 0] + 16))
    assert incomplete == missing[:, 0].sum()


@pytest.mark.parametrize("weights", [None, X[:, 0] ** 2])
def test_totals(weights):
    w, missing = np.ones(len(X)) if weights is None else weights, np.isnan(GAPPY)
    mean = w @ np.nan_to_num(GAPPY) / (w @ ~missing)
    expected = w @ ~missing, w @ missing, mean, np.nanmin(GAPPY, axis=0), np.nanmax(GAPPY, axis=0)
    assert_allclose(summaries.totals(GAPPY, weights, X[0].copy()), expected)


@pytest.mark.parametrize("most", [10, 400])
def test_thinning_keeps_the_mass_and_all_the_points_that_fit(most):
    x = np.sort(GAPPY[:, 0].round(1))
    values, counts = np.unique(x[~np.isnan(x)], return_counts=True)
    (points,), (mass,), (distinct,) = summaries.thinned(x[None].copy(), np.ones((1, len(x))), most)
    assert (distinct, mass.sum()) == (len(values), counts.sum())
    # Each point lies within the run of values whose mass it carries.
    ends = np.searchsorted(counts.cumsum(), mass[mass > 0].cumsum()) + 1
    runs = np.split(values, ends[:-1])
    assert all(point in run for point, run in zip(points[mass > 0], runs, strict=True))
    assert len(runs) == len(values) or most < len(values)


def test_hashes_of_texts_and_of_their_terms():
    assert text.fnv1a(DATA, BOUNDS).tolist() == [fnv(t) for t in TEXTS]
    inputs, golden = np.arange(2**text.BITS, dtype=np.int32), int(text.GOLDEN)
    inputs[::3] = -1
    start, index = text.terms(DATA, BOUNDS, inputs, len(inputs))
    for t, found in zip(TEXTS, np.split(index, start[1:-1]), strict=True):
        words = [fnv(word) for word in re.findall(r"[東京]|[a-z\dé]+", t.lower())]
        hashes = words + [a * 0x100000001B3 + b * golden for a, b in pairwise(words)]
        buckets = dict.fromkeys(h * golden % 2**64 >> 64 - text.BITS for h in hashes)
        assert found.tolist() == [bucket for bucket in buckets if bucket % 3]


def test_libsvm_lines():
    good = ["+1 qid:3 1:0.5 20:-1e-3 # 4:4", "2:7", "a,b", "0 3:1.25E2"]
    bad = ["1 5:", "1 x:2", "1 5:1e", "1 5:1e999", "1 q"]
    data = np.frombuffer("".join(line + "\n" for line in good + bad).encode(), np.uint8)
    ends = np.flatnonzero(data == 10)
    starts = np.r_[0, ends[:-1] + 1]
    (offsets, indices, values), (bounds, labels), faults = libsvm.parse_lines(data, starts, ends)
    assert [bytes(labels[a:b]) for a, b in pairwise(bounds[:5])] == [b"+1", b"", b"a,b", b"0"]
    for line, (a, b) in zip(good, pairwise(offsets), strict=False):
        pairs = [(int(k), float(v)) for k, v in re.findall(r"\b(\d+):(\S+)", line.partition("#")[0])]
        assert list(zip(indices[a:b], values[a:b], strict=True)) == pairs
    assert faults.tolist() == [-1] * len(good) + (starts[len(good) :] + 2).tolist()


MISFITS = [
    lambda: knots.interpolate(X, np.array([[5, 0, 3, 0]]), X[0], X[0], X, X),
    lambda: knots.interpolate(X, np.array([[0, 0, 6, 0]]), X[0], X[0], X, X),
    lambda: knots.interpolate(X, np.array([[0, 0, 3, 0]]), X[0], X[0], X[1:], X[1:]),
    lambda: scaling.scale_rows(X, X[1:], X[0], X[0], 1.0, 1),
    lambda: summaries.totals(X, X[1:, 0], X[0]),
    lambda: summaries.thinned(X, X[1:], 10),
    lambda: text.fnv1a(DATA, BOUNDS + 1),
    lambda: text.terms(DATA, BOUNDS, np.zeros(5, np.int32), 1),
    lambda: libsvm.parse_lines(DATA, np.array([0]), np.array([3])),
    lambda: libsvm.parse_lines(DATA, np.array([0]), np.array([len(DATA)])),
]


@pytest.mark.parametrize("call", MISFITS)
def test_misfit_shapes_raise(call):
    with pytest.raises(ValueError, match="do not fit"):
        call()


def test_codes_become_one_hot_inputs():
    codes, bases = np.array([[0, 2], [-1, 1], [3, -1]], np.int32), np.array([4, 10], np.int32)
    index, value = np.zeros((3, 3), np.int32), np.zeros((3, 3), np.float32)
    knots.place_codes(codes, bases, index, value)
    assert np.array_equal(index, np.c_[[0] * 3, bases + np.maximum(codes, 0)])
    assert np.array_equal(value, np.c_[[0] * 3, codes >= 0])
