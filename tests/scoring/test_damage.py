"""Bad inputs, damaged files of thetapipe's own, and stores that fail or lack something."""

import errno
import itertools
import os
from dataclasses import replace
from pathlib import Path

import fsspec
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from nncore.errors import Unfinished, UserError
from nncore.features.columns import ColumnSpec
from nncore.run import Run
from nncore.sources import parquet
from nncore.spec import Pipeline
from nncore.store import lock
from nncore.store.folder import Folder
from store.kit import Site, as_format_1, rows, small_model
from thetapipe.flows import training as train

BAD = {
    "foreign.csv": "x,y\n1,2\n",
    "cell.csv": "id,a,b\n7,1,1\n8,oops,1\n",
    "noise.bin": np.random.default_rng(0).bytes(999),
    "torn.parquet": b"PAR1" + bytes(50) + b"\x20\0\0\0PAR1",
}


def test_a_bad_file_costs_only_that_file(site):
    site.champion()
    site.put("good.parquet", rows([1, 2]))
    for name, content in BAD.items():
        site.put(name, content)
    for scored in (2, 0):
        with pytest.raises(Unfinished) as failure:
            site.score()
        assert all(name in str(failure.value) for name in BAD)
        assert (failure.value.result["rows"], failure.value.result["files_failed"]) == (scored, len(BAD))
        assert (site.column(), site.complete) == ([1, 2], False)
    for name in BAD:
        site.move(f"in/{name}", name)
    site.put("cell.csv", "id,a,b\n7,1,1\n")
    assert (site.score()["rows"], site.complete) == (1, True)


def test_a_file_whose_kept_column_clashes_costs_only_that_file(local):
    local.champion()
    for name, value in [("a", [1]), ("b", 2), ("c", 3)]:
        local.put(f"{name}.parquet", rows([ord(name)], k=[value]))
    for scored in (2, 0):
        with pytest.raises(Unfinished, match=r"a\.parquet cannot be scored: The column 'k'") as failure:
            local.score(keep=["k"])
        assert (failure.value.result["rows"], local.column("k"), local.complete) == (scored, [2, 3], False)


def test_a_file_that_turns_bad_keeps_its_old_scores(local):
    local.champion()
    local.put("a.csv", "id,a,b\n1,1,1\n")
    local.score()
    local.put("a.csv", "id,a,b\n1,oops,1\n")
    with pytest.raises(Unfinished):
        local.score()
    assert (local.column(), local.complete) == (["1"], False)


def test_a_file_with_too_many_bad_rows_is_neither_published_nor_drift(local):
    model, good = small_model(), rows(range(1000))
    reference = model.score({ColumnSpec(name, "number"): good[name].chunk(0) for name in "ab"}).drift_counts
    local.registry.commit(replace(model, reference=reference), {})
    local.put("good.parquet", good)
    local.put("bad.csv", "id,a,b\n" + "1,9,9\n" * 1000 + "2,oops,1\n" * 500)
    with pytest.raises(Unfinished, match=r"500 of 1,500 rows are bad.*bad\.csv"):
        local.score(rejects=0.01, drift="block")
    assert local.column() == list(range(1000))


def test_a_lost_connection_is_no_fault_of_the_file(local, monkeypatch):
    def hang_up(*_):
        raise ConnectionResetError

    local.champion()
    local.put("a.parquet", rows([1]))
    monkeypatch.setattr(parquet.ParquetPiece, "read", hang_up)
    with pytest.raises(ConnectionResetError):
        local.score()


def test_a_run_that_skips_every_file_says_which(local):
    local.champion()
    local.put("_a.parquet", rows([1]))
    assert "'_a.parquet'" in local.score()["warnings"][0]


def test_a_working_folder_with_brackets_is_no_pattern_in_the_overlap_check(tmp_path, monkeypatch):
    site = Site(tmp_path / "job[1]")
    site.champion()
    site.put("a.parquet", rows([1]))
    monkeypatch.chdir(site.root)
    assert site.score(data="in", out="../job1/in")["rows"] == 1
    for data, out in [("*/*.parquet", "out"), ("in", "in/_day=1")]:
        with pytest.raises(UserError, match="overlaps"):
            site.score(data=data, out=out)


