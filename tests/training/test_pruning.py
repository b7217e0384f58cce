"""A pruned ensemble scores through few units, as well as the whole, and still comes apart into its members."""

from functools import cache

import numpy as np
import pytest

from business import drawn, loss, plain
from nncore.model import Model
from nncore.network.block import Block
from nncore.network.ensemble import Ensemble, averaged
from nncore.network.propagation import logits
from nncore.network.pruning import pruned, without_dead_units
from nncore.sources import as_table, table_pieces
from nncore.training import merging
from samples import fitted, random_network, scored


def customers(seed, rows=3000):
    rng = np.random.default_rng(seed)
    age, spend, plan = rng.uniform(18, 80, rows), rng.lognormal(3, 1, rows), rng.integers(12, size=rows)
    z = np.abs(age - 45) / 10 - np.log(spend) * (plan % 2) + plan / 6
    return {"age": age, "spend": spend, "plan": np.char.add("p", plan.astype(str)), "y": drawn(z, rng)}


@cache
def trained(hidden):
    return fitted(customers(0), hidden=hidden, members=8).model


def encoded(model, rows):
    (piece,) = table_pieces(as_table(rows))
    (batch,) = piece.read(model.specs)
    return model.encoder.encode(batch.columns)[0]


@pytest.mark.parametrize("sizes", [(6, 32, 3), (6, 32, 32, 1)], ids=str)
@pytest.mark.parametrize("activation", ["sigmoid", "tanh", "relu"])
def test_copies_of_a_unit_are_pruned_away(sizes, activation):
    whole = averaged([random_network(sizes, activation=activation)] * 4)
    rows, others = (Block(np.random.default_rng(seed).normal(size=(2000, 6))) for seed in (0, 1))
    tolerance = 1e-4 * logits(whole, rows).var()
    result = pruned(whole, rows, tolerance)
    assert without_dead_units(result).sizes <= sizes
    np.testing.assert_array_equal(result.thetas[0], whole.thetas[0])
    np.testing.assert_allclose(logits(without_dead_units(result), others), logits(result, others), atol=1e-9)
    assert np.square(logits(result, others) - logits(whole, others)).mean() < 2 * tolerance


def test_a_deep_ensemble_that_needs_its_first_layer_keeps_its_members_apart():
    members = [random_network((200, 64, 64, 1), seed) for seed in range(2)]
    for member in members:
        member.thetas[1][:] = member.thetas[1][np.arange(64) % 8]
    rows = Block(np.random.default_rng(0).normal(size=(2000, 200)))
    result = pruned(averaged(members), rows, 1e-3)
    quickest = Ensemble.of(members, 0, pruned=True).skipping_zeros(result)
    assert [summand.sizes for summand in quickest.summands] == [(200, 64, 8, 1)] * 2
    np.testing.assert_allclose(logits(quickest, rows), logits(result, rows), atol=1e-9)


def test_units_that_are_all_needed_are_all_kept():
    whole, rows = random_network((200, 128, 1)), Block(np.random.default_rng(0).normal(size=(2000, 200)))
    np.testing.assert_array_equal(pruned(whole, rows, 1e-3).flat, whole.flat)


@pytest.mark.parametrize("hidden", ["32", "64,32"])
def test_pruning_halves_the_units_and_keeps_the_loss_and_the_members(hidden, monkeypatch):
    model, test = trained(hidden), customers(1, 20_000)
    monkeypatch.setattr(merging, "WIDEST", 0)
    whole = fitted(customers(0), hidden=hidden, members=8).model
    assert model.network.sizes == whole.quickest.sizes
    assert model.quickest.sizes[1] <= whole.quickest.sizes[1] / 2
    assert loss(model, test) == pytest.approx(loss(whole, test), rel=0.002)
    stored = Model.restore(model.network.thetas, model.describe())
    for member, own in zip(stored.members, whole.members, strict=True):
        np.testing.assert_allclose(member.flat, own.flat, atol=1e-6)


@pytest.mark.parametrize("hidden", ["32", "64,32"])
def test_the_scores_are_those_of_the_stored_theta(hidden):
    """Also for values that training never saw: far out, missing and unseen."""
    model, rows = trained(hidden), customers(2, 1000)
    rows["age"][::7], rows["spend"][::5], rows["plan"][::3] = -400, np.nan, "new"
    z = logits(model.network, encoded(model, rows))
    expected = model.decision.probabilities(model.network, z)
    np.testing.assert_allclose(scored(model, rows).probabilities, expected, atol=1e-5)


def test_an_unseen_category_is_scored_as_the_members_would():
    model, rows = trained("32"), customers(3, 2000) | {"plan": np.full(2000, "new")}
    each = np.array([logits(member, encoded(model, rows)) for member in model.members])
    error = np.square(logits(model.network, encoded(model, rows)) - each.mean(axis=0)).mean()
    assert error < each.var(axis=0).mean() / 4


def test_one_network_and_a_small_table_stay_whole():
    for model in (fitted(plain(0), hidden=128).model, fitted(plain(0, 150)).model):
        assert model.quickest.sizes == model.network.sizes
