"""Scoring a lake table or a query leaves one score for each live row, and rows that did not change keep theirs."""

import shutil
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from homes import housed, iceberg_table
from nncore.errors import Unfinished, UserError
from nncore.features.columns import ColumnSpec
from nncore.model import Model
from nncore.run import Run
from nncore.scoring import layout, matching
from nncore.scoring.digests import row_digests
from nncore.spec import Pipeline
from nncore.store.folder import Folder
from nncore.store.served import count_unscored
from store.kit import Site, rows
from thetapipe import flows
from thetapipe.reports.report import sentences

deltalake = pytest.importorskip("deltalake")


def by_id(site):
    table = site.read()
    found = {row["id"]: row for row in table.to_pylist()}
    assert len(found) == len(table)
    return found


def edited(table, ids):
    return table.set_column(1, "a", [table["a"].to_numpy() + np.isin(table["id"], ids)])


class Delta:
    def __init__(self, folder):
        self.path = str(folder / "lake")
        self.settings = {"data": self.path}

    def append(self, table, **options):
        deltalake.write_deltalake(self.path, table, mode="append", **options)

    def overwrite(self, table):
        deltalake.write_deltalake(self.path, table, mode="overwrite", schema_mode="overwrite")

    def delete(self, condition):
        deltalake.DeltaTable(self.path).delete(condition)

    def update(self, id):
        deltalake.DeltaTable(self.path).update({"a": "a + 1"}, predicate=f"id = {id}")

    def compact(self):
        (table := deltalake.DeltaTable(self.path)).optimize.compact()
        table.vacuum(0, dry_run=False, enforce_retention_duration=False)

    def live(self):
        return pa.concat_tables(map(pq.read_table, deltalake.DeltaTable(self.path).file_uris()))


class Iceberg:
    def __init__(self, folder):
        self.table = iceberg_table(folder, rows([]).schema)
        self.settings = {"data": self.table.location()}
        self.append, self.overwrite, self.delete = self.table.append, self.table.overwrite, self.table.delete

    def update(self, id):
        self.table.overwrite(edited(self.table.scan(f"id = {id}").to_arrow(), [id]), f"id = {id}")

    def compact(self):
        self.overwrite(self.live())

    def live(self):
        return self.table.scan().to_arrow()


class Query:
    """The rows come in another order each time."""

    def __init__(self, folder):
        self.path, self.rng = folder / "warehouse.duckdb", np.random.default_rng(0)
        self.settings = {"data": f"duckdb:///{self.path}", "query": "FROM customers"}

    def overwrite(self, table):
        with duckdb.connect(self.path) as connection:
            connection.register("given", table.take(self.rng.permutation(len(table))))
            connection.execute("CREATE OR REPLACE TABLE customers AS FROM given")


@pytest.fixture
def lake(local, tmp_path):
    local.champion()
    return Delta(tmp_path)


@pytest.fixture
def query(local, tmp_path):
    local.champion()
    return Query(tmp_path)


@pytest.mark.parametrize("kind", [Delta, Iceberg])
@pytest.mark.parametrize("pile", [2, 32])
def test_scores_match_the_live_rows_through_every_change(local, tmp_path, monkeypatch, kind, pile):
    monkeypatch.setattr(layout, "PILE", pile)
    monkeypatch.setattr(matching, "PARTITION_ROWS", 16)
    lake, before, inputs, served = kind(tmp_path), {}, {}, 0
    changes = [
        *(lambda k=k: lake.append(rows(range(k, k + 10))) for k in (0, 10, 20, 30)),
        lambda: lake.update(12),
        lambda: lake.delete("id in (3, 4, 25)"),
        lambda: lake.delete("id >= 30"),
        lake.compact,
        lambda: lake.append(rows([3, 50])),
        lambda: lake.overwrite(edited(rows(range(19, 4, -1)), [7])),
    ]
    for change in changes:
        version = local.champion(len(before))
        change()
        result = local.score(**lake.settings, keep=["a"])
        live, now = {row["id"]: row["a"] for row in lake.live().to_pylist()}, by_id(local)
        assert {id: row["a"] for id, row in now.items()} == live
        same = {id for id in live if inputs.get(id) == live[id]}
        assert all(now[id] == before[id] if id in same else now[id]["model_version"] == version for id in now)
        served += len(live) - len(same)
        record = local.served("id", "scored_at")
        assert (result["rows"], len(record), len(set(record))) == (len(live) - len(same), served, served)
        assert result["rows_of_older_versions"] == len(same)
        assert result["rows_superseded"] == len(before) - len(same)
        assert local.complete
        before, inputs = now, live
    assert list(result["snapshots"]) == [lake.settings["data"].removeprefix("file://")]
    assert list(before[5]) == [
        "id",
        "a",
        "prediction",
        "probability_no",
        "probability_yes",
        "model_version",
        "scored_at",
    ]


