"""Which changes hold an input back, and which are seasons, partitions or chance."""

from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from business import drawn, regulars, taken
from nncore.errors import Unfinished, UserError
from nncore.evaluation.drift import findings
from nncore.features.drift_counts import DriftCounts
from nncore.features.partitions import names_a_partition
from nncore.model import Model
from samples import fitted, score_job, scored, train_job, write

QUICK = {"hidden": 8, "members": 2}
DAYS = np.arange("2025-01-01", "2027-01-01", dtype="datetime64[D]")
WEATHER = 12 - 12 * np.cos(np.arange(len(DAYS)) / 58.1) + np.random.default_rng(0).normal(0, 2, len(DAYS))


def sales(seed, first=0, last=365, rows=1500):
    """Rows of some days. The weather is the day's, the floor space is the store's, and the odometer counts on."""
    rng = np.random.default_rng(seed)
    day, store = np.sort(rng.integers(first, last, rows)), rng.integers(6, size=rows)
    income, height = rng.lognormal(10, 0.5, rows), rng.normal(170, 8, rows)
    plan, month = rng.integers(3, size=rows), DAYS[day].astype("datetime64[M]").astype(int)
    z = 2 * np.log(income / 22000) + (height - 170) / 10 + WEATHER[day] / 8 + plan + store / 3 + day / 300 - 4
    return {
        "when": DAYS[day],
        "year": 1970 + month // 12,
        "month": month % 12 + 1,
        "store": np.char.add("s", store.astype(str)),
        "floor": 100.0 + 70 * store,
        "warmth": WEATHER[day],
        "odometer": day * 50 + rng.random(rows) * 50,
        "income": np.where(rng.random(rows) < 0.02, np.nan, income),
        "height": height,
        "plan": np.array(["basic", "plus", "max"])[plan],
        "noise": rng.normal(size=rows),
        "y": drawn(z, rng),
    }


@cache
def trained(days=365, shuffled=False):
    rows = sales(0, 0, days, 12_000)
    return fitted(
        taken(rows, np.random.default_rng(0).permutation(12_000)) if shuffled else rows, **QUICK
    ).model


@cache
def as_in_format_1():
    description = trained().describe()
    del description["variations"]
    columns = description["reference"]["columns"]
    columns.update({name: counts[:3] for name, counts in columns.items()})
    return Model.restore(trained().network.thetas, description)


def found(model, rows, *exempt, path=""):
    return findings(model, scored(model, rows).drift_counts, exempt, path)


def held(model, rows, *exempt, by="strong", path=""):
    return {(each["column"], each["measure"]) for each in found(model, rows, *exempt, path=path) if each[by]}


FAULTS = [
    ("income", lambda x: x * np.nan, "missing"),
    ("income", lambda x: np.where(np.arange(len(x)) % 30, np.nan, x), "missing"),
    ("income", lambda x: np.zeros(len(x)), "constant"),
    ("income", lambda x: x * 100, "scale"),
    ("income", lambda x: x / 12, "scale"),
    ("income", lambda x: x / 1000, "scale"),
    ("height", lambda x: x / 2.54, "scale"),
    ("height", lambda x: x * 0 - 999, "constant"),
    ("warmth", lambda x: x * np.nan, "missing"),
    ("warmth", lambda x: x * 0, "constant"),
    ("plan", lambda x: pa.nulls(len(x), pa.string()), "missing"),
    ("plan", lambda x: np.char.add("PLAN_", x), "unseen"),
    ("plan", lambda x: np.full(len(x), "unknown"), "unseen"),
]


@pytest.mark.parametrize("model", [trained, as_in_format_1])
@pytest.mark.parametrize(("column", "damage", "measure"), FAULTS)
def test_a_broken_feed_is_told_as_what_it_is(model, column, damage, measure):
    rows = sales(1, 455, 485)
    rows[column] = damage(rows[column])
    assert held(model(), rows, by="broken") == {(column, measure)}
    assert found(model(), rows)[0]["column"] == column
    assert not held(model(), rows, f" {column.upper()}", by="broken")


@pytest.mark.parametrize(
    ("column", "value", "every"),
    [("income", -999, 2), ("income", -1, 10), ("income", 0, 3), ("height", 9999, 2), ("warmth", -99.9, 4)],
)
def test_a_placeholder_in_some_rows_is_a_broken_feed(column, value, every):
    rows = sales(1, 455, 485)
    rows[column][::every] = value
    assert held(trained(), rows, by="broken") == {(column, "placeholder")}
    assert found(trained(), rows)[0]["message"].startswith(f"{column} is {value} in {1 / every:.0%} of rows")


def test_the_few_missing_values_may_not_become_a_placeholder():
    rows = sales(1)
    rows["income"] = np.nan_to_num(rows["income"], nan=-999)
    assert held(trained(), rows, by="broken") == {("income", "placeholder")}


