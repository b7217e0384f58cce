import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from nncore.errors import UserError
from nncore.model import Model
from nncore.store import theta_file
from nncore.store.registry import Conflict, Registry
from store.kit import small_model


def filled(registry, count):
    for seed in range(count):
        registry.commit(small_model(seed), {"rows": seed})
    return registry


def same(a, b):
    pairs = zip(a.network.thetas, b.network.thetas, strict=True)
    return all(x.dtype == y.dtype and np.array_equal(x, y) for x, y in pairs)


def python(code, *arguments):
    return subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)


def test_a_version_comes_back_as_it_went_in(site):
    model = small_model(classes=["1", "2", "10"])
    record = {"rows": 5, "layers": [2, 3, 3], "metrics": {"accuracy": 0.5}, "gate": {"passed": True}}
    assert site.registry.commit(model, record) == 1
    loaded = site.registry.load(1)
    assert same(loaded, model)
    assert json.dumps(loaded.describe()) == json.dumps(model.describe())
    assert site.registry.record(1).items() >= (record | {"version": 1}).items()
    [summary] = site.registry.summaries()
    assert (summary["rows"], summary["accuracy"], summary["passed"]) == (5, 0.5, True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_theta_spans_row_groups(local, monkeypatch, dtype):
    monkeypatch.setattr(theta_file, "GROUP_ENTRIES", 20)
    rng = np.random.default_rng(0)
    thetas = [rng.normal(size=shape).astype(dtype) for shape in [(7, 31), (5, 8), (1, 6)]]
    model = Model.from_weights(thetas, ["x"], ["0", "1"])
    assert same(local.registry.load(local.registry.commit(model, {})), model)


def test_the_recipe_in_the_docs_reads_theta(tmp_path, monkeypatch):
    registry = filled(Registry(tmp_path / "models" / "churn"), 7)
    recipe = re.search(
        r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/formats.md").read_text(), re.S
    )[1]
    assert "nncore" not in recipe
    monkeypatch.chdir(tmp_path)
    exec(recipe, names := {})
    for found, theta in zip(names["thetas"], registry.load(7).network.thetas, strict=True):
        assert np.array_equal(found, theta)
    assert names["classes"] == ["no", "yes"]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_theta_that_is_not_finite_is_never_saved(local, value):
    model = small_model()
    model.network.flat[-1] = value
    with pytest.raises(UserError, match="not finite"):
        local.registry.commit(model, {})
    assert local.files("model") == []


def test_writers_at_once_get_whole_versions_and_ten_is_newer_than_two(site):
    models = [small_model(seed) for seed in range(10)]
    with ThreadPoolExecutor(5) as pool:
        versions = list(pool.map(lambda model: Registry(site.registry.url).commit(model, {}), models))
    assert sorted(versions) == site.registry.versions() == list(range(1, 11))
    assert all(
        same(site.registry.load(version), model) for version, model in zip(versions, models, strict=True)
    )
    assert (site.registry.resolve("latest"), site.registry.champion()) == (10, 1)


def test_of_challengers_to_one_champion_only_one_wins(site):
    registry = filled(site.registry, 5)

    def challenge(version):
        try:
            registry.promote(version, "better", replacing=1)
        except Conflict:
            return []
        return [version]

    with ThreadPoolExecutor(4) as pool:
        winners = [version for won in pool.map(challenge, range(2, 6)) for version in won]
    assert winners == [registry.champion()]


def test_promote_reject_promote_roll_back(site):
    registry = filled(site.registry, 3)
    registry.promote(3, "beat 1")
    assert registry.rollback() == registry.champion() == 1
    assert [
        (move["action"], move["previous"], move["version"], move["reason"]) for move in registry.log()
    ] == [
        ("promote", None, 1, "the first version"),
        ("promote", 1, 3, "beat 1"),
        ("rollback", 3, 1, "rolled back from version 3"),
    ]
    times = [move["time"] for move in registry.log()]
    assert times == sorted(times)


def test_each_rollback_goes_further_back(local):
    registry = filled(local.registry, 3)
    for version in (2, 3, 3):
        registry.promote(version, "")
    assert [registry.rollback(), registry.rollback()] == [2, 1]
    with pytest.raises(UserError, match="no champion before version 1"):
        registry.rollback()


def test_prune_spares_the_champion_and_its_rollback_and_frees_no_number(site):
    registry = filled(site.registry, 6)
    registry.promote(2, "")
    registry.promote(4, "")
    assert registry.prune(keep=1) == [1, 3, 5]
    assert registry.prune(keep=0) == [6]
    assert registry.commit(small_model(), {}) == 7
    assert [summary["version"] for summary in registry.summaries()] == [2, 4, 7]
    assert same(registry.load(registry.rollback()), small_model(1))
    assert [move["version"] for move in registry.log()] == [1, 2, 4, 2]
    with pytest.raises(UserError, match="no champion before"):
        registry.rollback()
    with pytest.raises(UserError, match="no version 5"):
        registry.promote(5, "")


@pytest.mark.parametrize(("step", "versions"), [("link", []), ("replace", [1])])
def test_a_crash_in_the_first_commit_leaves_a_whole_registry(local, step, versions):
    crash = f"""
import os, sys
sys.path.insert(0, sys.argv[2])
from store.kit import Registry, small_model
model = small_model()
os.{step} = lambda *_: os._exit(9)
Registry(sys.argv[1]).commit(model, {{}})"""
    assert python(crash, local.registry.url, Path(__file__).parents[1]).returncode == 9
    assert any("drafts" in name for name in local.files("model"))
    assert [summary["version"] for summary in local.registry.summaries()] == versions
    assert local.registry.champion() == min(versions, default=None)
    assert local.registry.commit(small_model(), {}) == len(versions) + 1
    assert local.registry.champion() == 1
    assert not any("drafts" in name for name in local.files("model"))


def test_damage_anywhere_is_reported_or_harmless(local):
    registry = filled(local.registry, 1)
    path = Path(registry.url, "versions/000001.parquet")
    whole = path.read_bytes()
    flips = [whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :] for at in range(0, len(whole), 3)]
    reported = 0
    for damaged in [b"", whole[:-9], *flips]:
        path.write_bytes(damaged)
        try:
            loaded = registry.load(1)
        except UserError as error:
            assert str(path) in str(error)
            reported += 1
        else:
            assert same(loaded, small_model()) and loaded.target.names == ["no", "yes"]
    assert reported > len(flips) / 2


