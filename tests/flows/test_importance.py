"""The most important columns in a training's record, and their part of the report."""

import numpy as np
import pytest

from samples import fitted
from thetapipe.reports.importance import section
from thetapipe.reports.markdown import as_page

HOSTILE = "<b>$\\x{$|*"


def curves(record):
    return {each["column"]: each.get("curve") for each in record["contributions"]["columns"]}


def means(points):
    return {point["value"]: point["mean"][0] for point in points}


def test_a_curve_gives_a_columns_effect_in_its_own_units():
    rng, rows = np.random.default_rng(0), 3000
    area, missing = rng.uniform(20, 200, rows), rng.random(rows) < 0.1
    town = rng.choice([HOSTILE, "東京", *"abcdefghijkl"], rows, p=[0.02, 0.02, *[0.08] * 12])
    sold, seen = np.datetime64("2020-01-06") + rng.integers(1400, size=(2, rows))
    y = (
        np.where(missing, 300, area)
        + 200 * (town == HOSTILE)
        - 200 * (town == "東京")
        + rng.normal(0, 5, rows)
    )
    y += sold.astype(int) / 20 + 40 * np.is_busday(seen)
    sold[:60] = np.datetime64("9999-12-31")
    columns = {"area": np.where(missing, np.nan, area), HOSTILE: town, "sold": sold, "seen": seen, "y": y}
    record = fitted(columns, members=1).record
    found = curves(record)
    assert next(iter(found)) == "area"
    assert np.polyfit(*zip(*means(found["area"]["points"]).items(), strict=True), 1)[0] == pytest.approx(
        1, 0.1
    )
    assert means(found["area"]["apart"])["missing"] == pytest.approx(300 - 129, 0.1)
    towns = means(found[HOSTILE]["points"])
    assert towns[HOSTILE] - towns["東京"] == pytest.approx(400, 0.1)
    assert (found["sold"]["by"], found["seen"]["by"]) == ("date", "weekday")
    assert list(means(found["sold"]["apart"])) == ["others"]
    days = means(found["seen"]["points"])
    assert days[4] - days[5] == pytest.approx(40, 0.2)
    page = as_page("", section(record))
    assert "<b>" not in page and "&lt;b&gt;$\\x{$|*" in page and "is '東京'" in page
    assert page.count("<img") == 1


@pytest.mark.parametrize(
    ("columns", "says"),
    [
        ({"x": np.arange(8.0), "c": list("aabbccdd"), "y": [0, 1] * 4}, "log odds of '1'"),
        ({"x": np.arange(600) % 7 * 1e-9, "y": np.arange(600) % 7}, "4 commonest classes"),
        ({"x": 1e15 + np.arange(600) % 3, "y": [["a"], ["b"], []] * 200}, "likeliest label"),
        ({"x": [[0.0, 1.0], [1.0, 0.5]] * 50, "y": [0, 1] * 50}, "100.0%"),
    ],
)
def test_few_rows_many_classes_and_odd_columns_make_a_section(columns, says):
    assert says in as_page("", section(fitted(columns, hidden=4, steps=3).record))


def test_a_record_of_an_earlier_release_has_none():
    assert section({"classes": ["a", "b"]}) == ""
