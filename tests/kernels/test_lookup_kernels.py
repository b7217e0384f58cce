"""The first layer by table look-ups, against the same layer over sparse inputs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nncore.features.assemble import Expansion
from nncore.features.lookup import Lookup
from nncore.network.block import Block
from nncore.network.propagation import logits
from samples import random_network

KNOTS = np.array([-1, 0.25, 0.250001, 2, -3, 0, 3], np.float32)
#: Columns 0 and 2 have knots, as sparse inputs 0 to 6. Two columns of five codes follow.
EXPANSION = Expansion(
    np.array([[0, 0, 4, 0], [2, 4, 7, 4]], np.int32),
    KNOTS,
    np.append(1 / np.diff(KNOTS), np.float32(0)),
    np.array([7, 12], np.int32),
)


def rows(count, seed, order="F"):
    rng = np.random.default_rng(seed)
    dense = np.where(
        rng.random((count, 3)) < 0.3, rng.choice(KNOTS, (count, 3)), rng.normal(0, 3, (count, 3))
    )
    codes = rng.integers(-1, 5, (count, 2), np.int32)
    return Block(dense.astype(np.float32, order), codes=codes, expansion=EXPANSION.applied)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 200), st.sampled_from([(), (1,), (41,), (105, 3)]), st.sampled_from("CF"))
def test_it_gives_the_z_of_the_sparse_inputs(count, hidden, order):
    network, beside = (random_network(sizes, count, np.float32) for sizes in [(20, *hidden, 2), (20, 1)])
    block = rows(count, count, order)
    found = Lookup([network, beside], EXPANSION, 3).logits(block)
    np.testing.assert_allclose(found, logits(network, block, beside), atol=2e-4)


def test_a_code_beyond_theta_is_refused():
    block = rows(70, 0)
    block.codes[69, 1] = 5
    with pytest.raises(ValueError, match="shape"):
        Lookup([random_network((20, 4, 1), 0, np.float32)], EXPANSION, 3).logits(block)
