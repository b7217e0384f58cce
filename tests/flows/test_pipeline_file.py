"""The pipeline file is read as typed, and each mistake in it is named with its line."""

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from nncore.errors import MAX_PIPELINE_BYTES, UserError, without_credentials
from nncore.sources import find
from nncore.spec import Pipeline
from thetapipe import load_pipeline
from thetapipe.command.starter import json_schema
from thetapipe.serving.schedules import timetable


@pytest.fixture
def load(tmp_path):
    def read(text):
        (tmp_path / "job.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return load_pipeline(tmp_path / "job.yaml")

    return read


@pytest.mark.parametrize(
    "text", ["no", "ON", "010", "1.10", "1e3", "0x1F", "12:30", "2027-01-31", "1_0", "7"]
)
def test_names_stay_as_typed(load, text):
    train = load(
        f"model: m\ntrain:\n  label: {text}\n  ignore: [{text}]\n  class_weight:\n    {text}: 2"
    ).train
    assert (train.label, train.ignore, train.class_weight) == (text, [text], {text: 2})


def test_numbers_and_switches_are_read_where_they_are_expected(load):
    job = load("model: m\ntrain: {lambda: 1e-3, steps: 010, scaling: no}\nreading: {header: no}\nscore:\n")
    assert (job.train.lam, job.train.steps, job.train.scaling) == ([0.001], 10, False)
    assert job.reading.header == "no"


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("64", [[64]]),
        ("256,64", [[256, 64]]),
        ("[256, 64]", [[256, 64]]),
        ("[[8], [4, 2]]", [[8], [4, 2]]),
        ("0", [[]]),
    ],
)
def test_hidden_has_short_forms(load, text, shapes):
    assert load(f"model: m\ntrain:\n  hidden: {text}").train.hidden == shapes


def test_relative_paths_start_at_the_file(tmp_path, customers):
    folder = tmp_path / "q[1]"
    data = customers(folder / "rows/a.csv", rows=3)
    (folder / "churn.yaml").write_text("model: ../m@7\nscore: {data: [rows/*.csv, 's3://b/k'], out: /out}")
    job = load_pipeline(folder / "churn.yaml")
    assert (job.name, job.model, job.score.out) == ("churn", str(tmp_path / "m@7"), "/out")
    assert [file.url for file in find(job.score.data[:1])] == [str(data)]
    assert job.score.data[1] == "s3://b/k"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_are_read(load, encoding):
    assert load("model: m\r\ntrain:\r\n  label: départ\r\n".encode(encoding)).train.label == "départ"


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
MISTAKES = {
    "model: m\ntrain:\n  data: a\n  lable: y": ["line 4", "train.lable", "Did you mean 'label'?"],
    "model: m\nlabel: y": ["line 2", "under `train:`"],
    "model: m\ntrain:\n  optimizer: adma": ["line 3", "Did you mean 'adam'?"],
    "model: m\ntrain:\n  steps: many\n  seed: -1": ["line 3, train.steps", "'many'", "line 4, train.seed"],
    "model: m\ntrain:\n  hidden:\n  - [8]\n  - [-4]": ["line 5, train.hidden"],
    "model: m\ntrain: a.csv": ["line 2", "key: value"],
    "train: {}": ["model", "required"],
    "model: m\ntrain:\n  label: a\n  label: b": ["line 3", "again on line 4"],
    "model: m\ntrain:\n\tlabel: a": ["line 3", "not tabs"],
    "model: m\nschedule:\n  score: */15 * * * *": ["line 3", "needs quotes"],
    "model: m\nschedule:\n  pipeline: nightly": ["line 3", "'nightly' is not a schedule"],
    "model: m\nschedule:\n  score: 5m": ["line 3", "nothing to score"],
    "model: m\nschedule:\n  timezone: Europe/Pariss": ["line 3", "Did you mean 'Europe/Paris'?"],
    "model: m\nscore:\n  data: inbox": ["line 2", "no `out`"],
    "model: !!python/object/apply:os.getcwd []": ["line 1", "not read"],
    "model: m\n---\nmodel: n": ["one pipeline"],
    "model: &m [*m]": ["aliases"],
    BOMB: ["aliases"],
    "model: " + "[" * 5000: ["nested"],
    "model: m\n" + "#" * MAX_PIPELINE_BYTES: ["256 KiB"],
    b"model: caf\xe9\n": ["UTF-8"],
    "# nothing": ["empty"],
    "name: a\nmodel: ${NO_SUCH_ROOT}/churn": ["line 2, model", "NO_SUCH_ROOT is not set"],
    "model: ${ROOT/churn": ["line 1", "${NAME:-default}"],
    "model: $ROOT/churn": ["line 1", "Write ${ROOT}"],
    "model: m\ntrain: {data: ${ROOT}/a.csv}": ["line 2", "a variable needs quotes"],
}


