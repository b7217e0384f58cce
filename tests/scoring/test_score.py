"""The output's format, and what each kind of change to inputs and model does to it."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nncore.errors import UserError
from nncore.features.columns import ColumnSpec
from nncore.run import Run
from nncore.scoring import piece as score_piece
from nncore.sources import parquet
from nncore.store.scores import prune_superseded
from store.kit import rows, small_model


def test_the_output_has_a_row_for_each_input_row_in_order(site, monkeypatch):
    monkeypatch.setattr(parquet, "PIECE_ROWS", 10)
    monkeypatch.setattr(score_piece, "MAX_CELLS", 14)
    site.champion(id="")
    table = rows(range(25), note=[f"n{k}" for k in range(25)])
    site.put("day/a.parquet", table, row_group_size=10)
    began = datetime.now(UTC)
    result = site.score(keep=["note"], raw=True)
    [time] = set(site.column("scored_at"))
    assert began <= time <= datetime.now(UTC)
    assert (result["version"], result["rows"], result["published"], site.complete) == (1, 25, True, True)
    scored = small_model().score({ColumnSpec(name, "number"): table[name].chunk(0) for name in "ab"})
    yes = pytest.approx(scored.probabilities[:, 1].tolist(), abs=1e-6)
    assert list(site.read().to_pydict().items()) == [
        ("source_file", ["day/a.parquet"] * 25),
        ("source_row", list(range(25))),
        ("note", table["note"].to_pylist()),
        ("prediction", scored.prediction.to_pylist()),
        ("probability_no", pytest.approx(scored.probabilities[:, 0].tolist(), abs=1e-6)),
        ("probability_yes", yes),
        ("h_yes", yes),
        ("model_version", [1] * 25),
        ("scored_at", [time] * 25),
    ]
    assert site.read().schema.field("source_file").type == pa.string()


@pytest.mark.parametrize(
    ("classes", "kind"), [(["-1", "1"], pa.int64()), (["false", "true"], pa.bool_()), ("pqr", pa.string())]
)
def test_predictions_have_the_labels_type(local, classes, kind):
    local.champion(classes=classes)
    local.put("a.parquet", rows(range(5)))
    local.score()
    assert local.read()["prediction"].type == kind


def test_ids_and_kept_columns_come_out_as_they_went_in(local):
    local.champion()
    ids = ["007", "7", "9007199254740993", "NA"]
    local.put("a.csv", "id,a,b\n" + "".join(f"{id},1.50,2\n" for id in ids))
    local.score(keep=["a", "id"])
    assert (local.column(), local.column("a")) == (ids, ["1.50"] * 4)


def test_columns_of_any_type_can_be_kept(local):
    local.champion()
    kept = {
        "map": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int8())),
        "struct": pa.array([{"x": 1.5, "y": ["a"]}, None]),
        "time": pa.array([1, None], pa.timestamp("ns", "Europe/Paris")),
        "big": pa.array([2**64 - 1, 0], pa.uint64()),
        "dotted.name": pa.array([None, -3], pa.int8()),
        "nothing": pa.nulls(2),
    }
    local.put("a.parquet", rows([1, 2], **kept, coded=pa.array(["u", "v"]).dictionary_encode()))
    local.score(keep=[*kept, "coded"])
    assert local.read().select(list(kept)).equals(pa.table(kept))
    assert local.column("coded") == ["u", "v"]


def test_a_kept_column_may_not_take_the_name_of_a_score(local):
    local.champion()
    local.put("a.parquet", rows([1], prediction=[0]))
    with pytest.raises(UserError, match="column 'prediction' of their own"):
        local.score(keep=["prediction"])


def test_only_new_and_changed_inputs_are_scored(site):
    site.champion()
    site.put("a.parquet", rows([1, 2]))
    site.put("b.parquet", rows([3]))
    assert [site.score()["rows"], site.score()["rows"]] == [3, 0]
    site.put("a.parquet", rows([1, 2]))
    site.put("b.parquet", rows([4]))
    site.put("c.parquet", rows([5, 6]))
    result = site.score()
    assert (result["rows"], result["files_scored"], result["files_skipped"]) == (3, 2, 1)
    assert sorted(site.column()) == [1, 2, 4, 5, 6]


def test_scored_files_are_not_opened_again(local, monkeypatch):
    local.champion()
    local.put("a.parquet", rows([1, 2]))
    local.score()
    os.utime(f"{local.root}/in/a.parquet", (0, 0))
    assert local.score()["rows"] == 0
    monkeypatch.delattr("nncore.sources.File.open")
    assert local.score()["files_skipped"] == 1


def test_five_parts_replaced_by_two_are_set_aside_until_pruned(site, monkeypatch):
    monkeypatch.setattr(parquet, "PIECE_ROWS", 2)
    site.champion()
    site.put("a.parquet", rows(range(10)), row_group_size=2)
    site.score()
    site.put("a.parquet", rows(range(4)), row_group_size=2)
    site.score()
    assert (site.column(), len(site.parts())) == ([0, 1, 2, 3], 2)
    assert len(site.files("out/_thetapipe/superseded")) == 5
    assert [prune_superseded(site.out), prune_superseded(site.out)] == [5, 0]
    assert site.column() == [0, 1, 2, 3]


@pytest.mark.parametrize("target", ["b.parquet", "done/a.parquet", "archived=2027-01-31/a.parquet"])
def test_a_renamed_file_is_not_scored_twice(site, target):
    site.champion(id="")
    site.put("a.parquet", rows([1, 2]))
    site.score()
    site.move("in/a.parquet", f"in/{target}")
    assert site.score()["rows"] == 0
    assert site.column("source_file") == [target] * 2
    site.put("a.parquet", rows([3]))
    assert site.score()["rows"] == 1
    assert site.column("source_file") == [target, target, "a.parquet"]
    assert prune_superseded(site.out) == 0


def test_a_file_moved_to_another_partition_is_scored_with_its_new_value(local):
    local.champion()
    local.put("store=01/a.parquet", rows([1]))
    local.score(keep=["store"])
    local.move("in/store=01/a.parquet", "in/store=1/a.parquet")
    local.score(keep=["store"])
    assert local.column("store") == ["1"]


def test_identical_files_that_are_both_there_are_two_inputs(site):
    site.champion(id="")
    for folder in ("jan", "feb"):
        site.put(f"{folder}/a.parquet", rows([1]))
        assert site.score(data=f"{site.root}/in/{folder}")["rows"] == 1
    assert len(set(site.column("source_file"))) == 2
    assert site.score()["rows"] == 0


def test_one_file_by_two_paths_is_one_input(local):
    local.champion()
    local.put("a.parquet", rows([1]))
    local.score()
    os.symlink(f"{local.root}/in", f"{local.root}/link")
    assert local.score(data=f"{local.root}/link")["rows"] == 0
    assert local.column() == [1]


@pytest.mark.parametrize(("rescore", "versions"), [(True, [1, 2, 2]), (False, [1, 1, 2])])
def test_a_new_champion_with_one_more_class(site, rescore, versions):
    site.champion(classes="pq")
    site.put("gone.parquet", rows([1]))
    site.put("stays.parquet", rows([2]))
    site.score()
    site.move("in/gone.parquet", "elsewhere/gone.parquet")
    site.champion(classes="pqr")
    site.put("new.parquet", rows([3]))
    site.score(rescore=rescore)
    table = site.read().sort_by("id").to_pydict()
    assert (table["id"], table["model_version"]) == ([1, 2, 3], versions)
    assert [p is None for p in table["probability_r"]] == [version == 1 for version in versions]


def test_the_output_follows_the_requested_version_and_settings(local):
    local.champion(0)
    local.champion(1)
    local.put("a.parquet", rows([1]))
    local.score()
    assert local.score(model="@1")["rows"] == 1
    assert local.score(model="@1", keep=["a"])["rows"] == 1
    assert local.column("model_version") == [1]


def test_a_retry_keeps_the_version_of_its_first_attempt(site):
    site.champion(0)
    site.put("a.csv", "id,a,b\n1,oops,2\n")
    run = Run()
    run.id = "first"
    with pytest.raises(UserError):
        site.score(run)
    site.champion(1)
    site.put("a.csv", "id,a,b\n1,1,2\n")
    assert site.score(run)["version"] == 1
    run.id = "second"
    assert site.score(run)["version"] == 2


@pytest.mark.parametrize(
    ("first", "second", "together"),
    [
        (pa.array([1], pa.int32()), pa.array([2.5]), [1.0, 2.5]),
        (pa.nulls(1), pa.array(["x"]), [None, "x"]),
        (pa.array([7]), pa.array(["007"]), ["7", "007"]),
        (pa.array([9007199254740993]), pa.array([2.5]), ["9007199254740993", "2.5"]),
    ],
)
@pytest.mark.parametrize("in_one_run", [True, False])
def test_kept_columns_of_two_types_are_widened_without_loss(local, first, second, together, in_one_run):
    local.champion()
    local.put("a.parquet", rows([1], k=first))
    if not in_one_run:
        local.score(keep=["k"])
    local.put("b.parquet", rows([2], k=second))
    local.score(keep=["k"])
    assert local.column("k") == together


def test_types_that_no_column_holds_are_refused(local):
    local.champion()
    local.put("a.parquet", rows([1], k=[[1, 2]]))
    local.score(keep=["k"])
    local.put("b.parquet", rows([2], k=[3]))
    with pytest.raises(UserError, match="'k' has types that no one column can hold"):
        local.score(keep=["k"])
    assert local.column("k") == [[1, 2]]


def test_every_reader_sees_the_same_rows(local):
    local.champion(classes="12")
    local.put("a.csv", "id,a,b\n1,1,1\n2,oops,1\n")
    local.score(rejects=0.5)
    local.put("a.csv", "id,a,b\n1,1,1\n2,oops,1\n3,1,1\n")
    local.score(rejects=0.5)
    local.champion(classes="pqr", id="")
    local.put("b.parquet", rows([4]))
    local.score(rescore=False, keep=["id"])
    expected = local.read()
    assert expected["id"].to_pylist() == ["1", "3", "4"]
    assert pd.read_parquet(local.out)["id"].tolist() == ["1", "3", "4"]
    connection = duckdb.connect()
    for pattern in ("*.parquet", "**/*.parquet"):
        found = connection.read_parquet(f"{local.out}/{pattern}")
        assert (found.columns, found.fetchall()) == (
            expected.column_names,
            [tuple(row.values()) for row in expected.to_pylist()],
        )


def test_an_empty_result_still_reads(local):
    local.champion()
    assert local.score()["warnings"] == ["There is no file to score."]
    local.put("a.csv", "id,a,b\n")
    assert local.score()["rows"] == 0
    assert local.read().to_pydict() == {
        name: []
        for name in ("id", "prediction", "probability_no", "probability_yes", "model_version", "scored_at")
    }
    assert local.complete
    local.put("b.parquet", rows([1]))
    local.score()
    assert (local.column(), len(local.parts())) == ([1], 1)


@pytest.mark.parametrize("data", ["inn", "in/*.csv"])
def test_a_misspelt_input_is_an_error(local, data):
    local.champion()
    with pytest.raises(UserError, match="No data file matches"):
        local.score(data=f"{local.root}/{data}")
    assert not os.path.exists(local.out)


def test_a_deleted_part_is_scored_again(local):
    local.champion()
    local.put("a.parquet", rows([1]))
    local.put("b.parquet", rows([2]))
    local.score()
    min(Path(local.out).glob("*.parquet")).unlink()
    assert local.score(rescore=False)["rows"] == 1
    assert sorted(local.column()) == [1, 2]


def test_a_parquet_file_that_is_being_copied_waits(site):
    site.champion()
    site.put("a.parquet", rows([1]))
    site.put("b.parquet", rows([2, 3]))
    whole = site.fs.cat_file(f"{site.root}/in/b.parquet")
    site.put("b.parquet", whole[:-20])
    result = site.score()
    assert (site.column(), site.complete, result["files_waiting"]) == ([1], False, 1)
    assert "b.parquet" in result["warnings"][0]
    site.put("b.parquet", whole)
    assert (site.score()["rows"], site.column(), site.complete) == (2, [1, 2, 3], True)


def test_a_csv_that_grows_between_runs_and_during_one_ends_up_right(local):
    local.champion()
    local.put("a.csv", "id,a,b\n1,1,1\n2,1,1")
    local.score(rescore=False)

    class Growing(Run):
        def progress(self, *_):
            local.put("a.csv", "id,a,b\n1,1,1\n2,1,15\n3,1,1\n4,1,1\n")

    local.put("a.csv", "id,a,b\n1,1,1\n2,1,15\n3,1,1\n")
    assert local.score(Growing(), rescore=False)["files_waiting"] == 1
    assert (local.column(), local.complete) == (["1", "2"], False)
    local.score(rescore=False, keep=["b"])
    assert (local.column(), local.column("b")) == (["1", "2", "3", "4"], ["1", "15", "1", "1"])


@pytest.mark.parametrize(
    ("data", "out"),
    [
        ("in", "in"),
        ("in", "in/scores"),
        ("in/a.parquet", "in"),
        ("in", "."),
        ("*/*.parquet", "out"),
        ("**/*.parquet", "x/y"),
        ("*", "out"),
    ],
)
def test_an_output_that_overlaps_the_input_is_refused(local, data, out):
    local.champion()
    local.put("a.parquet", rows([1]))
    before = local.files("")
    with pytest.raises(UserError, match="overlaps the input"):
        local.score(data=f"{local.root}/{data}", out=f"{local.root}/{out}")
    assert local.files("") == before


@pytest.mark.parametrize(
    ("data", "out"),
    [("in/*.csv", "in/scores"), ("in/**/*.csv", "in/scores"), ("in", "in/_scores"), ("in", "in2")],
)
def test_an_output_beside_the_input_is_fine(local, data, out):
    local.champion()
    local.put("a.csv", "id,a,b\n1,1,1\n")
    place = {"data": f"{local.root}/{data}", "out": f"{local.root}/{out}"}
    assert [local.score(**place)["rows"], local.score(**place)["rows"]] == [1, 0]


@pytest.mark.parametrize("name", ["notes.txt", "part-00000000.parquet", "_SUCCESS", "sub/x.parquet"])
def test_an_output_with_foreign_files_is_refused(site, name):
    site.champion()
    site.put("a.parquet", rows([1]))
    site.fs.pipe_file(f"{site.out}/{name}", b"mine")
    with pytest.raises(UserError, match="did not write"):
        site.score()
    assert site.files() == [name]


def test_an_output_that_is_a_file_is_refused(site):
    site.champion()
    site.put("a.parquet", rows([1]))
    site.fs.pipe_file(site.out, b"mine")
    with pytest.raises(UserError, match="Name a folder"):
        site.score()


def test_a_bucket_that_does_not_exist_is_named(s3):
    s3.champion()
    s3.put("a.parquet", rows([1]))
    with pytest.raises(UserError, match=r"s3://misspelt/out.*Create the bucket"):
        s3.score(out="s3://misspelt/out")


def test_a_state_in_a_newer_format_asks_for_an_upgrade(local):
    local.champion()
    local.score()
    Path(local.out, "_thetapipe/state.json").write_text('{"format": 3}')
    with pytest.raises(UserError, match="Upgrade thetapipe"):
        local.score()


def test_bad_rows_stop_the_run_or_are_set_aside(site):
    site.champion()
    cells = {10: "oops", 500: "inf"}
    site.put("a.csv", "id,a,b\n" + "".join(f"{k},{cells.get(k, k)},1\n" for k in range(1000)))
    with pytest.raises(UserError, match=r"a\.csv, row 11, column 'a': 'oops'"):
        site.score()
    with pytest.raises(UserError, match="2 of 1,000 rows are bad"):
        site.score(rejects=0.001)
    assert (site.parts(), site.complete) == ([], False)
    result = site.score(rejects=0.01)
    assert site.column() == [str(k) for k in range(1000) if k not in cells]
    [name] = site.files("out/_rejects")
    lines = [
        json.loads(line) for line in site.fs.cat_file(f"{result['rejects']['folder']}/{name}").splitlines()
    ]
    assert [(line["id"], line["row"], line["value"]) for line in lines] == [
        ("10", 11, "oops"),
        ("500", 501, "inf"),
    ]
    assert all(line["reason"] for line in lines)
    assert (result["rejects"]["count"], result["rejects"]["examples"]) == (2, lines)
    site.put("a.csv", "id,a,b\n1,1,1\n")
    site.score()
    assert site.files("out/_rejects") == []


def test_a_row_with_two_bad_cells_is_one_reject_and_later_rows_keep_their_numbers(local):
    local.champion(id="")
    local.put("a.csv", "a,b\n1,1\nx,y\n2,2\n")
    assert local.score(rejects=0.34)["rejects"]["count"] == 1
    assert local.column("source_row") == [0, 2]


def test_floats_are_written_plainly(local):
    local.champion(id="")
    local.put("a.parquet", rows(range(20_000)))
    local.score()
    group = pq.read_metadata(next(Path(local.out).glob("*.parquet"))).row_group(0)
    columns = {column.path_in_schema: column for column in map(group.column, range(group.num_columns))}
    assert not (columns["probability_yes"].has_dictionary_page or columns["probability_yes"].is_stats_set)
    assert all(
        columns[name].total_compressed_size < 5000
        for name in ("source_file", "source_row", "model_version", "scored_at")
    )