@pytest.mark.parametrize(
    ("column", "value"), [("warmth", 0), ("warmth", -1), ("height", 230), ("income", 99_999)]
)
def test_a_common_value_that_may_be_real_is_no_placeholder(column, value):
    rows = sales(1)
    rows[column][::3] = value
    assert not held(trained(), rows, by="broken")


@pytest.mark.parametrize("lowest", [0, -1, -9])
def test_a_winter_is_no_placeholder_to_a_model_of_the_summer(lowest):
    rows = sales(1, 340, 365)
    rows["warmth"] = np.maximum(rows["warmth"].round() + lowest, lowest)
    assert ("warmth", "placeholder") not in held(of_summer(), rows, by="broken")
    rows["warmth"][::4] = -999
    assert ("warmth", "placeholder") in held(of_summer(), rows, by="broken")


@cache
def of_summer():
    return fitted(sales(0, 120, 240, 6000), **QUICK).model


def people(seed, rows=4000):
    rng = np.random.default_rng(seed)
    age, tenure, slight = rng.integers(21, 65, rows), rng.integers(0, 73, rows), rng.normal(50, 5, rows)
    z = (age - 43) / 8 - (tenure - 36) / 15 + (slight - 50) / 25
    return {"age": age, "tenure": tenure, "slight": slight, "y": drawn(z, rng)}


@cache
def of_people():
    return fitted(people(0), **QUICK).model


def test_swapped_columns_are_a_broken_feed_although_their_ranges_overlap():
    rows = people(1, 1000)
    swapped = rows | {"age": rows["tenure"], "tenure": rows["age"]}
    assert held(of_people(), swapped, by="broken") == {("age", "swapped"), ("tenure", "swapped")}
    assert found(of_people(), swapped)[0]["message"].startswith("age and tenure seem swapped")
    assert not held(of_people(), rows | {"age": rows["age"] - 8, "tenure": rows["tenure"] + 12}, by="broken")


def test_a_fault_far_out_breaks_a_column_of_slight_reliance():
    rows = people(1, 1000)
    assert not held(of_people(), rows | {"slight": rows["slight"] * np.nan}, by="broken")
    assert held(of_people(), rows | {"slight": rows["slight"] * 100}, by="broken") == {("slight", "scale")}


def test_a_placeholder_holds_only_the_small_inputs_that_have_it(tmp_path):
    train_job(tmp_path, write(tmp_path / "rows.parquet", people(0)), **QUICK)
    for k in range(12):
        rows = people(k + 1, 20)
        rows["age"][: 8 * (k >= 6)] = -999
        write(tmp_path / f"in/{k:02}.parquet", rows)
    with pytest.raises(Unfinished, match="age is -999 in"):
        score_job(tmp_path, str(tmp_path / "in"))
    assert len(pq.read_table(tmp_path / "scores")) == 6 * 20


def test_it_is_said_plainly_and_the_cause_of_moved_predictions_is_named():
    rows = sales(1)
    first, *_ = found(trained(), rows | {"income": rows["income"] * np.nan})
    assert first["message"] == "income is missing in 100% of rows, against 2% in training."
    moved = found(trained(), rows | {"noise": rows["noise"] + 2, "height": rows["height"] + 20})
    assert [each["column"] for each in moved] == ["height", "noise", "prediction"]
    assert [(each["strong"], each["broken"]) for each in moved] == [(True, False)] + [(False, False)] * 2
    assert moved[-1]["message"].endswith("The likely cause is height.")


@pytest.mark.parametrize("model", [trained, as_in_format_1])
def test_a_column_that_the_model_does_not_lean_on_is_reported_and_holds_nothing(model):
    (finding,) = found(model(), sales(1) | {"noise": np.full(1500, np.nan)})
    assert (finding["column"], finding["strong"], finding["broken"]) == ("noise", False, False)


@pytest.mark.parametrize("how", [(365, False), (365, True), (31, False), (31, True)])
def test_no_month_day_or_store_of_two_years_is_held(how):
    model = trained(*how)
    for first in range(0, 700, 30):
        assert not held(model, sales(first, first, first + 30)), first
        assert not held(model, sales(first, first, first + 1, 35)), first
    rows = sales(2, 0, how[0], 6000)
    for store in set(rows["store"]):
        one = taken(rows, np.flatnonzero(rows["store"] == store))
        assert not held(model, one)
    assert not held(model, one | {"store": np.full(len(one["y"]), "just opened")})
    assert not found(model, sales(0, 0, how[0], 12_000))


def test_format_1_breaks_on_no_month_or_day():
    for first in range(0, 700, 30):
        assert not held(as_in_format_1(), sales(first, first, first + 30), by="broken"), first
        assert not held(as_in_format_1(), sales(first, first, first + 1, 35), by="broken"), first