@pytest.mark.parametrize(("text", "words"), MISTAKES.items(), ids=[words[-1] for words in MISTAKES.values()])
def test_a_mistake_is_named_with_its_place(load, text, words):
    with pytest.raises(UserError) as error:
        load(text)
    for word in ["job.yaml", *words]:
        assert word in str(error.value)


@given(
    st.lists(st.sampled_from([*"a1:-[]{}&*?!'|,", "model:", "train:", "hidden:", "lambda:", "<<", " ", "\n"]))
)
def test_any_text_gives_a_job_or_a_message(tmp_path_factory, words):
    file = tmp_path_factory.getbasetemp() / "any.yaml"
    file.write_text(" ".join(words))
    try:
        assert isinstance(load_pipeline(file), Pipeline)
    except UserError as error:
        assert "any.yaml" in str(error)


def test_aliases_cannot_multiply_a_long_value(load):
    with pytest.raises(UserError, match="with its aliases written out, the file is over 1,024 KiB"):
        load(f"model: &a {'x' * 100_000}\ntrain: {{data: [{'*a,' * 50_000}]}}")


def test_schedules_are_cron_or_an_interval_in_a_time_zone(repository):
    schedule = load_pipeline(repository / "deployments/nightly.yaml").schedule
    ((nightly,), (often,)) = timetable(schedule, "train"), timetable(schedule, "score")
    assert (nightly.cron, nightly.timezone, often.interval.total_seconds()) == (
        "0 2 * * *",
        "Europe/Paris",
        900,
    )
    assert timetable(schedule, "pipeline") == []


def test_the_schema_takes_the_short_forms_and_refuses_a_misspelt_key(repository):
    editor = jsonschema.Draft202012Validator(json_schema())
    editor.check_schema(editor.schema)
    for name in ("digits", "nightly"):
        editor.validate(yaml.safe_load((repository / f"deployments/{name}.yaml").read_text()))
    editor.validate({"model": "m", "train": {"hidden": [64], "lambda": 1}, "reading": {"header": False}})
    editor.validate(
        {"model": "m", "notify": "${HOOK}", "train": {"steps": "${STEPS}", "optimizer": "${HOW}"}}
    )
    assert not editor.is_valid({"model": "m", "train": {"lable": "y"}})


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("read ftp://ann:p@ss@host/a.csv now", "read ftp://host/a.csv now"),
        ("https://host/a.csv?X-Amz-Signature=abc&b=1", "https://host/a.csv"),
        ("abfss://box@account.invalid/x", "abfss://box@account.invalid/x"),
        ("abfss://box:key@account.invalid/x", "abfss://account.invalid/x"),
        ("s3://bucket/models@7", "s3://bucket/models@7"),
        ("s3://bucket/part-?.csv", "s3://bucket/part-?.csv"),
    ],
)
def test_credentials_are_taken_out_of_urls(text, clean):
    assert without_credentials(text) == clean


def test_variables_are_filled_into_any_value(load, monkeypatch, tmp_path):
    for name, value in {"ROOT": "/srv", "UNITS": "32", "SHARE": "0.25", "ZIP": "010", "BLANK": ""}.items():
        monkeypatch.setenv(name, value)
    job = load(
        "model: ${ROOT}/churn\nnotify: ['${BLANK:-}']\ntrain:\n  data: ${BLANK:-rows}/a.csv\n"
        "  hidden: ['${UNITS}', 8]\n  rejects: ${SHARE}\n  scaling: ${BLANK:-no}\n  seed: ${BLANK:-}\n"
        "  label: ${ZIP}\n  id: $${ROOT}\n  ignore: $id"
    )
    train = job.train
    assert (job.model, job.notify, train.data) == ("/srv/churn", [], [str(tmp_path / "rows/a.csv")])
    assert (train.hidden, train.rejects, train.scaling, train.seed) == ([[32, 8]], 0.25, False, 0)
    assert (train.label, train.id, train.ignore) == ("010", "${ROOT}", ["$id"])
    with pytest.raises(UserError, match="BLANK is empty"):
        load("model: ${BLANK}/churn")


@pytest.mark.parametrize(
    ("url", "value"),
    [
        ("${SOURCE}", "postgresql://ann:hunter2@host/db"),
        ("${SOURCE}", "postgresql://ann:a/b hunter2@host/db"),
        ("https://ann:${SOURCE}@host/a.csv", 'a/b #?"hunter2'),
        ("https://host/${API_TOKEN}/a.csv", "hunter2-in-a-path"),
    ],
)
def test_the_value_of_a_secret_is_never_shown(load, monkeypatch, url, value):
    monkeypatch.setenv("SOURCE", value)
    monkeypatch.setenv("API_TOKEN", value)
    (data,) = load(f"model: m\ntrain:\n  data: {url}").train.data
    assert "hunter2" in data and "hunter2" not in without_credentials(f"{data} cannot be read")
    with pytest.raises(UserError, match=r"line 3, train\.steps") as error:
        load("model: m\ntrain:\n  steps: ${SOURCE}")
    assert "hunter2" not in str(error.value) and "${SOURCE}" in str(error.value)
