"""The holdout and the promotion gate."""

from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pytest

from nncore.features.split import HOLDOUT
from nncore.run import Run
from nncore.store.registry import Registry
from samples import blobs, fitted, train_job, write


@pytest.fixture
def columns():
    return blobs(6000, spread=2)


@pytest.fixture
def data(tmp_path, columns):
    """A file of the columns, on which a champion was trained."""
    path = write(tmp_path / "rows.parquet", columns)
    assert train_job(tmp_path, path, steps=8)["promoted"]
    return path


def scheduled(run_id="", on_schedule=True):
    run = Run()
    run.id, run.scheduled = run_id, on_schedule
    return run


@pytest.mark.parametrize("seed", range(3))
def test_shuffled_labels_are_saved_but_rejected(tmp_path, columns, data, seed):
    shuffled = columns | {"y": np.random.default_rng(seed).permutation(columns["y"])}
    result = train_job(tmp_path, write(tmp_path / "shuffled.parquet", shuffled))
    assert (result["version"], result["promoted"]) == (2, False)
    assert "class prior" in result["gate"]["reason"]


def test_an_equal_challenger_is_promoted_and_a_worse_one_is_not(tmp_path, data):
    assert train_job(tmp_path, data, seed=1, steps=8)["promoted"]
    worse = train_job(tmp_path, data, ignore="f0", steps=8)
    assert not worse["promoted"] and "worse than the champion" in worse["gate"]["reason"]
    assert worse["gate"]["champion_metrics"]["log_loss"] < worse["metrics"]["log_loss"]


def test_floors(tmp_path, data):
    result = train_job(tmp_path, data, job={"gate": {"min_accuracy": 0.99, "min_auc": 0.5}}, steps=8)
    assert not result["promoted"] and "`min_accuracy`, 0.99" in result["gate"]["reason"]


def test_without_a_holdout_a_version_waits_unless_it_is_the_first(tmp_path):
    data = write(tmp_path / "rows.parquet", blobs(100))
    first, second = train_job(tmp_path, data), train_job(tmp_path, data)
    assert first["promoted"] and "would not pass the gate" in first["warnings"][-1]
    assert not second["promoted"] and "models promote" in second["gate"]["reason"]


def test_a_new_class_and_a_new_column_can_be_judged(tmp_path, columns, data):
    more = blobs(2000, (0, 1, 2), seed=1, spread=2)
    joined = {name: np.concatenate([columns[name], more[name]]) for name in columns} | {
        "new": np.arange(8000) % 3
    }
    result = train_job(tmp_path, write(tmp_path / "more.parquet", joined), steps=12)
    assert result["promoted"] and result["gate"]["champion_metrics"]["classes"] == ["0", "1"]
    first, second = (Registry(str(tmp_path / "model")).load(version).split for version in (1, 2))
    assert first.key == second.key


@pytest.mark.parametrize("change", [{"ignore": "f3"}, {"roles": {"f3": "ignore"}}])
def test_ignoring_a_column_moves_no_row_into_the_holdout(tmp_path, data, change):
    result = train_job(tmp_path, data, steps=8, **change)
    now, then = result["gate"]["champion_metrics"], Registry(str(tmp_path / "model")).record(1)["metrics"]
    assert (now["confusion"], now["log_loss"]) == (then["confusion"], pytest.approx(then["log_loss"]))


def test_no_row_changes_sides_as_the_files_change(tmp_path):
    columns = blobs(1100) | {"id": np.arange(1100)}
    order = np.random.default_rng(0).permutation(1100)
    for night, parts in enumerate([np.array_split(np.arange(1000), 2), np.array_split(order, 7)]):
        for k, rows in enumerate(parts):
            write(tmp_path / f"night{night}" / f"{k}.parquet", {name: v[rows] for name, v in columns.items()})
        train_job(tmp_path, str(tmp_path / f"night{night}"), id="id", steps=1, seed=night)
    registry = Registry(str(tmp_path / "model"))
    held = [
        s.sides({s.key[0]: pa.array(columns["id"])}, 1100) == HOLDOUT
        for s in (registry.load(v).split for v in (1, 2))
    ]
    assert np.array_equal(*held)
    assert [registry.record(v)["rows_holdout"] for v in (1, 2)] == [held[0][:1000].sum(), held[0].sum()]


def test_the_holdout_has_no_say_in_the_model(columns):
    columns |= {"id": np.arange(6000)}
    model = fitted(columns, id="id").model
    held = np.flatnonzero(model.split.sides({model.split.key[0]: pa.array(columns["id"])}, 6000) == HOLDOUT)
    columns["y"][held] = np.roll(columns["y"][held], 1)
    other = fitted(columns, id="id").model
    assert np.array_equal(model.network.flat, other.network.flat) and model.decision == other.decision


@pytest.mark.parametrize(("days", "share"), [(200, 0.05), (10, 0.1)])
def test_a_time_column_holds_out_the_newest_rows(tmp_path, columns, days, share):
    columns |= {"day": [date(2026, 1, 1) + timedelta(k * days // 6000) for k in range(6000)]}
    train_job(
        tmp_path,
        write(tmp_path / "a.parquet", {k: v[:4800] for k, v in columns.items()}),
        time="day",
        steps=8,
    )
    result = train_job(tmp_path, write(tmp_path / "b.parquet", columns), time="day", steps=8)
    assert result["rows_holdout"] == pytest.approx(6000 * share, abs=60)
    assert result["rows_validation"] == pytest.approx(600, abs=60)
    assert result["gate"]["champion_metrics"]["rows"] == result["rows_holdout"]


def test_a_scheduled_training_on_unchanged_data_does_nothing(tmp_path, columns, data):
    result = train_job(tmp_path, data, scheduled(), steps=8)
    assert (result["version"], result["unchanged"], result["promoted"]) == (1, True, False)
    assert train_job(tmp_path, data, scheduled(), steps=7)["version"] == 2
    write(tmp_path / "rows.parquet", columns | {"f3": -columns["f3"]})
    assert train_job(tmp_path, data, scheduled(), steps=7)["version"] == 3


@pytest.mark.parametrize("again", [scheduled("first", False), scheduled("next night")])
def test_a_crash_between_saving_and_promoting_is_made_good(tmp_path, data, monkeypatch, again):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Registry, "promote", lambda *_, **__: 1 / 0)
        train_job(tmp_path, data, scheduled("first"), seed=1, steps=8)
    result = train_job(tmp_path, data, again, seed=1, steps=8)
    assert (result["version"], result["promoted"]) == (2, True)
