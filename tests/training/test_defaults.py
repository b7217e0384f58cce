"""What the default method must learn with no tuning."""

import dask
import numpy as np
import pytest
from sklearn.metrics import f1_score, log_loss, recall_score, roc_auc_score

from nncore.run import Run
from nncore.store.registry import Registry
from nncore.training import search
from samples import accuracy, blobs, fitted, heard, scored, train_job, write


def plane(shape, rows, seed):
    rng = np.random.default_rng(seed)
    a, b = rng.random((2, rows))
    if shape == "spirals":
        y, turn = rng.integers(2, size=rows), 0.5 + 3 * np.pi * np.sqrt(a)
        a, b = (2 * y - 1) * turn * np.array([np.cos(turn), np.sin(turn)]) + 0.15 * rng.normal(size=(2, rows))
        return {"a": a, "b": b, "y": y}
    return {"a": a, "b": b, "y": b > 4 * (a - 0.5) ** 2 if shape == "parabola" else (a > 0.5) == (b > 0.5)}


@pytest.mark.parametrize("shape", ["parabola", "xnor", "spirals"])
@pytest.mark.parametrize(("rows", "hidden"), [(400, "20,20"), (400, []), (2000, "20,20")])
def test_shapes_in_the_plane(shape, rows, hidden):
    assert accuracy(fitted(plane(shape, rows, 0), hidden=hidden).model, plane(shape, 2000, 1)) > 0.95


@pytest.mark.parametrize("repeats", [1, 500])
def test_eight_distinct_rows_are_all_learned_and_none_is_held_out(repeats):
    bits = np.tile((np.arange(8)[:, None] >> np.arange(3)) & 1, (repeats, 1))
    columns, run = {f"b{j}": bits[:, j] for j in range(3)} | {"y": bits.sum(axis=1) % 2}, heard()
    result = fitted(columns, run=run)
    assert accuracy(result.model, columns) == 1
    assert result.record["rows_training"] == 8 * repeats
    assert "only 8 distinct rows, so none is held out" in run.warnings[0]


def rare(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 4))
    return {f"f{j}": x[:, j] for j in range(4)} | {
        "y": rng.random(rows) < 1 / (1 + np.exp(6.3 - 2 * x[:, 0]))
    }


@pytest.mark.parametrize("class_weight", ["none", "balanced"])
def test_rare_positives_and_a_wild_value_give_a_ranking_and_honest_probabilities(class_weight):
    train, test = rare(20_000, 0), rare(40_000, 1)
    train["f0"][5] = test["f1"][5] = 1e30
    result = scored(fitted(train, class_weight=class_weight, members=2).model, test)
    p, chosen = result.probabilities[:, 1], result.prediction.to_pylist()
    assert roc_auc_score(test["y"], p) > 0.88
    assert p.mean() == pytest.approx(test["y"].mean(), rel=0.25)
    assert (recall_score(test["y"], chosen) > 0.6) == (class_weight == "balanced")


def test_a_threshold_is_given_or_chosen_for_a_metric():
    train, test = rare(40_000, 0), rare(40_000, 1)
    models = [fitted(train, threshold=threshold, steps=2, members=2).model for threshold in (0.5, "f1", 0.2)]
    plain, chosen, given = (scored(model, test) for model in models)
    assert (
        f1_score(test["y"], chosen.prediction.to_pylist())
        > f1_score(test["y"], plain.prediction.to_pylist()) + 0.05
    )
    assert given.prediction.to_pylist() == (given.probabilities[:, 1] >= 0.2).tolist()


def test_a_class_with_two_rows():
    columns = blobs(2000)
    columns["y"][:2] = 2
    model, test = fitted(columns).model, blobs(1000, seed=1)
    assert model.target.names == ["0", "1", "2"]
    assert accuracy(model, test) > 0.98 and scored(model, test).probabilities[:, 2].mean() < 0.01


def test_many_useless_columns_cost_little():
    train, test = blobs(1500, columns=100, spread=2.5), blobs(4000, columns=100, seed=1, spread=2.5)
    ideal = log_loss(test["y"], 1 / (1 + np.exp(4 * (test["f0"] - test["f1"]) / 2.5**2)))
    assert log_loss(test["y"], scored(fitted(train).model, test).probabilities) < ideal + 0.04


