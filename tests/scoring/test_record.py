"""A served score stays, until its version is rolled back or somebody asks for another."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nncore.errors import Unfinished, UserError
from nncore.model import Model
from nncore.run import Run
from nncore.store import parts
from nncore.store.folder import Folder, this_process
from nncore.store.scores import ScoreFolder
from nncore.store.served import condition, count_unscored
from nncore.store.state import LAST, STATE
from store.kit import as_format_1, rows, small_model
from thetapipe.reports.report import sentences


def test_served_scores_stay_after_a_retraining(local):
    local.champion(0)
    local.put("february.parquet", rows([1, 2]))
    local.score()
    february = local.read()
    local.champion(1)
    local.put("march.parquet", rows([3]))
    result = local.score()
    assert (result["rows"], result["rows_of_older_versions"], local.read()[:2]) == (1, 2, february)
    assert "Keeping the score that an older version served: 2 rows." in sentences("score", result)
    served = local.served("id", "model_version", "scored_at")
    assert served[0][2] == served[1][2] < served[2][2]
    assert [local.score(rescore=True)["rows"], local.score(rescore=True)["rows"]] == [2, 0]
    assert (local.column("model_version"), local.score()["rows_of_older_versions"]) == ([2, 2, 2], 0)
    assert set(served) < set(local.served("id", "model_version", "scored_at"))


def test_a_new_champion_may_need_a_column_that_old_files_lack(local):
    local.champion()
    local.put("old.parquet", rows([1]))
    local.score()
    wider = Model.from_weights([np.ones((1, 4), np.float32)], ["a", "b", "c"], ["no", "yes"])
    local.registry.promote(local.registry.commit(replace(wider, id="id"), {}), "test")
    local.put("new.parquet", rows([2], c=[1.0]))
    assert (local.score()["rows"], local.column("model_version"), local.complete) == (1, [1, 2], True)


@pytest.mark.parametrize("format", [1, 2])
def test_a_rollback_replaces_the_scores_of_that_version_alone(local, format):
    for version, names in [(1, ["a"]), (2, ["b"]), (3, ["c", "gone"])]:
        local.champion(version)
        for name in names:
            local.put(f"{name}.parquet", rows([ord(name[0])]))
        local.score()
    if format == 1:
        as_format_1(local)
    local.move("in/gone.parquet", "gone.parquet")
    local.registry.rollback()
    result = local.score()
    assert (result["rows"], result["rows_of_withdrawn_versions"]) == (1, 1)
    assert "rolled back" in sentences("score", result)[-1]
    assert local.read().sort_by("id")["model_version"].to_pylist() == [1, 2, 2, 3]
    local.move("gone.parquet", "in/gone.parquet")
    assert (local.score()["rows"], local.score()["rows_of_withdrawn_versions"]) == (1, 0)


def test_a_version_that_is_promoted_again_keeps_its_scores(local):
    local.champion(0)
    local.champion(1)
    local.put("a.parquet", rows([1]))
    local.score()
    local.registry.rollback()
    local.registry.promote(2, "it was sound after all")
    local.champion(2)
    assert local.score()["rows"] == 0


def test_new_settings_hold_for_new_inputs_and_are_told_once(local):
    local.champion()
    local.put("a.parquet", rows([1]))
    local.score()
    [time] = local.column("scored_at")
    local.put("b.parquet", rows([2]))
    assert "run once with `rescore`" in local.score(keep=["a"], raw=True)["warnings"][0]
    assert ([a is None for a in local.column("a")], local.column("scored_at")[0]) == ([True, False], time)
    assert local.score(keep=["a"], raw=True)["warnings"] == []
    assert local.score(keep=["a"], raw=True, rescore=True)["rows"] == 1


@pytest.mark.parametrize("format", [1, 2])
@pytest.mark.parametrize("fate", ["never promoted", "rolled back"])
def test_a_version_that_is_not_approved_goes_only_to_another_folder(local, fate, format):
    local.champion(0)
    local.put("a.parquet", rows([1]))
    local.score()
    if format == 1:
        as_format_1(local)
    local.registry.commit(small_model(1), {"gate": {"passed": False}})
    if fate == "rolled back":
        local.registry.promote(2, "test")
        local.registry.rollback()
    before = local.read()
    for ref in ("@2", "@latest"):
        with pytest.raises(UserError, match=f"Version 2 was {fate}.*another folder"):
            local.score(model=ref)
    assert (local.read(), local.complete, condition(Folder.at(local.out)).failure) == (before, True, "")
    trial = f"{local.root}/trial"
    assert [local.score(model=ref, out=trial)["rows"] for ref in ("@2", "@2", "")] == [1, 0, 1]
    assert pq.read_table(trial)["model_version"].to_pylist() == [1]


def test_scores_are_live_before_a_new_champion_has_added_any(local):
    local.champion(0)
    local.put("a.parquet", rows([1]))
    local.score()
    local.champion(1)
    local.registry.commit(small_model(2), {})
    with pytest.raises(UserError, match="never promoted"):
        local.score(model="@3")


def test_a_run_that_names_a_version_resumes(local, monkeypatch):
    local.champion(0)
    local.put("a.parquet", rows([1, 2]))
    local.champion(1)
    local.score()
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(ScoreFolder, "commit", None)
        local.score(model="@1")
    local.put("b.parquet", rows([3]))
    assert (local.score(model="@1")["rows"], local.column("model_version")) == (1, [1, 1, 1])
    assert len(set(local.column("scored_at"))) == 1


def test_rows_of_format_1_have_no_time(local):
    local.champion()
    local.put("a.parquet", rows([1]))
    local.score()
    as_format_1(local)
    for id in (2, 3):
        local.put(f"{id}.parquet", rows([id]))
        local.score()
    assert [time is None for time in local.column("scored_at")] == [True, False, False]
    assert local.served("id") == [(1,), (2,), (3,)]


def test_a_column_that_format_1_kept_as_scored_at_is_not_taken_for_the_time(local):
    local.champion()
    local.put("a.parquet", rows([1]))
    local.score()
    as_format_1(local)
    [part], state = Path(local.out).glob("*.parquet"), Path(local.out, STATE)
    pq.write_table(table := pq.read_table(part).add_column(1, "scored_at", pa.array(["May"])), part)
    state.write_text(json.dumps(json.loads(state.read_text()) | {"schema": parts.pack(table.schema)}))
    local.put("b.parquet", rows([2]))
    local.score()
    assert (local.column("input_scored_at"), local.column("scored_at")[0]) == (["May", None], None)


def test_the_condition_follows_the_runs(site):
    folder, data = Folder.at(site.out), [f"{site.root}/in"]
    site.champion(0)
    site.put("a.parquet", rows([1, 2]))
    assert (condition(folder), count_unscored(folder, data)) == (None, 1)
    site.score()
    first = condition(folder)
    site.champion(1)
    site.score()
    idle = condition(folder)
    assert idle.last_success == idle.last_run and idle.last_run.time > first.last_run.time
    assert (idle.last_run.version, idle.rows_by_version, count_unscored(folder, data)) == (2, {1: 2}, 0)
    site.put("b.parquet", rows([3]))
    site.put("bad.csv", "id,a,b\n4,oops,1\n")
    site.put("cut.parquet", site.fs.cat_file(f"{site.root}/in/b.parquet")[:-20])
    with pytest.raises(Unfinished) as failure:
        site.score()
    now = condition(folder)
    assert (now.failure, now.last_success, now.rows_by_version) == (
        str(failure.value),
        idle.last_run,
        {1: 2, 2: 1},
    )
    assert "oops" in now.bad[0].reason and now.waiting[0].file.endswith("cut.parquet")
    assert count_unscored(folder, data) == 2


def test_the_condition_tells_of_a_run_that_stopped(local):
    class Failing(Run):
        def progress(self, *_):
            raise ConnectionResetError("no route")

    folder = Folder.at(local.out)
    local.champion()
    local.put("a.parquet", rows([1]))
    with pytest.raises(ConnectionResetError):
        local.score(Failing())
    assert (condition(folder).failure, condition(folder).last_success) == (
        "ConnectionResetError: no route",
        None,
    )
    local.score()
    with subprocess.Popen([sys.executable, "-c", ""]) as ended:
        process = f"{this_process().partition('-')[0]}-{ended.pid}"
    note = Path(local.out, LAST)
    note.write_text(json.dumps(json.loads(note.read_text()) | {"running": process}))
    assert "killed" in condition(folder).failure
    shutil.rmtree(f"{local.root}/in")
    with pytest.raises(UserError):
        local.score()
    assert "No data file matches" in condition(folder).failure


def test_a_folder_of_format_1_is_read_without_the_engine():
    script = """
import sys
from nncore.store.folder import Folder, this_process
from nncore.store.served import condition, count_unscored, served_parts
folder = Folder.at(sys.argv[1] + "/scores")
found = condition(folder)
print(served_parts(folder), found.rows_by_version, found.last_success.version, count_unscored(folder, []))
print({"numba", "dask"} & sys.modules.keys())"""
    frozen = Path(__file__).parents[1] / "store/format_1"
    printed = subprocess.check_output([sys.executable, "-c", script, frozen], text=True)
    assert printed.splitlines() == ["['part-00000000.parquet'] {2: 120} 2 0", "set()"]
