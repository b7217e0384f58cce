"""The command line, without Prefect."""

import os
import shutil
import signal
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from nncore.spec import Evaluate, Gate, Reading, Score, Train
from thetapipe import jobs, load_pipeline
from thetapipe.serving import api

TRAIN = "train rows.csv --label churn --id customer --model m"


@pytest.fixture
def trained(cli, customers):
    customers("rows.csv")
    return cli(TRAIN)


def test_train_evaluate_and_score_print_a_summary_or_one_object(cli, trained):
    assert (trained.status, trained.out.splitlines()[0][:10]) == (0, "Version 1:")
    assert "Promoted to champion" in trained.out
    judged = cli("evaluate rows.csv --model m@1 --lambda 1 --json").json
    assert judged["rows"] == 600 and judged["accuracy"] > 0.85
    assert "Rise in loss when shuffled" in cli("evaluate rows.csv --model m --importance").out
    scored = cli("score rows.csv --model m --out s --keep age --keep plan --json").json
    assert (scored["version"], scored["rows"]) == (1, 600)
    assert {"customer", "age", "plan", "prediction"} <= set(pq.read_table("s").column_names)
    assert "Nothing new" in cli("score rows.csv --model m --out s --keep age --keep plan").out


@pytest.mark.parametrize(
    ("command", "models"), [("train", [Train, Gate]), ("evaluate", [Evaluate]), ("score", [Score])]
)
def test_every_setting_is_an_option(cli, command, models):
    words = cli(f"{command} --help").out.split()
    names = {
        field.alias or name for model in [*models, Reading] for name, field in model.model_fields.items()
    }
    for name in names - {"data"} | {"model", "memory", "scheduler", "json"}:
        assert "--" + name.replace("_", "-") in words


def test_a_bad_file_fails_the_command_after_the_others_are_published(cli, trained, customers):
    customers("inbox/good.csv")
    Path("inbox/foreign.csv").write_text("x,y\n1,2\n")
    done = cli("score inbox --model m --out s --json")
    assert (done.status, done.json["rows"], done.json["files_failed"]) == (1, 600, 1)
    assert "foreign.csv" in done.err and not Path("s/_SUCCESS").exists()
    assert "Could not be scored: 1 file" in cli("score inbox --model m --out s").out


def test_paths_that_are_not_utf_8(cli, customers, monkeypatch):
    name = os.fsdecode(b"caf\xe9")
    os.mkdir(name)
    monkeypatch.chdir(name)
    Path(customers("rows.csv")).rename(f"{name}.csv")
    assert cli("train *.csv --label churn --steps 2 --model m --json").json["version"] == 1
    assert cli("score *.csv --model m --out s --json").json["rows"] == 600
    with Path("s/part-00000000.parquet").open("rb") as part:
        assert pq.read_table(part)["source_file"][0].as_py() == r"caf\xe9.csv"
    done = cli(f"score {name}.csv --model m --out s")
    assert "Nothing new" in done.out, done.err


def test_a_pipeline_files_folder_is_no_pattern(cli, customers):
    customers("job1/rows.csv")
    customers("job[1]/a.csv")
    customers("job[1]/b.csv", seed=1)
    Path("job[1]/job.yaml").write_text("model: m\ntrain: {data: '*.csv', label: churn}")
    assert cli("check job[1]/job.yaml --json").json["files"] == 2


def test_a_fault_in_the_code_is_one_message_and_no_library_warns(cli, monkeypatch, recwarn):
    def faulty(job, run):
        np.log(np.zeros(1))
        return None + 1

    monkeypatch.setitem(jobs.FLOWS, "train", faulty)
    done = cli(TRAIN)
    assert (done.status, done.err.count("\n"), len(recwarn)) == (1, 1, 0)
    assert "TypeError" in done.err