def test_an_unchanged_table_is_not_read_and_an_append_reads_only_its_files(local, lake):
    lake.append(rows(range(5)))
    local.score(**lake.settings)
    for file in Path(lake.path).glob("*.parquet"):
        file.write_bytes(b"never opened again")
    state = Path(local.out, "_thetapipe/state.json").stat()
    assert (local.score(**lake.settings)["rows"], count_unscored(Folder.at(local.out), [lake.path])) == (0, 0)
    assert Path(local.out, "_thetapipe/state.json").stat().st_mtime_ns == state.st_mtime_ns
    lake.append(rows([5]))
    assert count_unscored(Folder.at(local.out), [lake.path]) == 1
    assert (local.score(**lake.settings)["rows"], len(local.read())) == (1, 6)


def test_rows_that_are_shuffled_between_files_keep_their_scores(site, tmp_path):
    site.champion()
    lake, ids = Delta(tmp_path), np.arange(60)
    lake.append(rows(ids, day=ids % 3), partition_by="day")
    site.score(**lake.settings)
    before = by_id(site)
    for days in (ids % 4, ids // 30):
        deltalake.write_deltalake(lake.path, rows(ids, day=days), mode="overwrite", partition_by="day")
        assert (site.score(**lake.settings)["rows_unchanged"], by_id(site)) == (60, before)
    assert not [name for name in site.files() if "superseded" in name]
    assert len([name for name in site.files() if "digests" in name]) == 2


def test_the_same_rows_get_the_same_scores_from_every_home(house, tmp_path, trained):
    model, table, expected = trained
    settings = house(table) | {"out": str(tmp_path / "out"), "where": "visits > 2"}
    result = flows.scoring(Pipeline(model=model, score=settings), Run())
    found = pq.read_table(tmp_path / "out").drop_columns("scored_at")
    assert found.set_column(0, "id", found["id"].cast(pa.int64())).sort_by("id").to_pylist() == expected
    assert result["left_out"] == {"where": len(table) - len(expected)}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("trained"), np.random.default_rng(0)
    spend, plan = rng.normal(size=600).round(3), rng.choice(["free", "plus", "pro"], 600)
    joined = np.datetime64("2025-01-01") + rng.integers(0, 700, 600)
    table = pa.table(
        {"id": range(600), "spend": spend, "plan": plan, "visits": rng.integers(0, 30, 600), "joined": joined}
    ).append_column("left", [spend + (plan == "free") + rng.normal(size=600) > 0.3])
    data = housed("parquet", table, folder)
    job = Pipeline(
        model=str(folder / "model"),
        train=data | {"label": "left", "id": "id", "hidden": [4], "lambda": 1},
        score=data | {"out": str(folder / "out"), "where": "visits > 2"},
    )
    flows.training(job, Run())
    flows.scoring(job, Run())
    return job.model, table, pq.read_table(folder / "out").drop_columns("scored_at").to_pylist()


def test_a_partition_or_a_condition_is_no_broken_feed_but_an_empty_column_is(tmp_path, trained):
    model, table, _ = trained
    lake, site = Delta(tmp_path), Site(tmp_path)
    lake.append(table, partition_by="plan")

    def score(**settings):
        return flows.scoring(Pipeline(model=model, score=lake.settings | {"out": site.out} | settings), Run())

    assert score()["rows"] == 600
    lake.overwrite(table)
    assert score(where="plan = 'free'")["rows"] == 0
    score()
    before = by_id(site)
    lake.overwrite(table.set_column(1, "spend", pa.nulls(600, pa.float64())))
    for _ in range(2):
        with pytest.raises(Unfinished, match="held back"):
            score()
        assert (by_id(site), site.complete) == (before, False)
    lake.overwrite(table)
    assert (score()["rows"], by_id(site), site.complete) == (0, before, True)


def test_a_sorting_compaction_is_no_broken_feed_but_a_part_that_turns_constant_is(tmp_path, trained):
    model, table, _ = trained
    lake, site, ids = Delta(tmp_path), Site(tmp_path), np.arange(3000)
    table = pa.concat_tables([table] * 5).set_column(0, "id", [ids])
    job = Pipeline(model=model, score=lake.settings | {"out": site.out})

    def rewrite(table, part):
        lake.overwrite(table.filter(part))
        lake.append(table.filter(~part))

    lake.overwrite(table)
    flows.scoring(job, Run())
    before = by_id(site)
    rewrite(table, table["plan"].to_numpy() == "free")
    assert flows.scoring(job, Run())["rows_unchanged"] == 3000
    rewrite(table.set_column(1, "spend", [table["spend"].to_numpy() * (ids < 2000)]), ids < 2000)
    with pytest.raises(Unfinished, match="stay as they were"):
        flows.scoring(job, Run())
    assert by_id(site) == before


@pytest.mark.parametrize(
    "fault", [lambda spend: spend * np.nan, lambda spend: spend * 1000], ids=["empty", "unit"]
)
def test_a_few_broken_new_rows_hold_a_query_back_but_unusual_ones_do_not(tmp_path, trained, fault):
    model, table, _ = trained
    query, site, ids = Query(tmp_path), Site(tmp_path), np.arange(3000)
    table = pa.concat_tables([table] * 5).set_column(0, "id", [ids])
    job, spend = Pipeline(model=model, score=query.settings | {"out": site.out}), table["spend"].to_numpy()
    of_one_plan = (table["plan"].to_numpy() == "free") & (ids < 400)

    query.overwrite(table.filter(~of_one_plan))
    flows.scoring(job, Run())
    query.overwrite(table)
    assert flows.scoring(job, Run())["rows"] == of_one_plan.sum()

    before, new = by_id(site), table[:120].set_column(0, "id", [ids[:120] + 3000])
    query.overwrite(pa.concat_tables([table, new.set_column(1, "spend", [fault(spend[:120])])]))
    with pytest.raises(Unfinished, match="Among the new and changed rows, spend"):
        flows.scoring(job, Run())
    assert by_id(site) == before
    query.overwrite(pa.concat_tables([table, new]))
    assert flows.scoring(job, Run())["rows"] == 120


def test_where_takes_scores_away_and_brings_rows_back(local, lake):
    lake.append(rows(range(10)))
    result = local.score(**lake.settings, where="id < 6")
    assert "`where` left out 4 rows." in sentences("score", result)
    before = by_id(local)
    result = local.score(**lake.settings, where="id > 3")
    assert (result["rows"], result["warnings"], sorted(by_id(local))) == (4, [], [4, 5, 6, 7, 8, 9])
    assert (by_id(local)[4], count_unscored(Folder.at(local.out), [lake.path])) == (before[4], 0)


def test_a_bad_file_leaves_a_rewritten_table_as_it_was_but_not_an_appended_one(local, lake):
    lake.append(rows(range(5)))
    local.score(**lake.settings)
    bad = rows([9]).set_column(1, "a", [[np.inf]])
    lake.append(bad)
    lake.append(rows([5]))
    with pytest.raises(Unfinished, match="not a finite number"):
        local.score(**lake.settings)
    assert len(before := by_id(local)) == 6
    lake.update(1)
    with pytest.raises(Unfinished, match="stay as they were"):
        local.score(**lake.settings)
    assert by_id(local) == before
    lake.delete("id = 9")
    assert (local.score(**lake.settings)["rows"], len(by_id(local)), local.complete) == (1, 6, True)


@pytest.mark.parametrize("home", ["lake", "query"])
def test_a_source_that_comes_back_empty_is_held(local, request, home):
    (source := request.getfixturevalue(home)).overwrite(rows(range(5)))
    local.score(**source.settings)
    before = by_id(local)
    source.overwrite(rows([]))
    for _ in range(2):
        with pytest.raises(Unfinished, match="no row to score, and had 5"):
            local.score(**source.settings)
    assert (by_id(local), local.complete) == (before, False)
    source.overwrite(rows(range(5)))
    assert (local.score(**source.settings)["rows"], by_id(local)) == (0, before)
    source.overwrite(rows([]))
    local.score(**source.settings, drift="warn")
    assert (len(local.read()), local.score(**source.settings)["rows"], local.complete) == (0, 0, True)


def test_repeated_and_missing_ids_each_get_a_score(local, query):
    def table(ids):
        return rows([id or 0 for id in ids]).set_column(0, "id", [ids])

    query.overwrite(table([1, 1, 1, None, None, 2]))
    local.score(**query.settings)
    query.overwrite(table([1, 1, None, 2, 2]))
    result = local.score(**query.settings)
    assert (result["rows"], result["rows_unchanged"], result["rows_superseded"]) == (1, 4, 2)
    assert sorted(local.column(), key=str) == [1, 1, 2, 2, None]
    assert count_unscored(Folder.at(local.out), [query.settings["data"]]) == 0


def test_without_an_id_a_changed_file_is_scored_again(local, lake):
    local.champion(id="")
    for ids in ([1, 2], [3, 4]):
        lake.append(rows(ids))
    local.score(**lake.settings)
    lake.delete("id = 1")
    assert (local.score(**lake.settings)["rows"], len(local.read())) == (1, 3)


def test_a_champion_with_other_columns_leaves_unchanged_rows_and_a_rollback_replaces_its_own(local, query):
    query.overwrite(table := rows(range(6), c=np.arange(6.0)))
    local.score(**query.settings)
    other = Model.from_weights([np.ones((1, 3), np.float32)], ["a", "c"], ["no", "yes"])
    local.registry.promote(local.registry.commit(replace(other, id="id"), {}), "test")
    for changed in ([0], [0, 1]):
        query.overwrite(edited(table, changed))
        assert local.score(**query.settings)["rows"] == 1
    local.registry.rollback("test")
    assert (local.score(**query.settings)["rows"], set(local.column("model_version"))) == (2, {1})
    local.champion(5)
    assert [local.score(**query.settings, rescore=True)["rows"] for _ in range(2)] == [6, 0]
    query.overwrite(edited(table, [0]))
    assert local.score(**query.settings, model="@3")["rows"] == 1


def test_a_table_that_moved_or_replaced_files_is_not_doubled(local, lake, tmp_path):
    local.put("export.parquet", rows(range(4)))
    local.score()
    lake.append(rows(range(4)))
    assert "takes the place" in local.score(**lake.settings)["warnings"][0]
    before = by_id(local)
    shutil.move(lake.path, tmp_path / "moved")
    assert (local.score(data=str(tmp_path / "moved"))["rows"], by_id(local)) == (0, before)


def test_lost_digests_and_parts_cost_only_a_new_score(local, query):
    query.overwrite(rows(range(4)))
    local.score(**query.settings)
    for pattern in ("_thetapipe/digests/*", "*.parquet"):
        next(Path(local.out).glob(pattern)).unlink()
        query.overwrite(rows(range(4)))
        assert (local.score(**query.settings)["rows"], len(by_id(local))) == (4, 4)


@pytest.mark.parametrize("step", range(8))
def test_a_crash_while_publishing_loses_and_doubles_nothing(local, query, monkeypatch, step):
    query.overwrite(rows(range(6)))
    local.score(**query.settings)
    before, calls = by_id(local), iter(range(99))
    query.overwrite(edited(rows(range(1, 7)), [2]))
    place = Folder.place

    def dying(self, draft, name, **options):
        if not name.endswith("last.json") and next(calls) == step + 3:
            raise KeyboardInterrupt
        place(self, draft, name, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Folder, "place", dying)
        local.score(**query.settings)
    assert len(set(served := local.served("id", "scored_at"))) == len(served) >= 6
    local.score(**query.settings)
    assert [id for id, row in sorted(by_id(local).items()) if row != before.get(id)] == [2, 6]
    assert (len(local.read()), len(local.served("id"))) == (6, 8)


@pytest.mark.parametrize(
    "values",
    [
        [2**60, 2**60 + 1, 0, None],
        [0.0, 1e-300, None],
        ["", "a", None],
        [True, False, None],
        [b"\xff", b"", None],
        [Decimal("1.10"), Decimal("1.11")],
        [[1, 2], [2, 1], [1, None, 2], None],
        [{"x": 1, "y": 2}, {"x": 2, "y": 1}],
        pa.array(["b", "a", None]).dictionary_encode(),
        pa.array([1, 2, None], pa.timestamp("ns")),
    ],
)
def test_each_value_has_a_digest_of_its_own(values):
    spec, array = ColumnSpec("x", "raw"), pa.array(values)
    digests = row_digests([spec], {spec: array}, len(array))
    assert len(set(digests)) == len(array)
    assert list(row_digests([spec], {spec: array[1:]}, len(array) - 1)) == list(digests[1:])


def test_threshold_is_applied_and_each_rerun_says_how_to_apply_another(local):
    local.champion()
    local.put("a.parquet", rows(range(20)))
    assert local.score(threshold=0.001)["threshold"] == 0.001
    assert set(local.column("prediction")) == {"yes"}
    for _ in range(2):
        assert any("--rescore" in line for line in sentences("score", local.score(threshold=0.999)))
    assert not local.score(threshold=0.999, rescore=True)["other_settings"]
    assert set(local.column("prediction")) == {"no"}
    local.champion(classes=("a", "b", "c"))
    with pytest.raises(UserError, match="two classes"):
        local.score(threshold=0.2, rescore=True)
