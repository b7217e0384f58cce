"""Each optimizer, through the one interface."""

import numpy as np
import pytest
from scipy.optimize import minimize

from nncore.arrays.connect import engine_for
from nncore.errors import UserError
from nncore.kernels.sparse import Sparse
from nncore.network.block import Block
from nncore.optimize.adam import Adam
from nncore.optimize.descent import Stopping
from nncore.optimize.evidence import Group
from nncore.optimize.full_batch import GradientDescent, Lbfgs
from nncore.optimize.interface import Objective, leaves, refilled
from nncore.optimize.whitened import Whitened
from nncore.store.registry import Registry
from nncore.training.examples import Examples
from samples import accuracy, blobs, fitted, random_network, train_job, write

OPTIMIZERS = {
    "lbfgs": Lbfgs(),
    "gd": GradientDescent(),
    "adam": Adam(epochs=200, dense=4, rate=0.03),
    "whitened": Whitened([Group(1)] * 4, 4, np.dtype(float), learns_penalty=False),
}


@pytest.fixture
def engine():
    with engine_for() as engine:
        yield engine


def objective_of(engine, sizes, lam=1.0, rows=400):
    columns = blobs(rows, range(max(sizes[-1], 2)), spread=2.5)
    block = Block(np.column_stack([columns[f"f{j}"] for j in range(4)]) / 3, labels=columns["y"])
    chunks = list(block.tiles(rows // 2))
    network = random_network(sizes)
    return Objective(network.at(network.flat / 3), Examples.of(engine, chunks, 4), lam)


def stepped(optimizer, objective, steps, state=None):
    state = state or optimizer.init(objective)
    for _ in range(steps):
        if not state.converged:
            state = optimizer.step(objective, state)
    return state


@pytest.mark.parametrize("sizes", [(4, 3), (4, 3, 1)])
def test_lbfgs_reaches_scipys_minimum_in_as_many_passes(engine, sizes, monkeypatch):
    objective, seen = objective_of(engine, sizes), []
    evaluate = Objective.__call__
    monkeypatch.setattr(Objective, "__call__", lambda *a: seen.append(result := evaluate(*a)) or result)
    best = minimize(objective, objective.network.flat, jac=True, method="L-BFGS-B", tol=1e-14).fun

    def passes():
        return next(k for k, (value, _) in enumerate(seen) if value < best + 1e-8)

    theirs = passes()
    seen.clear()
    assert stepped(Lbfgs(), objective, 1000).cost == pytest.approx(best, abs=1e-9)
    assert passes() <= 1.5 * theirs + 3


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_lambda_means_the_same_under_every_optimizer(engine, name):
    objective = objective_of(engine, (4, 3), lam=30)
    best = stepped(Lbfgs(), objective, 200).cost
    assert objective(stepped(OPTIMIZERS[name], objective, 200).theta)[0] == pytest.approx(best, abs=2e-3)


@pytest.mark.parametrize(
    "optimizer", [Adam(150, 0, 0.03), Whitened([], 0, np.dtype(float), learns_penalty=False)]
)
def test_a_penalty_shared_among_rows_is_the_same_penalty(engine, optimizer):
    rng = np.random.default_rng(0)
    index = rng.integers(30, size=600).astype(np.int32)
    block = Block(
        np.empty((600, 0)), Sparse(np.arange(601), index, np.ones(600)), (rng.random(600) < index / 30) * 1
    )
    objective = Objective(random_network((30, 1)), Examples.of(engine, [block], 30), 5.0)
    best = stepped(Lbfgs(), objective, 200).cost
    assert objective(stepped(optimizer, objective, 150).theta)[0] == pytest.approx(best, abs=3e-3)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_saved_state_goes_on_exactly(engine, name, tmp_path):
    objective, optimizer = objective_of(engine, (4, 5, 3)), OPTIMIZERS[name]
    halfway = stepped(optimizer, objective, 4)
    before = {str(k): np.copy(leaf) for k, leaf in enumerate(leaves(halfway))}
    checkpoint = Registry(str(tmp_path)).checkpoint("key")
    checkpoint.save(before, {})
    loaded = refilled(optimizer.init(objective), list(checkpoint.load()[0].values()))
    straight = stepped(optimizer, objective, 4, halfway)
    assert np.array_equal(stepped(optimizer, objective, 4, loaded).theta, straight.theta)
    assert all(np.array_equal(*pair) for pair in zip(leaves(halfway), before.values(), strict=True))


def test_a_step_that_diverges_is_taken_again(engine):
    objective, optimizer = objective_of(engine, (4, 8, 3)), OPTIMIZERS["whitened"]
    state = stepped(optimizer, objective, 2)
    recovered = stepped(optimizer, objective, 30, state._replace(caution=1e6))
    assert recovered.caution < 100
    assert objective(recovered.theta)[0] < 1.2 * objective(state.theta)[0]


@pytest.mark.parametrize("optimizer", ["auto", "whitened", "lbfgs", "adam", "gd"])
def test_files_of_one_class_each_train_as_well_as_shuffled_rows(tmp_path, optimizer):
    columns, test = blobs(1500, list("pqr"), spread=0.7), blobs(1000, list("pqr"), seed=1, spread=0.7)
    for name in "pqr":
        write(
            tmp_path / "in" / f"{name}.parquet",
            {key: values[columns["y"] == name] for key, values in columns.items()},
        )
    train_job(tmp_path, str(tmp_path / "in"), optimizer=optimizer, steps=40)
    in_order = accuracy(Registry(str(tmp_path / "model")).load(1), test)
    assert in_order > 0.98
    assert in_order >= accuracy(fitted(columns, optimizer=optimizer, steps=40).model, test) - 0.01


@pytest.mark.filterwarnings("ignore")
def test_a_theta_that_is_not_finite_is_never_saved(tmp_path):
    data = write(tmp_path / "rows.parquet", blobs())
    with pytest.raises(UserError, match="no longer finite"):
        train_job(tmp_path, data, optimizer="gd", learning_rate=1e30, **{"lambda": 1})
    assert Registry(str(tmp_path / "model")).versions() == []


def test_early_stopping_keeps_the_best_step():
    columns = blobs(1500, spread=3)
    record = fitted(columns, optimizer="lbfgs", hidden=64, **{"lambda": 0}).record
    losses = [entry["validation"] for entry in record["history"]]
    assert record["candidates"][0]["validation"] == min(losses) < losses[-1]
    assert len(losses) < 200
    unstopped = fitted(columns, optimizer="lbfgs", steps=60, early_stopping=False, **{"lambda": 0}).record
    assert unstopped["history"][-1]["step"] == 60
    assert unstopped["candidates"][0]["validation"] == unstopped["history"][-1]["validation"]


def test_a_flat_start_is_no_reason_to_stop():
    stopping = Stopping(100, patience=3, guess=0.69)
    assert not stopping.stalled([0.69] * 10)
    assert stopping.stalled([0.69, 0.3, 0.3, 0.3, 0.3])