def test_a_file_with_no_time_stamp_is_known_by_its_content(local):
    local.champion()
    memory, url = fsspec.filesystem("memory"), f"memory:/{local.root}/a.csv"
    for id, scored in [("1", 1), ("1", 0), ("2", 1)]:
        memory.pipe_file(url, f"id,a,b\n{id},1,1\n".encode())
        assert (local.score(data=url)["rows"], local.column()) == (scored, [id])
    memory.rm_file(url)


@pytest.mark.parametrize("length", [0, 100])
@pytest.mark.parametrize("format", [1, 2])
def test_a_damaged_part_is_made_again_or_named(local, format, length):
    local.champion()
    local.put("gone.parquet", rows([1]))
    local.put("here.parquet", rows([2]))
    local.score()
    if format == 1:
        as_format_1(local)
    local.move("in/gone.parquet", "gone.parquet")
    for part in Path(local.out).glob("*.parquet"):
        os.truncate(part, length)
    with pytest.raises(Unfinished, match=r"gone\.parquet were in a damaged part"):
        local.score()
    assert (local.column(), local.complete) == ([2], False)
    local.move("gone.parquet", "in/gone.parquet")
    assert (local.score()["rows"], sorted(local.column()), local.complete) == (1, [1, 2], True)


@pytest.mark.parametrize("text", ["", "{}", "[]", '{"version": "x"}'])
def test_damaged_records_are_passed_over_or_named(local, text):
    for seed in range(3):
        local.champion(seed)
    local.put("a.parquet", rows([1]))
    local.score()
    local.registry.prune(keep=0)
    for path in [*Path(local.root).glob("model/versions/*.json"), Path(local.out, "_thetapipe/runs.json")]:
        path.write_text(text)
    run = Run()
    run.id = "a retry"
    assert (local.score(run)["files_skipped"], local.champion()) == (1, 4)
    assert [summary["version"] for summary in local.registry.summaries()] == [2, 3, 4]
    for name in ["out/_thetapipe/state.json", "model/champion/000004.json"]:
        Path(local.root, name).write_text(text)
        with pytest.raises(UserError, match=f"{name} is damaged"):
            local.score()


def test_a_conditional_write_that_meets_a_conflict_is_tried_again(s3, monkeypatch):
    import s3fs
    from botocore.exceptions import ClientError

    system, calls = s3fs.S3FileSystem(), itertools.count()
    put = system.put_file

    def conflicted(*args, **options):
        if next(calls) < 2:
            answer = {"Error": {"Code": "ConditionalRequestConflict", "Message": "409"}}
            raise s3fs.errors.translate_boto_error(ClientError(answer, "PutObject"))
        return put(*args, **options)

    monkeypatch.setattr(system, "put_file", conflicted)
    assert (s3.registry.commit(small_model(), {}), next(calls) > 2) == (1, True)


def test_a_lease_outlives_a_failed_listing(tmp_path):
    def fail(_):
        raise ConnectionResetError

    lease = lock._Lease(Folder.at(f"memory:/{tmp_path}"))
    assert lease._advance("me")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ConnectionResetError):
        patch.setattr(lock._Lease, "_numbers", fail)
        lease._advance("me")
    assert lease._advance("me")


class Idle(Run):
    def progress(self, *_):
        raise AssertionError("work was begun")


def test_a_disk_with_no_hard_links_is_refused_before_training(local, monkeypatch):
    def link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    local.put("a.parquet", rows(range(50), y=[0, 1] * 25))
    monkeypatch.setattr(os, "link", link)
    with pytest.raises(UserError, match="no hard links"):
        train(Pipeline(model=local.registry.url, train={"data": f"{local.root}/in", "label": "y"}), Idle())
    assert os.listdir(local.root) == ["in"]


def test_a_store_with_no_copy_is_refused_before_scoring(local, monkeypatch):
    local.champion()
    local.put("a.parquet", rows([1]))
    monkeypatch.delattr(MemoryFileSystem, "cp_file")
    with pytest.raises(UserError, match="cannot create, copy and delete"):
        local.score(Idle(), out=f"memory:/{local.root}/out")
