"""What is typed into a run form becomes the job that its help promises."""

import pytest

from nncore.errors import UserError
from nncore.spec import Pipeline
from thetapipe.pipeline_file import read_pipeline
from thetapipe.serving import forms
from thetapipe.serving.parameters import Request

FILE = """\
model: models/churn
train:
  data: [a.csv, b.csv]
  label: " padded "
  hidden: [[8], [4, 2], []]
  lambda: [0.1, 10]
  roles: {zip: category}
  class_weight: {yes: 3}
  scaling: ${SCALING:-no}
score: {data: inbox, out: scores}
evaluate: {data: outcomes}
reading: {separator: "\\t"}
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "churn.yaml").write_text(FILE)
    return read_pipeline(tmp_path / "churn.yaml")


def typed(file, section, key, text):
    job = forms.form("pipeline", file)[1]["job"]
    job[section][key] = text
    return Request("pipeline", job, file).job().model_dump()[section][key]


@pytest.mark.parametrize("flow", ["train", "score", "evaluate", "pipeline", "promote"])
def test_an_untouched_form_runs_the_file(file, flow):
    request = Request(flow, forms.form(flow, file)[1]["job"], file)
    assert request.job() == file.job() and not request.altered()


def test_a_form_has_all_its_own_settings_and_the_usual_ones_first(file):
    fields = forms.form("score", file)[0]["properties"]["job"]["properties"]
    assert [*fields] == ["model", "score", "reading", "memory", "scheduler"]
    assert [*fields["score"]["properties"]][:2] == ["data", "out"]
    assert {*fields["score"]["properties"]} == {*Pipeline(model="m").model_dump()["score"]}


@pytest.mark.parametrize(
    ("section", "key", "text", "value"),
    [
        ("train", "hidden", "32,16", [[32, 16]]),
        ("train", "hidden", "0", [[]]),
        ("train", "hidden", " 32, 16\r\n8\n\n", [[32, 16], [8]]),
        ("train", "hidden", "", []),
        ("train", "hidden", [[32, 16]], [[32, 16]]),
        ("train", "lambda", "0.5\n1e-3", [0.5, 0.001]),
        ("train", "label", "churned \n", "churned"),
        ("train", "ignore", "last, first\nzip", ["last, first", "zip"]),
        ("train", "class_weight", "balanced\n", "balanced"),
        ("train", "class_weight", "a=2\nb = 0.5", {"a": 2, "b": 0.5}),
        ("train", "roles", None, {}),
        ("train", "threshold", "f1", "f1"),
        ("train", "threshold", "0.3\n", 0.3),
        ("train", "scaling", "yes", True),
        ("reading", "separator", " \n", " "),
        ("score", "out", "s3://bucket/scores\n", "s3://bucket/scores"),
    ],
)
def test_a_box_is_read_as_its_help_says(file, section, key, text, value):
    assert typed(file, section, key, text) == value


def test_paths_are_trimmed_and_start_at_the_pipeline_file(file, tmp_path):
    assert typed(file, "score", "out", " new scores\n") == str(tmp_path / "new scores")
    assert typed(file, "score", "data", "a\n../b ") == [str(tmp_path / "a"), str(tmp_path.parent / "b")]


@pytest.mark.parametrize(
    ("section", "key", "text"),
    [
        ("train", "rejects", "0,01"),
        ("train", "lambda", "0.1,1"),
        ("train", "hidden", "32 16"),
        ("train", "roles", "zip"),
        ("train", "lable", "churned"),
        ("score", "out", "a\nb"),
        ("score", "data", "${NO_SUCH_INBOX}"),
    ],
)
def test_a_mistake_names_its_box(file, section, key, text):
    with pytest.raises(UserError, match=f"{section}.{key} in the run's parameters"):
        typed(file, section, key, text)
