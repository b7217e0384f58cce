"""Small parts are joined, live and superseded, and each input can still change on its own."""

import itertools
import os
import shutil
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nncore.errors import Unfinished, UserError
from nncore.scoring import layout
from scoring.test_exactly_once import Killed, assert_sound, before_each_change
from store.kit import Site, as_format_1, rows

OLD = "out/_thetapipe/superseded"


@pytest.fixture
def pile_of_3(monkeypatch):
    monkeypatch.setattr(layout, "PILE", 3)


def test_many_small_inputs_make_few_files_whatever_is_promoted(local):
    for k in range(100):
        local.put(f"{k:03}.parquet", rows([2 * k, 2 * k + 1]))
    for version in (1, 2, 3):
        local.champion(version)
        local.score(rescore=True)
    [part] = Path(local.out).glob("*.parquet")
    assert (local.column(), pq.read_metadata(part).num_row_groups) == (list(range(200)), 1)
    assert len(local.files(OLD)) == 2
    assert local.served("id", "model_version") == list(itertools.product(range(200), (1, 2, 3)))


@pytest.mark.usefixtures("pile_of_3")
def test_nothing_piles_up_over_many_runs(local):
    local.champion()
    times = []
    for k in range(12):
        local.put(f"{k}.csv", f"id,a,b\n{k},1,1\n")
        local.put("today.csv", f"id,a,b\nt{k},1,1\nbad,{'x' * (k + 1)},1\n")
        local.score(rejects=0.5)
        times.append(max(local.column("scored_at")))
        assert len(local.parts()) <= 3 and len(local.files(OLD)) <= 6
    assert local.served("id", "scored_at") == sorted(
        (f"{t}{k}", times[k]) for k in range(12) for t in ("", "t")
    )
    rejects = [path.read_text() for path in Path(local.root, OLD).glob("*.jsonl.old")]
    assert "".join(rejects).count("\n") == 11


def test_a_joined_part_has_a_bounded_size(local, monkeypatch):
    monkeypatch.setattr(layout, "PILE", 3)
    monkeypatch.setattr(layout, "SMALL_BYTES", 30_000)
    local.champion()
    for k in range(12):
        local.put(f"{k:02}.parquet", rows(range(1000 * k, 1000 * k + 1000)))
    local.score()
    sizes = [path.stat().st_size for path in Path(local.out).glob("*.parquet")]
    assert 1 < len(sizes) < 12 and max(sizes) < 60_000
    assert local.column() == list(range(12_000))


@pytest.mark.usefixtures("pile_of_3")
def test_one_input_of_a_joined_part_changes_moves_or_is_rolled_back(site):
    site.champion(id="")
    for name in "abcde":
        site.put(f"{name}.parquet", rows([ord(name), -ord(name)]))
    site.score()
    first = site.served("source_file", "source_row", "probability_yes", "scored_at")
    site.champion(1, id="")
    site.put("b.parquet", rows([1, 2, 3]))
    site.move("in/d.parquet", "in/z.parquet")
    assert site.score()["rows"] == 3
    assert sorted(site.column("source_file")) == [f"{name}.parquet" for name in "aabbbcceezz"]
    renamed = {(name.replace("d.", "z."), *rest) for name, *rest in first}
    assert renamed < set(site.served("source_file", "source_row", "probability_yes", "scored_at"))
    site.registry.rollback()
    assert (site.score()["rows"], site.column("model_version"), len(site.served())) == (3, [1] * 11, 16)


def test_the_parts_of_format_1_are_joined(local, monkeypatch):
    local.champion()
    for seed in (0, 10):
        for k in range(5):
            local.put(f"{k}.parquet", rows([k, seed + k + 100]))
        local.score()
    as_format_1(local)
    before = local.served("id", "probability_yes")
    monkeypatch.setattr(layout, "PILE", 3)
    assert (local.score()["rows"], len(local.parts()), len(local.files(OLD))) == (0, 1, 1)
    assert local.served("id", "probability_yes") == before
    local.put("2.parquet", rows([50]))
    local.score()
    assert sorted(local.column()) == [0, 1, 3, 4, 50, 110, 111, 113, 114]


@pytest.mark.usefixtures("pile_of_3")
def test_a_damaged_joined_part_is_made_again_and_is_not_on_record(local):
    local.champion()
    for k in range(5):
        local.put(f"{k}.parquet", rows([k]))
    local.score()
    os.remove(f"{local.root}/in/0.parquet")
    os.truncate(next(Path(local.out).glob("*.parquet")), 50)
    assert local.served("id") == []
    with pytest.raises(Unfinished, match=r"0\.parquet were in a damaged part"):
        local.score()
    assert local.served("id") == [(1,), (2,), (3,), (4,)]