def test_options_become_settings(cli, monkeypatch):
    monkeypatch.setitem(jobs.FLOWS, "train", lambda job, run: job.model_dump() | {"cost": float("nan")})
    job = cli(
        "train a.csv b.csv --model m --json --label 010 --hidden 256,64 --hidden 0 --lambda 1 --no-scaling"
        " --roles a=b=text --class-weight yes=3 --threshold f1 --min-auc 0.7 --header no --memory 1GB"
    ).json
    expected = {
        "data": ["a.csv", "b.csv"],
        "label": "010",
        "hidden": [[256, 64], []],
        "lambda": [1],
        "scaling": False,
        "roles": {"a=b": "text"},
        "class_weight": {"yes": 3},
        "threshold": "f1",
    }
    assert expected.items() <= job["train"].items()
    assert (job["gate"]["min_auc"], job["reading"]["header"], job["memory"]) == (0.7, "no", "1GB")
    assert job["cost"] is None


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("train rows.csv --label chrun --model m", "Did you mean 'churn'?"),
        ("train absent.csv --label churn --model m", "absent.csv"),
        (f"{TRAIN} --steps many", "--steps: expected a valid integer, not 'many'"),
        (f"{TRAIN} --roles plan", "--roles: expected NAME=VALUE"),
        (f"{TRAIN} --lable y", "--label"),
        ("train rows.csv --label churn --model rows.csv/m", "rows.csv/m"),
        ("models list --model nowhere", "holds no model"),
        ("models promote --model m", "m@7"),
        (f"{TRAIN}@staging", "no other alias"),
        (f"{TRAIN}@7", "Leave @7 out"),
        ("models rollback --model m@3", "Leave @3 out"),
        ("models prune --model m@staging", "no other alias"),
        ("run absent.yaml", "absent.yaml"),
    ],
)
def test_a_mistake_is_one_message(cli, customers, line, words):
    customers("rows.csv")
    result = cli(line)
    assert result.status and not result.out
    assert words in result.err and "Traceback" not in result.err


def test_a_fault_of_the_system_is_one_message(cli, trained):
    result = cli("models show --model m --html absent/report.html")
    assert (result.status, result.err.count("\n")) == (1, 1)
    assert "absent/report.html" in result.err


def test_the_registry_is_kept_from_the_command_line(cli, trained, customers):
    customers("noise.csv", noise=True, seed=1)
    assert "version 1 stays champion" in cli(TRAIN.replace("rows", "noise")).out
    cli(f"{TRAIN} --seed 1 --min-accuracy 1")
    assert "Version 3 is the champion" in cli("models promote --model m@3 --reason", "a trial").out
    assert "Version 1 is the champion" in cli("models rollback --model m").out
    log = cli("models log --model m --json").json["log"]
    assert [(move["action"], move["version"]) for move in log] == [
        ("promote", 1),
        ("promote", 3),
        ("rollback", 1),
    ]
    assert "a trial" in cli("models log --model m").out
    assert [line.split()[-1] for line in cli("models list --model m").out.splitlines()[1:3]] == [
        "champion",
        "rejected",
    ]
    assert cli("models show --model m@latest --json").json["version"] == 3
    assert cli("models prune --model m --keep 1 --json").json == {"removed": [2]}


def test_weights_go_out_and_come_back_in(cli, customers):
    customers("rows.csv")
    cli(f"{TRAIN} --ignore plan --no-scaling")
    assert cli("models export w.npz --model m").status == 0
    assert "version 1" in cli("models import w.npz --model n --features usage,age --classes leaves,stays").out
    assert "imported from w.npz" in cli("models show --model n --html n.html").out
    before, after = (cli(f"evaluate rows.csv --model {m} --label churn --lambda 0 --json").json for m in "mn")
    assert after["cost"] == pytest.approx(before["cost"], rel=1e-4)


def test_superseded_scores_are_pruned_on_request(cli, trained, customers):
    cli("score rows.csv --model m --out s")
    customers("rows.csv", rows=500)
    cli("score rows.csv --model m --out s")
    assert "Deleted 1 " in cli("scores prune --out s").out
    assert pq.read_table("s").num_rows == 500


def test_scores_that_are_held_back_fail_the_command(cli, trained, customers):
    customers("new.csv", shift=3)
    result = cli("score new.csv --model m --out s --drift block --json")
    assert (result.status, result.json["published"]) == (1, False)
    assert "held back" in result.err


def test_init_writes_a_file_that_passes_check_and_never_overwrites(cli, customers):
    customers("my data/churn.csv")
    os.mkdir("jobs")
    line = ("init --label churn --id customer --file jobs/churn.yaml", "my data/churn.csv")
    assert cli(*line).status == 0
    job = load_pipeline("jobs/churn.yaml")
    assert (job.name, job.train.data) == ("churn", [os.path.abspath("my data/churn.csv")])
    checked = cli("check jobs/churn.yaml")
    assert checked.status == 0 and "600 rows in 1 file" in checked.out and "category" in checked.out
    assert os.listdir("jobs") == ["churn.yaml"]
    assert "already there" in cli(*line).err


