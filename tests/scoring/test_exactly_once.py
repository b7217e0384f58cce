"""Crashes, rivals and lost workers: readers never see a torn part or a row twice."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nncore.run import Run
from nncore.sources import parquet
from nncore.store import lock
from nncore.store.folder import Folder
from nncore.store.remote import RemoteFolder
from nncore.store.scores import ScoreFolder
from nncore.store.state import STATE
from store.kit import Site, rows


class Killed(BaseException):
    pass


def before_each_change(patch, call):
    """Call before each single write, move or deletion in a folder, one at a time."""
    turn = threading.RLock()

    def watch(owner, method, each):
        original = getattr(owner, method)

        def watched(self, first, *more, **options):
            for argument in [[item] for item in first] if each else [first]:
                with turn:
                    call()
                    original(self, argument, *more, **options)

        patch.setattr(owner, method, watched)

    for owner in (Folder, RemoteFolder):
        watch(owner, "place", each=False)
        watch(owner, "delete", each=True)
    watch(RemoteFolder, "move", each=True)


def prepare_every_change(site):
    """An output with an input replaced, one moved away, one renamed and one new, and a new class."""
    site.champion(classes="pq")
    site.put("replaced.parquet", rows(range(6)), row_group_size=2)
    site.put("gone.parquet", rows([10]))
    site.put("renamed.parquet", rows([20]))
    site.score()
    site.put("replaced.parquet", rows(range(4)), row_group_size=2)
    site.move("in/gone.parquet", "gone.parquet")
    site.move("in/renamed.parquet", "in/other.parquet")
    site.put("new.parquet", rows([30]))
    site.champion(classes="pqr")
    return [0, 1, 2, 3, 4, 5, 10, 20], [0, 1, 2, 3, 10, 20, 30]


def assert_sound(site, wholes):
    parts = site.parts()
    ids = sorted(id for part in parts for id in part["id"].to_pylist())
    assert len(ids) == len(set(ids))
    assert all(part.schema == parts[0].schema for part in parts)
    assert ids in wholes if site.complete else any(set(ids) <= set(whole) for whole in wholes)


def test_the_folder_is_sound_at_every_moment(site, monkeypatch):
    monkeypatch.setattr(parquet, "PIECE_ROWS", 2)
    wholes = prepare_every_change(site)
    before_each_change(monkeypatch, lambda: assert_sound(site, wholes))
    site.score()
    assert sorted(site.column()) == wholes[1]


def crash_and_recover(site, step, wholes):
    """Whether the run was still going at that step. From there on, nothing of it reaches the folder."""
    steps = itertools.count()

    def die():
        if next(steps) >= step:
            raise Killed

    with pytest.MonkeyPatch.context() as patch:
        before_each_change(patch, die)
        try:
            site.score(rescore=True)
            return False
        except Killed:
            pass
    assert_sound(site, wholes)
    site.score(rescore=True)
    assert (sorted(site.column()), site.complete) == (wholes[1], True)
    assert site.read().sort_by("id")["model_version"].to_pylist() == [2, 2, 2, 2, 1, 2, 2]
    assert site.files("out/_thetapipe/staged") == []
    assert len(site.files("out/_thetapipe/superseded")) == 4
    return True


def test_a_crash_at_any_step_is_made_good(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "PIECE_ROWS", 2)
    site = Site(tmp_path / "site")
    wholes = prepare_every_change(site)
    shutil.copytree(site.out, tmp_path / "saved")
    for step in itertools.count():
        if not crash_and_recover(site, step, wholes):
            break
        shutil.rmtree(site.out)
        shutil.copytree(tmp_path / "saved", site.out)
    assert step > 20


@pytest.mark.parametrize("step", [8, 18, 23, 28])
def test_a_crash_on_s3_is_made_good(s3, monkeypatch, step):
    monkeypatch.setattr(parquet, "PIECE_ROWS", 2)
    monkeypatch.setattr(lock, "has_ended", lambda process: True)
    assert crash_and_recover(s3, step, prepare_every_change(s3))


@pytest.mark.parametrize("step", range(1, 31, 2))
def test_scoring_can_be_retried_after_a_passing_fault(local, monkeypatch, step):
    class Retrying(Run):
        def perform(self, name, step, arguments):
            try:
                return step(*arguments)
            except ConnectionError:
                return step(*arguments)

    def fail_once():
        if next(steps) == step:
            raise ConnectionError

    monkeypatch.setattr(parquet, "PIECE_ROWS", 2)
    wholes, steps = prepare_every_change(local), itertools.count()
    before_each_change(monkeypatch, fail_once)
    local.score(Retrying())
    assert (sorted(local.column()), local.complete) == (wholes[1], True)


def test_finished_parts_are_not_scored_again(site, monkeypatch):
    monkeypatch.setattr(parquet, "PIECE_ROWS", 5)
    site.champion()
    site.put("a.parquet", rows(range(20)), row_group_size=5)
    read, calls = parquet.ParquetPiece.read, itertools.count()

    def two_only(piece, specs):
        if next(calls) >= 2:
            raise Killed
        return read(piece, specs)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(parquet.ParquetPiece, "read", two_only)
        site.score()
    assert not site.complete
    assert site.score()["rows"] == 10
    assert site.column() == list(range(20))
    assert len(set(site.column("scored_at"))) == 1


def test_a_part_that_a_power_cut_tore_is_scored_again(local, monkeypatch):
    monkeypatch.setattr(parquet, "PIECE_ROWS", 5)
    local.champion()
    local.put("a.parquet", rows(range(20)), row_group_size=5)

    def cut(*_):
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(ScoreFolder, "commit", cut)
        local.score()
    torn, *_ = Path(local.root).rglob("*.part")
    torn.write_bytes(bytes(torn.stat().st_size))
    assert local.score()["rows"] == 5
    assert local.column() == list(range(20))


def test_parts_are_on_the_disk_before_the_state_names_them(local, monkeypatch):
    local.champion()
    local.put("a.parquet", rows(range(5)))
    synced, write = [], Folder.write_json

    def note(folder, name, *args, **options):
        synced.append(name)
        write(folder, name, *args, **options)

    monkeypatch.setattr("nncore.store.folder._fsync", lambda path: synced.append(path.suffix))
    monkeypatch.setattr(Folder, "write_json", note)
    local.score()
    assert ".part" in synced[: len(synced) - synced[::-1].index(STATE)]


NAMES = st.sampled_from(["a.parquet", "b.parquet", "sub/a.parquet"])


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["put", "put", "rename", "remove", "promote"]), NAMES, NAMES, st.booleans()
        ),
        max_size=8,
    )
)
def test_after_any_history_each_present_row_has_one_score_from_the_champion(history):
    with tempfile.TemporaryDirectory() as root:
        os.mkdir(f"{root}/in")
        site, present = Site(root), {}
        version = site.champion()
        for id, (action, name, other, then_score) in enumerate([*history, ("", "", "", True)]):
            if action == "put":
                present[name] = id
                site.put(name, rows([id]))
            elif action == "rename" and name in present and other != name:
                present[other] = present.pop(name)
                site.move(f"in/{name}", f"in/{other}")
            elif action == "remove" and name in present:
                del present[name]
                os.remove(f"{root}/in/{name}")
            elif action == "promote":
                version = site.champion(id)
            if action in ("put", "rename") and (there := other if action == "rename" else name) in present:
                os.utime(f"{root}/in/{there}", (present[there],) * 2)
            if then_score:
                site.score(rescore=True)
                scores = list(zip(site.column(), site.column("model_version"), strict=True))
                assert len(dict(scores)) == len(scores)
                assert {(id, version) for id in present.values()} <= set(scores)


def test_runs_at_once_score_each_row_once_between_them(site):
    site.champion()
    for k in range(6):
        site.put(f"{k}.parquet", rows([k]))
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: site.score(), range(3)))
    assert sorted(result["rows"] for result in results) == [0, 0, 6]
    assert (site.column(), site.complete) == (list(range(6)), True)


def test_a_killed_holder_frees_the_lock_at_once(site):
    hold = """