def test_one_known_category_is_a_partition_only_if_the_path_says_so():
    rows = sales(1) | {"plan": np.full(1500, "plus")}
    assert held(trained(), rows, by="broken", path="in/surplus.csv") == {("plan", "constant")}
    assert not held(trained(), rows, path="in/Plan=plus/day=1/0.csv") | held(
        trained(), rows, path="in/Plus_01.csv"
    )


def test_a_handful_of_rows_is_never_held():
    for seed in range(60):
        assert not held(trained(), sales(seed, rows=1 + seed))
    assert not held(trained(), sales(0, rows=3) | {"income": np.full(3, np.nan)})


@pytest.mark.parametrize("by_label", [False, True])
def test_a_column_that_was_filled_in_only_after_the_outcome_is_broken_when_empty(by_label):
    rows = sales(0)
    rows = taken(rows, np.argsort(rows["y"])) if by_label else rows
    model = fitted(rows | {"why": np.where(rows["y"], "price", None).tolist()}, **QUICK).model
    assert held(model, sales(1) | {"why": pa.nulls(1500, pa.string())}, by="broken") == {("why", "missing")}


def test_a_column_that_one_store_never_fills_in_may_be_empty_there():
    def rows(seed, count):
        made = sales(seed, rows=count)
        return made | {"income": np.where(made["store"] == "s0", np.nan, made["income"])}

    model, new = fitted(rows(0, 6000), **QUICK).model, rows(1, 6000)
    assert not held(model, taken(new, np.flatnonzero(new["store"] == "s0")))
    assert held(model, new | {"income": new["income"] * np.nan}, by="broken") == {("income", "missing")}


def test_new_entities_are_no_broken_feed():
    rows = regulars(0)
    assert not held(fitted(rows, **QUICK).model, rows | {"shop": np.char.add(rows["shop"], "b")}, by="broken")


def test_texts_vectors_and_dates_can_break_too():
    rng = np.random.default_rng(0)
    mood, x, age = rng.integers(2, size=3000), rng.normal(size=(3000, 4)), rng.integers(9000, size=3000)
    rows = {
        "note": [f"it was {['bad', 'very good'][m]} on day {k % 40}" for k, m in enumerate(mood)],
        "vector": x.tolist(),
        "born": DAYS[0] - age,
        "y": drawn(3 * mood + 2 * x[:, 0] + age / 2000 - 4, rng),
    }
    model = fitted(rows, text="note", **QUICK).model
    assert not found(model, rows)
    for column, values, measure in [
        ("note", ["no comment"] * 3000, "constant"),
        ("vector", (x * 0).tolist(), "constant"),
        ("vector", (x * 255).tolist(), "scale"),
        ("born", pa.nulls(3000, pa.date32()), "missing"),
    ]:
        assert held(model, rows | {column: values}, by="broken") == {(column, measure)}


def test_a_constant_is_still_one_when_its_counts_are_stored_and_added():
    def counts(plan):
        rows = sales(1, rows=100) | {"plan": np.full(100, plan)}
        return DriftCounts.from_json(scored(trained(), rows).drift_counts.to_json())

    assert (counts("max") + counts("max")).columns["plan"].values.sole == "max"
    assert (counts("max") + counts("plus")).columns["plan"].values.sole is None


def test_a_misspelt_exemption_is_an_error_even_with_nothing_to_compare():
    with pytest.raises(UserError, match=r"'incme'.*Did you mean 'income'"):
        findings(replace(trained(), reference=None), DriftCounts(), ["incme"])
    assert not found(trained(), sales(1), "year")  # It was constant in training, so it is no feature.


def test_names_of_partitions():
    assert all(map(names_a_partition, ["Month", "day_of_week", "OrderYear", "STORE_ID", "sales region"]))
    assert not any(
        map(names_a_partition, ["hours-per-week", "MonthlyCharges", "day_minutes", "spend_last_month"])
    )


def test_block_lets_a_seasonal_year_and_the_training_file_pass_and_a_dead_column_is_held(tmp_path):
    def score(**settings):
        return score_job(tmp_path, str(tmp_path / "in"), **settings)[0]

    train_job(tmp_path, write(tmp_path / "in/00.parquet", sales(0, 0, 31, 6000)), **QUICK)
    for month in range(1, 12):
        write(tmp_path / f"in/{month:02}.parquet", sales(month, 30 * month, 30 * month + 30))
    assert score(drift="block")["files_scored"] == 12
    write(tmp_path / "in/12.parquet", sales(12, 360, 390) | {"income": np.full(1500, np.nan)})
    write(tmp_path / "in/13.parquet", sales(13, 390, 420))
    with pytest.raises(Unfinished, match="income is missing in 100% of rows, against 2% in training"):
        score()
    assert len(pq.read_table(tmp_path / "scores")) == 6000 + 12 * 1500
