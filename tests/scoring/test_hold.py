"""A broken feed is held back, in large inputs or in tiny ones, and the other inputs go on."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nncore.errors import Unfinished
from nncore.run import Run
from nncore.spec import Pipeline
from nncore.store.folder import Folder
from nncore.store.registry import Registry
from nncore.store.served import condition
from thetapipe.flows import training as train
from thetapipe.reports.report import markdown

FAULTS = {
    "empty": lambda income: pa.nulls(len(income), pa.float64()),
    "constant": lambda income: np.full(len(income), 50.0),
    "scaled": lambda income: income * 10,
    "shifted": lambda income: income + 25,
    "": lambda income: income,
}


def customers(first, count, fault=""):
    rng = np.random.default_rng(first)
    income, age, regions = rng.normal(50, 10, count), rng.normal(size=count), rng.integers(0, 3, count)
    y = (income - 50) / 5 + age + 2 * (regions - 1) + rng.normal(size=count) > 0
    names = np.array(["north", "south", "east"])[regions]
    columns = {"id": np.arange(count) + first, "income": FAULTS[fault](income), "age": age, "region": names}
    return pa.table(columns | {"y": y})


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    home = tmp_path_factory.mktemp("hold")
    pq.write_table(customers(10**6, 3000), home / "rows.parquet")
    settings = {"data": str(home / "rows.parquet"), "label": "y", "id": "id", "hidden": 0}
    train(Pipeline(model=str(home / "model"), train=settings), Run())
    return Registry(home / "model").load(1)


@pytest.fixture
def shop(local, model):
    local.registry.commit(model, {})
    return local


def failed(site, **settings):
    with pytest.raises(Unfinished, match="held back") as failure:
        site.score(**settings)
    return failure.value.result


def names(result):
    return sorted(os.path.basename(each["file"]) for each in result["held"])


def test_a_broken_feed_is_held_back_and_the_run_fails_while_other_inputs_are_published(site, model):
    site.registry.commit(model, {})
    site.put("sound.parquet", customers(0, 5000))
    site.put("broken.parquet", customers(5000, 300, "empty"))
    result = failed(site)
    assert (result["files_held"], names(result), result["published"]) == (1, ["broken.parquet"], True)
    assert "income" in result["held"][0]["reason"] and [each["broken"] for each in result["drift"]] == [True]
    assert (site.served("id"), site.complete) == ([(id,) for id in range(5000)], False)
    assert [vars(each) for each in condition(Folder.at(site.out)).held] == result["held"]
    assert "broken feed" in markdown("Scoring", {"score": result})
    site.put("broken.parquet", customers(5000, 300))
    assert (site.score()["rows"], site.complete, condition(Folder.at(site.out)).held) == (300, True, [])


def test_a_held_input_is_not_opened_again(shop, monkeypatch):
    shop.put("a.parquet", customers(0, 300, "empty"))
    first = failed(shop)
    monkeypatch.delattr("nncore.sources.File.open")
    monkeypatch.delattr(Registry, "load")
    again = failed(shop)
    assert (again["held"], again["drift"][0], again["published"]) == (first["held"], first["drift"][0], False)


@pytest.mark.parametrize("release", [{"drift": "warn"}, {"drift_exempt": ["income"]}])
def test_a_warning_or_an_exemption_releases_an_input_for_good(shop, release):
    shop.put("a.parquet", customers(0, 300, "empty"))
    reason = failed(shop)["held"][0]["reason"]
    result = shop.score(**release)
    assert (result["rows"], reason in result["warnings"]) == (300, "drift" in release)
    assert (shop.score()["files_held"], shop.complete) == (0, True)


def test_a_file_that_turns_broken_keeps_its_served_scores_until_it_is_removed(shop):
    shop.put("a.parquet", customers(0, 300))
    shop.score()
    served = shop.read()
    shop.put("a.parquet", customers(300, 300, "empty"))
    assert (failed(shop)["published"], shop.read()) == (False, served)
    shop.move("in/a.parquet", "a.parquet")
    assert (shop.score()["files_held"], shop.read(), shop.complete) == (0, served, True)


def test_only_block_holds_strong_drift_and_it_holds_no_other_input(shop):
    shop.put("shifted.parquet", customers(0, 1000, "shifted"))
    shop.put("sound.parquet", customers(1000, 1000))
    assert (names(failed(shop, drift="block")), len(shop.read())) == (["shifted.parquet"], 1000)
    result = shop.score()
    assert (result["rows"], result["drift"][0]["strong"], result["drift"][0]["broken"]) == (1000, True, False)


@pytest.mark.parametrize("fault", ["empty", "constant", "scaled"])
@pytest.mark.parametrize(
    ("rows", "name", "is_broken"),
    [
        (1, lambda k: f"{'web' if k % 2 else 'till'}-{k:03}", lambda k: k % 2),
        (2, lambda k: f"{k:03}", lambda k: k >= 85),
        (5, lambda k: f"{k:03}", lambda k: k % 2),
    ],
    ids=["one of two feeds", "from some time on", "among sound ones"],
)
def test_tiny_files_are_judged_together_and_told_apart(shop, fault, rows, name, is_broken):
    for k in range(160):
        shop.put(f"{name(k)}.parquet", customers(k * rows, rows, fault if is_broken(k) else ""))
    assert names(failed(shop)) == sorted(f"{name(k)}.parquet" for k in range(160) if is_broken(k))


@pytest.mark.parametrize("drift", ["hold", "block"])
def test_sound_tiny_files_pass_though_some_lack_a_value(shop, drift):
    for k in range(150):
        shop.put(f"{k}.parquet", customers(k, 1, "" if k % 75 else "empty"))
    assert shop.score(drift=drift)["rows"] == 150


def test_a_tiny_file_stays_held_by_itself_under_another_name_and_a_new_champion(shop, model):
    for k in range(60):
        shop.put(f"{k}.parquet", customers(2 * k, 2, "empty"))
    assert failed(shop)["files_held"] == 60
    shop.put("60.parquet", customers(200, 2, "empty"))
    shop.put("61.parquet", customers(202, 2))
    assert (failed(shop)["files_held"], shop.column()) == (61, [202, 203])
    assert shop.score(data=f"{shop.root}/in/61.parquet")["files_held"] == 0
    shop.move("in/0.parquet", "in/renamed.parquet")
    for path in Path(shop.root, "in").glob("[0-9]*"):
        path.unlink()
    shop.registry.promote(shop.registry.commit(model, {}), "test")
    assert names(failed(shop)) == ["renamed.parquet"]


def test_a_feed_that_brings_a_few_rows_a_run_is_caught(shop):
    with pytest.raises(Unfinished, match="income"):
        for k in range(60):
            shop.put(f"{k}.parquet", customers(3 * k, 3, "constant" if k >= 5 else ""))
            shop.score()
    shop.put("99.parquet", customers(1000, 3))
    assert (failed(shop)["files_held"], shop.column()[-1]) == (1, 1002)


def test_a_column_that_a_hive_folder_gives_is_not_constant(shop):
    shop.put("income=50/a.parquet", customers(0, 1000).drop_columns("income"))
    assert shop.score()["files_held"] == 0


def test_files_of_one_customer_each_are_alike_by_nature(shop):
    for k in range(100):
        shop.put(f"{k}.parquet", pa.concat_tables([customers(k, 1, "" if k % 10 else "empty")] * 8))
    assert shop.score()["rows"] == 800
