"""A column's role follows from what the rows show, and not only from its type."""

import numpy as np
import pandas as pd
import pytest

from business import drawn, loss, plain, taken, without
from samples import accuracy, evaluate_job, fitted, heard, train_job

QUICK = {"members": 2}


def roles(record):
    return {column["name"]: column["role"] for column in record["columns"]}


def by_label(columns):
    """Sorted by label, so that whatever numbers the rows gives the label away."""
    return taken(columns, np.argsort(columns["y"], kind="stable"))


@pytest.mark.parametrize("saved", ["once", "twice", "as Parquet"])
def test_the_index_of_a_data_frame_is_no_feature(tmp_path, saved):
    frame = pd.DataFrame(by_label(plain(0, 9000))).sample(1500, random_state=0)
    new = pd.DataFrame(plain(1))
    for name, rows in (("train", frame), ("new", new)):
        path = tmp_path / name / ("rows.parquet" if saved == "as Parquet" else "rows.csv")
        path.parent.mkdir()
        (rows.to_parquet if saved == "as Parquet" else rows.to_csv)(path)
        if saved == "twice":
            pd.read_csv(path).to_csv(path)
    record = train_job(tmp_path, str(tmp_path / "train"), **QUICK)
    assert [column["name"] for column in record["columns"] if column["features"]] == ["u", "v"]
    assert evaluate_job(tmp_path, str(tmp_path / "new"))["log_loss"] < 0.5


@pytest.mark.parametrize(("name", "gap"), [("order_id", 5000), ("orderNo", 40), ("ticket", 20)])
def test_an_id_with_gaps_is_no_feature(name, gap):
    rng, run = np.random.default_rng(0), heard()
    rows = by_label(plain(0)) | {name: rng.integers(1, gap, 2000).cumsum()}
    result = fitted(taken(rows, rng.permutation(2000)), run=run, **QUICK)
    assert roles(result.record)[name] == "identifier" and f"{name!r} is left out" in run.warnings[0]
    assert loss(result.model, plain(1)) < 0.5


def test_a_whole_amount_that_never_repeats_is_still_a_number():
    rows = plain(0, 400)
    rows["u"] = (10**7 * rows["u"]).astype(int)
    assert roles(fitted(rows, steps=1, **QUICK).record)["u"] == "number"


def postcodes(seed, classes, rows=5000):
    fixed, rng = np.random.default_rng(99), np.random.default_rng(seed)
    codes, effects = fixed.choice(90_000, 120, replace=False) + 10_000, fixed.normal(0, 1.5, (120, classes))
    area = rng.integers(120, size=rows)
    y = (effects[area] + rng.gumbel(size=(rows, classes))).argmax(axis=1)
    return {"area": codes[area], "x": rng.normal(size=rows), "y": y}


@pytest.mark.parametrize("classes", [2, 4])
def test_integer_codes_with_no_order_work_as_categories(classes):
    train, test = postcodes(0, classes), postcodes(1, classes)
    found, told = (fitted(train, roles=given, **QUICK) for given in ({}, {"area": "category"}))
    assert roles(found.record)["area"] == "category"
    assert loss(found.model, test) < loss(told.model, test) + 0.01 < np.log(classes) - 0.15


def test_integers_with_an_order_stay_numbers():
    rng = np.random.default_rng(0)
    age = rng.integers(18, 90, 5000)
    rows = {"age": age, "y": drawn(2 * np.sin(age / 8), rng)}
    assert roles(fitted(rows, steps=1, **QUICK).record)["age"] == "number"


@pytest.mark.parametrize(
    "form", ["PAID {payee} {reference}", "{reference} to {payee}", "{payee} #{reference}"]
)
def test_short_texts_with_a_reference_number_are_text(form):
    def memos(seed):
        rng = np.random.default_rng(seed)
        payee, reference = rng.integers(40, size=2000), rng.integers(10**5, size=2000)
        texts = [form.format(payee=f"firm{k}x", reference=r) for k, r in zip(payee, reference, strict=True)]
        return {"memo": texts, "amount": rng.normal(size=2000), "y": payee % 3}

    result = fitted(memos(0), **QUICK)
    assert roles(result.record)["memo"] == "text"
    assert loss(result.model, memos(1)) < 0.1


def test_a_column_that_is_filled_in_after_the_outcome_is_named():
    rows = plain(0)
    rows["refund"] = np.where(rows["y"], rows["u"] ** 2, np.nan)
    assert fitted(rows, steps=1, **QUICK).record["leaks"] == ["refund"]
    assert fitted(without(rows, "refund"), steps=1, **QUICK).record["leaks"] == []


def test_there_is_no_cliff_at_2600_dense_inputs():
    x = np.random.default_rng(0).standard_normal((4000, 2600), np.float32)
    train, test = ({"x": list(part), "y": part[:, 0] > 0} for part in (x[:3000], x[3000:]))
    assert accuracy(fitted(train).model, test) > 0.9
