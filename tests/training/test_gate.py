"""The promotion gate: evidence, damage, corrections and the steps around it."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from nncore.run import Run
from nncore.store.registry import Registry
from nncore.training.standing import MARGIN
from samples import train_job, write

ROWS, TESTS = 2000, Path(__file__).parents[1]
#: One small shape and few steps keep each training short.
QUICK = {"hidden": [[8]], "members": 8, "steps": 6}


def orders(rows=ROWS, first=0, weights=(1.6, -1.1, 0.7, 0.3)):
    rng = np.random.default_rng(first)
    x = rng.normal(size=(6, rows)).round(4)
    z = np.dot(weights, x[:4]) + rng.logistic(size=rows)
    y = np.array(["paid", "late", "fraud"])[np.digitize(z, [0, 2])]
    return {f"x{j}": x[j] for j in range(6)} | {"id": first + np.arange(rows), "y": y}


def taken(columns, rows):
    return {name: values[rows] for name, values in columns.items()}


def grown(columns, new):
    return {name: np.concatenate([columns[name], new[name]]) for name in columns}


class Job:
    """A registry, which is given one export after another."""

    def __init__(self, folder, **settings):
        self.folder, self.settings, self.registry = folder, QUICK | settings, Registry(str(folder / "model"))

    def night(self, columns, **changes):
        """The result, with the verdict's keys beside its own. Every verdict must hold two log losses."""
        settings = self.settings | changes
        columns = {name: v for name, v in columns.items() if name != "id" or name in settings.values()}
        result = train_job(self.folder, write(self.folder / "rows.parquet", columns), **settings)
        assert len(re.findall(r"\d\.\d{4}\b", result["gate"]["reason"])) >= 2
        return result["gate"] | result


@pytest.fixture(scope="module")
def champions(tmp_path_factory):
    jobs = {key: Job(tmp_path_factory.mktemp("champion"), id=key) for key in ("id", "")}
    assert all(job.night(orders())["promoted"] for job in jobs.values())
    return jobs


@pytest.fixture
def job(request, tmp_path, champions):
    """A job whose champion learnt from `orders()`: with an id, unless the test asks for none."""
    key = getattr(request, "param", "id")
    shutil.copytree(champions[key].folder / "model", tmp_path / "model")
    return Job(tmp_path, id=key)


with_and_without_an_id = pytest.mark.parametrize("job", ["id", ""], indirect=True)
T, DRAWS = orders(), np.random.default_rng(1).random(ROWS)
LOSSES = {
    "it has 600 rows, against 2,000": taken(T, slice(600)),
    "the class 'fraud' has 0.0%": taken(T, T["y"] != "fraud"),
    "'x0' is gone": {name: values for name, values in T.items() if name != "x0"},
    "'x0' is dead, as it is empty": T | {"x0": np.full(ROWS, np.nan)},
    "'x1' is dead, as every row": T | {"x1": np.zeros(ROWS)},
    "'x1' is missing in": T | {"x1": np.where(DRAWS < 0.5, np.nan, T["x1"])},
}
CHANGES = {
    "unit": ("another value in 'x3'", T | {"x3": T["x3"] * 100}),
    "zeroed": ("another value in 'x0'", T | {"x0": np.where(DRAWS < 0.5, 0, T["x0"])}),
    "swapped": ("have changed places", T | {"x2": T["x3"], "x3": T["x2"]}),
    "flipped": ("another label", T | {"y": np.where(DRAWS < 0.15, "paid", T["y"])}),
    "shifted": ("another label", T | {"y": np.r_[T["y"][:1500], T["y"][1499:-1]]}),
    "thinned": ("known rows of the class 'late'", taken(T, (T["y"] != "late") | (DRAWS < 0.6))),
    "duplicated": ("known rows of the class 'paid'", grown(T, taken(T, T["y"] == "fraud"))),
}


@pytest.mark.parametrize("cause", LOSSES)
def test_what_an_export_has_lost_is_named(job, cause):
    result = job.night(LOSSES[cause])
    assert not result["promoted"] and cause in result["reason"] and len(result["damage"]) <= 2


@with_and_without_an_id
@pytest.mark.parametrize("change", CHANGES)
def test_known_rows_that_say_something_else_are_named(job, change):
    cause, columns = CHANGES[change]
    result = job.night(columns)
    assert not result["promoted"] and cause in result["reason"]


@with_and_without_an_id
def test_growth_and_a_sliding_window_are_promoted(job):
    assert job.night(more := grown(T, orders(60, ROWS)))["promoted"]
    assert job.night(grown(taken(more, slice(100, None)), orders(100, 3000)))["promoted"]


def test_an_ordinary_night_with_a_time_column_is_promoted(tmp_path):
    job, columns = Job(tmp_path, time="day"), grown(T, orders(80, ROWS))
    columns["day"] = np.datetime64("2026-01-01") + columns["id"] // 20
    job.night(taken(columns, slice(ROWS)))
    assert job.night(columns)["promoted"]