def test_a_newer_format_asks_for_an_upgrade(local):
    path = Path(filled(local.registry, 1).url, "versions/000001.parquet")
    pq.write_table(pq.read_table(path).replace_schema_metadata({"thetapipe.format": "99"}), path)
    with pytest.raises(UserError, match=r"format 99.*Upgrade thetapipe"):
        local.registry.load(1)


@pytest.mark.parametrize(
    ("text", "url", "ref"),
    [
        ("/m/churn@7", "/m/churn", "7"),
        ("/m/churn/", "/m/churn", "champion"),
        ("/home/a@b/churn@latest", "/home/a@b/churn", "latest"),
        ("file:///m/churn", "/m/churn", "champion"),
        ("sftp://me:secret@host/churn", "sftp://host/churn", "champion"),
    ],
)
def test_references(text, url, ref):
    registry, found = Registry.parse(text)
    assert (registry.url, found) == (url, ref)


def test_mistakes_are_named_and_create_nothing(local):
    with pytest.raises(UserError, match="holds no model"):
        local.registry.resolve("champion")
    assert not os.path.exists(local.registry.url)
    filled(local.registry, 2)
    with pytest.raises(UserError, match=r"no version 0\. It holds 2, 1"):
        local.registry.resolve("0")
    with pytest.raises(UserError, match="champion or latest"):
        local.registry.resolve("best")


def test_listing_loads_no_heavy_library(local):
    code = """
import sys
from nncore.store.registry import Registry
registry = Registry(sys.argv[1])
print(len(registry.summaries()), registry.champion(), len(registry.log()))
print(*{"numba", "fsspec", "pyarrow", "pandas"} & set(sys.modules))"""
    assert python(code, filled(local.registry, 3).url).stdout.split() == ["3", "1", "1"]


def test_evaluations_keep_their_order(site):
    for accuracy in (0.9, 0.7, 0.8):
        site.registry.note_evaluation(1, {"accuracy": accuracy})
    assert [entry["accuracy"] for entry in site.registry.evaluations()] == [0.9, 0.7, 0.8]


def test_a_checkpoint_is_the_last_whole_save(site):
    checkpoint = site.registry.checkpoint("../any key")
    assert checkpoint.load() is None
    for step in (1, 2):
        checkpoint.save({"theta": np.full(3, step, np.float32)}, {"step": step})
    arrays, state = checkpoint.load()
    assert (list(arrays), arrays["theta"].tolist(), state) == (["theta"], [2, 2, 2], {"step": 2})
    assert site.registry.checkpoint("another").load() is None
    path = f"{site.registry.url}/{checkpoint.name}"
    site.fs.pipe_file(path, site.fs.cat_file(path)[:-30])
    assert checkpoint.load() is None
    checkpoint.clear()
    assert site.files("model") == []


def test_prune_removes_abandoned_checkpoints(local):
    old, new = (filled(local.registry, 1).checkpoint(key) for key in "ab")
    old.save({}, {})
    new.save({}, {})
    os.utime(Path(local.registry.url, old.name), (0, 0))
    local.registry.prune(keep=5)
    assert (old.load(), new.load()) == (None, ({}, {}))