def test_init_check_and_train_suggest_a_date_that_orders_the_rows_as_the_time(cli):
    rows = [f"{date(2025, 1, 1) + timedelta(k // 3)},{k % 7 + k % 2},{k % 2}" for k in range(300)]
    Path("rows.csv").write_text("\n".join(["day,x,y", *rows]))
    assert cli("init rows.csv --label y --file job.yaml").status == 0
    text = Path("job.yaml").read_text()
    assert "# time: day" in text
    for line in ("check job.yaml", "train rows.csv --label y --model m --members 2"):
        assert "'day' orders the rows" in cli(line).out
    Path("job.yaml").write_text(text.replace("# time:", "time:"))
    checked = cli("check job.yaml")
    assert checked.status == 0 and "orders the rows" not in checked.out


def test_check_fails_when_it_finds_problems(cli, customers):
    customers("rows.csv")
    Path("job.yaml").write_text("model: m\ntrain: {data: rows.csv, label: chrun}")
    for result in cli("check job.yaml"), cli("check job.yaml --json"):
        assert result.status == 1 and "Did you mean 'churn'?" in result.err
    assert result.json["problems"]


def test_the_schema_and_completion_are_offered(cli):
    from thetapipe.command.cli import app

    assert '"lambda"' in cli("schema").out
    assert "--early-stopping" in app.generate_completion(shell="bash")


@pytest.mark.parametrize(
    ("line", "absent"),
    [("train --help", {"numpy", "pyarrow", "prefect"}), (TRAIN, {"prefect", "matplotlib"})],
)
def test_slow_libraries_are_not_loaded_without_need(tmp_path, customers, line, absent):
    customers(tmp_path / "rows.csv")
    command = [sys.executable, "-X", "importtime", "-m", "thetapipe", *line.split()]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    loaded = {line.split()[-1] for line in log.splitlines() if line}
    assert "cyclopts" in loaded and not loaded & absent


def test_a_second_command_compiles_nothing(tmp_path, customers, monkeypatch):
    customers(tmp_path / "rows.csv")
    monkeypatch.setenv("NUMBA_DEBUG_CACHE", "1")
    for _ in range(2):
        command = [sys.executable, "-m", "thetapipe", *TRAIN.split()]
        log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
        shutil.rmtree(tmp_path / "m")
    assert "data loaded" in log and "data saved" not in log


@pytest.mark.parametrize(
    ("file", "text", "expected"),
    [
        (".env", "PREFECT_API_URL=http://127.0.0.1:1/api", True),
        (".env", "# PREFECT_API_URL=http://127.0.0.1:1/api", False),
        ("prefect.toml", "api.url = 'http://127.0.0.1:1/api'", True),
        ("pyproject.toml", "[tool.prefect.api]\nurl = 'http://127.0.0.1:1/api'", True),
        ("pyproject.toml", "not toml", False),
        ("profiles.toml", "active = 'a'\n[profiles.a]\nPREFECT_API_URL = 'http://127.0.0.1:1/api'", True),
        (
            "profiles.toml",
            "active = 'b'\n[profiles.b]\n[profiles.a]\nPREFECT_API_URL = 'http://x/api'",
            False,
        ),
    ],
)
def test_a_configured_api_is_found_where_prefect_looks(tmp_path, monkeypatch, file, text, expected):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path))
    Path(file).write_text(text)
    assert api.configured() == expected


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_an_endless_training(tmp_path, customers, sign):
    customers(tmp_path / "rows.csv")
    # The hook only reports that the optimizer is at work.
    code = (
        "from thetapipe.command import cli, terminal\n"
        "terminal.TerminalRun.progress = lambda self, name, done, total, detail='':"
        " total > 1e6 and print(flush=True)\ncli.main()"
    )
    endless = f"{TRAIN} --optimizer adam --steps 100000000 --no-early-stopping".split()
    with subprocess.Popen(
        [sys.executable, "-c", code, *endless], cwd=tmp_path, stdout=-1, stderr=-1
    ) as process:
        try:
            process.stdout.readline()
            process.send_signal(sign)
            _, err = process.communicate(timeout=30)
        finally:
            process.kill()
    assert process.returncode == 130 and b"Traceback" not in err