@with_and_without_an_id
def test_balances_that_are_brought_up_to_date_are_no_damage(job):
    result = job.night(grown(T | {"x2": T["x2"] + (DRAWS - 0.5) / 5}, orders(40, ROWS)))
    assert not result["damage"]
    assert result["promoted"] or (not job.settings["id"] and "Set `id`" in result["reason"])


def test_a_change_of_concept_is_followed(job):
    result = job.night(grown(T, orders(400, ROWS, weights=(0.3, -1.1, 0.7, 1.6))))
    assert result["promoted"] and "better than the champion" in result["reason"]


def test_promoting_by_hand_accepts_a_change(job):
    cents = T | {"x0": T["x0"] * 100}
    assert job.night(cents)["damage"]
    job.registry.promote(2, "by hand")
    assert job.night(cents, seed=1)["promoted"]


@pytest.mark.parametrize("column", [np.zeros(ROWS), T["x5"] * 100])
def test_ignoring_a_damaged_column_is_no_damage(job, column):
    result = job.night(T | {"x5": column}, ignore="x5")
    assert result["promoted"] and not result["damage"]


def test_another_label_is_no_damage(job):
    assert not job.night(T | {"late": T["y"] == "late"}, label="late", ignore="y")["damage"]


def test_a_worse_challenger_is_kept_out(job):
    result = job.night(T, ignore="x1")
    assert not result["promoted"] and not result["damage"] and "It is worse than" in result["reason"]
    assert result["champion_metrics"]["log_loss"] < result["metrics"]["log_loss"]


def test_a_single_network_does_not_replace_the_ensemble_on_the_digits(tmp_path):
    data = str(TESTS.parent / "data" / "digits.csv")
    train_job(tmp_path, data, label="digit", hidden=[[32]], members=8, steps=12)
    result = train_job(tmp_path, data, label="digit", hidden=[[16]], **{"lambda": [0.05]})
    assert not result["promoted"] and "could not tell them apart" in result["gate"]["reason"]


def test_small_losses_do_not_add_up(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(8, 20_000))
    y = 1.5 * x[0] + 0.22 * x[1:].sum(axis=0) + rng.logistic(size=20_000) > 0
    job, columns = Job(tmp_path, hidden=[[2]], steps=4), {f"x{j}": x[j] for j in range(8)} | {"y": y}
    results = [job.night(columns, ignore=[f"x{j}" for j in range(1, k)]) for k in range(1, 6)]
    losses = [result["metrics"]["log_loss"] for result in results if result["promoted"]]
    assert len(losses) > 1 and losses[-1] < (1 + MARGIN) * losses[0] < results[-1]["metrics"]["log_loss"]
    assert "already given up" in results[-1]["reason"]


def test_a_leak_is_named_and_its_correction_is_promoted(tmp_path):
    job, columns = Job(tmp_path, id="id"), T | {"closed": np.where(T["y"] == "fraud", "audit", None)}
    assert job.night(columns)["leaks"] == ["closed"]
    result = job.night(columns, ignore="closed")
    assert result["promoted"] and "judged without 'closed'" in result["reason"]