import sys
from nncore.store.folder import Folder
from nncore.store.lock import locked
with locked(Folder.at(sys.argv[1]), print):
    print(flush=True)
    sys.stdin.read()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([sys.executable, "-c", hold, site.out], **pipes) as holder,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(lock, "LEASE_SECONDS", 10**6)
        holder.stdout.readline()
        with lock.locked(Folder.at(site.out), waiting=holder.kill):
            assert holder.wait() == -signal.SIGKILL


def test_a_lease_is_kept_while_renewed_and_lost_when_not(s3, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 1.5)
    stalled, taken = Folder.at(s3.out), threading.Event()

    def rival():
        with lock.locked(Folder.at(s3.out), lambda: None):
            taken.set()

    with ThreadPoolExecutor(1) as pool, lock.locked(stalled, lambda: None) as confirm:
        waiter = pool.submit(rival)
        assert not taken.wait(2.5)
        object.__setattr__(stalled, "write_json", None)
        waiter.result()
        with pytest.raises(TimeoutError, match="could not keep its lock"):
            confirm()


def test_losing_one_of_two_workers_changes_no_score(local, monkeypatch):
    from distributed import Client, LocalCluster

    monkeypatch.setattr(parquet, "PIECE_ROWS", 100)
    local.champion()
    for k in range(3):
        local.put(f"{k}.parquet", rows(range(1000 * k, 1000 * k + 1000)), row_group_size=100)
    local.score(out=f"{local.root}/threads")
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        victims = list(client.run(os.getpid).values())[:1]

        class Killing(Run):
            def progress(self, *_):
                while victims:
                    os.kill(victims.pop(), signal.SIGKILL)

        result = local.score(Killing(), scheduler=cluster.scheduler_address)
    assert (result["rows"], victims, local.complete) == (3000, [], True)
    on_threads = Site(local.root)
    on_threads.out = f"{local.root}/threads"
    assert local.read().drop_columns("scored_at") == on_threads.read().drop_columns("scored_at")