@pytest.mark.parametrize("width", [10, 300])
def test_a_signal_in_a_direction_of_little_variance_is_found(width):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(8000, width)) * np.where(np.arange(width) < width // 5 + 3, 1, 0.01)
    x, y = z @ np.linalg.qr(rng.normal(size=(width, width)))[0], z[:, -1] > 0
    model = fitted({"x": list(x[:6000]), "y": y[:6000]}).model
    assert accuracy(model, {"x": list(x[6000:]), "y": y[6000:]}) > 0.9


@pytest.mark.parametrize("units", [{"activation": "tanh"}, {"activation": "relu"}, {"output": "softmax"}])
def test_other_units(units):
    train, test = (plane("xnor", 2000, seed) for seed in (0, 1))
    for columns in (train, test):
        columns["y"] = columns["y"] * (1 + (columns["a"] > 0.5))
    model = fitted(train, members=2, **units).model
    assert all(getattr(model.network, key) == value for key, value in units.items())
    assert accuracy(model, test) > 0.96


def test_a_search_drops_weak_candidates_early_and_keeps_the_best():
    result = fitted(
        plane("xnor", 3000, 0), hidden=[[0], [16]], optimizer="adam", steps=60, **{"lambda": [0.01, 1e4]}
    )
    candidates = result.record["candidates"]
    (best,) = (candidate for candidate in candidates if candidate["best"])
    assert len(candidates) == 4 and (best["hidden"], best["lambda"]) == ([16], 0.01)
    assert sorted(candidate["steps"] for candidate in candidates)[1] < best["steps"]
    assert result.model.network.sizes[1] == 16


@pytest.mark.parametrize("classes", [2, 3])
def test_a_warm_start_grows_and_keeps_what_it_knew(classes):
    def rows(shops, seed):
        rng = np.random.default_rng(seed)
        shop = rng.choice(shops, 3000)
        return {
            "shop": [f"s{k}" for k in shop],
            "x": rng.normal(size=3000),
            "y": np.where(shop < 100, shop % classes, 9),
        }

    first = fitted(rows(range(24), 0), members=2).model
    # Half of the shops are gone, and two new ones bring a new class.
    second = fitted(rows([*range(12), 100, 101], 1), parent=first).model
    assert second.target.classes.to_pylist() == [*range(classes), 9]
    assert second.network.sizes == (first.network.sizes[0] + 2, *first.network.sizes[1:-1], classes + 1)
    assert accuracy(second, rows([100, 101], 2)) == 1
    assert accuracy(second, rows(range(12, 24), 2)) > 0.95


def test_a_warm_start_keeps_a_class_that_the_new_rows_lack():
    first = fitted(blobs(classes=list("abc"))).model
    assert sorted(fitted(blobs(classes=list("ab")), parent=first, steps=1).model.target.names) == list("abc")


def test_a_time_limit_ends_with_the_best_model_so_far():
    run = heard()
    result = fitted(blobs(), run=run, time_limit=1e-9)
    assert len(result.record["history"]) == 1 and "time limit" in run.warnings[0]
    assert result.record["metrics"]["accuracy"] > 0.9


@pytest.mark.parametrize("optimizer", ["auto", "lbfgs", "adam"])
def test_the_same_model_at_any_thread_count_but_not_any_seed(optimizer):
    def theta(threads, seed):
        with dask.config.set(num_workers=threads):
            model = fitted(blobs(40_000, spread=3), optimizer=optimizer, steps=2, seed=seed, members=3).model
        assert len(model.members) == 3
        return model.network.flat

    assert np.array_equal(first := theta(1, 0), theta(8, 0))
    assert not np.array_equal(first, theta(2, 1))


@pytest.mark.parametrize(
    ("step", "settings"),
    [
        pytest.param(4, {"members": 3, "steps": 8}, id="as the shapes race"),
        pytest.param(13, {"members": 3, "steps": 8}, id="after the race"),
        pytest.param(8, {"members": 2, "hidden": 8, "steps": 5, "time": "a"}, id="in a backtest"),
        (4, {"optimizer": "lbfgs", "lambda": [0.1, 1, 10]}),
        (4, {"optimizer": "adam", "steps": 9, "members": 2, "hidden": 8}),
    ],
)
def test_an_interrupted_training_goes_on_to_the_same_theta(tmp_path, monkeypatch, step, settings):
    class Interrupted(Run):
        steps = 0

        def progress(self, name, *_):
            self.steps += name == "Training"
            if self.steps == step:
                raise KeyboardInterrupt

    data = write(tmp_path / "rows.parquet", plane("xnor", 1500, 0))
    expected = train_job(tmp_path / "whole", data, **settings)
    monkeypatch.setattr(search, "pause", lambda *_: 0)
    with pytest.raises(KeyboardInterrupt):
        train_job(tmp_path, data, Interrupted(), **settings)
    monkeypatch.undo()
    record = train_job(tmp_path, data, **settings)
    assert "goes on from step" in record["warnings"][0] and record["metrics"] == expected["metrics"]
    whole, resumed = (Registry(str(folder / "model")).load(1) for folder in (tmp_path / "whole", tmp_path))
    assert np.array_equal(whole.network.flat, resumed.network.flat)
    assert not list(tmp_path.glob("model/checkpoints/*"))