@pytest.mark.parametrize(("changes", "promoted"), [({}, True), ({"ignore": "x0"}, False)])
def test_setting_a_group_judges_the_champion_on_those_terms(job, changes, promoted):
    result = job.night(T | {"customer": T["id"] // 4}, group="customer", **changes)
    assert result["promoted"] == promoted and "each entity's rows" in result["reason"]


def test_a_champion_in_format_1_can_be_challenged(tmp_path):
    home = shutil.copytree(TESTS / "store" / "format_1", tmp_path / "copy")
    result = train_job(home, str(home / "rows.parquet"), id="id", ignore="note")
    assert result["promoted"] and "better than the champion" in result["gate"]["reason"]


def test_a_trial_leaves_the_champion_alone(job):
    result = job.night(T, promote=False)
    assert (result["version"], result["passed"], job.registry.champion()) == (2, True, 1)


def test_shuffled_labels_do_not_beat_a_guess(job):
    result = job.night(T | {"y": np.random.default_rng(0).permutation(T["y"])})
    assert not result["promoted"] and "does not clearly beat a guess" in result["reason"]


def test_floors(job):
    result = job.night(T, job={"gate": {"min_accuracy": 0.99, "min_auc": 0.5}})
    assert not result["promoted"] and "`min_accuracy`, 0.99" in result["reason"]


def test_without_held_out_rows_a_version_waits_unless_it_is_the_first(tmp_path):
    job = Job(tmp_path, validation=False)
    first, second = job.night(T), job.night(T)
    assert first["promoted"] and "would not pass the gate" in first["warnings"][-1]
    assert not second["promoted"] and "models promote" in second["reason"]


@pytest.mark.parametrize("job", [""], indirect=True)
def test_a_new_class_and_a_new_column_move_no_row_to_another_fold(job):
    more = grown(T, orders(200, ROWS) | {"y": np.full(200, "void"), "x5": np.linspace(5, 6, 200)})
    result = job.night(more | {"new": np.arange(ROWS + 200) % 3})
    assert result["champion_metrics"]["classes"] == ["fraud", "late", "paid"] and not result["damage"]
    assert job.registry.load(1).split.key == job.registry.load(2).split.key


def test_rows_are_found_again_across_files(job):
    for k, rows in enumerate(np.array_split(np.argsort(DRAWS), 5)):
        write(job.folder / "parts" / f"{k}.parquet", taken(T, rows))
    result = train_job(job.folder, str(job.folder / "parts"), **job.settings)
    assert result["promoted"] and result["gate"]["champion_metrics"]["rows"] == ROWS


@pytest.fixture
def data(tmp_path):
    """A file on which a champion was trained."""
    path = write(tmp_path / "rows.parquet", T)
    assert train_job(tmp_path, path, **QUICK)["promoted"]
    return path


def scheduled(run_id="", on_schedule=True):
    run = Run()
    run.id, run.scheduled = run_id, on_schedule
    return run


def test_a_scheduled_training_on_unchanged_data_does_nothing(tmp_path, data):
    result = train_job(tmp_path, data, scheduled(), **QUICK)
    assert (result["version"], result["unchanged"], result["promoted"]) == (1, True, False)
    assert train_job(tmp_path, data, scheduled(), seed=1, **QUICK)["version"] == 2
    write(tmp_path / "rows.parquet", T | {"x3": -T["x3"]})
    assert train_job(tmp_path, data, scheduled(), seed=1, **QUICK)["version"] == 3


@pytest.mark.parametrize("again", [scheduled("first", False), scheduled("next night")])
def test_a_crash_between_saving_and_promoting_is_made_good(tmp_path, data, monkeypatch, again):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Registry, "promote", lambda *_, **__: 1 / 0)
        train_job(tmp_path, data, scheduled("first"), seed=1, **QUICK)
    result = train_job(tmp_path, data, again, seed=1, **QUICK)
    assert (result["version"], result["promoted"]) == (2, True)


def test_many_changed_labels_are_damage_even_if_the_champions_log_loss_hides_them(tmp_path):
    job, rows = Job(tmp_path, id="id"), orders(1000, weights=(0, 0, 0, 0))
    job.night(rows)
    # These labels are noise, so exchanging some leaves the champion's log loss as it was.
    labels = np.concatenate([np.roll(rows["y"][:200], 1), rows["y"][200:]])
    result = job.night(rows | {"y": labels})
    assert not result["promoted"] and "now have another label" in result["reason"]


@with_and_without_an_id
def test_an_export_that_was_cut_short_is_named(job):
    result = job.night(taken(T, slice(1700)))
    assert not result["promoted"] and "1,700 rows, against 2,000, and lacks the last 1" in result["reason"]


@with_and_without_an_id
def test_dropping_the_oldest_rows_is_no_damage_in_either_order_of_the_file(job):
    assert not job.night(taken(T, slice(300, None)), promote=False)["damage"]
    assert not job.night(grown(orders(300, ROWS), taken(T, slice(1700))))["damage"]


@with_and_without_an_id
def test_labels_that_a_small_class_has_lost_are_named(job):
    result = job.night(T | {"y": np.where((T["y"] == "fraud") & (DRAWS < 0.12), "paid", T["y"])})
    assert not result["promoted"] and "of the class 'fraud' now have another label" in result["reason"]


def test_mild_damage_that_passed_does_not_lock_sound_data_out(job, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("nncore.training.gate._changed", lambda *_: [])
        assert job.night(T | {"x5": T["x5"] * 100})["promoted"]
    assert job.night(grown(T, orders(60, ROWS)))["promoted"]


def test_undoing_a_change_that_was_accepted_by_hand_is_damage(job):
    assert job.night(T | {"x5": T["x5"] * 100})["damage"]
    job.registry.promote(2, "by hand")
    assert job.night(T)["damage"]


def test_a_change_of_concept_is_followed_though_its_backtest_fails(tmp_path):
    job, columns = Job(tmp_path, id="id", time="day"), grown(T, orders(400, ROWS, (-1.6, -1.1, 0.7, 0.3)))
    columns["day"] = np.datetime64("2026-01-01") + columns["id"] // 20
    job.night(taken(columns, slice(ROWS)))
    result = job.night(columns)
    assert result["promoted"] and "Earlier rows did not predict the later ones" in result["reason"]


def test_damage_to_the_champions_newest_rows_is_no_repair(job):
    more = grown(T, orders(600, ROWS))
    assert job.night(more)["promoted"]
    assert job.night(more | {"y": np.r_[T["y"], np.roll(more["y"][ROWS:], 1)]})["damage"]
