"""A score folder knows its registry and its inputs, wherever the project goes and whichever format it has."""

import json
import shutil
from pathlib import Path

import pytest

from nncore.errors import UserError
from nncore.store.state import FORMAT, STATE
from store.kit import Site, as_format_1, rows


@pytest.fixture(params=[1, 2], ids=["format 1", "format 2"])
def project(request, tmp_path):
    site = Site(tmp_path / "project")
    site.champion()
    site.put("a.parquet", rows([1]))
    site.put("sub/b.parquet", rows([2]))
    site.score(keep=["a", "id"])
    if request.param == 1:
        as_format_1(site)
    return site


@pytest.mark.parametrize("carry", [shutil.copytree, shutil.move])
def test_a_copied_or_moved_project_has_nothing_new_to_score(project, tmp_path, carry):
    copy = Site(carry(project.root, tmp_path / "deeper/copy"))
    assert copy.score(keep=["a", "id"], data=f"{copy.root}/in/sub")["files_scored"] == 0
    assert copy.score(keep=["a", "id"])["files_scored"] == 0
    assert (copy.column(), copy.complete) == ([1, 2], True)


def test_a_file_that_changed_in_the_copy_replaces_its_scores(project, tmp_path):
    copy = Site(shutil.copytree(project.root, tmp_path / "copy", copy_function=shutil.copy))
    copy.put("a.parquet", rows([1, 3]))
    assert copy.score(keep=["a", "id"])["rows"] == 2
    assert (sorted(copy.column()), project.column()) == ([1, 2, 3], [1, 2])


def test_a_file_that_was_renamed_in_the_copy_is_not_scored_twice(site):
    original, copy = Site(f"{site.root}/original"), Site(f"{site.root}/copy")
    original.champion()
    original.put("a.parquet", rows([1]))
    original.score()
    for name in original.files(""):
        site.fs.pipe_file(f"{copy.root}/{name}", site.fs.cat_file(f"{site.root}/original/{name}"))
    copy.move("in/a.parquet", "in/b.parquet")
    assert (copy.score()["rows"], copy.column()) == (0, [1])


def test_the_registry_or_the_scores_may_move_alone(project, tmp_path):
    shutil.move(f"{project.root}/model", f"{project.root}/model2")
    project.out = str(shutil.move(project.out, tmp_path / "elsewhere"))
    assert project.score(model="2", keep=["a", "id"])["files_scored"] == 0


def test_another_registry_is_refused(project):
    other = Site(f"{project.root}/other")
    other.champion()
    before = Path(project.out, STATE).read_bytes()
    with pytest.raises(UserError, match=r"other/model\. Nothing was changed"):
        other.score(data=f"{project.root}/in", out=project.out, keep=["a", "id"])
    assert (Path(project.out, STATE).read_bytes(), project.complete) == (before, True)


def test_copies_of_a_registry_that_have_trained_apart_are_two(local):
    local.champion()
    shutil.copytree(f"{local.root}/model", f"{local.root}/fork/model")
    fork = Site(f"{local.root}/fork")
    local.put("a.parquet", rows([1]))
    assert local.champion(1) == fork.champion(2)
    local.score()
    with pytest.raises(UserError, match="another registry"):
        fork.score(data=f"{local.root}/in", out=local.out)


def test_pruning_and_new_settings_leave_a_registry_the_same(project):
    for seed in (1, 2):
        project.champion(seed)
    assert project.registry.prune(keep=0) == [1]
    project.score(raw=True, rescore=True)
    assert project.column("model_version") == [3, 3]


@pytest.mark.parametrize("sample", ["format_1", "format_2"])
def test_a_frozen_score_folder_opens_whole_and_knows_its_registry(tmp_path, sample):
    frozen = Path(__file__).parents[1] / "store"
    site = Site(tmp_path)
    shutil.copytree(frozen / "format_1/model", tmp_path / "model")
    shutil.copytree(frozen / sample / "scores", site.out)
    site.put("rows.parquet", (frozen / "format_1/rows.parquet").read_bytes())
    before, other = site.read(), Site(tmp_path / "other")
    other.champion()
    with pytest.raises(UserError, match="Nothing was changed"):
        other.score(data=f"{site.root}/in", out=site.out)
    assert (site.score()["files_scored"], site.read(), site.complete) == (0, before, True)
    state = json.loads(Path(site.out, STATE).read_text())
    assert (state["format"], list(state["registry"])) == (FORMAT, ["1", "2"])
