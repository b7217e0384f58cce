"""With a time column, the figure comes from later rows, and the saved Θ learns them too."""

import numpy as np
import pytest

from business import drawn, loss, plain, taken
from samples import fitted


def launch(seed, first_day=0, rows=8000):
    """A channel opens for the last 20 of 300 days, and its customers behave in the opposite way."""
    rng = np.random.default_rng(seed)
    day, x = np.sort(rng.integers(first_day, 300, rows)), rng.normal(size=rows)
    app = (day >= 280) & (rng.random(rows) < 0.6)
    return {
        "day": np.datetime64("2025-01-01") + day,
        "channel": np.where(app, "app", rng.choice(["phone", "mail"], rows)),
        "x": x,
        "y": drawn(np.where(app, 2.5, -1.5) + x, rng),
    }


@pytest.mark.parametrize("settings", [{}, {"hidden": 8}], ids=["ensemble", "single"])
def test_the_newest_rows_judge_a_backtest_and_then_reach_theta(settings):
    result = fitted(launch(0), time="day", **settings)
    assert loss(result.model, launch(1, 280)) < 0.42
    assert result.record["metrics_on"] == "later" and result.record["metrics"]["log_loss"] > 0.5
    assert not result.record["suggested_time"]


def test_where_nothing_changes_the_backtest_is_the_loss_on_new_rows():
    result = fitted(plain(0, 5000) | {"t": np.arange(5000) // 10}, time="t", ignore="t", members=2)
    low, high = result.record["metrics"]["log_loss_interval"]
    assert low - 0.01 < loss(result.model, plain(1, 20_000)) < high + 0.01


def test_a_date_is_suggested_as_the_time_only_if_it_orders_the_rows():
    rows, order = launch(0, rows=1000), np.arange(1000)
    orders = order, order[::-1], np.random.default_rng(0).permutation(order)
    records = [fitted(taken(rows, each), hidden=4, steps=1).record for each in orders]
    assert [record["suggested_time"] for record in records] == ["day", "day", ""]