@pytest.mark.usefixtures("pile_of_3")
def test_a_part_that_cannot_be_read_for_joining_is_named(local):
    local.champion()
    local.put("0.parquet", rows([0]))
    local.score()
    [part] = Path(local.out).glob("*.parquet")
    part.write_bytes(bytes(part.stat().st_size))
    for k in range(1, 5):
        local.put(f"{k}.parquet", rows([k]))
    with pytest.raises(UserError, match=f"{part.name} is damaged"):
        local.score()
    part.unlink()
    local.score()
    assert sorted(local.column()) == list(range(5))


def prepare_joins(site):
    """The next run splits a joined part, and joins both the live parts and the superseded ones."""
    site.champion(classes="pq")
    for ids in [{"a": 1, "b": 2, "c": 3, "d": 4}, {"e": 5, "f": 6}, {"e": 15, "f": 16}]:
        for name, id in ids.items():
            site.put(f"{name}.parquet", rows([id]))
        site.score()
    for name, id in {"b": 12, "e": 25, "g": 7}.items():
        site.put(f"{name}.parquet", rows([id]))
    site.champion(classes="pqr")
    return [1, 2, 3, 4, 15, 16], [1, 3, 4, 7, 12, 16, 25]


def crash_while_joining(site, step, wholes):
    steps, old = itertools.count(), site.served("id", "scored_at")

    def die():
        if next(steps) >= step:
            raise Killed

    with pytest.MonkeyPatch.context() as patch:
        before_each_change(patch, die)
        try:
            site.score()
            return False
        except Killed:
            pass
    assert_sound(site, wholes)
    meanwhile = site.served("id", "scored_at")
    site.score()
    served = site.served("id", "scored_at")
    assert meanwhile in (old, served) and set(old) < set(served)
    assert [id for id, _ in served] == [1, 2, 3, 4, 5, 6, 7, 12, 15, 16, 25]
    assert (sorted(site.column()), len(site.parts()), len(site.files(OLD))) == (wholes[1], 1, 1)
    assert site.files("out/_thetapipe/staged") == []
    return True


@pytest.mark.usefixtures("pile_of_3")
def test_a_crash_at_any_step_of_joining_is_made_good(tmp_path):
    site = Site(tmp_path / "site")
    wholes = prepare_joins(site)
    shutil.copytree(site.out, tmp_path / "saved")
    for step in itertools.count():
        if not crash_while_joining(site, step, wholes):
            break
        shutil.rmtree(site.out)
        shutil.copytree(tmp_path / "saved", site.out)
    assert step > 20


@pytest.mark.usefixtures("pile_of_3")
@pytest.mark.parametrize("step", [19, 24])
def test_a_crash_of_joining_on_s3_is_made_good(s3, monkeypatch, step):
    monkeypatch.setattr("nncore.store.lock.has_ended", lambda process: True)
    assert crash_while_joining(s3, step, prepare_joins(s3))


NAMES = st.sampled_from("abcdef")
ACTIONS = st.sampled_from(["put", "put", "put", "rename", "remove", "promote", "score", "score"])


@settings(max_examples=25)
@given(st.lists(st.tuples(ACTIONS, NAMES, NAMES), min_size=8, max_size=20))
def test_after_any_history_each_score_is_on_record_once_and_under_its_files_name(history):
    with tempfile.TemporaryDirectory() as root, pytest.MonkeyPatch.context() as patch:
        patch.setattr(layout, "PILE", 1)
        os.mkdir(f"{root}/in")
        site, present, served = Site(root), {}, {}
        version = site.champion(id="")
        for k, (action, name, other) in enumerate([*history, ("score", "", "")]):
            if action == "put":
                present[name] = [10 * k + n for n in range(1 + k % 3)]
                site.put(f"{name}.parquet", rows(present[name]))
                os.utime(f"{root}/in/{name}.parquet", (k, k))
            elif action == "rename" and name in present:
                present[other] = present.pop(name)
                os.replace(f"{root}/in/{name}.parquet", f"{root}/in/{other}.parquet")
            elif action == "remove" and present.pop(name, None):
                os.remove(f"{root}/in/{name}.parquet")
            elif action == "promote":
                version = site.champion(k, id="")
            elif action == "score":
                site.score(keep=["id"])
                served = {id: version for ids in present.values() for id in ids} | served
                assert site.served("id", "model_version") == sorted(served.items())
                live = dict(zip(site.column(), site.column("source_file"), strict=True))
                assert all(live[id].endswith(f"{n}.parquet") for n, ids in present.items() for id in ids)
