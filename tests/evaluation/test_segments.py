"""`by` gives the figures of each segment, for any column, on whole rows and on served scores."""

import numpy as np
import pandas as pd
import pytest

from nncore.errors import UserError
from nncore.evaluation import segments
from nncore.run import Run
from nncore.spec import Pipeline
from samples import evaluate_job, score_job, train_job
from thetapipe import flows

OTHER_COLUMNS = ["region", "day", "store_id", "spend", "size", "flag", "empty", "taken"]


def sales(seed, rows=2000):
    rng = np.random.default_rng(seed)
    u = rng.normal(size=rows)
    day = pd.Series(pd.Timestamp("2026-01-01") + pd.to_timedelta(rng.integers(300, size=rows), "D"))
    return pd.DataFrame(
        {
            "id": np.arange(rows) + seed * rows,
            "u": u,
            "region": rng.choice(["north", "south", "North", None], rows, p=[0.5, 0.3, 0.1, 0.1]),
            "day": day.where(np.arange(rows) > 2, pd.Timestamp("2200-12-31")).where(
                np.arange(rows) < rows - 5
            ),
            "store_id": rng.integers(60, size=rows),
            "spend": np.where(rng.random(rows) < 0.6, 0, rng.lognormal(3, 1, rows).round(2)),
            "size": rng.choice([0.5, 1.1, np.nan], rows),
            "flag": u > 0,
            "empty": None,
            "taken": day.dt.to_period("M").dt.start_time,
            "y": (100 + 30 * u + rng.normal(0, 10, rows)).round(2),
        }
    )


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    home = tmp_path_factory.mktemp("shop")
    sales(0)[["id", "u", "y"]].to_parquet(home / "train.parquet")
    train_job(home, str(home / "train.parquet"), id="id", hidden=4, members=2)
    (rows := sales(1)).to_parquet(home / "rows.parquet")
    rows.to_csv(home / "rows.csv", index=False)
    rows[["id", "y"]].to_csv(home / "outcomes.csv", index=False)
    score_job(home, str(home / "rows.csv"), "of csv", keep=OTHER_COLUMNS)
    scores = score_job(home, str(home / "rows.parquet"), keep=OTHER_COLUMNS)[1].to_pandas()
    return home, rows.join(scores.filter(like="prediction"))


def table(home, by, data="rows.parquet", scores=""):
    result = evaluate_job(home, str(home / data), by=by, scores=scores and str(home / scores))
    return pd.DataFrame(result["by_segment"]).set_index("segment")[["rows", "rmse", "coverage"]]


def expected(rows, keys):
    covered = rows.y.between(rows.prediction_low, rows.prediction_high)
    groups = pd.DataFrame({"squares": (rows.prediction - rows.y) ** 2, "covered": covered}).groupby(keys)
    return {key: pytest.approx([len(g), g.squares.mean() ** 0.5, g.covered.mean()]) for key, g in groups}


KEYS = {
    "region": lambda column: column.str.lower(),
    "day": lambda column: column.dt.strftime("%Y-%m").replace("2200-12", "(others)"),
    "store_id": lambda column: column.astype(str),
    "size": lambda column: column.map({0.5: "0.5", 1.1: "1.1"}),
    "flag": lambda column: column.map({True: "true", False: "false"}),
    "taken": lambda column: column.dt.strftime("%Y-%m-%d"),
    "empty": lambda column: column,
}


@pytest.mark.parametrize("by", KEYS)
def test_each_way_gives_what_pandas_does(shop, by):
    home, rows = shop
    for data, scores in [
        ("rows.parquet", ""),
        ("rows.csv", ""),
        ("rows.csv", "scores"),
        ("outcomes.csv", "scores"),
        ("outcomes.csv", "of csv"),
    ]:
        found = {name.lower(): [*row] for name, row in table(home, by.upper(), data, scores).iterrows()}
        assert found == expected(rows, KEYS[by](rows[by]).fillna("(missing)")), (data, scores)


@pytest.mark.parametrize("by", ["u", "spend", "y"])
def test_many_numbers_are_cut_into_the_ranges_that_their_names_say(shop, by):
    home, rows = shop
    found = table(home, by)
    cuts = [float(name.split()[0]) for name in found.index[1:]]
    keys = found.index[np.searchsorted(cuts, rows[by], "right")]
    assert {name: [*row] for name, row in found.iterrows()} == expected(rows, keys)
    assert len(found) == (10 if by != "spend" else 5) and found.rows.min() > 150


def test_rare_values_share_a_segment_and_a_wrong_name_is_told(shop, monkeypatch):
    home, rows = shop
    monkeypatch.setattr(segments, "MOST_SEGMENTS", 7)
    found = table(home, "store_id")
    assert len(found) == 8 and found.rows["(others)"] == rows.store_id.value_counts().iloc[7:].sum()
    for scores in ("", "scores"):
        with pytest.raises(UserError, match=r"`by` names 'regoin'.*'region'"):
            table(home, "regoin", scores=scores)


def test_served_amounts_on_s3_get_the_figures_of_running_the_version(shop, s3_server):
    home, rows = shop
    job = Pipeline(
        model=f"{s3_server}/model",
        train={"data": str(home / "train.parquet"), "label": "y", "id": "id", "hidden": 4, "members": 2},
        score={"data": str(home / "rows.parquet"), "out": f"{s3_server}/scores", "keep": "region"},
        evaluate={"data": str(home / "outcomes.csv"), "by": "region"},
    )
    *_, served = (flow(job, Run()) for flow in (flows.training, flows.scoring, flows.evaluation))
    direct, keys = evaluate_job(home, str(home / "rows.csv")), ("rmse", "mae", "r2", "guess_rmse", "coverage")
    assert [served[key] for key in keys] == pytest.approx([direct[key] for key in keys])
    assert served["served"] and len(served["by_segment"]) == 3 and 0.87 < served["coverage"] < 0.93
    assert served["guess_rmse"] == pytest.approx(((rows.y - sales(0).y.mean()) ** 2).mean() ** 0.5)
